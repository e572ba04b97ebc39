"""Tests of the workbook reader."""

import datetime
import re
import zipfile

import pandas as pd
import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.chart import BarChart
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from lvcnet import InputError
from lvcnet.datasets import sources
from lvcnet.io.reading import read_table
from lvcnet.io.table import FileOptions, TableHints
from tests.io.conftest import (
    REFERENCE_CSV,
    TABLE,
    assert_inference_matches_table,
    assert_matches_table,
    load_content,
    read_for_inference,
    read_frame,
)


def make_editing_writer(edit):
    """Return a function that writes `TABLE` to a path and applies `edit(workbook, sheet)`."""

    def write_workbook(path):
        TABLE.to_excel(path, index=False)
        workbook = load_workbook(path)
        edit(workbook, workbook.active)
        workbook.save(path)

    return write_workbook


def make_text_writer(format_number, date_format):
    """Return a function that writes `TABLE` with its numbers and dates as strings."""
    table = TABLE.assign(
        size=TABLE["size"].map(format_number), since=TABLE["since"].dt.strftime(date_format)
    )
    return lambda path: table.to_excel(path, index=False)


def prepend_note_sheets(workbook, _):
    workbook.create_sheet("About", 0).append(["Exported", "by hand"])
    workbook.create_sheet("Empty", 0)


def add_title_and_totals(_, sheet):
    sheet.insert_rows(1, 2)
    sheet.insert_cols(1)
    sheet["B1"] = "Customers"
    sheet.insert_rows(9)
    sheet.append([None, "Total", 12])


def convert_first_rows_to_text(_, sheet):
    for row in range(2, 20):
        sheet.cell(row, 1).value = f" {sheet.cell(row, 1).value} ".replace(".", ",")
        sheet.cell(row, 4).value = f"{sheet.cell(row, 4).value:%d.%m.%Y}"


WRITERS = {
    "unmodified": make_editing_writer(lambda *_: None),
    "note sheets": make_editing_writer(prepend_note_sheets),
    "title, empty rows and totals": make_editing_writer(add_title_and_totals),
    "1904 epoch": make_editing_writer(lambda book, _: setattr(book, "epoch", CALENDAR_MAC_1904)),
    "ISO text": make_text_writer(str, "%Y-%m-%d"),
    "European text": make_text_writer(lambda value: f"{value}".replace(".", ","), "%d/%m/%Y"),
    "mixed text and typed cells": make_editing_writer(convert_first_rows_to_text),
}


@pytest.mark.parametrize("variant", WRITERS)
def test_workbook_variants_match_reference_in_training_and_inference(variant, tmp_path):
    WRITERS[variant](path := tmp_path / "table.XLSX")
    assert_matches_table(sources.load_file(str(path)).data)
    assert_matches_table(sources.load_file(str(path), target="label").data)
    assert_inference_matches_table(path, load_content(tmp_path, REFERENCE_CSV))


def test_messages_list_sheet_names(tmp_path):
    WRITERS["note sheets"](path := str(tmp_path / "table.xlsx"))
    sheets = "'Empty', 'About', 'Sheet1'"
    notes = sources.load_file(path).data.report.notes
    assert f"the sheet 'Sheet1' of {sheets}; set data.sheet" in notes[0]
    with pytest.raises(InputError, match=f"(?s)no column 'kind'.*{sheets}; set data.sheet"):
        sources.load_file(path, target="kind")
    with pytest.raises(InputError, match=f"sheet must be one of {sheets}, got 'Data'"):
        sources.load_file(path, sheet="Data")
    assert len(sources.load_file(path, sheet=2).data) == len(TABLE)


def test_inference_reads_first_sheet_with_expected_columns(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "inference.xlsx") as writer:
        TABLE[:5].to_excel(writer, sheet_name="new", index=False)
        TABLE.to_excel(writer, sheet_name="history", index=False)
    assert len(read_for_inference(path, load_content(tmp_path, REFERENCE_CSV)).frame) == 5


TYPED_ROWS = [
    ["count", "ratio", "day", "member", "code"],
    [3.0, 0.5, datetime.date(2024, 5, 1), True, "NA"],
    [4.0, 1.5, datetime.date(2024, 5, 2), False, None],
]


def write_xlsx(path):
    """Write `TYPED_ROWS` after a chart sheet, with E2:E3 merged."""
    workbook = Workbook()
    for row in TYPED_ROWS:
        workbook.active.append(row)
    workbook.active.merge_cells("E2:E3")
    workbook.create_chartsheet("Chart", 0).add_chart(BarChart())
    workbook.save(path)


def format_ods_cell(value):
    match value:
        case None:
            return "<table:covered-table-cell/>"
        case bool():
            attributes = f'office:value-type="boolean" office:boolean-value="{str(value).lower()}"'
        case float():
            attributes = f'office:value-type="float" office:value="{value}"'
        case datetime.date():
            attributes = f'office:value-type="date" office:date-value="{value}"'
        case _:
            attributes = f'office:value-type="string" office:string-value="{value}"'
    row_span = 2 if value == "NA" else 1
    return f'<table:table-cell {attributes} table:number-rows-spanned="{row_span}"/>'


