"""Removal of empty rows and columns, repeated headers, comments and totals from CSVs and sheets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise, takewhile

import numpy as np
import pandas as pd

from lvcnet.io.header import CellType, classify_cell
from lvcnet.io.table import TEXT, Table, TableHints, format_cell

TOTALS_LABEL = re.compile(r"(?:grand )?totals?:?|sum:?", re.I)


def drop_non_data_rows(chunks: Iterable[Table], hints: TableHints) -> Iterator[Table]:
    """Yield `chunks` without their non-data rows and unnamed empty columns.

    Without a header, the first `hints.width` columns are retained even if they are empty. Only the
    last chunk has notes, which include one for each type of dropped row.
    """
    skipped_rows = defaultdict[str, list[np.ndarray]](list)  # file row indices by row type
    pending_rows, next_row, data_row_count = None, 0, 0
    for table, next_table in pairwise(chain(chunks, [None])):
        assert table is not None
        is_last_chunk = next_table is None
        if len(index := table.frame.index):
            if index[-1] - next_row >= len(index):  # the reader has skipped lines
                absent = np.setdiff1d(np.arange(next_row, index[-1]), index, assume_unique=True)
                skipped_rows["empty"].append(absent)
            next_row = index[-1] + 1
        frame = table.frame if pending_rows is None else pd.concat([pending_rows, table.frame])
        exclude_data_rows = partial(_exclude_data_rows, hints, table.has_header)
        indices_by_type, is_data = _find_non_data_rows(frame, table.header_rows, exclude_data_rows)
        data_indices = np.flatnonzero(is_data)
        data_row_count += len(data_indices)
        may_have_totals = is_last_chunk and data_row_count > 2 and len(data_indices)
        if may_have_totals and (label_column := _find_totals_label(frame, int(data_indices[-1]))):
            # Sums are valid values, so only the label can show that the row is data.
            label_row = frame.iloc[data_indices[-1:]][[label_column]].reindex(columns=frame.columns)
            totals_indices = exclude_data_rows(label_row, data_indices[-1:])
            indices_by_type["totals"], is_data[totals_indices] = totals_indices, False
        for row_type, indices in indices_by_type.items():
            skipped_rows[row_type].append(frame.index[indices].to_numpy())
        frame = frame if is_data.all() else frame[is_data]
        notes: list[str] = []
        if is_last_chunk:
            last_row = frame.index[-1] if len(frame) else next_row
            notes = table.notes + _describe_skipped_rows(skipped_rows, last_row)
        else:
            # Only the next chunk shows whether the last rows are a title or the totals.
            frame, pending_rows = frame.iloc[:-2], frame.iloc[-2:]
            data_row_count -= len(pending_rows)
        is_empty = partial(_is_empty_column, frame)
        if not table.has_header:
            empty_columns = list(takewhile(is_empty, frame.columns[hints.width :][::-1]))
        elif pending_rows is None:
            unnamed_columns = [name for name in frame if name.startswith("Unnamed: ")]
            empty_columns = list(filter(is_empty, unnamed_columns))
        else:
            # One chunk of several cannot show that a column is empty. Extra columns are harmless
            # here, because columns are matched by name.
            empty_columns = []
        frame = frame.drop(columns=empty_columns) if empty_columns else frame
        yield replace(table, frame=frame, notes=notes)


def _exclude_data_rows(
    hints: TableHints, has_header: bool, rows: pd.DataFrame, indices: np.ndarray
) -> np.ndarray:
    """Return the `indices` of those `rows` that `hints.match_data_rows` does not match."""
    if hints.match_data_rows is None or not len(indices):
        return indices
    return indices[~hints.match_data_rows(rows, has_header)]


def _find_non_data_rows(
    frame: pd.DataFrame,
    header_rows: Sequence[Sequence[str]],
    exclude_data_rows: Callable[[pd.DataFrame, np.ndarray], np.ndarray],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the positional indices of the non-data rows by type, and a mask of the data rows."""
    header_matches = [_find_matching_rows(frame, row) for row in header_rows]
    indices = {
        "empty": _find_matching_rows(frame, [""] * frame.shape[1]),
        "repeated header": np.concatenate([np.zeros(0, int), *header_matches]),
    }
    if frame.iloc[:, 0].dtype.kind == "O":
        first_column = frame.iloc[:, 0].astype(TEXT)
        has_prefix = first_column.str.startswith("# ").to_numpy(bool, na_value=False)
        # If many rows have the comment prefix, it is part of the data.
        is_rare = has_prefix.sum() <= max(2, len(frame) / 20)
        if len(comment_indices := np.flatnonzero(has_prefix & is_rare)):
            indices["comment"] = exclude_data_rows(frame.iloc[comment_indices], comment_indices)
    is_data = np.ones(len(frame), bool)
    is_data[np.concatenate(list(indices.values()))] = False
    title_indices = _find_title_rows(frame, np.flatnonzero(is_data), indices["repeated header"])
    if len(title_indices):
        indices["title"] = exclude_data_rows(frame.iloc[title_indices], title_indices)
        is_data[indices["title"]] = False
    return indices, is_data


