"""The weight of the real rows and their labels in a table whose rows repeat.

The teacher is tuned on folds that keep duplicates together, and so for rows that it has not seen.
If most rows repeat, so may new ones, and their best predictor is the labels of their duplicates.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lvcnet.datasets.training_data import TrainingData
from lvcnet.model_selection.label_agreement import count_label_mismatches

# Duplicates with this many different labels, and this fraction of the chance level, are separate
# observations. Others may be copies, and memorizing those would only raise the loss on new rows.
_MIN_MISMATCH_COUNT, _MIN_MISMATCH_RATIO = 3, 0.03
_MAX_REAL_FRACTION_FOR_OBSERVATIONS, _MAX_REAL_FRACTION_FOR_COPIES = 0.75, 0.3


class RepeatedRows(NamedTuple):
    """Weights that are estimated from the duplicates among the training rows."""

    real_fraction: float  # the least fraction of the transfer set's weight for the real rows
    label_weights: Tensor  # of the label in the soft target, for each of `TrainingData.rows`

    @classmethod
    def from_task(cls, task: TrainingData, soft_targets: Tensor) -> Self:
        """Weight the labels as a beta-binomial posterior with the prior `soft_targets` does."""
        grouping = task.split.grouping
        if grouping.groups is None or grouping.description:
            return cls(0.0, torch.zeros(task.n_rows))
        group_ids = pd.factorize(grouping.groups)[0]
        sizes = np.bincount(group_ids)[group_ids]
        training_ids, training_sizes = group_ids[: task.n_train], sizes[: task.n_train]
        mismatches = count_label_mismatches(training_ids, task.training.y.numpy()).sum_groups()
        expected = (1 - soft_targets.square().sum(1)).numpy() @ (1 - 1 / training_sizes)
        # The pseudocount keeps the correlation below 1, so that no target is certain.
        correlation = max(1 - (mismatches.observed + 1) / (expected + 1), 0)
        repeat_rate = float(np.mean(training_sizes > 1))
        weights = repeat_rate * sizes * correlation / (1 + (sizes - 1) * correlation)
        min_mismatches = max(_MIN_MISMATCH_COUNT, _MIN_MISMATCH_RATIO * float(mismatches.expected))
        max_fraction = _MAX_REAL_FRACTION_FOR_COPIES
        if mismatches.observed >= min_mismatches:
            max_fraction = _MAX_REAL_FRACTION_FOR_OBSERVATIONS
        return cls(min(repeat_rate, max_fraction), torch.from_numpy(weights).float())
