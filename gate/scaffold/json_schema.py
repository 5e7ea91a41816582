"""Build the JSON Schemas of the policy, the spec and the report."""

import re
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gate.config.policy import Policy
from gate.config.spec import Spec, Task
from gate.core.codes import DOCS_URL
from gate.core.fields import CaseInsensitive, Date, Name, OneOrMore
from gate.core.report import INTERNAL_FINDING_FIELDS, Report

_NUMBER_PATTERN = r"^\s*[-+]?[\d_.]+([eE][-+]?\d+)?\s*$"
_BOOLEAN_STRINGS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")


def build_json_schema(name: str) -> dict[str, Any]:
    """Return the schema called `name`: policy, spec or report."""
    if name == "report":
        schema = msgspec.json.schema(Report)
        for field_name in INTERNAL_FINDING_FIELDS:
            del schema["$defs"]["Finding"]["properties"][field_name]
    else:
        model, docs_page = (Policy, "policy.md") if name == "policy" else (Spec, "specs.md")
        schema = model.model_json_schema(schema_generator=_InputSchemaGenerator)
        schema["description"] += f" See {DOCS_URL}/{docs_page}"
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


def _build_case_insensitive_schema(words: Sequence[str]) -> JsonSchemaValue:
    """Return a schema that matches `words` in any letter case. JSON Schema patterns have no flags."""
    patterns = (re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", word) for word in words)
    return {"type": "string", "pattern": rf"^\s*({'|'.join(patterns)})\s*$"}


class _InputSchemaGenerator(GenerateJsonSchema):
    """Describe every input form that the validators accept. By default pydantic describes only the coerced value."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        result, validator = super().function_before_schema(schema), schema["function"]["function"]
        if validator is OneOrMore.func:
            return {"anyOf": [result, {"type": "string"}]}
        if validator is CaseInsensitive.func:
            words = [word for variant in result.get("anyOf", [result]) for word in variant.get("enum", ())]
            return {"anyOf": [result, _build_case_insensitive_schema(words)]} if words else result
        if validator is get_args(Name)[-1].func:
            return {**result, "type": ["string", "integer"]}
        if validator is get_args(Date)[-1].func:
            return {"type": "string", "description": "A date, preferably YYYY-MM-DD."}
        return result

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {**super().float_schema(schema), "type": ["number", "string"], "pattern": _NUMBER_PATTERN}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {**super().int_schema(schema), "type": ["integer", "string"], "pattern": _NUMBER_PATTERN}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        string_schema = _build_case_insensitive_schema(_BOOLEAN_STRINGS)
        return {"anyOf": [super().bool_schema(schema), string_schema, {"enum": [0, 1]}]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        if schema["cls"] is Task:
            result["properties"]["input"] = {"description": "Alias of vars.prompt."}
            result["properties"]["required"] = {"description": "Alias of gold."}
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
