"""The transfer set: real and synthetic rows with a teacher's soft targets."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from lvcnet.datasets.encoding import EncodedTable, encode_table
from lvcnet.datasets.sharding import Shards
from lvcnet.datasets.tensors import TransferSet
from lvcnet.datasets.training_data import TrainingData
from lvcnet.deadline import Deadline
from lvcnet.distillation.augmentation import FeatureSwaps, sample_feature_swaps
from lvcnet.distillation.cache import DistillationCache
from lvcnet.distillation.label_noise import estimate_label_noise
from lvcnet.distillation.repeated_rows import RepeatedRows
from lvcnet.distillation.teacher import SoftTargets, Teacher, TransferSamples
from lvcnet.preprocessing.numeric import Scaling

# The trees need no ramps, and the networks have their own, whichever features the student uses.
_TEACHER_SCALING: Scaling = "compact"
_SYNTHETIC_ROW_WEIGHT = 0.4
_REAL_TO_SYNTHETIC_RATIO, _MAX_REAL_REPEATS = 4.0, 12  # of `oversample_real_rows`
# The fractions of the remaining time for fitting the teacher, and then for labeling the shards.
_FIT_TIME_FRACTION, _SHARD_TIME_FRACTION = 0.45, 0.25
# Beyond this many further shards, the labels hold far more information than the teacher.
_MAX_LABELED_SHARDS = 3


def add_transfer_set(
    teacher: Teacher,
    table: EncodedTable,
    scaling: Scaling,
    cache: DistillationCache,
    *,
    all_rows: bool,
) -> TrainingData:
    """Fit `teacher`, and return `table.task` with its transfer set and estimated label noise.

    `table` is encoded with the student's `scaling`. With `all_rows`, the transfer set also covers
    the validation rows. If `cache` holds the soft targets, `teacher` is not fitted. The teacher of
    a sharded table is fitted on the first shard.
    """
    data, encoder, task, _ = teacher_table = table
    if scaling != _TEACHER_SCALING:
        teacher_table = encode_table(data, table.split_indices, _TEACHER_SCALING, task.seed)
        rows = teacher_table.task.rows._replace(weights=task.rows.weights)
        teacher_table = teacher_table._replace(task=replace(teacher_table.task, rows=rows))
    swaps = sample_feature_swaps(teacher_table.task, teacher_table.encoder, all_rows=all_rows)
    x = swaps.apply_to_features(teacher_table.task.rows.x, teacher_table.encoder)

    if not (all_targets := _read_targets(cache, len(x))):
        teacher_task = replace(
            teacher_table.task, deadline=task.deadline.take_fraction(_FIT_TIME_FRACTION)
        )
        teacher.fit(
            teacher_table._replace(task=teacher_task), all_rows=swaps.train_only_row_count < len(x)
        )
        all_targets = [teacher.predict_proba(TransferSamples(x, swaps, table.source_row_indices))]
        if task.origin.shards is not None:
            deadline = task.deadline.take_fraction(_SHARD_TIME_FRACTION)
            all_targets += _label_shards(teacher, teacher_table, task.origin.shards, deadline)
        _write_targets(cache, all_targets)
    targets, *shard_targets = all_targets

    if teacher_table is not table:
        x = swaps.apply_to_features(task.rows.x, encoder)
    training_targets = targets.train_only[: task.n_train]
    label_noise = estimate_label_noise(task, training_targets)
    is_real, repeats = ~swaps.swap_mask.any(1), RepeatedRows.from_task(task, training_targets)
    label_weights = repeats.label_weights.clamp_min(teacher.hard_label_weight * (1 - label_noise))
    train_only, all_data = _mix_hard_labels(
        targets, task.rows.y[swaps.bases], label_weights[swaps.bases] * is_real
    )
    synthetic_weight = _compute_synthetic_weight(is_real, repeats.real_fraction)
    weights = task.rows.weights[swaps.bases] * torch.where(is_real, 1, synthetic_weight)
    transfer_set = TransferSet(
        x, weights / weights.mean(), train_only, all_data, teacher.is_calibrated
    )
    shards = task.origin.shards and replace(task.origin.shards, soft_targets=tuple(shard_targets))
    origin = replace(task.origin, shards=shards)
    return replace(task, transfer_set=transfer_set, label_noise=label_noise, origin=origin)


def oversample_real_rows(task: TrainingData) -> TrainingData:
    """Repeat the real rows of the transfer set, for a student too small to fit the synthetic ones.

    The train-only samples start with the training rows, and the others with the validation rows.
    """
    if (samples := task.transfer_set) is None:
        return task
    train_only_count, repeats = len(samples.train_only_targets), torch.ones(len(samples.x)).long()
    weight_ratio = (
        samples.weights[task.n_train : train_only_count].sum()
        / samples.weights[: task.n_train].sum()
    )
    count = min(max(round(_REAL_TO_SYNTHETIC_RATIO * float(weight_ratio)), 1), _MAX_REAL_REPEATS)
    repeats[: task.n_train] = repeats[train_only_count:][: task.n_rows - task.n_train] = count
    indices = torch.repeat_interleave(repeats)
    weights = samples.weights[indices]
    samples = samples._replace(
        x=samples.x[indices],
        weights=weights / weights.mean(),
        train_only_targets=samples.train_only_targets[indices[indices < train_only_count]],
        all_data_targets=samples.all_data_targets[indices],
    )
    return replace(task, transfer_set=samples)


def _label_shards(
    teacher: Teacher, table: EncodedTable, shards: Shards, deadline: Deadline
) -> Iterator[SoftTargets]:
    """Label one shard at a time. The labels get the fraction of rows that the teacher lacks."""
    label_weight = shards.n_rows / (shards.n_rows + table.task.n_rows)
    for index, indices in enumerate(shards.row_indices[:_MAX_LABELED_SHARDS]):
        if deadline.is_expired:
            return
        rows = shards.data.take_rows(indices)
        if table.task.origin.shards is shards:  # the encoder has counted these rows' labels
            x = shards.load_shard(index).x[: len(rows)]
        else:
            x = torch.empty(len(rows), table.encoder.n_features)
            rows.encode_into(x, table.encoder)
        swaps = FeatureSwaps.from_real_rows(len(rows), table.encoder)
        targets = teacher.predict_proba(TransferSamples(x, swaps, rows.row_indices))
        labels = torch.from_numpy(rows.y).long()
        yield _mix_hard_labels(targets, labels, torch.full(labels.shape, label_weight))


def _compute_synthetic_weight(is_real: Tensor, real_fraction: float) -> float:
    real_count = int(is_real.sum())
    if not real_fraction:
        return _SYNTHETIC_ROW_WEIGHT
    total_weight = real_count * (1 - real_fraction) / real_fraction
    return min(total_weight / (len(is_real) - real_count), _SYNTHETIC_ROW_WEIGHT)


def _mix_hard_labels(targets: SoftTargets, labels: Tensor, label_weights: Tensor) -> SoftTargets:
    def mix_prefix(probabilities: Tensor) -> Tensor:
        indices, weights = (
            labels[: len(probabilities), None],
            label_weights[: len(probabilities), None],
        )
        return (probabilities * (1 - weights)).scatter_add_(1, indices, weights)

    return SoftTargets(*map(mix_prefix, targets))


def _read_targets(cache: DistillationCache, sample_count: int) -> list[SoftTargets]:
    """Return the targets of the transfer set and then of each labeled shard, or an empty list."""
    tensors = cache.read_tensors()
    targets = [
        SoftTargets(tensors[f"train_only.{index}"], tensors[f"all_data.{index}"])
        for index in range(_MAX_LABELED_SHARDS + 1)
        if f"all_data.{index}" in tensors
    ]
    return targets if targets and len(targets[0].all_data) == sample_count else []


def _write_targets(cache: DistillationCache, all_targets: list[SoftTargets]) -> None:
    cache.add_tensors(
        {
            f"{name}.{index}": tensor
            for index, targets in enumerate(all_targets)
            for name, tensor in targets._asdict().items()
        }
    )
