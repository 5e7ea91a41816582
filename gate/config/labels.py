"""Read a spec's `labels` file, and format the text that adds a label to it."""

import csv
import io
import json
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel, BeforeValidator, ConfigDict

from gate.config.project import LoadedSpec
from gate.config.spec import Task
from gate.config.validation import validate_model
from gate.core.errors import InputError, InvalidValueError, Problem, ProblemList, suggest_name
from gate.core.fields import Name
from gate.core.text import format_value, to_text
from gate.core.trial import ToolCall, remove_replies
from gate.formats.documents import Document, build_rows_source, decode_text, parse_json_lines
from gate.formats.transcripts import Transcript, read_transcript
from gate.graders.answer import split_reasoning
from gate.graders.base import HUMAN_VERDICT, Label, get_label_output
lazy from gate.formats.tables import normalize_header, read_table

LABELS_SUFFIXES = (".jsonl", ".ndjson", ".csv")
_PASSED_BY_VERDICT = {"pass": True, "true": True, "fail": False, "false": False}
_REQUIRED_COLUMNS = ("task", "output", "verdict")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def _normalize_verdict(value: Any) -> str:
    return "" if value is None else str(value).strip().casefold()


def _parse_verdict(value: Any) -> bool | None:
    """Return whether `value` is a passing verdict, or None if it is blank."""
    if not (verdict := _normalize_verdict(value)):
        return None
    if verdict not in _PASSED_BY_VERDICT:
        raise InvalidValueError(f"{format_value(value)} is not a verdict", "Write pass or fail.")
    return _PASSED_BY_VERDICT[verdict]


class _LabelRow(BaseModel):
    """A row of a labels file. Another program may write it, so unknown keys are ignored."""

    model_config = ConfigDict(defer_build=True)

    task: Name
    output: Any
    verdict: Annotated[bool | None, BeforeValidator(_parse_verdict)]
    model: str | None = None
    note: str | None = None
    trajectory: Any = None
    context: Any = None
    input_hash: str | None = None


def build_gold_label(task: Task, input_hash: str, transcript: Transcript) -> Label | None:
    """Return the label that `gold.human_verdict` gives to `transcript`, which is recorded on `task` itself."""
    if not (verdict := _normalize_verdict(task.gold.get(HUMAN_VERDICT) if isinstance(task.gold, dict) else None)):
        return None
    output = get_label_output(split_reasoning(transcript.output or ""))
    passed = _PASSED_BY_VERDICT.get(verdict, False)
    calls = remove_replies(transcript.trajectory)
    return Label(task.id, input_hash, output, passed, calls, task.model, context=transcript.context)


def read_labels(content: bytes, file: str, spec: LoadedSpec, *, is_strict: bool = True) -> list[Label]:
    """Return the labels in `content` that have a verdict and whose input is still a case of `spec`."""
    rows, source = _read_table_rows(content, file, is_strict) if _is_table(file) else parse_json_lines(content, file)
    labels, problems = [], ProblemList()
    for index, data in enumerate(rows):
        try:
            if label := _build_label(validate_model(_LabelRow, data, source, (index,)), spec):
                labels.append(label)
        except InputError as error:
            problems.extend(error.problems)
        except ValueError as error:
            problems.append(Problem.from_error(error, file, source.find_line(index)))
        if problems.is_full:
            break
    problems.raise_if_any()
    return labels


def _build_label(row: _LabelRow, spec: LoadedSpec) -> Label | None:
    # `input_hash` takes precedence, so that a label outlasts a renamed task and not an edited input.
    if input_hash := (row.input_hash or "").strip():
        case = spec.cases.get(input_hash)
    elif row.task in spec.tasks_by_id:
        case = spec.tasks_by_id[row.task][0]
    else:
        raise InvalidValueError(f"the spec has no task '{row.task}'", suggest_name(row.task, spec.tasks_by_id, "tasks"))
    if case is None or row.verdict is None:
        return None
    output = get_label_output(split_reasoning("" if row.output is None else to_text(row.output)))
    _, trajectory, context = read_transcript(
        trajectory=_decode_cell(row.trajectory), context=_decode_context(row.context)
    )
    model, note = (row.model or "").strip() or None, row.note or None
    return Label(
        row.task,
        case.input,
        output,
        row.verdict,
        remove_replies(trajectory),
        model,
        note,
        context,
        is_complete=bool(input_hash),
    )


