"""Convert the assertions in other tools' data sets to grader settings. One with no equivalent is an error."""

import re
from collections.abc import Mapping
from typing import Any

from gate.core.errors import InvalidValueError
from gate.core.text import format_value, to_text

type GraderSettings = dict[str, Any]

_JUDGE_THRESHOLD = 0.8
_TYPED_CELL = re.compile(
    r"(?P<type>[a-z][a-z0-9-]*)(?:\((?P<threshold>\d{1,20}(?:\.\d+)?)\))?(?::(?P<value>.*))?", re.S
)
# promptfoo's types that take no value. Any other cell without a colon or a threshold is text to compare.
_VALUELESS_TYPE = re.compile(
    r"(not-)?((is|contains)-(json|xml|html|sql|refusal|valid-.*)|perplexity(-score)?|moderation|guardrails|latency|cost"
    r"|answer-relevance|context-(faithfulness|recall|relevance)|conversation-relevance)"
)
_SUBSTRING_TYPE = re.compile(r"(?P<ignores_case>i?)contains(?:-(?P<quantifier>all|any))?")
_UNSUPPORTED_FIX = "Remove it, or replace it with a grader in the spec."
_FIRST_ARGUMENTS = {"Equals": "value", "Contains": "value", "LLMJudge": "rubric", "MaxDuration": "seconds"}


def convert_promptfoo_cell(cell: str, judge_model: str | None) -> list[GraderSettings]:
    """Convert an `__expected` cell, such as `icontains:refund`."""
    match = _TYPED_CELL.fullmatch(cell)
    if not match or (match["value"] is None and not match["threshold"] and not _VALUELESS_TYPE.fullmatch(cell)):
        return convert_promptfoo_assertion({"type": "equals", "value": cell}, judge_model)
    threshold = match["threshold"] and float(match["threshold"])
    assertion = {"type": match["type"], "value": (match["value"] or "").strip() or None, "threshold": threshold}
    return convert_promptfoo_assertion(assertion, judge_model)


def convert_promptfoo_assertion(assertion: Any, judge_model: str | None) -> list[GraderSettings]:
    """Convert an item of a promptfoo test's `assert` list."""
    if not isinstance(assertion, dict) or not isinstance(name := assertion.get("type"), str):
        raise InvalidValueError(f"the promptfoo assertion {format_value(assertion)} has no type", _UNSUPPORTED_FIX)
    value, threshold = assertion.get("value"), assertion.get("threshold")
    subject = f"the promptfoo assertion '{name}'"
    if options := sorted(assertion.keys() - {"type", "value", "threshold", "metric", "provider"}):
        raise InvalidValueError(f"{subject} has the unsupported option '{options[0]}'", _UNSUPPORTED_FIX)
    if isinstance(value, str) and value.startswith("file://"):
        raise InvalidValueError(f"{subject} reads {value}", "Write the value itself, or use a grader in the spec.")
    if name in ("cost", "latency") and threshold is not None:
        kind, option = ("costAtMost", "maxUsd") if name == "cost" else ("latencyAtMost", "maxMs")
        return [{"kind": kind, option: threshold}]
    if name == "is-json" and not isinstance(value, str):
        # The pattern rejects a code fence or prose around the JSON, which the schema grader would accept.
        schema = value or {"type": ["object", "array"]}
        return [{"kind": "jsonSchema", "schema": schema}, _build_regex_grader(r"(?s)\A[\[{].*[\]}]\Z")]
    if name in ("llm-rubric", "grade") and isinstance(value, str):
        return [_build_judge(subject, value, judge_model, threshold)]
    if grader := _convert_text_assertion(name, value):
        return [grader | {"name": name}]
    fix = f"{_UNSUPPORTED_FIX} Text that only resembles an assertion is written as equals:TEXT."
    raise InvalidValueError(f"{subject} has no equivalent grader", fix)


