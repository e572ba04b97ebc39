"""Sparse oblique splits, and the search for the best split of a tree node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from plc.short_rules.rows import (
    WeightedRows,
    compute_information_gain,
    compute_log_likelihood,
    compute_log_probabilities,
)
from plc.short_rules.terms import FeatureInfo, ForwardSelector, Term

_MAX_SEARCH_ROWS, _MAX_SEARCH_ELEMENTS = 6000, 3_000_000
_BIN_COUNT, _AXIS_ALIGNED_CANDIDATE_COUNT = 32, 2
# Quantiles for the coarse threshold search. They are denser at the ends, where a rare class may be.
_COARSE_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, 121))) / 2
_MAX_PRINCIPAL_COMPONENTS, _MAX_ONE_VS_REST_CLASSES = 2, 3
# The penalty for each term of a new split, as a fraction of its gain.
_TERM_PENALTY = 0.02
# The sigmoid slope in each refinement iteration. A larger one focuses on the rows near the plane.
_SIGMOID_SLOPES = (2.0, 4.0, 8.0, 16.0)


class ObliqueSplit(NamedTuple):
    """A row is above the split if the sum of coefficient x term exceeds `threshold`."""

    terms: list[Term]
    coefficients: np.ndarray
    threshold: float = 0.0
    gain: float = -np.inf  # in nats, under the objective of the search that produced the split

    @classmethod
    def from_feature(cls, feature: int, sign: float = 1) -> "ObliqueSplit":
        """Create an axis-aligned split."""
        return cls([np.array([feature])], np.array([sign], float))

    def project_rows(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([x[:, term].sum(1) for term in self.terms]) @ self.coefficients

    def is_above(self, x: np.ndarray) -> np.ndarray:
        return self.project_rows(x) > self.threshold


class SplitFinder(NamedTuple):
    """Finds and refines splits that have at most `max_terms` terms."""

    feature_info: FeatureInfo
    max_terms: int
    term_cost: float  # per term in refinement, as a fraction of the attainable gain
    category_cost: float  # in nats, for each category after the first in a new split's term
    min_leaf_weight: float  # on each side of a split
    rng: np.random.Generator

    def find_split(self, rows: WeightedRows) -> ObliqueSplit | None:
        """Search for the split with the largest information gain. Return None if none has any."""
        if len(rows.x) < 2 or rows.weights.sum() < 2 * self.min_leaf_weight:
            return None
        sample = self._subsample_rows(rows)
        features = self._select_axis_aligned_features(sample)
        directions = [ObliqueSplit.from_feature(feature) for feature in features]
        selector = ForwardSelector(sample.x, sample.weights, sample.targets, self.feature_info)
        for response in _iter_responses(sample):
            directions += self._select_directions(selector, response)
        candidates = [self._maximize_information_gain(split, sample) for split in directions]
        candidates = [split for split in candidates if split.gain > 0]
        if not candidates:
            return None
        best = max(
            candidates, key=lambda split: split.gain * (1 - _TERM_PENALTY) ** len(split.terms)
        )
        log_below, log_above = compute_log_probabilities(_sum_weights_by_side(best, rows))
        best = self.refine_split(best, rows, rows.targets @ (log_above - log_below))
        gain = float(compute_information_gain(_sum_weights_by_side(best, rows)))
        cost = self.category_cost * sum(len(term) - 1 for term in best.terms)
        return best._replace(gain=gain - cost)

    def refine_split(
        self, split: ObliqueSplit, rows: WeightedRows, advantages: np.ndarray
    ) -> ObliqueSplit:
        """Refit `split` and reselect its terms, to maximize the advantage of the rows above it.

        `advantages` is each row's reward above the split minus its reward below. Each iteration is
        one reweighted least squares step of a logistic regression on the sign of the advantage.
        """
        costs, prefers_above = rows.weights * np.abs(advantages), advantages > 0
        best = self._maximize_advantage(split, rows, advantages)
        attainable_gain = min(costs[prefers_above].sum(), costs[~prefers_above].sum())
        if not attainable_gain or best.gain == -np.inf:
            return split

        def fit_threshold(direction: ObliqueSplit) -> ObliqueSplit:
            return self._maximize_advantage(direction, rows, advantages)

        def penalize_gain(candidate: ObliqueSplit) -> float:
            return candidate.gain - self.term_cost * attainable_gain * len(candidate.terms)

        side_targets = np.column_stack([~prefers_above, prefers_above]).astype(np.float32)
        sample = self._subsample_rows(WeightedRows(rows.x, side_targets, costs + np.float32(1e-9)))
        axis_aligned = (
            ObliqueSplit.from_feature(feature, sign)
            for feature in self._select_axis_aligned_features(sample)
            for sign in (1, -1)
        )
        current = best = max([best, *map(fit_threshold, axis_aligned)], key=penalize_gain)
        for slope in _SIGMOID_SLOPES:
            response, weights = _linearize_logistic_loss(current, sample, slope)
            selector = ForwardSelector(sample.x, weights, response[:, None], self.feature_info)
            candidates = map(fit_threshold, self._select_directions(selector, response))
            feasible = (candidate for candidate in candidates if candidate.gain > -np.inf)
            current = max(feasible, key=penalize_gain, default=current)
            best = max(best, current, key=penalize_gain)
        return best

    def _subsample_rows(self, rows: WeightedRows) -> WeightedRows:
        max_rows = min(_MAX_SEARCH_ROWS, _MAX_SEARCH_ELEMENTS // rows.x.shape[1] + 100)
        return rows.subsample_rows(max_rows, self.rng)

    def _select_directions(
        self, selector: ForwardSelector, response: np.ndarray
    ) -> list[ObliqueSplit]:
        """Return the regressions of `response` on 1 to `max_terms` terms, without thresholds."""
        fits = selector.select_terms(response, self.max_terms)
        return [ObliqueSplit(terms, coefficients) for terms, coefficients in fits]

    def _select_axis_aligned_features(self, rows: WeightedRows) -> np.ndarray:
        """Return the numeric features with the largest gain from a single threshold.

        Unlike a regression, this histogram search also finds non-monotonic effects.
        """
        features = np.flatnonzero(self.feature_info.is_numeric)
        if not len(features):
            return features
        x, quantiles = rows.x[:, features], np.arange(1, _BIN_COUNT) / _BIN_COUNT
        bin_edges = np.quantile(x[:: len(x) // 500 + 1], quantiles, axis=0).T
        bins = np.column_stack(
            [edges.searchsorted(values) for edges, values in zip(bin_edges, x.T, strict=True)]
        )
        flat_bins = (bins + _BIN_COUNT * np.arange(len(features))).ravel()
        row_pointers = np.arange(0, flat_bins.size + 1, len(features))
        shape = len(x), _BIN_COUNT * len(features)
        one_hot_bins = sparse.csr_array((np.ones(flat_bins.size), flat_bins, row_pointers), shape)
        histograms = one_hot_bins.T @ (rows.targets * rows.weights[:, None])
        sums_below = histograms.reshape(len(features), _BIN_COUNT, -1).cumsum(1)
        sums_above = sums_below[:, -1:] - sums_below
        log_likelihoods = compute_log_likelihood(sums_below) + compute_log_likelihood(sums_above)
        return features[np.argsort(-log_likelihoods.max(1))[:_AXIS_ALIGNED_CANDIDATE_COUNT]]

    def _find_candidate_thresholds(
        self, split: ObliqueSplit, rows: WeightedRows
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (order, positions, thresholds) for the direction of `split`.

        `order` sorts the rows by projection. `thresholds[i]` follows the sorted row `positions[i]`.
        """
        projections = split.project_rows(rows.x)
        order = projections.argsort()
        projections, weight_below = projections[order], rows.weights[order].cumsum(dtype=float)
        weight_above = weight_below[-1] - weight_below
        is_allowed = (weight_below >= self.min_leaf_weight) & (weight_above >= self.min_leaf_weight)
        is_distinct = np.diff(projections) > 1e-5 * (np.abs(projections[1:]) + projections.std())
        positions = np.flatnonzero(is_allowed[:-1] & is_distinct)
        return order, positions, projections[positions] / 2 + projections[positions + 1] / 2

    def _maximize_information_gain(self, split: ObliqueSplit, rows: WeightedRows) -> ObliqueSplit:
        """Set the threshold by a coarse search, then an exhaustive one around its maximum."""
        order, positions, thresholds = self._find_candidate_thresholds(split, rows)
        if not len(positions):
            return split
        cumulative_sums = (rows.targets * rows.weights[:, None])[order].cumsum(0, dtype=float)

        def compute_gains(indices: np.ndarray) -> np.ndarray:
            sums_below, totals = cumulative_sums[positions[indices]], cumulative_sums[-1]
            return (
                compute_log_likelihood(sums_below)
                + compute_log_likelihood(totals - sums_below)
                - compute_log_likelihood(totals)
            )

        coarse_indices = np.unique(np.rint(_COARSE_QUANTILES * (len(positions) - 1)).astype(int))
        neighbors = compute_gains(coarse_indices).argmax() + np.array([-1, 1])
        first, last = coarse_indices[neighbors.clip(0, len(coarse_indices) - 1)]
        gains = compute_gains(np.arange(first, last + 1))
        threshold = float(thresholds[first + gains.argmax()])
        return split._replace(threshold=threshold, gain=float(gains.max()))

    def _maximize_advantage(
        self, split: ObliqueSplit, rows: WeightedRows, advantages: np.ndarray
    ) -> ObliqueSplit:
        """Set the threshold that maximizes the weighted sum of `advantages` above it."""
        order, positions, thresholds = self._find_candidate_thresholds(split, rows)
        if not len(positions):
            return split._replace(gain=-np.inf)
        advantage_below = (advantages * rows.weights)[order].cumsum(dtype=float)
        best_index = int(advantage_below[positions].argmin())
        gain = advantage_below[-1] - advantage_below[positions[best_index]]
        return split._replace(threshold=float(thresholds[best_index]), gain=gain)


