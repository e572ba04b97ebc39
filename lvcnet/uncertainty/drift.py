"""Detection of drifted columns by the population stability index (PSI)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lvcnet.model_selection.splits import Grouping
from lvcnet.parsing.quoting import quote_value
from lvcnet.parsing.rounding import round_to_resolution
from lvcnet.parsing.table import Column

_MIN_PSI = 0.25
# The probability that sampling noise is significant in any column of a batch.
_SIGNIFICANCE_LEVEL = 0.001
_MIN_ROWS = 20
_QUANTILE_COUNT = 10
# A quantile that fewer rows share is replaced by a round number that no row has.
_MIN_UNROUNDED_COUNT = 5
# Categories with fewer training rows share one bin with the unseen categories.
_MIN_CATEGORY_ROWS = 10
# Sampling noise grows with the bin count, so further categories are assigned to bins round-robin.
_MAX_CATEGORY_BINS = 50


@dataclass(frozen=True)
class DriftDetector:
    """A histogram of each column of the training data.

    A column has one bin for each edge, then one for its other values and one for missing values.
    """

    edge_counts: np.ndarray  # (columns,)
    bin_edges: np.ndarray  # concatenated: increasing inclusive upper bounds, or category codes
    bin_fractions: np.ndarray  # concatenated
    design_effects: np.ndarray  # (columns,) the rows that are equivalent to one independent row
    n_rows: int

    @classmethod
    def fit(cls, columns: Sequence[Column], cells: np.ndarray, grouping: Grouping) -> Self:
        """Compute the histograms of the (rows, columns) training `cells`."""
        # Groups without a description are duplicate rows, which independent sampling also yields.
        group_indices = grouping.get_group_ids() if grouping.description else None
        bin_edges, bin_fractions, design_effects = [], [], []
        for column, values in zip(columns, map(np.ascontiguousarray, cells.T), strict=True):
            is_category = column.kind == "category"
            edges = _find_frequent_codes(values) if is_category else _compute_decile_edges(values)
            bin_indices = _assign_bins(column, values, edges)
            bin_edges.append(edges)
            bin_fractions.append(np.bincount(bin_indices, minlength=len(edges) + 2) / len(cells))
            design_effects.append(_estimate_design_effect(bin_indices, group_indices))
        return cls(
            np.array(list(map(len, bin_edges)), np.int32),
            np.concatenate(bin_edges, dtype=float),
            np.concatenate(bin_fractions).astype(np.float16),
            np.array(design_effects, np.float16),
            len(cells),
        )

    def detect_drift(self, columns: Sequence[Column], cells: np.ndarray) -> dict[str, str]:
        """Map the name of each drifted column to a description of the change, with its PSI.

        Dates are expected to advance, so only their fraction of missing values is checked.
        """
        if len(cells) < _MIN_ROWS:
            return {}
        descriptions, max_p_value = {}, _SIGNIFICANCE_LEVEL / len(columns)
        for column, values, edges, fractions, design_effect in zip(
            columns,
            map(np.ascontiguousarray, cells.T),
            np.split(self.bin_edges, self.edge_counts.cumsum()[:-1]),
            np.split(self.bin_fractions.astype(float), (self.edge_counts + 2).cumsum()[:-1]),
            self.design_effects.tolist(),
            strict=True,
        ):
            current = np.bincount(_assign_bins(column, values, edges), minlength=len(fractions))
            counts = np.array([current, fractions * self.n_rows])
            if column.kind == "date":
                edges, counts = edges[:0], np.column_stack([counts[:, :-1].sum(1), counts[:, -1]])
            merged = _merge_category_bins(counts)
            # Missing values dilute the PSI of a sparse column, so it is also tested without them.
            for table, scope in (merged, ""), (merged[:, :-1], " without missing values"):
                psi = _compute_psi(table)
                if psi >= _MIN_PSI and _compute_p_value(table, design_effect) < max_p_value:
                    change = _describe_change(column, values, edges, counts)
                    descriptions[column.name] = f"{change} (PSI {psi:.2f}{scope})"
                    break
        return descriptions


def _find_frequent_codes(codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes[codes >= 0].astype(int))
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= _MIN_CATEGORY_ROWS)]


def _compute_decile_edges(values: np.ndarray) -> np.ndarray:
    """Return edges above the deciles, and below each value that is a tenth of `values` or more."""
    values = np.sort(values[~np.isnan(values)]).astype(float)
    if len(values) < _MIN_UNROUNDED_COUNT:
        return np.zeros(0)

    def compute_edge_above(value: float) -> float:
        start, stop = values.searchsorted(value), values.searchsorted(value, "right")
        half_gap = values[stop] / 2 - value / 2 if stop < len(values) else np.inf
        if stop - start >= _MIN_UNROUNDED_COUNT:
            # The offset keeps ties in their bin after a conversion to float32.
            return value + min(half_gap, 1e-7 * abs(value))
        if not 0 < half_gap / 2 < np.inf:
            return np.nan
        return round_to_resolution(value + half_gap, half_gap / 2)

    deciles = np.unique(values[np.arange(1, _QUANTILE_COUNT) * len(values) // _QUANTILE_COUNT])
    starts, stops = values.searchsorted(deciles), values.searchsorted(deciles, "right")
    min_tie_count = max(len(values) / _QUANTILE_COUNT, _MIN_UNROUNDED_COUNT)
    lower_values = [
        values[start - 1] if start else values[0] - 1
        for start in starts[stops - starts >= min_tie_count]
    ]
    edges = np.unique([compute_edge_above(value) for value in {*deciles, *lower_values}])
    return edges[np.isfinite(edges)]


def _assign_bins(column: Column, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bin index of each of `values`."""
    if column.kind == "category":
        # The last entry is for unseen categories, whose code is -1.
        bin_by_code = np.full(max(len(column.categories), len(edges)) + 1, len(edges))
        bin_by_code[edges.astype(int)] = np.arange(len(edges))
        bin_indices = bin_by_code[np.fmax(values, -1).astype(int)]
    else:
        bin_indices = (values > edges[:, None]).sum(0, np.uint8)
    bin_indices[np.isnan(values)] = len(edges) + 1
    return bin_indices


