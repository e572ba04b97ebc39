"""The `paper` recipe: the training epoch exactly as section 3 of the paper defines it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.optim import Optimizer

from lvcnet.datasets.training_data import TrainingData
from lvcnet.nn import KNNLVC, LVC, MLP, SLPLVC
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.random_streams import RandomStream
from lvcnet.training.learner import Learner
from lvcnet.training.recipes.base import EpochRecipe
from lvcnet.training.recipes.baselines import (
    MLP_LEARNING_RATE,
    AdaptiveRateDescent,
    initialize_uniform_weights,
)
from lvcnet.training.recipes.centroids import (
    ActivationSetting,
    K,
    ModeSetting,
    initialize_centroids,
    perturb_coincident_centroids,
)
from lvcnet.training.result import FitResult

_BLOCK_ROWS = 65_536
# The paper's learning rates, and the size of its largest training set. An epoch sums over the rows,
# so above that size the learning rates are scaled down in proportion.
_CENTROID_RATE, _PERCEPTRON_RATE, _PAPER_MAX_ROWS = 0.05, 0.01, 500


def _scale_learning_rate(rate: float, task: TrainingData) -> float:
    return rate * min(1.0, _PAPER_MAX_ROWS / task.n_rows)


@dataclass(frozen=True, kw_only=True)
class PaperKNNLVC(EpochRecipe):
    """kNN-LVC as published."""

    kind, name, scaling = "knn_lvc", "paper", "range"

    k: K = 3
    centroids_per_class: Annotated[int, Field(description="Centroids per class.", ge=1)] = 10
    centroid_rate: Annotated[
        float | None,
        Field(
            description="Learning rate of the online centroid updates. Automatic: 0.05, and lower "
            "above 500 rows.",
            ge=0,
        ),
    ] = None
    reposition: Annotated[bool, Field(description="Reposition all centroids in each epoch.")] = True

    def build_network(self, task: TrainingData) -> LVC:
        network = KNNLVC(task.n_features, task.n_classes, self.centroids_per_class, self.k)
        return initialize_centroids(network, task, reset=True)

    def resolve_learning_rates(self, task: TrainingData) -> tuple[float, float]:
        """Return the learning rates of the centroids and of the perceptrons."""
        rate = self.centroid_rate
        return _scale_learning_rate(_CENTROID_RATE, task) if rate is None else rate, 0.0

    def build_learner(self, network: LVC, task: TrainingData) -> "PaperLearner":
        return PaperLearner(self, network, task)


@dataclass(frozen=True, kw_only=True)
class PaperSLPLVC(PaperKNNLVC):
    """SLP-LVC as published."""

    kind = "slp_lvc"

    perceptrons: Annotated[
        int | None,
        Field(description="Hidden units. Automatic: one per class, from 4 to 32.", ge=1),
    ] = None
    mode: ModeSetting = "global"
    activation: ActivationSetting = "tanh"
    learning_rate: Annotated[
        float | None,
        Field(
            description="Perceptron learning rate. Automatic: 0.01, and lower above 500 rows.",
            ge=0,
        ),
    ] = None
    mlp_epochs: Annotated[
        int, Field(description="Epochs of MLP pretraining for the perceptrons.", ge=0)
    ] = 0

    def build_network(self, task: TrainingData) -> LVC:
        perceptrons = self.perceptrons or min(max(task.n_classes, 4), 32)
        network = SLPLVC(
            task.n_features,
            task.n_classes,
            perceptrons,
            self.mode,
            activation=self.activation,
            centroids_per_class=self.centroids_per_class,
            k=self.k,
        )
        if network.linear is not None:
            mlp = MLP(task.n_features, task.n_classes, perceptrons)
            x, y, weights = task.training
            initialize_uniform_weights(mlp, task.make_generator(RandomStream.INITIALIZATION))
            optimizer = AdaptiveRateDescent(
                mlp, MLP_LEARNING_RATE, lambda: mlp.compute_loss(x, y) @ weights
            )
            for _ in range(self.mlp_epochs):
                optimizer.step()
            network.linear.load_state_dict(mlp.hidden.state_dict())
        return initialize_centroids(network, task, reset=True)

    def resolve_learning_rates(self, task: TrainingData) -> tuple[float, float]:
        rate = self.learning_rate
        if rate is None:
            rate = _scale_learning_rate(_PERCEPTRON_RATE, task)
        return super().resolve_learning_rates(task)[0], rate


class PaperLearner(Learner[LVC]):
    """Maximizes the paper's discriminant D, with one `PaperEpoch` step per epoch."""

    learning_rate_settings = "centroid_rate or learning_rate"

    def __init__(self, recipe: PaperKNNLVC, network: LVC, task: TrainingData) -> None:
        super().__init__(network, task)
        self.recipe = recipe

    @property
    def has_gradients(self) -> bool:
        return self.network.get_layer() is not None

    def build_optimizer(self) -> Optimizer:
        return PaperEpoch(self, *self.recipe.resolve_learning_rates(self.task))

    def build_result(self, final_model: LVC, validation_model: LVC) -> FitResult:
        return FitResult(
            perturb_coincident_centroids(final_model, self.task),
            perturb_coincident_centroids(validation_model, self.task),
        )

    def compute_loss(self, step: int) -> Tensor | None:
        """Return -D, summed over the rows."""
        if not self.has_gradients:
            return None
        blocks = zip(*(tensor.split(_BLOCK_ROWS) for tensor in self.task.training), strict=True)
        # The centroids' online update does not use their gradient.
        discriminant = partial(self.network.discriminant, detach_centroids=True)
        return -torch.stack([discriminant(x, y) @ weights for x, y, weights in blocks]).sum()


