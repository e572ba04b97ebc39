"""Detection of out-of-distribution (OOD) rows, on which a model abstains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
from torch import Tensor

from lvcnet.parsing.rounding import round_to_resolution
from lvcnet.parsing.special_values import mask_special_values
from lvcnet.parsing.table import Column

# A value may exceed its column's training range by this multiple of that range.
_RANGE_MARGIN = 1.0
# The trimmed range excludes _TRIM_FRACTION of the training values at each end. A value that is
# more than _OUTLIER_RANGE_FACTOR such ranges outside it is a data entry error or a sentinel.
_OUTLIER_RANGE_FACTOR, _TRIM_FRACTION = 10.0, 0.002
# Inference rows may be this many years later than the training rows.
_DATE_MARGIN_YEARS = 10
# The minimum, maximum and length of a year for numbers that may encode dates, such as 2024, 202401,
# 20240131 and Unix time in seconds.
_NUMERIC_DATE_FORMATS = np.array(
    [[1900, 2100, 1], [1.9e5, 2.1e5, 100], [1.9e7, 2.1e7, 1e4], [1e9, 2e9, 3.2e7]]
)
# A categorical column is a closed set if its expected fraction of unseen values is at most this.
_MAX_UNSEEN_FRACTION = 0.01
# The maximum count of closed-set columns in which an accepted row may have an unseen category.
_MAX_UNSEEN_COUNT = 2
# Missing value counts and distances are in-distribution up to this quantile of the training rows.
_INLIER_QUANTILE = 0.995
# A distance threshold is this multiple of that quantile.
_THRESHOLD_FACTOR = 1.5
_FLOAT_MAX = float(np.finfo(float).max)


class RejectReason(IntEnum):
    """The reason that a row is rejected. The first one that applies is reported."""

    NONE = 0
    MOSTLY_MISSING = 1
    OUT_OF_RANGE = 2
    UNSEEN_CATEGORIES = 3
    TOO_DISTANT = 4
    EMPTY_REGION = 5
    LOW_CONFIDENCE = 6


# The public `reject_reason` strings, indexed by `RejectReason`.
REASON_TEXTS = np.array(
    [
        "",
        "mostly blank",
        "far out of range",
        "unseen categories",
        "far from every centroid or region",
        "in a region with no training row",
        "not confident enough for the target error",
    ],
    object,
)


@dataclass(frozen=True)
class OODThresholds:
    """The limits that an accepted row satisfies. Each array has one entry per used column."""

    # The valid range of a number. A category code outside this range is unseen.
    low: np.ndarray
    high: np.ndarray
    is_category: np.ndarray
    max_unseen_count: int
    max_missing_count: int
    max_l2_norm: float
    max_nearest_distance: float
    # The columns that may be dates. Inference rows are later than all training rows, so a row that
    # exceeds `max_l2_norm` or `max_nearest_distance` is checked again without these columns.
    is_date_like: np.ndarray

    def for_integer_model(self) -> Self:
        """Omit the checks that need float features: the norm, and the recheck without dates."""
        max_distance = np.inf if self.is_date_like.any() else self.max_nearest_distance
        return replace(self, max_l2_norm=np.inf, max_nearest_distance=max_distance)

    def check_column_ranges(
        self, is_missing: np.ndarray, values: np.ndarray, importances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `RejectReason`, and its most important violating column or -1.

        `values` is the result of `Encoder.get_quantities`.
        """
        reasons, column_indices = np.zeros(len(values), np.int8), np.full(len(values), -1)
        is_outside = values < self.low
        is_outside |= values > self.high
        checks = []  # in increasing priority, because a later check overwrites an earlier one
        if is_outside.any():
            is_unseen = is_outside & self.is_category
            checks.append((RejectReason.UNSEEN_CATEGORIES, is_unseen, self.max_unseen_count))
            checks.append((RejectReason.OUT_OF_RANGE, is_outside & ~self.is_category, 0))
        if is_missing.any():
            checks.append((RejectReason.MOSTLY_MISSING, is_missing, self.max_missing_count))
        for reason, violations, max_count in checks:
            rows = np.flatnonzero(violations.sum(1, np.uint16) > max_count)
            reasons[rows] = reason
            column_indices[rows] = (violations[rows] * (1 + importances)).argmax(1)
        return reasons, column_indices

    def check_distances(self, l2_norms: np.ndarray, nearest_distances: np.ndarray) -> np.ndarray:
        """Return each encoded row's `RejectReason` from its norm and its nearest distance."""
        reasons = np.zeros(len(l2_norms), np.int8)
        is_distant = nearest_distances > np.float64(self.max_nearest_distance)
        reasons[is_distant] = RejectReason.TOO_DISTANT
        reasons[l2_norms > np.float64(self.max_l2_norm)] = RejectReason.OUT_OF_RANGE
        return reasons


