"""The integer map from feature levels to class penalties, for centroid and piecewise heads."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np

type HeadKind = Literal["centroid", "region", "rule"]

LOG_FRACTION_BITS = 10
OUTPUT_SHIFT = 11
UNREACHABLE_DISTANCE = 2**31 - 1  # of a class without prototypes
MAX_LINEAR_PENALTY = 2**21  # float32 represents a quarter of any smaller one exactly
# In penalty units. It separates the nearest class from those whose logarithm rounds to the same.
TIE_PENALTY = 0.25


@dataclass(frozen=True)
class IntegerHead:
    """A layer of units, and prototypes with a distance to its output `z`. Arrays are int64.

    A unit computes `t = ((weights @ levels + bias) >> shift) * multiplier >> OUTPUT_SHIFT`.
    The first `tanh_count` units then look up `tanh_table`, and the others clip to `limit`.

    The distance to a centroid is `sum((z - prototype)^2)`, and to a region
    `sum(max(-prototype * z, 0))`. To a rule, it is the number of violated signs.
    """

    kind: HeadKind
    weights: np.ndarray  # (units, features), from -127 to 127
    biases: np.ndarray
    shifts: np.ndarray
    multipliers: np.ndarray
    tanh_count: int
    tanh_table: np.ndarray  # for t >= 0. A negative t has the negated entry of `-1 - t`.
    limit: int
    prototypes: np.ndarray  # (prototypes, units), from -127 to 127, sorted by class
    class_sizes: np.ndarray  # the number of prototypes of each class
    # For centroids, `vote_bonuses[n]` is subtracted from the penalty of a class with n of the k
    # nearest. It has k + 1 entries.
    vote_bonuses: np.ndarray
    rule_penalties: np.ndarray  # (rules, classes), or empty
    # A class's logit is `-logit_step * (penalty - penalty_offset)`.
    logit_step: float
    penalty_offset: int

    @property
    def k(self) -> int:
        return len(self.vote_bonuses) - 1

    @cached_property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.class_sizes)), self.class_sizes)

    @cached_property
    def signed_tanh_table(self) -> np.ndarray:
        """The activations for t from `-len(tanh_table)` upward."""
        return np.concatenate([-self.tanh_table[::-1], self.tanh_table])

    def compute_logits(self, levels: np.ndarray) -> np.ndarray:
        """Return float32 logits, whose argmax is the class that the C export finds."""
        penalties, best_classes = self.compute_penalties(levels)
        rows = np.arange(len(levels))
        min_penalties = penalties[rows, best_classes]
        untied = np.maximum(penalties, min_penalties[:, None] + TIE_PENALTY)
        untied[rows, best_classes] = min_penalties
        return ((self.penalty_offset - untied) * self.logit_step).astype(np.float32)

    def find_best_classes(self, levels: np.ndarray) -> np.ndarray:
        """Return the argmax of `compute_logits`, without logarithms where possible."""
        if self.kind == "rule" or self.k > 1:
            return self.compute_penalties(levels)[1]
        return self.labels[self.compute_distances(self.compute_activations(levels)).argmin(1)]

    def compute_penalties(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, classes) penalties, and each row's best class."""
        distances = self.compute_distances(self.compute_activations(levels))
        if self.kind == "rule":
            penalties = self.rule_penalties[distances.argmin(1)]
            return penalties, penalties.argmin(1)
        has_prototypes = self.class_sizes > 0
        starts = (self.class_sizes.cumsum() - self.class_sizes)[has_prototypes]
        class_distances = np.full((len(levels), len(has_prototypes)), UNREACHABLE_DISTANCE)
        class_distances[:, has_prototypes] = np.minimum.reduceat(distances, starts, 1)
        if self.kind == "region":
            return class_distances.clip(max=MAX_LINEAR_PENALTY), class_distances.argmin(1)
        if self.k == 1:
            return compute_log2(class_distances), class_distances.argmin(1)
        penalties = self._apply_votes(distances, class_distances)
        return penalties, penalties.argmin(1)

    def compute_activations(self, levels: np.ndarray) -> np.ndarray:
        """Return `z`. Integers below 2^53 are exact in float64, whose matrix product is fast."""
        sums = (self.weights.astype(float) @ levels.T.astype(float)).T.astype(np.int32)
        biases, shifts, multipliers = np.array(
            [self.biases, self.shifts, self.multipliers], np.int32
        )
        t = ((sums + biases) >> shifts) * multipliers >> OUTPUT_SHIFT
        z = t.clip(-self.limit, self.limit)
        if self.tanh_count:
            indices = t[:, : self.tanh_count] + len(self.tanh_table)
            z[:, : self.tanh_count] = self.signed_tanh_table.take(indices, mode="clip")
        return z

    def compute_distances(self, z: np.ndarray) -> np.ndarray:
        """Return the (rows, prototypes) distances, as integers in float64."""
        z, prototypes = z.astype(float), self.prototypes.astype(float)
        if self.kind == "centroid":
            distances = (-2 * prototypes @ z.T).T
            distances += np.square(prototypes).sum(1)
            distances += np.square(z).sum(1, keepdims=True)
            return distances
        z = np.where(z > 0, 1.0, -1.0) if self.kind == "rule" else z
        return (np.abs(z) @ np.abs(prototypes.T) - z @ prototypes.T) / 2

    def _apply_votes(self, distances: np.ndarray, class_distances: np.ndarray) -> np.ndarray:
        """Score a class among the k nearest by its farthest one, as equation (1) does."""
        labels = self.labels
        rows, vote_counts = np.arange(len(distances)), np.zeros_like(class_distances)
        for neighbors in distances.argsort(1, kind="stable")[:, : self.k].T:
            class_distances[rows, labels[neighbors]] = distances[rows, neighbors]
            vote_counts[rows, labels[neighbors]] += 1
        return compute_log2(class_distances) - self.vote_bonuses[vote_counts]


def compute_log2(values: np.ndarray) -> np.ndarray:
    """Return the base-2 logarithms of the int32 `values` in fixed point. 0 counts as 1."""
    mantissas, exponents = np.frexp(values.clip(1))
    fractions = get_log2_fractions()[(mantissas * 2**16).astype(np.int32) - 2**15]
    return ((exponents - 1) << LOG_FRACTION_BITS) + fractions


@cache
def get_log2_fractions() -> np.ndarray:
    """Return the fraction bits for each 16-bit mantissa. Each squaring yields one bit, as in C."""
    mantissas, fractions = np.arange(2**15, 2**16), np.zeros(2**15, np.int64)
    for _ in range(LOG_FRACTION_BITS):
        squares = mantissas * mantissas
        bits = squares >> 31
        mantissas, fractions = squares >> (15 + bits), 2 * fractions + bits
    return fractions
