"""Graders: pure checks of one answer. To add one, write its class and list it in `GRADERS`."""

from functools import cache, reduce
from importlib import import_module
from operator import or_
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from gate.core.fields import defer_schema
from gate.graders.base import Grader

# The module and class of each `kind`. Only those that a spec uses are imported, which shortens the start-up.
GRADERS = {
    "fieldAgreement": ("gold", "FieldAgreement"),
    "normalizedFieldAgreement": ("gold", "NormalizedFieldAgreement"),
    "enumMatch": ("gold", "EnumMatch"),
    "numericWithinTolerance": ("gold", "NumericWithinTolerance"),
    "arraySetMatch": ("gold", "ArraySetMatch"),
    "jsonSubset": ("gold", "JsonSubset"),
    "exactMatch": ("gold", "ExactMatch"),
    "jsonSchema": ("output", "JsonSchema"),
    "regexMatch": ("output", "RegexMatch"),
    "mentions": ("output", "Mentions"),
    "mustNotContain": ("output", "MustNotContain"),
    "toolCalled": ("trajectory", "ToolCalled"),
    "toolNotCalled": ("trajectory", "ToolNotCalled"),
    "toolSequence": ("trajectory", "ToolSequence"),
    "costAtMost": ("usage", "CostAtMost"),
    "latencyAtMost": ("usage", "LatencyAtMost"),
    "llmJudge": ("judge", "LlmJudge"),
    "human": ("judge", "Human"),
    "python": ("python", "PythonGrader"),
}


def import_grader(kind: str) -> type[Grader]:
    module_name, class_name = GRADERS[kind]
    grader_type: type[Grader] = getattr(import_module(f"gate.graders.{module_name}"), class_name)
    grader_type.model_rebuild()  # so that a union reuses its schema
    return grader_type


@cache
def _build_adapter(*kinds: str) -> TypeAdapter[Grader]:
    """Return the adapter of the union of `kinds`, tagged by `kind`."""
    return TypeAdapter(Annotated[reduce(or_, map(import_grader, kinds)), Field(discriminator="kind")])  # type: ignore[arg-type]


def _validate_grader(data: Any) -> Grader:
    kind = data.get("kind") if isinstance(data, dict) else None
    return _build_adapter(*[kind] if isinstance(kind, str) and kind in GRADERS else GRADERS).validate_python(data)


# Type checkers see `Grader`, and the JSON Schema has the union of all kinds.
AnyGrader = Annotated[Grader, defer_schema(_validate_grader, lambda: _build_adapter(*GRADERS))]
