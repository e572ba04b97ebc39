"""The `tuned` recipe: mini-batch training of LVC networks with a cross-entropy loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from lvcnet import ops
from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.errors import InputError, check_parameter
from lvcnet.nn import LVC, SLPLVC
from lvcnet.preprocessing.binning import BinDensity, get_default_bin_count
from lvcnet.preprocessing.numeric import Scaling
from lvcnet.random_streams import RandomStream
from lvcnet.training.encoded_forward import EncodedForward, get_training_ramps
from lvcnet.training.feature_scaling import (
    FeatureScaledKNNLVC,
    FeatureScaledLVC,
    FeatureScaledSLPLVC,
)
from lvcnet.training.fused_step import FusedStep
from lvcnet.training.learner import Epoch
from lvcnet.training.mini_batch_learner import MiniBatchLearner
from lvcnet.training.monotonic import MonotonicProjection
from lvcnet.training.recipes.centroids import (
    ActivationSetting,
    K,
    ModeSetting,
    initialize_centroids,
)
from lvcnet.training.recipes.mini_batch import MiniBatchRecipe
from lvcnet.training.regularizers import sample_dropout_masks
from lvcnet.training.result import FitResult

_MAX_CENTROIDS_PER_CLASS = 40
_LABEL_NOISE_DIVISOR = 6  # divides the number of centroids when the label noise is 1
_MIN_LARGE_BATCH_ROWS = 10_000
_REPOSITION_SAMPLE_SIZE = 4096
_HARD_LABEL_DROPOUT, _DISTILLATION_DROPOUT = 0.35, 0.1


@dataclass(frozen=True, kw_only=True)
class TunedLVC(MiniBatchRecipe):
    """The settings that the tuned kNN-LVC and SLP-LVC share."""

    name = "tuned"

    k: K = 1
    centroids_per_class: Annotated[
        int | None,
        Field(
            description="Centroids per class. Automatic: 1.1 sqrt(rows / classes), at most 40, "
            "down to a sixth of that with label noise, and at least 3 unless the class has fewer "
            "rows. A distilled SLP-LVC doubles it if needed.",
            ge=1,
        ),
    ] = None
    centroid_dropout: Annotated[
        float | None,
        Field(
            description="Fraction of centroids dropped at each step. Automatic: 0.1 with a "
            "teacher, else 0.35.",
            ge=0,
            lt=1,
        ),
    ] = None
    scale: Annotated[
        float | None,
        Field(
            description="Logit scale during training. Automatic: 10 for kNN-LVC and 7 for SLP-LVC; "
            "for a distilled SLP-LVC 3, or higher with more rows and classes.",
            gt=0,
        ),
    ] = None
    reposition: Annotated[
        bool, Field(description="Reinitialize centroids that no row of their class uses.")
    ] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_default("k", 1)

    @property
    def scaling(self) -> Scaling:  # type: ignore[override]
        return "hard" if self.max_bytes else "soft"

    def get_default_scale(self, task: TrainingData) -> float:
        raise NotImplementedError

    def get_default_centroid_count(self, task: TrainingData) -> int:
        base_count = min(1.1 * (task.n_rows / task.n_classes) ** 0.5, _MAX_CENTROIDS_PER_CLASS)
        return int(max(base_count / _LABEL_NOISE_DIVISOR**task.label_noise, 3))

    def get_network_options(self, task: TrainingData) -> dict[str, Any]:
        counts: Any = self.centroids_per_class
        if counts is None:
            count = self.get_default_centroid_count(task)
            counts = [task.size_factors.centroids * count] * task.n_classes
            if not task.origin.is_incremental:
                _, y, weights = task.training
                sizes = torch.bincount(y).minimum(torch.bincount(y, weights).round().long())
                counts = sizes.clamp(1, counts[0]).tolist()
        scale = self.scale or self.get_default_scale(task)
        return {"centroids_per_class": counts, "k": self.k, "scale": scale}

    def build_learner(self, network: LVC, task: TrainingData) -> "LVCLearner":
        return LVCLearner(self, network, task)

    def _require_default(self, name: str, expected: object) -> None:
        """The size model of `max_bytes` and the guarantee of `monotonic_cst` assume `expected`."""
        if self.max_bytes or self.has_monotonic_cst:
            rule = f"{expected} with {'max_bytes' if self.max_bytes else 'monotonic_cst'}"
            check_parameter(
                getattr(self, name) == expected,
                name,
                f"{rule}, which relies on that",
                getattr(self, name),
            )


@dataclass(frozen=True, kw_only=True)
class TunedSLPLVC(TunedLVC):
    """The default recipe of SLP-LVC.

    Its keyword arguments are the settings of ``model=slp_lvc``. Encode the data with its `scaling`
    attribute, and train the LightningModule that `module` returns.
    """

    kind, supports_monotonic_cst = "slp_lvc", True

    perceptrons: Annotated[
        int | None,
        Field(
            description="Hidden units. Automatic: 32 for two classes, else 64, and up to 128 if "
            "a distilled model needs them.",
            ge=1,
        ),
    ] = None
    mode: ModeSetting = "global"
    activation: ActivationSetting = "tanh"
    bins: Annotated[
        int | None,
        Field(
            description="Approximate total of piecewise-linear bins over all numeric columns, for "
            "mode=global. Automatic: 1.5 sqrt(rows), halved with monotonic_cst, and doubled if a "
            "distilled model needs them.",
            ge=0,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_default("mode", "global")
        self._require_default("activation", "tanh")

    @property
    def scaling(self) -> Scaling:  # type: ignore[override]
        """Ramps are features if centroids read the features, or if pruning selects among them."""
        return "compact" if self.mode == "global" and not self.max_bytes else super().scaling

    @property
    def ramp_feature_count(self) -> int | None:
        return self.bins if self.mode == "global" else None

    def get_default_scale(self, task: TrainingData) -> float:
        """A low scale reserves high confidence for rows near a centroid, so outliers get less."""
        if task.transfer_set is None:
            return 7.0
        return max(min(3 * (task.n_rows / 600) ** 0.27, 2.5 + math.log2(task.n_classes)), 3.0)

    def get_default_step_count(self, n_rows: int, *, is_distilled: bool = False) -> float:
        """Most of a distilled model's steps are in fine-tuning, which these do not count."""
        # Above 100,000 rows, soft targets need steps for the geometric mean of that and `n_rows`.
        effective_rows = min(n_rows, math.isqrt(100_000 * n_rows)) if is_distilled else n_rows
        step_count = super().get_default_step_count(effective_rows)
        if self.batch_size is None and n_rows >= _MIN_LARGE_BATCH_ROWS:
            step_count /= 2
        one_pass = n_rows / (self.batch_size or self.get_default_batch_size(n_rows))
        return max(0.6 * step_count, one_pass, 500) if is_distilled else step_count

    def get_default_batch_size(self, n_rows: int) -> int:
        """A step's overhead equals the cost of about 200 rows."""
        return super().get_default_batch_size(n_rows) * (1 + (n_rows >= _MIN_LARGE_BATCH_ROWS))

    @staticmethod
    def get_default_perceptron_count(n_classes: int) -> int:
        return 32 if n_classes == 2 else 64

    def get_default_learning_rate(self, *, is_distilled: bool) -> float:
        return 0.03 if is_distilled else 0.015

    def build_network(self, task: TrainingData) -> LVC:
        return initialize_slp_lvc(self.create_network(task), task)

    def create_network(self, task: TrainingData) -> SLPLVC:
        """Create a network that has its bins, but only random weights."""
        perceptrons = (
            self.perceptrons
            or task.size_factors.perceptrons * self.get_default_perceptron_count(task.n_classes)
        )
        sizes = task.n_features, task.n_classes, perceptrons, self.mode
        # A monotonic curve needs fewer bins, and more would add variance to its reason codes.
        default_count = get_default_bin_count(task.n_train) // (1 + task.has_monotonic_constraints)
        bin_count = task.size_factors.bins * default_count if self.bins is None else self.bins
        density = task.origin.bin_density or BinDensity({}, {})
        sources, edges = density.select_ramps(bin_count)
        network = FeatureScaledSLPLVC(
            *sizes,
            activation=self.activation,
            bins_per_feature=torch.bincount(sources, minlength=task.n_features).tolist(),
            **self.get_network_options(task),
        )
        if network.encoding is not None:
            network.encoding.edges.copy_(edges)
        return network


