"""Read one sheet of a spreadsheet workbook as a table. Every cell is converted to a string."""

import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
lazy import zipfile
lazy import zlib

lazy from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from gate.core.errors import InputError, suggest_name
from gate.core.limits import MAX_ARCHIVE_BYTES, MB
from gate.core.text import format_list
from gate.formats.tables import UNCALCULATED_FORMULA, Row, Table, build_table, rank_header_rows

# A cell with a formula and no value. With the type "str", an empty value is the formula's result.
_UNCALCULATED_CELL = re.compile(
    rb"""<(?P<prefix>(?:\w+:)?)c(?=[\s>])(?P<attributes>[^<>]*)>\s*
    <(?P=prefix)f\b(?:[^<>]*/>|[^<>]*>[^<]*</(?P=prefix)f>)\s*
    (?P<value><(?P=prefix)v\s*/>|<(?P=prefix)v></(?P=prefix)v>)?\s*</(?P=prefix)c>""",
    re.VERBOSE,
)
_TYPE_ATTRIBUTE = re.compile(rb"""\st=["'](\w+)["']""")


def read_workbook(content: bytes, file: str, is_expected: Callable[[str], bool], sheet: str | None) -> Table:
    """Parse the sheet named `sheet`, or else the visible sheet that has the most headers for which `is_expected`."""
    _reject_oversized_archive(content, file)
    content = _mark_uncalculated_formulas(content)
    try:
        sheets = {name: rows for name, rows in _read_sheets(content, file, sheet).items() if rows}
    except CalamineError as error:
        fix = "Save it again as .xlsx, with no password, or as CSV."
        raise InputError(f"this is a workbook that cannot be read ({error})", fix, file) from None
    if not sheets:
        raise InputError("the table is empty", "Add a header row, then a row for each case.", file)
    ranks = {name: max(rank_header_rows(rows, is_expected)) for name, rows in sheets.items()}
    best_count = max(rank.expected_count for rank in ranks.values())
    name, *other_names = (name for name, rank in ranks.items() if rank.expected_count == best_count)
    if other_names:
        cause = f"the sheet of cases is ambiguous: {format_list([name, *other_names], 10)}"
        raise InputError(cause, "Name one in the spec's `columns.sheet`, or with `gate init --sheet`.", file)
    table = build_table((row for row in sheets[name] if row[0] >= ranks[name].line), file, ",")
    return table._replace(sheet=name if sheet or len(sheets) > 1 else None)


def _reject_oversized_archive(content: bytes, file: str) -> None:
    # An .xls file is not an archive, and the parser reports a damaged one.
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
            raise InputError(f"the workbook expands to over {MAX_ARCHIVE_BYTES // MB:,} MB", "Split it.", file)


def _mark_uncalculated_formulas(content: bytes) -> bytes:
    """Return `content` with UNCALCULATED_FORMULA in each such cell, which the parser would report as blank."""
    # The parser reports a damaged or encrypted archive.
    with suppress(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        sheet_names = [name for name in members if name.startswith("xl/worksheets/")]
        marked_sheets = {name: _UNCALCULATED_CELL.sub(_mark_cell, members[name]) for name in sheet_names}
        if members | marked_sheets != members:
            with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
                for name, data in (members | marked_sheets).items():
                    archive.writestr(name, data)
            return stream.getvalue()
    return content


def _mark_cell(match: re.Match[bytes]) -> bytes:
    if match["value"] and _TYPE_ATTRIBUTE.findall(match["attributes"]) == [b"str"]:
        return match[0]
    prefix, attributes, text = match["prefix"], _TYPE_ATTRIBUTE.sub(b"", match["attributes"]), UNCALCULATED_FORMULA
    return b'<%bc%b t="str"><%bv>%b</%bv></%bc>' % (prefix, attributes, prefix, text.encode(), prefix, prefix)


def _read_sheets(content: bytes, file: str, sheet: str | None) -> dict[str, list[Row]]:
    """Return the non-blank rows of `sheet`, or else of each visible sheet, by name."""
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        worksheets = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
        if sheet and sheet not in (all_names := [entry.name for entry in worksheets]):
            raise InputError(f"there is no sheet '{sheet}'", suggest_name(sheet, all_names, "sheets"), file)
        sheets = {}
        for name in [sheet] if sheet else [e.name for e in worksheets if e.visible == SheetVisibleEnum.Visible]:
            worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            first_line = (worksheet.start or (0, 0))[0] + 1
            values: Sequence[Sequence[Any]] = worksheet.to_python(preserve_errors=True)
            rows = enumerate(values, first_line)
            text_rows = ((line, [*map(_format_cell, cells)]) for line, cells in rows)
            sheets[name] = [(line, cells) for line, cells in text_rows if any(map(str.strip, cells))]
        return sheets


def _format_cell(value: Any) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # the precision that a spreadsheet displays
    return str(value).replace("\r\n", "\n")