def write_ods(path, rows=None):
    """Write a minimal OpenDocument spreadsheet. The default is `TYPED_ROWS` with E2:E3 merged."""
    rows = rows or ["".join(map(format_ods_cell, row)) for row in TYPED_ROWS]
    rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "manifest")
    )
    content = (
        f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="Sheet">{rows}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {namespaces}/>")
        archive.writestr("content.xml", content)


# The workbook type is detected by content, so a mismatched suffix must work too.
@pytest.mark.parametrize("suffix", [".xlsx", ".xlsm", ".xls", ".ods"])
@pytest.mark.parametrize("write_workbook", [write_xlsx, write_ods])
def test_workbook_with_merged_cells_retains_cell_types(write_workbook, suffix, tmp_path):
    write_workbook(path := tmp_path / f"table{suffix}")
    table = read_table(path, FileOptions(), TableHints())
    expected = [
        [3, 0.5, datetime.datetime(2024, 5, 1), True, "NA"],
        [4, 1.5, datetime.datetime(2024, 5, 2), False, "NA"],
    ]
    assert list(table.frame) == TYPED_ROWS[0] and table.notes == []
    # Unlike ==, repr distinguishes 3 from 3.0.
    assert repr(table.frame.to_numpy().tolist()) == repr(expected)


def write_rows(path, rows, merged_ranges=()):
    """Write `rows` as the second sheet, after one that is empty."""
    workbook = Workbook()
    sheet = workbook.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    for cell_range in merged_ranges:
        sheet.merge_cells(cell_range)
    workbook.active.sheet_state, workbook.active = "hidden", sheet
    workbook.save(path)


def test_merged_ranges_fill_only_data_cells(tmp_path):
    rows = [
        ["Report"],
        ["line", "site", "load", "state"],
        ["A", "north", 1, "ok"],
        [None, "south", 2],
        ["Night shift"],
        ["B", None, 3, "fault"],
        [None, None, 4, "ok"],
        ["Total", None, 10],
    ]
    # Column E only widens column D.
    ranges = "A1:E1", "D2:E2", "A3:A4", "D3:E4", "A5:E5", "A6:B7", "A8:B8", "F3:G3"
    write_rows(path := tmp_path / "t.xlsx", rows, ranges)
    data = sources.load_file(str(path)).data
    expected = [["A", "north", 1], ["A", "south", 2], ["B", "B", 3], ["B", "B", 4]]
    assert data.to_frame().to_numpy().tolist() == expected
    assert data.classes[data.y].tolist() == ["ok", "ok", "fault", "ok"]


FORMULA_ROWS = [["load", "doubled", "y"], *([i * i, f"=A{i + 2}*2", "ab"[i % 2]] for i in range(4))]
UNCACHED_MESSAGE = "column 'doubled' holds formulas with no stored values.*data.drop"


def test_uncached_formulas_are_rejected_only_in_used_columns(tmp_path):
    write_rows(path := str(tmp_path / "t.xlsx"), [*FORMULA_ROWS, ["Total", 1, "=COUNTA(C2:C5)"]])
    with pytest.raises(InputError, match=UNCACHED_MESSAGE):
        sources.load_file(path)
    source = sources.load_file(path, drop=["doubled"])
    assert read_for_inference(path, source).frame["load"].tolist() == [0, 1, 4, 9]
    with pytest.raises(InputError, match=UNCACHED_MESSAGE):
        read_for_inference(path, load_content(tmp_path, "load,doubled,y\n1,2,a\n5,10,b\n"))


@pytest.mark.parametrize(
    ("cell_type", "value", "is_cached"), [("n", "7", True), ("str", "", True), ("n", "0", False)]
)
def test_cached_formula_values_are_read_unless_placeholders(cell_type, value, is_cached, tmp_path):
    write_rows(tmp_path / "uncached.xlsx", FORMULA_ROWS)
    with (
        zipfile.ZipFile(tmp_path / "uncached.xlsx") as source,
        zipfile.ZipFile(path := tmp_path / "t.xlsx", "w") as archive,
    ):
        for name in source.namelist():
            replacement = rf' t="{cell_type}">\1<v>{value}</v>'
            text = re.sub(r">(<f>.*?</f>)<v ?(/>|></v>)", replacement, source.read(name).decode())
            archive.writestr(name, text)
    errors = read_table(path, FileOptions(), TableHints()).column_errors
    assert list(errors) == ([] if is_cached else ["doubled"])


def test_ods_uncached_formulas_are_rejected(tmp_path):
    number = '<table:table-cell office:value-type="float" office:value="1" '
    row = number + 'table:number-columns-repeated="2"/><table:table-cell table:formula="of:=1"/>'
    header = "".join(map(format_ods_cell, ["a", "b", "doubled"]))
    write_ods(path := tmp_path / "t.ods", [header, row, row])
    with pytest.raises(InputError, match=UNCACHED_MESSAGE):
        sources.load_file(str(path))


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_by_request(state, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as writer:
        TABLE[:12].to_excel(writer, sheet_name="old", index=False)
        TABLE[:5].to_excel(writer, sheet_name="new", index=False)
        writer.sheets["old"].sheet_state, writer.book.active = state, 1
    assert (len(read_frame(path)), len(read_frame(path, sheet="old"))) == (5, 12)
    assert len(read_for_inference(path, load_content(tmp_path, REFERENCE_CSV)).frame) == 5