def _convert_text_assertion(name: str, value: Any) -> GraderSettings | None:
    is_negated, name = name.startswith("not-"), name.removeprefix("not-")
    if value in (None, "", []) or isinstance(value, dict):
        return None
    if match := _SUBSTRING_TYPE.fullmatch(name):
        items = value.split(",") if match["quantifier"] and isinstance(value, str) else value
        texts = [to_text(item).strip() for item in (items if isinstance(items, list) else [items])]
        needs_all = match["quantifier"] == "all"
        if match["ignores_case"] and (len(texts) == 1 or needs_all != is_negated):
            return {"kind": "mustNotContain" if is_negated else "mentions", "substrings": texts}
        literals = [*map(_escape_template, texts)]
        pattern = r"\A" + "".join(f"(?=(?s:.*){item})" for item in literals) if needs_all else "|".join(literals)
        pattern = f"(?i:{pattern})" if match["ignores_case"] else pattern
    elif name in ("equals", "starts-with") and not isinstance(value, list):
        pattern = rf"\A{_escape_template(to_text(value))}" + (r"\Z" if name == "equals" else "")
    elif name == "regex" and isinstance(value, str):
        pattern = value
    else:
        return None
    return _build_regex_grader(rf"\A(?!(?s:.*)(?:{pattern}))" if is_negated else pattern)


def _escape_template(template: str) -> str:
    """Return a pattern that matches `template` literally, and keeps its `{{placeholders}}`."""
    parts = re.split(r"(\{\{[^{}]*\}\})", template)
    return "".join(part if index % 2 else re.escape(part) for index, part in enumerate(parts))


def _build_regex_grader(pattern: str) -> GraderSettings:
    return {"kind": "regexMatch", "pattern": pattern}


def _build_judge(subject: str, rubric: str, model: str | None, threshold: Any = None) -> GraderSettings:
    if model is None:
        raise InvalidValueError(f"{subject} requires a judge", "Name a model in the spec's `columns.judge`.")
    return {"kind": "llmJudge", "model": model, "rubric": rubric, "threshold": threshold or _JUDGE_THRESHOLD}


def convert_pydantic_evaluator(evaluator: Any, judge_model: str | None, *, has_gold: bool) -> list[GraderSettings]:
    """Convert a pydantic-evals evaluator: `Name`, `{Name: argument}` or `{Name: {keyword: argument}}`."""
    name, argument = next(iter(evaluator.items())) if isinstance(evaluator, dict) and evaluator else (evaluator, {})
    name = to_text(name)
    options = argument if isinstance(argument, dict) else {_FIRST_ARGUMENTS.get(name, "type_name"): argument}
    subject, value = f"the pydantic-evals evaluator '{name}'", options.get(_FIRST_ARGUMENTS.get(name, "type_name"))
    if name == "EqualsExpected":
        return [{"kind": "exactMatch"}] if has_gold else []
    if name == "IsInstance" and value == "str":
        return []  # every reply is text
    if name == "MaxDuration" and isinstance(value, int | float):
        return [{"kind": "latencyAtMost", "maxMs": value * 1000}]
    if name == "LLMJudge" and isinstance(value, str):
        reference = "\nThe expected answer is: {{gold}}" if options.get("include_expected_output") and has_gold else ""
        return [_build_judge(subject, re.sub(r"\{[{%#]", r"\\\g<0>", value) + reference, judge_model)]
    if name in ("Equals", "Contains") and isinstance(value, str | int | float) and value != "":
        literal = re.escape(to_text(value))
        pattern = rf"\A{literal}\Z" if name == "Equals" else literal
        return [
            _build_regex_grader(pattern if options.get("case_sensitive", True) else f"(?i){pattern}") | {"name": name}
        ]
    raise InvalidValueError(f"{subject} has no equivalent grader", _UNSUPPORTED_FIX)


def get_tool_arguments(call: Mapping[str, Any]) -> Any:
    """Return the arguments of a DeepEval tool call, or None."""
    return call.get("inputParameters") or call.get("input_parameters") or call.get("args")


def convert_expected_tools(calls: Any) -> list[GraderSettings]:
    """Convert DeepEval's `expected_tools`: a list of names, or of objects with a `name` and `inputParameters`."""
    calls = [name.strip() for name in re.split("[,;|]", calls)] if isinstance(calls, str) else calls
    if not isinstance(calls, list):
        raise InvalidValueError(f"the expected tools are {format_value(calls)}", "Write a list of names.")
    tools = [{"name": c.get("name"), "args": get_tool_arguments(c)} if isinstance(c, dict) else c for c in calls]
    return [{"kind": "toolCalled", "tools": tools}]
