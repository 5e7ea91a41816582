"""Read CSV and TSV as spreadsheets save them. Every cell is a string."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from math import inf
from typing import Literal, NamedTuple

lazy from charset_normalizer import from_bytes

from gate.core.errors import MAX_PROBLEMS, InputError, Problem, ProblemList
from gate.core.limits import MAX_FILE_BYTES
from gate.formats.documents import iter_lines
from gate.formats.stray_quotes import find_merged_rows

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
UNCALCULATED_FORMULA = "#UNCALCULATED!"  # the text of a workbook's formula that has no saved result
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MAX_CP1252_CHAOS = 0.2  # the library's default threshold; text in another code page is above it
_SEPARATORS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 30

type Row = tuple[int, list[str]]  # the line number and the cells


class Table(NamedTuple):
    headers: list[str]  # trimmed but not normalized; empty for a column without a header
    header_line: int
    rows: list[Row]  # each has one cell for each header
    sheet: str | None = None  # the name of the sheet, if a workbook has several


class HeaderRank(NamedTuple):
    """Prefers the row with the most expected headers, or else the widest row, and then the earliest."""

    expected_count: int
    width: int
    negated_line: int

    @property
    def line(self) -> int:
        return -self.negated_line


class RowLimit(NamedTuple):
    max_count: int
    error: InputError  # raised before any row is kept in memory


def normalize_header(header: str) -> str:
    """Return `header` casefolded and without separators, so that `Case ID` matches `case_id`."""
    return re.sub(r"[\s_-]+", "", header).casefold()


def read_table(
    content: bytes,
    file: str,
    is_expected: Callable[[str], bool],
    limit: RowLimit | None = None,
    *,
    is_strict: bool = True,
) -> Table:
    """Parse `content`. `is_expected` tests a normalized header, to distinguish the header row from a title row.

    `is_strict` is False for a past commit, whose stray quotes cannot be corrected.
    """
    if content.startswith(WORKBOOK_SIGNATURES):
        raise InputError("this is a workbook, not a text table", "Save the sheet as CSV UTF-8.", file)
    text = _decode_table(content, file)
    csv.field_size_limit(MAX_FILE_BYTES)
    separator, header_line = _find_header(text, file, is_expected)
    iter_rows = partial(_iter_rows, text, separator, file, header_line)
    if separator == "\t" and '"' in text and _has_literal_quotes(iter_rows, file):
        iter_rows = partial(iter_rows, is_quoted=False)
    if limit and max(text.count("\n"), text.count("\r")) > limit.max_count:
        header_cells = next(iter_rows())[1]
        data_cells = (cells for _, cells in iter_rows() if cells != header_cells)
        if next(islice(data_cells, limit.max_count, None), None):
            raise limit.error
    if is_strict and separator != "\t" and '"' in text:
        _reject_stray_quotes(iter_rows, text, separator, file)
    return build_table(iter_rows(), file, separator)


def _reject_stray_quotes(iter_rows: Callable[[], Iterator[Row]], text: str, separator: str, file: str) -> None:
    if line_range := find_merged_rows(iter_rows, list(iter_lines(text)), separator):
        first_line, last_line = line_range
        cause = f"a quote starts a cell that ends on line {last_line}, and its lines look like rows"
        fix = (
            'If they are rows, put quotes around each cell that has a quote, and write that quote as "". '
            "If they are one cell, put quotes around every header and every text cell."
        )
        raise InputError(cause, fix, file, first_line)


def _decode_table(content: bytes, file: str) -> str:
    # With no threshold, every encoding that can decode `content` matches, so unusual UTF-8 is never read as cp1252.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos > _MAX_CP1252_CHAOS):
        cause = "the file is not UTF-8, UTF-16 or Windows-1252 text"
        raise InputError(cause, "Save it as UTF-8 (in Excel: CSV UTF-8).", file)
    return str(match)


def build_table(rows: Iterator[Row], file: str, separator: str) -> Table:
    """Return the table whose header is the first of `rows`. `separator` appears in an error message."""
    header_line, header_cells = next(rows)
    headers = [cell.strip() for cell in header_cells]
    keys = list(map(normalize_header, headers))
    for key, count in Counter(filter(None, keys)).items():
        if count > 1:
            raise InputError(f"two columns are named '{headers[keys.index(key)]}'", "Rename one.", file, header_line)
    data_rows, problems = [], ProblemList()
    for line, cells in rows:
        if any(map(str.strip, cells[len(headers) :])):
            cause = f"the row has {len(cells)} cells, but the header has {len(headers)}"
            problems.append(Problem(cause, f"Put quotes around a cell that contains {separator!r}.", file, line))
        # Concatenated exports repeat the header row.
        if [cell.strip() for cell in cells] != headers:
            data_rows.append((line, (cells + [""] * len(headers))[: len(headers)]))
    if problems:
        raise InputError.from_problems(problems[:MAX_PROBLEMS])
    return Table(headers, header_line, data_rows)


def _has_literal_quotes(iter_rows: Callable[..., Iterator[Row]], file: str) -> bool:
    """Return whether the quotes of a TSV table are text. Spreadsheets quote a cell, but most other programs do not.

    They are text if each line is a complete row, and reading them as quoting would fail or merge cells.
    """
    literal_rows = iter_rows(is_quoted=False)
    column_count = len(header_cells := next(literal_rows)[1])
    if header_cells[0].startswith('"'):  # the program quotes every text cell
        return False

    def is_complete(cells: list[str]) -> bool:
        return len(cells) >= column_count and not any(map(str.strip, cells[column_count:]))

    if column_count > 1 and all(is_complete(cells) for _, cells in literal_rows):
        try:
            return not all(is_complete(cells) and "\n" not in "".join(cells) for _, cells in iter_rows())
        except InputError:
            return True
    for line, cells in iter_rows():
        if any("\n" in cell and "\t" in cell for cell in cells):
            lines = filter(str.strip, "\t".join(cells).split("\n"))
            if all(1 <= text.count("\t") < column_count and text[0] != "\t" for text in lines):
                cause = "a quote starts a cell that contains the next lines, which look like rows"
                fix = f"Remove the quote, give every row {column_count} cells, or save the table as CSV."
                raise InputError(cause, fix, file, line)
    return False


def _iter_rows(
    text: str, separator: str, file: str, start_line: int = 1, *, strict: bool = True, is_quoted: bool = True
) -> Iterator[Row]:
    lines = (f"{line}\n" for line in islice(iter_lines(text), start_line - 1, None))
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting)
    line = start_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = start_line + reader.line_num
    except csv.Error as error:
        fix = 'Close each quoted cell, and write a quote inside one as "".'
        raise InputError(f"the row's quotes are unbalanced ({error})", fix, file, line) from None


def rank_header_rows(rows: Iterable[Row], is_expected: Callable[[str], bool]) -> Iterator[HeaderRank]:
    """Yield the rank of each of the first `rows` as a header."""
    for line, cells in islice(rows, _MAX_HEADER_SEARCH_ROWS):
        keys = set(filter(None, map(normalize_header, cells)))
        expected_count = sum(map(is_expected, keys))
        yield HeaderRank(expected_count, 0 if expected_count else len(keys), -line)


def _find_header(text: str, file: str, is_expected: Callable[[str], bool]) -> tuple[str, int]:
    """Return the separator and the line number of the row with the highest rank as a header."""
    default_separator = "\t" if file.lower().endswith((".tsv", ".tab")) else ","
    candidates = [
        (rank, separator)
        for separator in dict.fromkeys(default_separator + _SEPARATORS)
        for rank in rank_header_rows(_iter_rows(text, separator, file, strict=False), is_expected)
    ]
    if not candidates:
        raise InputError("the table is empty", "Add a header row, then a row for each case.", file)
    rank, separator = max(candidates, key=lambda candidate: candidate[0])
    return separator, rank.line