def _decode_context(value: Any) -> Any:
    """A string is a JSON list of passages, as in a table cell, or else one passage."""
    if not isinstance(value, str):
        return value
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(value, type=list)
    return value if value.strip() else None


def _decode_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value) if value.strip() else None
    except msgspec.DecodeError, RecursionError:
        raise InvalidValueError(
            "`trajectory` is not JSON", "Write a list of {name, args}, or leave it empty."
        ) from None


def _is_table(file: str) -> bool:
    return file.lower().endswith(".csv")


def _read_table_rows(content: bytes, file: str, is_strict: bool) -> Document:
    if not content.strip():
        return Document([], build_rows_source(file, []))
    table = read_table(content, file, _REQUIRED_COLUMNS.__contains__, is_strict=is_strict)
    keys = _list_keys(table.headers)
    if missing := [name for name in _REQUIRED_COLUMNS if name not in keys]:
        fix = suggest_name(missing[0], filter(None, table.headers), "columns")
        raise InputError(f"there is no column '{missing[0]}'", fix, file, table.header_line)
    rows = [dict(zip(keys, cells, strict=True)) for _, cells in table.rows]
    return Document(rows, build_rows_source(file, [line for line, _ in table.rows]))


def _list_keys(headers: list[str]) -> list[str]:
    """Return the field of `_LabelRow` that each of `headers` names, or an empty string."""
    keys_by_header = {normalize_header(key): key for key in _LabelRow.model_fields}
    return [keys_by_header.get(normalize_header(header), "") for header in headers]


def append_label(content: bytes, file: str, label: Label) -> bytes:
    """Return `content` with a row for `label`, in the same encoding. A table gains the columns that it lacks."""
    row = {
        "task": label.task,
        "output": label.output,
        "verdict": "pass" if label.passed else "fail",
        "model": label.model,
        "trajectory": label.trajectory and [_dump_call(call) for call in label.trajectory],
        "context": label.context,
        "input_hash": label.input,
    }
    text = decode_text(content, file)
    newline = "\r\n" if "\r\n" in text else "\n"
    text += newline if text and not text.endswith(("\r", "\n")) else ""
    if _is_table(file):
        text = _append_table_row(text, file, row, newline)
    else:
        text += json.dumps(row, ensure_ascii=False) + newline
    return text.encode(json.detect_encoding(content))


def _dump_call(call: ToolCall) -> Any:
    """The reader decodes `args` if it is a string of JSON, so a string is encoded."""
    return msgspec.to_builtins(replace(call, args=json.dumps(call.args)) if isinstance(call.args, str) else call)


def _append_table_row(text: str, file: str, row: dict[str, Any], newline: str) -> str:
    if not text.strip():
        text = ",".join(row) + newline
    table = read_table(text.encode(), file, _REQUIRED_COLUMNS.__contains__)
    lines, keys = io.StringIO(text, newline="").readlines(), _list_keys(table.headers)
    header = lines[table.header_line - 1].rstrip("\r\n")
    separator = max(",;\t|", key=header.count)
    if new_keys := [key for key in row if key not in keys]:
        new_header = separator.join([header, *new_keys]) + newline
        lines = [new_header if line.rstrip("\r\n") == header else line for line in lines]
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=separator, lineterminator=newline, quoting=csv.QUOTE_ALL)
    writer.writerow(_format_cell(row.get(key)) for key in (*keys, *new_keys))
    return "".join(lines) + stream.getvalue()


def _format_cell(value: Any) -> str:
    """A leading space, which the reader trims, prevents a spreadsheet from evaluating the cell as a formula."""
    text = "" if value is None else to_text(value)
    return f" {text}" if text.startswith(_FORMULA_PREFIXES) else text
