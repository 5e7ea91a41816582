"""Parse JSON, JSON Lines and YAML documents into JSON values, with line numbers for error messages."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jiter
lazy from ruamel.yaml import YAML, events
lazy from ruamel.yaml.error import YAMLError

from gate.core.errors import InputError, KeyPath, ProblemList, Source
from gate.core.json_values import is_nested_too_deeply
from gate.core.limits import MAX_NESTING_DEPTH, MAX_YAML_ALIAS_NODES
from gate.files import FileSource

YAML_SUFFIXES = (".yaml", ".yml")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n)?")
_NONSTANDARD_JSON = re.compile(r"NaN|Infinity|\\u[dD]")
_YAML_CONSTANTS = {"": None, "~": None} | {
    variant: value
    for keyword, value in {"null": None, "true": True, "false": False}.items()
    for variant in (keyword, keyword.title(), keyword.upper())
}
_YAML_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?|[eE]-[0-9]{1,2})?")


class Document(NamedTuple):
    data: Any
    source: Source


def decode_text(content: bytes, file: str) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError("the file is not UTF-8 text", "Save it as UTF-8 (in Excel: CSV UTF-8).", file, line) from None


def build_nesting_error(file: str, line: int | None = None) -> InputError:
    return InputError(f"the data is nested more than {MAX_NESTING_DEPTH} levels deep", "Flatten it.", file, line)


def parse_document(content: bytes, file: str) -> Any:
    """Parse `content` as YAML if `file` has a YAML suffix, else as JSON."""
    if not (is_yaml := file.lower().endswith(YAML_SUFFIXES)):
        with suppress(ValueError):  # converting a large file to text would copy it twice
            if not is_nested_too_deeply(data := _decode_json_bytes(content)):
                return data
    if not (text := decode_text(content, file)).strip():
        raise InputError("the file is empty", "Add its content, or delete it.", file)
    return _parse_yaml(text, file) if is_yaml else _parse_json(text, file)


def read_document(files: FileSource, file: str) -> Document:
    # Only error messages need line numbers, so they are computed on first use.
    get_lines = cache(lambda: _index_lines(decode_text(files.read_bytes(file), file)))
    source = Source(file, lambda *path: _find_nearest_line(get_lines(), path))
    return Document(parse_document(files.read_bytes(file), file), source)


def _find_nearest_line(lines: dict[KeyPath, int], path: KeyPath) -> int | None:
    return next((lines[path[:length]] for length in range(len(path), 0, -1) if path[:length] in lines), None)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A reviewer would read the first of two equal keys, and the gate would use the last.
    if len(data := dict(pairs)) < len(pairs):
        seen: set[str] = set()
        raise KeyError(next(key for key, _ in pairs if key in seen or seen.add(key)))  # type: ignore[func-returns-value]
    return data


def _reject_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a JSON value")


_decode_with_checks = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys, parse_constant=_reject_constant).decode
_decode_json_bytes = partial(jiter.from_json, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")


def _decode_json(text: str) -> Any:
    """jiter is four times as fast as the standard library, whose errors say more."""
    with suppress(ValueError):
        return _decode_json_bytes(text.encode())
    json.dumps(data := _decode_with_checks(text), ensure_ascii=False).encode()  # fails for an unpaired surrogate
    return data


def _diagnose_syntax_error(text: str, error: json.JSONDecodeError) -> tuple[str, str]:
    """Return the probable cause of `error` and its fix, inferred from `text` at the error's position."""
    remainder = text[error.pos : error.pos + 40].lstrip(", \t\r\n")
    if remainder.startswith(("//", "/*", "#")):
        return "a comment", 'Remove it, or move it to a key that starts with "_".'
    if remainder.startswith("```"):
        return "a Markdown fence", "Remove that line."
    if remainder.startswith(("}", "]")) and text[: error.pos + 1].rstrip("}] \t\r\n").endswith(","):
        return "a comma before a closing bracket", "Remove the comma."
    if remainder.startswith(("'", "\u201c", "\u2018")):
        return "the wrong kind of quote", 'Use straight double quotes: ".'
    return error.msg, "Look for a missing quote, comma or bracket."


