"""The teacher ensemble's networks, which train together as one batched module."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lvcnet import ops
from lvcnet.datasets.training_data import TrainingData, ValidationSplit
from lvcnet.distillation.base_estimators import LogitFunction
from lvcnet.distillation.folds import Fold
from lvcnet.model_selection.splits import sample_per_class
from lvcnet.nn import LVC, Network
from lvcnet.ops.threads import parallel_map
from lvcnet.random_streams import RandomStream
from lvcnet.training.encoded_forward import EncodedForward
from lvcnet.training.fused_step import FusedStep
from lvcnet.training.learner import Epoch
from lvcnet.training.loop import BestEpoch
from lvcnet.training.mini_batch_learner import MiniBatchLearner
from lvcnet.training.monotonic import MonotonicProjection
from lvcnet.training.regularizers import NOISE_BANK_ROWS, sample_dropout_masks
from lvcnet.training.tuned import TunedSLPLVC, initialize_slp_lvc, reinitialize_dead_centroids
from lvcnet.uncertainty.calibration import fit_inverse_temperature

_RECIPE = TunedSLPLVC(noise=1.0, learning_rate=0.02, scale=8.0)
_EPOCHS, _PATIENCE = 12, 3
_WEIGHT_DECAY = 0.08
_INITIALIZATION_ROWS_PER_CLASS = 1000
_MAX_STEPS = 3500
_BLOCK_ROWS = 65_536


class NetworkOptions(NamedTuple):
    """The regularization of one network. All have the same shape and optimizer."""

    noise: float
    centroid_dropout: float
    max_centroids_per_class: float = math.inf
    log_ramp_scale: float = 0.0  # the initial value


class BatchedLVC(Network):
    """LVC networks of one shape, whose parameters are stacked along a first dimension."""

    def __init__(self, networks: Sequence[LVC]) -> None:
        super().__init__(networks[0].in_features, networks[0].n_classes)
        self.encoded_forward = EncodedForward(networks[0])
        stacked = torch.func.stack_module_state(list(networks))[0]
        self.names, self.stacked = list(stacked), nn.ParameterList(stacked.values())
        self.buffer_source = deepcopy(networks[0])
        for name in self.names:  # only the buffers, which all members share, are registered
            path, _, attribute = name.rpartition(".")
            setattr(self.buffer_source.get_submodule(path), attribute, None)

    def forward(self, encoded: Tensor, keep: Tensor) -> Tensor:
        """Map (members, batch, features + bins) rows and (members, centroids) masks to logits."""
        buffers = dict(self.buffer_source.named_buffers())

        def compute_logits(parameters: dict[str, Tensor], x: Tensor, mask: Tensor) -> Tensor:
            return self.encoded_forward(parameters | buffers, x, mask)

        parameters = dict(zip(self.names, self.stacked, strict=True))
        return torch.vmap(compute_logits)(parameters, encoded, keep)

    def get_member(self, index: int) -> LVC:
        """Return network `index`, whose parameters are views of the stacked ones."""
        network = deepcopy(self.buffer_source)
        for name, stacked in zip(self.names, self.stacked, strict=True):
            path, _, attribute = name.rpartition(".")
            setattr(network.get_submodule(path), attribute, nn.Parameter(stacked.detach()[index]))
        return network


class BatchedLearner(MiniBatchLearner[BatchedLVC]):
    """Trains each member on the hard labels of its fold, with one optimizer step for all."""

    def __init__(
        self,
        task: TrainingData,
        members: Sequence[tuple[NetworkOptions, Fold]],
        device: torch.device,
    ) -> None:
        generator = task.make_generator(RandomStream.TEACHER_FOLD, members[0][1].key)
        seed, *seeds = torch.randint(2**31, (len(members) + 1,), generator=generator).tolist()
        networks = [
            _build_member(replace(task, seed=member_seed), fold)
            for member_seed, (_, fold) in zip(seeds, members, strict=True)
        ]
        for network, (options, _) in zip(networks, members, strict=True):
            network.get_parameter("log_feature_scales")[task.n_features :] = options.log_ramp_scale
        task, labels = replace(task, seed=seed), networks[0].labels
        super().__init__(_RECIPE.resolve_options(task), BatchedLVC(networks), task)
        self.members, self.labels, self.weight_decay = members, labels, _WEIGHT_DECAY
        self.epoch_steps = math.ceil(min(self.steps, _MAX_STEPS) / _EPOCHS)
        self.fine_tunes, self.active_members = False, list(range(len(members)))
        self.noise_levels = sorted({options.noise for options, _ in members})
        self.noise_bank = torch.cat([noise * self.noise_bank for noise in self.noise_levels])
        ranks = torch.arange(len(labels)) - torch.searchsorted(labels, labels)  # within the class
        self.centroid_masks = [ranks < options.max_centroids_per_class for options, _ in members]
        self.network.to(device)
        if (encoder := task.origin.encoder) and encoder.constraints:
            stacked = dict(zip(self.network.names, self.network.stacked, strict=True))
            parameters = stacked["linear.weight"], stacked["centroids"]
            self.constraints.append(
                MonotonicProjection(networks[0], encoder.feature_directions, parameters)
            )
        self.move_to(device, torch.float32)
        self._select_training_set(
            all_rows=any(fold.uses_rows_from(task.n_train) for _, fold in members)
        )
        self.member_rows = [
            self.sampling_indices[torch.isin(self.sampling_indices, fold.train_indices)]
            for _, fold in members
        ]
        self.gradients = [torch.zeros_like(parameter) for parameter in self.network.parameters()]
        self.views = [self.network.get_member(index) for index in self.active_members]
        self.fused_steps = [
            FusedStep(view, dict(zip(self.network.names, gradients, strict=True)))
            for view, *gradients in zip(self.views, *self.gradients, strict=True)
            if FusedStep.supports(view)
        ]

    def get_ramps(self) -> ops.Ramps | None:
        encoding = getattr(self.network.buffer_source, "encoding", None)
        return None if encoding is None else encoding.get_ramps()

    def compute_row_losses(self, x: Tensor, target_probabilities: Tensor, keep: Tensor) -> Tensor:
        logits = self.network(x.unflatten(0, (len(keep), -1)), keep).flatten(0, 1)
        return nn.functional.cross_entropy(logits, target_probabilities, reduction="none")

    def compute_gradients(self, batch_indices: Tensor, keep: Tensor) -> Sequence[Tensor]:
        if not self.fused_steps:
            return super().compute_gradients(batch_indices, keep)

        def run_kernel(index: int) -> None:
            step = self.fused_steps[index]
            step(self.training_set, self.noise_bank, batch_indices[index], keep[index])

        parallel_map(run_kernel, self.active_members)
        return self.gradients

    def begin_epoch(self, epoch: Epoch) -> None:
        super().begin_epoch(epoch)
        for index in self.active_members:
            if self.centroid_masks[index].all():
                rows = self.members[index][1].train_indices
                reinitialize_dead_centroids(
                    self.views[index], self.task.rows, rows, epoch, self.generator
                )

    def _sample_epoch_batches(self, rank: int, world_size: int) -> None:
        indices, masks = [], []
        for (options, _), rows, is_used in zip(
            self.members, self.member_rows, self.centroid_masks, strict=True
        ):
            indices.append(self._sample_batch_indices(rows, rank, world_size))
            indices[-1][:, 1] += NOISE_BANK_ROWS * self.noise_levels.index(options.noise)
            masks.append(is_used.repeat(self.epoch_steps, 1))
            masks[-1][:, is_used] = sample_dropout_masks(
                self.labels[is_used], options.centroid_dropout, self.epoch_steps, 1, self.generator
            )
        self.epoch_batches = [
            torch.stack(parts, 1).to(self.noise_bank.device) for parts in (indices, masks)
        ]


def _build_member(task: TrainingData, fold: Fold) -> LVC:
    """Take the shape from all of `task`, and the initial weights from the fold's training rows."""
    network, y = _RECIPE.create_network(task), task.rows.y[fold.train_indices]
    sample = fold.train_indices[
        sample_per_class(y.numpy(), _INITIALIZATION_ROWS_PER_CLASS, task.seed)
    ]
    fold_task = replace(task, rows=task.rows.take_rows(sample), split=ValidationSplit(len(sample)))
    return initialize_slp_lvc(network, fold_task)


