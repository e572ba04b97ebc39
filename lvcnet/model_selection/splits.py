"""Stratified, grouped and time-ordered splits, which support classes of one or two rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from lvcnet.errors import check_integer, check_parameter

SplitIndices = tuple[np.ndarray, np.ndarray]  # (train_indices, holdout_indices), both sorted
# A group is not held out if it is larger than this multiple of the requested holdout size.
_MAX_GROUP_SIZE_RATIO = 1.5
# The rows are treated as independent if a smaller fraction has an earlier row in the same group.
_MIN_DEPENDENT_FRACTION = 0.05
# Sampling one row per group requires more groups than this.
_MIN_GROUPS_TO_SUBSAMPLE = 50


@dataclass(frozen=True)
class Grouping:
    """The constraints on a split. Each array has one entry per row."""

    groups: np.ndarray | None = None  # rows with the same ID are in the same partition
    times: np.ndarray | None = None  # the latest rows are held out
    # For messages, such as "by patient". It is empty if the groups are only duplicate rows.
    description: str = ""
    # Identifies the groups across tables, with NaN for a missing value. None for duplicate rows.
    keys: np.ndarray | None = None

    @classmethod
    def from_keys(cls, keys: np.ndarray, description: str = "") -> Self:
        """Group the rows with equal `keys`. Each missing key forms a separate group."""
        codes = pd.factorize(keys)[0]
        groups = np.where(codes < 0, codes.max(initial=0) + 1 + np.arange(len(codes)), codes)
        return cls(groups, None, description, keys)

    def take_rows(self, indices: np.ndarray) -> Self:
        groups, times, keys = (
            None if array is None else array[indices]
            for array in (self.groups, self.times, self.keys)
        )
        return type(self)(groups, times, self.description, keys)

    def get_group_ids(self) -> np.ndarray | None:
        """Return consecutive group IDs from 0, or None if nearly every row is a separate group."""
        if self.groups is None:
            return None
        unique_groups, group_ids = np.unique(self.groups, return_inverse=True)
        max_group_count = (1 - _MIN_DEPENDENT_FRACTION) * len(group_ids)
        return group_ids if len(unique_groups) <= max_group_count else None

    def select_independent_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the first of `indices` in each group, or all of them if there are few groups."""
        group_ids = self.get_group_ids()
        if group_ids is None or group_ids.max() < _MIN_GROUPS_TO_SUBSAMPLE:
            return indices
        return indices[np.sort(np.unique(group_ids[indices], return_index=True)[1])]

    def partition_rows(self, n_rows: int, n_folds: int) -> list[np.ndarray]:
        """Partition the row indices into `n_folds` unstratified folds."""
        if self.get_group_ids() is None and self.times is None:
            return np.array_split(np.random.default_rng(0).permutation(n_rows), n_folds)
        order = _order_groups(np.zeros(n_rows, int), self, 0)
        if self.times is None:
            fold_ids = order.ranks % n_folds
        else:
            fold_ids = _assign_time_blocks(order, n_folds)
        return [np.flatnonzero(fold_ids == fold) for fold in range(n_folds)]


NO_GROUPING = Grouping()


class _GroupOrder(NamedTuple):
    """The order in which groups are assigned to partitions.

    Without `Grouping.groups`, a group is the rows with one timestamp, or else a single row.
    """

    ranks: np.ndarray  # (rows,) the position of each row's group in the order
    sizes: np.ndarray  # (groups,) the row count of each group, by rank
    has_explicit_groups: bool  # whether the groups are those of `Grouping.groups`


def split_holdout(
    y: np.ndarray, fraction: float, seed: int, grouping: Grouping = NO_GROUPING
) -> SplitIndices:
    """Hold out about `fraction` of the rows: stratified, or the latest if `grouping` has times.

    Every class retains at least one training row.
    """
    order, requested_size = _order_groups(y, grouping, seed), fraction * len(y)
    sizes = order.sizes
    if grouping.times is not None:
        is_held_out = sizes[::-1].cumsum()[::-1] - sizes / 2 <= requested_size
        is_held_out[-1], is_held_out[0] = requested_size >= 1, False
    else:
        is_eligible = sizes <= max(_MAX_GROUP_SIZE_RATIO * requested_size, sizes.min())
        sampling_rate = min(requested_size / sizes[is_eligible].sum(), max(fraction, 0.5))
        # Systematic sampling along the order stratifies by class and by group size.
        cumulative_counts = np.floor(np.arange(is_eligible.sum() + 1) * sampling_rate + 0.5)
        is_held_out = np.zeros(len(sizes), bool)
        is_held_out[is_eligible] = np.diff(cumulative_counts) > 0
        is_held_out[sizes.argmin()] |= requested_size >= 1 and not is_held_out.any()
    holdout_mask = is_held_out[order.ranks]
    train_indices, holdout_indices = _convert_masks_to_split(y, order, ~holdout_mask, holdout_mask)
    check_parameter(
        len(holdout_indices) > 0 or requested_size < len(np.unique(y)) or not grouping.description,
        f"the number of distinct values in the split {grouping.description}",
        "large enough to hold out rows and still train on every class",
        len(sizes),
    )
    return train_indices, holdout_indices


