"""The fit pipeline that the command line and the estimators share."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning import Trainer

from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.encoding import EncodedTable, encode_table, split_validation
from lvcnet.datasets.training_data import SizeFactors
from lvcnet.deadline import Deadline
from lvcnet.distillation.cache import DistillationCache
from lvcnet.distillation.label_noise import estimate_label_noise
from lvcnet.distillation.transfer_set import add_transfer_set
from lvcnet.model import Model
from lvcnet.model_selection.splits import SplitIndices, get_max_fold_count, split_folds
from lvcnet.progress import ProgressState
from lvcnet.training.budget.byte_budget import ByteBudget
from lvcnet.training.budget.fit import train_within_budget
from lvcnet.training.finishing import HoldoutEvaluation, calibrated_model, evaluate_holdout
from lvcnet.training.lightning.callbacks import get_progress_callback, start_progress
from lvcnet.training.lightning.trainers import (
    create_silent_trainer,
    get_setup_device,
    isolate_torch_state,
    run_trainer,
)
from lvcnet.training.monotonic import apply_monotonic_constraints
from lvcnet.training.recipes.base import DistilledRecipe, Recipe
from lvcnet.training.recipes.mini_batch import MiniBatchRecipe
from lvcnet.training.result import FitResult
from lvcnet.training.size_selection import select_size_factors
from lvcnet.training.teachers import build_teacher
from lvcnet.training.tuned import TunedSLPLVC
from lvcnet.uncertainty.decision_rule import ARGMAX_RULE, DecisionRule
from lvcnet.uncertainty.holdout import HoldoutPredictions

# Out-of-fold rows to collect for the target_error bound. With fewer, the Clopper-Pearson interval
# is wide and coverage is low.
_RISK_BOUND_ROWS = 3000
_RISK_BOUND_FOLDS = 4
# Of a time_limit. The rest is for calibration and the inspection statistics.
_TRAINING_TIME_FRACTION = 0.88
# With less time left than this, hard labels give a lower loss than a shortened teacher.
_MIN_TEACHER_SECONDS, _MIN_TEACHER_SECONDS_PER_ROW = 0.5, 1.2e-4


class FittedModel(NamedTuple):
    """The output of `fit_model`."""

    model: Model
    history: list[dict[str, float]]  # the metrics of each epoch
    validation: HoldoutPredictions  # of training rows, if none could be held out


def fit_model(
    recipe: Recipe,
    data: Dataset,
    trainer: Trainer,
    seed: int,
    *,
    decision_rule: DecisionRule = ARGMAX_RULE,
    checkpoint: Path | None = None,
    soft_target_cache: Path | None = None,
    start_time: float | None = None,
) -> FittedModel:
    """Split off validation rows, encode, fit the teacher, train the student and calibrate it.

    `checkpoint` resumes a fit. `soft_target_cache` spares a resumed fit from fitting the teacher.
    The recipe's `time_limit` counts from `start_time`, on the monotonic clock, or else from now.
    """
    time_limit = recipe.time_limit if isinstance(recipe, MiniBatchRecipe) else None
    deadline = Deadline.from_time_limit(time_limit, start_time)
    start_progress(trainer, deadline)
    data = apply_monotonic_constraints(data, recipe.monotonic_cst, decision_rule.positive)
    if recipe.monotonic_cst is not None:  # the model file stores it by column name
        constraints = data.schema.constraints
        recipe = replace(recipe, monotonic_cst=constraints and constraints.directions)
    with isolate_torch_state(len(data.columns)):
        split = split_validation(data, recipe.validation_fraction, seed)
        fold_splits = (
            [] if decision_rule.target_error is None else _split_risk_folds(data, split, seed)
        )
        used_recipe = _disable_fine_tuning(recipe) if data.n_validation_rows else recipe
        deadline = deadline.take_fraction(_TRAINING_TIME_FRACTION)
        fit_deadline = deadline.take_fraction(1 / (len(fold_splits) + 1))
        stages = _FitStages(used_recipe, data, seed, decision_rule)
        table, result, history = stages.fit_split(
            split, trainer, fit_deadline, checkpoint, soft_target_cache
        )
        out_of_fold = []
        if table.task.origin.shards is None and trainer.is_global_zero:
            out_of_fold = _evaluate_out_of_fold(stages, fold_splits, trainer, deadline)
        holdout = evaluate_holdout(table, result)
        model = calibrated_model(recipe, table, result, decision_rule, out_of_fold, holdout)
        return FittedModel(model, history, holdout.predictions)


def _disable_fine_tuning(recipe: Recipe) -> Recipe:
    return replace(recipe, use_all_rows=False) if isinstance(recipe, MiniBatchRecipe) else recipe


class _FitStages(NamedTuple):
    """The stages that the main fit and the fits for `target_error` have in common."""

    recipe: Recipe
    data: Dataset
    seed: int
    decision_rule: DecisionRule

    def fit_split(
        self,
        split: SplitIndices,
        trainer: Trainer,
        deadline: Deadline,
        checkpoint: Path | None = None,
        cache_path: Path | None = None,
    ) -> tuple[EncodedTable, FitResult, list[dict[str, float]]]:
        """Encode the data, fit the teacher and train the student. Also return the history."""
        recipe, table, budget = self.recipe, self._encode_split(split), None
        if isinstance(recipe, MiniBatchRecipe) and recipe.max_bytes:  # fail before the teacher
            has_costs = self.decision_rule.costs is not None
            budget = ByteBudget.from_table(recipe, table, has_costs=has_costs)
        cache = DistillationCache.from_task(cache_path, table.task)
        if isinstance(recipe, DistilledRecipe):
            table = _add_teacher_outputs(recipe, table, trainer, deadline, cache)
        if budget is not None:
            return train_within_budget(budget, table, trainer, checkpoint, cache)
        module = recipe.module(table.task)
        run_trainer(trainer, module, checkpoint)
        return table, module.outcome(), module.history

    def _encode_split(self, split: SplitIndices) -> EncodedTable:
        recipe, data, seed, _ = self
        if not isinstance(recipe, MiniBatchRecipe):
            return encode_table(data, split, recipe.scaling, seed)
        return encode_table(
            data,
            split,
            recipe.scaling,
            seed,
            all_rows=recipe.use_all_rows,
            max_shards=recipe.max_epochs,
            ramp_count=recipe.ramp_feature_count,
        )


def _add_teacher_outputs(
    recipe: DistilledRecipe,
    table: EncodedTable,
    trainer: Trainer,
    deadline: Deadline,
    cache: DistillationCache,
) -> EncodedTable:
    """Attach the label noise, and with a teacher the transfer set and the student's size."""
    all_rows = isinstance(recipe, MiniBatchRecipe) and recipe.use_all_rows
    task, cached = replace(table.task, deadline=deadline), cache.read_tensors()
    progress, device = get_progress_callback(trainer), get_setup_device(trainer)
    min_seconds = _MIN_TEACHER_SECONDS + _MIN_TEACHER_SECONDS_PER_ROW * task.n_rows
    skips_teacher = deadline.remaining_seconds <= min_seconds
    if cached:  # a resumed fit must decide as the first one did
        skips_teacher = "skips_teacher" in cached
    elif skips_teacher:
        cache.add_tensors({"skips_teacher": torch.tensor(True)})
    teacher = None if skips_teacher else build_teacher(recipe.teacher, task, progress, device)
    if teacher is None:
        return table._replace(task=replace(task, label_noise=estimate_label_noise(task)))
    task = add_transfer_set(
        teacher, table._replace(task=task), recipe.scaling, cache, all_rows=all_rows
    )
    if isinstance(recipe, TunedSLPLVC) and recipe.max_bytes is None:
        if (factors := cached.get("size_factors")) is None:
            factors = torch.tensor(select_size_factors(recipe, task, device, progress))
            cache.add_tensors({"size_factors": factors})
        task = replace(task, size_factors=SizeFactors(*factors.tolist()))
    return table._replace(task=task)


