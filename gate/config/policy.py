"""The policy: the models that are approved for each mode, and the thresholds that they must meet."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from gate.core.codes import CODES
from gate.core.errors import InvalidValueError, suggest_name
from gate.core.fields import (
    Amount,
    CaseInsensitive,
    Date,
    Deferred,
    EndpointName,
    Name,
    Names,
    OneOrMore,
    Proportion,
    StrictModel,
    WeakenedBy,
)
from gate.core.limits import MAX_DAYS
from gate.core.text import NAME_PATTERN

_GENERIC_MODE_NAME = re.compile("chat|cheap|cheapest|free|online|general|default|auto|fast|model|llm|any|fallback")
PROSE_FIELDS = ("purpose", "use_when", "do_not_use_when")

Stakes = Literal["low", "medium", "high"]
Floor = Annotated[float, Field(ge=0, lt=1)]
Age = Annotated[int, Field(ge=0, le=MAX_DAYS)]
Prose = Annotated[str | None, WeakenedBy.NEVER]


def validate_mode_name(name: str) -> str:
    # The name is also a directory name in the trials store.
    if not NAME_PATTERN.fullmatch(name):
        raise InvalidValueError(f"'{name}' cannot name a mode", "Use up to 100 letters, digits, '-', '_' and '.'.")
    if _GENERIC_MODE_NAME.fullmatch(name.casefold()):
        raise InvalidValueError(f"'{name}' is a generic name", "Name the mode for its task, such as 'ticket-routing'.")
    return name


ModeName = Annotated[str, AfterValidator(validate_mode_name)]


class Pin(StrictModel):
    """Which providers may serve a model through a multi-provider router."""

    only: Annotated[Names | None, WeakenedBy.MORE] = None
    order: Annotated[Names | None, WeakenedBy.MORE] = None
    allow_fallbacks: Annotated[bool, WeakenedBy.HIGHER] = Field(True, alias="allowFallbacks")
    quantizations: Annotated[Names | None, WeakenedBy.MORE] = None

    @property
    def hosts(self) -> tuple[str, ...]:
        """The allowed provider slugs. Empty if every provider is allowed: `order` alone is only a preference."""
        if self.order and not self.allow_fallbacks:
            return tuple([host for host in self.order if not self.only or host in self.only] or self.only or ())
        return tuple(self.only or ())


class Constraints(StrictModel):
    """The conditions that a request must meet before the router returns a model."""

    min_rows: Annotated[Annotated[int, Field(ge=0)] | None, WeakenedBy.LOWER] = None
    forbid_single_row_decision: Annotated[bool, WeakenedBy.LOWER] = False
    requires_human_review: Annotated[bool, WeakenedBy.LOWER] = False
    allowed_input_types: Annotated[Names | None, WeakenedBy.MORE] = None
    max_stakes: Annotated[Stakes | None, CaseInsensitive, WeakenedBy.HIGHER] = None


class Candidate(StrictModel):
    """A model, with its pin and its prices in USD per million tokens."""

    model: Annotated[Name, WeakenedBy.OWN_RULE]
    provider: Annotated[Pin | None, Deferred, WeakenedBy.OWN_RULE] = None
    price_in: Annotated[Amount | None, WeakenedBy.OWN_RULE] = Field(None, alias="priceIn")
    price_out: Annotated[Amount | None, WeakenedBy.OWN_RULE] = Field(None, alias="priceOut")

    def compute_cost(self, tokens_in: int | None, tokens_out: int | None) -> float | None:
        if tokens_in is None or tokens_out is None or self.price_in is None or self.price_out is None:
            return None
        return (tokens_in * self.price_in + tokens_out * self.price_out) / 1e6


def _expand_model_slug(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


Candidates = Annotated[
    list[Annotated[Candidate, BeforeValidator(_expand_model_slug, json_schema_input_type=str | Candidate)]], OneOrMore
]


class Replaced(StrictModel):
    model: Annotated[Name, WeakenedBy.NEVER]
    date: Annotated[Date, WeakenedBy.NEVER]
    reason: Annotated[Name, WeakenedBy.NEVER]


class Defaults(StrictModel):
    minimum_quality: Annotated[Floor, WeakenedBy.LOWER] = 0.85
    max_age_days: Annotated[Age, WeakenedBy.HIGHER] = 90


class Mode(Defaults, Candidate):
    """A type of task, with the models that are approved for it."""

    purpose: Prose = None
    use_when: Prose = None
    do_not_use_when: Prose = None
    verified_date: Annotated[Date, WeakenedBy.NEVER]
    status: Annotated[Literal["cleared", "trial"] | None, CaseInsensitive, WeakenedBy.NEVER] = None
    evidence_ref: Prose = None
    endpoint: Annotated[EndpointName | None, WeakenedBy.NEVER] = None
    constraints: Annotated[Constraints | None, Deferred, WeakenedBy.NESTED] = None
    max_latency_ms: Annotated[Amount | None, WeakenedBy.HIGHER] = None
    max_cost_usd: Annotated[Amount | None, WeakenedBy.HIGHER] = None
    max_regression: Annotated[Proportion | None, WeakenedBy.HIGHER] = None
    alternates: Annotated[Candidates, WeakenedBy.OWN_RULE] = []
    challengers: Annotated[Candidates, WeakenedBy.NEVER] = []
    prefer: Annotated[Literal["quality", "cost"], CaseInsensitive, WeakenedBy.NEVER] = "quality"
    billing: Annotated[Literal["api", "subscription"], CaseInsensitive, WeakenedBy.NEVER] = "api"
    monthly_calls: Annotated[Annotated[int, Field(ge=0, le=10**15)] | None, WeakenedBy.NEVER] = None
    serve_grace_days: Annotated[int, Field(ge=0, le=30), WeakenedBy.HIGHER] = 0
    prompt_version: Annotated[Name | None, WeakenedBy.OWN_RULE] = None
    watch: Annotated[list[Name], OneOrMore, WeakenedBy.FEWER] = []
    replaced: Annotated[list[Replaced], Deferred, WeakenedBy.NEVER] = []

    @model_validator(mode="after")
    def _reject_duplicate_models(self) -> Self:
        slugs = [candidate.model for candidate in self.candidates]
        if slug := next((slug for slug in slugs if slugs.count(slug) > 1), None):
            raise InvalidValueError(f"'{slug}' is listed twice", "Keep it in one of model, alternates or challengers.")
        return self

    @property
    def retention_days(self) -> int:
        """The maximum age of a trial that is still read: the grace period uses expired trials."""
        return self.max_age_days + self.serve_grace_days

    @property
    def approved(self) -> list[Candidate]:
        """The models that may be served."""
        return [self, *self.alternates]

    @property
    def candidates(self) -> list[Candidate]:
        return [*self.approved, *self.challengers]

    def get_candidate(self, model: str) -> Candidate:
        """Return the entry for `model`, or one with no pin and no prices if the mode does not list it."""
        entry = next((candidate for candidate in self.candidates if candidate.model == model), None)
        return entry or Candidate.model_construct(model=model)


class Retired(StrictModel):
    retired_date: Annotated[Date | None, WeakenedBy.NEVER] = None
    reason: Annotated[Name, WeakenedBy.NEVER]


class Waiver(StrictModel):
    """Converts one blocker of a mode to a `waived` finding."""

    mode: Annotated[Name, WeakenedBy.NEVER]
    code: Annotated[Name, CaseInsensitive, WeakenedBy.NEVER]
    subject: Annotated[Name | None, WeakenedBy.NEVER] = None
    reason: Annotated[Name, WeakenedBy.NEVER]
    expires: Annotated[Date, WeakenedBy.NEVER]

    @field_validator("code")
    @classmethod
    def _validate_code(cls, code: str) -> str:
        blockers = [name for name, entry in CODES.items() if entry.blocks]
        if code not in blockers:
            raise InvalidValueError(f"'{code}' is not a blocker", suggest_name(code, blockers, "blockers"))
        return code


class Policy(StrictModel):
    """The approved models of a project."""

    json_schema_url: Prose = Field(None, alias="$schema")
    provider_pin_note: Annotated[Any, WeakenedBy.NEVER] = None
    staleness_warn_days: Annotated[Age, WeakenedBy.NEVER] = 120
    defaults: Annotated[Defaults | None, Deferred, WeakenedBy.OWN_RULE] = None
    modes: Annotated[dict[ModeName, Mode], Field(min_length=1), WeakenedBy.OWN_RULE]
    retired: Annotated[dict[str, Retired], Deferred, WeakenedBy.NEVER] = {}
    waivers: Annotated[list[Waiver], Deferred, WeakenedBy.NEVER] = []

    @model_validator(mode="after")
    def _resolve_modes(self) -> Self:
        if names := sorted(self.modes.keys() & self.retired.keys()):
            raise InvalidValueError(f"'{names[0]}' is both active and retired", "Remove it from modes or from retired.")
        for name, mode in self.modes.items():
            inherited = {key: value for key, value in self.defaults or () if key not in mode.model_fields_set}
            self.modes[name] = mode.model_copy(update=inherited)
        return self


def is_placeholder(prose: str | None) -> bool:
    """Return whether `prose` is empty or starts with TODO or TBD."""
    return not prose or re.match(r"\W*(TODO\b|TBD\b|$)", prose, re.IGNORECASE) is not None
