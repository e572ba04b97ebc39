"""Selection of a distilled SLP-LVC's size, by its divergence from the teacher on held-out rows."""

import math
import time
from dataclasses import replace

import torch
from torch import nn

from lvcnet.datasets.tensors import TransferSet
from lvcnet.datasets.training_data import SizeFactors, TrainingData
from lvcnet.progress import ProgressCallback, ProgressState
from lvcnet.training.loop import EpochLoop
from lvcnet.training.tuned import TunedSLPLVC

# Each step doubles one factor. A factor is not tried again after it has failed.
_GROWTH_STEPS = "perceptrons", "bins", "centroids", "perceptrons"
_TRIAL_EPOCHS, _TRIAL_STEP_FRACTION = 2, 0.3
_MIN_TRIAL_STEPS, _MAX_TRIAL_STEPS = 20, 3000
_HOLDOUT_INTERVAL, _MAX_HOLDOUT_ROWS = 8, 20_000
# As fractions of the loss: the divergence that is not worth reducing, and the least gain of a step.
_NEGLIGIBLE_DIVERGENCE, _MIN_GAIN = 0.02, 0.008
# Added to the loss in those fractions, so that a nearly perfect model does not grow.
_LOSS_OFFSET = 0.02
_MAX_PERCEPTRONS = 128
_TIME_FRACTION = 0.25  # of the remaining time


def select_size_factors(
    recipe: TunedSLPLVC, task: TrainingData, device: torch.device, progress: ProgressCallback
) -> SizeFactors:
    """Grow the automatic settings of `recipe` while short trial fits get closer to the teacher."""
    best, deadline = SizeFactors(), task.deadline.take_fraction(_TIME_FRACTION)
    names = _list_automatic_factors(recipe, task)
    trial_steps = min(_TRIAL_STEP_FRACTION * recipe.resolve_options(task).steps, _MAX_TRIAL_STEPS)
    if not names or trial_steps < _MIN_TRIAL_STEPS or deadline.is_expired:
        return best
    trial_task, holdout = _split_transfer_set(replace(task, deadline=deadline), device)
    targets, weights = holdout.train_only_targets, holdout.weights / holdout.weights.sum()
    entropy = float(torch.special.entr(targets).sum(1) @ weights)

    def measure_loss(factors: SizeFactors) -> float:
        learner = recipe.build_learner(
            recipe.build_network(replace(trial_task, size_factors=factors)), trial_task
        )
        learner.network.to(device)
        learner.move_to(device, torch.float32)
        learner.epoch_steps, learner.fine_tunes = math.ceil(trial_steps / _TRIAL_EPOCHS), False
        EpochLoop(learner, _TRIAL_EPOCHS, _TRIAL_EPOCHS).run_epochs()
        losses = nn.functional.cross_entropy(learner.network(holdout.x), targets, reduction="none")
        return float(losses @ weights)

    width = recipe.get_default_perceptron_count(task.n_classes)
    total = len(_GROWTH_STEPS) + 1
    progress(ProgressState("model size", 0, total))
    start_time, best_loss = time.monotonic(), measure_loss(best)
    trial_seconds = time.monotonic() - start_time
    for done, name in enumerate(_GROWTH_STEPS, 1):
        progress(ProgressState("model size", done, total))
        unit = best_loss + _LOSS_OFFSET
        if (
            best_loss - entropy < _NEGLIGIBLE_DIVERGENCE * unit
            or deadline.remaining_seconds < 2 * trial_seconds
        ):
            break
        if name in names and (name != "perceptrons" or best.perceptrons * width < _MAX_PERCEPTRONS):
            candidate = best._replace(**{name: 2 * getattr(best, name)})
            if (loss := measure_loss(candidate)) < best_loss - _MIN_GAIN * unit:
                best, best_loss = candidate, loss
            else:
                names.remove(name)
    progress(ProgressState("model size", total, total))
    return best


def _list_automatic_factors(recipe: TunedSLPLVC, task: TrainingData) -> list[str]:
    density = task.origin.bin_density
    is_automatic = {
        "perceptrons": recipe.perceptrons is None and recipe.mode != "local",
        "bins": recipe.bins is None and density is not None and bool(density.grids),
        "centroids": recipe.centroids_per_class is None,
    }
    return [name for name, automatic in is_automatic.items() if automatic]


def _split_transfer_set(
    task: TrainingData, device: torch.device
) -> tuple[TrainingData, TransferSet]:
    """Hold out evenly spaced train-only samples, and move those to `device`."""
    assert task.transfer_set is not None
    x, weights, targets, _, is_calibrated = task.transfer_set
    indices = torch.arange(len(targets))
    is_held_out = indices % max(_HOLDOUT_INTERVAL, len(targets) // _MAX_HOLDOUT_ROWS) == 1

    def take_samples(rows: torch.Tensor) -> TransferSet:
        return TransferSet(x[rows], weights[rows], targets[rows], targets[:0], is_calibrated)

    origin = replace(task.origin, shards=None)
    trial_task = replace(task, transfer_set=take_samples(indices[~is_held_out]), origin=origin)
    return trial_task, take_samples(indices[is_held_out]).to(device, torch.float32)
