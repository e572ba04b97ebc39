"""A container for a model's predictions on held-out labeled rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class HoldoutPredictions(NamedTuple):
    """Predicted probabilities with the true classes, weights and groups of their rows."""

    probabilities: np.ndarray  # (rows, classes)
    y: np.ndarray  # class indices; -1 for a class that is absent from the training data
    weights: np.ndarray  # sample weights, excluding class weights
    groups: np.ndarray | None = None

    @classmethod
    def concatenate(cls, folds: Sequence["HoldoutPredictions"]) -> "HoldoutPredictions":
        """Concatenate `folds`, which must be subsets of the same table."""
        fields = zip(*folds, strict=True)
        probabilities, y, weights, groups = (
            None if arrays[0] is None else np.concatenate(arrays) for arrays in fields
        )
        assert probabilities is not None and y is not None and weights is not None
        return cls(probabilities, y, weights, groups)
