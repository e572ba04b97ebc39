"""Features of a numeric or date column."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse

from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.rounding import round_to_resolution
from lvcnet.parsing.table import Column
from lvcnet.preprocessing.disclosure import round_unshared_values
from lvcnet.preprocessing.feature import (
    HARD_CLIP_LIMIT,
    Feature,
    make_linear_feature,
    make_lookup_features,
)
from lvcnet.preprocessing.target_encoding import Labels, TargetEncoding, one_hot_bins

# range: min-max scaled to [-1, 1], as in the paper.
# linear: standardized, so that hyperplanes can be expressed in the original units.
# compact: standardized and soft-clipped, for a network that has its own piecewise-linear bins.
# soft: the same, with one more feature for each piecewise-linear bin.
# hard: like soft, but hard-clipped, which needs no table in integer arithmetic.
# plain: standardized, without clipping or target encoding, so that rules are easy to interpret.
Scaling = Literal["range", "linear", "compact", "soft", "hard", "plain"]

_SOFT_CLIP_LIMIT = 6.0  # in standard deviations
_MAX_SINE = 1 - 1e-5  # the inverse of the soft clip is infinite at 1
_UNCLIPPED_LIMIT = 2.0**20
_MAX_SAMPLE_SIZE = 100_000
# A column with this few unique values is rounded for privacy, and gets no point mass or lookup.
MAX_DISCRETE_VALUES = 16

_PERIODS_IN_DAYS = (1.0, 7.0, 365.2425)
_DATE_BIN_COUNT, _MIN_DATE_ENCODING_ROWS = 1024, 500
# In date bins. The coarse bandwidths have the resolution that the piecewise-linear bins provide.
_FINE_BANDWIDTHS, _COARSE_BANDWIDTHS = (1.0, 2.0, 4.0, 8.0), (16.0, 48.0)
_MIN_DATE_ENCODING_GAIN = 20.0


def fit_numeric_features(
    column: Column,
    values: np.ndarray,
    sources: np.ndarray | None,
    scaling: Scaling,
    is_incremental: bool,
) -> list[Feature]:
    """Fit the features that do not use labels. `values` must exclude missing values."""
    if len(values) > _MAX_SAMPLE_SIZE:
        rows = np.append(sample_rows(len(values)), [values.argmin(), values.argmax()])
        rows = np.unique(rows)
        values, sources = values[rows], None if sources is None else sources[rows]
    unique_count = len(np.unique(values))
    # The center and scale of a column with few distinct values can determine those values.
    if unique_count <= MAX_DISCRETE_VALUES and scaling != "range":
        values = round_unshared_values(values, sources)
    features = list(_generate_features(column, values, unique_count, scaling))
    if is_incremental and not features and len(values):  # a constant may vary in later batches
        return [make_linear_feature(values[0], max(abs(values[0]), 1.0), HARD_CLIP_LIMIT)]
    return features


def make_special_indicators(
    column: Column, values: np.ndarray, is_incremental: bool
) -> list[Feature]:
    """Create an indicator for each special value in `values`, or for all if batches follow."""
    codes = column.special_values if column.kind == "number" else []
    fractions = [np.isin(values, [code, float(np.float32(code))]).mean() for code in codes]
    return [
        Feature(FeatureTransform.INDICATOR, code, output_offset=fraction)
        for code, fraction in zip(codes, fractions, strict=True)
        if fraction or is_incremental
    ]


def fit_date_target_encoding(
    values: np.ndarray, labels: Labels, n_counted_rows: int
) -> tuple[float, list[Feature]] | None:
    """Target-encode a date column whose class distribution varies faster than its ramps can.

    An example is the days with bad weather in a year of flights. Return the log-likelihood gain
    over a coarse encoding and the lookup features, or None if the gain is too small.
    """
    sample = values[: labels.n_train][:: labels.n_train // _MAX_SAMPLE_SIZE + 1]
    sample = sample[~np.isnan(sample)]
    if len(sample) < _MIN_DATE_ENCODING_ROWS or len(np.unique(sample)) <= MAX_DISCRETE_VALUES:
        return None
    low, high = np.quantile(sample, [0.002, 0.998])
    if not 1e-100 < high - low < 1e100:
        return None
    resolution = (high - low) / _DATE_BIN_COUNT
    low, high = round_to_resolution(low, resolution), round_to_resolution(high, resolution)
    slope, binning = (_DATE_BIN_COUNT - 1) / (high - low), partial(_bin_dates, low, high)
    fine = TargetEncoding.fit(binning, values, labels, _FINE_BANDWIDTHS)
    coarse = TargetEncoding.fit(binning, values, labels, _COARSE_BANDWIDTHS)
    gain = fine.log_likelihood_gain - max(coarse.log_likelihood_gain, 0)
    if gain > _MIN_DATE_ENCODING_GAIN:
        return gain, make_lookup_features(fine, low, slope, n_counted_rows)
    return None


def make_ramp_feature(base: Feature, lower: float, upper: float) -> Feature:
    """Create the ramp between the outputs `lower` and `upper` of the soft-clip feature `base`.

    Like `ops.Ramps`, it rises by 1, and is 0 at the column's mean.
    """
    sines = np.clip(np.array([lower, upper], float) / base.output_scale, -_MAX_SINE, _MAX_SINE)
    start, stop = np.tan(np.arcsin(sines)) / base.slope
    midpoint, half_width = start / 2 + stop / 2, stop / 2 - start / 2
    offset = 0.5 * float(np.clip(-midpoint / half_width, -1, 1))
    return Feature(FeatureTransform.HARD_CLIP, base.center + midpoint, 1 / half_width, 0.5, offset)


def harden_clip(feature: Feature) -> Feature:
    """Replace a soft clip by the hard clip with the same slope and limits."""
    is_soft = feature.transform == FeatureTransform.SOFT_CLIP
    return feature._replace(transform=FeatureTransform.HARD_CLIP) if is_soft else feature


def sample_rows(n_rows: int) -> np.ndarray:
    """Return at most `_MAX_SAMPLE_SIZE` row indices. They are random, as a table may be sorted."""
    if n_rows <= _MAX_SAMPLE_SIZE:
        return np.arange(n_rows)
    return np.random.default_rng(0).choice(n_rows, _MAX_SAMPLE_SIZE, replace=False, shuffle=False)


def _bin_dates(low: float, high: float, values: np.ndarray) -> sparse.csr_array:
    slope = (_DATE_BIN_COUNT - 1) / (high - low)
    return one_hot_bins(((values.clip(low, high) - low) * slope).round(), _DATE_BIN_COUNT)


def _generate_features(
    column: Column, values: np.ndarray, unique_count: int, scaling: Scaling
) -> Iterator[Feature]:
    if not len(values):
        return
    low, high = values.min(), values.max()
    if low == high:
        return
    if scaling == "range":
        yield make_linear_feature(low / 2 + high / 2, high / 2 - low / 2, _UNCLIPPED_LIMIT)
        return
    if unique_count == 2 and scaling == "plain":
        majority_value = np.quantile(values, 0.5, method="lower")
        yield make_linear_feature(majority_value, high - low, _UNCLIPPED_LIMIT)
        return
    if unique_count == 2:
        yield make_linear_feature(values.mean(), high - low, HARD_CLIP_LIMIT)
        return

    median = np.median(values)
    non_median_values = values[values != median]
    median_deviation = np.median(np.abs(non_median_values - median))
    # An outlier, such as a typo or 999999 for "unknown", must not determine the scale.
    winsorized = np.clip((values - median) / median_deviation, -50, 50)
    mean, std = median + median_deviation * winsorized.mean(), median_deviation * winsorized.std()
    if scaling == "plain":  # a missing value is imputed as the center, so use a round number
        yield make_linear_feature(_round_center(column, median, std), std, _UNCLIPPED_LIMIT)
        return
    if scaling == "linear":
        yield make_linear_feature(mean, std, HARD_CLIP_LIMIT)
        return
    yield Feature(FeatureTransform.SOFT_CLIP, mean, 1 / (_SOFT_CLIP_LIMIT * std), _SOFT_CLIP_LIMIT)
    if column.kind == "date":
        for period in _PERIODS_IN_DAYS:
            if high - low > 2 * period and np.ptp(values % period) > 0:
                for phase in (0, period / 4):
                    yield Feature(FeatureTransform.SINE, phase, 2 * math.pi / period, 0.7)


def _round_center(column: Column, median: float, std: float) -> float:
    """Round a number relative to `std`, and a date or a time, in days, to a day or a minute."""
    if column.kind == "number" and not column.clock:
        return round_to_resolution(median, std / 10)
    units_per_day = 1 if std > 10 else 24 * 60
    return round(median * units_per_day) / units_per_day
