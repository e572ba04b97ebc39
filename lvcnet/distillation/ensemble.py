"""The default teacher: a weighted ensemble of base estimators, each fitted on several folds.

The first folds exclude the validation rows, so a student of those folds can be scored on them.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from lvcnet.datasets.encoding import EncodedTable
from lvcnet.datasets.training_data import TrainingData
from lvcnet.deadline import NO_DEADLINE, Deadline
from lvcnet.distillation.base_estimators import EstimatorSpec, LogitFunction
from lvcnet.distillation.folds import Fold, plan_folds, split_teacher_folds
from lvcnet.distillation.jobs import Job, run_jobs
from lvcnet.distillation.teacher import SoftTargets, TransferSamples
from lvcnet.progress import ProgressCallback, ProgressState
from lvcnet.random_streams import RandomStream

# With fewer rows, out-of-fold scores are mostly noise.
_MIN_ROWS = 50
# With more classes, the soft targets and the members' predictions take too much memory.
_MAX_CLASSES = 100
# Shrinks the estimators' weights toward uniform. It is added to the loss summed over rows.
_L2_PENALTY = 10.0
# A constrained model supplies reason codes, which noise in the weights would change between seeds.
_MONOTONIC_L2_PENALTY = 100.0


class Members(NamedTuple):
    """The members of an ensemble, by name."""

    estimators: dict[str, EstimatorSpec]
    networks: dict[str, Any]  # the options of each network
    # Fits one network for each (options, fold) pair, all at once.
    fit_networks: Callable[[TrainingData, list[tuple[Any, Fold]]], list[LogitFunction]]


class FoldModel(NamedTuple):
    """A member fitted on one fold, with its out-of-fold logits."""

    compute_logits: LogitFunction
    holdout_indices: Tensor
    holdout_logits: Tensor

    @classmethod
    def from_fold(cls, compute_logits: LogitFunction, task: TrainingData, fold: Fold) -> Self:
        indices = fold.holdout_indices
        return cls(compute_logits, indices, compute_logits(task.rows.x[indices]))


class InferenceJob(NamedTuple):
    """A fold model, the samples that it predicts, and its weights in the two ensembles."""

    compute_logits: LogitFunction
    is_network: bool
    rows: slice
    train_only_weight: float
    all_data_weight: float


class TeacherEnsemble:
    """A `Teacher` that sums the weighted logits of the members from `select_members`."""

    is_calibrated = True
    # Without label noise, a real row's label adds information to the ensemble's prediction.
    hard_label_weight = 0.3

    def __init__(
        self, select_members: Callable[[EncodedTable], Members], progress: ProgressCallback
    ) -> None:
        self.select_members, self.progress = select_members, progress

    @staticmethod
    def supports_data(task: TrainingData) -> bool:
        """Whether `task` has enough rows of every class, and can be split in folds."""
        class_counts = torch.bincount(task.training.y, minlength=task.n_classes)
        return (
            int(class_counts[class_counts > 1].sum()) >= _MIN_ROWS
            and bool(class_counts.all())
            and task.n_classes <= _MAX_CLASSES
            and bool(split_teacher_folds(task, all_rows=False)[0])
        )

    def fit(self, table: EncodedTable, *, all_rows: bool) -> Self:
        """Fit the fold models and their weights. See `Teacher.fit`.

        The all-data folds are skipped if they would not finish by `table.task.deadline`.
        """
        task, self.members = table.task, self.select_members(table)
        train_only_folds, all_data_folds = split_teacher_folds(task, all_rows=all_rows)
        self.n_classes, self.all_rows = task.n_classes, all_rows
        names = [*self.members.networks, *self.members.estimators]
        fold_count = len(train_only_folds) + len(all_data_folds)
        self._report_progress(ProgressState("teacher", 0, len(names) * fold_count + 1))

        start_time = time.monotonic()
        first_models = self._fit_members(names, train_only_folds, task)
        first_weights = all_weights = _fit_member_weights(first_models, task)
        fold_seconds = (time.monotonic() - start_time) / len(train_only_folds)
        later_models: dict[str, list[FoldModel]] = {}
        if all_data_folds and fold_seconds * len(all_data_folds) < task.deadline.remaining_seconds:
            later_models = self._fit_members(list(first_weights), all_data_folds, task)
            models = {name: first_models[name] + later for name, later in later_models.items()}
            all_weights = _fit_member_weights(models, task)
        self.inference_jobs = [
            job
            for name, weight in first_weights.items()
            for job in self._plan_inference(
                name,
                first_models[name],
                later_models.get(name, []),
                weight,
                all_weights.get(name, 0.0),
            )
        ]
        return self

    def predict_proba(self, samples: TransferSamples) -> SoftTargets:
        """Label `samples` in one pass, in which the train-only fold models serve both targets."""
        train_only = torch.zeros(samples.swaps.train_only_row_count, self.n_classes)
        all_data = torch.zeros(len(samples.x), self.n_classes)

        def compute_logits(job: InferenceJob, _: Deadline) -> Tensor:
            return job.compute_logits(samples.x[job.rows])

        jobs = [Job(partial(compute_logits, job), job.is_network) for job in self.inference_jobs]
        for job, logits in zip(self.inference_jobs, run_jobs(jobs, NO_DEADLINE), strict=True):
            train_only[job.rows] += job.train_only_weight * logits[: len(train_only[job.rows])]
            all_data[job.rows] += job.all_data_weight * logits
        if self._state.done < self._state.total:
            self._report_progress(self._state._replace(done=self._state.total))
        # Without `all_rows` no fold has seen a validation row, so all folds are train-only.
        train_only = train_only if self.all_rows else all_data
        return SoftTargets(train_only.softmax(1), all_data.softmax(1))

    def _fit_members(
        self, names: Sequence[str], folds: list[Fold], task: TrainingData
    ) -> dict[str, list[FoldModel]]:
        """Fit the networks as one job, and each other member and fold as a separate job."""
        estimators, networks, fit_networks = self.members
        network_pairs = [(name, fold) for name in names if name in networks for fold in folds]

        def fit_all_networks(deadline: Deadline) -> list[tuple[str, FoldModel]]:
            members = [(networks[name], fold) for name, fold in network_pairs]
            functions = fit_networks(replace(task, deadline=deadline), members)
            return [
                (name, FoldModel.from_fold(function, task, fold))
                for (name, fold), function in zip(network_pairs, functions, strict=True)
            ]

        def fit_estimator(name: str, fold: Fold, deadline: Deadline) -> list[tuple[str, FoldModel]]:
            if task.deadline.is_expired and name != names[0]:
                return []
            return [
                (name, _fit_fold_model(estimators[name], replace(task, deadline=deadline), fold))
            ]

        jobs = [Job(fit_all_networks, True, len(network_pairs))] if network_pairs else []
        jobs += [
            Job(partial(fit_estimator, name, fold))
            for name in names
            if name in estimators
            for fold in folds
        ]
        models: dict[str, list[FoldModel]] = {name: [] for name in names}
        for results in run_jobs(jobs, task.deadline):
            for name, model in results:
                models[name].append(model)
            self._report_progress(self._state._replace(done=self._state.done + len(results)))
        return {name: fitted for name, fitted in models.items() if len(fitted) == len(folds)}

    def _plan_inference(
        self,
        name: str,
        train_only_models: list[FoldModel],
        all_data_models: list[FoldModel],
        train_only_weight: float,
        all_data_weight: float,
    ) -> Iterator[InferenceJob]:
        """Fold models with slow inference predict interleaved rows instead of being averaged.

        The student averages over rows, which removes about as much variance.
        """
        spec = self.members.estimators.get(name)
        model_count = len(train_only_models) + len(all_data_models)
        is_slow = spec is not None and spec.has_slow_inference
        for models, weight in (train_only_models, train_only_weight), (all_data_models, 0.0):
            group_weight = all_data_weight * len(models) / model_count
            for index, model in enumerate(models if weight or group_weight else ()):
                stride, fraction = (len(models), 1.0) if is_slow else (1, 1 / len(models))
                rows = slice(index % stride, None, stride)
                yield InferenceJob(
                    model.compute_logits,
                    spec is None,
                    rows,
                    fraction * weight,
                    fraction * group_weight,
                )

    def _report_progress(self, state: ProgressState) -> None:
        self._state = state
        self.progress(state)


def _fit_fold_model(spec: EstimatorSpec, task: TrainingData, fold: Fold) -> FoldModel:
    generator = task.make_generator(RandomStream.TEACHER_FOLD, fold.key)
    seed, indices = int(torch.randint(2**31, (), generator=generator)), torch.cat(fold)
    grouping = task.split.grouping.take_rows(indices.numpy())
    split = replace(task.split, n_train=len(fold.train_indices), grouping=grouping)
    fold_task = replace(task, rows=task.rows.take_rows(indices), split=split, seed=seed)
    return FoldModel.from_fold(spec.fit(fold_task), task, fold)


def _fit_member_weights(models: dict[str, list[FoldModel]], task: TrainingData) -> dict[str, float]:
    """Minimize the out-of-fold log loss over nonnegative weights, dropping negligible ones."""
    stacked = [torch.cat([model.holdout_logits for model in folds]) for folds in models.values()]
    logits = log_softmax(torch.stack(stacked).double().numpy(), 2)
    indices = torch.cat([model.holdout_indices for model in next(iter(models.values()))])
    targets = np.eye(task.n_classes)[task.rows.y[indices].numpy()]
    row_weights, uniform = task.rows.weights[indices, None].double().numpy(), 1 / len(models)
    penalty = _MONOTONIC_L2_PENALTY if task.has_monotonic_constraints else _L2_PENALTY

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(np.tensordot(weights, logits, 1), 1)
        loss = -(row_weights * targets * log_probabilities).sum()
        gradient = np.tensordot(logits, row_weights * (np.exp(log_probabilities) - targets), 2)
        loss += penalty * np.square(weights - uniform).sum()
        gradient += 2 * penalty * (weights - uniform)
        return loss / len(targets), gradient / len(targets)

    initial, bounds = np.full(len(models), uniform), [(0, None)] * len(models)
    weights = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds).x
    if len(weights) == 1 or weights.min() >= plan_folds(task).min_weight:
        return dict(zip(models, weights.tolist(), strict=True))
    dropped_name = list(models)[weights.argmin()]
    return _fit_member_weights(
        {name: models[name] for name in models if name != dropped_name}, task
    )
