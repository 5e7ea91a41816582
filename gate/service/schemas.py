"""The request and response models. Their class names appear in the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from gate.config.policy import Stakes
from gate.core.text import NAME_PATTERN
from gate.core.trial import Verdict
from gate.routing.decision import Reason
from gate.stores.outcomes import MAX_NAME_LENGTH

_MAX_OUTCOMES = 1000
_MAX_CASES = 200
_NON_BLANK_PATTERN = r"^[^\x00-\x1f]*[^\x00-\x20][^\x00-\x1f]*$"


def _coerce_integer(value: Any) -> Any:
    """Convert a whole float `value` to int, because JSON Schema treats 3.0 as an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Task = Annotated[str, Field(pattern=f"^{NAME_PATTERN.pattern}$", description="The mode.", examples=["ticket-routing"])]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=_NON_BLANK_PATTERN)]
Slug = Annotated[Name, Field(examples=["vendor/small"])]
Amount = Annotated[float, Field(ge=0, le=1e12)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_coerce_integer)]


class _Body(BaseModel):
    # Ignoring a misspelt limit would weaken the request.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class OutcomeBody(_Body):
    task: Task
    case_id: Name
    model: Slug
    prompt_version: Name
    input_text: str = Field(description="Only its hash is stored.")
    passed: bool
    latency_ms: Amount | None = None
    cost_microusd: Amount | None = None


class BatchBody(_Body):
    outcomes: list[OutcomeBody] = Field(min_length=1, max_length=_MAX_OUTCOMES)


class RouteBody(_Body):
    task: Task
    prompt_version: Name | None = None
    minimum_quality: Annotated[float, Field(ge=0, le=1)] | None = None
    max_latency_ms: Amount | None = None
    max_cost_microusd: Amount | None = None
    seed: Annotated[int, BeforeValidator(_coerce_integer)] | None = None
    rows: Count | None = None
    stakes: Stakes | None = None
    input_type: Name | None = None
    single_row: bool | None = None
    human_reviewed: bool | None = None


class PostedCase(_Body):
    id: Name
    input: str = Field(min_length=1)
    required: Annotated[dict[str, Any], Field(min_length=1)] | Annotated[str, Field(min_length=1)] = Field(
        description="The gold: fields that the JSON answer must contain, or else the whole answer."
    )


class EvaluationBody(_Body):
    task: Task
    model: Slug = Field(
        validation_alias=AliasChoices("model", "model_name"), description="`model_name` is accepted in its place."
    )
    prompt_version: Name
    system: str | None = Field(None, description="The system prompt, for a task with no spec.")
    cases: list[PostedCase] = Field(min_length=1, max_length=_MAX_CASES, description="Each needs a unique id.")


class Failure(BaseModel):
    detail: str


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Recorded(BaseModel):
    recorded: int
    duplicates: list[int] = Field(description="The indexes of the outcomes that were already stored.")


class Rejected(BaseModel):
    model: str
    reasons: list[str]


class Routed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mode: str
    model: str | None
    reason: Reason
    message: str
    quality_lower_bound: float | None
    cases: int | None
    successes: float | None
    provider: dict[str, Any] | None
    endpoint: str | None
    params: dict[str, Any] | None
    valid_until: str | None
    constraints: dict[str, Any]
    violations: list[str]
    rejected: list[Rejected]


class CaseResult(BaseModel):
    id: str
    verdict: Verdict
    reason: str


class Evaluated(BaseModel):
    recorded: int = Field(description="Trials stored. Cases with the same input are one case.")
    passed: int
    failed: int
    undecided: int
    cost_microusd: float | None
    results: list[CaseResult]
    problems: list[str]
