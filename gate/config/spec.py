"""The models of a spec file: the cases of one mode, and how their answers are graded."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from gate.config.columns import Columns
from gate.config.policy import Floor, Prose
from gate.config.turns import validate_messages
from gate.core.errors import InvalidValueError
from gate.core.fields import (
    Amount,
    CaseInsensitive,
    Date,
    Deferred,
    Name,
    OneOrMore,
    Proportion,
    StrictModel,
    WeakenedBy,
    defer_schema,
)
from gate.core.templates import list_placeholders, list_templates
from gate.core.text import format_value
from gate.graders import AnyGrader
from gate.graders.extraction_types import Extract, ExtractPattern
from gate.graders.gold import to_cell_text

TokenCount = Annotated[int, Field(ge=0, le=10**12)]


class KnownFailing(StrictModel):
    reason: Annotated[Name, WeakenedBy.NEVER]
    expires: Annotated[Date, WeakenedBy.HIGHER]


class Recorded(StrictModel):
    """A model's result on one task, recorded outside `gate run`."""

    model: Annotated[Name | None, WeakenedBy.OWN_RULE] = None
    output: Annotated[Any, WeakenedBy.NEVER] = None
    trajectory: Annotated[Any, WeakenedBy.NEVER] = None
    messages: Annotated[Any, WeakenedBy.NEVER] = None
    context: Annotated[Any, WeakenedBy.NEVER] = None
    cost_usd: Annotated[Amount | None, WeakenedBy.NEVER] = None
    tokens_in: Annotated[TokenCount | None, WeakenedBy.NEVER] = None
    tokens_out: Annotated[TokenCount | None, WeakenedBy.NEVER] = None
    latency_ms: Annotated[Amount | None, WeakenedBy.NEVER] = None
    recorded_at: Annotated[Name | None, WeakenedBy.OWN_RULE] = None


class Recording(Recorded):
    """A line of a recordings file. Another program writes it, so unknown keys are ignored."""

    model_config = ConfigDict(extra="ignore")

    task: Annotated[Name, WeakenedBy.OWN_RULE]


def _coerce_label(value: Any) -> Any:
    return to_cell_text(value) if isinstance(value, str | int | float) else value


def _drop_empty_tags(tags: Any) -> Any:
    return {name: value for name, value in tags.items() if value not in (None, "")} if isinstance(tags, dict) else tags


ClassLabel = Annotated[str, BeforeValidator(_coerce_label, json_schema_input_type=str | float | bool)]


def _validate_group_by(group_by: str) -> str:
    if not re.fullmatch(r"tags\.\S.*|gold(\.\S.*)?", group_by):
        raise InvalidValueError(
            f"'{group_by}' names no tag or gold field", f"Write tags.{group_by} or gold.{group_by}."
        )
    return group_by


class SliceFloor(StrictModel):
    """A floor for each value of a tag or a gold field."""

    group_by: Annotated[Name, AfterValidator(_validate_group_by), WeakenedBy.OWN_RULE]
    values: Annotated[Annotated[list[ClassLabel], Field(min_length=1), OneOrMore] | None, WeakenedBy.OWN_RULE] = None
    minimum_quality: Annotated[Floor | None, WeakenedBy.OWN_RULE] = None


class PrecisionFloor(StrictModel):
    """A floor for how often an answer that names one class is right."""

    field: Annotated[Name, WeakenedBy.OWN_RULE]
    label: Annotated[ClassLabel, WeakenedBy.OWN_RULE] = Field(alias="class")
    minimum: Annotated[Floor, WeakenedBy.OWN_RULE]


