"""Validation and conversion of the estimators' arguments, and warnings about discarded data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.evaluation_data import (
    append_validation_rows,
    build_evaluation_dataset,
    exclude_training_groups,
)
from lvcnet.datasets.group_detection import DETECTED_GROUP_REASON, DETECTED_GROUP_WITH_TIME_REASON
from lvcnet.datasets.group_keys import hash_cells
from lvcnet.datasets.roles import ColumnRole
from lvcnet.errors import InputError, check_parameter, warn_about_input
from lvcnet.io.table import ROW_IN_FILE, check_size
from lvcnet.parsing.cells import decode_bytes
from lvcnet.parsing.inference import IDENTIFIER_REASONS, NESTED_VALUES
from lvcnet.parsing.labels import NO_LABEL, find_known_class_indices
from lvcnet.parsing.records import Records, Rows, as_frame, fill_masked, records_to_frame


def to_records(X: Any) -> Records | None:
    """Return `X` as a list of dicts if it is one row's mapping or a list of those, else None."""
    if isinstance(X, (dict, Mapping)):
        # A DOK sparse matrix is a dict with a `shape`. A mapping of lists holds columns.
        if hasattr(X, "shape") or all(map(is_list_like, X.values())):
            return None
        return [X if type(X) is dict else dict(X)]
    row_types = set(map(type, X)) if isinstance(X, list | tuple) else set()
    if not row_types or not all(issubclass(row_type, Mapping) for row_type in row_types):
        return None
    return list(X if row_types == {dict} else map(dict, X))


