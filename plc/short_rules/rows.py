"""Weighted rows with soft targets, and the class statistics of groups of them."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import xlogy


class WeightedRows(NamedTuple):
    """The training data of the tree, as NumPy arrays."""

    x: np.ndarray  # (rows, features)
    targets: np.ndarray  # (rows, classes) probabilities
    weights: np.ndarray  # (rows,)

    def take_rows(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(array[index] for array in self))

    def subsample_rows(self, max_rows: int, rng: np.random.Generator) -> Self:
        """Sample about `max_rows` rows, including all rows of a rare class.

        Each weight is divided by the row's inclusion probability, so weighted sums are unbiased.
        """
        if len(self.x) <= max_rows:
            return self
        classes = self.targets.argmax(1)
        class_sizes = np.bincount(classes)[classes]
        min_rows_per_class = max_rows / 4 / len(np.unique(classes))
        probabilities = (min_rows_per_class / class_sizes).clip(max_rows / len(classes), 1)
        is_sampled = rng.random(len(classes)) < probabilities
        sample = self.take_rows(is_sampled)
        weights = sample.weights / probabilities[is_sampled]
        return sample._replace(weights=weights.astype(np.float32))

    def sum_class_weights(self, group_indices: np.ndarray, n_groups: int) -> np.ndarray:
        """Return the (groups, classes) sums of the weighted targets, from each row's group."""
        row_pointers, shape = np.arange(len(group_indices) + 1), (len(group_indices), n_groups)
        weights = sparse.csr_array((self.weights.astype(float), group_indices, row_pointers), shape)
        return weights.T @ self.targets


def compute_log_likelihood(class_weight_sums: np.ndarray) -> np.ndarray:
    """Return each group's log-likelihood under its class frequencies, from (..., classes) sums."""
    sums = class_weight_sums.clip(0)
    return xlogy(sums, sums).sum(-1) - xlogy(sums.sum(-1), sums.sum(-1))


def compute_information_gain(class_weight_sums: np.ndarray) -> np.floating:
    """Return the log-likelihood gain in nats of (groups, classes) sums over one merged group."""
    grouped = compute_log_likelihood(class_weight_sums).sum()
    return grouped - compute_log_likelihood(class_weight_sums.sum(0))


def compute_log_probabilities(
    class_weight_sums: np.ndarray, pseudocount: float = 0.5
) -> np.ndarray:
    """Return (groups, classes) log-probabilities, smoothed by `pseudocount` rows of the prior."""
    prior_sums = pseudocount * class_weight_sums.sum(0) / class_weight_sums.sum()
    smoothed = class_weight_sums + prior_sums + 1e-6
    return np.log(smoothed / smoothed.sum(1, keepdims=True))
