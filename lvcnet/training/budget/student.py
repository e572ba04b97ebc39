"""The model-specific part of a fit with `max_bytes`."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from lvcnet.datasets.training_data import TrainingData
from lvcnet.nn import Network
from lvcnet.quantization.flash import HeadShape
from lvcnet.quantization.head_quantizer import compute_weight_steps
from lvcnet.training.recipes.mini_batch import MiniBatchRecipe


class StudentSize(NamedTuple):
    """The sizes that are fixed before training. Pruning fits the layer to the remaining bytes."""

    unit_count: int  # perceptrons or hyperplanes
    prototypes_per_class: int  # centroids or regions
    is_dense: bool = False  # whether only whole features are pruned


class Student[Recipe: MiniBatchRecipe, Net: Network]:
    """Sizes, prunes and rounds the networks that `recipe` trains on `task`."""

    # The steps of the final fit and of a trial, relative to those of a fit without a budget.
    step_factor: ClassVar[float]
    trial_step_factor: ClassVar[float]
    # The group lasso: while the layer is too large, each step shortens a feature's weight vector
    # by this multiple of the peak learning rate.
    shrinkage: ClassVar[float] = 0.0

    def __init__(self, recipe: Recipe, task: TrainingData) -> None:
        self.recipe, self.task = recipe, task

    def iter_sizes(self, byte_count: int) -> Iterator[StudentSize]:
        """Yield ways to divide `byte_count` bytes of tables. For 0, the first is the smallest."""
        raise NotImplementedError

    def configure_recipe(self, size: StudentSize) -> Recipe:
        raise NotImplementedError

    def get_shape(self, size: StudentSize, feature_count: int, weight_count: int) -> HeadShape:
        raise NotImplementedError

    def get_weights(self, network: Net) -> Tensor:
        """Return the (units, features) prunable weights, which are 0 once they are pruned."""
        raise NotImplementedError

    def get_unit_importances(self, network: Net) -> Tensor:
        """Return the (units, 1) factors from a unit's squared error to that of the logits."""
        return self.get_weights(network).new_ones(1, 1)

    def add_to_biases(self, network: Net, values: Tensor) -> None:
        raise NotImplementedError

    def scale_weights(self, network: Net, factors: Tensor) -> None:
        """Multiply the prunable weights in place. A factor of 0 prunes one."""
        raise NotImplementedError

    def round_parameters(self, network: Net, level_steps: Tensor) -> dict[Tensor, Tensor]:
        """Return the int8 value of each parameter, for features with these `level_steps`."""
        raise NotImplementedError

    def fold_scales(self, network: Any) -> tuple[Network, Tensor]:
        """Return a trained network as the public module, and the factors of its input features."""
        return network, torch.ones(network.in_features)

    def find_used_features(self, network: Any) -> Tensor:
        """Return the mask of the unpruned features, for the result of `fold_scales`."""
        raise NotImplementedError

    def select_features(self, network: Any, mask: Tensor) -> Network:
        """Return the result of `fold_scales` without the features that `mask` excludes."""
        raise NotImplementedError


def round_weights(weights: Tensor, level_steps: Tensor) -> Tensor:
    """Round (units, features) `weights` as `quantize_head` does. `level_steps` must be nonzero."""
    steps = compute_weight_steps(weights * level_steps) / level_steps
    return (weights / steps).round() * steps
