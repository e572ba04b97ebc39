"""Detection of duplicate rows."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from lvcnet.model_selection.label_agreement import count_label_mismatches

# A low-cardinality table has at least _MIN_ROWS_PER_UNIQUE_ROW rows for each unique row. With more
# than _SMALL_UNIQUE_COUNT unique rows, most rows must also be duplicates after shuffling.
_MIN_ROWS_PER_UNIQUE_ROW, _SMALL_UNIQUE_COUNT = 20, 50
# Up to this fraction of duplicates, grouping them is harmless even if they occur by chance.
_NEGLIGIBLE_DUPLICATE_FRACTION = 0.01
# Copies of one observation have at most this fraction of the label mismatches of unrelated rows.
_MAX_COPY_MISMATCH_RATIO = 0.2
# In a smaller set of equal rows, mixed labels may be copies of two observations.
_MIN_EXPECTED_MISMATCHES = 2
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(columns: Iterable[np.ndarray], initial: np.ndarray | None = None) -> np.ndarray:
    """Return a uint64 hash of each row of `columns`. Equal rows have equal hashes.

    `initial` is the hash of preceding columns.
    """
    hashes = np.zeros(1, np.uint64) if initial is None else initial
    for column in columns:
        column = np.add(column, 0.0, dtype=float)  # -0.0 becomes 0.0
        bits = np.where(np.isnan(column), np.inf, column).view(np.uint64)
        hashes = (hashes ^ bits) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def find_duplicate_groups(
    columns: Sequence[np.ndarray], y: np.ndarray, hashes: np.ndarray | None = None
) -> np.ndarray | None:
    """Return consecutive group IDs that are equal for copies of a row, or None if it has none.

    Equal rows are not copies if chance explains them, or if they carry no label information.
    """
    hashes = hash_rows(columns) if hashes is None else hashes
    group_ids, unique_hashes = pd.factorize(hashes)
    if len(unique_hashes) == len(y):
        return None
    mismatches = count_label_mismatches(group_ids, y - y.min())
    is_unrelated = mismatches.expected >= _MIN_EXPECTED_MISMATCHES
    large_groups = mismatches.take_groups(is_unrelated)
    is_unrelated[is_unrelated] = large_groups.is_significantly_above(_MAX_COPY_MISMATCH_RATIO)
    is_unrelated |= unique_hashes == hash_rows([np.full(1, np.nan)] * len(columns))
    copy_count = (np.bincount(group_ids) - 1)[~is_unrelated].sum()
    if not copy_count:
        return None
    if copy_count > _NEGLIGIBLE_DUPLICATE_FRACTION * len(y):
        total = mismatches.take_groups(~is_unrelated).sum_groups()
        has_mixed_labels = total.is_significantly_above(_MAX_COPY_MISMATCH_RATIO)
        has_independent_labels = has_mixed_labels and not total.is_significantly_below(1)
        if has_independent_labels or _are_duplicates_expected(columns, hashes, len(unique_hashes)):
            return None
    return pd.factorize(np.where(is_unrelated[group_ids], -1 - np.arange(len(y)), group_ids))[0]


def _are_duplicates_expected(
    columns: Sequence[np.ndarray], hashes: np.ndarray, unique_count: int
) -> bool:
    """Whether the low cardinality of `columns` explains why only `unique_count` rows are unique.

    The baseline is the same table with each column permuted differently. The rows are first sorted
    by their `hashes`, so that the result does not depend on their order.
    """
    n_rows, rng = len(hashes), np.random.default_rng(0)
    permutation = rng.permutation(hashes.argsort())
    shuffled = (column[np.roll(permutation, rng.integers(n_rows))] for column in columns)
    baseline_unique_count = len(pd.unique(hash_rows(shuffled)))
    matches_baseline = (
        2 * (n_rows - baseline_unique_count) >= n_rows - unique_count
        and baseline_unique_count <= 1.5 * unique_count
    )
    # Dependent columns have fewer value combinations than the baseline.
    has_low_cardinality = n_rows >= _MIN_ROWS_PER_UNIQUE_ROW * unique_count and (
        unique_count <= _SMALL_UNIQUE_COUNT or 2 * baseline_unique_count < n_rows
    )
    return matches_baseline or has_low_cardinality
