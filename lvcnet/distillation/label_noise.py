"""Label noise estimation. More label noise selects stronger regularization."""

import torch
from torch import Tensor

from lvcnet import ops
from lvcnet.datasets.training_data import TrainingData
from lvcnet.random_streams import RandomStream

_QUERY_ROWS, _CANDIDATE_ROWS = 2000, 8000
# How often two similar rows differ in class, relative to two random rows.
_CLEAN_DISAGREEMENT, _NOISY_DISAGREEMENT = 0.45, 0.75


def estimate_label_noise(task: TrainingData, soft_targets: Tensor | None = None) -> float:
    """Return a value in [0, 1], from `soft_targets` or else from nearest-neighbor labels."""
    x, y, _ = task.training
    gini_impurity = 1 - float((torch.bincount(y) / len(y)).square().sum())
    if task.origin.is_incremental or len(y) < 2 or not gini_impurity:
        return 0.0
    if soft_targets is not None:
        disagreement = 1 - soft_targets.square().sum(1)
    else:
        candidates = torch.randperm(len(y), generator=task.make_generator(RandomStream.LABEL_NOISE))
        # A duplicate, or another row of the same group, would hide the noise.
        independent = task.training_grouping.select_independent_rows(candidates.numpy())
        candidates = torch.from_numpy(independent[:_CANDIDATE_ROWS])
        queries = candidates[:_QUERY_ROWS]
        disagreement = (
            y[candidates[ops.nearest(x[queries], x[candidates], 2).indices[:, 1]]] != y[queries]
        )
    relative = float(disagreement.float().mean()) / gini_impurity
    return min(
        max((relative - _CLEAN_DISAGREEMENT) / (_NOISY_DISAGREEMENT - _CLEAN_DISAGREEMENT), 0.0),
        1.0,
    )
