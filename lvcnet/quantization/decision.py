"""Thresholds, costs and confidence in integer arithmetic."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from lvcnet.quantization.head import MAX_LINEAR_PENALTY

ONE = 2**15  # the weight of the best class, and a confidence of 100%
_MAX_GAP = 2 * MAX_LINEAR_PENALTY - 1


@dataclass(frozen=True)
class IntegerDecision:
    """A decision rule on gaps: each class's penalty minus the lowest one.

    A class's weight is `ONE * exp(-gap * gap_step)`, computed as a product with one of `decays`
    for each set bit of the gap. Its probability is its fraction of the total weight.
    """

    gap_step: float  # the calibrated logit of one penalty unit
    decays: np.ndarray
    # For two classes: class 1 is predicted if `penalties[0] - penalties[1]` is at least this.
    min_margin: int | None
    costs: np.ndarray | None  # for more classes, [true class][predicted class]
    max_total_weight: int | None  # of a row that is confident enough for `target_error`

    @classmethod
    def from_rule(
        cls,
        gap_step: float,
        costs: list[list[float]] | None,
        threshold: float | None,
        positive_class: int,
        confidence_threshold: float | None,
    ) -> Self:
        """Convert the fields of a `DecisionRule`. Costs of two classes become a threshold."""
        exponents = gap_step * 2.0 ** np.arange(_MAX_GAP.bit_length())
        decays = np.rint(ONE * np.exp(-exponents.clip(max=100)))
        min_margin = integer_costs = max_total_weight = None
        if costs is not None:
            regrets = np.array(costs) - np.diag(costs)[:, None]
            if len(costs) == 2:  # a tie goes to class 0
                threshold, positive_class = regrets[1, 0] / regrets.sum(), 0
            else:  # at this scale, an expected cost is below 2^32
                max_cost = min(2**17 // len(costs) - 1, 2**16 - 1)
                integer_costs = np.ceil(regrets / regrets.max() * max_cost).astype(np.int64)
        if threshold is not None:
            with np.errstate(divide="ignore"):
                log_odds = np.log(threshold) - np.log1p(-threshold)
            margin = math.ceil(np.clip(log_odds / gap_step, -_MAX_GAP, _MAX_GAP))
            min_margin = margin if positive_class else 1 - margin
        if confidence_threshold is not None:
            max_total_weight = math.ceil(ONE / max(confidence_threshold, 2**-15)) - 1
        decays = decays[: max(np.count_nonzero(decays), 1)].astype(np.int64)
        return cls(gap_step, decays, min_margin, integer_costs, max_total_weight)

    @property
    def is_argmax(self) -> bool:
        return self.min_margin is None and self.costs is None

    def recover_gaps(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the gaps from which `probabilities` were computed."""
        with np.errstate(divide="ignore"):
            log_ratios = np.log(probabilities.max(1, keepdims=True)) - np.log(probabilities)
        return np.rint(log_ratios / self.gap_step).clip(max=_MAX_GAP).astype(np.int64)

    def compute_weights(self, gaps: np.ndarray) -> np.ndarray:
        weights = np.where(gaps >> len(self.decays), 0, ONE)
        for bit, decay in enumerate(self.decays):
            weights = np.where(gaps >> bit & 1, (weights * decay + ONE // 2) // ONE, weights)
        return weights

    def decide_classes(self, probabilities: np.ndarray) -> np.ndarray:
        if self.costs is not None:
            return (self.compute_weights(self.recover_gaps(probabilities)) @ self.costs).argmin(1)
        if self.min_margin is None:
            return probabilities.argmax(1)
        gaps = self.recover_gaps(probabilities)
        return (gaps[:, 0] - gaps[:, 1] >= self.min_margin).astype(np.int64)

    def find_unconfident_rows(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the mask of the rows whose confidence is too low for `target_error`."""
        total_weights = self.compute_weights(self.recover_gaps(probabilities)).sum(1)
        return total_weights > self.max_total_weight
