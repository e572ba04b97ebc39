"""Mini-batch training: AdamW with a one-cycle schedule, then fine-tuning on all data."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import ConstantLR, LRScheduler, OneCycleLR

from lvcnet import ops
from lvcnet.datasets.training_data import TrainingData
from lvcnet.deadline import NO_DEADLINE
from lvcnet.nn import Network
from lvcnet.ops.dispatch import disable_grad_on_cpu, force_cpu_kernels
from lvcnet.progress import ProgressCallback, ProgressState
from lvcnet.random_streams import RandomStream
from lvcnet.training.batches import oversample_rare_classes, sample_shuffled_batches
from lvcnet.training.constraints import WeightConstraint
from lvcnet.training.learner import Epoch, Learner, ValidationScore, compute_accuracy
from lvcnet.training.regularizers import NOISE_BANK_ROWS, RAMP_NOISE_PERIOD, sample_noise_bank
from lvcnet.training.step_runner import OptimizerStepRunner
from lvcnet.uncertainty.calibration import fit_inverse_temperature

BETAS = (0.9, 0.95)
WEIGHT_DECAY, _DISTILLATION_WEIGHT_DECAY = 0.1, 0.03
_WARMUP_FRACTION = 0.1
# Fine-tuning: its length relative to the best epoch's number, and its relative peak learning rate.
_HARD_LABEL_FINE_TUNING, _DISTILLATION_FINE_TUNING = (0.4, 0.5), (1.5, 1.0)
_AVERAGING_INTERVAL = 4  # in steps


class MiniBatchOptions(NamedTuple):
    """The settings of a `MiniBatchRecipe`, with automatic values resolved."""

    steps: float
    batch_size: int
    learning_rate: float
    noise: float
    use_all_rows: bool


def build_one_cycle_scheduler(optimizer: Optimizer, peak: float, step_count: int) -> LRScheduler:
    """Warm up to the learning rate `peak`, then decay to zero along a cosine."""
    if step_count < 5:
        optimizer.param_groups[0].update(lr=peak / 2, initial_lr=peak / 2)
        return ConstantLR(optimizer, 1.0)
    total_steps = step_count + 1  # so that the last step's learning rate is above zero
    warmup = max(_WARMUP_FRACTION, 2 / total_steps)
    return OneCycleLR(
        optimizer, peak, total_steps, pct_start=warmup, div_factor=10, cycle_momentum=False
    )


class MiniBatchLearner[Net: Network](Learner[Net]):
    """Samples an epoch's batches, noise and dropout masks in advance, so no step waits for the CPU.

    On hard labels the best epoch can occur at a high learning rate, so the epoch's average weights
    are validated. Soft targets have no label noise to overfit, so the last epoch is selected.
    """

    def __init__(self, options: MiniBatchOptions, network: Net, task: TrainingData) -> None:
        super().__init__(network, task)
        x, y, _ = task.training
        generator = task.make_generator(RandomStream.INPUT_NOISE)
        self.noise_bank = sample_noise_bank(x, y, options.noise, generator, self.get_ramps())
        self._select_training_set(all_rows=False)
        self.is_distilled = task.transfer_set is not None
        self.steps, self.peak_learning_rate = options.steps, options.learning_rate
        self.batch_size = min(options.batch_size, 4 * len(self.training_set.x))
        self.weight_decay = _DISTILLATION_WEIGHT_DECAY if self.is_distilled else WEIGHT_DECAY
        self._fine_tuning = (
            _DISTILLATION_FINE_TUNING if self.is_distilled else _HARD_LABEL_FINE_TUNING
        )
        self.fine_tunes = options.use_all_rows and task.n_train < task.n_rows
        self.fused = True  # set by the code that runs the loop
        self.total_loss, self.steps_taken, self.epochs_begun = torch.zeros(()), 0, 0
        self.step_runner: OptimizerStepRunner | None = None
        self.averaged_network: Net | None = None
        self.averages_weights, self.epoch_deadline = False, NO_DEADLINE
        self.constraints: list[WeightConstraint] = []

    @property
    def selects_last_epoch(self) -> bool:
        return self.is_distilled or any(constraint.has_schedule for constraint in self.constraints)

    @property
    def evaluation_model(self) -> Net:
        return self.network if self.averaged_network is None else self.averaged_network

    def get_ramps(self) -> ops.Ramps | None:
        """Return the encoding that is applied to a batch before the noise is added, if any."""
        return None

    def compute_row_losses(self, x: Tensor, target_probabilities: Tensor, keep: Tensor) -> Tensor:
        """Return each row's loss, using the centroids or regions in the dropout mask `keep`."""
        raise NotImplementedError

    def sample_dropout_masks(self, step_count: int, generator: torch.Generator) -> Tensor:
        """Return the `keep` mask of each step."""
        raise NotImplementedError

    def move_to(self, device: torch.device, dtype: torch.dtype) -> None:
        previous_x = self.task.rows.x
        super().move_to(device, dtype)
        self.noise_bank = self.noise_bank.to(device, dtype)
        self.total_loss = self.total_loss.to(device)
        if self.task.rows.x is not previous_x:  # otherwise a CUDA graph may use `training_set`
            self._select_training_set(all_rows=False)
        if self.averaged_network is not None:
            self.averaged_network.to(device, dtype)

    def build_optimizer(self) -> Optimizer:
        optimizer = AdamW(
            self.network.parameters(),
            self.peak_learning_rate,
            BETAS,
            weight_decay=self.weight_decay,
            fused=self.fused,
        )
        if self.constraints:
            optimizer.register_step_post_hook(lambda *_: self.project_weights())
        return optimizer

    def project_weights(self) -> None:
        for constraint in self.constraints:
            constraint.project_weights()

    def postprocess_weights(self) -> None:
        """Complete the constraints' schedules, even if training was stopped early."""
        self._schedule_constraints(1.0, is_fine_tuning=False)

    def build_scheduler(self, optimizer: Optimizer, step_count: int) -> LRScheduler:
        return build_one_cycle_scheduler(optimizer, self.peak_learning_rate, step_count)

    def begin_epoch(self, epoch: Epoch) -> None:
        super().begin_epoch(epoch)
        self.epochs_begun, self.averaged_network = epoch.number + 1, None
        # The last epoch ends at a learning rate of zero, so its weights need no averaging.
        needs_averaging = not self.selects_last_epoch and self.epochs_begun != epoch.total
        self.averages_weights = needs_averaging and self.epoch_steps > 2 * _AVERAGING_INTERVAL
        fine_tuning_epochs = self.fine_tunes * self._get_fine_tuning_epoch_count(epoch.total)
        remaining_epochs = epoch.total - epoch.number + fine_tuning_epochs
        self.epoch_deadline = self.task.deadline.take_fraction(1 / max(remaining_epochs, 1))
        self._schedule_constraints(self.epochs_begun / epoch.total, is_fine_tuning=False)
        self._load_shard(epoch.number, all_rows=False)
        self._sample_epoch_batches(epoch.rank, epoch.world_size)

    def compute_loss(self, step: int) -> Tensor:
        self.steps_taken += 1
        self._update_averaged_network(step)
        return self.compute_batch_loss(*(tensor[step] for tensor in self.epoch_batches))

    def run_steps(
        self, optimizer: Optimizer, scheduler: LRScheduler | None, step_count: int
    ) -> None:
        """Run the first `step_count` steps of the epoch, without Lightning.

        Steps after `epoch_deadline` are skipped, but the schedule still advances and so completes.
        """
        assert scheduler is not None
        if self.step_runner is None:
            self.step_runner = OptimizerStepRunner(
                self.compute_gradients, optimizer, self.project_weights
            )
        with force_cpu_kernels():
            for start in range(0, step_count, _AVERAGING_INTERVAL):
                if start and self.epoch_deadline.is_expired:
                    scheduler.last_epoch += step_count - start
                    break
                self._update_averaged_network(start)
                steps = slice(start, min(start + _AVERAGING_INTERVAL, step_count))
                batches = (tensor[steps] for tensor in self.epoch_batches)
                self.step_runner.run_steps(scheduler, *batches)
                self.steps_taken += steps.stop - start

    def get_training_loss(self) -> float:
        return float(self.total_loss) / self.steps_taken

    def evaluate_validation(self) -> ValidationScore:
        """Select by log loss after temperature scaling, which has less variance than the error."""
        rows = self.task.validation
        logits = self.evaluation_model(rows.x)
        loss = fit_inverse_temperature(logits.cpu(), rows.y.cpu(), rows.weights.cpu())[1]
        accuracy = compute_accuracy(logits.argmax(1), rows)
        metrics = {"validation_loss": loss, "validation_accuracy": accuracy}
        return ValidationScore(-self.epochs_begun if self.selects_last_epoch else loss, metrics)

    def fine_tune_on_all_data(
        self, optimizer: Optimizer, best_epoch: int, epochs_done: int, progress: ProgressCallback
    ) -> None:
        """Run a second cycle on training and validation rows. Each process takes whole batches."""
        _, relative_learning_rate = self._fine_tuning
        epoch_count = self._get_fine_tuning_epoch_count(best_epoch)
        peak = relative_learning_rate * self.peak_learning_rate
        scheduler = build_one_cycle_scheduler(optimizer, peak, epoch_count * self.epoch_steps)
        self.release_device_memory()  # a captured CUDA graph would read the old training set
        self._select_training_set(all_rows=True)
        self.averages_weights = False
        for index in range(epoch_count):
            self.epoch_deadline = self.task.deadline.take_fraction(1 / (epoch_count - index))
            self.generator = self.task.make_generator(RandomStream.EPOCH, epochs_done + index)
            self._schedule_constraints((index + 1) / epoch_count, is_fine_tuning=True)
            self._load_shard(epochs_done + index, all_rows=True)
            self._sample_epoch_batches(rank=0, world_size=1)
            self.run_steps(optimizer, scheduler, self.epoch_steps)
            progress(ProgressState("fine-tuning", index + 1, epoch_count))

    def release_device_memory(self) -> None:
        if self.step_runner is not None:
            self.step_runner.release_graph()
        self.step_runner = None

    def compute_batch_loss(self, batch_indices: Tensor, keep: Tensor) -> Tensor:
        """`batch_indices` has two rows: indices into `training_set` and into `noise_bank`."""
        row_indices, noise_indices = batch_indices.movedim(-2, 0).flatten(1)
        x, target_indices, weights = (
            tensor.index_select(0, row_indices) for tensor in self.training_set[:3]
        )
        target_probabilities = self.training_set.targets.index_select(0, target_indices)
        x = x if (ramps := self.get_ramps()) is None else ramps(x)
        x.add_(self.noise_bank.index_select(0, noise_indices))
        losses = self.compute_row_losses(x, target_probabilities, keep)
        loss = torch.dot(losses.to(weights.dtype), weights / batch_indices.shape[-1])
        self.total_loss += loss.detach()
        return loss

    def compute_gradients(self, batch_indices: Tensor, keep: Tensor) -> Sequence[Tensor]:
        """Return the gradient of `compute_batch_loss` for each of the network's parameters."""
        with torch.enable_grad():
            loss = self.compute_batch_loss(batch_indices, keep)
        return torch.autograd.grad(loss, list(self.network.parameters()))

    def _schedule_constraints(self, progress: float, *, is_fine_tuning: bool) -> None:
        for constraint in self.constraints:
            self.release_device_memory()  # a captured CUDA graph has the previous projection
            constraint.begin_epoch(progress, is_fine_tuning=is_fine_tuning)
        self.project_weights()

    def _get_fine_tuning_epoch_count(self, best_epoch: int) -> int:
        return max(1, round(self._fine_tuning[0] * best_epoch))

    def _select_training_set(self, *, all_rows: bool) -> None:
        dataset = self.task.get_soft_target_dataset(all_rows=all_rows)
        self.training_set, self.sampling_indices = oversample_rare_classes(dataset)

    def _load_shard(self, epoch: int, *, all_rows: bool) -> None:
        if (shards := self.task.origin.shards) is None:
            return
        self.release_device_memory()
        # Selecting the first shard frees the previous one before the next is encoded.
        self._select_training_set(all_rows=all_rows)
        with disable_grad_on_cpu():
            dataset = (
                None
                if self.epoch_deadline.is_expired
                else shards.load_dataset(epoch, all_rows=all_rows)
            )
        if dataset is not None:
            dataset = dataset.to(self.noise_bank.device, self.noise_bank.dtype)
            self.training_set, self.sampling_indices = oversample_rare_classes(dataset)

    @torch.no_grad()
    def _update_averaged_network(self, step: int) -> None:
        """torch's `AveragedModel` gives the same weights, but an update takes 5 times as long."""
        if not self.averages_weights or step % _AVERAGING_INTERVAL:
            return
        if self.averaged_network is None:
            self.averaged_network = deepcopy(self.network)
        pairs = zip(self.averaged_network.parameters(), self.network.parameters(), strict=True)
        for average, current in pairs:
            average.lerp_(current, 1 / (step // _AVERAGING_INTERVAL + 1))

    def _sample_epoch_batches(self, rank: int, world_size: int) -> None:
        indices = self._sample_batch_indices(self.sampling_indices, rank, world_size)
        masks = self.sample_dropout_masks(self.epoch_steps, self.generator)
        self.epoch_batches = [tensor.to(self.noise_bank.device) for tensor in (indices, masks)]
        self.total_loss.zero_()
        self.steps_taken = 0

    def _sample_batch_indices(self, rows: Tensor, rank: int, world_size: int) -> Tensor:
        """Return each step's `batch_indices`. Every process takes a slice of the same `rows`."""
        step_count, generator = self.epoch_steps, self.generator
        batch_size = -(-self.batch_size // world_size) * world_size
        positions = sample_shuffled_batches(len(rows), step_count, batch_size, generator)
        noise_indices = torch.randint(NOISE_BANK_ROWS, positions.shape, generator=generator)
        if self.get_ramps() is not None:  # each process's slice then has the same period
            noise_indices = noise_indices[:, torch.arange(batch_size) % RAMP_NOISE_PERIOD]
        return torch.stack([rows[positions], noise_indices], 1)[..., rank::world_size].contiguous()
