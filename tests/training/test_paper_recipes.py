"""The papers' training steps, against autograd and the per-row reference implementation."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from lvcnet import KNNLVC, MLP, KNNLVCClassifier, SLPLVCClassifier
from lvcnet.random_streams import RandomStream
from lvcnet.training.recipes.baselines import AdaptiveRateDescent, PaperModularNetwork
from lvcnet.training.recipes.online_kernels import move_centroids
from lvcnet.training.recipes.paper import PaperSLPLVC
from tests.conftest import make_blobs
from tests.nn import oracle
from tests.training.conftest import build_task, build_trainer


def build_module(recipe, n_classes=2):
    x, y = make_blobs(40, n_classes, spread=3)
    return recipe.module(build_task(x / 8, y))


def sample_row_order(task, epoch):
    """Return the order in which the online pass of `epoch` visits the rows."""
    return torch.randperm(task.n_rows, generator=task.make_generator(RandomStream.EPOCH, epoch))


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
def test_centroid_kernel_equals_gradient_ascent_on_discriminant(k):
    head = KNNLVC(3, 3, 4, k, dtype=torch.float64)
    x, y, order = torch.randn(50, 3, dtype=torch.float64), torch.arange(50) % 3, torch.randperm(50)
    centroids, labels = head.centroids.detach().numpy().copy(), head.labels.numpy()
    move_centroids(x.numpy(), y.numpy(), np.full(50, 0.05), order.numpy(), centroids, labels, k)
    optimizer = torch.optim.SGD(head.parameters(), 0.05, maximize=True)
    for index in order[:, None]:
        optimizer.zero_grad()
        head.discriminant(x[index], y[index]).backward()
        optimizer.step()
    np.testing.assert_allclose(centroids, head.centroids.detach())


def test_slp_lvc_epoch_equals_reference_implementation():
    module = build_module(PaperSLPLVC(centroids_per_class=4, learning_rate=0.1))
    network, task = module.network, module.task
    x, y, labels = task.rows.x.double().numpy(), task.rows.y.tolist(), network.labels.tolist()
    parameters = (*network.linear.parameters(), network.centroids)
    weight, bias, centroids = (parameter.detach().double().numpy() for parameter in parameters)
    assert 0.08 < np.abs(weight).max() <= 0.1

    # The batch update of the perceptrons, equations (4) to (6).
    initial_z = np.array([oracle.compute_perceptron_outputs(row, weight, bias) for row in x])
    for row, z, label in zip(x, initial_z, y, strict=True):
        grad_z = oracle.compute_discriminant(z, label, centroids, labels, 3)[1]
        gradients = oracle.compute_weight_gradients(row, z, grad_z)
        weight, bias = weight + 0.1 * gradients[0], bias + 0.1 * gradients[1]
    # Repositioning, at the mean of each centroid's two nearest rows.
    pairs = [np.argsort(((initial_z - centroid) ** 2).sum(1))[:2] for centroid in centroids]
    centroids = np.array(
        [oracle.compute_perceptron_outputs(x[pair].mean(0), weight, bias) for pair in pairs]
    )
    # The online update of the centroids, equations (7a) and (7b).
    for index in sample_row_order(task, 0).tolist():
        z = oracle.compute_perceptron_outputs(x[index], weight, bias)
        centroids += 0.05 * oracle.compute_discriminant(z, y[index], centroids, labels, 3)[2]

    build_trainer(max_epochs=1).fit(module)
    np.testing.assert_allclose(network.linear.weight.detach(), weight, atol=1e-5)
    np.testing.assert_allclose(network.centroids.detach(), centroids, atol=1e-5)


@pytest.mark.parametrize(("n_classes", "activation"), [(2, "tanh"), (3, "linear")])
def test_experts_kernel_equals_sgd_on_equation_8_with_decay(n_classes, activation):
    module = build_module(PaperModularNetwork(learning_rate=0.6, activation=activation), n_classes)
    reference, (x, y, _) = deepcopy(module.network), module.task.rows
    for epoch in range(3):
        optimizer = torch.optim.SGD(reference.parameters(), 0.6 / (epoch + 1))
        for index in sample_row_order(module.task, epoch)[:, None]:
            optimizer.zero_grad()
            reference.compute_loss(x[index], y[index]).backward()
            optimizer.step()
    build_trainer(max_epochs=3).fit(module)
    torch.testing.assert_close(module.network.state_dict(), reference.state_dict())


def test_adaptive_rate_rises_on_improvement_and_reverts_diverging_step():
    (x, y, _), mlp = build_module(PaperSLPLVC()).task.rows, MLP(4, 2)

    def take_step(learning_rate):
        """Return the learning rate after one step."""
        optimizer = AdaptiveRateDescent(mlp, learning_rate, lambda: mlp.compute_loss(x, y).sum())
        optimizer.step()
        return optimizer.param_groups[0]["lr"]

    assert take_step(0.01) == pytest.approx(0.0105)
    previous_weights = deepcopy(mlp.state_dict())
    assert take_step(1000.0) == pytest.approx(700)
    torch.testing.assert_close(mlp.state_dict(), previous_weights)


@pytest.mark.parametrize("estimator_class", [SLPLVCClassifier, KNNLVCClassifier])
def test_default_settings_converge_with_many_rows_and_classes(estimator_class):
    x, y = make_blobs(16_000, 26, 16, spread=2)
    model = estimator_class(recipe="paper", max_epochs=4, random_state=0)
    assert model.fit(x, y).score(x, y) > 0.7


def test_default_learning_rates_scale_down_above_500_rows():
    small_task, large_task = build_task(*make_blobs(500)), build_task(*make_blobs(5000))
    assert PaperSLPLVC().resolve_learning_rates(small_task) == (0.05, 0.01)
    assert PaperSLPLVC().resolve_learning_rates(large_task) == pytest.approx((0.005, 0.001))
    explicit_recipe = PaperSLPLVC(learning_rate=0.1, centroid_rate=0.2)
    assert explicit_recipe.resolve_learning_rates(large_task) == (0.2, 0.1)


@pytest.mark.parametrize("estimator_class", [SLPLVCClassifier, KNNLVCClassifier])
def test_coincident_centroids_are_perturbed_beyond_rounding_error(estimator_class):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(300, 2))
    y = (rng.random(300) < 0.15 + 0.7 * x[:, 0]).astype(int)
    model = estimator_class(recipe="paper", max_epochs=2, random_state=0).fit(x, y)
    # A large batch takes the compiled kernel, which rounds differently.
    small_batch, large_batch = model.predict_proba(x), model.predict_proba(np.tile(x, (8, 1)))
    np.testing.assert_allclose(small_batch, large_batch[:300], atol=1e-3)
    z = model.module_.embed_rows(model.encode(x))
    assert (z[:, None] - model.module_.centroids).norm(dim=2).min() > 1e-6
