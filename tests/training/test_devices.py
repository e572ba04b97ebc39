"""Every model on a fake CUDA and MPS device, and on a real GPU if there is one."""

from collections import Counter
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier, load, ops
from lvcnet.conversion import count_model_bytes
from lvcnet.datasets import sources
from lvcnet.estimators import wrap
from lvcnet.registry import RECIPES
from lvcnet.serialization.model_file import write_model
from lvcnet.training.fit import fit_model
from lvcnet.training.lightning.callbacks import AtomicCheckpoint
from lvcnet.training.lightning.trainers import create_silent_trainer
from lvcnet.training.step_runner import OptimizerStepRunner
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs
from tests.training.conftest import (
    EPOCH_RECIPES,
    TOMEK_LINK_RECIPES,
    TUNED_RECIPES,
    InterruptAfter,
    build_short_recipe,
    build_trainer,
)
from tests.training.fake_device import fake_device

pytest.importorskip("triton")
X, Y = make_blobs(120, spread=0.4)

MODELS_WITH_RULES = {"plc", "plc_paper", "park_sklansky", "plc_rules"}
MODELS_WITH_EXPLAIN = {"slp_lvc", "slp_lvc_paper", "knn_lvc", "knn_lvc_paper", *MODELS_WITH_RULES}
# For the probabilities of two fits on a real GPU, whose atomic additions have no fixed order.
REAL_GPU_TOLERANCE = 1e-2


@contextmanager
def count_cuda_graph_calls():
    """Yield the counts of real CUDA graphs' calls, under the keys that `fake_device` uses."""
    counts = Counter()

    def count_calls(method_name, key):
        method = getattr(torch.cuda.CUDAGraph, method_name)

        def wrapper(*args, **kwargs):
            counts[key] += 1
            return method(*args, **kwargs)

        return mock.patch.object(torch.cuda.CUDAGraph, method_name, wrapper)

    with (
        count_calls("capture_begin", "captures"),
        count_calls("replay", "replays"),
        count_calls("reset", "resets"),
    ):
        yield counts


class Backend(NamedTuple):
    """A device type, either real or emulated."""

    device_type: str
    is_real: bool = False

    def activate_device(self):
        """Return a context manager that makes the device available and yields its call counts."""
        return count_cuda_graph_calls() if self.is_real else fake_device(self.device_type)


requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA_BACKENDS = [
    pytest.param(Backend("cuda"), id="fake_cuda"),
    pytest.param(Backend("cuda", is_real=True), id="real_cuda", marks=requires_gpu),
]
BACKENDS = [*CUDA_BACKENDS, pytest.param(Backend("mps"), id="fake_mps")]


def build_blobs_dataset():
    return SLPLVCClassifier()._build_dataset(X, Y, None)[0]


def fit_estimator(recipe, data, device, checkpoint=None):
    with create_silent_trainer(device) as trainer:
        return wrap(fit_model(recipe, data, trainer, 0, checkpoint=checkpoint).model)


def check_explanation_methods(model, name):
    """Assert that `explain` and `rules` exist and run for exactly the models that list them."""
    assert hasattr(model, "explain") == (name in MODELS_WITH_EXPLAIN)
    assert hasattr(model, "rules") == (name in MODELS_WITH_RULES)
    if name in MODELS_WITH_EXPLAIN:
        assert len(model.explain(X)) == len(X)
    if name in MODELS_WITH_RULES:
        assert model.rules()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", EPOCH_RECIPES + TOMEK_LINK_RECIPES)
def test_model_trains_resumes_and_predicts_on_device(name, backend, tmp_path, monkeypatch):
    monkeypatch.setattr("lvcnet.training.lightning.callbacks._CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr("plc.builders.ROUNDS_PER_STEP", 2)
    data, checkpoint, device = build_blobs_dataset(), tmp_path / "last.ckpt", backend.device_type
    recipe = build_short_recipe(name, **{"max_epochs": 30} if name == "mlp" else {})
    resume_tolerance = REAL_GPU_TOLERANCE if backend.is_real else 1e-3
    with backend.activate_device() as counts:
        uninterrupted = fit_estimator(recipe, data, device)
        if not backend.is_real:
            assert counts["operations"] > 100
        assert (counts["replays"] > 40) == (device == "cuda" and name in TUNED_RECIPES)

        callbacks = [AtomicCheckpoint(checkpoint), InterruptAfter(1)]
        trainer = build_trainer(accelerator=device, devices=1, callbacks=callbacks)
        with pytest.raises(KeyboardInterrupt):
            fit_model(recipe, data, trainer, 0)
        resumed = fit_estimator(recipe, data, device, checkpoint)
        expected, cpu_probabilities = uninterrupted.predict_proba(X), resumed.predict_proba(X)

        resumed.module_.to(device)
        device_probabilities = resumed.predict_proba(X)
        assert next(resumed.module_.parameters()).device.type == device
        np.testing.assert_allclose(device_probabilities, cpu_probabilities, atol=1e-3)
        np.testing.assert_allclose(device_probabilities, expected, atol=resume_tolerance)
        assert resumed.score(X, Y) > 0.85
        assert resumed.set_params(target_error=0.2).accepts(X).any()
        assert len(resumed.model_.predict_with_rejection(X).class_indices) == len(X)
        check_explanation_methods(resumed, name)
        resumed.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=resume_tolerance)


