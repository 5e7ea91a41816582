"""Compare a lock file with the policy and the evidence, and with the table that an export would write."""

from gate.config.policy import Pin
from gate.config.project import LoadedMode
from gate.core.codes import CODES
from gate.core.text import compute_hash
from gate.routing.table import ModelRoute, ModeRoutes, RoutingTable
from gate.routing.table_builder import build_model_route, wrap_routes
from gate.scoring.assessment import Assessment

# The fields of ModeRoutes that a request is sent with or tested against.
_REQUEST_SETTINGS = ("endpoint", "constraints")
_DEFAULT_PIN = Pin().model_dump(by_alias=True)  # a lock file omits the keys that the policy does not set


def list_changed_settings(mode: LoadedMode, locked: ModeRoutes, route: ModelRoute) -> list[str]:
    """Return the settings of `mode` that have another value in `locked`, or in its model `route`."""
    current, pin = wrap_routes(mode), mode.settings.get_candidate(route.model).provider
    keys = [key for key in _REQUEST_SETTINGS if getattr(locked, key) != getattr(current, key)]
    if locked.params not in (None, current.params):
        keys.append("params")
    current_pin = pin and pin.model_dump(by_alias=True)
    return keys if _DEFAULT_PIN | (route.provider or {}) == (current_pin or _DEFAULT_PIN) else ["provider", *keys]


def list_failure_codes(assessment: Assessment, model: str) -> list[str]:
    """Return the codes for which `model` cannot serve, without those for evidence that is missing or expired."""
    series = assessment.get_deciding_series(model)
    codes = [code for code in series.reasons if CODES[code].is_model_failure or CODES[code].rejects_model]
    if not codes or series.is_expired or build_model_route(assessment, model).find_period(assessment.day):
        return []
    return codes


def list_changed_modes(locked: RoutingTable, current: RoutingTable) -> list[str]:
    """Return the sorted names of the active and retired modes whose entries differ between the two tables."""
    names = {*locked.modes, *locked.retired, *current.modes, *current.retired}
    return sorted(name for name in names if _hash_entry(locked, name) != _hash_entry(current, name))


def _hash_entry(table: RoutingTable, mode_name: str) -> str:
    return compute_hash([table.modes.get(mode_name), table.retired.get(mode_name)])
