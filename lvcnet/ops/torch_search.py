"""The torch back end of the search. It handles one block of rows, on any device or tracer."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor

# Up to this value of rows * centroids * features, broadcasting the differences is faster than
# setting up a matrix product.
_MAX_BROADCAST_ELEMENTS = 2**18


def promote_dtypes(x: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """Cast both to one dtype of at least float32, because squared distances overflow float16."""
    dtype = torch.promote_types(torch.promote_types(x.dtype, centroids.dtype), torch.float32)
    return x.to(dtype), centroids.to(dtype)


def compute_squared_distances(x: Tensor, centroids: Tensor, indices: Tensor) -> Tensor:
    """Return the sum of squared differences between each `x[i]` and `centroids[indices[i, j]]`."""
    neighbors = centroids.index_select(0, indices.flatten()).unflatten(0, indices.shape)
    return (x[:, None] - neighbors).square().sum(-1)


def find_neighbor_indices(
    x: Tensor,
    centroids: Tensor,
    k: int,
    labels: Tensor | None,
    n_classes: int,
    keep_mask: Tensor | None,
) -> Tensor:
    """Return the `indices` of `ops.search_neighbors`."""
    sort_keys = _compute_sort_keys(x, centroids)
    if keep_mask is not None:
        sort_keys = sort_keys.masked_fill(~keep_mask, math.inf)
    index_columns = []
    if k == 1:
        index_columns.append(sort_keys.argmin(1, keepdim=True))
    elif k:
        indices = sort_keys.topk(k, largest=False).indices
        # Sort again, so that the order agrees with the distances that the caller returns.
        order = compute_squared_distances(x, centroids, indices).argsort(dim=1)
        index_columns.append(indices.gather(1, order))
    if labels is not None:
        index_columns.append(_find_nearest_per_class(sort_keys, labels, n_classes))
    return index_columns[0] if len(index_columns) == 1 else torch.cat(index_columns, 1)


def _compute_sort_keys(x: Tensor, centroids: Tensor) -> Tensor:
    """Return (rows, centroids) values whose order within a row is that of the distances."""
    if not torch.compiler.is_compiling() and len(x) * centroids.numel() <= _MAX_BROADCAST_ELEMENTS:
        return (x[:, None] - centroids).square().sum(-1)
    # |c|^2 - 2 x.c suffers cancellation, even after centering if the centroids form distant
    # clusters. On the CPU, float64 is cheap and orders them as accurately as float32 differences.
    if x.is_cpu:
        x, centroids = x.double(), centroids.double()
    center = centroids.mean(0)
    x, centroids = x - center, centroids - center
    # Autocast does not affect float64, but would cast float32 to half precision.
    is_gpu = x.is_cuda or x.is_mps
    with torch.autocast(x.device.type, enabled=False) if is_gpu else nullcontext():
        return torch.addmm(centroids.square().sum(1), x, centroids.T, alpha=-2)


def _find_nearest_per_class(sort_keys: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    """Return (rows, classes) centroid indices. The lowest index wins a tie."""
    last_index = len(labels) - 1
    classes = labels.expand_as(sort_keys)
    shape = (sort_keys.shape[0], n_classes)
    min_keys = sort_keys.new_full(shape, math.inf).scatter_reduce(1, classes, sort_keys, "amin")
    centroid_indices = torch.arange(len(labels), device=sort_keys.device)
    candidates = torch.where(sort_keys == min_keys.gather(1, classes), centroid_indices, last_index)
    return candidates.new_full(shape, last_index).scatter_reduce(1, classes, candidates, "amin")
