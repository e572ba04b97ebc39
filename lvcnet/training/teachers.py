"""The teacher for a recipe's `teacher` setting, and the members of the default ensemble."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch

from lvcnet.datasets.encoding import EncodedTable
from lvcnet.datasets.training_data import TrainingData
from lvcnet.distillation.base_estimators import (
    EstimatorSpec,
    fit_extra_trees,
    fit_gradient_boosting,
    fit_logistic_regression,
)
from lvcnet.distillation.custom_teacher import CustomTeacher
from lvcnet.distillation.ensemble import Members, TeacherEnsemble
from lvcnet.distillation.feature_selection import TreeFeatureSelector
from lvcnet.distillation.label_noise import estimate_label_noise
from lvcnet.distillation.teacher import Teacher
from lvcnet.ops.features import FeatureTransform
from lvcnet.progress import ProgressCallback
from lvcnet.training.batched_networks import NetworkOptions, fit_networks

_FLEXIBLE_NETWORK = NetworkOptions(noise=0.25, centroid_dropout=0.2)
_REGULARIZED_NETWORK = NetworkOptions(noise=0.5, centroid_dropout=0.35, max_centroids_per_class=4)
# It starts with its ramps almost off, which suits a small table without sharp thresholds.
_SMOOTH_NETWORK = _FLEXIBLE_NETWORK._replace(log_ramp_scale=-3.0)
# Under label noise, this network's reason codes vary least between seeds.
_LOW_VARIANCE_NETWORK = _REGULARIZED_NETWORK._replace(log_ramp_scale=_SMOOTH_NETWORK.log_ramp_scale)
# Gradient boosting fits one tree per class in every iteration.
_MAX_BOOSTING_CLASSES = 12
_CPU = torch.device("cpu")


def build_teacher(
    setting: Any, task: TrainingData, progress: ProgressCallback, device: torch.device = _CPU
) -> Teacher | None:
    """Return the teacher for `teacher=setting`, or None to train on hard labels."""
    if isinstance(setting, Teacher):
        return deepcopy(setting)
    if not isinstance(setting, str):
        return CustomTeacher(setting)
    if setting == "none" or not TeacherEnsemble.supports_data(task):
        return None
    return TeacherEnsemble(partial(select_members, device=device), progress)


def select_members(table: EncodedTable, device: torch.device = _CPU) -> Members:
    """Return the default ensemble's members for `table`. Its networks train on `device`."""
    task, selector = table.task, TreeFeatureSelector.from_encoder(table.encoder)
    networks = {"flexible network": _FLEXIBLE_NETWORK}
    if has_label_noise := estimate_label_noise(task) > 0:
        networks["regularized network"] = _REGULARIZED_NETWORK
    has_numbers = table.encoder.features.counts[FeatureTransform.SOFT_CLIP]
    if has_numbers and task.n_train < (2000 if has_label_noise else 6000):
        networks["smooth network"] = _SMOOTH_NETWORK
    if has_label_noise and task.has_monotonic_constraints:
        networks = {"low-variance network": _LOW_VARIANCE_NETWORK}
    estimators = {}
    if task.n_classes <= _MAX_BOOSTING_CLASSES:
        boosting = partial(fit_gradient_boosting, selector=selector)
        estimators["gradient boosting"] = EstimatorSpec(boosting, has_slow_inference=True)
        estimators["randomized boosting"] = EstimatorSpec(
            partial(boosting, random_thresholds=True), has_slow_inference=True
        )
    estimators["extra trees"] = EstimatorSpec(
        partial(fit_extra_trees, selector=selector), has_slow_inference=True
    )
    estimators["logistic regression"] = EstimatorSpec(fit_logistic_regression)
    return Members(estimators, networks, partial(fit_networks, device=device))
