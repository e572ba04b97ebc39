"""The marginal distribution of each training column, from which no row can be reconstructed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lvcnet.inspection.sentinels import find_sentinels
from lvcnet.parsing.rounding import get_decimal_count
from lvcnet.parsing.special_values import mask_special_values
from lvcnet.parsing.table import Column, get_source_column_indices

_QUANTILE_COUNT = 16
# A quantile that occurs this often, such as a price or a code, is stored without rounding.
_MIN_UNROUNDED_COUNT = 5
# Values are rounded to a resolution of about the interdecile range divided by this.
_RESOLUTION_DIVISOR = 100
# A rounded value moves by up to this many steps to differ from the value of any single row.
_MAX_ROUNDING_STEPS = 10
_WORD_SCORE_DECIMALS = 2
_OUTLIER_FRACTION = 0.001  # excluded from each end of a range
_MAX_INTERVALS, _MIN_CLUSTER_ROWS = 64, 4


@dataclass(frozen=True)
class Marginals:
    """Quantiles and ranges of the columns, in the units and layout of `Encoder.parse_table`.

    A model file cannot store NaN, so missing values have a separate mask.
    """

    levels: np.ndarray  # (quantiles, cells) evenly spaced quantiles of each column
    is_missing: np.ndarray  # (quantiles, cells) True where the quantile is a missing value
    ranges: np.ndarray  # (2, columns) the minimum and maximum of a numeric column
    decimals: np.ndarray  # (columns,) the decimal count that a numeric column is rounded to
    # (intervals, 4) the ordinary values of the numeric columns: the column index, then a row of
    # `find_support_intervals`
    support: np.ndarray

    @classmethod
    def fit(cls, columns: Sequence[Column], cells: np.ndarray) -> Self:
        """Compute the marginals of the parsed training rows `cells`."""
        ranks = ((np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT * len(cells)).astype(int)
        source_indices = np.array(get_source_column_indices(columns))
        quantiles = np.empty((_QUANTILE_COUNT, len(source_indices)))
        ranges, decimals = np.zeros((2, len(columns))), np.zeros(len(columns), np.int16)
        support: list[tuple[float, ...]] = []
        for index, column in enumerate(columns):
            if column.kind == "category":
                # A text column's word scores stay with their category code, the primary sort key.
                cell_mask = source_indices == index
                column_cells = cells[:, cell_mask].round(_WORD_SCORE_DECIMALS)
                quantiles[:, cell_mask] = column_cells[np.lexsort(column_cells.T[::-1])[ranks]]
                continue
            values = np.sort(cells[:, index].astype(float))
            quantiles[:, index] = values[ranks]
            is_ordinary = ~np.isnan(mask_special_values(column, values))
            if len(values := values[is_ordinary]):
                rows = is_ordinary[ranks]
                summary = _summarize_numeric_column(quantiles[rows, index], values)
                quantiles[rows, index], ranges[:, index], decimals[index] = summary
                support += [(index, *interval) for interval in find_support_intervals(values)]
        return cls(
            np.nan_to_num(quantiles),
            np.isnan(quantiles),
            ranges,
            decimals,
            np.array(support, float).reshape(-1, 4),
        )

    @property
    def cells(self) -> np.ndarray:
        """The quantiles, with NaN for missing values."""
        return np.where(self.is_missing, np.nan, self.levels)

    def round_values(self, values: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
        """Round `values` to the resolution of their columns. An integer column yields integers."""
        return _round_to_decimals(values, self.decimals[column_indices])

    def get_support_intervals(self, column_index: int) -> np.ndarray:
        """Return the (intervals, 3) result of `find_support_intervals` for one column."""
        return self.support[self.support[:, 0] == column_index, 1:]

    @np.errstate(over="ignore")
    def project_onto_support(self, values: np.ndarray, column_index: int) -> np.ndarray:
        """Return the ordinary value nearest to each of `values`. The column must have one."""
        lows, highs, decimals = self.get_support_intervals(column_index).T
        candidates = _round_to_decimals(values[:, None], decimals).clip(lows, highs)
        return candidates[np.arange(len(values)), np.abs(candidates - values[:, None]).argmin(1)]


@np.errstate(over="ignore", invalid="ignore")
def find_support_intervals(values: np.ndarray) -> list[tuple[float, float, int]]:
    """Return the ordinary values of the sorted `values`, without sentinels, outliers and gaps.

    An interval (low, high, decimals) has its bounds and the numbers between them that have that
    decimal count. In a discrete column, each of those is a value that several rows share.
    """
    distinct, counts = np.unique(values, return_counts=True)
    is_ordinary = ~find_sentinels(distinct, counts)
    is_shared = is_ordinary & (counts > 1)
    if 2 * is_shared.sum() >= is_ordinary.sum():
        return _find_discrete_intervals(distinct[is_shared])
    values = values[is_ordinary.repeat(counts)]
    boundaries = np.union1d(_find_gaps(values), values.searchsorted(distinct[~is_ordinary]))
    intervals = []
    for cluster in np.split(values, boundaries):
        if len(cluster) >= _MIN_CLUSTER_ROWS:
            decimals = _select_decimal_count(cluster)
            low, high = _compute_range(cluster, decimals)
            if cluster[0] <= low <= high <= cluster[-1]:
                intervals.append((low, high, decimals))
    return [intervals[index] for index in _select_evenly_spaced(len(intervals))]


def _find_discrete_intervals(values: np.ndarray) -> list[tuple[float, float, int]]:
    """Merge the sorted distinct `values` into runs of consecutive round numbers."""
    if not len(values):
        return []
    decimals = _select_decimal_count(values)
    rounded = _round_to_decimals(values, decimals)
    is_round = _is_close(values, rounded)
    is_consecutive = is_round[:-1] & is_round[1:] & (np.diff(rounded) < 1.5 * 10.0**-decimals)
    lows, highs = values[np.r_[True, ~is_consecutive]], values[np.r_[~is_consecutive, True]]
    run_indices = np.arange(len(lows))
    if len(lows) > _MAX_INTERVALS:
        run_indices = np.unique(highs.searchsorted(values[_select_evenly_spaced(len(values))]))
    return [(lows[index], highs[index], decimals) for index in run_indices]


def _select_evenly_spaced(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MAX_INTERVALS)).round().astype(int)


def _find_gaps(values: np.ndarray) -> np.ndarray:
    """Return the indices of the sorted `values` that follow a gap.

    A gap has room for k rows at the density on either side. A smooth density has such a spacing
    with a probability of about 2^-k, so k grows with the logarithm of the row count.
    """
    row_count = len(values).bit_length() + 2
    window = min(row_count, max(len(values) // 3, 1))
    padding = np.full(window, np.inf)
    spans = np.concatenate([padding, values[window:] - values[:-window], padding])
    min_spans = np.minimum(spans[: len(values) - 1], spans[window + 1 :])
    return np.flatnonzero(np.diff(values) * window > row_count * min_spans) + 1


def _summarize_numeric_column(
    quantiles: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the rounded quantiles, rounded range and decimal count of the sorted `values`."""
    decimals = _select_decimal_count(values)
    bounds = np.sort(_compute_range(values, decimals))
    directions = np.where(quantiles < values[len(values) // 2], 1, -1)
    rounded = _round_to_decimals(quantiles, decimals)
    rounded = _avoid_unique_values(rounded, directions, values, decimals)
    is_frequent = _count_occurrences(quantiles, values) >= _MIN_UNROUNDED_COUNT
    return np.where(is_frequent, quantiles, rounded).clip(*bounds), bounds, decimals


def _compute_range(values: np.ndarray, decimals: int) -> np.ndarray:
    """Return the bounds of the sorted `values` without outliers, rounded inward."""
    outlier_count = max(round(_OUTLIER_FRACTION * len(values)), int(len(values) > 2))
    exact, directions = values[[outlier_count, -1 - outlier_count]], np.array([1, -1])
    rounded = _round_to_decimals(exact, decimals)
    rounded += 10.0**-decimals * directions * (directions * rounded < directions * exact)
    rounded = _avoid_unique_values(rounded, directions, values, decimals)
    is_shared = _count_occurrences(exact, values) > 1
    return np.where(is_shared, exact, rounded)


def _avoid_unique_values(
    rounded: np.ndarray, directions: np.ndarray, values: np.ndarray, decimals: int
) -> np.ndarray:
    """Step each of `rounded` in its direction while exactly one of the sorted `values` equals it.

    Rounding does not change an integer. A value in a long run of unique integers stays unchanged.
    """
    offsets = 10.0**-decimals * directions[:, None] * np.arange(_MAX_ROUNDING_STEPS)
    candidates = _round_to_decimals(rounded[:, None] + offsets, decimals)
    step_counts = (_count_occurrences(candidates, values) != 1).argmax(1)
    return candidates[np.arange(len(rounded)), step_counts]


def _count_occurrences(queries: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values.searchsorted(queries, "right") - values.searchsorted(queries)


@np.errstate(over="ignore", invalid="ignore")
def _select_decimal_count(values: np.ndarray) -> int:
    """Return the decimal count that resolves the spread of `values`, or a lower one they have."""
    outlier_count = round(_OUTLIER_FRACTION * len(values))
    # Halving before subtracting avoids overflow.
    half_interdecile_range = values[len(values) * 9 // 10] / 2 - values[len(values) // 10] / 2
    half_range = values[-1 - outlier_count] / 2 - values[outlier_count] / 2
    if not (half_spread := half_interdecile_range or half_range):
        return 0
    max_decimals = get_decimal_count(max(2 * (half_spread / _RESOLUTION_DIVISOR), 1e-300))
    sample = values[:: len(values) // 1000 + 1]
    for decimals in range(min(max_decimals, 4)):
        if _is_close(sample, sample.round(decimals)).all():
            return decimals
    return max_decimals


def _is_close(values: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """Compare integers exactly, and fractions to the precision of float32."""
    return np.abs(rounded - values) <= 1e-7 * np.abs(values) * (rounded % 1 != 0)


def _round_to_decimals(values: np.ndarray, decimals: np.ndarray | int) -> np.ndarray:
    """Round like `np.round`, but accept an array of `decimals`."""
    scale = 10.0 ** np.abs(decimals)
    with np.errstate(over="ignore", invalid="ignore"):
        fractional, integral = np.rint(values * scale) / scale, np.rint(values / scale) * scale
    return np.where(decimals > 0, fractional, integral)
