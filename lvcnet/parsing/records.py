"""In-memory rows: conversion to a frame, and cell-by-cell parsing of batches too small for one."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from lvcnet.errors import InputError
from lvcnet.io.header import normalize_column_name
from lvcnet.parsing.categories import MIN_MISMATCH_ROWS
from lvcnet.parsing.cells import decode_bytes
from lvcnet.parsing.table import Column, parse_column

type Records = list[dict[Any, Any]]  # one dict per row
type Rows = pd.DataFrame | np.ndarray


class SmallBatchParser:
    """The fast path of `parse_table`. `inputs` are the column names of an array input."""

    def __init__(self, columns: Sequence[Column], inputs: list[str]) -> None:
        self.columns, self.inputs = columns, inputs
        self.cell_parsers = [(column.name, column.parse_cell) for column in columns]
        self.text_columns = [
            column for column in columns if column.kind == "category" and column.words
        ]

    def __call__(self, rows: Rows | Records) -> np.ndarray | None:
        """Return the result of `parse_table`, or None if `rows` are too many or need its checks."""
        if not 0 < len(rows) < MIN_MISMATCH_ROWS:
            return None
        records = rows if isinstance(rows, list) else self._to_records(rows)
        try:
            parsed_rows = [
                [parse_cell(record[name]) for name, parse_cell in self.cell_parsers]
                for record in records
            ]
        except KeyError:
            return None
        unparsed_column_indices = {
            index
            for row in parsed_rows
            if None in row
            for index, value in enumerate(row)
            if value is None
        }
        for index in unparsed_column_indices:
            column = self.columns[index]
            cells = [record[column.name] for record in records]
            if column.kind == "category" or set(map(type, cells)) not in ({str}, {float}, {int}):
                return None
            if (values := _parse_single_column(self, index, *cells)) is None:
                return None
            for row, value in zip(parsed_rows, values, strict=True):
                row[index] = value
        for column in self.text_columns:
            for row, record in zip(parsed_rows, records, strict=True):
                row += column.compute_cell_word_scores(record[column.name])
        return np.array(parsed_rows, float) if parsed_rows else None

    def _to_records(self, rows: Rows) -> Records:
        """Return no records for duplicate column names or an array of dates or durations."""
        if isinstance(rows, np.ndarray):
            names, values = self.inputs, rows.tolist() if rows.dtype.kind in "biufOSU" else []
        else:
            names = list(map(str, rows.columns.tolist()))
            values = [rows.iloc[0].tolist()] if len(rows) == 1 else rows.to_numpy(object).tolist()
        records: Records = [dict(zip(names, row, strict=True)) for row in values]
        return records if records and len(records[0]) == len(names) else []


@lru_cache(1024, typed=True)
def _parse_single_column(
    parser: SmallBatchParser, column_index: int, *cells: object
) -> list[float] | None:
    """Parse numbers or dates that `parse_cell` does not support.

    Return None if they are invalid or their format may depend on other columns. The result is
    cached, because `parse_column` costs many times a one-row prediction, and cells such as
    "Feb-2018" or "36 months" recur.
    """
    column = parser.columns[column_index]
    parsed = parse_column(column, pd.Series(cells, name=column.name))
    if parsed.problem or parsed.ambiguous or len(parsed.evidence) >= 2:
        return None
    return parsed.values.tolist()


def fill_masked(values: Any) -> Any:
    """Replace the masked elements of an array or nested list, which NumPy's conversions expose."""
    if isinstance(values, list | tuple):
        is_nested = any(
            issubclass(cls, (list, tuple, np.ma.MaskedArray)) for cls in set(map(type, values))
        )
        return list(map(fill_masked, values)) if is_nested else values
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values is np.ma.masked:
        return None
    if not np.ma.is_masked(values):
        return values.data
    if values.dtype.kind in "fMm":
        return np.where(values.mask, np.array(None, values.dtype), values.data)  # NaN or NaT
    return np.where(values.mask, np.array(None), values.data)


def as_frame(rows: Rows | Records, inputs: list[str]) -> pd.DataFrame:
    """Convert `rows` to a DataFrame. `inputs` are the column names of an array."""
    if isinstance(rows, np.ndarray):
        return pd.DataFrame(rows, columns=inputs)
    if isinstance(rows, list):
        return records_to_frame(rows) if rows else pd.DataFrame(columns=inputs)
    return rows


def records_to_frame(records: Records) -> pd.DataFrame:
    """Convert `records` to a DataFrame. A key that a record lacks becomes a missing value."""
    frame = pd.DataFrame(records)
    if len(set(map(len, records))) > 1 or len(records[0]) < frame.shape[1]:
        first_keys = dict[str, Any]()
        for key in frame.columns:
            name = normalize_column_name(str(decode_bytes(key)))
            if (first_key := first_keys.setdefault(name, key)) != key:
                raise InputError(
                    f"the dicts must use one key for each column, got both {first_key!r} and "
                    f"{key!r}. Use the same spelling in every dict"
                )
    for key, cells in frame.select_dtypes(float).items():
        # With a missing value, pandas converts integers to float64, which rounds large ones.
        if (cells.abs() >= 2**53).any():
            frame[key] = pd.Series([record.get(key) for record in records], dtype=object)
    return frame
