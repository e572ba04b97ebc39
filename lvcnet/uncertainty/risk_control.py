"""Selective risk control: the confidence threshold that bounds the error rate of accepted rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd

from lvcnet.errors import check_parameter
from lvcnet.uncertainty.holdout import HoldoutPredictions
from lvcnet.uncertainty.intervals import (
    compute_clopper_pearson_interval,
    compute_effective_sample_size,
)

# The candidate fractions of accepted rows. To allow for multiple comparisons, each candidate's
# bound has a failure probability of 2.5%, which is below the documented overall 10%.
_COVERAGE_GRID = np.linspace(0.05, 1, 96)


@dataclass(frozen=True)
class SelectiveRiskBound:
    """Rows with a confidence above `thresholds[i]` have an error rate of at most `errors[i]`."""

    thresholds: np.ndarray = field(default_factory=lambda: np.zeros(0))
    errors: np.ndarray = field(default_factory=lambda: np.zeros(0))
    n_rows: int = 0  # the count of held-out rows that the bound was fitted on

    @classmethod
    def fit(
        cls, folds: Sequence[HoldoutPredictions], final_confidences: Sequence[np.ndarray]
    ) -> Self:
        """Fit on `folds`, each of which was predicted by a model that did not train on its rows.

        `final_confidences` are the final model's confidences on the rows of each fold. They replace
        the fold model's confidences by rank, because models differ more in their confidence scale
        than in the accuracy of their most confident rows.
        """
        rank_matched = [
            np.sort(fold_confidences)[fold.probabilities.max(1).argsort(kind="stable").argsort()]
            for fold, fold_confidences in zip(folds, final_confidences, strict=True)
        ]
        holdout, confidences = HoldoutPredictions.concatenate(folds), np.concatenate(rank_matched)
        order = np.argsort(-confidences, kind="stable")
        confidences, weights = confidences[order], holdout.weights[order]
        is_error = (holdout.probabilities.argmax(1) != holdout.y)[order]
        groups = None if holdout.groups is None else pd.factorize(holdout.groups[order])[0]
        # Rows with equal confidence are accepted together, so each count is extended over ties.
        grid_counts = np.ceil(_COVERAGE_GRID * len(order)).astype(int).clip(1, len(order))
        cutoffs = confidences[grid_counts - 1]
        counts = np.unique(np.searchsorted(-confidences, -cutoffs, side="right"))
        error_rates = (weights * is_error).cumsum()[counts - 1] / weights.cumsum()[counts - 1]
        sample_sizes = [
            compute_effective_sample_size(weights[:n], None if groups is None else groups[:n])
            for n in counts
        ]
        # A small set of rows can lack the rare, heavy rows that would dominate its error rate.
        max_sizes = weights.cumsum()[counts - 1] * weights.sum() / np.square(weights).sum()
        bounds = compute_clopper_pearson_interval(error_rates, np.fmin(sample_sizes, max_sizes))[1]
        # A threshold is dominated if a lower threshold has a smaller error bound.
        is_optimal = bounds <= np.minimum.accumulate(bounds[::-1])[::-1]
        thresholds = np.append(confidences, 0)[counts]
        return cls(thresholds[is_optimal], bounds[is_optimal], len(order))

    def transfer_to_model(self, probabilities: np.ndarray, new_probabilities: np.ndarray) -> Self:
        """Return the bound of an updated model, given both models' probabilities for some rows.

        No labels are used, so the rows may be training rows, and the bound is never tightened.
        Each threshold rises until the new model accepts no more rows than the old one. Each error
        rises by the loss that the old model's `probabilities` expect from the changed decisions.
        """
        confidences, new_confidences = probabilities.max(1), new_probabilities.max(1)
        is_accepted = confidences > self.thresholds[:, None]
        cutoffs = np.append(np.sort(new_confidences)[::-1], 0)[is_accepted.sum(1)]
        thresholds = np.maximum(self.thresholds, cutoffs)

        def compute_expected_errors(mask: np.ndarray, predictions: np.ndarray) -> np.ndarray:
            risks = 1 - probabilities[np.arange(len(predictions)), predictions]
            return mask @ risks / np.maximum(mask.sum(1), 1)

        old_errors = compute_expected_errors(is_accepted, probabilities.argmax(1))
        is_accepted = new_confidences > thresholds[:, None]
        new_errors = compute_expected_errors(is_accepted, new_probabilities.argmax(1))
        errors = np.minimum(self.errors + np.maximum(new_errors - old_errors, 0), 1)
        return replace(self, thresholds=thresholds, errors=errors)

    def get_threshold(self, target_error: float) -> float:
        """Return the confidence that a row must exceed, or 1 if `target_error` is infeasible."""
        return float(self.thresholds[self.errors <= target_error].min(initial=1))

    @property
    def lowest_error(self) -> float:
        """The lowest feasible target error, rounded up to a multiple of 0.001."""
        return math.ceil(1000 * self.errors[self.thresholds < 1].min(initial=1)) / 1000

    def describe_infeasible_target(self, target_error: float | None) -> str | None:
        """Return a warning message if no row can be accepted at `target_error`, or else None."""
        if target_error is None or self.get_threshold(target_error) < 1:
            return None
        prefix = f"target_error={target_error:g} is infeasible, so no row is accepted"
        if self.lowest_error >= 1:
            return f"{prefix}: there are too few held-out rows to bound the error rate"
        return (
            f"{prefix}: the lowest error bound from {self.n_rows:,} held-out rows is "
            f"{self.lowest_error:.1%}"
        )


def check_target_error(target_error: float | None) -> None:
    """Raise InputError unless `target_error` is None or strictly between 0 and 1."""
    is_valid = target_error is None or (isinstance(target_error, Real) and 0 < target_error < 1)
    check_parameter(is_valid, "target_error", "between 0 and 1, such as 0.02", target_error)
