"""Read generic rows, one per trial, from JSON objects or a table. Each field has several aliases."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from gate.core.errors import InputError
from gate.core.text import compute_hash, format_count, format_value
from gate.core.trial import Verdict
from gate.formats.tables import RowLimit, Table, normalize_header, read_table
from gate.importers.base import (
    MAX_RECORDS,
    ImportResult,
    Item,
    KeyGenerator,
    Record,
    is_date_only,
    normalize_name,
    normalize_timestamp,
)
from gate.importers.failure_columns import apply_failure_columns
from gate.importers.row_settings import compute_configurations
from gate.importers.row_values import is_blank
from gate.importers.serving import Serving, parse_provider
from gate.importers.verdict_columns import (
    SCORE_COLUMNS,
    VERDICT_COLUMNS,
    ColumnConflictError,
    RowVerdict,
    find_grade_columns,
    parse_verdict,
    read_verdict,
)

ROWS_PREFIX = "rows:"  # of `Record.source`

# In the form that `normalize_header` returns, in order of precedence.
_ALIASES = {
    "model": ("model", "modelid", "modelname", "modelslug"),
    "verdict": VERDICT_COLUMNS,
    "score": SCORE_COLUMNS,
    "error": ("error",),
    "case_id": ("caseid", "case", "testid", "test", "testname", "casename", "taskid", "name"),
    "task": ("task", "mode", "suite"),
    "prompt_version": ("promptversion",),
    "timestamp": ("recordedat", "timestamp", "createdat", "at", "date"),
    "run_id": ("runid", "run", "invocation"),
    "trial_id": ("trialid", "id", "repeat", "epoch", "attempt", "trial"),
    "cached": ("cached",),
    "provider": ("provider", "providername", "providerslug", "servedby"),
    "quantization": ("quantization", "quantisation"),
}
# The factor that converts each alias to USD or to milliseconds.
_COST_SCALES = {"costmicrousd": 1e-6, "costusd": 1.0, "cost": 1.0}
_TIME_SCALES = {"latencyms": 1.0, "durationms": 1.0, "latencys": 1e3, "durations": 1e3, "latency": 1.0, "duration": 1.0}
_KNOWN_KEYS = {alias for aliases in (*_ALIASES.values(), _COST_SCALES, _TIME_SCALES) for alias in aliases}

_NUMBER = re.compile(r"\+?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# Unambiguous locale formats, each with the translation table that converts it to 1234.5. "1,234" is ambiguous.
_LOCALE_FORMATS = (
    (re.compile(r"[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})"), str.maketrans("", "", ",")),
    (re.compile(r"[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,})"), str.maketrans(",", ".", ".")),
    (re.compile(r"[1-9]\d{0,2}(\s\d{3})+([.,]\d+)?"), str.maketrans(",", ".", " ")),
    (re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?"), str.maketrans(",", ".")),
)
_DECIMAL_COMMA = re.compile(r"\d,(\d{1,2}|\d{4,})(?!\d)")
_DOT_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")

_normalize_key = lru_cache(maxsize=1024)(normalize_header)


def is_known_field(name: str) -> bool:
    return _normalize_key(name) in _KNOWN_KEYS


def parse_amount(value: Any, field: str) -> float | None:
    """Return `value` as a number, or None if blank. Raise ValueError unless it is unambiguous and non-negative."""
    if is_blank(value):
        return None
    if not _NUMBER.fullmatch(text := normalize("NFKC", str(value)).strip()):
        text = next((text.translate(table) for pattern, table in _LOCALE_FORMATS if pattern.fullmatch(text)), text)
    if not _NUMBER.fullmatch(text) or float(text) > 1e15:
        raise ValueError(f"the {field} is {format_value(value)}, not a plain number such as 1234.5")
    return float(text)


class RowFields:
    """The values of a row, by canonical field name. A property raises ValueError if its value is invalid."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        self.values = {key: value for name, value in row.items() if (key := _normalize_key(name)) in _KNOWN_KEYS}

    def has_field(self, field: str) -> bool:
        return not self.values.keys().isdisjoint(_ALIASES[field])

    def _get_values(self, field: str) -> list[Any]:
        return [self.values[alias] for alias in _ALIASES[field] if not is_blank(self.values.get(alias))]

    def get_text(self, field: str) -> str | None:
        for value in self._get_values(field):
            if isinstance(value, str | int | float):
                return normalize_name(str(value))
        return None

    def _get_amount(self, scales: Mapping[str, float], field: str, unit_symbol: str) -> float | None:
        for alias, scale in scales.items():
            if isinstance(value := self.values.get(alias), str) and scale == 1:
                value = value.strip().removeprefix(unit_symbol).removesuffix(unit_symbol)
            if (amount := parse_amount(value, field)) is not None:
                return round(amount * scale, 12)
        return None

    @property
    def model(self) -> str | None:
        return None if (model := self.get_text("model")) == "unknown" else model

    @property
    def cost_usd(self) -> float | None:
        return self._get_amount(_COST_SCALES, "cost", "$")

    @property
    def latency_ms(self) -> float | None:
        return self._get_amount(_TIME_SCALES, "latency", "ms")

    @property
    def serving(self) -> Serving:
        quantization = (self.get_text("quantization") or "unknown").lower()
        provider = parse_provider(next(iter(self._get_values("provider")), None))
        return Serving(provider, quantizations=() if quantization == "unknown" else (quantization,))

    def read_verdict(self, grade_columns: set[str]) -> RowVerdict:
        return read_verdict({key: value for key, value in self.values.items() if not is_blank(value)}, grade_columns)


