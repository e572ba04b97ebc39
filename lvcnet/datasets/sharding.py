"""Sharding of a table that is too large to encode at once. Each epoch trains on one shard."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.tensors import LabeledTensors, SoftTargetDataset, SoftTargets
from lvcnet.preprocessing.fitting import FittedEncoder

# The approximate size of a shard. A table is sharded above twice this many training rows.
SHARD_ROWS = 400_000
# A class is rare if it has fewer rows than this fraction of SHARD_ROWS / n_classes.
_RARE_CLASS_FRACTION = 0.25


def split_into_shards(
    y: np.ndarray, row_indices: np.ndarray, max_shards: int, seed: int
) -> list[np.ndarray]:
    """Partition `row_indices` at random. All rows of rare classes go to the first shard."""
    if len(row_indices) <= 2 * SHARD_ROWS or max_shards == 1:
        return [row_indices]
    shard_count = min(math.ceil(len(row_indices) / SHARD_ROWS), max_shards)
    rng = np.random.default_rng(seed)
    shard_ids = rng.integers(shard_count, size=len(row_indices), dtype=np.uint32)
    shard_ids[find_rare_class_rows(y[row_indices])] = 0
    return [row_indices[shard_ids == shard_id] for shard_id in range(shard_count)]


def find_rare_class_rows(y: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose class is rare."""
    class_counts = np.bincount(y)
    return (class_counts < _RARE_CLASS_FRACTION * SHARD_ROWS / len(class_counts))[y]


@dataclass(frozen=True)
class Shards:
    """All shards but the first, which is held in `TrainingData.rows`.

    Rows of rare classes are appended to every shard, with weights divided by the shard count.
    """

    data: Dataset
    fitted: FittedEncoder
    fold_ids: np.ndarray  # the target encoding fold of each row of `data`
    row_indices: list[np.ndarray]  # of each shard, in `data`
    rare_rows: LabeledTensors
    # For a prefix of `row_indices`, a teacher's targets. The other shards have hard labels.
    soft_targets: tuple[SoftTargets, ...] = ()

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.row_indices))

    def load_dataset(self, epoch: int, *, all_rows: bool) -> SoftTargetDataset | None:
        """Return the shard for `epoch`, or None for the first. `all_rows` selects the teacher."""
        if (index := epoch % (len(self.row_indices) + 1) - 1) < 0:
            return None
        rows = self.load_shard(index)
        dataset = SoftTargetDataset.from_labels(rows, len(self.data.classes))
        if index >= len(self.soft_targets):
            return dataset
        train_only, all_data = self.soft_targets[index]
        rare_targets = dataset.targets[self.rare_rows.y]
        targets = torch.cat([all_data if all_rows else train_only, rare_targets])
        return dataset._replace(target_indices=torch.arange(len(targets)), targets=targets)

    def load_shard(self, index: int) -> LabeledTensors:
        """Encode the rows at `row_indices[index]`, followed by `rare_rows`."""
        indices, rare_rows = self.row_indices[index], self.rare_rows
        row_count = len(indices) + len(rare_rows.y)
        rows, encoder = self.data.take_rows(indices), self.fitted.encoder
        x = torch.empty(row_count, encoder.n_features, dtype=torch.float32)
        rows.encode_into(x, encoder)
        self.fitted.apply_out_of_fold_encoding(x[: len(rows)], rows.cells, self.fold_ids[indices])
        x[len(indices) :] = rare_rows.x
        weights = torch.from_numpy(self.data.compute_training_weights()[indices]).float()
        weights *= (row_count - rare_rows.weights.sum()) / weights.sum()
        y = torch.cat([torch.from_numpy(rows.y).long(), rare_rows.y])
        return LabeledTensors(x, y, torch.cat([weights, rare_rows.weights]))