def _split_risk_folds(data: Dataset, split: SplitIndices, seed: int) -> list[SplitIndices]:
    """Return the splits of further fits, each of which holds out a fold of the training rows.

    Return none if the validation rows are the latest by time, or were provided by the user.
    """
    train_indices, validation_indices = split
    y, grouping = data.y[train_indices], data.grouping.take_rows(train_indices)
    has_fixed_validation = data.n_validation_rows or grouping.times is not None
    needs_rows = 0 < len(validation_indices) < _RISK_BOUND_ROWS
    if (
        has_fixed_validation
        or not needs_rows
        or get_max_fold_count(y, grouping) < _RISK_BOUND_FOLDS
    ):
        return []
    folds = split_folds(y, _RISK_BOUND_FOLDS, seed, grouping)
    rows_before = np.cumsum([len(validation_indices), *(len(holdout) for _, holdout in folds[:-1])])
    return [
        (np.concatenate([train_indices[train], validation_indices]), train_indices[holdout])
        for train, holdout in folds[: np.count_nonzero(rows_before < _RISK_BOUND_ROWS)]
    ]


def _evaluate_out_of_fold(
    stages: _FitStages, splits: list[SplitIndices], trainer: Trainer, deadline: Deadline
) -> list[HoldoutEvaluation]:
    """Predict the holdout rows of each of `splits` with a new teacher and student."""
    stages = stages._replace(recipe=_disable_fine_tuning(stages.recipe))
    progress = get_progress_callback(trainer)
    evaluations: list[HoldoutEvaluation] = []
    for split in splits:
        if deadline.is_expired:
            break
        progress(ProgressState("fits for target_error", len(evaluations), len(splits)))
        fit_deadline = deadline.take_fraction(1 / (len(splits) - len(evaluations)))
        with create_silent_trainer(trainer.strategy.root_device) as fold_trainer:
            table, result, _ = stages.fit_split(split, fold_trainer, fit_deadline)
        evaluations.append(evaluate_holdout(table, result))
        progress(ProgressState("fits for target_error", len(evaluations), len(splits)))
    return evaluations
