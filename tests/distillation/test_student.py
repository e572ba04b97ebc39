"""The accuracy and calibration of distilled models, and their isolation from validation labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from lvcnet import SLPLVCClassifier
from lvcnet.distillation.cache import DistillationCache
from lvcnet.distillation.transfer_set import add_transfer_set
from lvcnet.training.lightning.trainers import isolate_torch_state
from lvcnet.training.teachers import build_teacher
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs
from tests.distillation.conftest import STUDENT_CLASSES, build_encoded_table, make_noisy_data
from tests.training.conftest import build_short_recipe, build_trainer


def test_distillation_estimates_probabilities_better_than_hard_labels():
    x_test, _, true_probabilities = make_noisy_data(5000, 1)

    def measure_probability_error(teacher):
        errors = []
        for seed in 0, 2, 3, 4:  # the ratio of the errors varies from 0.7 to 0.9 with the sample
            x, y, _ = make_noisy_data(1500, seed)
            model = SLPLVCClassifier(teacher=teacher, random_state=0).fit(x, y)
            errors.append(np.abs(model.predict_proba(x_test)[:, 1] - true_probabilities).mean())
        return np.mean(errors)

    distilled_error = measure_probability_error(None)  # the default teacher
    assert distilled_error < min(0.9 * measure_probability_error("none"), 0.08)


@pytest.mark.parametrize("estimator_class", STUDENT_CLASSES)
def test_student_does_not_overfit_random_labels(estimator_class):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3600, 8)), (rng.random(3600) < 0.3).astype(int)
    model = estimator_class(random_state=0).fit(x[:600], y[:600])
    assert model.model_.training.is_distilled
    assert model.model_.training.validation_accuracy < 0.75
    base_rate_loss = log_loss(y[600:], np.full(3000, y[:600].mean()))
    assert log_loss(y[600:], model.predict_proba(x[600:])) < 1.02 * base_rate_loss


@pytest.mark.parametrize("teacher_setting", ["committee", LogisticRegression()], ids=str)
def test_validation_model_is_independent_of_validation_labels(teacher_setting):
    recipe = build_short_recipe("slp_lvc", teacher=teacher_setting)
    table = build_encoded_table(*make_blobs(), 0.3)

    def fit_student(y):
        task = replace(table.task, rows=table.task.rows._replace(y=y))
        with isolate_torch_state(4):
            teacher = build_teacher(recipe.teacher, task, lambda _: None)
            task = add_transfer_set(
                teacher, table._replace(task=task), "compact", DistillationCache(), all_rows=True
            )
            module = recipe.module(task)
        build_trainer(max_epochs=-1).fit(module)
        return module.outcome()

    n_train, changed_y = table.task.n_train, table.task.rows.y.clone()
    changed_y[n_train:] = (changed_y[n_train:] + 1) % 3
    original, changed = fit_student(table.task.rows.y), fit_student(changed_y)
    assert torch.equal(original.validation_model.centroids, changed.validation_model.centroids)
    assert not torch.allclose(
        original.final_model.centroids, changed.final_model.centroids, atol=0.01
    )


def test_pruned_student_is_not_underconfident(monkeypatch):
    def prune_to_three_planes(learner):
        learner.network.alive[3:] = 0

    monkeypatch.setattr("plc.tuned.PlaneLearner.prune_planes", prune_to_three_planes)
    x, y = make_blobs(200, 2, 2, spread=1)
    model = PiecewiseLinearClassifier(max_planes=30, steps=200, use_all_rows=False, random_state=0)
    mean_confidence = model.fit(x, y).predict_proba(x).max(1).mean()
    assert mean_confidence > model.score(x, y) - 0.08
