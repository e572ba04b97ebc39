"""The teacher ensemble's trees and linear model. Each is tuned on its fold's holdout rows."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import lightgbm
import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.distillation.feature_selection import TreeFeatureSelector
from lvcnet.distillation.folds import sample_stratified
from lvcnet.preprocessing.binning import get_lightgbm_parameters

# Maps encoded rows to logits of shape (rows, classes).
LogitFunction = Callable[[Tensor], Tensor]

_MAX_BOOSTING_TREES = 900
# The forest and the linear model rarely earn weight on larger tables.
_MAX_SAMPLE_ROWS = 30_000
_FOREST_TREE_COUNTS, _FOREST_REFERENCE_ROWS = (5, 15, 30), 10_000
_INVERSE_L2_PENALTIES = (0.002, 0.01, 0.05, 0.3, 3.0)
_MIN_PROBABILITY = 1e-6


class EstimatorSpec(NamedTuple):
    """One kind of base estimator. The ensemble fits it once for each fold."""

    fit: Callable[[TrainingData], LogitFunction]
    has_slow_inference: bool = False


def fit_gradient_boosting(
    task: TrainingData, selector: TreeFeatureSelector, *, random_thresholds: bool = False
) -> LogitFunction:
    """Fit LightGBM with early stopping. `random_thresholds` gives larger, smoother trees."""
    (x, y, weights), validation, is_binary = task.training, task.validation, task.n_classes == 2
    parameters = get_lightgbm_parameters(task.n_classes) | {
        "learning_rate": 0.12 if is_binary else 0.2,
        "num_leaves": int(np.clip(len(y) ** 0.5 / (5 if random_thresholds else 12.0), 4, 63)),
        "min_data_in_leaf": int(np.clip(len(y) // 50, 2, 20)),
        "lambda_l2": 3.0 if task.n_classes < 6 else 0.5,
        "extra_trees": random_thresholds,
        "feature_fraction_bynode": 0.6 if random_thresholds else 0.3,
        "seed": task.seed,
    }
    if selector.directions:
        parameters["monotone_constraints"] = selector.directions
    training_set = lightgbm.Dataset(selector(x), y.numpy(), weight=weights.numpy())
    validation_set = training_set.create_valid(
        selector(validation.x), validation.y.numpy(), validation.weights.numpy()
    )

    def stop_at_deadline(environment: lightgbm.callback.CallbackEnv) -> None:
        if task.deadline.is_expired:
            results = environment.evaluation_result_list or []
            raise lightgbm.callback.EarlyStopException(environment.iteration, results)

    patience = 20 if is_binary else 10
    booster = lightgbm.train(
        parameters,
        training_set,
        _MAX_BOOSTING_TREES // (1 if is_binary else task.n_classes),
        [validation_set],
        callbacks=[
            lightgbm.early_stopping(patience, verbose=False, min_delta=min(1e-4, 1 / len(y))),
            stop_at_deadline,
        ],
    )

    def compute_logits(rows: Tensor) -> Tensor:
        scores = torch.tensor(booster.predict(selector(rows), raw_score=True, num_threads=1))
        return (torch.stack([-scores / 2, scores / 2], 1) if is_binary else scores).float()

    return compute_logits


def fit_extra_trees(task: TrainingData, selector: TreeFeatureSelector) -> LogitFunction:
    """Fit extremely randomized trees, with larger leaves for more rows."""
    x, y, weights = _sample_training_rows(task)
    forest = ExtraTreesClassifier(
        min_samples_leaf=2 * math.ceil(len(y) / _FOREST_REFERENCE_ROWS / 2),
        random_state=task.seed,
        warm_start=True,
        monotonic_cst=selector.directions,
    )
    features, sample_weight = selector(x), _to_sample_weight(weights)
    for tree_count in _FOREST_TREE_COUNTS:
        forest.set_params(n_estimators=tree_count).fit(features, y.numpy(), sample_weight)
        if task.deadline.is_expired:
            break
    # With so few trees, a class with no vote can still have a sizable probability.
    return lambda rows: _to_logits(forest.predict_proba(selector(rows)), 0.02 / task.n_classes)


def fit_logistic_regression(task: TrainingData) -> LogitFunction:
    """Fit logistic regression, lowering the L2 penalty while the validation loss improves."""
    (x, y, weights), validation = _sample_training_rows(task), task.validation
    model, best_loss = LogisticRegression(max_iter=40, tol=1e-3, warm_start=True), math.inf
    directions = task.origin.encoder.feature_directions.numpy() if task.origin.encoder else 0

    def compute_logits(fitted: LogisticRegression, rows: Tensor) -> Tensor:
        return _to_logits(fitted.predict_proba(rows.numpy()), _MIN_PROBABILITY)

    for inverse_penalty in _INVERSE_L2_PENALTIES:
        model.set_params(alpha=1 / inverse_penalty)
        model.fit(x.numpy(), y.numpy(), _to_sample_weight(weights))
        # Without its values, a feature that violates its constraint keeps a coefficient of 0.
        while (is_violated := model.coef_[0] * directions < 0).any():
            model.coef_[0, is_violated], x = 0, x * torch.from_numpy(~is_violated)
            model.fit(x.numpy(), y.numpy(), _to_sample_weight(weights))
        logits = compute_logits(model, validation.x)
        losses = nn.functional.cross_entropy(logits, validation.y, reduction="none")
        if (loss := float(losses @ validation.weights)) >= best_loss:
            break
        best_loss, best_model = loss, deepcopy(model)
        if task.deadline.is_expired:
            break
    return partial(compute_logits, best_model)


def _sample_training_rows(task: TrainingData) -> LabeledTensors:
    return task.rows.take_rows(
        sample_stratified(torch.arange(task.n_train), task.rows.y, _MAX_SAMPLE_ROWS)
    )


def _to_sample_weight(weights: Tensor) -> np.ndarray | None:
    """Return None for uniform weights, because scikit-learn's trees are slower with weights."""
    return None if (weights == weights[0]).all() else weights.double().numpy()


def _to_logits(probabilities: np.ndarray, epsilon: float) -> Tensor:
    return torch.from_numpy(probabilities).float().add_(epsilon).log_()
