"""Reader for Excel and OpenDocument workbooks. Cell values retain their types."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError

import pandas as pd
from pandas.io.parsers import TextParser

from lvcnet.errors import InputError
from lvcnet.io.header import build_column_names, find_header, normalize_column_name
from lvcnet.io.row_filter import TOTALS_LABEL
from lvcnet.io.streams import SAMPLE_LINES, open_seekable
from lvcnet.io.table import FileOptions, Table, TableHints, check_size, format_cell
from lvcnet.io.workbook_xml import Cell, CellRange, read_sheet_structure

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


def read_workbook(path: Path, options: FileOptions, hints: TableHints) -> Table:
    """Read `options.sheet`, or the first visible sheet with the expected columns or any table."""
    from python_calamine import CalamineError, SheetTypeEnum, load_workbook

    try:
        # From a file object, calamine detects the workbook type by content instead of by suffix.
        with open_seekable(path) as file, load_workbook(file) as workbook:
            sheets = [
                metadata.name
                for metadata in workbook.sheets_metadata
                if metadata.typ == SheetTypeEnum.WorkSheet
            ]
            sheet_list = ", ".join(map(repr, sheets))
            if options.sheet is None:
                sheet = _select_sheet(workbook, sheets, options, hints)
            elif not (sheet := _resolve_sheet_name(options.sheet, sheets) or ""):
                raise InputError(f"sheet must be one of {sheet_list}, got {options.sheet!r}")
            formulas, ranges = read_sheet_structure(file, sheet)
            worksheet = workbook.get_sheet_by_name(sheet, load_merged_cells=ranges is None)
            table, first_data_row = _read_sheet(worksheet, options, hints)
            ranges = worksheet.merged_cell_ranges if ranges is None else ranges
    except (CalamineError, ParseError) as error:
        raise ValueError(str(error)) from error
    table.column_errors |= _describe_uncached_formulas(table.frame, first_data_row, formulas)
    table.frame = _fill_merged_ranges(table.frame, first_data_row, ranges)
    if options.sheet is None and len(sheets) > 1:
        note = f"read the sheet {sheet!r} of {sheet_list}; set data.sheet to select another"
        table.notes.insert(0, note)
    return table


def _resolve_sheet_name(sheet: str | int | None, sheets: list[str]) -> str | None:
    """Interpret `sheet` as a name, or else as an index. Return None if there is no such sheet."""
    if str(sheet) in sheets:
        return str(sheet)
    return sheets[sheet] if isinstance(sheet, int) and -len(sheets) <= sheet < len(sheets) else None


def _select_sheet(
    workbook: "CalamineWorkbook", sheets: list[str], options: FileOptions, hints: TableHints
) -> str:
    from python_calamine import SheetVisibleEnum

    expected_names = set(map(normalize_column_name, hints.names))
    expected_sheet = _resolve_sheet_name(hints.sheet, sheets)
    visibility = {metadata.name: metadata.visible for metadata in workbook.sheets_metadata}
    candidates = [
        sheet
        for sheet in sheets
        if visibility[sheet] == SheetVisibleEnum.Visible or sheet == expected_sheet
    ] or sheets
    # An ambiguous header must not disqualify a sheet.
    options = replace(options, header=options.header is not False)

    def score_sheet(sheet: str) -> tuple[bool, bool, bool]:
        worksheet = workbook.get_sheet_by_name(sheet, load_merged_cells=False)
        try:
            frame = _read_sheet(worksheet, options, hints, SAMPLE_LINES)[0].frame
        except InputError:
            return False, False, False
        matching_names = expected_names.intersection(map(normalize_column_name, frame.columns))
        has_names = 2 * len(matching_names) >= len(hints.names)
        is_expected_sheet = has_names and sheet == expected_sheet
        # A sheet of notes can contain one name by chance, but not the input columns of a model.
        is_table = len(hints.names) > 1 or (frame.notna().sum(axis=1) > 1).sum() >= 10
        return has_names, is_expected_sheet, is_table

    return max(candidates, key=score_sheet) if len(candidates) > 1 else candidates[0]


def _read_sheet(
    worksheet: "CalamineSheet", options: FileOptions, hints: TableHints, max_rows: int | None = None
) -> tuple[Table, int]:
    """Return the table, and the index of its first data row in `worksheet`."""
    cells = _read_cells(worksheet, max_rows)
    sample = cells.head(SAMPLE_LINES).to_numpy().tolist()
    rows = [["" if pd.isna(cell) else format_cell(cell) for cell in row] for row in sample]
    header = find_header(rows, options.header, hints)
    frame = cells.iloc[header.first_data_row :].reset_index(drop=True)
    frame.columns, errors = build_column_names(header.names, cells.shape[1])
    has_header = header.names is not None
    table = Table(frame, header.rows, has_header, notes=header.notes, column_errors=errors)
    return table, header.first_data_row


def _fill_merged_ranges(
    frame: pd.DataFrame, first_data_row: int, ranges: list[CellRange]
) -> pd.DataFrame:
    """Copy the first cell of each merged range of data rows to its other cells.

    A merge that only widens a column, or a row's only cell such as a section title, is ignored.
    """
    if not ranges:
        return frame
    cells, is_present = frame.to_numpy(copy=True), frame.notna().to_numpy()
    is_used_column, cell_counts = is_present.any(0), is_present.sum(1)
    for (top, left), (bottom, right) in ranges:
        row = top - first_data_row
        if 0 <= row < len(cells) and left < cells.shape[1] and is_present[row, left]:
            columns = slice(left, (right if cell_counts[row] > 1 else left) + 1)
            block = cells[row : bottom - first_data_row + 1, columns]
            block[:, is_used_column[columns]] = cells[row, left]
    return pd.DataFrame(cells, columns=frame.columns, dtype=object)


def _describe_uncached_formulas(
    frame: pd.DataFrame, first_data_row: int, formulas: Iterable[Cell]
) -> dict[str, str]:
    """Return an error message for each column with one of `formulas` in a data row."""
    has_totals = any(TOTALS_LABEL.fullmatch(format_cell(cell)) for cell in frame[-1:].values.flat)
    data_rows = range(first_data_row, first_data_row + len(frame) - has_totals)
    columns = {column for row, column in formulas if row in data_rows}
    return {
        name: f"column {name!r} holds formulas with no stored values. Recalculate and save the "
        "workbook in a spreadsheet application, or train with the column in data.drop"
        for index, name in enumerate(frame.columns)
        if index in columns
    }


def _read_cells(worksheet: "CalamineSheet", max_rows: int | None) -> pd.DataFrame:
    """Return the cells as objects, with NaN for empty cells.

    The result equals that of `pd.read_excel`, which cannot pass `load_merged_cells` to calamine
    and therefore triggers a DeprecationWarning.
    """
    last_row, last_column = worksheet.end or (0, 0)
    check_size(last_row, last_column + 1)
    rows = worksheet.to_python(skip_empty_area=False, nrows=max_rows)
    if not rows:
        return pd.DataFrame()
    return TextParser(
        [list(map(_convert_cell, row)) for row in rows],
        header=None,
        dtype=object,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
    ).read()


def _convert_cell(value: object) -> object:
    """Convert an integral float to an int, and a date to a datetime."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime(value.year, value.month, value.day)
    return value
