"""A test of whether the rows of a group have the same label more often than chance predicts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_SIGNIFICANCE_LEVEL = 0.001


class MismatchCounts(NamedTuple):
    """The label mismatches between consecutive rows of a group, averaged over all row orders.

    `observed / expected` is 0 if each group has one label, and about 1 if the labels are
    independent of the groups, for any group size. It is one minus the intraclass correlation.
    """

    observed: np.ndarray  # (groups,)
    expected: np.ndarray  # (groups,) if the labels were independent of the groups

    def take_groups(self, mask: np.ndarray) -> "MismatchCounts":
        return MismatchCounts(self.observed[mask], self.expected[mask])

    def sum_groups(self) -> "MismatchCounts":
        return MismatchCounts(self.observed.sum(), self.expected.sum())

    def is_significantly_below(self, ratio: float) -> np.ndarray:
        """Whether a one-sided Poisson test rejects a mean of `ratio * expected` as too high."""
        from scipy.special import gammaincc

        return gammaincc(self.observed + 1, ratio * self.expected) < _SIGNIFICANCE_LEVEL

    def is_significantly_above(self, ratio: float) -> np.ndarray:
        """Whether a one-sided Poisson test rejects a mean of `ratio * expected` as too low."""
        from scipy.special import gammainc

        return gammainc(self.observed, ratio * self.expected) < _SIGNIFICANCE_LEVEL


def compute_mismatch_probability(y: np.ndarray) -> float:
    """Return the probability that two random rows have different labels (the Gini impurity)."""
    return float(1 - np.square(np.bincount(y) / len(y)).sum())


def count_label_mismatches(group_ids: np.ndarray, y: np.ndarray) -> MismatchCounts:
    """Count the mismatches in each group. `group_ids` are consecutive integers from 0."""
    n_classes, group_sizes = int(y.max()) + 1, np.bincount(group_ids)
    pair_ids, pair_keys = pd.factorize(group_ids * n_classes + y)
    squared_counts = np.bincount(pair_keys // n_classes, np.square(np.bincount(pair_ids)))
    observed = group_sizes - squared_counts / group_sizes
    return MismatchCounts(observed, (group_sizes - 1) * compute_mismatch_probability(y))
