"""The `target_error` bound after `partial_fit`, on rows and groups that are not all new."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from lvcnet import SLPLVCClassifier, load
from lvcnet.uncertainty.risk_control import SelectiveRiskBound

SETTINGS = {"teacher": "none", "steps": 200, "max_epochs": 2, "random_state": 0}


def make_noisy_rows(n_rows, seed, copies=1):
    """Return rows, labels and P(y = 1). `copies` similar rows share one draw of the label."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 10))
    probabilities = expit(2 * x[:, 0] + x[:, 1])
    y = (rng.random(n_rows) < probabilities).astype(int)
    x = x.repeat(copies, 0) + 0.03 * (copies > 1) * rng.normal(size=(n_rows * copies, 10))
    return pd.DataFrame(x).add_prefix("x"), y.repeat(copies), probabilities


def measure_selective_error(model, target_error):
    """Return the expected error among the accepted rows, or 0 without any, and the coverage."""
    x, _, probabilities = make_noisy_rows(5000, seed=99)
    model.set_params(target_error=max(target_error, model.lowest_target_error_))
    is_accepted = model.accepts(x) & (model.lowest_target_error_ <= target_error)
    errors = np.where(model.predict(x) == 1, 1 - probabilities, probabilities)
    return errors[is_accepted].sum() / max(is_accepted.sum(), 1), is_accepted.mean()


def assert_not_tightened(model, initial_model):
    bound, initial = (item.model_.uncertainty.risk_bound for item in (model, initial_model))
    assert (bound.errors >= initial.errors).all() and (bound.thresholds >= initial.thresholds).all()


@pytest.fixture(scope="module")
def fitted_model():
    return SLPLVCClassifier(**SETTINGS).fit(*make_noisy_rows(1200, seed=0)[:2])


@pytest.mark.parametrize("storage", ["memory", "pickle", "file"])
def test_repeated_batch_keeps_bound_valid(fitted_model, storage, tmp_path):
    model, (x, y, _) = deepcopy(fitted_model), make_noisy_rows(400, seed=1)
    model.set_params(steps=None, learning_rate=0.3)
    for index in range(8):
        if storage == "pickle":
            model = pickle.loads(pickle.dumps(model))
        elif storage == "file":
            model.save(tmp_path / "model")
            model = load(tmp_path / "model") if index else model
        order = np.random.default_rng(index).permutation(400)
        model.partial_fit(x.take(order), y[order])
    assert_not_tightened(model, fitted_model)
    test_x, test_y, _ = make_noisy_rows(5000, seed=2)
    test_accuracy = model.score(test_x, test_y)
    assert model.score(x, y) > test_accuracy + 0.1  # the model has memorized the batch
    assert model.predict_proba(test_x).max(1).mean() < test_accuracy + 0.12
    for target_error in 0.1, 0.2, 0.3:
        assert measure_selective_error(model, target_error)[0] <= target_error


def test_rows_of_fit_do_not_tighten_bound(fitted_model):
    model = deepcopy(fitted_model).partial_fit(*make_noisy_rows(1200, seed=0)[:2])
    assert_not_tightened(model, fitted_model)
    assert measure_selective_error(model, 0.2)[1] > 0.2


@pytest.mark.parametrize("n_old_rows", [0, 300])
def test_new_rows_tighten_bound(fitted_model, n_old_rows):
    (old_x, old_y, _), (x, y, _) = make_noisy_rows(1200, seed=0), make_noisy_rows(580, seed=1)
    batch = pd.concat([old_x[:n_old_rows], x]), np.append(old_y[:n_old_rows], y)
    order = np.random.default_rng(0).permutation(len(batch[1]))
    model = deepcopy(fitted_model).partial_fit(*make_noisy_rows(1000, seed=3)[:2])
    model.partial_fit(batch[0].take(order), batch[1][order])
    assert model.model_.uncertainty.risk_bound.n_rows == 1100 - n_old_rows
    assert model.lowest_target_error_ < fitted_model.lowest_target_error_
    error, coverage = measure_selective_error(model, 0.15)
    assert error <= 0.15 and coverage > 0.3


@pytest.mark.filterwarnings("ignore:dropped the column")
@pytest.mark.parametrize("source", ["unknown", "array", "column", "identifier"])
def test_grouped_batch_keeps_bound_valid(source):
    x, y, _ = make_noisy_rows(1200, seed=0)
    batch_x, batch_y, _ = make_noisy_rows(120, seed=1, copies=40)
    ids, batch_ids = 500 + np.arange(1200), np.arange(120).repeat(40)
    fit_groups, batch_groups = ids, batch_ids if source == "array" else None
    if source in ("column", "identifier"):
        x["patient_id"], batch_x["patient_id"] = ids, batch_ids
        fit_groups = "patient_id" if source == "column" else None
    initial_model = SLPLVCClassifier(**SETTINGS).fit(x, y, groups=fit_groups)
    model = deepcopy(initial_model).set_params(learning_rate=0.3)
    model.partial_fit(batch_x, batch_y, groups=batch_groups)
    if source == "unknown":
        assert_not_tightened(model, initial_model)
    else:  # whole groups are held out
        assert model.model_.training.validation_row_count == 18 * 40
    for target_error in 0.1, 0.2:
        assert measure_selective_error(model, target_error)[0] <= target_error


def test_new_rows_of_known_groups_do_not_tighten_bound():
    x, y, _ = make_noisy_rows(600, seed=0, copies=2)
    ids = np.arange(600)
    initial_model = SLPLVCClassifier(**SETTINGS).fit(x[::2], y[::2], groups=ids)
    model = deepcopy(initial_model).partial_fit(x[1::2], y[1::2], groups=ids.astype(str))
    assert_not_tightened(model, initial_model)


@pytest.mark.filterwarnings("ignore:dropped the column")
def test_later_visits_of_patients_with_one_training_row_do_not_tighten_bound():
    x, y, _ = make_noisy_rows(600, seed=0, copies=3)
    x["patient_id"] = [f"P{index // 3}x" for index in range(1800)]
    initial_model = SLPLVCClassifier(**SETTINGS).fit(x[::3], y[::3])
    model = deepcopy(initial_model).partial_fit(x[1::3], y[1::3]).partial_fit(x[2::3], y[2::3])
    assert_not_tightened(model, initial_model)


def test_only_incremental_pickle_records_training_rows(fitted_model):
    assert pickle.loads(pickle.dumps(fitted_model)).model_.transient.seen_rows is None
    model = deepcopy(fitted_model).partial_fit(*make_noisy_rows(20, seed=1)[:2])
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(
        *(item.model_.transient.seen_rows.bits for item in (model, restored))
    )


def test_transferred_bound_limits_coverage_and_adds_expected_loss():
    bound = SelectiveRiskBound(np.array([0.85, 0.0]), np.array([0.05, 0.2]))
    old, new = np.array([0.95, 0.9, 0.7, 0.6]), np.array([0.99, 0.96, 0.98, 0.1])
    transferred = bound.transfer_to_model(np.c_[old, 1 - old], np.c_[new, 1 - new])
    # At two rows, row 2 replaces row 1. At four rows, the prediction of row 3 has changed.
    np.testing.assert_allclose(transferred.thresholds, [0.96, 0.0])
    np.testing.assert_allclose(transferred.errors, [0.05 + (0.3 - 0.1) / 2, 0.2 + (0.6 - 0.4) / 4])
