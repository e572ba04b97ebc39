"""What calamine does not expose: formulas without cached values, and merged ranges in ODS."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

type Cell = tuple[int, int]  # zero-based row and column indices
type CellRange = tuple[Cell, Cell]  # the first and last cells, inclusive

_XLSX_FORMULA = re.compile(
    rb'<(?:\w+:)?c\s(?=[^>]*?\br="([A-Z]+)(\d+)")([^>]*)>\s*'
    rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_FORMULA_TAG = re.compile(rb"f[ >/](?<=[<:]f.)")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


class SheetStructure(NamedTuple):
    """The cells of a sheet whose values are not stored in them."""

    uncached_formulas: list[Cell]
    merged_ranges: list[CellRange] | None = None  # None if calamine provides them


def read_sheet_structure(file: IO[bytes], sheet: str) -> SheetStructure:
    """Scan the XML of `sheet`. The binary formats, XLS and XLSB, always cache formula values."""
    with suppress(BadZipFile), ZipFile(file) as archive:
        if "content.xml" in archive.namelist():
            return _scan_ods_sheet(archive.read("content.xml"), sheet)
        if "xl/workbook.xml" in archive.namelist():
            return SheetStructure(list(_find_xlsx_uncached_formulas(archive, sheet)))
    return SheetStructure([])


def _find_xlsx_uncached_formulas(archive: ZipFile, sheet: str) -> Iterator[Cell]:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.attrib["Id"]: element.attrib["Target"] for element in relationships}
    element = next(item for item in workbook.iterfind(".//{*}sheet") if item.get("name") == sheet)
    target = next(targets[value] for key, value in element.items() if key.endswith("}id"))
    member = "xl/" + target.removeprefix("/").removeprefix("xl/")
    content = archive.read({name.lower(): name for name in archive.namelist()}[member.lower()])
    if not _FORMULA_TAG.search(content):
        return
    values_by_column = defaultdict[bytes, dict[int, bytes]](dict)
    for match in _XLSX_FORMULA.finditer(content):
        letters, row_number, attributes, value = match.groups(b"")
        # The cached value of a string formula may be empty.
        values_by_column[letters][int(row_number) - 1] = value or b"text" * (b'"str"' in attributes)
    # XlsxWriter caches 0 for every formula, and requests recalculation.
    is_stale = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    for letters, values in values_by_column.items():
        column = sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1])) - 1
        is_placeholder = is_stale and set(values.values()) == {b"0"}
        yield from ((row, column) for row, value in values.items() if is_placeholder or not value)


def _scan_ods_sheet(content: bytes, sheet: str) -> SheetStructure:
    formulas, ranges = list[Cell](), list[CellRange]()
    if b"-spanned=" not in content and b":formula=" not in content:
        return SheetStructure(formulas, ranges)

    def get_count(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{name}", 1))

    tables = ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{_ODS_TABLE}name") == sheet)
    row_index = 0
    for row in table.iter(f"{_ODS_TABLE}table-row"):
        column_index = 0
        for cell in row:
            first_cell = row_index, column_index
            last_cell = (
                row_index + get_count(cell, "rows-spanned") - 1,
                column_index + get_count(cell, "columns-spanned") - 1,
            )
            if last_cell != first_cell:
                ranges.append((first_cell, last_cell))
            # LibreOffice stores an empty string result as an empty paragraph without a type.
            if cell.get(f"{_ODS_TABLE}formula") and not (cell.get(_ODS_VALUE_TYPE) or len(cell)):
                formulas.append(first_cell)
            column_index += get_count(cell, "columns-repeated")
        row_index += get_count(row, "rows-repeated")
    return SheetStructure(formulas, ranges)
