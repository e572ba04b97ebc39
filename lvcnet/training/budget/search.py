"""Selection of a student's size within a byte budget, by the held-out loss of short trial fits."""

import math
import time
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch

from lvcnet.datasets.training_data import TrainingData
from lvcnet.progress import ProgressCallback, ProgressState
from lvcnet.training.budget.byte_budget import ByteBudget
from lvcnet.training.budget.pruning import add_budget_constraint
from lvcnet.training.budget.student import StudentSize
from lvcnet.training.learner import compute_accuracy
from lvcnet.training.loop import EpochLoop
from lvcnet.uncertainty.calibration import fit_inverse_temperature

_TRIAL_EPOCHS, _MIN_TRIAL_STEPS, _MAX_TRIAL_STEPS = 14, 280, 3000
_MAX_HALVINGS = 3
# A smaller size wins a tie: a loss that is higher by less than this fraction, and by less than
# _TIE_STATISTIC / rows. One standard error of a difference on the validation rows is 2 / rows.
_MAX_TIE_FRACTION, _TIE_STATISTIC = 0.03, 4.0
_TIME_FRACTION = 0.4  # of the remaining time


class Candidate(NamedTuple):
    """A size and its byte limit, with the results of its trial fit or else NaN."""

    max_bytes: int
    size: StudentSize
    flash_bytes: int = 0
    loss: float = math.nan
    accuracy: float = math.nan  # on the validation rows

    @classmethod
    def from_row(cls, row: list[float]) -> Self:
        max_bytes, unit_count, prototypes_per_class, is_dense, flash_bytes = map(int, row[:-2])
        size = StudentSize(unit_count, prototypes_per_class, bool(is_dense))
        return cls(max_bytes, size, flash_bytes, *row[-2:])

    def to_row(self) -> list[float]:
        return [self.max_bytes, *self.size, self.flash_bytes, self.loss, self.accuracy]


def search_sizes(
    budget: ByteBudget, task: TrainingData, device: torch.device, progress: ProgressCallback
) -> list[Candidate]:
    """Return the candidates that were tried, with the selected one first.

    The sizes are tried from the fastest to the slowest, while the loss clearly falls. The best
    one's bytes are then halved while the loss stays about the same, which is faster still.
    """
    student, sizes = budget.student, budget.list_sizes()
    default_step_count = student.recipe.resolve_options(task).steps
    step_count = min(
        max(
            student.trial_step_factor * default_step_count,
            min(default_step_count, _MIN_TRIAL_STEPS),
        ),
        _MAX_TRIAL_STEPS,
    )
    task = replace(task, deadline=task.deadline.take_fraction(_TIME_FRACTION))
    if step_count < 2 * _TRIAL_EPOCHS or task.deadline.is_expired:
        return [Candidate(budget.max_bytes, sizes[0])]
    tried: list[Candidate] = []
    total, trial_seconds = len(sizes) + _MAX_HALVINGS, 0.0

    def try_size(max_bytes: int, size: StudentSize) -> Candidate | None:
        nonlocal trial_seconds
        if task.deadline.remaining_seconds < trial_seconds:
            return None
        progress(ProgressState("model size", len(tried), total))
        start_time = time.monotonic()
        tried.append(_run_trial(budget.with_limit(max_bytes), size, task, step_count, device))
        trial_seconds = time.monotonic() - start_time
        return tried[-1]

    best = try_size(budget.max_bytes, sizes[0])
    assert best is not None
    for size in sizes[1:]:
        candidate = try_size(budget.max_bytes, size)
        if candidate is None or candidate.loss > best.loss - _get_tolerance(best, task) / 2:
            break
        best = candidate
    max_loss = best.loss + _get_tolerance(best, task)
    size_index = sizes.index(best.size)
    for _ in range(_MAX_HALVINGS):
        halved = budget.with_limit((best.flash_bytes + budget.min_bytes) // 2)
        candidate = try_size(halved.max_bytes, halved.list_sizes()[: size_index + 1][-1])
        if candidate is None or candidate.loss > max_loss:
            break
        best = candidate
    progress(ProgressState("model size", total, total))
    return [best, *(candidate for candidate in tried if candidate is not best)]


def _get_tolerance(best: Candidate, task: TrainingData) -> float:
    return min(_MAX_TIE_FRACTION * best.loss, _TIE_STATISTIC / len(task.validation.y))


def _run_trial(
    budget: ByteBudget,
    size: StudentSize,
    task: TrainingData,
    step_count: float,
    device: torch.device,
) -> Candidate:
    task = replace(task, origin=replace(task.origin, shards=None))
    recipe: Any = budget.student.configure_recipe(size)
    learner = recipe.build_learner(network := recipe.build_network(task), task)
    constraint = add_budget_constraint(learner, budget, size)
    network.to(device)
    learner.move_to(device, torch.float32)
    learner.epoch_steps = math.ceil(step_count / _TRIAL_EPOCHS)
    learner.fine_tunes = False
    EpochLoop(learner, _TRIAL_EPOCHS, _TRIAL_EPOCHS).run_epochs()
    validation = learner.task.validation
    x, targets, weights = _get_held_out_samples(learner.task)
    loss = fit_inverse_temperature(network(x).cpu(), targets.cpu(), weights.cpu())[1]
    accuracy = compute_accuracy(network.predict(validation.x), validation)
    return Candidate(budget.max_bytes, size, constraint.count_bytes(), loss, accuracy)


def _get_held_out_samples(task: TrainingData) -> tuple[torch.Tensor, ...]:
    """Prefer the transfer samples of the validation rows, whose soft targets have less noise."""
    if (samples := task.transfer_set) is None or len(samples.train_only_targets) == len(samples.x):
        return task.validation
    rows = slice(len(samples.train_only_targets), None)
    return samples.x[rows], samples.all_data_targets[rows], samples.weights[rows]