@dataclass(frozen=True)
class OODDetector:
    """The statistics of the training rows from which `OODThresholds` are computed."""

    # The value range of each used column. For a categorical column, `low` is 0 if it is a closed
    # set, and otherwise -1, which is the code of an unseen category.
    low: np.ndarray
    high: np.ndarray
    max_missing_count: int
    max_l2_norm: float  # of the encoded row; the norm is large if many columns are extreme at once
    max_nearest_distance: float  # see `Network.compute_nearest_distance`

    @classmethod
    def fit(
        cls,
        columns: Sequence[Column],
        cells: np.ndarray,
        groups: np.ndarray | None,
        l2_norms: Sequence[np.ndarray],
        nearest_distances: Sequence[np.ndarray],
    ) -> Self:
        """Fit on training `cells`. `l2_norms` and `nearest_distances` have one array per subset."""
        ranges = [
            _fit_category_range(values, groups)
            if column.kind == "category"
            else _fit_numeric_range(mask_special_values(column, values))
            for column, values in zip(columns, cells.T, strict=True)
        ]
        missing_quantile = np.quantile(np.isnan(cells).sum(1), _INLIER_QUANTILE, method="higher")
        max_missing_count = min(max(len(columns) // 2, int(missing_quantile)), len(columns) - 1)
        low, high = np.array(ranges, float).T.copy()
        return cls(
            low,
            high,
            max_missing_count,
            fit_distance_threshold(l2_norms),
            fit_distance_threshold(nearest_distances),
        )

    def merge_ranges(self, other: Self, column_kinds: np.ndarray) -> Self:
        """Return a detector that also covers `other`, which was fitted on a later batch."""
        return type(self)(
            np.where(column_kinds == "category", self.low, np.minimum(self.low, other.low)),
            np.maximum(self.high, other.high),
            max(self.max_missing_count, other.max_missing_count),
            max(self.max_l2_norm, other.max_l2_norm),
            max(self.max_nearest_distance, other.max_nearest_distance),
        )

    @np.errstate(over="ignore")
    def compute_thresholds(self, column_kinds: np.ndarray) -> OODThresholds:
        """Add margins to the ranges. A column that has been constant so far is unbounded."""
        format_lows, format_highs, format_year_lengths = _NUMERIC_DATE_FORMATS.T
        matches_format = (self.low[:, None] >= format_lows) & (self.high[:, None] <= format_highs)
        # The length of a year in the units of each column, or 0 if the column is not date-like.
        year_lengths = np.where(
            column_kinds == "date", 365.25, matches_format @ format_year_lengths
        )
        is_category = column_kinds == "category"
        margins = np.where(self.high > self.low, _RANGE_MARGIN * (self.high - self.low), np.inf)
        margins = np.where(is_category, 0, margins.clip(_DATE_MARGIN_YEARS * year_lengths))
        closed_set_count = int(np.count_nonzero(is_category & (self.low == 0)))
        return OODThresholds(
            low=self.low - margins,
            high=self.high + margins,
            is_category=is_category,
            max_unseen_count=min(closed_set_count // 2, _MAX_UNSEEN_COUNT),
            max_missing_count=self.max_missing_count,
            max_l2_norm=self.max_l2_norm,
            max_nearest_distance=self.max_nearest_distance,
            is_date_like=year_lengths > 0,
        )


def compute_l2_norm(x: Tensor) -> Tensor:
    """Return the norm of each row. `Tensor.norm` is several times slower on column-major input."""
    return x.square().sum(1).sqrt()


def fit_distance_threshold(distances_by_subset: Sequence[np.ndarray]) -> float:
    """Return a threshold that accepts the inliers of every subset. No subsets means no limit."""
    quantiles = (float(np.quantile(subset, _INLIER_QUANTILE)) for subset in distances_by_subset)
    # The offset absorbs rounding errors for rows inside a region, whose exact distance is 0.
    return min(_THRESHOLD_FACTOR * max(quantiles, default=_FLOAT_MAX) + 1e-3, _FLOAT_MAX)


@np.errstate(over="ignore")
def _fit_numeric_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range of `values` without extreme outliers. It is empty if all are missing."""
    if not len(values := np.sort(values[~np.isnan(values)]).astype(float)):
        return _FLOAT_MAX, -_FLOAT_MAX
    if len(values) == 1:
        values[0] = min(float(f"{values[0]:.3g}"), _FLOAT_MAX)  # to disclose no row's exact value
    low, high, trim_count = values[0], values[-1], round(_TRIM_FRACTION * len(values))
    trimmed_low, trimmed_high = values[trim_count], values[-1 - trim_count]
    if margin := _OUTLIER_RANGE_FACTOR * (trimmed_high - trimmed_low):
        low, high = max(low, trimmed_low - margin), min(high, trimmed_high + margin)
    # Round outward, because the extremes of all columns may be the values of a single row.
    if step := (high / 2 - low / 2) / 50:
        low, high = round_to_resolution(low - step, step), round_to_resolution(high + step, step)
    return max(low, -_FLOAT_MAX), min(high, _FLOAT_MAX)


def _fit_category_range(codes: np.ndarray, groups: np.ndarray | None) -> tuple[float, float]:
    """Return the range of valid codes, which starts at 0 for a closed set and otherwise at -1.

    The rate of unseen categories is estimated as the fraction of training rows whose category
    occurs in no other group. If the model omits a category of one group, one other group does not
    suffice either, because it would omit that category too.
    """
    is_known = codes >= 0
    known_codes, omitted_count = codes[is_known].astype(int), np.count_nonzero(codes < 0)
    group_ids = np.flatnonzero(is_known) if groups is None else groups[is_known]
    n_codes = known_codes.max(initial=0) + 1
    group_counts = np.bincount(np.unique(group_ids * n_codes + known_codes) % n_codes)
    is_rare = group_counts[known_codes] <= (2 if omitted_count else 1)
    unseen_count = omitted_count + np.count_nonzero(is_rare)
    is_closed_set = is_known.any() and unseen_count <= _MAX_UNSEEN_FRACTION * len(codes)
    return (0 if is_closed_set else -1), _FLOAT_MAX