def is_row(data: dict[str, Any]) -> bool:
    if (fields := RowFields(data)).has_field("verdict"):
        return fields.has_field("model") or fields.has_field("case_id") or "passed" in data or "pass" in data
    return fields.has_field("model") and fields.has_field("error")


def read_csv(content: bytes, result: ImportResult) -> bool:
    """Add the rows of `content` to `result`. Return False if `content` is not a table of results."""
    limit = RowLimit(MAX_RECORDS, result.build_limit_error())
    try:
        table = read_table(content, result.file, _KNOWN_KEYS.__contains__, limit)
    except InputError as error:
        if (
            error is limit.error
            or re.search(rb"(?i)pass|status|outcome|verdict|correct", content[:4096])
            or content.startswith(b"\xd0\xcf")
        ):
            raise
        return False
    if not is_row(dict.fromkeys(table.headers)):
        return False
    _remove_thousands_dots(table)
    read_rows([(line, dict(zip(table.headers, cells, strict=True))) for line, cells in table.rows], result)
    return True


def _remove_thousands_dots(table: Table) -> None:
    """Rewrite 1.500 as 1500 in the cost and latency columns of `table`, if they use decimal commas."""
    columns = [i for i, header in enumerate(table.headers) if _normalize_key(header) in _COST_SCALES | _TIME_SCALES]
    positions = [(cells, index) for _, cells in table.rows for index in columns]
    if any(_DECIMAL_COMMA.search(cells[index]) for cells, index in positions):
        for cells, index in positions:
            if _DOT_GROUPED_THOUSANDS.fullmatch(cells[index].strip()):
                cells[index] = cells[index].replace(".", "")


