"""Validation of the row-aligned arguments of `write_report`: weights, groups and slices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lvcnet.datasets.builder import split_frame_columns
from lvcnet.datasets.group_keys import hash_cells
from lvcnet.datasets.slice_columns import SliceColumn, parse_slice_column
from lvcnet.errors import InputError
from lvcnet.estimators import Classifier
from lvcnet.model_selection.splits import Grouping
from lvcnet.parsing.inference import CellOptions
from lvcnet.parsing.table import find_column


def validate_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return `sample_weight` as an array, which has ones by default."""
    weights = np.ones(row_count) if sample_weight is None else np.asarray(sample_weight, float)
    _validate_shape("sample_weight", weights.shape, row_count)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError("sample_weight must be finite, nonnegative and not 0 in every row")
    return weights


def encode_groups(groups: Any, row_count: int) -> np.ndarray | None:
    """Return an integer ID for each entry of `groups`."""
    if groups is None:
        return None
    _validate_shape("groups", np.shape(groups), row_count)
    return Grouping.from_keys(hash_cells(pd.Series(groups))).groups


def parse_slices(classifier: Classifier, X: Any, slices: Any, row_count: int) -> list[SliceColumn]:
    """Parse the `slices` argument of `write_report`."""
    model = classifier.model_
    if isinstance(slices, pd.DataFrame | pd.Series | Mapping):
        columns = split_frame_columns(pd.DataFrame(slices))
    else:
        # A frame may have more columns than the model's inputs.
        rows = X if isinstance(X, pd.DataFrame) else classifier.validate_rows(X)
        if not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(rows, columns=model.encoder.inputs)
        table = split_frame_columns(rows)
        selectors = [slices] if isinstance(slices, str | int) else slices
        names = [find_column(selector, list(table), "slices") for selector in selectors]
        columns = {name: table[name] for name in names}
    for cells in columns.values():
        _validate_shape("each column of slices", cells.shape, row_count)
    features = model.encoder.columns
    categorical = [column.name for column in features if column.kind == "category"]
    options = CellOptions(categorical=categorical, exact_labels=model.schema.exact_labels)
    return [parse_slice_column(name, cells, options, features) for name, cells in columns.items()]


def _validate_shape(parameter: str, shape: tuple[int, ...], row_count: int) -> None:
    if shape != (row_count,):
        raise InputError(f"{parameter} must have shape ({row_count},), as y does, got {shape}")
