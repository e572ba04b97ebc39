"""The fit pipeline: early stopping, the learning rate schedule, and the effect of settings."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier
from lvcnet.datasets import sources
from lvcnet.training.fit import fit_model
from lvcnet.training.learner import Epoch
from lvcnet.training.tuned import TunedKNNLVC
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs
from tests.training.conftest import TUNED_RECIPES, build_short_recipe, build_task, build_trainer


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_early_stopping_restores_best_epoch(recipe):
    teacher = "none" if recipe == "tuned" else None
    model = SLPLVCClassifier(
        recipe=recipe, teacher=teacher, max_epochs=60, patience=3, random_state=0
    )
    history = model.fit(*make_blobs(400, 2, 30, spread=8)).history_.set_index("epoch")
    accuracies, best_epoch = (
        history["validation_accuracy"],
        model.model_.training.metadata["best_epoch"],
    )
    assert len(history) < 60
    assert best_epoch >= len(history) - 3
    assert model.model_.training.validation_accuracy == pytest.approx(accuracies[best_epoch])
    if recipe == "paper":
        assert accuracies[best_epoch] == accuracies.max()


def test_default_settings_are_accurate_on_ripley():
    source, accuracies = sources.load_ripley(), []
    for seed in range(3):
        model = SLPLVCClassifier(random_state=seed).fit(source.data.to_frame(), source.data.y)
        accuracies.append(model.score(source.test.to_frame(), source.test.y))
    assert np.mean(accuracies) >= 0.895


@pytest.mark.parametrize(
    "settings", [{"learning_rate": 1e30}, {"recipe": "paper", "centroid_rate": 1e12}]
)
def test_divergence_raises_input_error(settings):
    with pytest.raises(InputError, match="diverged"):
        KNNLVCClassifier(random_state=0, **settings).fit(*make_blobs())


@pytest.mark.parametrize("name", TUNED_RECIPES)
def test_learning_rate_follows_one_cycle_schedule(name):
    learning_rates = []

    def record_learning_rate(trainer, module, optimizer):
        learning_rates.append(optimizer.param_groups[0]["lr"])

    callback = LambdaCallback(on_before_optimizer_step=record_learning_rate)
    recipe = build_short_recipe(name, learning_rate=0.02)
    fit_model(recipe, sources.load_ripley().data, build_trainer(callbacks=[callback]), 0)
    peak_step = np.argmax(learning_rates)
    assert len(learning_rates) == 60
    assert 4 <= peak_step <= 6
    assert learning_rates[peak_step] == pytest.approx(0.02, rel=0.01)
    assert (np.diff(learning_rates[: peak_step + 1]) > 0).all()
    assert (np.diff(learning_rates[peak_step:]) < 0).all()
    assert learning_rates[0] < 0.004
    assert 0 < learning_rates[-1] < 1e-4


@pytest.mark.parametrize(
    ("name", "dropout_setting", "parameter_name"),
    [
        ("slp_lvc", "centroid_dropout", "centroids"),
        ("knn_lvc", "centroid_dropout", "centroids"),
        ("plc", "region_dropout", "sides"),
    ],
)
def test_dropout_masks_requested_fraction_at_every_step(name, dropout_setting, parameter_name):
    size_setting = "regions_per_class" if name == "plc" else "centroids_per_class"

    def measure_fraction_with_gradient(dropout_rate):
        recipe = build_short_recipe(name, **{dropout_setting: dropout_rate, size_setting: 4})
        learner = recipe.module(build_task(*make_blobs(spread=3))).learner
        learner.epoch_steps, parameter = 30, getattr(learner.network, parameter_name)
        learner.begin_epoch(Epoch(0, 6))
        gradients = [
            torch.autograd.grad(learner.compute_loss(step), parameter)[0] for step in range(30)
        ]
        return float(torch.stack(gradients).any(2).float().mean())

    assert measure_fraction_with_gradient(0.0) > 0.9
    assert measure_fraction_with_gradient(0.5) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    "settings", [{"noise": 0}, {"use_all_rows": False}, {"learning_rate": 0.01}], ids=str
)
def test_setting_changes_fitted_model(settings):
    x, y = make_blobs(spread=2)
    build_model = partial(SLPLVCClassifier, steps=40, teacher="none", random_state=0)
    default_model, changed_model = build_model().fit(x, y), build_model(**settings).fit(x, y)
    assert np.abs(default_model.predict_proba(x) - changed_model.predict_proba(x)).max() > 1e-3


def test_pruning_removes_redundant_hyperplanes(monkeypatch):
    x, y = make_blobs(600, 2, 2, spread=1)
    build_model = partial(PiecewiseLinearClassifier, max_planes=24, steps=200, teacher="none")

    def measure_plane_count_and_accuracy():
        models = [build_model(random_state=seed).fit(x, y) for seed in range(3)]
        return np.mean([(model.n_hyperplanes_, model.score(x, y)) for model in models], 0)

    pruned_count, pruned_accuracy = measure_plane_count_and_accuracy()
    monkeypatch.setattr("plc.tuned.PlaneLearner.prune_planes", lambda _: None)
    unpruned_count, unpruned_accuracy = measure_plane_count_and_accuracy()
    assert pruned_count <= 0.8 * unpruned_count
    assert pruned_accuracy > unpruned_accuracy - 0.02


@pytest.mark.parametrize("reposition", [True, False])
def test_reposition_reinitializes_dead_centroid(reposition):
    task = build_task(*make_blobs())
    learner = TunedKNNLVC(reposition=reposition).module(task).learner
    with torch.no_grad():
        centroids = learner.network.centroids
        initial_centroids = centroids.clone()
        centroids[0] = 50
        learner.begin_epoch(Epoch(1, 20))
    assert torch.equal(centroids[1:], initial_centroids[1:])
    distance_to_class = torch.cdist(centroids[:1], task.rows.x[task.rows.y == 0]).min()
    assert (distance_to_class < 1) == reposition
