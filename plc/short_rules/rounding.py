"""Conversion between splits in feature units and planes with round numbers in input units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lvcnet.parsing.rounding import get_decimal_count
from lvcnet.parsing.units import SECONDS_PER_DAY
from lvcnet.preprocessing.encoder import Encoder
from plc.scale import FeatureScale
from plc.short_rules.splits import ObliqueSplit
from plc.short_rules.terms import FeatureInfo
from plc.short_rules.tree import Tree

_SIGNIFICANT_DIGITS = 2
# The rows that rounding a threshold may move across it, as a fraction of the smaller side.
_MAX_MOVED_FRACTION = 0.01
# Relative to the magnitude of a plane's terms. A row this close is on the plane, despite float32.
_TIE_TOLERANCE = 1e-6


class RoundedPlane(NamedTuple):
    """A plane as it is printed.

    A term is a numeric column in input units, or a set of indicators that is 1 if any of them is.
    """

    terms: list[list[int]]  # the feature indices of each term
    coefficients: list[float]  # the first is 1
    threshold: float

    def to_split(self, scale: FeatureScale) -> ObliqueSplit:
        """Convert to feature units, with a maximum absolute coefficient of 1 and ties below."""
        terms = [np.array(term) for term in self.terms]
        weights = np.array(self.coefficients) / [scale.factors[term[0]] for term in terms]
        threshold = self.threshold - weights @ [scale.offsets[term].sum() for term in terms]
        max_weight = np.abs(weights).max()
        margin = _TIE_TOLERANCE * (len(terms) + abs(threshold) / max_weight)
        return ObliqueSplit(terms, weights / max_weight, threshold / max_weight + margin)


def round_splits(tree: Tree, x: np.ndarray, encoder: Encoder) -> tuple[Tree, list[RoundedPlane]]:
    """Round each split, approximately preserving how many of its rows in `x` are on each side."""
    scale, feature_info = FeatureScale.from_encoder(encoder), FeatureInfo.from_encoder(encoder)
    codes, planes = tree.codes.copy(), []
    is_on_path = tree.codes[tree.find_rules(tree.evaluate_splits(x))] != 0
    for index, split in enumerate(tree.splits):
        node_x = x[is_on_path[:, index]] if is_on_path[:, index].any() else x
        term_stds = np.array([node_x[:, term].sum(1).std() for term in split.terms])
        order = np.argsort(-np.abs(split.coefficients) * (term_stds + 1e-9))
        terms = [split.terms[term_index] for term_index in order]
        exact = split.coefficients[order] * [scale.factors[term[0]] for term in terms]
        rounded = [float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in exact / exact[0]]
        plane = RoundedPlane(
            [sorted(term.tolist()) for term, value in zip(terms, rounded, strict=True) if value],
            [value for value in rounded if value],
            threshold=0.0,
        )
        # Dividing by a negative first coefficient swaps the two sides.
        n_below = int(np.count_nonzero(split.is_above(node_x) == (exact[0] < 0)))
        codes[:, index] *= 1 if exact[0] > 0 else -1
        threshold = _find_round_threshold(plane, node_x, n_below, scale, feature_info)
        planes.append(plane._replace(threshold=threshold))
    return Tree([plane.to_split(scale) for plane in planes], codes), planes


def _find_round_threshold(
    plane: RoundedPlane, x: np.ndarray, n_below: int, scale: FeatureScale, feature_info: FeatureInfo
) -> float:
    """Return the threshold with the fewest digits that has about `n_below` rows at or below it."""
    first_feature = plane.terms[0][0]
    if len(plane.terms) == 1 and not feature_info.is_numeric[first_feature]:
        return 0.5
    term_values = [
        (x[:, term].astype(float) + scale.offsets[term]).sum(1) / scale.factors[term[0]]
        for term in plane.terms
    ]
    sums = np.sort(np.array(plane.coefficients) @ term_values)
    max_weight = max(
        abs(coefficient) / scale.factors[term[0]]
        for term, coefficient in zip(plane.terms, plane.coefficients, strict=True)
    )
    tolerance = 4 * _TIE_TOLERANCE * max_weight
    if 0 < n_below < len(x):  # equal sums must stay on the same side
        n_below = int(sums.searchsorted(sums[n_below - 1] + tolerance))
    padded_sums = np.r_[sums[0] - 1e3 * tolerance, sums, sums[-1] + 1e3 * tolerance]
    max_moved = int(_MAX_MOVED_FRACTION * min(n_below, len(x) - n_below))
    low = padded_sums[max(n_below - max_moved, 0)]
    high = padded_sums[min(n_below + max_moved + 1, len(x) + 1)]
    midpoint, width = padded_sums[n_below : n_below + 2].mean(), max(high - low, tolerance)
    is_temporal = feature_info.is_temporal[first_feature]
    for candidate in _iter_round_numbers(midpoint, width, is_temporal=is_temporal):
        # Whether a sum of several terms equals the threshold would depend on the summation order.
        has_tie = len(plane.terms) > 1 and np.abs(sums - candidate).min() < tolerance
        if low - tolerance <= candidate < high - tolerance and not has_tie:
            break
    return candidate


def _iter_round_numbers(value: float, width: float, *, is_temporal: bool) -> Iterator[float]:
    """Yield roundings of `value` in both directions, with increasing precision.

    The last is finer than `width`. A temporal value is rounded to days, hours, minutes and seconds.
    """
    if is_temporal:
        for seconds_per_unit in SECONDS_PER_DAY, 3600, 60, 1:
            units_per_day = SECONDS_PER_DAY / seconds_per_unit
            yield float(np.rint(value * units_per_day) / units_per_day)
        return
    min_decimals = get_decimal_count(max(abs(value), width)) - 1
    for decimals in range(min_decimals, get_decimal_count(width) + 3):
        nearest = round(float(value), decimals)
        yield nearest + 0.0  # adding 0.0 converts -0.0 to 0.0
        yield round(nearest + float(np.sign(value - nearest)) * 10.0**-decimals, decimals) + 0.0