def get_max_fold_count(y: np.ndarray, grouping: Grouping) -> int:
    """Return the number of groups that can be assigned to folds."""
    order = _order_groups(y, grouping, 0)
    if grouping.times is not None:
        return len(order.sizes)
    return int(_find_testable_groups(y, order).sum())


def split_folds(
    y: np.ndarray,
    n_folds: int,
    seed: int,
    grouping: Grouping = NO_GROUPING,
    *,
    expanding_window: bool = False,
) -> list[SplitIndices]:
    """Return the training and holdout indices of each fold. Every fold trains on every class.

    If `grouping` has times, a fold holds out one time block and trains on all others. With
    `expanding_window` it trains only on earlier blocks, and the first block is never held out.
    """
    check_integer("folds", n_folds, 2)
    order, has_times = _order_groups(y, grouping, seed), grouping.times is not None
    train_only_blocks = int(has_times and expanding_window)
    max_folds = get_max_fold_count(y, grouping) - train_only_blocks
    constraint = f"the split {grouping.description}" if grouping.description else "these rows"
    check_parameter(n_folds <= max_folds, "folds", f"at most {max_folds} for {constraint}", n_folds)
    if has_times:
        fold_ids = _assign_time_blocks(order, n_folds + train_only_blocks) - train_only_blocks
    else:
        is_testable = _find_testable_groups(y, order)
        fold_ids = np.where(is_testable, (is_testable.cumsum() - 1) % n_folds, -1)[order.ranks]
    splits = []
    for fold in range(n_folds):
        train_mask = fold_ids < fold if train_only_blocks else fold_ids != fold
        splits.append(_convert_masks_to_split(y, order, train_mask, fold_ids == fold))
    return [(train, holdout) for train, holdout in splits if len(holdout)]


def sample_per_class(y: np.ndarray, max_per_class: int, seed: int) -> np.ndarray:
    """Return the sorted indices of up to `max_per_class` random rows of each class."""
    permutation = np.random.default_rng(seed).permutation(len(y))
    order = permutation[np.argsort(y[permutation], kind="stable")]
    rank_in_class = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return np.sort(order[rank_in_class < max_per_class])


def _order_groups(y: np.ndarray, grouping: Grouping, seed: int) -> _GroupOrder:
    """Sort groups by earliest time, or without times by class and size. Break ties randomly."""
    groups, times = grouping.groups, grouping.times
    keys = times if groups is None else groups
    group_ids = np.arange(len(y)) if keys is None else np.unique(keys, return_inverse=True)[1]
    sizes = np.bincount(group_ids)
    permutation = np.random.default_rng(seed).permutation(len(sizes))
    if times is not None:
        sort_keys = np.full(len(sizes), np.inf)
        np.minimum.at(sort_keys, group_ids, times)
    else:  # a group is stratified by its rarest class
        classes_by_frequency = np.argsort(-np.bincount(y), kind="stable")
        rarest_class_ranks = np.zeros(len(sizes), int)
        np.maximum.at(rarest_class_ranks, group_ids, np.argsort(classes_by_frequency)[y])
        sort_keys = 64 * classes_by_frequency[rarest_class_ranks] + np.log2(sizes).astype(int)
    order = permutation[np.argsort(sort_keys[permutation], kind="stable")]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return _GroupOrder(ranks[group_ids], sizes[order], groups is not None)


def _assign_time_blocks(order: _GroupOrder, n_blocks: int) -> np.ndarray:
    """Return each row's index among `n_blocks` consecutive blocks of about equal size."""
    midpoints = order.sizes.cumsum() - order.sizes / 2
    block_ids = (n_blocks * midpoints / order.sizes.sum()).astype(int)
    if len(np.unique(block_ids)) < n_blocks:  # a group is larger than a block
        block_ids = np.arange(len(block_ids)) * n_blocks // len(block_ids)
    return block_ids[order.ranks]


def _convert_masks_to_split(
    y: np.ndarray, order: _GroupOrder, train_mask: np.ndarray, holdout_mask: np.ndarray
) -> SplitIndices:
    """If a class has no training row, move its first row and that row's group to training."""
    train_mask = train_mask.copy()
    for label in np.setdiff1d(y[~train_mask], y[train_mask]):
        row_indices = np.flatnonzero(y == label)
        if train_mask[row_indices].any():
            continue
        first_row = row_indices[order.ranks[row_indices].argmin()]
        if order.has_explicit_groups:
            train_mask[order.ranks == order.ranks[first_row]] = True
        else:
            train_mask[first_row] = True
    return np.flatnonzero(train_mask), np.flatnonzero(holdout_mask & ~train_mask)


def _find_testable_groups(y: np.ndarray, order: _GroupOrder) -> np.ndarray:
    """Return a mask by rank, which is False for a group that contains all rows of a class."""
    min_ranks, max_ranks = np.full(y.max() + 1, len(y)), np.full(y.max() + 1, -1)
    np.minimum.at(min_ranks, y, order.ranks)
    np.maximum.at(max_ranks, y, order.ranks)
    return ~np.isin(np.arange(len(order.sizes)), min_ranks[min_ranks == max_ranks])
