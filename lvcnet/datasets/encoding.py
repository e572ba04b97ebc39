"""Splitting a `Dataset` into training and validation rows, and encoding it as tensors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.sharding import Shards, find_rare_class_rows, split_into_shards
from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import DataOrigin, TrainingData, ValidationSplit
from lvcnet.errors import check_integer
from lvcnet.model_selection.duplicates import hash_rows
from lvcnet.model_selection.splits import SplitIndices, split_holdout
from lvcnet.preprocessing.binning import BinDensity, get_ramp_feature_count
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.preprocessing.fitting import FittedEncoder, fit_encoder
from lvcnet.preprocessing.incremental import assign_reserved_indicators
from lvcnet.preprocessing.numeric import Scaling
from lvcnet.preprocessing.target_encoding import TARGET_ENCODING_FOLD_COUNT, Labels

# More validation rows would barely improve model selection, and would slow every epoch.
MAX_VALIDATION_ROWS = 10_000
_MAX_BINNING_ROWS, _MAX_BINNING_VALUES = 20_000, 4_000_000
# Above these fractions, duplicate rows are separate observations of discrete columns. The first
# applies if the split groups duplicates, which it does not where chance may explain them.
_MAX_GROUPED_DUPLICATE_FRACTION, _MAX_UNGROUPED_DUPLICATE_FRACTION = 0.8, 0.1


class EncodedTable(NamedTuple):
    """A dataset, its fitted encoder, and the encoded rows."""

    data: Dataset
    encoder: Encoder
    task: TrainingData
    order: np.ndarray  # the index in `data` of each row of `task`

    @property
    def source_row_indices(self) -> np.ndarray:
        """The index in the user's table of each row of `task.trainable`."""
        return self.data.row_indices[self.order[: len(self.task.trainable.y)]]

    @property
    def split_indices(self) -> SplitIndices:
        return self.order[: self.task.n_train], self.order[self.task.n_train :]


def split_validation(data: Dataset, validation_fraction: float, seed: int) -> SplitIndices:
    """Return the training and validation row indices, honoring any user-provided split."""
    check_integer("seed", seed, 0)
    if data.n_validation_rows:
        indices = np.arange(len(data))
        return indices[data.non_validation_rows], indices[-data.n_validation_rows :]
    fraction = min(validation_fraction, MAX_VALIDATION_ROWS / len(data))
    return split_holdout(data.y, fraction, seed, data.grouping)


def get_row_sources(data: Dataset) -> np.ndarray | None:
    """Return each row's source ID, as defined in `lvcnet.preprocessing.disclosure`."""
    sources, max_fraction = data.grouping.groups, _MAX_GROUPED_DUPLICATE_FRACTION
    if sources is None:
        sources = pd.factorize(hash_rows(data.cells))[0]
        max_fraction = _MAX_UNGROUPED_DUPLICATE_FRACTION
    elif data.grouping.description:
        return sources
    duplicate_count = len(data) - np.count_nonzero(np.bincount(sources))
    return sources if 0 < duplicate_count <= max_fraction * len(data) else None


def encode_table(
    data: Dataset,
    split: SplitIndices,
    features: Scaling | Encoder,
    seed: int,
    *,
    all_rows: bool = False,
    max_shards: int = 1,
    ramp_count: int | None = None,
) -> EncodedTable:
    """Encode the rows in `split`, with the encoder `features` or a new one with that scaling.

    A new encoder is fitted on all training rows. Only the first of up to `max_shards` shards is
    then encoded, and `task.origin.shards` has the others. `all_rows` is passed to `fit_encoder`.
    `ramp_count` overrides the number of ramp features of the soft and hard scalings.
    """
    if isinstance(features, Encoder):
        encoder = assign_reserved_indicators(
            features, data.columns, data.cells, get_row_sources(data)
        )
        return _encode_split(data, split, encoder, seed)
    fitted, fold_ids = _fit_on_split(data, split, features, all_rows=all_rows)
    bin_density = None
    if features == "compact":
        bin_density = _fit_bin_density(data, split[0], fitted, fold_ids)
    elif features in ("soft", "hard"):
        density = _fit_bin_density(data, split[0], fitted, fold_ids)
        count = get_ramp_feature_count(len(split[0])) if ramp_count is None else ramp_count
        fitted = fitted.add_ramp_features(density.select_ramps(count), harden=features == "hard")
    if features == "hard":
        fitted = fitted.center_on_modes(_encode_sample(data, split[0], fitted, fold_ids)[0])
    first_shard, *other_shards = split_into_shards(data.y, split[0], max_shards, seed)
    table = _encode_split(data, (first_shard, split[1]), fitted.encoder, seed)
    origin, order = replace(table.task.origin, bin_density=bin_density), table.order
    task = replace(table.task, origin=origin)
    fitted.apply_out_of_fold_encoding(task.rows.x, data.take_rows(order).cells, fold_ids[order])
    if not other_shards:
        return table._replace(task=task)
    is_rare = find_rare_class_rows(data.y[np.concatenate([first_shard, *other_shards])])
    rare_indices = torch.from_numpy(np.flatnonzero(is_rare[: task.n_train]))
    weights = task.rows.weights.clone()
    weights[rare_indices] /= len(other_shards) + 1
    rows = task.rows._replace(weights=weights / weights.mean())
    shards = Shards(data, fitted, fold_ids, other_shards, rows.take_rows(rare_indices))
    return table._replace(task=replace(task, rows=rows, origin=replace(origin, shards=shards)))


