"""Map a host's names to a decision, and a decision to an action under `on_refusal`."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from .client import Decision, GateClient, GateError, build_refusal
from .settings import Settings

Action = Literal["serve", "block", "keep_host_model"]
_MAX_NAME_LENGTH = 200


class Enforcer:
    def __init__(self, host: str, settings: Settings, write_log_line: Callable[[str], None]) -> None:
        self._host, self._settings, self._write_log_line = host, settings, write_log_line
        self._client = GateClient(settings)

    def is_gated(self, names: Sequence[str]) -> bool:
        """`names` identify one call of the host, the most specific first."""
        return self._settings.find_name(names) not in self._settings.ungated

    def request_decision(self, names: Sequence[str], seed: int | None = None) -> Decision:
        """Return the decision for gated `names`. Every failure to get one is a refusal."""
        if (name := self._settings.find_name(names)) is None:
            return build_unmapped_refusal(names[-1])
        route = self._settings.routes[name]
        try:
            decision = self._client.request_decision(route, seed)
        except GateError as error:
            return build_refusal(route.mode, "gate_unavailable", f"The gate gave no decision: {error}.")
        if decision.model and decision.endpoint != route.endpoint:
            message = (
                f"The mode's `endpoint` is {json.dumps(decision.endpoint)}, and the route's is "
                f"{json.dumps(route.endpoint)}. Point the host at the mode's endpoint, and name it in the route."
            )
            return build_refusal(route.mode, "endpoint_mismatch", message)
        return decision

    def select_action(self, decision: Decision, *, name: str, host_model: str, turn: str | None) -> Action:
        """Log `decision`, and return what the host must do. `host_model` is the model that it would call by itself."""
        on_refusal = self._settings.on_refusal
        action: Action = "serve" if decision.model else "block" if on_refusal == "monitor" else on_refusal
        outcome = {"action": action, "enforced": on_refusal != "monitor"}
        self._write_log_line(format_log_line(decision, self._host, name, turn, host_model, outcome))
        return "keep_host_model" if on_refusal == "monitor" else action


def build_unmapped_refusal(name: str) -> Decision:
    message = f"'{name[:_MAX_NAME_LENGTH]}' has no mode. List it under `routes` or `ungated`."
    return build_refusal(None, "unmapped", message)


def format_log_line(
    decision: Decision, host: str, name: str, turn: str | None, host_model: str, outcome: Mapping[str, object]
) -> str:
    """`outcome` has the record's `action` and `enforced`."""
    record = {
        "event": "model_eval_gate.decision",
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "host": host,
        "name": name[:_MAX_NAME_LENGTH],
        "turn": turn,
        **outcome,
        "host_model": host_model[:_MAX_NAME_LENGTH],
        **decision.model_dump(include={"mode", "model", "reason", "message", "valid_until"}),
    }
    return json.dumps(record)


def format_status(settings: Settings) -> str:
    """Return the output of the host's command that verifies the installation."""
    return f"model-eval-gate is active, with on_refusal: {settings.on_refusal}"


def format_refusal(decision: Decision) -> str:
    """Return the text that the host shows in place of an answer."""
    return f"model-eval-gate refused this request ({decision.reason}). {decision.message}"