def fit_networks(
    task: TrainingData, members: Sequence[tuple[NetworkOptions, Fold]], device: torch.device
) -> list[LogitFunction]:
    """Train one SLP-LVC for each of `members` on `device`, early-stopped on its holdout rows."""
    learner = BatchedLearner(
        replace(task, origin=replace(task.origin, shards=None)), members, device
    )
    optimizer = learner.build_optimizer()
    scheduler = learner.build_scheduler(optimizer, _EPOCHS * learner.epoch_steps)
    holdouts = [learner.task.rows.take_rows(fold.holdout_indices.to(device)) for _, fold in members]
    masks = [mask.to(device) for mask in learner.centroid_masks]
    best_epochs, active = [BestEpoch() for _ in members], learner.active_members

    def calibrate_member(network: LVC, index: int) -> tuple[float, float]:
        x, y, weights = holdouts[index]
        return fit_inverse_temperature(network(x, masks[index]).cpu(), y.cpu(), weights.cpu())

    try:
        for number in range(1, _EPOCHS + 1):
            learner.begin_epoch(Epoch(number - 1, _EPOCHS))
            learner.run_steps(optimizer, scheduler, learner.epoch_steps)
            for index in list(active):
                network, best = learner.evaluation_model.get_member(index), best_epochs[index]
                best.update_best(number, calibrate_member(network, index)[1], network)
                if number - best.last_improved_epoch >= _PATIENCE:
                    active.remove(index)
            if not active or task.deadline.is_expired:
                break
    finally:
        learner.release_device_memory()
    functions: list[LogitFunction] = []
    for index, (network, best) in enumerate(zip(learner.views, best_epochs, strict=True)):
        assert best.weights is not None
        network.load_state_dict(best.weights)
        functions.append(
            partial(_compute_logits, network, masks[index], calibrate_member(network, index)[0])
        )
    return functions


def _compute_logits(network: LVC, keep: Tensor, inverse_temperature: float, x: Tensor) -> Tensor:
    blocks = [network(block.to(keep.device), keep).cpu() for block in x.split(_BLOCK_ROWS)]
    return inverse_temperature * torch.cat(blocks)