class PaperEpoch(Optimizer):
    """One step is the paper's whole epoch. The closure computes the perceptrons' gradients."""

    def __init__(self, learner: PaperLearner, centroid_rate: float, perceptron_rate: float) -> None:
        self.learner, network = learner, learner.network
        groups = [{"name": "centroids", "params": [network.centroids], "lr": centroid_rate}]
        if (layer := network.get_layer()) is not None:
            groups += [{"name": "perceptrons", "params": list(layer[:2]), "lr": perceptron_rate}]
        super().__init__(groups, {})

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        loss, network, rows = closure(), self.learner.network, self.learner.task.training
        with disable_grad_on_cpu():
            anchors = network.anchors(rows.x) if self.learner.recipe.reposition else None
            self._step_perceptrons()
            if anchors is not None:
                network.reposition(anchors, only=torch.isin(network.labels, rows.y))
            self._update_centroids_online()
        return loss

    def _step_perceptrons(self) -> None:
        """Apply equations (4) to (6). kNN-LVC has no perceptrons."""
        for group in self.param_groups[1:]:
            for parameter in group["params"]:
                parameter -= group["lr"] * parameter.grad

    def _update_centroids_online(self) -> None:
        """Apply equations (7a) and (7b). They are sequential, so they run on the CPU."""
        from lvcnet.training.recipes.online_kernels import move_centroids

        network, (x, y, weights) = self.learner.network, self.learner.task.training
        learning_rate = self.param_groups[0]["lr"]
        is_active = slice(None) if network.active is None else network.get_active_centroid_mask()
        # Above 0.5, a row with a large weight would move a centroid past the row itself.
        row_rates = (learning_rate * weights).clamp_max(max(0.5, learning_rate))
        order = torch.randperm(len(y), generator=self.learner.generator)
        centroids, labels = _to_array(network.centroids[is_active]), network.labels[is_active]
        move_centroids(
            *map(_to_array, (network.embed_rows(x), y, row_rates, order)),
            centroids,
            _to_array(labels),
            min(network.k, len(labels)),
        )
        network.centroids[is_active] = torch.from_numpy(centroids).to(x.device)


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().contiguous().numpy()
