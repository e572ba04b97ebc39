"""`time_limit` and the estimate of the time left, on a simulated clock."""

from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest
from sklearn.metrics import log_loss

from lvcnet import InputError, SLPLVCClassifier
from lvcnet.deadline import Deadline
from lvcnet.progress import ProgressState, TimeLeftEstimator
from lvcnet.training.step_runner import OptimizerStepRunner
from tests.conftest import make_blobs
from tests.distillation.conftest import STUDENT_CLASSES, make_noisy_data

STEP_SECONDS = 0.01


@pytest.fixture
def clock(monkeypatch):
    """A clock that only optimizer steps and boosting rounds advance."""
    state = SimpleNamespace(seconds=0.0, optimizer=None)
    fake_time = SimpleNamespace(monotonic=lambda: state.seconds)
    modules = "deadline progress estimators.base distillation.ensemble training.size_selection"
    for module in modules.split():
        monkeypatch.setattr(f"lvcnet.{module}.time", fake_time)
    monkeypatch.setattr("lvcnet.distillation.jobs.get_kernel_thread_count", lambda: 1)
    run_steps, update_booster = OptimizerStepRunner.run_steps, lightgbm.Booster.update

    def run_timed_steps(runner, scheduler, *batches):
        run_steps(runner, scheduler, *batches)
        state.seconds += STEP_SECONDS * len(batches[0])
        state.optimizer = runner.optimizer

    def run_timed_round(booster, *args, **kwargs):
        state.seconds += STEP_SECONDS / 10
        return update_booster(booster, *args, **kwargs)

    monkeypatch.setattr(OptimizerStepRunner, "run_steps", run_timed_steps)
    monkeypatch.setattr(lightgbm.Booster, "update", run_timed_round)
    return state


@pytest.mark.parametrize("estimator_class", STUDENT_CLASSES)
def test_fit_ends_within_the_limit_with_a_calibrated_model(estimator_class, clock):
    (x, y, _), (x_test, y_test, _) = make_noisy_data(1000, 0), make_noisy_data(4000, 1)
    model = estimator_class(time_limit=6, random_state=0).fit(x, y)
    assert 4 < clock.seconds <= 6  # an unlimited fit takes over 20
    assert model.model_.training.is_distilled
    probabilities = model.predict_proba(x_test)
    assert log_loss(y_test, probabilities) < 0.9 * log_loss(y_test, np.full(4000, y.mean()))
    assert probabilities.max(1).mean() == pytest.approx(model.score(x_test, y_test), abs=0.05)
    group = clock.optimizer.param_groups[0]
    assert group["lr"] < 0.02 * group["max_lr"]  # the shortened schedule was completed


def test_limit_covers_the_fits_for_target_error(clock):
    x, y = make_blobs(400)
    model = SLPLVCClassifier(time_limit=20, target_error=0.1, random_state=0).fit(x, y)
    assert 12 < clock.seconds <= 20
    assert model.accepts(x).mean() > 0.5


def test_limit_that_expires_at_once_still_returns_a_model(clock):
    x, y = make_blobs(300)
    model = SLPLVCClassifier(time_limit=1e-9, random_state=0).fit(x, y)
    assert clock.seconds < 1
    assert not model.model_.training.is_distilled
    assert model.model_.training.validation_row_count
    assert model.score(x, y) > 0.9


def test_limit_that_is_not_reached_does_not_change_the_model(clock):
    x, y = make_blobs(120)
    unlimited, limited = (
        SLPLVCClassifier(time_limit=limit, steps=80, random_state=0).fit(x, y).predict_proba(x)
        for limit in (None, 1e4)
    )
    np.testing.assert_array_equal(limited, unlimited)


def test_limit_must_be_positive():
    with pytest.raises(InputError, match="time_limit must be a number, above 0"):
        SLPLVCClassifier(time_limit=0).fit(*make_blobs())


@pytest.mark.parametrize(("deadline", "expected"), [(Deadline(), 70), (Deadline(50), 20)])
def test_time_left_covers_the_later_stages(deadline, expected, clock):
    estimator = TimeLeftEstimator(deadline)
    initial = estimator.estimate_seconds_left(ProgressState("teacher", 0, 10))
    assert initial == (None if deadline == Deadline() else 50)
    clock.seconds = 30
    estimate = estimator.estimate_seconds_left(ProgressState("teacher", 5, 10))
    assert estimate == pytest.approx(expected)