def _is_empty_column(frame: pd.DataFrame, name: str) -> bool:
    return bool(_match_cells(frame[name], "").all())


def _match_cells(cells: pd.Series, text: str) -> np.ndarray:
    """Return a mask of the `cells` that equal `text`, ignoring surrounding whitespace."""
    if cells.dtype.kind in "if":
        return cells.isna().to_numpy() & (not text)
    variants = [text, f"\ufeff{text}"]  # concatenated files may each start with a byte order mark
    return cells.astype(TEXT).str.strip().fillna("").isin(variants).to_numpy(bool)


def _find_matching_rows(frame: pd.DataFrame, cells: Sequence[str]) -> np.ndarray:
    """Return the positional indices of the rows that equal `cells`."""
    row_indices = np.flatnonzero(_match_cells(frame.iloc[:, 0], cells[0]))
    for column_index, cell in enumerate(cells[1 : frame.shape[1]], 1):
        if not len(row_indices):
            break
        row_indices = row_indices[_match_cells(frame.iloc[row_indices, column_index], cell)]
    return row_indices


def _find_title_rows(
    frame: pd.DataFrame, data_indices: np.ndarray, header_indices: np.ndarray
) -> np.ndarray:
    """Return the indices of rows that precede a repeated header and have only text in column 0."""
    if not len(header_indices) or not len(data_indices) or frame.shape[1] < 2:
        return np.zeros(0, int)
    indices = np.unique(data_indices[(np.searchsorted(data_indices, header_indices) - 1).clip(0)])
    indices = indices[_find_matching_rows(frame.iloc[indices, 1:], [""] * (frame.shape[1] - 1))]
    is_text = [classify_cell(format_cell(cell)) == CellType.TEXT for cell in frame.iloc[indices, 0]]
    return indices[is_text]


def _find_totals_label(frame: pd.DataFrame, row_index: int) -> str | None:
    """Return the column of a totals label that is unique in it and followed only by numbers."""
    cells = ((name, frame.iat[row_index, index]) for index, name in enumerate(frame.columns))
    nonempty_cells = (
        (name, format_cell(cell)) for name, cell in cells if not pd.isna(cell) and format_cell(cell)
    )
    name, label = next(nonempty_cells)
    if not TOTALS_LABEL.fullmatch(label) or _match_cells(frame[name], label).sum() > 1:
        return None
    # A merged range repeats the label.
    types = {classify_cell(cell) for _, cell in nonempty_cells if cell != label}
    return name if types == {CellType.NUMBER} else None


def _describe_skipped_rows(skipped_rows: dict[str, list[np.ndarray]], last_row: int) -> list[str]:
    indices = {row_type: np.sort(np.concatenate(rows)) for row_type, rows in skipped_rows.items()}
    # Trailing empty rows are not reported, because they do not affect the row numbers.
    indices["empty"] = indices["empty"][indices["empty"] < last_row]
    return [_format_note(row_type, rows + 1) for row_type, rows in indices.items() if len(rows)]


def _format_note(row_type: str, row_numbers: np.ndarray) -> str:
    count = len(row_numbers)
    preview = ", ".join(map(str, row_numbers[:10])) + ", ..." * (count > 10)
    return f"skipped {count:,} {row_type} row{'s' * (count > 1)}: {preview}"
