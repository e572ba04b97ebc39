"""Loss tolerances for pruning, and the pruning of regions within them."""

import torch
from torch import Tensor, nn

from lvcnet.datasets.tensors import LabeledTensors, SoftTargetDataset
from lvcnet.datasets.training_data import TrainingData
from lvcnet.uncertainty.calibration import fit_inverse_temperature
from plc.module import PiecewiseLinear

# A class's mean loss may increase by this fraction, plus half of this value in nats.
_CLASS_LOSS_TOLERANCE = 0.2


def compute_loss_tolerance(task: TrainingData) -> float:
    """Return the increase in log loss that equals one standard error on the validation rows.

    If a model's loss is higher by d, the difference on one row has a variance of about 2d. Over n
    rows, d equals one standard error at d = 2 / n, which does not depend on the validation labels.
    """
    return 2 / len(task.validation.y)


def compute_class_losses(logits: Tensor, y: Tensor) -> Tensor:
    """Return the mean cross-entropy of the rows of each class, on the CPU."""
    losses, y = nn.functional.cross_entropy(logits, y, reduction="none").cpu(), y.cpu()
    return torch.bincount(y, losses) / torch.bincount(y).clamp_min(1)


def compute_max_class_losses(class_losses: Tensor) -> Tensor:
    """Return a loss limit for each class, because a rare class barely affects the overall loss."""
    return class_losses * (1 + _CLASS_LOSS_TOLERANCE) + _CLASS_LOSS_TOLERANCE / 2


def prune_regions(
    network: PiecewiseLinear,
    evaluation_set: SoftTargetDataset,
    balanced_sample: LabeledTensors,
    loss_tolerance: float,
) -> PiecewiseLinear:
    """Remove regions in order of increasing usage, as far as the loss limits allow.

    The loss on `evaluation_set` may increase by `loss_tolerance` in total. The loss of each class
    is measured on `balanced_sample`.
    """
    targets, row_count = evaluation_set.gather_targets(), len(evaluation_set.x)
    weights = evaluation_set.weights / evaluation_set.weights.sum()
    x, labels = torch.cat([evaluation_set.x, balanced_sample.x]), network.labels
    inverse_temperature = fit_inverse_temperature(network(evaluation_set.x), targets, weights)[0]
    scores = network.compute_signed_distances(x) @ network.codes.T.to(x) * (inverse_temperature / 2)
    logits = scores.new_full((len(x), network.n_classes), -1e4)
    logits.scatter_reduce_(1, labels.expand_as(scores), scores, "amax")

    def compute_losses(logits: Tensor) -> tuple[float, Tensor]:
        row_losses = nn.functional.cross_entropy(logits[:row_count], targets, reduction="none")
        class_losses = compute_class_losses(logits[row_count:], balanced_sample.y)
        return float(row_losses @ weights), class_losses

    initial_loss, initial_class_losses = compute_losses(logits)
    max_class_losses = compute_max_class_losses(initial_class_losses)
    is_retained = torch.ones(len(labels), dtype=torch.bool)
    usage = ((scores == logits[:, labels]) * logits.softmax(1)[:, labels]).sum(0)
    for region in usage.argsort(stable=True).tolist():
        label = labels[region]
        is_alternative = is_retained & (labels == label) & (torch.arange(len(labels)) != region)
        if is_alternative.any():
            class_logits = scores[:, is_alternative].amax(1, keepdim=True)
            pruned_logits = logits.index_copy(1, label[None], class_logits)
            loss, class_losses = compute_losses(pruned_logits)
            if loss <= initial_loss + loss_tolerance and (class_losses <= max_class_losses).all():
                logits, is_retained[region] = pruned_logits, False
    codes, labels = network.codes[is_retained], labels[is_retained]
    return build_compact_network(network.planes, codes, labels, network.n_classes)


def build_compact_network(
    planes: Tensor, codes: Tensor, labels: Tensor, n_classes: int
) -> PiecewiseLinear:
    """Build a classifier from the planes that separate regions, or from all if none does.

    A plane with every region on the same side adds the same amount to every score. The result
    has no with-reject mode, because trained planes form far more regions than the rows can occupy.
    """
    is_separating = (codes != codes[0]).any(0)
    if is_separating.any():
        planes, codes = planes[is_separating], codes[:, is_separating]
    return PiecewiseLinear.from_regions(planes, codes, labels, n_classes, occupied=labels[:0])
