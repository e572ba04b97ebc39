"""Detection of the header and the first data row among the first rows of a file or sheet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import islice, pairwise
from statistics import mode
from typing import NamedTuple
from unicodedata import normalize

from lvcnet.errors import InputError
from lvcnet.io.table import NUMERIC_MISSING_TOKENS, TableHints

Row = Sequence[str]
_MAX_EXTRA_HEADER_ROWS = 4
_MAX_SAMPLED_VALUES = 9  # a column's type is inferred from this many nonmissing values
_NUMBER = re.compile(r"[^\w#]*(?:\d[\d\s.,'\u2019]*(?:e[-+]?\d+)?|inf|infinity)\W*", re.I)
_DATE = re.compile(
    r"\d+(?:[-/:]|\.\d+\.)\d|(?:[a-z]+,? |\d+\w{0,2}\W*)?"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d",
    re.I,
)
_QUANTITY = re.compile(r"[^\w#]*\d")


class CellType(Enum):
    """A coarse cell type, sufficient to distinguish a column name from the values below it."""

    NUMBER = 1
    DATE_OR_TIME = 2
    QUANTITY = 3  # starts with a number, such as "5 kg"
    TEXT = 4


class Header(NamedTuple):
    """The result of `find_header`."""

    names: Row | None  # None if the table has no header
    rows: Sequence[Row]  # all header rows: the names, and others such as units
    first_data_row: int
    notes: list[str]  # messages about the skipped rows


def classify_cell(cell: str) -> CellType:
    """Return the coarse type of `cell`."""
    if _NUMBER.fullmatch(cell):
        return CellType.NUMBER
    if _DATE.match(cell):
        return CellType.DATE_OR_TIME
    return CellType.QUANTITY if _QUANTITY.match(cell) else CellType.TEXT


def find_header(rows: Sequence[Row], has_header: bool | None, hints: TableHints) -> Header:
    """Locate the header, skipping titles above it and extra header rows below the names.

    If `has_header` is None, the cells determine whether there is a header.
    """
    rows = [list(map(str.strip, row)) for row in rows]
    nonempty_indices = [index for index, row in enumerate(rows) if any(row)]
    if not nonempty_indices:
        raise InputError("the table is empty")
    full_width_indices = _find_full_width_rows(rows, nonempty_indices)
    typical_cell_count = mode(sum(map(bool, rows[index])) for index in reversed(nonempty_indices))
    candidates = [
        index
        for index in full_width_indices
        if not _is_padded_title(rows[index], typical_cell_count)
    ] or full_width_indices

    start = None if has_header is False else _find_header_by_names(rows, candidates, hints.names)
    matched_by_names = start is not None
    if start is None:
        start = _find_header_by_content(rows, candidates, has_header, hints)
    if start is None:
        # Without a header, a mostly empty row may be data, so padded titles are not skipped.
        width = len(rows[full_width_indices[-1]])
        first_data_row = next(index for index in full_width_indices if len(rows[index]) == width)
        notes = _describe_skipped_rows(nonempty_indices.index(first_data_row), "above the table")
        return Header(None, [], first_data_row, notes)

    body = [rows[index] for index in nonempty_indices if index > start]
    extra_count = 0
    while extra_count < _MAX_EXTRA_HEADER_ROWS and _is_extra_header(body[extra_count:], hints):
        extra_count += 1
    header_rows = [rows[start], *body[:extra_count]]
    names = header_rows[0]
    if not matched_by_names:
        names = max(header_rows, key=_score_name_row)
    elif len(hints.names) == 1:
        matching_rows = (row for row in header_rows if _count_matching_names(row, hints.names))
        names = max(matching_rows, key=_score_name_row)
    title_count = nonempty_indices.index(start)
    notes = _describe_skipped_rows(title_count, "above the header")
    notes += _describe_skipped_rows(extra_count, "of a multi-row header")
    return Header(names, header_rows, nonempty_indices[title_count + extra_count] + 1, notes)


def _score_name_row(row: Row) -> tuple[bool, int, bool]:
    """Return a sort key that is highest for the header row that contains the column names.

    A comment ranks lowest. Among rows with equally many distinct cells, a row of phrases ranks
    lower, because it is a title or contains survey questions.
    """
    return (
        not row[0].startswith("# "),
        len(set(row) - {""}),
        2 * sum(" " in cell for cell in row) < len(row),
    )


def _describe_skipped_rows(count: int, location: str) -> list[str]:
    return [f"skipped {count} row{'s' * (count > 1)} {location}"] if count else []


def _get_trimmed_width(row: Row) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _find_full_width_rows(rows: Sequence[Row], indices: list[int]) -> list[int]:
    """Return the `indices` of the rows that are as wide as the table.

    Trailing separators are ignored, and a row may be one cell short, like a header written by R.
    """
    width = mode(len(rows[index]) for index in reversed(indices))
    used_width = max(_get_trimmed_width(rows[i]) for i in indices if len(rows[i]) == width)
    return [
        index
        for index in indices
        if used_width - 1 <= len(rows[index]) and _get_trimmed_width(rows[index]) <= width
    ]


def _is_padded_title(row: Row, typical_cell_count: int) -> bool:
    """Return whether `row` is a title that empty cells pad to the width of the table."""
    cells = [cell for cell in row if cell]
    is_sparse = len(cells) < typical_cell_count and len(cells) <= max(1, typical_cell_count // 3)
    return is_sparse and not row[-1] and classify_cell(cells[0]) != CellType.NUMBER


def _count_matching_names(row: Row, names: Sequence[str]) -> int:
    return len(set(map(normalize_column_name, names)).intersection(map(normalize_column_name, row)))


def _find_header_by_names(
    rows: Sequence[Row], candidates: list[int], names: Sequence[str]
) -> int | None:
    """Return the index of the row that best matches `names`, if it contains at least half."""
    best_index, best_count = None, 0
    for index in candidates[:50] if names else []:
        count = _count_matching_names(rows[index], names)
        if count > best_count and 2 * count >= len(names):
            best_index, best_count = index, count
        if best_count == len(names):
            break
    return best_index


def _find_header_by_content(
    rows: Sequence[Row], candidates: list[int], has_header: bool | None, hints: TableHints
) -> int | None:
    """Return the index of the first header row, or None if the table has no header."""
    first_row, *body = (rows[index] for index in candidates)
    if body and len(first_row) == len(body[-1]) - 1 == _get_trimmed_width(first_row):
        # This is either R's header, which omits the column of row names, or another title.
        if not _is_header(body[0], body[1:], hints):
            return None if has_header is False else candidates[0]
        candidates, (first_row, *body) = candidates[1:], body
    if has_header is None:
        has_header = _is_header(first_row, body, hints)
    # A header would have matched the expected names.
    if has_header is None and not hints.names:
        raise InputError(
            f"the first row, {', '.join(first_row)[:100]!r}, may be column names or data: it has "
            "numbers, and text that its columns do not contain. Set data.header to true or false"
        )
    return candidates[0] if has_header else None


def _iter_columns(first_row: Row, body: Sequence[Row]) -> Iterator[tuple[str, list[str], CellType]]:
    """Yield each nonmissing cell of `first_row`, the cells below it, and their dominant type."""
    # A file may repeat its header, so copies of it are ignored if the other rows are diverse.
    other_rows = [row for row in body if row != first_row]
    body = other_rows if len(set(map(tuple, other_rows[:20]))) >= 4 else body
    for index, cell in enumerate(first_row):
        if cell.casefold() in NUMERIC_MISSING_TOKENS:
            continue
        column = [row[index] for row in body if index < len(row)]
        values = (value for value in column if value.casefold() not in NUMERIC_MISSING_TOKENS)
        types = list(map(classify_cell, islice(values, _MAX_SAMPLED_VALUES)))
        nontext_types = [cell_type for cell_type in types if cell_type != CellType.TEXT]
        is_nontext = 2 * len(nontext_types) > len(types)
        yield cell, column, mode(nontext_types) if is_nontext else CellType.TEXT


def _is_header(first_row: Row, body: Sequence[Row], hints: TableHints) -> bool | None:
    """Return whether the cells of `first_row` are column names, or None if that is ambiguous."""
    value_cells = []  # numbers, and cells that have the type of their nontext column
    recurring_count = 0  # cells that occur again in their column
    name_count = 0  # cells that differ in type from their nontext column
    unseen_count = 0  # cells that are absent from their low-cardinality text column
    for cell, column, column_type in _iter_columns(first_row, body):
        cell_type = classify_cell(cell)
        if cell_type == CellType.NUMBER or cell_type == column_type != CellType.TEXT:
            value_cells.append(cell)
        elif cell in column or cell in hints.missing_tokens:
            recurring_count += 1
        elif column_type != CellType.TEXT:
            name_count += 1
        else:
            unseen_count += 2 * len(set(column)) <= len(column)
    if not value_cells:
        return name_count > 0 or (hints.header and recurring_count <= unseen_count)
    if name_count >= len(value_cells) and not recurring_count:
        return hints.header or name_count > 1
    if recurring_count or not hints.header:
        return False
    # Names can be numbers (0, 1, 2; years; wavelengths), which usually increase.
    is_numeric = all(re.fullmatch(r"\d+(\.\d+)?", cell) for cell in value_cells)
    steps = [float(after) - float(before) for before, after in pairwise(value_cells) if is_numeric]
    if name_count or unseen_count:
        return True if min(steps, default=0) > 0 else None
    return len(steps) >= 2 and value_cells[0] == "0" and set(steps) == {1}


def _is_extra_header(rows: Sequence[Row], hints: TableHints) -> bool:
    """Return whether `rows[0]` contains only text that is atypical of the columns below it."""
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    first_row, *body = rows
    if not "".join(first_row).strip("-=:") and any(len(cell) != 1 for cell in first_row):
        return True  # a horizontal rule, or a row of units that contains only placeholders
    if not hints.second_header:
        return False
    nontext_count, text_count, atypical_count = 0, 0, 0
    for cell, column, column_type in _iter_columns(first_row, body):
        if classify_cell(cell) != CellType.TEXT or cell in column or cell in hints.missing_tokens:
            return False
        if column_type != CellType.TEXT:
            nontext_count += 1
        else:
            # A survey export repeats one word, or has questions that are longer than the responses.
            text_count += 1
            is_repeated = first_row.count(cell) > 1
            atypical_count += is_repeated or len(cell) > 2 * max(map(len, column), default=99)
    return nontext_count + atypical_count >= 2 or (nontext_count > 0 and not text_count)


def build_column_names(header: Row | None, width: int) -> tuple[list[str], dict[str, str]]:
    """Return `width` unique names, and the `Table.column_errors` of those that were duplicates.

    The names are indices without a header, "Unnamed: i" for an empty cell, and "x.i" for a
    repetition of "x" in column i.
    """
    if header is None:
        return [str(index) for index in range(width)], {}
    names = dict[str, None]()
    for index, cell in enumerate([*header, *[""] * width][:width]):
        name = cell or f"Unnamed: {index}"
        while name in names:
            name += f".{index}"
        names[name] = None
    errors = find_duplicate_names([cell for cell in header[:width] if cell])
    pairs = zip(names, header, strict=False)
    return list(names), {name: errors[cell] for name, cell in pairs if cell in errors}


def normalize_column_name(name: str) -> str:
    """Return `name` in NFC form, case-folded and without whitespace."""
    return "".join(normalize("NFC", name).casefold().split())


def find_duplicate_names(names: Sequence[str]) -> dict[str, str]:
    """Map each duplicate in `names` to its error message. Columns are matched by name."""
    return {
        name: f"more than one column is named {name!r}: rename the duplicates"
        for name, count in Counter(names).items()
        if count > 1
    }


def validate_unique_names(names: Sequence[str]) -> None:
    """Raise InputError for a duplicate in `names`."""
    for message in find_duplicate_names(names).values():
        raise InputError(message)