def read_rows(items: list[Item], result: ImportResult) -> None:
    keys, records, rows = KeyGenerator(), [], [RowFields(row) for _, row in items]
    tasks = _unify_variants([row.get_text("task") for row in rows], fill_blanks=True)
    versions = _unify_variants([row.get_text("prompt_version") for row in rows], fill_blanks=True)
    models = _unify_variants([row.model for row in rows], fill_blanks=False)
    grade_columns, used_columns = find_grade_columns(row.values for row in rows), dict[str, str]()
    configurations = compute_configurations(
        [data for _, data in items], models, [row.get_text("case_id") for row in rows]
    )
    status_lines = []
    for (line, data), row, configuration, *labels in zip(
        items, rows, configurations, tasks, versions, models, strict=True
    ):
        try:
            verdict, column, is_request_status, _ = apply_failure_columns(row.read_verdict(grade_columns), data)
            records.append(record := _build_record(row, labels, verdict, keys, line))
            record.configuration = configuration
        except ValueError as error:
            result.invalid_records.append((line, str(error)))
        except ColumnConflictError as error:
            pass_column, fail_column, fail_value = error.args
            cells = _format_cell(data, pass_column), _format_value_at(_find_header(data, fail_column), fail_value)
            fix = "Put the grade of the answer in a `passed` column, and rename a column that is not a grade."
            raise result.build_error(f"the verdict columns disagree: {' but '.join(cells)}", fix, line) from None
        else:
            if column and column not in used_columns:
                used_columns[column] = _find_header(data, column)
            if column and is_request_status:
                status_lines.append((line, data, column))
    result.verdict_columns += used_columns.values()
    if status_lines:
        line, data, column = status_lines[0]
        row_count, cell = format_count(len(status_lines), "row"), _format_cell(data, column)
        message = f"Counted as passed: {row_count} in which {cell}, although that may describe only the request."
        result.add_warning(message, "Put the grade of the answer in a `passed` column.", line)
    file_hash = compute_hash(sorted(record.key for record in records))
    for record in records:
        # Without a run id, one invocation is at most the rows of one day in one file.
        record.invocation = record.invocation or f"{file_hash}{(record.timestamp or '')[:10]}"
    result.records += records


def _find_header(data: Mapping[str, Any], column: str) -> str:
    """Return the key of the row `data` that normalizes to `column`, else `column`, which is then a path."""
    return next((name for name in reversed(list(data)) if _normalize_key(name) == column), column)


def _format_cell(data: Mapping[str, Any], column: str) -> str:
    header = _find_header(data, column)
    return _format_value_at(header, data[header])


def _format_value_at(path: str, value: Any) -> str:
    return f"'{normalize_name(path)}' is {format_value(value)}"


def _unify_variants(labels: list[str | None], *, fill_blanks: bool) -> list[str | None]:
    """Replace each of `labels` by its most common variant, so a failure in "Triage." or "" counts in "triage"."""
    canonical: dict[str, str] = {}
    for label, _ in Counter(filter(None, labels)).most_common():
        canonical.setdefault(label.casefold().rstrip("."), label)
    default = next(iter(canonical.values())) if fill_blanks and len(canonical) == 1 else None
    return [canonical[label.casefold().rstrip(".")] if label else default for label in labels]


def _build_record(
    row: RowFields, labels: list[str | None], verdict: Verdict, keys: KeyGenerator, line: int | None
) -> Record:
    (task, version, model), run_id, trial_id = labels, row.get_text("run_id"), row.get_text("trial_id")
    source = f"{ROWS_PREFIX}{(task or 'results').lower()}{f'@{version}' if version else ''}"
    case, timestamp = row.get_text("case_id"), normalize_timestamp(row.get_text("timestamp"))
    cost_usd, latency_ms = row.cost_usd, row.latency_ms
    return Record(
        key=keys.generate_key(source, model, case, verdict, timestamp, cost_usd, latency_ms, run_id, trial_id),
        source=source,
        model=model,
        verdict=verdict,
        invocation=compute_hash(run_id) if run_id else "",
        case=case,
        timestamp=timestamp,
        cost_usd=cost_usd,
        latency_ms=latency_ms,
        prompt_version=version,
        modes=(task,) if task else (),
        is_cached=parse_verdict(row.get_text("cached")) == "pass",
        serving=row.serving,
        is_run_identified=bool(run_id or (timestamp and not is_date_only(timestamp))),
        line=line,
    )
