"""The recipes of the paper's two baselines (section 4)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from lvcnet.datasets.training_data import TrainingData
from lvcnet.nn import MLP, ModularNetwork
from lvcnet.nn.baselines import INITIAL_WEIGHT_BOUND
from lvcnet.random_streams import RandomStream
from lvcnet.training.learner import Learner
from lvcnet.training.recipes.base import EpochRecipe, MaxEpochs, Patience
from lvcnet.training.recipes.centroids import ActivationSetting

MLP_LEARNING_RATE = 0.01
InitialLearningRate = Annotated[float, Field(description="Learning rate of the first epoch.", ge=0)]


@torch.no_grad()
def initialize_uniform_weights(module: nn.Module, generator: torch.Generator) -> None:
    """Sample all parameters uniformly from [-0.1, 0.1], as the paper does for every network."""
    for parameter in module.parameters():
        parameter.uniform_(-INITIAL_WEIGHT_BOUND, INITIAL_WEIGHT_BOUND, generator=generator)


@dataclass(frozen=True, kw_only=True)
class PaperMLP(EpochRecipe):
    """The two-layer perceptron, trained by full-batch descent with an adaptive learning rate."""

    kind, name, scaling = "mlp", "mlp", "range"

    max_epochs: MaxEpochs = 500
    patience: Patience = 150
    perceptrons: Annotated[int, Field(description="Number of hidden units.", ge=1)] = 4
    learning_rate: InitialLearningRate = MLP_LEARNING_RATE

    def build_network(self, task: TrainingData) -> MLP:
        network = MLP(task.n_features, task.n_classes, self.perceptrons)
        initialize_uniform_weights(network, task.make_generator(RandomStream.INITIALIZATION))
        return network

    def build_learner(self, network: MLP, task: TrainingData) -> "MLPLearner":
        return MLPLearner(network, task, self.learning_rate)


class MLPLearner(Learner[MLP]):
    """Takes one full-batch step per epoch on the squared error."""

    def __init__(self, network: MLP, task: TrainingData, learning_rate: float) -> None:
        super().__init__(network, task)
        self.learning_rate = learning_rate

    def build_optimizer(self) -> Optimizer:
        return AdaptiveRateDescent(self.network, self.learning_rate, self.compute_loss)

    def compute_loss(self, step: int = 0) -> Tensor:
        x, y, weights = self.task.training
        return self.network.compute_loss(x, y) @ weights

    def get_training_loss(self) -> float:
        return float(self.compute_loss()) / self.task.n_train


class AdaptiveRateDescent(Optimizer):
    """Gradient descent on `compute_loss` with an adaptive learning rate  (bold driver).

    The paper does not specify its rule, so this is the customary one of its time. The learning rate
    rises by 5% after an improvement. If the loss rises by more than 4%, the step is reverted and
    the learning rate falls by 30%.
    """

    def __init__(
        self, network: nn.Module, learning_rate: float, compute_loss: Callable[[], Tensor]
    ) -> None:
        super().__init__(network.parameters(), {"lr": learning_rate})
        self.compute_loss = compute_loss

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            previous_loss = (closure or self._compute_gradients)()
        group = self.param_groups[0]
        previous_values = [parameter.clone() for parameter in group["params"]]
        for parameter in group["params"]:
            parameter.sub_(parameter.grad, alpha=group["lr"])
        if (new_loss := self.compute_loss()) <= 1.04 * previous_loss:
            group["lr"] *= 1.05 if new_loss < previous_loss else 1
        else:
            for parameter, value in zip(group["params"], previous_values, strict=True):
                parameter.copy_(value)
            group["lr"] *= 0.7
        return previous_loss

    def _compute_gradients(self) -> Tensor:
        self.zero_grad()
        (loss := self.compute_loss()).backward()
        return loss


@dataclass(frozen=True, kw_only=True)
class PaperModularNetwork(EpochRecipe):
    """The mixture of experts, trained by online SGD at `learning_rate` / epoch number."""

    kind, name, scaling = "mnn", "mnn", "range"

    perceptrons: Annotated[int, Field(description="Number of experts.", ge=1)] = 4
    activation: ActivationSetting = "tanh"
    learning_rate: InitialLearningRate = 0.2

    def build_network(self, task: TrainingData) -> ModularNetwork:
        sizes = task.n_features, task.n_classes, self.perceptrons
        network = ModularNetwork(*sizes, activation=self.activation)
        initialize_uniform_weights(network, task.make_generator(RandomStream.INITIALIZATION))
        return network

    def build_learner(self, network: ModularNetwork, task: TrainingData) -> "ExpertsLearner":
        return ExpertsLearner(network, task, self.learning_rate)


class ExpertsLearner(Learner[ModularNetwork]):
    """Makes one online pass per epoch on equation (8)."""

    def __init__(self, network: ModularNetwork, task: TrainingData, learning_rate: float) -> None:
        super().__init__(network, task)
        self.learning_rate = learning_rate

    @property
    def has_gradients(self) -> bool:
        return False

    def build_optimizer(self) -> Optimizer:
        return OnlineSGD(self)

    def build_scheduler(self, optimizer: Optimizer, step_count: int) -> LRScheduler:
        return LambdaLR(optimizer, lambda epoch: 1 / (epoch + 1))

    def get_training_loss(self) -> float:
        x, y, weights = self.task.training
        return float(self.network.compute_loss(x, y) @ weights) / len(y)


class OnlineSGD(Optimizer):
    """One step is a compiled pass of stochastic gradient descent, on the CPU."""

    def __init__(self, learner: ExpertsLearner) -> None:
        super().__init__(learner.network.parameters(), {"lr": learner.learning_rate})
        self.learner = learner

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] = lambda: None) -> Any:  # type: ignore[override]
        from lvcnet.training.recipes.online_kernels import train_experts

        closure()
        network, (x, y, weights) = self.learner.network, self.learner.task.training
        experts, gate = (
            _stack_weight_and_bias(network.experts),
            _stack_weight_and_bias(network.gate),
        )
        train_experts(
            nn.functional.pad(x, (0, 1), value=1.0).cpu().numpy(),
            network.encode_targets(y).cpu().numpy(),
            weights.cpu().numpy() * self.param_groups[0]["lr"],
            torch.randperm(len(y), generator=self.learner.generator).numpy(),
            experts.numpy().reshape(network.perceptrons, network.n_outputs, -1),
            gate.numpy(),
            network.activation == "tanh",
        )
        for layer, stacked in (network.experts, experts), (network.gate, gate):
            layer.weight.copy_(stacked[:, :-1])
            layer.bias.copy_(stacked[:, -1])


def _stack_weight_and_bias(layer: nn.Linear) -> Tensor:
    return torch.column_stack([layer.weight, layer.bias]).cpu()
