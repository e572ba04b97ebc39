"""`partial_fit` on batches that lack classes, and on batches large enough for a holdout."""

from copy import deepcopy

import numpy as np
import pytest
from sklearn.datasets import load_digits

from lvcnet import KNNLVCClassifier, SLPLVCClassifier, load
from tests.conftest import FORMAT_1, make_blobs

LVC_ESTIMATORS = [SLPLVCClassifier, KNNLVCClassifier]


@pytest.mark.parametrize("estimator_class", LVC_ESTIMATORS)
@pytest.mark.parametrize("batch_size", [5, 30, 600])
def test_single_class_batches_preserve_calibration(estimator_class, batch_size):
    (x, y), (x_test, y_test) = make_blobs(6000, spread=1), make_blobs(3000, spread=1, seed=1)
    model = estimator_class(steps=200, teacher="none", target_error=0.05, random_state=0)
    model.fit(x[:4000], y[:4000])
    coverage, accuracy = model.accepts(x_test).mean(), model.score(x_test, y_test)
    row_indices = np.flatnonzero(y[4000:] == 0) + 4000
    for batch in np.split(row_indices[:600], 600 // batch_size)[:12]:
        model.partial_fit(x[batch], y[batch])
    assert 0.3 < coverage < 0.95
    assert model.accepts(x_test).mean() == pytest.approx(coverage, abs=0.12)
    assert model.score(x_test, y_test) > accuracy - 0.04


@pytest.mark.parametrize("estimator_class", LVC_ESTIMATORS)
def test_batches_with_missing_classes_cause_no_forgetting(estimator_class):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    train_indices, update_indices, test_indices = np.split(order, [800, 1400])
    x_test, y_test = x[test_indices], y[test_indices]
    initial_model = estimator_class(random_state=0).fit(x[train_indices], y[train_indices])
    for class_count in 5, 8:
        model = deepcopy(initial_model)
        row_indices = update_indices[y[update_indices] < class_count]
        for batch in np.array_split(np.tile(row_indices, 3), 9):
            model.partial_fit(x[batch], y[batch])
        assert model.score(x_test, y_test) > initial_model.score(x_test, y_test) - 0.015 > 0.94


def test_only_large_batch_matching_class_priors_gets_holdout():
    x, y = make_blobs(4600)
    model = KNNLVCClassifier(steps=20, teacher="none", random_state=0).fit(x[:600], y[:600])
    small_update = deepcopy(model).partial_fit(x[600:900], y[600:900])
    assert small_update.model_.training.validation_row_count == 90  # from the initial fit
    assert model.partial_fit(x[600:], y[600:]).model_.training.validation_row_count == 600


@pytest.mark.parametrize("settings", [{}, {"k": 5}, {"recipe": "paper"}], ids=str)
@pytest.mark.parametrize("estimator_class", LVC_ESTIMATORS)
def test_class_without_rows_is_inactive(estimator_class, settings, tmp_path):
    x, y = make_blobs(spread=0.3)
    model = estimator_class(random_state=0, max_epochs=3, **settings)
    model.partial_fit(x[y < 2], y[y < 2], classes=[0, 1, 2]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    random_rows = 30 * np.random.default_rng(0).normal(size=(3000, 4))
    assert model.module_.inactive_classes == [2]
    assert 2 not in model.predict(random_rows)
    assert model.predict_proba(random_rows)[:, 2].max() < 1e-9
    assert model.partial_fit(x, y).module_.inactive_classes == []
    assert model.score(x, y) > 0.9


def test_format_1_file_with_inactive_class_loads_and_updates():
    model, (x, y) = load(FORMAT_1 / "waiting_class.safetensors"), make_blobs()
    expected = np.loadtxt(FORMAT_1 / "waiting_class_expected.txt")
    np.testing.assert_allclose(model.predict_proba(x[:12]), expected, atol=1e-4)
    assert model.module_.inactive_classes == [2]
    assert model.partial_fit(x, y).score(x, y) > 0.9
