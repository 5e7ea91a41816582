"""Read the rows of a data set, from a table, a workbook, JSON, JSON Lines or YAML, and address them by column."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from gate.core.errors import InputError, Source, suggest_name
from gate.files import FileSource
from gate.formats.conversations import convert_text_messages
from gate.formats.documents import (
    JSON_LINES_SUFFIXES,
    YAML_SUFFIXES,
    Document,
    build_rows_source,
    parse_document,
    parse_json_lines,
    read_document,
)
from gate.formats.tables import WORKBOOK_SIGNATURES, Table, normalize_header, read_table
lazy from gate.formats.workbooks import read_workbook

DOCUMENT_SUFFIXES = (".json", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES)
_ROW_LIST_KEYS = ("tasks", "cases", "tests", "examples", "goldens", "samples", "data", "rows")
_MAX_COLUMNS = 1000


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value in ([], {})


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and "role" in item for item in value)


def parse_cell(value: Any) -> Any:
    """Return the list or object that the string `value` contains as JSON, or else `value`."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        try:
            return parse_document(value.encode(), "cell.json")
        except InputError:
            return value
    return value


class Dataset:
    """Rows by column. A column is a header, or a dotted path into its values, such as `inputs.question`."""

    def __init__(self, headers: Sequence[str], read_values: Callable[[str], list[Any]], row_count: int, source: Source):
        self.headers, self.row_count, self.source = list(headers), row_count, source
        self._read_values = read_values
        self._headers_by_key = {normalize_header(header): header for header in headers}
        self.header_line: int | None = None
        self.sheet: str | None = None  # set if a workbook has several
        self.get_values = cache(self._read_column)

    @classmethod
    def from_table(cls, table: Table, file: str) -> Dataset:
        def read_values(header: str) -> list[str]:
            index = table.headers.index(header)
            return [cells[index].strip() for _, cells in table.rows]

        source = build_rows_source(file, [line for line, _ in table.rows])
        dataset = cls([*filter(None, table.headers)], read_values, len(table.rows), source)
        dataset.header_line, dataset.sheet = table.header_line, table.sheet
        return dataset

    @classmethod
    def from_rows(cls, document: Document) -> Dataset:
        rows, source = document
        for index, row in enumerate(rows):
            if not isinstance(row, dict):
                raise InputError("the row is not an object", "Give it keys.", source.file, source.find_line(index))
        headers = [*dict.fromkeys(key for row in rows for key in row)]
        if len(headers) > _MAX_COLUMNS:
            raise InputError(f"the rows have over {_MAX_COLUMNS:,} distinct keys", "Use the same keys.", source.file)
        return cls(headers, lambda header: [convert_text_messages(row.get(header)) for row in rows], len(rows), source)

    def build_error(self, cause: str, fix: str, row_index: int | None = None) -> InputError:
        line = self.header_line if row_index is None else self.source.find_line(row_index)
        return InputError(cause, fix, self.source.file, line)

    def find_column(self, name: str) -> str | None:
        """Return the column that `name` refers to, in any case and spacing, or None."""
        if header := self._find_header(name):
            return header
        prefix, separator, path = name.partition(".")
        if separator and (header := self._find_header(prefix)):
            column = f"{header}.{path}"
            return column if any(value is not None for value in self.get_values(column)) else None
        return None

    def require_column(self, name: str, context: str = "") -> str:
        if column := self.find_column(name):
            return column
        options = [*self.headers, *(column for header in self.headers for column in self.list_subcolumns(header))]
        raise self.build_error(f"there is no column '{name}'{context}", suggest_name(name, options, "columns"))

    def list_subcolumns(self, column: str) -> list[str]:
        """Return a path for each key of the values of `column`, or [] unless all non-blank values are objects."""
        keys: dict[str, Any] = {}
        for value in map(parse_cell, self.get_values(column)):
            if isinstance(value, dict):
                keys |= value
            elif not is_blank(value):
                return []
        return [f"{column}.{key}" for key in keys][:_MAX_COLUMNS]

    def _find_header(self, name: str) -> str | None:
        return name if name in self.headers else self._headers_by_key.get(normalize_header(name))

    def _read_column(self, column: str) -> list[Any]:
        if column in self.headers:
            return self._read_values(column)
        header, _, path = column.partition(".")
        return [convert_text_messages(_select_path(parse_cell(value), path)) for value in self.get_values(header)]


