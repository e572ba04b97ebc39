"""Checks for data leakage, which makes evaluation metrics optimistically biased."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lvcnet.model_selection.column_names import has_group_name
from lvcnet.model_selection.duplicates import find_duplicate_groups, hash_rows
from lvcnet.model_selection.groups import has_many_groups
from lvcnet.model_selection.splits import Grouping
from lvcnet.parsing.table import Column

# A column leaks the label if it reduces the errors of the majority-class baseline to this fraction.
_MAX_ERROR_RATIO = 0.05
_MIN_BASELINE_ERRORS = 10
_MAX_ROWS = 20_000


def find_leaking_columns(
    columns: Sequence[Column], values: Sequence[np.ndarray], y: np.ndarray, grouping: Grouping
) -> list[str]:
    """Return the names of the columns that each predict nearly every label without the others."""
    permutation = np.random.default_rng(0).permutation(len(y))
    rows = grouping.select_independent_rows(permutation)[:_MAX_ROWS]
    y = y[rows]
    if (baseline_errors := len(y) - int(np.bincount(y).max())) < _MIN_BASELINE_ERRORS:
        return []
    baseline_error_rate, max_errors = baseline_errors / len(y), _MAX_ERROR_RATIO * baseline_errors
    return [
        column.name
        for column, cells in zip(columns, values, strict=True)
        if _estimate_lookup_errors(column, cells[rows], y, baseline_error_rate) <= max_errors
    ]


def _estimate_lookup_errors(
    column: Column, cells: np.ndarray, y: np.ndarray, baseline_error_rate: float
) -> float:
    """Estimate the errors on `len(y)` new rows of predicting each value's majority class."""
    value_ids, n_classes = np.unique(cells, return_inverse=True)[1], y.max() + 1
    pair_keys, pair_counts = np.unique(value_ids * n_classes + y, return_counts=True)
    # After sorting by value and then by count, each value's last pair has its majority class.
    order = np.lexsort((pair_counts, pair_keys // n_classes))
    majority_pairs = order[np.diff(pair_keys[order] // n_classes, append=-1) != 0]
    training_errors = len(y) - pair_counts[majority_pairs].sum()
    if column.kind == "category":  # a value with one row would be unseen, and get the baseline
        singleton_count = np.count_nonzero(np.bincount(value_ids) == 1)
        return training_errors + baseline_error_rate * singleton_count
    # In value order, one misclassified row adds two runs of a constant class.
    run_count = 1 + np.count_nonzero(np.diff(pair_keys[majority_pairs] % n_classes))
    return training_errors + max(int(run_count) - len(pd.unique(y)), 0) / 2


def find_unused_group_columns(
    columns: Sequence[Column], values: Sequence[np.ndarray], grouping: Grouping
) -> list[str]:
    """Return the feature columns that look like group identifiers, such as a patient ID."""
    rows = grouping.select_independent_rows(np.arange(len(values[0])))
    return [
        column.name
        for column, cells in zip(columns, values, strict=True)
        if has_group_name(column.name) and has_many_groups(cells[rows])
    ]


def count_leaked_duplicates(
    training: Sequence[np.ndarray],
    training_y: np.ndarray,
    evaluation: Sequence[np.ndarray],
    evaluation_y: np.ndarray,
) -> int:
    """Count the `evaluation` rows that `find_duplicate_groups` groups with a `training` row."""
    training_hashes, evaluation_hashes = hash_rows(training), hash_rows(evaluation)
    if not np.isin(evaluation_hashes, training_hashes).any():
        return 0
    groups = find_duplicate_groups(
        [np.concatenate(pair) for pair in zip(training, evaluation, strict=True)],
        np.append(training_y, evaluation_y),
        np.append(training_hashes, evaluation_hashes),
    )
    if groups is None:
        return 0
    return int(np.isin(groups[len(training_y) :], groups[: len(training_y)]).sum())
