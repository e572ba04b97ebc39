"""Indicators for the frequent values of a numeric column that differ from their neighbors."""

import numpy as np

from lvcnet.ops.features import FeatureTransform
from lvcnet.preprocessing.disclosure import find_shared_codes
from lvcnet.preprocessing.feature import Feature
from lvcnet.preprocessing.numeric import MAX_DISCRETE_VALUES, sample_rows

_POINT_MASS_SCALE = 3.0
_MIN_POINT_MASS_ROWS, _MIN_POINT_MASS_GAIN = 8, 6.0


def find_point_masses(
    values: np.ndarray, y: np.ndarray, sources: np.ndarray | None
) -> list[tuple[float, Feature]]:
    """Find frequent values whose class distribution differs from that of both neighbors.

    Such values are sentinels (0 for "not measured") or fixed prices. Each would take two narrow
    bins with opposite weights, which training finds for a few but not for dozens. Return a (gain,
    indicator) pair for each. The gain is the increase in log-likelihood from separating the value
    from its more similar neighbor.
    """
    rows = sample_rows(len(values))
    sample, y, sources = values[rows], y[rows], None if sources is None else sources[rows]
    unique_values, inverse, value_counts = np.unique(
        sample, return_inverse=True, return_counts=True
    )
    is_frequent, n_classes = value_counts >= _MIN_POINT_MASS_ROWS, y.max(initial=0) + 1
    if sources is not None:
        is_frequent &= find_shared_codes(inverse, len(unique_values), sources)
    if len(unique_values) <= MAX_DISCRETE_VALUES or is_frequent.sum() < 2:
        return []
    # Odd segments are the frequent values, and even segments are the runs of rare values between.
    segment_ids = (2 * np.cumsum(is_frequent) - is_frequent)[inverse]
    counts = np.zeros((2 * is_frequent.sum() + 1, n_classes))
    np.add.at(counts, (segment_ids, y), 1)
    padded, point_counts = np.pad(counts, ((1, 1), (0, 0))), counts[1::2]
    # A neighbor is the adjacent run of rare values together with the frequent value beyond it.
    left_counts, right_counts = counts[:-1:2] + padded[:-3:2], counts[2::2] + padded[4::2]
    gains = np.minimum(
        _compute_separation_gain(point_counts, left_counts),
        _compute_separation_gain(point_counts, right_counts),
    )
    gains = gains - n_classes  # corrects for the gain that is expected by chance
    offsets = _POINT_MASS_SCALE * value_counts[is_frequent] / len(sample)
    indicator = Feature(FeatureTransform.INDICATOR, 0.0, output_scale=_POINT_MASS_SCALE)
    return [
        (gain, indicator._replace(center=value, output_offset=offset))
        for gain, value, offset in zip(gains, unique_values[is_frequent], offsets, strict=True)
        if gain > _MIN_POINT_MASS_GAIN
    ]


def _compute_separation_gain(counts: np.ndarray, neighbor_counts: np.ndarray) -> np.ndarray:
    """Return the log-likelihood gain of separate over pooled counts, or inf without a neighbor."""
    separate = _compute_log_likelihood(counts) + _compute_log_likelihood(neighbor_counts)
    pooled = _compute_log_likelihood(counts + neighbor_counts)
    return np.where(neighbor_counts.any(1), separate - pooled, np.inf)


def _compute_log_likelihood(class_counts: np.ndarray) -> np.ndarray:
    """Return the maximum multinomial log-likelihood of each row of `class_counts`."""
    probabilities = class_counts / class_counts.sum(1, keepdims=True).clip(1)
    return (class_counts * np.log(probabilities.clip(1e-12))).sum(1)
