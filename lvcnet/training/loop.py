"""The epoch loop: history, best-epoch selection, early stopping and fine-tuning.

`LitEpochs` drives it from Lightning's hooks. Trials and grid searches call `run_epochs`.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lvcnet.errors import DivergenceError
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.progress import ProgressCallback
from lvcnet.training.learner import Epoch, Learner, ValidationScore
from lvcnet.training.mini_batch_learner import MiniBatchLearner
from lvcnet.training.result import FitResult

Weights = dict[str, Tensor]


def copy_weights(network: nn.Module) -> Weights:
    return {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}


@dataclass
class BestEpoch:
    """The epoch with the lowest validation criterion, and its weights."""

    number: int = 0  # from 1
    weights: Weights | None = None
    criterion: float = math.inf
    last_improved_epoch: int = 0

    def update_best(self, number: int, criterion: float, network: nn.Module) -> None:
        """A tie keeps the later epoch, which has trained longer, but is not an improvement."""
        if criterion <= self.criterion:
            self.number, self.weights = number, copy_weights(network)
        if criterion < self.criterion:
            self.criterion, self.last_improved_epoch = criterion, number


@dataclass
class LoopState:
    """The state that a checkpoint holds, besides the network, optimizer and scheduler."""

    history: list[dict[str, float]] = field(default_factory=list)  # the metrics of each epoch
    best: BestEpoch = field(default_factory=BestEpoch)
    validation_weights: Weights | None = None  # set when training ends
    final_weights: Weights | None = None  # set by fine-tuning on all data

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return replace(cls(**values), best=BestEpoch(**values["best"]))

    def to_dict(self) -> dict[str, Any]:
        """Return tensors and built-in types, which load with `weights_only=True`."""
        return asdict(self)

    @property
    def epochs_done(self) -> int:
        return len(self.history)

    @property
    def is_done(self) -> bool:
        return self.validation_weights is not None


@dataclass
class EpochLoop:
    """Trains `learner` for up to `epoch_count` epochs, with early stopping after `patience`."""

    learner: Learner[Any]
    epoch_count: int
    patience: int
    state: LoopState = field(default_factory=LoopState)

    def run_epochs(self) -> None:
        """Train without Lightning, and load the best epoch's weights."""
        learner, optimizer = self.learner, self.learner.build_optimizer()
        scheduler = learner.build_scheduler(optimizer, self.epoch_count * learner.epoch_steps)
        try:
            while not self.should_stop():
                self.begin_epoch()
                learner.run_steps(optimizer, scheduler, learner.epoch_steps)
                self.end_epoch(learner.evaluate_validation)
        finally:
            learner.release_device_memory()
        self._load_best_weights()

    @disable_grad_on_cpu()
    def begin_epoch(self, rank: int = 0, world_size: int = 1) -> None:
        self.learner.begin_epoch(Epoch(self.state.epochs_done, self.epoch_count, rank, world_size))

    @disable_grad_on_cpu()
    def end_epoch(self, validate: Callable[[], ValidationScore]) -> dict[str, float]:
        """Check for divergence, call `validate`, and return the epoch's new history entry."""
        state, loss = self.state, self.learner.get_training_loss()
        self._check_divergence(loss or 0.0)
        criterion, metrics = validate()
        training_metrics = {} if loss is None else {"training_loss": loss}
        state.history.append({"epoch": state.epochs_done + 1, **training_metrics, **metrics})
        state.best.update_best(state.epochs_done, criterion, self.learner.evaluation_model)
        return state.history[-1]

    def should_stop(self, *, allow_early_stopping: bool = True) -> bool:
        epochs_done = self.state.epochs_done
        is_stalled = epochs_done - self.state.best.last_improved_epoch >= self.patience
        return epochs_done >= self.epoch_count or (allow_early_stopping and is_stalled)

    @disable_grad_on_cpu()
    def end_training(self, optimizer: Optimizer | None, progress: ProgressCallback) -> None:
        """Store the best epoch's weights and, given an `optimizer`, fine-tune them on all data.

        The network is left with the last epoch's weights, which a checkpoint callback expects.
        """
        state, learner, network = self.state, self.learner, self.learner.network
        last_weights = copy_weights(network)
        self._load_best_weights()
        validation_weights = copy_weights(network)
        if optimizer and isinstance(learner, MiniBatchLearner) and learner.fine_tunes:
            learner.fine_tune_on_all_data(optimizer, state.best.number, state.epochs_done, progress)
            self._check_divergence(0.0)
            state.final_weights = copy_weights(network)
        network.load_state_dict(last_weights)
        state.validation_weights = validation_weights

    def build_result(self) -> FitResult:
        """Return CPU copies of the network with the weights that `end_training` stored."""
        state = self.state
        assert state.validation_weights is not None
        validation_model = final_model = self._copy_network(state.validation_weights)
        if state.final_weights is not None:
            final_model = self._copy_network(state.final_weights)
        result = self.learner.build_result(final_model, validation_model)
        epochs = {"epochs": state.epochs_done, "best_epoch": state.best.number}
        return replace(result, metadata=epochs | result.metadata)

    def _load_best_weights(self) -> None:
        if self.state.best.weights is not None:
            self.learner.network.load_state_dict(self.state.best.weights)
        self.learner.postprocess_weights()

    def _copy_network(self, weights: Weights) -> Any:
        network = deepcopy(self.learner.network).to("cpu", torch.float32).eval()
        network.load_state_dict(weights)
        return network

    def _check_divergence(self, loss: float) -> None:
        parameters = self.learner.network.parameters()
        squared_norms = [float(parameter.square().sum()) for parameter in parameters]
        if not all(map(math.isfinite, [loss, *squared_norms])):
            raise DivergenceError(
                f"training diverged in epoch {self.state.epochs_done + 1}: "
                f"lower {self.learner.learning_rate_settings}"
            )
