"""The tuned recipe, which extends the paper: it trains planes and regions by gradient descent."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from lvcnet import ops
from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.model_selection.splits import sample_per_class
from lvcnet.random_streams import RandomStream
from lvcnet.training.learner import Epoch
from lvcnet.training.mini_batch_learner import MiniBatchLearner
from lvcnet.training.recipes.mini_batch import MiniBatchRecipe
from lvcnet.training.regularizers import sample_dropout_masks
from lvcnet.training.result import FitResult
from lvcnet.uncertainty.calibration import fit_inverse_temperature
from plc.builders import (
    BoundedErrorBuilder,
    TomekGraph,
    compute_description_length,
    compute_mdl_curve,
)
from plc.links import compute_bisectors, compute_signed_distances
from plc.module import PiecewiseLinear
from plc.paper import MaxLocalError, PrototypesPerClass
from plc.pruning import (
    compute_class_losses,
    compute_loss_tolerance,
    compute_max_class_losses,
    prune_regions,
)
from plc.refinement import RelaxedPiecewise

# The construction only initializes the planes, so few thresholds, a sample and a small K suffice.
_THRESHOLDS = (0.01, 0.045, 0.1, 0.22)
_CONSTRUCTION_ROW_COUNT = 1500
_MAX_CANCELED = 4
# Pruning planes may increase the loss by this fraction, even if that exceeds one standard error.
_RELATIVE_LOSS_TOLERANCE = 0.01
# Training continues after planes are pruned but not after regions are, so regions get only this
# fraction of the loss tolerance.
_REGION_TOLERANCE_FRACTION = 0.15
_MAX_PRUNING_FAILURES = 3
_EVALUATION_ROW_COUNT = 4096


@dataclass(frozen=True, kw_only=True)
class TunedPLC(MiniBatchRecipe):
    """Constructs planes, trains them jointly with a few regions per class, and prunes both."""

    kind, name, scaling = "plc", "tuned", "linear"

    prototypes_per_class: PrototypesPerClass = 5
    max_local_error: MaxLocalError = None
    max_planes: Annotated[
        int | None,
        Field(
            description="Number of hyperplanes before pruning. Automatic: "
            "2.3 (rows x classes)^0.25, at most 128.",
            ge=1,
        ),
    ] = None
    regions_per_class: Annotated[
        int, Field(description="Number of regions (rules) per class before pruning.", ge=1)
    ] = 24
    region_dropout: Annotated[
        float, Field(description="Fraction of the regions dropped at each step.", ge=0, lt=1)
    ] = 0.08

    def get_default_step_count(self, n_rows: int, *, is_distilled: bool = False) -> float:
        return 1200 * (n_rows / 4000) ** 0.5

    def get_hard_label_noise(self, label_noise: float) -> float:
        return 0.15 + 0.35 * label_noise

    def get_default_learning_rate(self, *, is_distilled: bool) -> float:
        return 0.015 if is_distilled else 0.03

    def get_plane_count(self, task: TrainingData) -> int:
        return self.max_planes or min(round(2.3 * (task.n_classes * task.n_rows) ** 0.25), 128)

    def build_network(self, task: TrainingData) -> RelaxedPiecewise:
        n_planes = self.get_plane_count(task)
        return RelaxedPiecewise(task.n_features, task.n_classes, n_planes, self.regions_per_class)

    def build_learner(self, network: RelaxedPiecewise, task: TrainingData) -> "PlaneLearner":
        return PlaneLearner(self, network, task)


class PlaneLearner(MiniBatchLearner[RelaxedPiecewise]):
    """Trains a `RelaxedPiecewise`, which the constructor initializes by section 2.2 on the CPU."""

    def __init__(self, recipe: TunedPLC, network: RelaxedPiecewise, task: TrainingData) -> None:
        super().__init__(recipe.resolve_options(task), network, task)
        self.dropout = recipe.region_dropout
        rows_per_class = max(_CONSTRUCTION_ROW_COUNT // task.n_classes, 15)
        row_indices = sample_per_class(task.training.y.numpy(), rows_per_class, task.seed)
        sample = task.rows.take_rows(torch.from_numpy(row_indices))
        generator = task.make_generator(RandomStream.INITIALIZATION)
        self.graph = TomekGraph.from_rows(sample, recipe.prototypes_per_class, generator)
        thresholds = _THRESHOLDS if recipe.max_local_error is None else [recipe.max_local_error]
        builder = BoundedErrorBuilder(
            sample, self.graph, thresholds, max_canceled=_MAX_CANCELED, remove_cut_links=True
        )
        while not builder.is_done:
            builder.run_step()
        planes_by_threshold = builder.construction.get_planes()
        self.mdl_curve = compute_mdl_curve(planes_by_threshold, sample, task.n_classes)
        self.max_local_error = min(
            planes_by_threshold,
            key=lambda threshold: abs(len(planes_by_threshold[threshold]) - len(network.planes)),
        )
        self._initialize_network(planes_by_threshold[self.max_local_error])

    def sample_dropout_masks(self, step_count: int, generator: torch.Generator) -> Tensor:
        return sample_dropout_masks(self.network.labels, self.dropout, step_count, 1, generator)

    def compute_row_losses(self, x: Tensor, target_probabilities: Tensor, keep: Tensor) -> Tensor:
        return self.network.compute_loss(x, target_probabilities, keep)

    def begin_epoch(self, epoch: Epoch) -> None:
        super().begin_epoch(epoch)
        self.network.hardness.fill_(min(1.0, 1.5 * (epoch.number + 1) / epoch.total))

    def postprocess_weights(self) -> None:
        super().postprocess_weights()
        self.network.hardness.fill_(1.0)
        self.prune_planes()

    def prune_planes(self) -> None:
        """Prune planes in order of increasing importance, as far as the loss limits allow."""
        network, balanced_sample = self.network, self._sample_balanced_rows()
        ablation_losses = self._compute_ablation_losses()
        min_loss, class_losses = self._compute_losses(balanced_sample)
        max_class_losses = compute_max_class_losses(class_losses)
        tolerance = max(_RELATIVE_LOSS_TOLERANCE * min_loss, compute_loss_tolerance(self.task))
        failure_count = 0
        for plane in sorted(range(len(ablation_losses)), key=ablation_losses.__getitem__)[:-1]:
            network.alive[plane] = 0
            loss, class_losses = self._compute_losses(balanced_sample)
            if loss <= min_loss + tolerance and (class_losses <= max_class_losses).all():
                min_loss = min(min_loss, loss)
                continue
            network.alive[plane] = 1
            failure_count += 1
            if failure_count == _MAX_PRUNING_FAILURES:
                break

    def build_result(
        self, final_model: RelaxedPiecewise, validation_model: RelaxedPiecewise
    ) -> FitResult:
        task = self.task
        pruned_final = pruned_validation = self._finalize_network(validation_model, all_rows=False)
        if final_model is not validation_model:
            pruned_final = self._finalize_network(final_model, all_rows=True)
        length = compute_description_length(pruned_final.planes, task.trainable, task.n_classes)
        metadata = {
            "n_hyperplanes": pruned_final.n_planes,
            "description_length": length,
            "max_local_error": self.max_local_error,
            "mdl_curve": self.mdl_curve,
        }
        plot_data = self.graph.to_plot_data()
        return FitResult(pruned_final, pruned_validation, metadata, plot_data=plot_data)

    def _initialize_network(self, constructed_planes: Tensor) -> None:
        """Set the planes, and set the region codes by k-means on the rows' signed distances."""
        network = self.network
        generator = self.task.make_generator(RandomStream.HYPERPLANE_INITIALIZATION)
        planes = 0.01 * torch.randn(network.planes.shape, generator=generator)
        prototypes, links = self.graph
        if len(links):  # the planes beyond the constructed ones bisect random links
            order = torch.randperm(max(len(links), len(planes)), generator=generator)
            endpoints = prototypes.points[links[order[: len(planes)] % len(links)]]
            planes += compute_bisectors(endpoints[:, 0], endpoints[:, 1])
        planes[: len(constructed_planes)] = constructed_planes[: len(planes)]
        network.planes.copy_(planes)
        x, y, _ = self.task.training
        centers = ops.fit_kmeans_per_class(
            compute_signed_distances(x, planes),
            y,
            network.labels,
            iterations=4,
            generator=generator,
        )
        network.sides.copy_(0.3 * centers)

    def _compute_ablation_losses(self) -> list[float]:
        """Return, for each plane, the loss on a training sample with only that plane disabled."""
        network, sample, losses = self.network, self.training_set.subsample_rows(1024), []
        for plane in range(len(network.alive)):
            network.alive[plane] = 0
            loss = nn.functional.cross_entropy(network(sample.x), sample.gather_targets())
            losses.append(float(loss))
            network.alive[plane] = 1
        return losses

    def _compute_losses(self, balanced_sample: LabeledTensors) -> tuple[float, Tensor]:
        """Return the temperature-scaled loss overall, and for each class of `balanced_sample`.

        The overall loss uses the teacher's soft targets, or the validation rows without a teacher.
        """
        classifier = self.network.to_piecewise_linear(balanced_sample)
        x, targets, weights = self.task.validation
        if self.is_distilled:
            rows = self.training_set.subsample_rows(_EVALUATION_ROW_COUNT)
            x, targets, weights = rows.x, rows.gather_targets(), rows.weights
        logits = classifier(x).cpu()
        inverse_temperature, loss = fit_inverse_temperature(logits, targets.cpu(), weights.cpu())
        balanced_logits = inverse_temperature * classifier(balanced_sample.x)
        return loss, compute_class_losses(balanced_logits, balanced_sample.y)

    def _sample_balanced_rows(self) -> LabeledTensors:
        """Sample training rows with the same maximum count for every class."""
        training = self.task.training
        rows_per_class = max(_EVALUATION_ROW_COUNT // self.task.n_classes, 16)
        row_indices = sample_per_class(training.y.cpu().numpy(), rows_per_class, self.task.seed)
        return training.take_rows(torch.from_numpy(row_indices).to(training.y.device))

    def _finalize_network(self, network: RelaxedPiecewise, *, all_rows: bool) -> PiecewiseLinear:
        """Convert `network` to a `PiecewiseLinear`, and prune its regions."""
        task = self.task
        rows = task.rows if all_rows else task.training
        dataset = task.get_soft_target_dataset(all_rows=all_rows)
        evaluation_set = dataset.subsample_rows(_EVALUATION_ROW_COUNT)
        tolerance = _REGION_TOLERANCE_FRACTION * compute_loss_tolerance(task)
        unpruned, balanced_sample = network.to_piecewise_linear(rows), self._sample_balanced_rows()
        classifier = prune_regions(unpruned, evaluation_set, balanced_sample, tolerance)
        if self.is_distilled:
            # Pruning planes shrinks the logits. Rescaling the planes changes no row's side.
            logits, targets = classifier(evaluation_set.x), evaluation_set.gather_targets()
            inverse_temperature, _ = fit_inverse_temperature(
                logits, targets, evaluation_set.weights
            )
            classifier.planes.mul_(inverse_temperature)
        return classifier.eval()