def _sum_weights_by_side(split: ObliqueSplit, rows: WeightedRows) -> np.ndarray:
    """Return the (2, classes) class weight sums below and above `split`."""
    return rows.sum_class_weights(split.is_above(rows.x).astype(int), 2)


def _linearize_logistic_loss(
    split: ObliqueSplit, rows: WeightedRows, slope: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the working response and weights of a reweighted least squares step from `split`."""
    logits = split.project_rows(rows.x) - split.threshold
    logits *= slope / (1.25 * np.abs(logits - np.median(logits)).mean() + 1e-9)
    probabilities = expit(logits)
    variances = probabilities * (1 - probabilities) + 0.002
    response = logits + ((rows.targets[:, 1] - probabilities) / variances).clip(-6, 6)
    weights = rows.weights * variances
    return response, (weights / weights.mean()).astype(np.float32)


def _iter_responses(rows: WeightedRows) -> Iterator[np.ndarray]:
    """Yield regression targets whose linear fits are candidate directions for a split.

    They are the leading principal components of the class probabilities, then the one-vs-rest
    log-odds of the most frequent classes.
    """
    targets, weights = rows.targets, rows.weights / rows.weights.sum()
    priors = weights @ targets
    standardized = (targets - priors) / np.sqrt(priors + 1e-3)
    components = np.linalg.eigh((standardized.T * weights) @ standardized)[1].T[::-1]
    for component in components[: min(_MAX_PRINCIPAL_COMPONENTS, len(priors) - 1)]:
        yield standardized @ component
    for label in np.argsort(-priors)[: _MAX_ONE_VS_REST_CLASSES if len(priors) > 2 else 1]:
        yield np.log(targets[:, label] + 0.02) - np.log(1.02 - targets[:, label])