@pytest.mark.parametrize("device_index", [0, 1])
@pytest.mark.parametrize("backend", CUDA_BACKENDS)
def test_graphed_steps_equal_eager_steps(backend, device_index, monkeypatch):
    if backend.is_real and device_index >= torch.cuda.device_count():
        pytest.skip("needs a second GPU")
    device = ("cuda", "cuda:1")[device_index]

    def fit_and_predict():
        settings = {"steps": 60, "teacher": "none", "max_epochs": 3, "random_state": 0}
        return SLPLVCClassifier(device=device, **settings).fit(X, Y).predict_proba(X)

    with backend.activate_device() as counts:
        graphed = fit_and_predict()
        # Fine-tuning reads other rows, so it captures a second graph.
        assert counts["captures"] == counts["resets"] == 2
        monkeypatch.setattr(OptimizerStepRunner, "use_graphs", False)
        eager = fit_and_predict()
        assert counts["captures"] == 2
    np.testing.assert_allclose(graphed, eager, atol=REAL_GPU_TOLERANCE if backend.is_real else 1e-4)


def test_failed_fit_releases_its_graph():
    with fake_device("cuda") as counts, pytest.raises(InputError, match="diverged"):
        KNNLVCClassifier(learning_rate=1e30, teacher="none", device="cuda").fit(X, Y)
    assert counts["captures"] == counts["resets"] == 1


@pytest.mark.parametrize("backend", CUDA_BACKENDS)
@pytest.mark.parametrize("estimator_class", [SLPLVCClassifier, KNNLVCClassifier])
def test_inactive_classes_do_not_degrade_gpu_precision(estimator_class, backend):
    x, y = make_blobs(3000, spread=0.4)
    model = estimator_class(steps=60, teacher="none", random_state=0)
    model.partial_fit(x[:300], y[:300], classes=range(6))
    assert model.module_.centroids.abs().max() < 100
    with backend.activate_device():
        model.module_.cuda()
        assert model.score(x, y) > 0.95
        assert model.predict_proba(x)[:, 3:].max() < 1e-9


@pytest.mark.parametrize("cause", ["no_compiler", "low_capability", "rocm"])
def test_search_falls_back_to_torch_without_triton(cause, monkeypatch, recwarn):
    kernel = mock.Mock(side_effect=RuntimeError("Failed to find C compiler"))
    x, centroids = torch.randn(50, 4), torch.randn(9, 4)
    with fake_device("cuda", kernel), monkeypatch.context() as patch:
        if cause == "low_capability":
            patch.setattr(torch.cuda, "get_device_capability", lambda *_: (6, 1))
        if cause == "rocm":
            patch.setattr(torch.version, "hip", "6.2")
        results = [ops.nearest(x.cuda(), centroids.cuda(), 2).indices.cpu() for _ in range(2)]
    expected = torch.cdist(x, centroids).topk(2, largest=False).indices
    assert all(torch.equal(indices, expected) for indices in results)
    assert kernel.call_count == len(recwarn) == (cause == "no_compiler")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["slp_lvc", "plc_rules"])
def test_explanations_on_device_match_cpu(name, backend):
    rows = X[:9]
    with backend.activate_device():
        model = fit_estimator(build_short_recipe(name), build_blobs_dataset(), backend.device_type)
        cpu_contributions, cpu_probabilities = model.contributions(rows), model.predict_proba(X)
        model.module_.to(backend.device_type)
        np.testing.assert_allclose(model.predict_proba(X), cpu_probabilities, atol=1e-3)
        np.testing.assert_allclose(model.contributions(rows), cpu_contributions, atol=1e-3)
        assert (model.predict(model.counterfactuals(rows)) != model.predict(rows)).all()
        check_explanation_methods(model, name)
        if name == "plc_rules":
            assert "held out" in model.rules()


