"""Detect two stray quotes in a CSV table. They are valid CSV: one cell that contains every row between them."""

import re
from collections.abc import Callable, Iterable, Iterator

_MIN_ROW_PROPORTION = 0.75  # of the lines after the opening quote; the others may be malformed rows
_MIN_DISTINCTIVE_CELLS = 3
_UNQUOTED_VALUE = re.compile(r"[-+.\deE]*|(?i:true|false|na)")
_GROUPED_NUMBER = re.compile(r"\b\d{1,3}(,\d{3})+\b")

type _Shape = tuple[int, bool]  # the number of cells, and whether the last one is blank


def _get_shape(cells: list[str]) -> _Shape:
    return len(cells), not cells[-1].strip()


def _is_spaced(lines: Iterable[str], separator: str) -> bool:
    """Return whether most of the unquoted `lines` have a space after every separator."""
    rows = (line for line in lines if separator in line and '"' not in line)
    return sum(1 if line.count(separator) == line.count(f"{separator} ") else -1 for line in rows) > 0


def find_merged_rows(
    iter_rows: Callable[[], Iterator[tuple[int, list[str]]]], lines: list[str], separator: str
) -> tuple[int, int] | None:
    """Return the first and last line number of the first row whose quoted cell looks like several rows, or None.

    `iter_rows` yields the line number and the cells of each row, header first. `lines` are those of the whole file.
    """
    header_line, header_cells = next(iter_rows())
    has_quoted_header = lines[header_line - 1].count('"') >= 2 * sum(map(bool, header_cells))
    shapes, multiline_rows, single_lines = set[_Shape](), [], []
    for line, cells in iter_rows():
        if any("\n" in cell for cell in cells):
            multiline_rows.append((line, cells))
        elif len(cells) > 1:
            shapes.add(_get_shape(cells))
            single_lines.append(lines[line - 1])
    # In prose a space follows a comma, which distinguishes it from the separator of most tables.
    delimiter = re.escape(separator) + ("" if _is_spaced(single_lines, separator) else "(?! )")
    for line, cells in multiline_rows:
        last_line = line + sum(cell.count("\n") for cell in cells)
        if _has_row_shapes(cells, separator, delimiter, shapes) and not (
            has_quoted_header and _quotes_all_text(cells, lines[line - 1 : last_line])
        ):
            return line, last_line
    return None


def _quotes_all_text(cells: list[str], lines: list[str]) -> bool:
    """A program that quotes every header and every text cell writes no stray quote."""
    quote_count = sum(line.count('"') for line in lines) - 2 * sum(cell.count('"') for cell in cells)
    return quote_count >= 2 * sum(not _UNQUOTED_VALUE.fullmatch(cell) for cell in cells)


def _has_row_shapes(cells: list[str], separator: str, delimiter: str, shapes: set[_Shape]) -> bool:
    """Return whether the lines of `cells`, split at the pattern `delimiter`, have the `shapes` of the other rows."""
    if not any("\n" in cell and re.search(f"{delimiter}.", _GROUPED_NUMBER.sub("0", cell)) for cell in cells):
        return False
    text = separator.join(cell if "\n" in cell else cell.replace(separator, "_").strip() for cell in cells)
    rows = [re.split(delimiter, line) for line in text.split("\n") if line.strip()]
    # With this many cells, a line is a row even if its last cell is empty or omitted.
    cell_counts = {count for width, _ in shapes for count in (width, width - 1) if count >= _MIN_DISTINCTIVE_CELLS}
    is_row = [len(row) in cell_counts or _get_shape(row) in shapes for row in rows]
    if len(rows) < 2 or not is_row[-1] or sum(is_row[1:]) < _MIN_ROW_PROPORTION * (len(rows) - 1):
        return False
    # A truncated first row has too few cells, so the inner lines must then have at least two separators.
    return is_row[0] or sum(len(row) - 1 for row in rows[1:-1]) >= 2