def _fit_on_split(
    data: Dataset, split: SplitIndices, scaling: Scaling, *, all_rows: bool
) -> tuple[FittedEncoder, np.ndarray]:
    """Return the encoder, and each row's index into its `FoldTables.tables`."""
    train_indices, ordered = split[0], data.take_rows(np.concatenate(split))
    n_train, grouping = len(train_indices), data.grouping.take_rows(train_indices)
    folds = grouping.partition_rows(n_train, TARGET_ENCODING_FOLD_COUNT)
    fold_ids = np.full(len(data), len(folds), np.uint8)
    for fold_id, fold in enumerate(folds):
        fold_ids[train_indices[fold]] = fold_id
    groups, sources = grouping.get_group_ids(), get_row_sources(ordered)
    labels = Labels(ordered.y, len(data.classes), n_train, folds, groups, sources)
    fitted = fit_encoder(
        data.schema, data.columns, ordered.cells, labels, scaling, all_rows=all_rows
    )
    return fitted, fold_ids


def _fit_bin_density(
    data: Dataset, train_indices: np.ndarray, fitted: FittedEncoder, fold_ids: np.ndarray
) -> BinDensity:
    x, indices = _encode_sample(data, train_indices, fitted, fold_ids)
    y, weights = data.y[indices], data.compute_training_weights()[indices]
    return BinDensity.fit(fitted.encoder.features, x.numpy(), y, weights / weights.mean())


def _encode_sample(
    data: Dataset, train_indices: np.ndarray, fitted: FittedEncoder, fold_ids: np.ndarray
) -> tuple[torch.Tensor, np.ndarray]:
    """Encode a sample that is limited in rows and in values. Also return its row indices."""
    size = min(_MAX_BINNING_ROWS, max(_MAX_BINNING_VALUES // fitted.encoder.n_features, 1000))
    sample = data.take_rows(indices := np.random.default_rng(0).permutation(train_indices)[:size])
    x = torch.empty(len(sample), fitted.encoder.n_features, dtype=torch.float32)
    sample.encode_into(x, fitted.encoder)
    fitted.apply_out_of_fold_encoding(x, sample.cells, fold_ids[indices])
    return x, indices


def _encode_split(data: Dataset, split: SplitIndices, encoder: Encoder, seed: int) -> EncodedTable:
    n_train, order = len(split[0]), np.concatenate(split)
    ordered = data.take_rows(order)
    x = torch.empty(len(order), encoder.n_features, dtype=torch.float32)
    ordered.encode_into(x, encoder)
    weights = data.compute_training_weights()[order]
    weights = torch.from_numpy(weights / weights.mean()).float()
    task = TrainingData(
        rows=LabeledTensors(x, torch.from_numpy(ordered.y).long(), weights),
        split=ValidationSplit(n_train, ordered.grouping, is_external=data.n_validation_rows > 0),
        n_classes=len(data.classes),
        seed=seed,
        origin=DataOrigin(data.compute_fingerprint(), encoder, data.schema.is_incremental),
    )
    return EncodedTable(data, encoder, task, order)