@pytest.mark.parametrize(
    ("estimator_class", "settings"),
    [
        (SLPLVCClassifier, {"steps": 100}),
        (SLPLVCClassifier, {"recipe": "paper"}),
        (PiecewiseLinearClassifier, {"steps": 100, "teacher": "none"}),
        (PiecewiseLinearClassifier, {"recipe": "paper"}),
        (PiecewiseLinearClassifier, {"recipe": "rules", "teacher": "none"}),
    ],
)
def test_torch_default_device_does_not_affect_results(estimator_class, settings, tmp_path):
    model = estimator_class(**settings, random_state=0)
    expected = model.fit(X, Y).predict_proba(X)
    torch.set_default_device("meta")
    try:
        model.fit(X, Y).save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert (loaded.predict_proba(X) == expected).all()
        assert loaded.accepts(X).all()
        assert len(loaded.explain(X)) == len(loaded.encode(X)) == len(X)
        assert len(loaded.contributions(X)) == len(loaded.counterfactuals(X)) == len(X)
    finally:
        torch.set_default_device(None)


@requires_gpu
@pytest.mark.parametrize("name", RECIPES)
def test_default_recipe_trains_on_real_gpu_and_loads_on_cpu(name, tmp_path):
    source, recipe = sources.load_ripley(), type(build_short_recipe(name))()
    with create_silent_trainer("cuda") as trainer:
        write_model(fit_model(recipe, source.data, trainer, 0).model, tmp_path / "model")
    assert load(tmp_path / "model").score(source.test.to_frame(), source.test.y) > 0.8


@pytest.mark.parametrize("backend", CUDA_BACKENDS)
@pytest.mark.parametrize("name", TUNED_RECIPES)
def test_distillation_with_validation_between_graph_replays_matches_cpu(name, backend):
    data = build_blobs_dataset()

    def fit_and_predict(accelerator):
        recipe = build_short_recipe(name, teacher=LogisticRegression())
        trainer = build_trainer(accelerator=accelerator, devices=1, max_epochs=-1)
        return fit_model(recipe, data, trainer, 0).model.predict_proba(X)

    with backend.activate_device() as counts:
        gpu_probabilities = fit_and_predict("cuda")
    assert counts["replays"] > 100
    np.testing.assert_allclose(gpu_probabilities, fit_and_predict("cpu"), atol=0.05)


@pytest.mark.parametrize("backend", CUDA_BACKENDS)
def test_default_fit_takes_every_optimizer_step_on_the_device(backend, monkeypatch):
    monkeypatch.setattr("lvcnet.training.batched_networks._MAX_STEPS", 60)
    learners, run_steps = set(), OptimizerStepRunner.run_steps

    def record_device(runner, *args):
        learners.add((type(runner.compute_gradients.__self__).__name__, runner.device.type))
        run_steps(runner, *args)

    monkeypatch.setattr(OptimizerStepRunner, "run_steps", record_device)
    with backend.activate_device() as counts:
        model = SLPLVCClassifier(steps=80, device="cuda", random_state=0).fit(X, Y)
    assert learners == {("BatchedLearner", "cuda"), ("LVCLearner", "cuda")}
    # The teacher's two stages, one size trial or more, the epochs and fine-tuning.
    assert counts["captures"] == counts["resets"] >= 5
    assert model.score(X, Y) > 0.95


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", TUNED_RECIPES)
def test_budgeted_and_constrained_models_train_on_device(name, backend):
    data = SLPLVCClassifier()._build_dataset(X, Y > 0, None)[0]
    constraints = {"monotonic_cst": {3: 1}} if name == "slp_lvc" else {}
    settings = {"max_bytes": 1200, "teacher": "none", "steps": 160, "max_epochs": 8}
    with backend.activate_device() as counts:
        recipe = resolve_name(RECIPES[name])(**settings, **constraints)
        classifier = fit_estimator(recipe, data, backend.device_type)
        expected = classifier.predict_proba(X)
        classifier.module_.to(backend.device_type)
        np.testing.assert_allclose(classifier.predict_proba(X), expected, atol=1e-9)
        assert (counts["replays"] > 40) == (backend.device_type == "cuda")
    assert count_model_bytes(classifier.model_) <= 1200
    assert (expected.argmax(1) == (Y > 0)).mean() > 0.85
