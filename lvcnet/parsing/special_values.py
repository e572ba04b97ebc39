"""Special values: codes in a numeric column, such as -9, that stand for a state and no quantity."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lvcnet.errors import InputError, check_parameter
from lvcnet.parsing.table import Column, find_column

_FORMAT = "a list of finite numbers, or a dict from a column to such a list"


def assign_special_values(
    columns: Sequence[Column], inputs: list[str], option: Any
) -> list[Column]:
    """Return `columns` with the codes of the `special_values` option.

    A categorical column is unchanged, because each of its values already is a state.
    """
    if isinstance(option, Mapping):
        codes_by_name = {
            find_column(key, inputs, "special_values"): _parse_codes(codes)
            for key, codes in option.items()
        }
    else:
        numeric_names = [column.name for column in columns if column.kind == "number"]
        codes_by_name = dict.fromkeys(numeric_names, _parse_codes([] if option is None else option))
    assigned = []
    for column in columns:
        codes = codes_by_name.get(column.name)
        if codes and column.kind == "date":
            raise InputError(
                f"special_values: {column.name!r} is a date column, which has no codes"
            )
        if codes and column.kind == "number":
            if shared := sorted(set(codes).intersection(column.missing_numbers)):
                raise InputError(f"{shared[0]:g} is in both missing and special_values: keep one")
            column = replace(column, special_values=codes)
        assigned.append(column)
    return assigned


def _parse_codes(codes: Any) -> list[float]:
    values = np.array(codes, object, ndmin=1).tolist()
    is_valid = all(
        isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < 1e38
        for value in values
    )
    check_parameter(is_valid, "special_values", _FORMAT, codes)
    return sorted(set(map(float, values)))


def get_special_numbers(column: Column) -> list[float]:
    """Return the cell values that are special in `column`."""
    return column.special_numbers if column.kind == "number" else []


def mask_special_values(column: Column, values: np.ndarray) -> np.ndarray:
    """Return `values` with NaN in place of the special values of `column`."""
    numbers = get_special_numbers(column)
    return np.where(np.isin(values, numbers), np.nan, values) if numbers else values