def _select_path(value: Any, path: str) -> Any:
    """Return the value at `path`, or None. A key applies to each item of a list."""
    if not path or (isinstance(value, dict) and path in value):
        return value[path] if path else value
    key, _, remainder = path.partition(".")
    if isinstance(value, dict):
        return _select_path(convert_text_messages(value.get(key)), remainder)
    if not isinstance(value, list):
        return None
    if key in ("prompt", "reply") and is_message_list(value) and value[-1]["role"] == "assistant":
        return value[:-1] if key == "prompt" else value[-1].get("content")
    if key.isdecimal() and len(key) < 10:
        return _select_path(value[int(key)], remainder) if int(key) < len(value) else None
    return [selected for item in value if (selected := _select_path(item, path)) is not None] or None


def read_rows(files: FileSource, path: str) -> Document:
    """Read the list of rows in the JSON Lines, JSON or YAML file `path`. It may be under a key such as `cases`."""
    if path.lower().endswith(JSON_LINES_SUFFIXES):
        return parse_json_lines(files.read_bytes(path), path)
    data, source = read_document(files, path)
    if isinstance(data, list):
        return Document(data, source)
    keys = [key for key in _ROW_LIST_KEYS if isinstance(data, dict) and isinstance(data.get(key), list)]
    # A spec also has `tasks`, but its other keys would be ignored.
    if len(keys) != 1 or (keys == ["tasks"] and len(data) > 1):
        raise InputError("the file does not contain a list of tasks", "Make it a list, with one item for each.", path)
    rows = [_apply_shared_keys(row, data) if isinstance(row, dict) else row for row in data[keys[0]]]
    if rows and all(isinstance(row, dict) and "paragraphs" in row for row in rows):
        return Document(_flatten_squad(rows), Source(path))
    return Document(rows, Source(path, partial(source.find_line, keys[0])))


def _apply_shared_keys(row: dict[str, Any], document: dict[str, Any]) -> dict[str, Any]:
    """Add to `row` the `evaluators` of a pydantic-evals `document`, or the `defaultTest` of a promptfoo one."""
    shared = document["defaultTest"] if isinstance(document.get("defaultTest"), dict) else {}
    shared = shared | {key: document[key] for key in ("evaluators", "defaultTest") if document.get(key)}
    merged = dict(row)
    for key, value in shared.items():
        if isinstance(value, dict) and key == "defaultTest":
            continue
        own_value = row.get(key)
        if isinstance(value, list) and isinstance(own_value, list):
            merged[key] = value + own_value
        elif isinstance(value, dict) and isinstance(own_value, dict):
            merged[key] = value | own_value
        elif own_value is None:
            merged[key] = value
    return merged


def _flatten_squad(articles: list[dict[str, Any]]) -> list[Any]:
    """Return one row for each question of SQuAD's nested layout, with its paragraph as `context`."""

    def list_objects(value: Any) -> list[dict[str, Any]]:
        return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []

    paragraphs = (paragraph for article in articles for paragraph in list_objects(article["paragraphs"]))
    return [{"context": item.get("context"), **row} for item in paragraphs for row in list_objects(item.get("qas"))]


def read_tabular(
    files: FileSource, path: str, is_expected: Callable[[str], bool], sheet: str | None, *, is_strict: bool = True
) -> Dataset:
    """Read the text table or the workbook `path`. `is_expected` tests a normalized header."""
    content = files.read_bytes(path)
    if content.startswith(WORKBOOK_SIGNATURES):
        return Dataset.from_table(read_workbook(content, path, is_expected, sheet), path)
    if content.startswith(b"PAR1"):
        raise InputError("this is a Parquet file", "Convert it to JSON Lines or CSV.", path)
    return Dataset.from_table(read_table(content, path, is_expected, is_strict=is_strict), path)