def _merge_category_bins(counts: np.ndarray) -> np.ndarray:
    """Limit the bins of the (2, bins) `counts`. The last two bins are unchanged."""
    if counts.shape[1] - 2 <= _MAX_CATEGORY_BINS:
        return counts
    bin_indices = np.arange(counts.shape[1] - 2) % _MAX_CATEGORY_BINS
    return np.array([np.append(np.bincount(bin_indices, row[:-2]), row[-2:]) for row in counts])


def _estimate_design_effect(bin_indices: np.ndarray, group_indices: np.ndarray | None) -> float:
    """Return the factor by which groups of similar rows inflate the variance of bin fractions.

    This is the first-order correction of Rao and Scott. It is 1 for independent rows.
    """
    if group_indices is None:
        return 1.0
    fractions = np.bincount(bin_indices) / len(bin_indices)
    pairs, counts = np.unique(group_indices * len(fractions) + bin_indices, return_counts=True)
    # The sum over groups and bins of (count - expected count)^2 / fraction.
    deviation = (counts**2 / fractions[pairs % len(fractions)]).sum()
    deviation -= (np.bincount(group_indices) ** 2).sum()
    degrees_of_freedom = max(int(np.count_nonzero(fractions)) - 1, 1)
    return max(float(deviation) / len(bin_indices) / degrees_of_freedom, 1.0)


def _compute_psi(counts: np.ndarray) -> float:
    """Return the sum of (p - q) ln(p / q) over the bins of the (2, bins) `counts`.

    An empty bin counts as half a row, but at most as the other sample's fraction.
    """
    totals = counts.sum(1, keepdims=True)
    if not totals.all():
        return 0.0
    fractions = counts[:, counts.any(0)] / totals
    p, q = np.where(fractions > 0, fractions, np.minimum(0.5 / totals, fractions[::-1]))
    return float((p - q) @ np.log(p / q))


def _compute_p_value(counts: np.ndarray, design_effect: float) -> float:
    """Run the G-test of whether both rows of the (2, bins) `counts` have one distribution."""
    from scipy.special import chdtrc, rel_entr

    # Each sample keeps _MIN_ROWS effective rows, so that a few large groups cannot hide all drift.
    divisors = (counts.sum(1, keepdims=True) / _MIN_ROWS).clip(1, design_effect)
    observed = counts[:, counts.any(0)] / divisors
    expected = np.outer(observed.sum(1), observed.sum(0)) / observed.sum()
    return float(chdtrc(observed.shape[1] - 1, 2 * rel_entr(observed, expected).sum()))


def _describe_change(
    column: Column, values: np.ndarray, edges: np.ndarray, counts: np.ndarray
) -> str:
    """Describe the largest difference between the current and training rows of `counts`."""
    fractions = counts / counts.sum(1, keepdims=True)
    missing_change = _format_fraction_change("missing", *fractions[:, -1])
    if not (counts[:, :-1].any(1).all() and len(edges)):
        return missing_change
    nonmissing_counts = counts[:, :-1].sum(1)
    missing_psi = _compute_psi(np.column_stack([nonmissing_counts, counts[:, -1]]))
    if missing_psi >= min(_MIN_PSI, _compute_psi(counts[:, :-1])):
        return missing_change
    fractions = counts[:, :-1] / nonmissing_counts[:, None]
    if column.kind == "category":
        index = np.ptp(fractions, axis=0).argmax()
        name = quote_value(column.categories[int(edges[index])]) if index < len(edges) else None
        return _format_fraction_change(name or "rare or unseen categories", *fractions[:, index])
    cumulative = fractions[:, :-1].cumsum(1)
    shifts = np.ptp(cumulative, axis=0)
    index = shifts.argmax()
    median_index = (cumulative[1] > 0.499).argmax()  # the stored fractions are float16
    median = _format_value(np.nanmedian(values))
    reference_median = _format_value(edges[median_index])
    if shifts[median_index] > shifts[index] / 2 and median != reference_median:
        return f"its median is {median}, against {reference_median} in training"
    predicate = f"at most {_format_value(edges[index])}"
    return _format_fraction_change(predicate, *cumulative[:, index])


def _format_fraction_change(predicate: str, current: float, reference: float) -> str:
    return f"{current:.0%} of its values are {predicate}, against {reference:.0%} in training"


def _format_value(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