def _parse_json(text: str, file: str, line: int | None = None) -> Any:
    """Parse `text` as strict JSON. `line` is its line number in `file`, if it is a single line of that file."""
    try:
        data = _decode_json(text)
        if len(text) > 2 * MAX_NESTING_DEPTH and is_nested_too_deeply(data):
            raise build_nesting_error(file, line)
    except json.JSONDecodeError as error:
        diagnosis, fix = _diagnose_syntax_error(text, error)
        cause = f"this is not valid JSON ({diagnosis}, at column {error.colno})"
        raise InputError(cause, fix, file, line or error.lineno) from None
    except KeyError as error:
        line = line or text.count("\n", 0, max(0, text.rfind(f'"{error.args[0]}"'))) + 1
        raise InputError(f"the key {error} appears twice in one object", "Keep one of them.", file, line) from None
    except UnicodeEncodeError:
        raise InputError("a \\u escape is an unpaired surrogate", "Complete or remove it.", file, line) from None
    except ValueError as error:
        raise InputError(f"this is not valid JSON ({error})", "Use null or a finite number.", file, line) from None
    except RecursionError:
        raise build_nesting_error(file, line) from None
    return data


def parse_export(text: str, file: str, line: int | None = None) -> Any:
    """Parse another tool's JSON. Accept NaN (Python's "no score") and unpaired surrogates (JavaScript's truncation)."""
    try:
        return _parse_json(text, file, line)
    except InputError:
        if not _NONSTANDARD_JSON.search(text):
            raise
    try:
        data = json.loads(text, parse_constant=lambda _: None)
        text = json.dumps(data, ensure_ascii=False).encode(errors="replace").decode()
    except ValueError as error:
        raise InputError(f"this is not valid JSON ({error})", "Export it again.", file, line) from None
    except RecursionError:
        raise build_nesting_error(file, line) from None
    if is_nested_too_deeply(data):
        raise build_nesting_error(file, line)
    return json.loads(text)


