"""The encoded input of a training recipe."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from lvcnet.datasets.sharding import Shards
from lvcnet.datasets.tensors import LabeledTensors, SoftTargetDataset, TransferSet
from lvcnet.deadline import NO_DEADLINE, Deadline
from lvcnet.model_selection.splits import NO_GROUPING, Grouping
from lvcnet.preprocessing.binning import BinDensity
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.random_streams import RandomStream


@dataclass(frozen=True)
class ValidationSplit:
    """The first `n_train` rows are training rows, and the rest are validation rows."""

    n_train: int
    grouping: Grouping = NO_GROUPING  # of all rows
    # Whether the user provided the validation rows. No model may then train on them.
    is_external: bool = False


@dataclass(frozen=True)
class DataOrigin:
    """The table that the rows were encoded from."""

    fingerprint: str = ""  # lets a resumed fit detect changed data
    encoder: Encoder | None = None
    is_incremental: bool = False  # see `TableSchema`
    shards: Shards | None = None  # the remaining training rows of a very large table
    bin_density: BinDensity | None = None  # only with the compact scaling


class SizeFactors(NamedTuple):
    """The multipliers of a network's automatic sizes."""

    perceptrons: int = 1
    bins: int = 1
    centroids: int = 1


@dataclass(frozen=True)
class TrainingData:
    """Encoded training and validation rows, and the teacher's transfer set if there is one."""

    rows: LabeledTensors
    split: ValidationSplit
    n_classes: int
    seed: int
    origin: DataOrigin = DataOrigin()
    transfer_set: TransferSet | None = None
    label_noise: float = 0.0  # in [0, 1]
    size_factors: SizeFactors = SizeFactors()  # noqa: RUF009
    deadline: Deadline = NO_DEADLINE  # of the stage that trains on this data

    @property
    def n_rows(self) -> int:
        return len(self.rows.y)

    @property
    def n_train(self) -> int:
        return self.split.n_train

    @property
    def n_features(self) -> int:
        return self.rows.x.shape[1]

    @property
    def training(self) -> LabeledTensors:
        return self.rows.take_rows(slice(self.n_train))

    @property
    def validation(self) -> LabeledTensors:
        """The validation rows, or the training rows if none were held out."""
        return self.rows.take_rows(slice(self.n_train % self.n_rows, None))

    @property
    def trainable(self) -> LabeledTensors:
        """The rows that the final model may train on."""
        return self.training if self.split.is_external else self.rows

    @property
    def training_grouping(self) -> Grouping:
        return self.split.grouping.take_rows(np.arange(self.n_train))

    def get_soft_target_dataset(self, *, all_rows: bool) -> SoftTargetDataset:
        """Return the transfer set, or else the hard labels. `all_rows` adds validation rows."""
        if (transfer_set := self.transfer_set) is None:
            rows = self.rows if all_rows else self.training
            return SoftTargetDataset.from_labels(rows, self.n_classes)
        targets = transfer_set.all_data_targets if all_rows else transfer_set.train_only_targets
        x, weights = transfer_set.x[: len(targets)], transfer_set.weights[: len(targets)]
        return SoftTargetDataset(x, torch.arange(len(x), device=targets.device), weights, targets)

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        transfer_set = self.transfer_set and self.transfer_set.to(device, dtype)
        return replace(self, rows=self.rows.to(device, dtype), transfer_set=transfer_set)

    @property
    def has_monotonic_constraints(self) -> bool:
        return bool(self.origin.encoder and self.origin.encoder.constraints)

    def make_generator(self, stream: RandomStream, *indices: int) -> torch.Generator:
        """Create the generator of `stream` for this fit's seed."""
        return stream.make_generator(self.seed, *indices)
