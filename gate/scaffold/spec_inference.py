"""Infer a spec from a user's cases and prompt, with notes that describe each inference."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from gate.config.case_tables import CHOICES_VARIABLE
from gate.core.errors import InputError
from gate.core.templates import list_placeholders
from gate.core.text import format_list, to_text
from gate.formats.assertions import convert_expected_tools
from gate.formats.tables import normalize_header
from gate.graders.answer import parse_answer
from gate.graders.gold import NumericWithinTolerance
from gate.scaffold.column_mapping import ROOT_GOLD_LABEL, ColumnMapping
from gate.scaffold.column_names import get_short_name, to_field_name
from gate.scaffold.label_inference import find_categories
from gate.scaffold.label_warnings import find_label_warnings

# If the mean label has more words than this, a correct answer is unlikely to match it exactly.
_MAX_EXACT_MATCH_WORDS = 8
_JUDGE_THRESHOLD = 0.8
_ATTACHMENT_PROMPT = "The input is attached."
_JUDGE_RUBRIC = "The answer says the same as this reference, and nothing that contradicts it: {{gold}}"


class SpecDraft(NamedTuple):
    settings: dict[str, Any]
    notes: list[str]


def build_sample_settings() -> dict[str, Any]:
    """Return the settings of a runnable placeholder spec, for a project without a cases file."""
    tickets = {
        "billing": "I was charged twice for my subscription.",
        "shipping": "My parcel has not arrived.",
        "technical": "The app crashes when I log in.",
    }
    tasks = [{"id": f"{name}-1", "vars": {"prompt": text}, "gold": {"queue": name}} for name, text in tickets.items()]
    system = f'Route the ticket. Reply with JSON: {{"queue": "..."}}, where queue is one of: {", ".join(tickets)}.'
    graders = [{"kind": "enumMatch", "field": "queue", "allowed": list(tickets)}]
    return {"system": system, "graders": graders, "tasks": tasks}


def infer_spec(
    mapping: ColumnMapping, prompt: str | None, model: str, output_format: str | None, json_keys: Mapping[str, str]
) -> SpecDraft:
    """Return the spec for `mapping`. `json_keys` has the KEY of each --label COLUMN=KEY, by normalized header."""
    settings: dict[str, Any] = {"output_format": output_format or _infer_output_format(mapping, prompt)}
    is_json = settings["output_format"] == "json"
    if not is_json and len(mapping.labels) > 1:
        cause = f"a plain text response cannot contain several labels ({format_list(list(mapping.labels))})"
        raise InputError(cause, "Select one with --label, or request JSON and pass --output-format json.")
    fields = {
        label: json_keys.get(normalize_header(get_short_name(label)))
        or _infer_field(label, mapping, prompt if is_json else None)
        for label in mapping.labels
    }
    if duplicates := [field for field, count in Counter(fields.values()).items() if count > 1]:
        raise InputError(f"two labels map to the field '{duplicates[0]}'", "Set each key with --label COLUMN=KEY.")
    graders = [_infer_grader(fields[label], label, model, mapping) for label in mapping.labels]
    if not is_json and (extract := _infer_extraction(mapping, graders)):
        settings["extract"] = extract
    if prompt is None and graders and not mapping.has_system_message:
        settings["system"] = _build_system_prompt(mapping, graders, list(fields.values()), is_json=is_json)
    settings["input_template"] = _build_input_template(mapping, prompt)
    if any(grader["kind"] == "llmJudge" for grader in graders):
        settings["threshold"] = _JUDGE_THRESHOLD
    if mapping.tool_calls:
        settings["tools"] = _build_placeholder_tools(mapping.tool_calls)
    if columns := _build_columns(mapping, fields, graders, model):
        settings["columns"] = columns
    notes = [*_describe_mapping(mapping, graders, is_json=is_json)]
    notes += [*find_label_warnings(*item, has_prompt=prompt is not None) for item in mapping.labels.items()]
    return SpecDraft(settings | {"graders": graders}, [*notes, *_find_prompt_warnings(mapping, prompt, settings)])


def _build_columns(
    mapping: ColumnMapping, fields: Mapping[str, str], graders: list[dict[str, Any]], model: str
) -> dict[str, Any]:
    columns = {key: mapping.columns.get(key) for key in ("sheet", "id")}
    if not mapping.is_task_list:
        columns["vars"] = mapping.inputs
        if graders and graders[0]["kind"] == "jsonSubset":
            columns["whole_gold"] = next(iter(mapping.labels))
        else:
            entries = {
                fields[label]: entry.model_dump(exclude_defaults=True) for label, entry in mapping.gold_columns.items()
            }
            columns["gold"] = {field: entry if len(entry) > 1 else entry["column"] for field, entry in entries.items()}
    columns |= mapping.columns | {"judge": model if mapping.needs_judge else None}
    return {key: value for key, value in columns.items() if value not in (None, {})}


def _infer_extraction(mapping: ColumnMapping, graders: list[dict[str, Any]]) -> str | None:
    """Return `extract` for data sets whose answers are conventionally taken from the end of a longer reply."""
    entries = mapping.gold_columns.values()
    if any(entry.choice for entry in entries):
        return "label"
    return (
        "number" if any(entry.after for entry in entries) and graders[0]["kind"] == "numericWithinTolerance" else None
    )


def _build_placeholder_tools(cells: Sequence[Any]) -> list[dict[str, Any]]:
    """Return a tool for each name in the `expected_tools` values `cells`, with the arguments that they use."""
    properties: dict[str, dict[str, Any]] = {}
    for cell in cells:
        for call in convert_expected_tools(cell if isinstance(cell, list) else to_text(cell))[0]["tools"]:
            name, arguments = (call["name"], call["args"]) if isinstance(call, dict) else (call, None)
            keys = arguments if isinstance(arguments, dict) else ()
            properties.setdefault(to_text(name), {}).update({key: {} for key in keys})
    return [
        {"name": name, "parameters": {"type": "object", "properties": schemas}, "result": "ok"}
        for name, schemas in properties.items()
    ]


def _parse_label(value: Any) -> Any:
    return parse_answer(value, expects_json=False).data if isinstance(value, str) else value


def _has_json_type(values: Sequence[Any], expected_type: type) -> bool:
    """Return whether all `values` are of `expected_type`, after parsing those that are strings."""
    return all(isinstance(_parse_label(value), expected_type) for value in values)


def _infer_output_format(mapping: ColumnMapping, prompt: str | None) -> str:
    if prompt is not None:
        return "json" if re.search(r'\bjson\b|\{\s*"\w+"\s*:', prompt, re.IGNORECASE) else "text"
    if not mapping.labels:
        return "text"
    values, *other_labels = mapping.labels.values()
    return "json" if other_labels or _has_json_type(values, list) or _has_json_type(values, dict) else "text"


def _infer_field(label: str, mapping: ColumnMapping, json_prompt: str | None) -> str:
    """Return the key of `label` in the response. `json_prompt` is the user's prompt if it requests JSON."""
    name = label if mapping.is_task_list else to_field_name(label)
    is_gold_field = mapping.is_task_list and label != ROOT_GOLD_LABEL
    if json_prompt is None or is_gold_field or _has_json_type(mapping.labels[label], dict):
        return name
    keys = list(dict.fromkeys(re.findall(r"""["'](\w+)["']\s*:""", json_prompt)))
    for key in keys or re.findall(r"\w+", json_prompt):
        if normalize_header(key) in (normalize_header(name), normalize_header(label)):
            return str(key) if keys else name
    if len(keys) == len(mapping.labels) == 1:
        return str(keys[0])
    cause = f"the prompt requests JSON, but the key of the label '{label}' cannot be inferred"
    hint = f"The prompt's keys are: {format_list(keys, 10)}" if keys else "For plain text, pass --output-format text"
    raise InputError(cause, f"Pass --label '{label}=KEY'. {hint}.")


