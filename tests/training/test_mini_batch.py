"""The fused step against autograd, regularization on hard labels, and rare classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from lvcnet import SLPLVCClassifier
from lvcnet.datasets.tensors import TransferSet
from lvcnet.distillation.label_noise import estimate_label_noise
from lvcnet.training.batches import oversample_rare_classes
from lvcnet.training.learner import Epoch
from lvcnet.training.tuned import LVCLearner
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs
from tests.distillation.conftest import build_encoded_table
from tests.training.conftest import build_short_recipe, build_task


@pytest.mark.parametrize("is_distilled", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("slp_lvc", {"perceptrons": 19}),
        ("slp_lvc", {"perceptrons": 19, "bins": 0}),
        ("slp_lvc", {"perceptrons": 64}),
        ("slp_lvc", {"perceptrons": 3, "activation": "linear"}),
        ("slp_lvc", {"mode": "local"}),
        ("knn_lvc", {}),
    ],
)
def test_fused_step_equals_autograd(name, settings, is_distilled):
    task = build_encoded_table(*make_blobs(300, 5, 7, spread=2), 0).task
    task = replace(task, rows=task.rows._replace(weights=2 * torch.rand(300)))
    if is_distilled:
        targets = torch.randn(300, 5).softmax(1)
        transfer_set = TransferSet(task.rows.x, task.rows.weights, targets, targets, True)
        task = replace(task, transfer_set=transfer_set)
    learner = build_short_recipe(name, batch_size=203, **settings).module(task).learner
    learner.network.log_feature_scales.data.normal_(0, 0.3)
    learner.begin_epoch(Epoch(0, 1))

    def compute_loss_and_gradients():
        loss = learner.compute_loss(0)
        return loss, *torch.autograd.grad(loss, list(learner.network.parameters()))

    assert learner.fused_step is not None
    fused = compute_loss_and_gradients()
    learner.fused_step = None
    torch.testing.assert_close(fused, compute_loss_and_gradients(), rtol=1e-3, atol=1e-4)


def test_overridden_loss_disables_fused_step():
    class ConstantLossLearner(LVCLearner):
        def compute_row_losses(self, x, target_probabilities, keep):
            return 0 * super().compute_row_losses(x, target_probabilities, keep) + 42

    recipe, task = build_short_recipe("slp_lvc"), build_task(*make_blobs())
    learner = ConstantLossLearner(recipe, recipe.module(task).network, task)
    learner.begin_epoch(Epoch(0, 1))
    assert learner.compute_loss(0).item() == pytest.approx(42)


def test_evaluation_model_averages_weights_except_in_last_epoch():
    learner = build_short_recipe("slp_lvc").module(build_task(*make_blobs(spread=2))).learner
    learner.epoch_steps, optimizer, snapshots = 12, learner.build_optimizer(), []
    compute_gradients = learner.compute_gradients

    def record_centroids(*batch):
        snapshots.append(learner.network.centroids.clone())
        return compute_gradients(*batch)

    learner.compute_gradients = record_centroids
    learner.begin_epoch(Epoch(0, 2))
    learner.run_steps(optimizer, learner.build_scheduler(optimizer, 24), 12)
    expected = torch.stack(snapshots[::4]).mean(0)
    torch.testing.assert_close(learner.evaluation_model.centroids, expected)
    learner.begin_epoch(Epoch(1, 2))
    assert learner.evaluation_model is learner.network


def test_hard_label_fit_selects_epoch_with_lowest_validation_loss():
    model = SLPLVCClassifier(teacher="none", random_state=0).fit(*make_blobs(900, 2, 30, spread=12))
    losses = model.history_.set_index("epoch")["validation_loss"]
    assert model.model_.training.metadata["best_epoch"] == losses.idxmin() < len(losses)


def test_label_noise_increases_regularization():
    clean, noisy = make_blobs(2000, 2, spread=0.5), make_blobs(2000, 2, spread=20)
    assert estimate_label_noise(build_task(*clean)) == 0
    assert estimate_label_noise(build_task(*noisy)) == 1
    assert estimate_label_noise(build_task(*clean), torch.full((2000, 2), 0.5)) == 1

    model = SLPLVCClassifier(teacher="none", steps=20, random_state=0)
    clean_centroid_count = len(model.fit(*clean).module_.centroids)
    noisy_centroid_count = len(model.fit(*noisy).module_.centroids)
    assert clean_centroid_count > 5 * noisy_centroid_count

    recipe = build_short_recipe("slp_lvc")
    input_noise = [
        recipe.resolve_noise_and_learning_rate(is_distilled=False, label_noise=label_noise)[0]
        for label_noise in (0, 1)
    ]
    assert input_noise[1] > 2 * input_noise[0]


def test_oversampling_preserves_total_class_weights():
    y = torch.tensor([0] * 5000 + [1] * 3)
    dataset = build_task(np.zeros((5003, 1)), y.numpy()).get_soft_target_dataset(all_rows=True)
    reweighted, indices = oversample_rare_classes(dataset)
    assert (y[indices] == 1).float().mean() > 1 / 256
    class_fractions = torch.bincount(y[indices], reweighted.weights[indices]) / len(indices)
    torch.testing.assert_close(class_fractions, torch.tensor([5000, 3]) / 5003, rtol=1e-3, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_rare_class_is_predicted(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40_000, 4))
    y = (x[:, 0] + rng.normal(size=len(x)) > 0).astype(int)
    x[1:13, 3], y[1:13] = 7 + 0.2 * rng.normal(size=12), 2
    model = PiecewiseLinearClassifier(teacher="none", steps=800, random_state=seed)
    assert (model.fit(x, y).predict(x[1:13]) == 2).mean() > 0.8


def test_plc_estimates_probability_of_class_that_is_never_argmax():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 3))
    true_probabilities = 0.3 / (1 + np.exp(2 - 2 * x[:, 0]))
    y = rng.random(len(x)) < true_probabilities
    model = PiecewiseLinearClassifier(teacher="none", random_state=0).fit(x[:4000], y[:4000])

    def compute_test_loss(probabilities):
        return log_loss(y[4000:], probabilities[4000:])

    optimal_loss = compute_test_loss(true_probabilities)
    base_rate_loss = compute_test_loss(np.full(len(x), y.mean()))
    assert compute_test_loss(model.predict_proba(x)[:, 1]) < (optimal_loss + base_rate_loss) / 2
