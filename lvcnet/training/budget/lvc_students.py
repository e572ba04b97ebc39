"""The `Student` of SLP-LVC and of kNN-LVC."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from lvcnet.nn import KNNLVC, LVC, SLPLVC
from lvcnet.quantization.flash import HeadShape
from lvcnet.quantization.head_quantizer import UNIT_ALIGNMENT, compute_centroid_step
from lvcnet.training.budget.student import Student, StudentSize, round_weights
from lvcnet.training.feature_scaling import FeatureScaledLVC
from lvcnet.training.tuned import TunedKNNLVC, TunedLVC, TunedSLPLVC

# Perceptrons over the square root of the bytes, the centroids' fraction of those, and `is_dense`.
_SLP_LAYOUTS = (0.42, 0.17, False), (0.22, 0.5, True), (0.2, 0.8, True)
_KNN_CENTROID_FACTORS = 0.5, 1.0, 2.0, 4.0  # times the square root of the bytes
# With fewer centroids in a class, none is redundant, and dropout only adds bias.
_MIN_CENTROIDS_FOR_DROPOUT, _DROPOUT = 8, 0.05
_LEARNING_RATE = 0.02
_PRUNED_LOG_SCALE = -30.0


class _LVCStudent[Recipe: TunedLVC](Student[Recipe, FeatureScaledLVC]):
    step_factor, trial_step_factor = 2.0, 0.7

    def configure_recipe(self, size: StudentSize) -> Recipe:
        recipe, count = self.recipe, size.prototypes_per_class
        defaults = {
            "centroid_dropout": _DROPOUT * (count >= _MIN_CENTROIDS_FOR_DROPOUT),
            "learning_rate": _LEARNING_RATE,
        }
        unset = {name: value for name, value in defaults.items() if getattr(recipe, name) is None}
        return replace(recipe, centroids_per_class=count, **unset)  # type: ignore[arg-type]

    def fold_scales(self, network: FeatureScaledLVC) -> tuple[LVC, Tensor]:
        return network.remove_feature_scaling(), network.get_feature_scales().detach()

    def _count_centroids_per_class(self, total: float) -> int:
        max_count = 2 * self.recipe.get_default_centroid_count(self.task)
        count = min(max(round(total / self.task.n_classes), 1), max_count)
        return self.recipe.centroids_per_class or count


class SLPStudent(_LVCStudent[TunedSLPLVC]):
    """Prunes the weights of the perceptrons."""

    shrinkage = 0.1

    def iter_sizes(self, byte_count: int) -> Iterator[StudentSize]:
        max_units = 2 * self.recipe.get_default_perceptron_count(self.task.n_classes)
        for unit_factor, centroid_fraction, is_dense in _SLP_LAYOUTS:
            group_count = max(round(unit_factor * byte_count**0.5 / UNIT_ALIGNMENT), 1)
            unit_count = self.recipe.perceptrons or min(UNIT_ALIGNMENT * group_count, max_units)
            count = self._count_centroids_per_class(centroid_fraction * byte_count / unit_count)
            yield StudentSize(unit_count, count, is_dense)

    def configure_recipe(self, size: StudentSize) -> TunedSLPLVC:
        return replace(super().configure_recipe(size), perceptrons=size.unit_count)

    def get_shape(self, size: StudentSize, feature_count: int, weight_count: int) -> HeadShape:
        units, n_classes = size.unit_count, self.task.n_classes
        centroid_count = n_classes * size.prototypes_per_class
        return HeadShape(
            "centroid", n_classes, feature_count, units, units, weight_count, centroid_count
        )

    def get_weights(self, network: FeatureScaledLVC) -> Tensor:
        return network.get_parameter("linear.weight") * network.get_feature_scales()

    def get_unit_importances(self, network: FeatureScaledLVC) -> Tensor:
        return network.centroids.var(0)[:, None]

    def add_to_biases(self, network: FeatureScaledLVC, values: Tensor) -> None:
        network.get_parameter("linear.bias").add_(values)

    def scale_weights(self, network: FeatureScaledLVC, factors: Tensor) -> None:
        network.get_parameter("linear.weight").mul_(factors)

    def round_parameters(
        self, network: FeatureScaledLVC, level_steps: Tensor
    ) -> dict[Tensor, Tensor]:
        weight, centroids = network.get_parameter("linear.weight"), network.centroids
        return {
            weight: round_weights(weight, level_steps * network.get_feature_scales()),
            centroids: _round_centroids(centroids, has_tanh=True),
        }

    def find_used_features(self, network: SLPLVC) -> Tensor:
        return network.get_parameter("linear.weight").any(0)

    def select_features(self, network: SLPLVC, mask: Tensor) -> SLPLVC:
        config = network.get_config()
        config["in_features"] = int(mask.sum())
        selected = SLPLVC(**config)
        state = network.state_dict()
        selected.load_state_dict(state | {"linear.weight": state["linear.weight"][:, mask]})
        return selected


class KNNStudent(_LVCStudent[TunedKNNLVC]):
    """Prunes whole features, by setting their scales and their centroid coordinates to 0."""

    def iter_sizes(self, byte_count: int) -> Iterator[StudentSize]:
        for factor in _KNN_CENTROID_FACTORS:
            yield StudentSize(0, self._count_centroids_per_class(factor * byte_count**0.5), True)

    def get_shape(self, size: StudentSize, feature_count: int, weight_count: int) -> HeadShape:
        n_classes = self.task.n_classes
        centroid_count = n_classes * size.prototypes_per_class
        return HeadShape(
            "centroid", n_classes, feature_count, feature_count, 0, feature_count, centroid_count
        )

    def get_weights(self, network: FeatureScaledLVC) -> Tensor:
        is_pruned = network.log_feature_scales <= _PRUNED_LOG_SCALE
        return network.get_feature_scales().masked_fill(is_pruned, 0)[None]

    def add_to_biases(self, network: FeatureScaledLVC, values: Tensor) -> None:
        """The centroids read the features directly, so there is no bias."""

    def scale_weights(self, network: FeatureScaledLVC, factors: Tensor) -> None:
        network.log_feature_scales.add_(factors[0].log()).clamp_min_(_PRUNED_LOG_SCALE)
        network.centroids.mul_(factors)

    def round_parameters(
        self, network: FeatureScaledLVC, level_steps: Tensor
    ) -> dict[Tensor, Tensor]:
        return {network.centroids: _round_centroids(network.centroids, has_tanh=False)}

    def find_used_features(self, network: KNNLVC) -> Tensor:
        return network.centroids.any(0)

    def select_features(self, network: KNNLVC, mask: Tensor) -> KNNLVC:
        centroids = network.centroids[:, mask]
        return KNNLVC.from_centroids(centroids, network.labels, network.k, scale=network.scale)


def _round_centroids(centroids: Tensor, *, has_tanh: bool) -> Tensor:
    step = compute_centroid_step(centroids, has_tanh=has_tanh)
    return torch.round(centroids / step) * step