def _infer_grader(field: str, label: str, model: str, mapping: ColumnMapping) -> dict[str, Any]:
    values, entry = mapping.labels[label], mapping.gold_columns.get(label)
    if mapping.class_names:
        return {"kind": "enumMatch", "field": field, "allowed": mapping.class_names}
    if _has_json_type(values, list):
        return {"kind": "arraySetMatch", "field": field}
    if _has_json_type(values, dict):
        if mapping.is_task_list or len(mapping.labels) == 1:
            return {"kind": "jsonSubset"}
        raise InputError(f"the label '{label}' contains JSON objects", "Make it the only label, with --label.")
    if fmean(len(to_text(value).split()) for value in values) > _MAX_EXACT_MATCH_WORDS:
        # With several labels, each judge is shown only its own.
        rubric = _JUDGE_RUBRIC.replace("gold", f"gold.{field}") if len(mapping.labels) > 1 else _JUDGE_RUBRIC
        return {"kind": "llmJudge", "model": model, "rubric": rubric}
    is_open_ended = entry is not None and (entry.any_of or entry.after)
    if not is_open_ended and (categories := find_categories(values)):
        return {"kind": "enumMatch", "field": field, "allowed": categories}
    numeric_grader = NumericWithinTolerance(kind="numericWithinTolerance", fields=[field])
    if not (entry and entry.any_of) and not any(map(numeric_grader.validate_gold, values)):
        return {"kind": numeric_grader.kind, "fields": [field], "tolerance": 0}
    return {"kind": "normalizedFieldAgreement", "fields": [field]}