class BasicTask(BaseModel):
    """The keys that most tasks are limited to. Validation time grows with a model's fields and validators."""

    model_config = StrictModel.model_config

    id: Annotated[Name, WeakenedBy.OWN_RULE]
    note: Prose = None
    vars: Annotated[dict[str, Any], WeakenedBy.OWN_RULE] = Field(default_factory=dict)
    gold: Annotated[Any, WeakenedBy.OWN_RULE] = Field(default_factory=dict)
    tags: Annotated[dict[Name, ClassLabel], BeforeValidator(_drop_empty_tags), WeakenedBy.OWN_RULE] = Field(
        default_factory=dict
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        """Rename the shorthand keys `input` and `required` to `vars.prompt` and `gold`."""
        if not isinstance(data, dict) or ("input" not in data and "required" not in data):
            return data
        data = dict(data)
        for shorthand, key in (("input", "vars"), ("required", "gold")):
            if shorthand in data and key in data:
                raise InvalidValueError(
                    f"it has both `{shorthand}` and `{key}`", f"Keep one: `{shorthand}` is a shorthand."
                )
        if "input" in data:
            data["vars"] = {"prompt": data.pop("input")}
        if "required" in data:
            data["gold"] = data.pop("required")
        return data


class Task(BasicTask, Recorded):
    history: Annotated[
        Annotated[list[dict[str, Any]], AfterValidator(validate_messages)] | None, WeakenedBy.OWN_RULE
    ] = None
    attachments: Annotated[Annotated[list[Name], OneOrMore] | None, WeakenedBy.OWN_RULE] = None
    graders: Annotated[tuple[AnyGrader, ...], WeakenedBy.OWN_RULE] = ()
    tool_results: Annotated[dict[str, Any] | None, WeakenedBy.OWN_RULE] = None
    known_failing: Annotated[KnownFailing | None, Deferred, WeakenedBy.OWN_RULE] = None


class Baseline(StrictModel):
    mean_score: Annotated[Proportion | None, WeakenedBy.LOWER] = Field(None, alias="meanScore")
    pass_hat_k: Annotated[Proportion | None, WeakenedBy.NEVER] = Field(None, alias="passHatK")
    model: Annotated[Name | None, WeakenedBy.OWN_RULE] = None
    verified_date: Annotated[Date | None, WeakenedBy.NEVER] = None


class Tool(StrictModel):
    """A tool offered to the model, with the result that every call to it returns."""

    name: Annotated[Name, WeakenedBy.NEVER]
    description: Prose = None
    parameters: Annotated[dict[str, Any] | None, WeakenedBy.NEVER] = None
    result: Annotated[Any, WeakenedBy.NEVER] = None


class Turn(BaseModel):
    """A few-shot turn. Each of its strings is a template."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    role: Annotated[Name, WeakenedBy.NEVER]
    content: Annotated[Any, WeakenedBy.NEVER] = None


def _parse_extract(value: Any) -> Any:
    """Select the member of the union here, so that an invalid value gets one error and not one for each member."""
    if isinstance(value, dict):
        return ExtractPattern.model_validate(value)
    if value not in (None, "label", "number"):
        raise InvalidValueError(f"extract cannot be {format_value(value)}", "Write label, number or {pattern: ...}.")
    return value


# A task or a path. The loader validates each inline task separately, like those in other files.
_TaskEntry = Annotated[Task | str, defer_schema(None, lambda: TypeAdapter(Task | str))]


# Settings that only affect the request never weaken the gate: changing one requires new trials.
class Spec(StrictModel):
    """The cases of one mode, and how their answers are graded."""

    json_schema_url: Prose = Field(None, alias="$schema")
    mode: Annotated[Name, WeakenedBy.OWN_RULE]
    title: Prose = None
    note: Prose = None
    source: Annotated[Any, WeakenedBy.NEVER] = None
    k: Annotated[int, Field(ge=1, le=100), WeakenedBy.LOWER] = 3
    threshold: Annotated[float, Field(gt=0, le=1), WeakenedBy.LOWER] = 1.0
    consistency_floor: Annotated[Proportion | None, WeakenedBy.OWN_RULE] = None
    drift_tolerance: Annotated[Proportion, WeakenedBy.HIGHER] = 0.1
    output_format: Annotated[Literal["json", "text"], CaseInsensitive, WeakenedBy.HIGHER] = "json"
    extract: Annotated[Extract | None, BeforeValidator(_parse_extract), WeakenedBy.CHANGED] = None
    slices: Annotated[list[SliceFloor], Deferred, WeakenedBy.OWN_RULE] = []
    precision: Annotated[list[PrecisionFloor], Deferred, WeakenedBy.OWN_RULE] = []
    baseline: Annotated[Baseline | None, Deferred, WeakenedBy.NESTED] = None
    input_template: Annotated[str, WeakenedBy.NEVER] = "{{prompt}}"
    prompt_file: Annotated[Name | None, WeakenedBy.NEVER] = None
    system: Annotated[str | None, WeakenedBy.NEVER] = None
    messages: Annotated[list[Turn], Deferred, WeakenedBy.NEVER] = []
    params: Annotated[dict[str, Any], WeakenedBy.NEVER] = {}
    tools: Annotated[list[Tool], Deferred, WeakenedBy.NEVER] = []
    max_turns: Annotated[int, Field(ge=1, le=100), WeakenedBy.HIGHER] = 8
    recordings: Annotated[list[Name], OneOrMore, WeakenedBy.FEWER] = []
    labels: Annotated[Name | None, WeakenedBy.NEVER] = None
    runner: Annotated[Literal["model", "external"], CaseInsensitive, WeakenedBy.NEVER] = "model"
    columns: Annotated[Columns | None, Deferred, WeakenedBy.NEVER] = None
    graders: Annotated[list[AnyGrader], WeakenedBy.OWN_RULE] = []
    tasks: Annotated[list[_TaskEntry], Field(min_length=1), OneOrMore, WeakenedBy.OWN_RULE]

    @model_validator(mode="before")
    @classmethod
    def _default_to_text(cls, data: Any) -> Any:
        return {"output_format": "text", **data} if isinstance(data, dict) and data.get("extract") else data

    def dump_few_shot_turns(self) -> list[dict[str, Any]]:
        return [turn.model_dump(exclude_unset=True) for turn in self.messages]

    @cached_property
    def few_shot_variables(self) -> list[str]:
        return list_placeholders(*list_templates(self.dump_few_shot_turns()))
