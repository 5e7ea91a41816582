"""Read other tools' result files. The format is detected from the content, not from the file name.

To add a format, write a module with a predicate and a reader, and register them in _DOCUMENT_READERS or _LINE_READERS.
"""

import re
from contextlib import suppress
from itertools import count

import msgspec

from gate.core.errors import InputError
from gate.formats.documents import decode_text, iter_lines, iter_numbered_lines, parse_export
from gate.importers import deepeval, inspect_ai, junit, ori, promptfoo, pydantic_evals, rows
from gate.importers.base import MAX_RECORDS, ImportResult, Item

# Formats with one JSON object per file, and formats with one record per line. The most specific comes first.
_DOCUMENT_READERS = {
    ori.is_json_output: ori.read_json_output,
    promptfoo.is_document: promptfoo.read_document,
    inspect_ai.is_log: inspect_ai.read_log,
    pydantic_evals.is_report: pydantic_evals.read_report,
    deepeval.is_test_run: deepeval.read_test_run,
}
_LINE_READERS = {ori.is_history: ori.read_history, promptfoo.is_row: promptfoo.read_rows, rows.is_row: rows.read_rows}

_UNKNOWN_FORMAT_CAUSE = "the file is in no supported format"
_UNKNOWN_FORMAT_FIX = (
    "Import Ori's history or `ori eval --json`, promptfoo's JSON or JSONL, an Inspect log, a pydantic-evals report, "
    "a DeepEval test run, JUnit XML, or JSONL or CSV rows with `case_id`, `model` and `passed`."
)
_DOCUMENT_START = re.compile(r"\[\s*[\]{]|[\[{]\s*\n")
_JSON_LINE_START = re.compile(r'^[ \t]*\{\s?"[^"\n]*"\s?:', re.MULTILINE)


class _CountedItem:
    """A type that msgspec does not know, so that it calls a hook for each result."""


class _ResultLists(msgspec.Struct, rename="camel"):
    """The keys under which the document formats list their results."""

    results: list[_CountedItem] | _ResultLists | None = None
    data: _ResultLists | None = None
    samples: list[_CountedItem] | None = None
    cases: list[_CountedItem] | None = None
    failures: list[_CountedItem] | None = None
    test_run_data: _ResultLists | None = None
    test_cases: list[_CountedItem] | None = None
    conversational_test_cases: list[_CountedItem] | None = None


def read_results(content: bytes, file: str) -> ImportResult:
    """Parse `content`, which was read from `file`. Raise InputError unless it contains at least one record."""
    result = ImportResult(file)
    if content.startswith(b"PK\x03\x04"):
        inspect_ai.read_archive(content, result)
    else:
        _read_text(content, result)
    result.check_record_limit()
    if result.records:
        return result
    if result.invalid_records:
        line, cause = result.invalid_records[0]
        raise result.build_error(f"no record can be read: {cause}", "Repair the file, or export it again.", line)
    raise result.build_error("the file contains no result", "Check that the evaluation ran, and run it again.")


def _read_text(content: bytes, result: ImportResult) -> None:
    text = decode_text(content, result.file)
    if not (prefix := text.lstrip()[:200]):
        raise result.build_error("the file is empty", "Check that the evaluation ran, and export its results again.")
    if prefix[0] == "<":
        junit.read_report(text, result)
    elif documents := ori.extract_documents(text):
        for document in documents:
            _read_document(document, result)
    elif _DOCUMENT_START.match(prefix):
        _read_document(text, result)
    elif prefix[0] == "{" or _JSON_LINE_START.search(text):
        _read_json_lines(text, result)
    elif not rows.read_csv(content, result):
        raise result.build_error(_UNKNOWN_FORMAT_CAUSE, _UNKNOWN_FORMAT_FIX)


def _check_document_limit(text: str, result: ImportResult) -> None:
    """Count the results in the JSON `text` without keeping them. The parser reports text that cannot be counted."""
    if text.count("{") <= MAX_RECORDS:
        return
    item_numbers, placeholder = count(1), _CountedItem()

    def count_item(*_: object) -> _CountedItem:
        result.check_record_limit(next(item_numbers))
        return placeholder

    with suppress(msgspec.DecodeError, RecursionError):
        msgspec.json.decode(text, type=list[_CountedItem] | _ResultLists, dec_hook=count_item)


def _read_document(text: str, result: ImportResult) -> None:
    _check_document_limit(text, result)
    try:
        data = parse_export(text, result.file)
    except InputError as error:
        if (problem := error.problems[0]).cause.startswith("this is not valid JSON"):
            problem = problem._replace(fix="If the file is truncated, export it again.")
        raise InputError.from_problems([problem]) from None
    _read_items([(None, value) for value in (data if isinstance(data, list) else [data])], result)


def _read_json_lines(text: str, result: ImportResult) -> None:
    _check_document_limit(text, result)
    if max(text.count("\n"), text.count("\r")) >= MAX_RECORDS:
        lines = (line.strip() for line in iter_lines(text))
        result.check_item_limit(line for line in lines if line.startswith("{") and line.endswith("}"))
    items: list[Item] = []
    for line_number, line in iter_numbered_lines(text):
        try:
            # Concatenating files leaves each file's byte order mark at the start of a line.
            items.append((line_number, parse_export(line.lstrip("\ufeff"), result.file, line_number)))
        except InputError as error:
            result.invalid_records.append((line_number, error.problems[0].cause))
    if items:
        _read_items(items, result)
    else:
        result.invalid_records.clear()
        _read_document(text, result)


def _read_items(items: list[Item], result: ImportResult) -> None:
    items_by_reader = {reader: list[Item]() for reader in _LINE_READERS.values()}
    unrecognized_count = 0
    for line, value in items:
        data = value if isinstance(value, dict) else {}
        if read_document := next((reader for is_format, reader in _DOCUMENT_READERS.items() if is_format(data)), None):
            read_document(data, result)
        elif read_lines := next((reader for is_format, reader in _LINE_READERS.items() if is_format(data)), None):
            items_by_reader[read_lines].append((line, data))
        else:
            unrecognized_count += 1
            result.invalid_records.append((line, "the value is not a result in a supported format"))
    if items and unrecognized_count == len(items):
        raise result.build_error(_UNKNOWN_FORMAT_CAUSE, _UNKNOWN_FORMAT_FIX)
    for read_lines, reader_items in items_by_reader.items():
        if reader_items:
            read_lines(reader_items, result)