def _build_system_prompt(
    mapping: ColumnMapping, graders: list[dict[str, Any]], fields: list[str], *, is_json: bool
) -> str:
    types = {"arraySetMatch": "a list", "numericWithinTolerance": "a number"}
    descriptions = [
        f"one of: {', '.join(grader['allowed'])}" if "allowed" in grader else types.get(grader["kind"], "the answer")
        for grader in graders
    ]
    if not is_json:
        if _infer_extraction(mapping, graders) == "number":
            return "Solve the problem. End your reply with a line of the form ANSWER: NUMBER."
        return f"Reply with nothing but {descriptions[0]}."
    if graders[0]["kind"] == "jsonSubset":
        keys = dict.fromkeys(*_parse_label(value) for value in next(iter(mapping.labels.values())))
        return f"Reply with nothing but a JSON object. Its keys are: {', '.join(keys)}."
    sentences = (f'Its key "{field}" holds {text}.' for field, text in zip(fields, descriptions, strict=True))
    return " ".join(["Reply with nothing but a JSON object.", *sentences])


def _list_user_variables(mapping: ColumnMapping, prompt: str | None) -> list[str]:
    """Return the variables that `prompt` does not use, or else the last one: a request requires a user message."""
    return [name for name in mapping.inputs if name not in list_placeholders(prompt or "")] or list(mapping.inputs)[-1:]


def _build_input_template(mapping: ColumnMapping, prompt: str | None) -> str:
    names = _list_user_variables(mapping, prompt)
    lines = [f"{get_short_name(mapping.inputs[name])}: " * (len(names) > 1) + f"{{{{{name}}}}}" for name in names]
    if mapping.columns.get("choices") and CHOICES_VARIABLE not in list_placeholders(prompt or ""):
        lines += ["", f"{{{{{CHOICES_VARIABLE}}}}}"]
    return "\n".join(lines) or _ATTACHMENT_PROMPT


def _describe_mapping(mapping: ColumnMapping, graders: list[dict[str, Any]], *, is_json: bool) -> Iterator[str]:
    columns = mapping.columns
    roles: dict[str, Any] = {
        "Sheet": [columns.get("sheet")],
        "Input": mapping.inputs.values(),
        "Choices": columns.get("choices"),
    }
    roles |= {"History": [columns.get("history")], "Attachments": columns.get("attachments")}
    yield from (f"{role}: {', '.join(names)}" for role, names in roles.items() if names and all(names))
    for label, grader in zip(mapping.labels, graders, strict=True):
        yield from _describe_label(label, grader, mapping, is_json=is_json)
    if mapping.assertion_columns:
        yield f"Graders: converted from each row's {', '.join(mapping.assertion_columns)}"
    if mapping.needs_judge:
        yield "Rubrics are judged by `columns.judge`. It is the model under test: choose a stronger one."
    if mapping.tool_calls:
        yield f"Check: {columns['expected_tools']} must be called. Complete the placeholders in the spec's `tools`."
    if not mapping.is_task_list:
        yield f"Case ids: {columns['id'] or 'derived from the inputs'}"
    if columns["tags"]:
        yield f"Tags: {', '.join(columns['tags'].values())} (not sent to the model; each value is checked as a slice)"
    if mapping.unused_columns:
        yield f"Unused columns: {format_list(mapping.unused_columns, 10)} (override with --input, --label or --id)"


def _describe_label(label: str, grader: dict[str, Any], mapping: ColumnMapping, *, is_json: bool) -> Iterator[str]:
    allowed = f" ({format_list(grader['allowed'], 8)})" if "allowed" in grader else ""
    field = grader.get("field") or grader.get("fields", [None])[0]
    operand = f"the response's JSON key '{field}'" if is_json and field else "the entire response"
    if not is_json and (extract := _infer_extraction(mapping, [grader])):
        operand = f"the {extract} in the response"
    yield f"Label: {label}{allowed}, compared with {operand} by {grader['kind']}"
    if entry := mapping.gold_columns.get(label):
        conversions = {
            f"The gold is the text after '{entry.after}'.": entry.after,
            f"Each label is read as an option's {entry.choice}.": entry.choice,
            f"Any one of the answers in {entry.column} passes.": entry.any_of,
        }
        yield from (text for text, applies in conversions.items() if applies)
    if grader["kind"] == "llmJudge":
        yield "The labels are long, so a judge grades them. It is the model under test: choose a stronger one."


def _find_prompt_warnings(mapping: ColumnMapping, prompt: str | None, settings: Mapping[str, Any]) -> Iterator[str]:
    if prompt is None:
        if not mapping.has_system_message:
            state = "`system` is a placeholder" if "system" in settings else "only the input is sent"
            yield f"Check: without --prompt, {state}. Set `prompt_file` to test your production prompt."
        return
    if format_fields := re.findall(r"(?<!\{)\{\w+\}(?!\})", prompt):
        yield (
            f"Check: the system message is the prompt with {format_list(format_fields)} unsubstituted, and the input "
            "is the user message. Only {{name}} is substituted. If your code differs, split the prompt the same way."
        )
    if repeated_variables := set(_list_user_variables(mapping, prompt)) & set(list_placeholders(prompt)):
        yield f"Check: {{{{{repeated_variables.pop()}}}}} is in the prompt, and is sent again as the user message."