def to_rows(X: Any) -> Rows:
    """Convert mappings and tables to a data frame, and any other input to a dense 2-D array."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f":
        return X
    if len(shape := getattr(X, "shape", ())) == 2 and not isinstance(X, np.ndarray):
        check_size(*shape)  # before a sparse matrix is densified
    if isinstance(X, pd.DataFrame):
        frame = X
    elif (records := to_records(X)) is not None:
        frame = records_to_frame(records)
    elif isinstance(X, Mapping) and not shape:  # a mapping of columns
        frame = pd.DataFrame({name: fill_masked(cells) for name, cells in X.items()})
    elif hasattr(X, "to_pandas"):
        frame = X.to_pandas()
    elif shape == (0,) or (isinstance(X, list | tuple) and not X):
        return np.empty((0, 0))
    else:
        dense = X.toarray() if sparse.issparse(X) else fill_masked(X)
        rows = check_array(dense, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
        # A float in a list converts its integers too, which is inexact above 2^53.
        is_rounded = (
            isinstance(X, list | tuple) and rows.dtype == float and (abs(rows) >= 2**53).any()
        )
        return np.array(dense, object) if is_rounded else rows
    return _decode_column_names(frame) if isinstance(frame, pd.DataFrame) else frame


def _decode_column_names(frame: pd.DataFrame) -> pd.DataFrame:
    has_bytes = frame.columns.dtype.kind in "OS" and frame.columns.inferred_type.startswith(
        ("bytes", "mixed")
    )
    return frame.set_axis(list(map(decode_bytes, frame.columns)), axis=1) if has_bytes else frame


def to_list(values: Any) -> list[Any]:
    """Convert a parameter that may be None, one value or a sequence."""
    return [] if values is None else np.array(values, object, ndmin=1).tolist()


def to_labels(y: Any, rows: Rows) -> np.ndarray:
    """Convert `y` to a 1-D array with one label for each of `rows`, preserving the label types."""
    if y is None:
        # scikit-learn's estimator checks require this wording.
        raise InputError("this estimator requires y to be passed, but the target y is None")
    y = fill_masked(y)
    if isinstance(y, pd.Series) and not isinstance(y.dtype, np.dtype):
        y = y.to_numpy(object)  # a missing label would otherwise convert integers to floats
    elif isinstance(y, list | tuple) and len(set(map(type, y))) > 1:
        y = np.array(y, object)  # a string label would otherwise convert 1 to "1"
    labels = np.asarray(y)
    labels = labels.astype(object) if labels.dtype.kind == "T" else labels
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    check_consistent_length(rows, labels)
    return labels


def to_sample_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Validate `sample_weight`, and broadcast None or a scalar to shape (n_rows,)."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(fill_masked(sample_weight), float)
    if weights.shape not in ((), (n_rows,)):
        raise InputError(f"sample_weight must have shape ({n_rows},), got {weights.shape}")
    if (is_invalid := ~np.isfinite(weights) | (weights < 0)).any():
        invalid_weight = weights[is_invalid][0]
        value = "a masked value" if np.ma.is_masked(sample_weight) else f"{invalid_weight:g}"
        raise InputError(f"sample_weight must be finite and non-negative, got {value}")
    if not weights.any():
        raise InputError("sample_weight must have at least one positive weight, got all zeros")
    return np.broadcast_to(weights, n_rows)


def to_column_role(argument: Any, parameter_name: str, n_rows: int) -> ColumnRole:
    """Convert `groups` or `times`, which is None, a column name, or one value for each row."""
    if argument is None or isinstance(argument, str):
        return argument
    argument = fill_masked(argument)
    if (shape := np.shape(argument)) != (n_rows,):
        raise InputError(f"{parameter_name} must have shape ({n_rows},), got {shape}")
    index = pd.RangeIndex(n_rows, name=ROW_IN_FILE)
    return pd.Series(argument, name=parameter_name).set_axis(index)


def add_validation_set(
    data: Dataset, rows: Rows, y: Any, sample_weight: Any, groups: Any
) -> Dataset:
    """Append `rows` to `data` as validation rows.

    Rows with a missing label, a weight of 0 or a group of the training rows are excluded.
    """
    frame = as_frame(rows, data.schema.inputs)
    try:
        y = find_known_class_indices(to_labels(y, rows), data.classes)
        weights = to_sample_weights(sample_weight, len(y))
        mask = (y != NO_LABEL) & (weights > 0)
        group = to_column_role(groups, "groups_val", len(y))
        check_parameter(not isinstance(group, str), "groups_val", "an array", group)
        keys = hash_cells(group)[mask] if isinstance(group, pd.Series) else None
        validation = build_evaluation_dataset(data, frame[mask], y[mask], weights[mask], {}, keys)
        validation, notes = exclude_training_groups(data, validation)
    except InputError as error:
        raise InputError(f"in X_val and y_val, {error}") from error
    for note in notes:
        warn_about_input(f"in X_val, {note}")
    return append_validation_rows(data, validation)


def align_columns(
    rows: Rows, input_names: list[str], has_column_names: bool, estimator_name: str
) -> Rows:
    """Prepare `rows` for matching with `input_names`, the columns of the training table.

    A data frame is matched by name later. An array is matched by position, and so is a data frame
    with other names if the training table had none (`has_column_names` is False).
    """
    if rows.shape == (0, 0):
        return np.empty((0, len(input_names)))
    if isinstance(rows, pd.DataFrame):
        if has_column_names or set(input_names) <= set(map(str, rows.columns)):
            return rows
        if rows.shape[1] == len(input_names):
            return rows.set_axis(input_names, axis=1)
    if rows.shape[1] != len(input_names):
        # scikit-learn's estimator checks require this wording.
        raise InputError(
            f"X has {rows.shape[1]} features, but {estimator_name} is expecting "
            f"{len(input_names)} features as input"
        )
    return rows


def warn_dropped_columns(reasons: dict[str, str]) -> None:
    """Warn about dropped columns, except constant and empty ones, for which that is expected."""
    descriptions = [
        f"{name!r} ({reason})"
        for name, reason in reasons.items()
        if reason in (*IDENTIFIER_REASONS, NESTED_VALUES)
    ]
    if descriptions:
        message = (
            f"dropped the columns {', '.join(descriptions)}. To use a text column as a feature, "
            "list it in the categorical parameter"
        )
        warn_about_input(message)


def warn_load_report(data: Dataset) -> None:
    """Warn about the unexpected entries of `data.report`, because `fit` prints no summary."""
    report = data.report
    warn_dropped_columns(report.dropped)
    messages = [
        f"dropped the column {name!r}: {reason}. Pass groups='none' to use it as a feature"
        for name, reason in report.dropped.items()
        if reason in (DETECTED_GROUP_REASON, DETECTED_GROUP_WITH_TIME_REASON)
    ]
    if report.unlabeled_row_count:
        messages.append(f"dropped {report.unlabeled_row_count:,} rows with a missing label")
    if report.merged_classes:
        messages.append(
            f"parsed the labels {report.merged_classes}. Set exact_labels=True to treat them as "
            "distinct classes"
        )
    for message in messages + report.label_warnings:
        warn_about_input(message)
