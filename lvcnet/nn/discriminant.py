"""The paper's discriminant D, with the paper's gradients as a custom backward pass."""

import math
from typing import Any

import torch
from torch import Tensor

from lvcnet import ops
from lvcnet.nn.rule import compute_scores, count_votes
from lvcnet.ops.torch_search import compute_squared_distances, promote_dtypes


def compute_discriminant(
    z: Tensor,
    y: Tensor,
    centroids: Tensor,
    labels: Tensor,
    n_classes: int,
    k: int,
    keep_mask: Tensor | None = None,
) -> Tensor:
    """Return equation (2) between each row's true class and its highest-scoring other class.

    The value is positive for a correctly classified row.
    """
    z, centroids = promote_dtypes(z, centroids)
    neighbors = ops.search_neighbors(
        z.detach(), centroids.detach(), k, labels=labels, n_classes=n_classes, keep_mask=keep_mask
    )
    votes, true_class = count_votes(neighbors, labels, k), y.long()[:, None]
    other_scores = compute_scores(votes, z.shape[1]).scatter(1, true_class, -math.inf)
    class_pair = torch.cat([true_class, other_scores.argmax(1, keepdim=True)], 1)
    neighbor_indices = neighbors.indices[:, :k]

    # The weights are 1 / k_c^(2/N), positive for the true class and negative for the others.
    weights = votes.counts.clamp_min(1).to(z.dtype) ** (-2 / z.shape[1])
    is_true_class = torch.arange(n_classes, device=z.device) == true_class
    weights = torch.where(is_true_class, weights, -weights)
    has_both_classes = (votes.counts.gather(1, class_pair) > 0).all(1)
    pair_indices = votes.centroid_indices.gather(1, class_pair)
    pair_weights = weights.gather(1, class_pair)
    neighbor_weights = weights.gather(1, labels[neighbor_indices])
    return _Discriminant.apply(
        z,
        centroids,
        pair_indices,
        pair_weights,
        has_both_classes,
        neighbor_indices,
        neighbor_weights,
    )


class _Discriminant(torch.autograd.Function):
    """`pair_*` describe the two deciding centroids, and `neighbor_*` the k nearest."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        z: Tensor,
        centroids: Tensor,
        pair_indices: Tensor,
        pair_weights: Tensor,
        has_both_classes: Tensor,
        neighbor_indices: Tensor,
        neighbor_weights: Tensor,
    ) -> Tensor:
        return -(pair_weights * compute_squared_distances(z, centroids, pair_indices)).sum(1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        z, centroids, pair_indices, pair_weights, *remaining = ctx.saved_tensors
        has_both_classes, neighbor_indices, neighbor_weights = remaining

        def compute_gradient_terms(indices: Tensor, weights: Tensor) -> Tensor:
            coefficients = 2 * (grad_output[:, None] * weights)[..., None]
            return coefficients * (z[:, None] - centroids[indices])

        # Equation (5): the two deciding centroids, if both classes are among the k nearest.
        pair_terms = compute_gradient_terms(pair_indices, pair_weights)
        grad_z = -pair_terms.sum(1) * has_both_classes[:, None]
        if not ctx.needs_input_grad[1]:
            return grad_z, None, None, None, None, None, None
        # Equations (7a) and (7b): all of the k nearest centroids.
        neighbor_terms = compute_gradient_terms(neighbor_indices, neighbor_weights)
        grad_centroids = torch.zeros_like(centroids).index_add(
            0, neighbor_indices.flatten(), neighbor_terms.flatten(0, 1)
        )
        return grad_z, grad_centroids, None, None, None, None, None
