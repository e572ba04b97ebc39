"""The model-specific part of training in epochs: optimizer, scheduler, loss and validation."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.nn import Network
from lvcnet.ops.dispatch import force_cpu_kernels
from lvcnet.random_streams import RandomStream
from lvcnet.training.result import FitResult


class Epoch(NamedTuple):
    """The position of an epoch in the schedule, and of this process among the DDP processes."""

    number: int  # from 0
    total: int
    rank: int = 0
    world_size: int = 1


class ValidationScore(NamedTuple):
    """The criterion that selects the best epoch (lower is better), and the metrics to log."""

    criterion: float
    metrics: dict[str, float]


class Learner[Net: Network]:
    """Hooks for `EpochLoop`. The defaults are the papers': one step an epoch, selected by error.

    For an exact resume, all state that outlasts an epoch must be in the network, the optimizer or
    the scheduler, and all random numbers must come from `task.make_generator`.
    """

    learning_rate_settings: ClassVar[str] = "learning_rate"  # named in the divergence error
    supports_ddp: ClassVar[bool] = False

    def __init__(self, network: Net, task: TrainingData) -> None:
        self.network, self.task = network, task
        self.epoch_steps = 1  # set by the code that runs the loop

    @property
    def has_gradients(self) -> bool:
        """False if the optimizer updates the weights in a compiled kernel, without autograd."""
        return True

    @property
    def evaluation_model(self) -> Net:
        """The network that is validated after an epoch, and saved if that epoch is the best."""
        return self.network

    def move_to(self, device: torch.device, dtype: torch.dtype) -> None:
        """Move the training data to `device`, where it stays for the whole fit."""
        self.task = self.task.to(device, dtype)

    def build_optimizer(self) -> Optimizer:
        raise NotImplementedError

    def build_scheduler(self, optimizer: Optimizer, step_count: int) -> LRScheduler | None:
        """Return a scheduler that is stepped after each of the `step_count` optimizer steps."""
        return None

    def begin_epoch(self, epoch: Epoch) -> None:
        self.generator = self.task.make_generator(RandomStream.EPOCH, epoch.number)

    def compute_loss(self, step: int) -> Tensor | None:
        """Return the loss of this `step` of the epoch, or None without gradients."""
        return None

    def run_steps(
        self, optimizer: Optimizer, scheduler: LRScheduler | None, step_count: int
    ) -> None:
        """Run the first `step_count` steps of the epoch, without Lightning."""

        def compute_gradients(step: int) -> Any:
            optimizer.zero_grad()
            with torch.enable_grad():
                if (loss := self.compute_loss(step)) is not None:
                    loss.backward()
            return loss

        with force_cpu_kernels():
            for step in range(step_count):
                optimizer.step(partial(compute_gradients, step))
                if scheduler is not None:
                    scheduler.step()

    def release_device_memory(self) -> None:
        """Free any CUDA graph."""

    def get_training_loss(self) -> float | None:
        """Return the mean loss per row of the epoch that has just ended."""
        return None

    def evaluate_validation(self) -> ValidationScore:
        rows = self.task.validation
        accuracy = compute_accuracy(self.network.predict(rows.x), rows)
        return ValidationScore(1 - accuracy, {"validation_accuracy": accuracy})

    def postprocess_weights(self) -> None:
        """Modify the network after the best epoch's weights are loaded, for example to prune it."""

    def build_result(self, final_model: Net, validation_model: Net) -> FitResult:
        return FitResult(final_model, validation_model)


def compute_accuracy(predicted: Tensor, rows: LabeledTensors) -> float:
    """Return the weighted accuracy of the class indices `predicted`."""
    is_correct, weights = (predicted == rows.y).cpu().double(), rows.weights.cpu().double()
    return float(is_correct @ weights / weights.sum())