def iter_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` lazily. `str.splitlines` would also split at characters valid in JSON strings."""
    return (match[1] for match in _LINE.finditer(text))


def iter_numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the non-blank lines of `text`, with their numbers."""
    for number, line in enumerate(iter_lines(text), 1):
        if line and not line.isspace():
            yield number, line


def parse_json_lines(content: bytes, file: str) -> Document:
    """Parse `content` into a list with one item for each non-blank line."""
    problems, items, line_numbers = ProblemList(), list[Any](), list[int]()
    for number, line in iter_numbered_lines(decode_text(content, file)):
        if not line_numbers and line.strip() in ("[", "{"):
            raise InputError("this is indented JSON, not JSON Lines", "Write one object on each line.", file, number)
        try:
            items.append(_parse_json(line, file, number))
        except InputError as error:
            problems.extend(error.problems)
            if problems.is_full:
                break
        line_numbers.append(number)
    problems.raise_if_any()
    return Document(items, build_rows_source(file, line_numbers))


def build_rows_source(file: str, line_numbers: list[int]) -> Source:
    """Return the `Source` of a list in `file` whose items are at `line_numbers`."""
    return Source(file, lambda *path: line_numbers[path[0]] if path and isinstance(path[0], int) else None)


class _YamlBuilder:
    """Builds JSON values from parser events. An unquoted scalar is a number only if it is also one in JSON.

    The library's constructor would read the id 007 as 7 and 2027-01-02 as a date, and expands aliases without limit.
    """

    def __init__(self, text: str, file: str, *, pure: bool, lines: dict[KeyPath, int] | None = None) -> None:
        self._events: Iterator[Any] = iter(YAML(typ="safe", pure=pure).parse(text))
        self._file, self._lines = file, lines
        self._anchors: dict[str, tuple[Any, int]] = {}  # each anchor's value and expanded node count
        self._node_count = self.alias_node_count = 0

    def _build_error(self, event: Any, cause: str, fix: str) -> InputError:
        return InputError(cause, fix, self._file, event.start_mark.line + 1)

    def build_document(self) -> Any:
        document = None
        for event in self._events:
            if isinstance(event, events.NodeEvent) and (value := self._build_value(event, ())) is not None:
                if document is not None:
                    raise self._build_error(event, "the file has a second YAML document", "Remove the `---` before it.")
                document = value
        return document

    def _build_value(self, event: Any, path: KeyPath) -> Any:
        event_type, initial_node_count = type(event), self._node_count
        if event_type is events.AliasEvent:
            return self._resolve_alias(event)
        self._node_count += 1
        if event_type is events.ScalarEvent:
            # A long scalar counts as several nodes, because each alias to it repeats its bytes.
            self._node_count += len(event.value) // 256
            value = _parse_scalar(event.value) if event.implicit[0] else event.value
        elif len(path) >= MAX_NESTING_DEPTH:
            raise build_nesting_error(self._file, event.start_mark.line + 1)
        else:
            value = self._build_mapping(path) if event_type is events.MappingStartEvent else self._build_sequence(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._node_count - initial_node_count
        return value

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._build_error(event, f"*{event.anchor} refers to no earlier anchor", "If it is text, quote it.")
        value, node_count = self._anchors[event.anchor]
        self._node_count += node_count
        self.alias_node_count += node_count
        if self.alias_node_count > MAX_YAML_ALIAS_NODES:
            cause = f"aliases expand to over {MAX_YAML_ALIAS_NODES:,} values"
            raise self._build_error(event, cause, "Use fewer aliases.")
        return value

    def _build_sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while type(event := next(self._events)) is not events.SequenceEndEvent:
            item_path = (*path, len(items))
            if self._lines is not None:
                self._lines[item_path] = event.start_mark.line + 1
            items.append(self._build_value(event, item_path))
        return items

    def _build_mapping(self, path: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while type(event := next(self._events)) is not events.MappingEndEvent:
            if type(event) is not events.ScalarEvent:
                raise self._build_error(event, "a key is not text", "If a value starts with `{{`, put it in quotes.")
            if (key := event.value) in mapping:
                raise self._build_error(event, f"the key '{key}' appears twice", "Keep one of them.")
            if self._lines is not None:
                self._lines[(*path, key)] = event.start_mark.line + 1
            mapping[key] = self._build_value(next(self._events), (*path, key))
        merge_value = mapping.pop("<<", [])
        for defaults in merge_value if isinstance(merge_value, list) else [merge_value]:
            if not isinstance(defaults, dict):
                raise self._build_error(event, "the value of `<<` is not a mapping", "Use an alias of a mapping.")
            mapping = defaults | mapping
        return mapping


def _parse_scalar(text: str) -> Any:
    if match := _YAML_NUMBER.fullmatch(text):
        return float(text) if match[1] else int(text)
    return _YAML_CONSTANTS.get(text, text)


def _load_yaml(text: str, file: str, lines: dict[KeyPath, int] | None = None) -> Any:
    try:
        builder = _YamlBuilder(text, file, pure=False, lines=lines)
        data = builder.build_document()
    except YAMLError:
        # The C parser supports only YAML 1.1, which rejects `[llama3:8b]`.
        builder = _YamlBuilder(text, file, pure=True, lines=lines)
        data = builder.build_document()
        # An escape can produce an unpaired surrogate, which could not be encoded later.
        json.dumps(data, ensure_ascii=False).encode()
    if builder.alias_node_count and is_nested_too_deeply(data):
        raise build_nesting_error(file)
    return data


@lru_cache(maxsize=512)  # a file nearly always has the same text in the base commit and the work tree
def _parse_yaml(text: str, file: str) -> Any:
    try:
        return _load_yaml(text, file)
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).split("\n")[0]
        fix = "Indent with spaces, and put quotes around text that contains `: ` or starts with a symbol."
        raise InputError(f"this is not valid YAML ({cause})", fix, file, mark and mark.line + 1) from None


def _index_lines(text: str) -> dict[KeyPath, int]:
    """Return the line number of each key and item in `text` up to the first error. JSON is parsed as YAML."""
    lines: dict[KeyPath, int] = {}
    with suppress(YAMLError, InputError, ValueError):
        _load_yaml(text.replace("\t", " "), "", lines)
    return lines
