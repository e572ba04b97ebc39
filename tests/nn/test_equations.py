"""The torch modules against the paper's equations."""

import numpy as np
import pytest
import torch

from lvcnet import KNNLVC, SLPLVC, ModularNetwork
from tests.nn import oracle


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
def test_knn_lvc_matches_reference_predictions_discriminant_and_gradients(k, n_classes):
    labels = torch.randperm(6 * n_classes) % n_classes
    centroids = torch.randn(len(labels), 3, dtype=torch.float64) + labels[:, None]
    head = KNNLVC.from_centroids(centroids, labels, k)
    x = (torch.randn(80, 3, dtype=torch.float64) + 5 * torch.rand(80, 1) - 2).requires_grad_()
    y, grad_output = torch.randint(n_classes, (80,)), torch.randn(80, dtype=torch.float64)
    discriminants = head.discriminant(x, y)
    discriminants.backward(grad_output)

    reference_arguments, rows = (centroids.numpy(), labels.tolist(), k), x.detach().numpy()
    expected_classes = [oracle.predict_class(row, *reference_arguments) for row in rows]
    assert head.predict(x).tolist() == head(x).argmax(1).tolist() == expected_classes
    row_results = [
        oracle.compute_discriminant(row, label, *reference_arguments)
        for row, label in zip(rows, y.tolist(), strict=True)
    ]
    expected, grad_x, grad_centroids = map(np.array, zip(*row_results, strict=True))
    np.testing.assert_allclose(discriminants.detach(), expected)
    np.testing.assert_allclose(x.grad, grad_output.numpy()[:, None] * grad_x, atol=1e-12)
    np.testing.assert_allclose(
        head.centroids.grad, np.tensordot(grad_output, grad_centroids, 1), atol=1e-12
    )
    assert ((discriminants > 0) == (head.predict(x) == y)).all()
    # The sample must cover both unanimous and split votes.
    max_counts = head.count_votes(x).counts.amax(1)
    assert (max_counts == k).any() and (k == 1 or (max_counts < k).any())


@pytest.mark.parametrize("mode", ["global", "combined"])
def test_perceptron_gradients_match_reference(mode):
    network = SLPLVC(3, 2, 4, mode, centroids_per_class=5, k=3, dtype=torch.float64)
    x, y = torch.randn(30, 3, dtype=torch.float64), torch.arange(30) % 2
    network.discriminant(x, y).sum().backward()
    parameters = list(network.linear.parameters())
    weight, bias = (parameter.detach().numpy() for parameter in parameters)
    centroids = network.centroids.detach().numpy()
    row_gradients = []
    for row, label in zip(x.numpy(), y.tolist(), strict=True):
        outputs = oracle.compute_perceptron_outputs(row, weight, bias)
        z = outputs if mode == "global" else np.append(outputs, row)
        grad_z = oracle.compute_discriminant(z, label, centroids, network.labels.tolist(), 3)[1]
        row_gradients.append(oracle.compute_weight_gradients(row, outputs, grad_z[:4]))
    for parameter, gradients in zip(parameters, zip(*row_gradients, strict=True), strict=True):
        assert parameter.grad.abs().sum() > 0
        np.testing.assert_allclose(parameter.grad, sum(gradients))


def test_reposition_embeds_previous_neighbors_with_updated_weights():
    network, x = SLPLVC(3, 2, 4, centroids_per_class=3), torch.randn(40, 3)
    neighbor_indices = torch.cdist(network.centroids, network.embed_rows(x)).argsort()[:, :2]
    anchors = network.anchors(x)
    network.linear.reset_parameters()
    network.reposition(anchors)
    expected = network.linear(x[neighbor_indices].mean(1)).tanh()
    torch.testing.assert_close(network.centroids, expected)


def test_modular_network_loss_matches_equation_8():
    network, x, y = ModularNetwork(3, 2, 4), torch.randn(9, 3), torch.arange(9) % 2
    squared_errors = (2 * y[:, None] - 1 - network.experts(x).tanh()) ** 2
    expected = -(network.gate(x).softmax(1) * (-squared_errors / 2).exp()).sum(1).log()
    torch.testing.assert_close(network.compute_loss(x, y), expected)
