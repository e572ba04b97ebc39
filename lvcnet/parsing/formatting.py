"""The inverse of parsing: conversion of a column's numeric values to typed or formatted cells."""

import numpy as np
import pandas as pd

from lvcnet.parsing import units
from lvcnet.parsing.normalization import BOOLEAN_TOKENS
from lvcnet.parsing.rounding import format_significant_digits
from lvcnet.parsing.table import Column
from lvcnet.parsing.units import SECONDS_PER_DAY

_UNSEEN_CATEGORY_NAME = "(other)"


def to_typed_values(column: Column, values: np.ndarray) -> pd.Series:
    """Convert `values` to category names, timestamps, durations or floats."""
    if column.kind == "category":
        names = np.array([*column.categories, None, _UNSEEN_CATEGORY_NAME], object)
        return pd.Series(names[np.nan_to_num(values, nan=-2).astype(int)], dtype=object)
    if column.kind == "date" or column.clock:
        durations = np.rint(values * SECONDS_PER_DAY).astype("timedelta64[s]")
        return pd.Series(durations + np.datetime64(0, "s") if column.kind == "date" else durations)
    return pd.Series(values, dtype=float)


def format_values(column: Column, values: np.ndarray, digits: int = 12) -> list[str]:
    """Format `values` with the column's currency and unit. A missing value becomes ""."""

    def format_value(cell: object) -> str:
        if isinstance(cell, pd.Timestamp):
            return str(cell).removesuffix(" 00:00:00")
        if isinstance(cell, pd.Timedelta):
            minutes, seconds = divmod(abs(round(cell.total_seconds())), 60)
            sign = "-" * (cell.total_seconds() < 0)
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        if isinstance(cell, str) or column.kind != "number":
            return str(cell)
        number = format_significant_digits(float(cell), digits)  # type: ignore[arg-type]
        unit = column.unit_name.removeprefix(column.currency)
        separator = " " * (unit not in ("", units.PERCENT))
        prefix = column.currency + " " * column.currency.isalpha()
        return f"{prefix}{number}{separator}{unit}"

    return ["" if pd.isna(cell) else format_value(cell) for cell in to_typed_values(column, values)]


def format_like_input(input_cells: pd.Series, column: Column, values: np.ndarray) -> np.ndarray:
    """Convert `values`, which must not contain NaN, to the element type of `input_cells`."""
    dtype, cells = input_cells.dtype, to_typed_values(column, values)
    input_type = pd.api.types.infer_dtype(input_cells.dropna().astype(object).head(100))
    if column.kind == "category":
        if input_type == "boolean":
            return np.array([bool(BOOLEAN_TOKENS.get(name.lower(), 0)) for name in cells], object)
        if input_type in ("integer", "floating", "mixed-integer-float"):
            numbers = pd.to_numeric(cells, errors="coerce")
            return np.where(numbers.isna(), cells, numbers.astype(object))
        return cells.to_numpy()
    if input_type in ("string", "mixed") or (input_type == "empty" and dtype.kind == "O"):
        is_unitless = column.kind == "number" and not column.unit_name
        return np.array(values.tolist() if is_unitless else format_values(column, values), object)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return cells.dt.tz_localize("UTC").dt.tz_convert(dtype.tz).to_numpy(object)
    if input_type in ("integer", "boolean") and column.kind == "number" and not (values % 1).any():
        return values.astype(bool if input_type == "boolean" else int).astype(object)
    if dtype.kind in "iuf" and column.kind == "number":
        return values.astype(object)
    return cells.to_numpy(object)
