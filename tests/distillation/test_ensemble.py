"""The default teacher: its size limits, its base estimators and their weights."""

from collections import Counter
from itertools import chain

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from lvcnet import KNNLVCClassifier
from lvcnet.datasets.encoding import EncodedTable
from lvcnet.distillation import TransferSamples, folds
from lvcnet.distillation.augmentation import FeatureSwaps
from lvcnet.distillation.base_estimators import EstimatorSpec
from lvcnet.distillation.ensemble import Members, TeacherEnsemble
from lvcnet.training.lightning.trainers import isolate_torch_state
from lvcnet.training.teachers import select_members
from tests.conftest import make_blobs
from tests.distillation.conftest import build_encoded_table, make_noisy_data
from tests.training.conftest import build_task


def test_result_is_independent_of_thread_count(monkeypatch):
    x, y = make_blobs(120, spread=3)

    def fit_and_predict(thread_count):
        for module in "distillation.jobs", "ops.threads":
            monkeypatch.setattr(f"lvcnet.{module}.get_kernel_thread_count", lambda: thread_count)
        return KNNLVCClassifier(steps=40, random_state=0).fit(x, y).predict_proba(x)

    np.testing.assert_array_equal(fit_and_predict(1), fit_and_predict(3))


def test_ensemble_is_skipped_with_too_few_rows():
    assert not KNNLVCClassifier(steps=20).fit(*make_blobs(40)).model_.training.is_distilled


@pytest.mark.parametrize(("limit", "value"), [("_MAX_ROWS", 100), ("_MAX_CELLS", 400)])
def test_folds_of_a_large_table_train_on_a_sample_of_every_class(limit, value, monkeypatch):
    monkeypatch.setattr(folds, limit, value)
    x, y = make_blobs(1000)
    y[:3] = 3
    task = build_task(x, y)
    for fold in chain(*folds.split_teacher_folds(task, all_rows=False)):
        assert 100 <= len(fold.train_indices) <= 104
        assert len(task.rows.y[fold.train_indices].unique()) == 4
        assert not torch.isin(fold.train_indices, fold.holdout_indices).any()


def test_ensemble_supports_weighted_classes_of_one_and_two_rows():
    x, y = make_blobs(120)
    y[:3] = 3, 4, 4
    model = KNNLVCClassifier(class_weight="balanced", random_state=0).fit(x, y)
    assert model.model_.training.is_distilled
    assert model.score(x, y) > 0.85


@pytest.mark.parametrize(
    "name",
    [
        "gradient boosting",
        "randomized boosting",
        "extra trees",
        "logistic regression",
    ],
)
def test_base_estimator_outperforms_base_rate(name):
    x, y, _ = make_noisy_data(2500, 0)
    table = build_encoded_table(x, y, 0.4)
    validation = table.task.validation
    with isolate_torch_state(12):
        compute_logits = select_members(table).estimators[name].fit(table.task)
        logits = compute_logits(validation.x)
    base_rate_loss = log_loss(validation.y, np.full(1000, y.mean()))
    assert log_loss(validation.y, logits.double().softmax(1)) < 0.94 * base_rate_loss


@pytest.mark.parametrize("has_slow_inference", [False, True])
def test_estimator_weights_recover_true_probabilities(has_slow_inference):
    x = np.random.default_rng(0).normal(size=(6000, 2))
    true_probabilities = 1 / (1 + np.exp(-2 * x[:, 0]))
    y = (np.random.default_rng(1).random(6000) < true_probabilities).astype(int)
    task, fit_counts = build_task(x, y, n_train=5000), Counter()

    def build_single_column_spec(column):
        def compute_logits(rows):
            return rows[:, [column]] * torch.tensor([0, 1])

        def fit_estimator(_):
            fit_counts[column] += 1
            return compute_logits

        return EstimatorSpec(fit_estimator, has_slow_inference)

    # The optimal weights are 2 and 0.
    specs = {
        "underconfident": build_single_column_spec(0),
        "uninformative": build_single_column_spec(1),
    }
    teacher = TeacherEnsemble(lambda _: Members(specs, {}, None), lambda _: None)
    teacher.fit(EncodedTable(None, None, task, None), all_rows=True)
    assert fit_counts == {0: 5, 1: 2}  # the uninformative member gets only the train-only folds
    swaps = FeatureSwaps(None, None, None, None, train_only_row_count=5000)
    targets = teacher.predict_proba(TransferSamples(task.rows.x, swaps, None))
    np.testing.assert_allclose(targets.train_only[:, 1], true_probabilities[:5000], atol=0.09)
    np.testing.assert_allclose(targets.all_data[:, 1], true_probabilities, atol=0.09)