def initialize_slp_lvc(network: SLPLVC, task: TrainingData) -> LVC:
    generator = task.make_generator(RandomStream.INITIALIZATION)
    network.initialize_perceptrons(task.training.x, generator=generator)
    return initialize_centroids(network, task, reset=True)


@dataclass(frozen=True, kw_only=True)
class TunedKNNLVC(TunedLVC):
    """The default recipe of kNN-LVC."""

    kind = "knn_lvc"

    def get_default_scale(self, task: TrainingData) -> float:
        return 10.0

    def build_network(self, task: TrainingData) -> LVC:
        network = FeatureScaledKNNLVC(
            task.n_features, task.n_classes, **self.get_network_options(task)
        )
        return initialize_centroids(network, task, reset=True)


class LVCLearner(MiniBatchLearner[LVC]):
    """Trains an LVC network, with the fused CPU kernel where that supports it."""

    supports_ddp = True

    def __init__(self, recipe: TunedLVC, network: LVC, task: TrainingData) -> None:
        super().__init__(recipe.resolve_options(task), network, task)
        self.recipe, self.dropout = recipe, recipe.centroid_dropout
        self.fused_step: FusedStep | None = None
        self.encoded_forward = None if self.get_ramps() is None else EncodedForward(network)
        encoder = task.origin.encoder
        if encoder and encoder.constraints:
            if isinstance(network, SLPLVC):  # `partial_fit` may train the centroids alone
                self.constraints.append(MonotonicProjection(network, encoder.feature_directions))
        elif recipe.has_monotonic_cst:
            raise InputError(
                "monotonic_cst also determines the encoding, so recipe.module cannot apply it to "
                "encoded rows. Fit an estimator, or run lvcnet-train"
            )
        # Training shrinks the directions that no known class needs, but later classes may.
        if network.inactive_classes and recipe.steps is None:
            self.steps /= 2

    def get_ramps(self) -> ops.Ramps | None:
        return get_training_ramps(self.network)

    def compute_logits(self, x: Tensor, keep: Tensor) -> Tensor:
        """Return the logits of a batch, to which `get_ramps` has been applied."""
        if self.encoded_forward is None:
            return self.network(x, keep)
        state = dict(chain(self.network.named_parameters(), self.network.named_buffers()))
        return self.encoded_forward(state, x, keep)

    def compute_row_losses(self, x: Tensor, target_probabilities: Tensor, keep: Tensor) -> Tensor:
        return nn.functional.cross_entropy(
            self.compute_logits(x, keep), target_probabilities, reduction="none"
        )

    def sample_dropout_masks(self, step_count: int, generator: torch.Generator) -> Tensor:
        default = _DISTILLATION_DROPOUT if self.is_distilled else _HARD_LABEL_DROPOUT
        rate, network = default if self.dropout is None else self.dropout, self.network
        return sample_dropout_masks(network.labels, rate, step_count, network.k, generator)

    def compute_gradients(self, batch_indices: Tensor, keep: Tensor) -> Sequence[Tensor]:
        if self.fused_step is None:
            return super().compute_gradients(batch_indices, keep)
        self.total_loss += self.fused_step(self.training_set, self.noise_bank, batch_indices, keep)
        return self.fused_step.gradients

    def compute_batch_loss(self, batch_indices: Tensor, keep: Tensor) -> Tensor:
        if self.fused_step is None:
            return super().compute_batch_loss(batch_indices, keep)
        self.total_loss += (
            loss := self.fused_step(self.training_set, self.noise_bank, batch_indices, keep)
        )
        return self.fused_step.to_autograd_loss(loss)

    def begin_epoch(self, epoch: Epoch) -> None:
        super().begin_epoch(epoch)
        # The kernel implements cross-entropy only, and a subclass may override the loss.
        can_fuse = self.fused and type(self).compute_row_losses is LVCLearner.compute_row_losses
        self.fused_step = (
            FusedStep(self.network) if can_fuse and FusedStep.supports(self.network) else None
        )
        if self.recipe.reposition:
            rows = torch.arange(self.task.n_train)
            reinitialize_dead_centroids(self.network, self.task.rows, rows, epoch, self.generator)
            if epoch.world_size > 1:
                torch.distributed.broadcast(self.network.centroids.detach(), 0)

    def build_result(self, final_model: LVC, validation_model: LVC) -> FitResult:
        if not isinstance(final_model, FeatureScaledLVC):
            return FitResult(final_model, validation_model)
        scales = final_model.get_feature_scales().detach()
        network = final_model.remove_feature_scaling()
        return FitResult(network, validation_model, feature_scales=scales)


def reinitialize_dead_centroids(
    network: LVC, rows: LabeledTensors, indices: Tensor, epoch: Epoch, generator: torch.Generator
) -> None:
    """Move each centroid that no row of a sample of `rows[indices]` uses to its nearest rows."""
    # Late in the schedule, the learning rate is too low for a moved centroid to converge.
    if not 0 < epoch.number < 0.6 * epoch.total:
        return
    size = max(_REPOSITION_SAMPLE_SIZE, 8 * len(network.labels))
    sample = indices[torch.randperm(len(indices), generator=generator)[:size]]
    x, y, _ = rows.take_rows(sample.to(rows.y.device))
    if (is_dead := network.find_dead_centroids(x, y)).any():
        network.reposition(network.anchors(x, y), only=is_dead)
