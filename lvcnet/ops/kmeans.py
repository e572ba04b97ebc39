"""K-means with Forgy initialization, used for initial centroids and for prototypes."""

import torch
from torch import Tensor

from lvcnet.ops.search import nearest

# The input is subsampled to this many rows per cluster, since more barely change the centers.
_MAX_ROWS_PER_CLUSTER = 256


@torch.no_grad()
def fit_kmeans(
    x: Tensor, n_clusters: int, *, iterations: int = 10, generator: torch.Generator | None = None
) -> Tensor:
    """Return centers of shape (n_clusters, features), initialized from random rows of `x`.

    If `x` has fewer than `n_clusters` rows, the result contains duplicates.
    """
    row_indices = torch.randperm(len(x), generator=generator)[: _MAX_ROWS_PER_CLUSTER * n_clusters]
    x = x[row_indices.to(x.device)]
    centers = x[torch.arange(n_clusters, device=x.device) % len(x)]
    for _ in range(iterations if len(x) > n_clusters else 0):
        assignments = nearest(x, centers).indices[:, 0]
        cluster_sizes = torch.bincount(assignments, minlength=n_clusters)[:, None]
        # Summing offsets instead of coordinates preserves precision far from the origin.
        offset_sums = torch.zeros_like(centers).index_add_(0, assignments, x - centers[assignments])
        centers = centers + offset_sums / cluster_sizes.clamp_min(1)
    return centers


def fit_kmeans_per_class(
    x: Tensor,
    y: Tensor,
    labels: Tensor,
    *,
    iterations: int = 10,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Return one center for each entry of `labels`, by k-means on the rows of that class."""
    centers = x.new_empty(len(labels), x.shape[1])
    for label in labels.unique().tolist():
        center_mask, class_rows = labels == label, x[y == label]
        if not len(class_rows):
            raise ValueError(f"y must contain every class, got no row of class {label}")
        centers[center_mask] = fit_kmeans(
            class_rows, int(center_mask.sum()), iterations=iterations, generator=generator
        )
    return centers
