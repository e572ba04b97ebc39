"""Conformance to scikit-learn's estimator API, and isolation of `fit` from global state."""

import logging
import pickle
import random
import signal
import warnings
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_classifiers_train,
    check_fit_idempotent,
    check_n_features_in,
    estimator_checks_generator,
    parametrize_with_checks,
)

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier
from lvcnet.distillation.ensemble import TeacherEnsemble
from lvcnet.training.lightning.epoch_module import LitEpochs
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs

ESTIMATOR_CLASSES = [SLPLVCClassifier, KNNLVCClassifier, PiecewiseLinearClassifier]
HARD_LABEL_ESTIMATORS = [
    *(estimator_class(teacher="none", steps=100) for estimator_class in ESTIMATOR_CLASSES),
    PiecewiseLinearClassifier(recipe="rules", teacher="none"),
]
DISTILLED_ESTIMATOR = SLPLVCClassifier(steps=200)
# The default teacher is skipped for small datasets. These checks have enough rows for it.
CHECKS_THAT_FIT_TEACHER = {check_classifiers_train, check_fit_idempotent, check_n_features_in}


def get_expected_failures(estimator):
    """Return the checks that scikit-learn's SGDClassifier and RandomForestClassifier also fail."""
    names = (f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse"))
    return dict.fromkeys(names, "with random sampling, a weight is not equivalent to repeated rows")


@parametrize_with_checks(HARD_LABEL_ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_checks_pass_without_teacher(estimator, check):
    check(estimator)


@parametrize_with_checks([DISTILLED_ESTIMATOR], expected_failed_checks=get_expected_failures)
def test_estimator_checks_pass_with_default_teacher(estimator, check, monkeypatch):
    fit_spy = create_autospec(TeacherEnsemble.fit, side_effect=TeacherEnsemble.fit)
    monkeypatch.setattr(TeacherEnsemble, "fit", fit_spy)
    check(estimator)
    if check.func in CHECKS_THAT_FIT_TEACHER:
        fit_spy.assert_called()


def test_estimator_checks_include_those_that_fit_teacher():
    checks = {check.func for _, check in estimator_checks_generator(DISTILLED_ESTIMATOR)}
    assert checks >= CHECKS_THAT_FIT_TEACHER


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_estimator_supports_parallel_grid_search_and_pickling(estimator_class):
    x, y = make_blobs()
    pipeline = make_pipeline(StandardScaler(), estimator_class(random_state=0, max_epochs=None))
    step_name = estimator_class.__name__.lower()
    grid = [{f"{step_name}__teacher": ["none"]}, {f"{step_name}__recipe": ["paper"]}]
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(x, y)
    assert search.best_score_ > 0.9
    unpickled = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(unpickled.predict_proba(x), search.predict_proba(x))


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_fit_has_no_side_effects(estimator_class, recipe, tmp_path, monkeypatch, capfd, caplog):
    def get_global_state():
        return {
            "python_rng": random.getstate(),
            "numpy_rng": np.random.get_state()[1].tolist(),
            "torch_rng": torch.get_rng_state().tolist(),
            "thread_count": torch.get_num_threads(),
            "grad_enabled": torch.is_grad_enabled(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "sigterm_handler": signal.getsignal(signal.SIGTERM),
            "files": list(tmp_path.iterdir()),
        }

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("the checkpoint of another SLURM job")
    with torch.no_grad(), warnings.catch_warnings(record=True, action="always") as warning_records:
        initial_state = get_global_state()
        estimator_class(recipe=recipe, random_state=0).fit(*make_blobs())
        assert get_global_state() == initial_state
    assert capfd.readouterr() == ("", "")
    assert caplog.records == []
    assert [str(record) for record in warning_records] == []


def test_default_random_state_follows_numpy_global_seed():
    def fit_and_predict():
        return KNNLVCClassifier(teacher="none", steps=20).fit(x, y).predict_proba(x)

    x, y = make_blobs()
    np.random.seed(0)
    first, second = fit_and_predict(), fit_and_predict()
    np.random.seed(0)
    assert (fit_and_predict() == first).all() and (first != second).any()


def test_fit_ignores_global_torch_modes():
    x, y = make_blobs()
    expected = SLPLVCClassifier(random_state=0).fit(x, y).predict_proba(x)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            model = SLPLVCClassifier(random_state=0).fit(x, y)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(model.predict_proba(x), expected)


@pytest.fixture
def default_sigint_handler():
    """Install Python's SIGINT handler, which a shell's background job does not have."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize(
    ("signal_number", "exception_class"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)],
)
def test_fit_propagates_signals(signal_number, exception_class, monkeypatch):
    monkeypatch.setattr(
        LitEpochs, "on_train_epoch_start", lambda _: signal.raise_signal(signal_number)
    )
    with pytest.raises(exception_class) as exception_info:
        SLPLVCClassifier().fit(*make_blobs())
    assert getattr(exception_info.value, "code", 143) == 143


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"recipe": "best"}, "recipe must be"),
        ({"recipe": "paper", "noise": 0.1}, "no setting noise"),
        ({"k": 1000}, "number of centroids"),
        ({"batch_size": 0}, "batch_size"),
        ({"centroid_dropout": 1.0}, "centroid_dropout"),
        ({"target_error": 2}, "target_error"),
        ({"device": "cuda:99"}, "GPU"),
    ],
)
def test_fit_rejects_invalid_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        SLPLVCClassifier(**parameters).fit(*make_blobs())
