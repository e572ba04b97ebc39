"""The folds that the teacher ensemble's members are fitted on."""

from typing import NamedTuple

import torch
from torch import Tensor

from lvcnet.datasets.training_data import TrainingData
from lvcnet.model_selection.splits import get_max_fold_count, split_folds

MIN_FOLD_COUNT = 3
# A fold trains on a sample of at most this many rows and encoded values.
_MAX_ROWS, _MAX_CELLS = 400_000, 50_000_000


class Fold(NamedTuple):
    """Indices into `TrainingData.rows`."""

    train_indices: Tensor
    holdout_indices: Tensor

    @property
    def key(self) -> int:
        """A number that differs between the folds of a table, to derive their seeds from."""
        return int(self.holdout_indices[0])

    def uses_rows_from(self, index: int) -> bool:
        return bool(self.train_indices.max() >= index)


class FoldPlan(NamedTuple):
    """The number of folds that the training rows are split into, and of those that are fitted."""

    partition_count: int
    train_only_count: int
    all_data_count: int
    min_weight: float  # a member with a lower weight gets no further fold, and labels no row


def plan_folds(task: TrainingData) -> FoldPlan:
    """Averaging gains less with more rows, and a smaller holdout fraction suffices."""
    n_rows = task.n_train
    if n_rows < (12_000 if task.n_classes == 2 else 6000):
        return FoldPlan(5, 2, 3, 0.08)
    return FoldPlan(10, 1, 2, 0.14) if n_rows < 40_000 else FoldPlan(20, 1, 0, 0.14)


def split_teacher_folds(task: TrainingData, *, all_rows: bool) -> tuple[list[Fold], list[Fold]]:
    """Return the train-only folds, and those that with `all_rows` add the validation rows."""
    y, grouping, plan = task.training.y.numpy(), task.training_grouping, plan_folds(task)
    partition_count = min(plan.partition_count, get_max_fold_count(y, grouping))
    if partition_count < MIN_FOLD_COUNT:
        return [], []
    validation_indices = torch.arange(task.n_train, task.n_rows if all_rows else task.n_train)
    splits = split_folds(y, partition_count, task.seed, grouping)
    # With times, the latest blocks are the best estimate of the loss on new rows.
    splits = splits[::-1] if grouping.times is not None else splits
    folds, max_rows = [], min(_MAX_ROWS, _MAX_CELLS // task.n_features)
    for index, split in enumerate(splits[: plan.train_only_count + plan.all_data_count]):
        train_indices, holdout_indices = map(torch.from_numpy, split)
        if index >= plan.train_only_count:
            train_indices = torch.cat([train_indices, validation_indices])
        folds.append(Fold(sample_stratified(train_indices, task.rows.y, max_rows), holdout_indices))
    return folds[: plan.train_only_count], folds[plan.train_only_count :]


def sample_stratified(indices: Tensor, y: Tensor, max_rows: int) -> Tensor:
    """Return about `max_rows` of `indices`, evenly spaced within each class and covering all."""
    if len(indices) <= max_rows:
        return indices
    classes, order = y[indices].sort(stable=True)
    ranks = (torch.arange(len(order)) - torch.searchsorted(classes, classes)).double()
    fraction = max_rows / len(order)
    is_selected = (ranks * fraction).floor() > ((ranks - 1) * fraction).floor()
    return indices[order[is_selected].sort().values]
