"""Tests that the `target_error` bound is valid on unseen rows."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from lvcnet import InputWarning, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.uncertainty.holdout import HoldoutPredictions
from lvcnet.uncertainty.intervals import compute_proportion_interval
from lvcnet.uncertainty.risk_control import SelectiveRiskBound
from tests.conftest import make_patient_visits, make_rare_event_table
from tests.uncertainty.conftest import FAST_SETTINGS


def fit_risk_bound(confidences, is_error, weights=None, groups=None, final_confidences=None):
    """Fit a bound on one binary fold in which every prediction is class 0."""
    weights = np.ones(len(is_error)) if weights is None else weights
    final_confidences = confidences if final_confidences is None else final_confidences
    probabilities = np.c_[confidences, 1 - confidences]
    fold = HoldoutPredictions(probabilities, is_error.astype(int), weights, groups)
    return SelectiveRiskBound.fit([fold], [final_confidences])


def test_risk_bound_equals_exact_binomial_bound():
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.5, 1, 400).round(2)
    is_error = rng.random(400) > confidences
    bound = fit_risk_bound(confidences, is_error)
    for threshold, error in zip(bound.thresholds, bound.errors, strict=True):
        accepted_errors = is_error[confidences > threshold]
        interval = binomtest(accepted_errors.sum(), len(accepted_errors)).proportion_ci()
        assert error == pytest.approx(interval.high)
    assert bound.get_threshold(bound.lowest_error) < 1
    assert bound.get_threshold(bound.lowest_error - 0.001) == 1


@pytest.mark.parametrize("n_rows", [300, 3000])
@pytest.mark.parametrize("scenario", ["calibrated", "overconfident", "12% of labels flipped"])
def test_risk_bound_is_valid_in_90_percent_of_trials(scenario, n_rows):
    rng = np.random.default_rng(0)
    margins = np.abs(rng.normal(0, 2.5, 20_000))
    confidences = expit(margins * (3 if scenario == "overconfident" else 1))
    risks = np.full(20_000, 0.12) if "flipped" in scenario else expit(-margins)
    is_valid, coverages = [], []
    for _ in range(100):
        indices = rng.integers(20_000, size=n_rows)
        bound = fit_risk_bound(confidences[indices], rng.random(n_rows) < risks[indices])
        is_accepted = confidences > bound.get_threshold(0.1)
        is_valid.append(risks[is_accepted].sum() <= 0.1 * is_accepted.sum())
        coverages.append(is_accepted.mean())
    oracle_coverage = (np.sort(risks).cumsum() <= 0.1 * np.arange(1, 20_001)).mean()
    assert np.mean(is_valid) >= 0.9
    assert np.mean(coverages) >= (0.85 if n_rows > 300 else 0.5) * oracle_coverage


def test_risk_bound_uses_effective_sample_size():
    confidences, is_error = np.linspace(0.6, 0.99, 60), np.zeros(60, bool)
    baseline = fit_risk_bound(confidences, is_error)
    indices = np.tile(np.arange(60), 3)
    with_duplicates = fit_risk_bound(confidences[indices], is_error[indices], groups=indices)
    assert with_duplicates.lowest_error == baseline.lowest_error
    with_weights = fit_risk_bound(confidences, is_error, weights=np.resize([1, 9.0], 60))
    assert with_weights.lowest_error > 1.5 * baseline.lowest_error


def test_risk_bound_is_valid_with_rare_heavy_rows():
    """2% of the rows have half of the weight and random labels, so the error rate is 25%."""
    rng, is_valid = np.random.default_rng(0), []
    for _ in range(100):
        is_heavy = rng.random(600) < 0.02
        is_error, weights = is_heavy & (rng.random(600) < 0.5), np.where(is_heavy, 50.0, 1.0)
        bound = fit_risk_bound(rng.uniform(0.5, 1, 600), is_error, weights)
        is_valid.append(bound.lowest_error > 0.1)
    assert np.mean(is_valid) >= 0.9


def test_coverage_is_invariant_to_final_confidence_scale():
    rng = np.random.default_rng(0)
    margins = np.abs(rng.normal(0, 2.5, 1000))
    confidences, is_error = expit(margins), rng.random(1000) < expit(-margins)
    final_confidences = expit(2 * rng.permutation(margins))
    fold_bound = fit_risk_bound(confidences, is_error)
    final_bound = fit_risk_bound(confidences, is_error, final_confidences=final_confidences)
    fold_coverage = (confidences > fold_bound.get_threshold(0.1)).mean()
    final_coverage = (final_confidences > final_bound.get_threshold(0.1)).mean()
    assert 0.3 < final_coverage == fold_coverage


@pytest.mark.parametrize(
    ("n_groups", "group_std", "max_width"), [(40, 0, 0.11), (40, 2, 0.3), (4, 1, 0.9)]
)
def test_proportion_interval_covers_population_of_groups(n_groups, group_std, max_width):
    rng, groups = np.random.default_rng(0), np.arange(400) % n_groups
    true_proportion = expit(1 + group_std * rng.normal(size=100_000)).mean()
    intervals = []
    for _ in range(200):
        outcomes = rng.random(400) < expit(1 + group_std * rng.normal(size=n_groups))[groups]
        intervals.append(compute_proportion_interval(outcomes, np.ones(400), groups))
    low, high = np.array(intervals).T
    assert ((low < true_proportion) & (true_proportion < high)).mean() > 0.92
    assert (high - low).mean() < max_width


def test_target_error_at_fit_uses_all_rows_and_preserves_predictions(tmp_path):
    (x, y), (x_test, y_test) = make_rare_event_table(1500), make_rare_event_table(20_000, seed=1)
    baseline = SLPLVCClassifier(**FAST_SETTINGS, target_error=None).fit(x, y)
    model = SLPLVCClassifier(**FAST_SETTINGS, target_error=0.07).fit(x, y)
    assert baseline.model_.uncertainty.risk_bound.n_rows == 225
    assert model.model_.uncertainty.risk_bound.n_rows == 1500
    assert (baseline.predict_proba(x_test) == model.predict_proba(x_test)).all()
    assert model.lowest_target_error_ < baseline.lowest_target_error_
    is_accepted, is_error = model.accepts(x_test), model.predict(x_test) != y_test
    assert is_error[is_accepted].mean() < 0.07 < is_error.mean() and is_accepted.mean() > 0.5
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model").accepts(x_test) == is_accepted).all()
    # The bound applies only to argmax predictions, so rows with another prediction are rejected.
    is_accepted = model.set_params(threshold=0.04).accepts(x_test)
    assert is_accepted.any()
    assert (model.predict(x_test) == baseline.predict(x_test))[is_accepted].all()


def test_risk_bound_excludes_training_groups():
    x, y, patient_ids = make_patient_visits()
    model = KNNLVCClassifier(**FAST_SETTINGS, centroids_per_class=200, noise=0, target_error=0.2)
    assert model.fit(x, y).accepts(x).mean() > 0.8
    with pytest.warns(InputWarning, match="lowest error bound from 600 held-out rows is"):
        model.fit(x, y, groups=patient_ids)
    with pytest.warns(InputWarning, match="too few held-out rows"):
        assert not model.set_params(validation_fraction=0).fit(x, y).accepts(x).any()


def test_risk_bound_uses_only_latest_rows_with_times():
    x, y = make_rare_event_table(1000)
    model = KNNLVCClassifier(**FAST_SETTINGS, target_error=0.3).fit(x, y, times=np.arange(1000))
    assert model.model_.uncertainty.risk_bound.n_rows == 150


def test_accuracy_and_risk_bound_ignore_class_weight():
    (x, y), (x_test, y_test) = make_rare_event_table(3000), make_rare_event_table(10_000, seed=1)
    model = KNNLVCClassifier(**FAST_SETTINGS, class_weight={"bad": 3}).fit(x, y)
    test_accuracy = model.score(x_test, y_test)
    assert model.model_.training.validation_accuracy == pytest.approx(test_accuracy, abs=0.035)
    is_accepted = model.set_params(target_error=0.13).accepts(x_test)
    assert is_accepted.mean() > 0.6
    assert (model.predict(x_test) != y_test)[is_accepted].mean() < 0.13
