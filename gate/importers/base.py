"""The types that importers produce, and the helpers that they share."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any, NamedTuple
from unicodedata import normalize

from msgspec import Meta, Struct, ValidationError, convert

from gate.core.errors import InputError
from gate.core.fields import parse_timestamp
from gate.core.text import compute_hash, truncate_text
from gate.core.trial import Verdict, format_timestamp
from gate.importers.serving import Serving

MAX_RECORDS = 1_000_000
_MAX_NAME_LENGTH = 100

Amount = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Item = tuple[int | None, Any]  # a line number, if the format has one value per line, and a parsed JSON value


class Record(Struct, kw_only=True, gc=False):
    """One trial as another tool reports it, before it is assigned to a mode."""

    key: str  # equal for a copy of this record, and different for a repeated trial
    source: str
    model: str | None
    verdict: Verdict
    invocation: str
    case: str | None = None
    case_name: str | None = None  # the display name, where `case` is a hash
    case_cap: int | None = None
    timestamp: str | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    prompt_version: str | None = None
    serving: Serving = Serving()
    configuration: str = ""  # a hash of the generation settings, if the file has any
    is_run_identified: bool = True  # False if another run with the same verdict would have the same `key`
    aliases: tuple[str, ...] = ()  # other names that a policy may use for `model`
    fallback_model: str | None = None  # used if neither the file nor the user names a model
    modes: tuple[str, ...] = ()  # the mode names that the file suggests
    is_cached: bool = False  # the tool replayed the response from its cache
    line: int | None = None


class ImportIssue(NamedTuple):
    message: str
    remedy: str
    is_blocker: bool
    line: int | None


@dataclass
class ImportResult:
    """The records, issues, tasks and prompt templates of one imported file."""

    file: str
    records: list[Record] = field(default_factory=list)
    invalid_records: list[tuple[int | None, str]] = field(
        default_factory=list
    )  # the line and cause of each invalid record
    issues: list[ImportIssue] = field(default_factory=list)
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)  # by case, in the format of a spec's tasks
    templates: dict[str, str] = field(default_factory=dict)  # the prompt template of each series, by source
    tool_names: set[str] = field(default_factory=set)  # the tools that the evaluated models called
    verdict_columns: list[str] = field(default_factory=list)  # the columns from which rows took their verdicts

    def add_warning(self, message: str, remedy: str, line: int | None = None) -> None:
        self.issues.append(ImportIssue(message, remedy, False, line))

    def add_blocker(self, message: str, remedy: str, line: int | None = None) -> None:
        self.issues.append(ImportIssue(message, remedy, True, line))

    def build_error(self, cause: str, fix: str, line: int | None = None) -> InputError:
        return InputError(cause, fix, self.file, line)

    def convert_items[T](self, schema: type[T], items: Iterable[Item]) -> Iterator[tuple[int | None, T]]:
        """Yield the `items` that match `schema`, converted to it. Add the others to `invalid_records`."""
        for line, value in items:
            try:
                yield line, convert(value, schema, strict=False)
            except ValidationError as error:
                self.invalid_records.append((line, truncate_text(str(error))))

    def convert_values[T](self, schema: type[T], values: Iterable[Any]) -> Iterator[T]:
        return (value for _, value in self.convert_items(schema, ((None, value) for value in values)))

    def convert_document[T](self, schema: type[T], document: Any, format_name: str) -> T:
        """Return `document` converted to `schema`. Raise InputError otherwise, as no record can be read without it."""
        try:
            return convert(document, schema, strict=False)
        except ValidationError as error:
            cause = f"the file does not match the schema of {format_name} ({truncate_text(str(error))})"
            raise self.build_error(cause, "Export it again.") from None

    def convert_timestamp(self, value: str | None) -> str | None:
        """Return `value` normalized. Raise InputError if invalid: ignoring it would make old results look current."""
        try:
            return normalize_timestamp(value)
        except ValueError as error:
            raise self.build_error(truncate_text(str(error)), "Export the results again.") from None

    def build_limit_error(self) -> InputError:
        return self.build_error(f"the file contains over {MAX_RECORDS:,} results", "Split it into smaller files.")

    def check_record_limit(self, additional_count: int = 0) -> None:
        if len(self.records) + additional_count > MAX_RECORDS:
            raise self.build_limit_error()

    def check_item_limit(self, items: Iterable[object]) -> None:
        """Raise InputError if `items`, one for each record that is yet to be parsed, exceed the limit."""
        self.check_record_limit(sum(1 for _ in islice(items, MAX_RECORDS + 1)))


class KeyGenerator:
    """Keys for records without an id. Equal records in a file are repeats, and get the same keys in a copy of it."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def generate_key(self, *content: Any) -> str:
        self._counts[digest := compute_hash(content, 24)] += 1
        return f"{digest}-{self._counts[digest]}"


def normalize_name(text: str) -> str:
    """Return `text` as it is stored. A long text may be a prompt, so it is replaced by its hash."""
    name = " ".join(normalize("NFKC", text).split())
    return name if len(name) <= _MAX_NAME_LENGTH else compute_hash(name)


def combine_verdicts(verdicts: list[Verdict]) -> Verdict:
    """Return "fail" if any of `verdicts` fails, "pass" if there is at least one and all pass, else "undecided"."""
    return "fail" if "fail" in verdicts else "pass" if set(verdicts) == {"pass"} else "undecided"


def is_date_only(timestamp: str) -> bool:
    """Return whether the normalized `timestamp` is midnight, as it is for a date with no time."""
    return timestamp.endswith("T00:00:00.000000Z")


def normalize_timestamp(value: str | None) -> str | None:
    """Parse `value` as ISO 8601 or as Unix time in seconds or milliseconds. Raise ValueError if it is neither."""
    if not (text := (value or "").strip()):
        return None
    if (digits := text.partition(".")[0]).isdecimal() and len(digits) in (10, 13):
        with suppress(ValueError, OverflowError):
            unix_time = float(text)
            return format_timestamp(datetime.fromtimestamp(unix_time if unix_time < 1e10 else unix_time / 1000, UTC))
    return parse_timestamp(text)
