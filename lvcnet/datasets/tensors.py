"""Encoded rows with hard labels or soft targets."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor


class LabeledTensors(NamedTuple):
    """Encoded rows, their class indices, and weights with a mean of 1."""

    x: Tensor
    y: Tensor
    weights: Tensor

    def take_rows(self, index: Tensor | slice) -> "LabeledTensors":
        return LabeledTensors(self.x[index], self.y[index], self.weights[index])

    def subsample_rows(self, max_rows: int) -> "LabeledTensors":
        """Return at most `max_rows` evenly spaced rows."""
        return self.take_rows(slice(None, None, math.ceil(len(self.y) / max_rows)))

    def to(self, device: torch.device, dtype: torch.dtype) -> "LabeledTensors":
        x, y, weights = self
        return LabeledTensors(x.to(device, dtype), y.to(device), weights.to(device, dtype))


class SoftTargetDataset(NamedTuple):
    """Encoded rows whose target probabilities are `targets[target_indices]`.

    With hard labels `targets` is the identity matrix, so no (rows, classes) tensor is allocated.
    """

    x: Tensor
    target_indices: Tensor
    weights: Tensor
    targets: Tensor

    @classmethod
    def from_labels(cls, rows: LabeledTensors, n_classes: int) -> Self:
        return cls(*rows, torch.eye(n_classes, dtype=rows.x.dtype, device=rows.x.device))

    def subsample_rows(self, max_rows: int) -> "SoftTargetDataset":
        """Return at most `max_rows` evenly spaced rows."""
        x, target_indices, weights = LabeledTensors(*self[:3]).subsample_rows(max_rows)
        return SoftTargetDataset(x, target_indices, weights, self.targets)

    def to(self, device: torch.device, dtype: torch.dtype) -> "SoftTargetDataset":
        rows = LabeledTensors(*self[:3]).to(device, dtype)
        return SoftTargetDataset(*rows, self.targets.to(device, dtype))

    def gather_targets(self) -> Tensor:
        """Return the target probabilities, of shape (rows, classes)."""
        return self.targets.index_select(0, self.target_indices)


class SoftTargets(NamedTuple):
    """A teacher's class probabilities, with and without knowledge of the validation rows."""

    train_only: Tensor  # for the first `FeatureSwaps.train_only_row_count` samples
    all_data: Tensor  # for all samples


class TransferSet(NamedTuple):
    """Real and synthetic rows, with a teacher's probabilities as soft targets."""

    x: Tensor
    weights: Tensor
    # For a prefix of the rows. Neither those rows nor these targets depend on validation rows.
    train_only_targets: Tensor
    all_data_targets: Tensor  # for all rows
    is_calibrated: bool  # whether the teacher's probabilities are known to be calibrated

    def to(self, device: torch.device, dtype: torch.dtype) -> "TransferSet":
        x, weights, train_only, all_data = (tensor.to(device, dtype) for tensor in self[:4])
        return TransferSet(x, weights, train_only, all_data, self.is_calibrated)
