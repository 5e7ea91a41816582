"""Read what the runner passes to the action: the inputs that action.yml declares, and the event payload."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct, field
from pydantic import BaseModel, Field, ValidationError

from gate.checks.verdict import Scope
from gate.core.errors import InputError, Problem, suggest_name
from gate.core.fields import CaseInsensitive
from gate.core.limits import MAX_DAYS
from gate.core.text import compute_hash, format_value
from gate.providers.endpoints import API_FORMATS, ApiFormat

_EXPECTED_VALUES = {
    "api-format": f"one of {', '.join(API_FORMATS)}",
    "live": "auto, true or false",
    "scope": "all or changed",
    "audit": "an integer number of cases, such as 50",
    "max-usd": "an amount of dollars, such as 2.50",
    "max-calls": "an integer, such as 500",
    "expiring-within": "an integer number of days, such as 14",
}
# Without its required key, an event would be mistaken for one that has no base.
_REQUIRED_PAYLOAD_KEYS = {
    "pull_request": "pull_request",
    "pull_request_target": "pull_request",
    "merge_group": "merge_group",
    "push": "before",
}


class Inputs(BaseModel, frozen=True, alias_generator=lambda name: name.replace("_", "-")):
    github_token: str = Field("", repr=False)
    api_key: str = Field("", repr=False)
    base_url: str = Field("", repr=False)
    api_format: Annotated[ApiFormat | None, CaseInsensitive] = None
    working_directory: str = "."
    policy: str | None = None
    specs: str | None = None
    trials: str | None = Field(None, repr=False)
    history: str = ""
    mode: str | None = None
    model: str | None = None
    live: Annotated[Literal["auto"] | bool, CaseInsensitive] = "auto"
    fresh: bool = False
    early_stop: bool = True
    audit: int = Field(0, ge=0)
    max_usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    max_calls: int | None = Field(None, ge=0)
    scope: Annotated[Scope, CaseInsensitive] = "all"
    expiring_within: int | None = Field(None, ge=0, le=MAX_DAYS)
    require_committed: bool = True
    comment: bool = True
    comment_id: str = ""
    advisory: bool = False

    @property
    def name_suffix(self) -> str:
        """The suffix that distinguishes this gate's comment and artifact from those of other gates."""
        name = self.comment_id or posixpath.normpath(self.working_directory)
        slug = re.sub(r"[^A-Za-z0-9._-]", "-", name)[:60]
        return "" if name == "." else f"-{name}" if slug == name else f"-{slug}-{compute_hash(ascii(name), 6)}"

    @property
    def artifact_name(self) -> str:
        return f"new-trials{self.name_suffix}"


def _read_raw_inputs(env: Mapping[str, str]) -> dict[str, str]:
    """Treat an empty value, such as a withheld secret, as unset. Accept `_` for `-`, which a shell cannot export."""
    return {
        name.removeprefix("INPUT_").lower().replace("_", "-"): value.strip()
        for name, value in env.items()
        if name.startswith("INPUT_") and value.strip()
    }


def read_inputs(env: Mapping[str, str]) -> tuple[Inputs, list[Problem]]:
    """Return the inputs and their problems. An invalid input takes its default, so that the comment still works."""
    values, problems = _read_raw_inputs(env), []
    try:
        return Inputs.model_validate(values), []
    except ValidationError as error:
        for name in dict.fromkeys(str(detail["loc"][0]) for detail in error.errors()):
            fix = f"In the workflow, set it to {_EXPECTED_VALUES.get(name, 'true or false')}."
            problems.append(Problem(f"the input `{name}` cannot be {format_value(values.pop(name))}", fix))
    return Inputs.model_validate(values), problems


def get_unknown_input_warnings(env: Mapping[str, str]) -> list[str]:
    """Return a warning for each undeclared input. It is no error, because the job's own `env` may set the variable."""
    known = list(Inputs().model_dump(by_alias=True))
    names = [name for name in _read_raw_inputs(env) if name not in known]
    return [f"There is no input `{name}`, so it was ignored. {suggest_name(name, known, 'inputs')}" for name in names]


class Branch(Struct):
    sha: str = ""
    ref: str = ""


class PullRequest(Struct):
    number: int | None = None
    base: Branch = field(default_factory=Branch)
    head: Branch = field(default_factory=Branch)


class MergeGroup(Struct):
    base_sha: str = ""


class EventRepository(Struct):
    default_branch: str = ""


class Event(Struct):
    number: int | None = None
    pull_request: PullRequest | None = None
    merge_group: MergeGroup | None = None
    before: str | None = None
    ref: str | None = None
    repository: EventRepository | None = None

    @property
    def pull_number(self) -> int | None:
        return (self.pull_request.number or self.number) if self.pull_request else None


def read_event(env: Mapping[str, str]) -> Event:
    name, path = env.get("GITHUB_EVENT_NAME", ""), env.get("GITHUB_EVENT_PATH")
    fix = "GITHUB_EVENT_PATH must name the JSON file that the runner wrote. Outside a workflow, use `gate check`."
    try:
        event = msgspec.json.decode(Path(path).read_bytes(), type=Event) if path else Event()
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"the {name} event cannot be read ({error})", fix) from None
    if (required_key := _REQUIRED_PAYLOAD_KEYS.get(name)) and not getattr(event, required_key):
        raise InputError(f"the {name} event has no `{required_key}`, so its base is unknown", fix)
    return event
