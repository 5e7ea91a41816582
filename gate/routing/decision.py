"""A routing request's attributes and limits, and the router's decision."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from math import inf
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from gate.core.errors import InputError
from gate.core.text import format_value

STAKES = ("low", "medium", "high")  # as in gate.config.policy, which a Router for a lock file does not load

# The keyword arguments of the OpenAI SDK's `chat.completions.create` that a spec commonly sets. The SDK raises
# TypeError for a keyword that it does not know, and sends any field of `extra_body` unchanged.
OPENAI_KEYWORDS = frozenset({
    "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens", "max_tokens", "parallel_tool_calls",
    "presence_penalty", "reasoning_effort", "response_format", "seed", "stop", "temperature", "tool_choice",
    "top_logprobs", "top_p",
})  # fmt: skip


class RequestAttributes(NamedTuple):
    """What the caller states for the mode's constraints. None satisfies no constraint."""

    rows: int | None = None
    stakes: str | None = None
    input_type: str | None = None
    single_row: bool | None = None
    human_reviewed: bool | None = None

    def validate(self) -> None:
        _require_valid("rows", self.rows, _is_amount(self.rows), "a number, 0 or more")
        _require_valid("stakes", self.stakes, str(self.stakes).lower() in STAKES, "low, medium or high")
        _require_valid("input_type", self.input_type, isinstance(self.input_type, str), "text")
        for name in ("single_row", "human_reviewed"):
            _require_valid(name, getattr(self, name), getattr(self, name) in (True, False), "True or False")


class RequestLimits(NamedTuple):
    """Thresholds that apply in addition to the policy's."""

    minimum_quality: float | None = None
    max_latency_ms: float | None = None
    max_cost_usd: float | None = None

    def validate(self) -> None:
        _require_valid("minimum_quality", self.minimum_quality, _is_amount(self.minimum_quality, 1), "from 0 to 1")
        for name in ("max_latency_ms", "max_cost_usd"):
            _require_valid(name, getattr(self, name), _is_amount(getattr(self, name)), "a number, 0 or more")


def _is_amount(value: object, maximum: float = inf) -> bool:
    return isinstance(value, int | float) and 0 <= value <= maximum and value != inf


def _require_valid(name: str, value: object, is_valid: bool, expected: str) -> None:
    if value is not None and not is_valid:
        raise InputError(f"{name} is {format_value(value)}", f"It should be {expected}.")


# For each constraint: the attribute that it reads, and whether a value of it satisfies the constraint's setting.
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "min_rows": ("rows", lambda rows, minimum: rows >= minimum),
    "forbid_single_row_decision": ("single_row", lambda single_row, _: not single_row),
    "requires_human_review": ("human_reviewed", lambda reviewed, _: reviewed),
    "allowed_input_types": ("input_type", lambda kind, allowed: kind.casefold() in map(str.casefold, allowed)),
    "max_stakes": ("stakes", lambda stakes, maximum: STAKES.index(stakes.lower()) <= STAKES.index(maximum)),
}


def find_violations(constraints: Mapping[str, Any], attributes: RequestAttributes) -> dict[str, str]:
    """Return a message for each key of `constraints` that `attributes` do not satisfy."""
    violations = {}
    for key, setting in constraints.items():
        name, is_satisfied = _CONSTRAINTS[key]
        if (value := getattr(attributes, name)) is None:
            violations[key] = f"{key} is {format_value(setting)}, and the caller did not state {name}"
        elif not is_satisfied(value, setting):
            violations[key] = f"{key} is {format_value(setting)}, and {name} is {format_value(value)}"
    return violations


Reason = Literal["eligible", "grace", "no_eligible_candidate", "unknown_mode", "retired", "constraint_violation"]


class Rejection(Struct, frozen=True):
    model: str
    reasons: tuple[str, ...]


class Decision(Struct, frozen=True, kw_only=True):
    """Callers share one instance, so its mutable fields are returned as copies."""

    mode: str
    model: str | None = None
    reason: Reason
    message: str
    quality_lower_bound: float | None = None
    cases: int | None = None
    successes: float | None = None
    _provider: dict[str, Any] | None = field(default=None, name="provider")
    endpoint: str | None = None
    _params: dict[str, Any] | None = field(default=None, name="params")
    valid_until: str | None = None  # an ISO day; None for a refusal, and for evidence that never expires
    _constraints: dict[str, Any] = field(default_factory=dict, name="constraints")
    violations: tuple[str, ...] = ()  # keys of `constraints`
    rejected: tuple[Rejection, ...] = ()

    def __bool__(self) -> bool:
        return self.model is not None

    @property
    def provider(self) -> dict[str, Any] | None:
        """The model's pin, with the policy's key names."""
        return deepcopy(self._provider)

    @property
    def params(self) -> dict[str, Any] | None:
        """The spec's `params`, with which the model was measured. None for a refusal, or a lock file of version 1."""
        return deepcopy(self._params)

    @property
    def constraints(self) -> dict[str, Any]:
        """The mode's constraints, and the limits that the request added."""
        return deepcopy(self._constraints)

    def request_fields(self) -> dict[str, Any]:
        """Return `model` and `provider` for the body of a chat completion. Raise LookupError on a refusal."""
        if self.model is None:
            raise LookupError(self.message)
        pin = {key.replace("allowFallbacks", "allow_fallbacks"): value for key, value in (self.provider or {}).items()}
        return {"model": self.model, "provider": pin} if pin else {"model": self.model}

    def openai_arguments(self) -> dict[str, Any]:
        """Return the model, `params` and the pin as keyword arguments for the OpenAI SDK's `chat.completions.create`.

        Raise LookupError on a refusal, and InputError if the lock file does not store `params`.
        """
        fields = self.request_fields()
        if (params := self.params) is None:
            cause = f"the lock file does not have the `params` with which {self.model} was measured for {self.mode}"
            raise InputError(cause, "Run `gate export` again, and deploy the new file.")
        arguments, extra_body = {"model": fields.pop("model")}, fields
        for name, value in params.items():
            (arguments if name in OPENAI_KEYWORDS else extra_body)[name] = value
        return arguments | {"extra_body": extra_body} if extra_body else arguments

    def as_dict(self) -> dict[str, Any]:
        """Return what `gate route --format json` prints."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])
