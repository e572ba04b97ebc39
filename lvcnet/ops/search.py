"""Nearest-centroid search, dispatched to the torch, Numba or Triton back end."""

from typing import NamedTuple

import torch
from torch import Tensor

from lvcnet.errors import InputError, check_parameter
from lvcnet.ops import torch_search
from lvcnet.ops.dispatch import is_traced, supports_cpu_kernel
from lvcnet.ops.layer import Layer
from lvcnet.ops.triton import search as triton_search

TRITON_MAX_K = 16


class Neighbors(NamedTuple):
    """Squared `distances` and centroid `indices`, both of shape (n_rows, n_neighbors)."""

    distances: Tensor
    indices: Tensor


def nearest(x: Tensor, centroids: Tensor, k: int = 1) -> Neighbors:
    """Find the `k` nearest centroids of each row by Euclidean distance.

    Parameters
    ----------
    x : Tensor of shape (n_rows, n_features)
        The query points.
    centroids : Tensor of shape (n_centroids, n_features)
        The points to search, on the same device as `x`.
    k : int, default=1
        The number of neighbors, from 1 to ``n_centroids``.

    Returns
    -------
    distances : Tensor of shape (n_rows, k)
        The squared distances in ascending order, in at least float32. They are differentiable
        with respect to both `x` and `centroids`.
    indices : Tensor of shape (n_rows, k)
        The corresponding int64 indices into `centroids`.

    Raises
    ------
    InputError
        If `k` is out of range, or the shapes of `x` and `centroids` are incompatible.

    Notes
    -----
    The result is a named tuple. Memory use does not grow with ``n_rows * n_centroids``, because
    the full distance matrix is never allocated. The returned distances are sums of squared
    differences, so they stay accurate far from the origin.

    Examples
    --------
    >>> import torch
    >>> from lvcnet import ops
    >>> centroids = torch.tensor([[0.0, 0.0], [3.0, 4.0], [1.0, 0.0]])
    >>> x = torch.tensor([[0.0, 1.0], [3.0, 3.0]])
    >>> distances, indices = ops.nearest(x, centroids, k=2)
    >>> indices
    tensor([[0, 2],
            [1, 2]])
    >>> distances
    tensor([[ 1.,  2.],
            [ 1., 13.]])
    """
    check_parameter(k >= 1, "k", "at least 1", k)
    return search_neighbors(x, centroids, k)


def search_neighbors(
    x: Tensor,
    centroids: Tensor,
    k: int,
    *,
    labels: Tensor | None = None,
    n_classes: int = 0,
    keep_mask: Tensor | None = None,
    layer: Layer | None = None,
) -> Neighbors:
    """Run `nearest`, with the options that the classifiers need in the same pass over `x`.

    With the centroids' `labels`, output column `k + c` is the nearest centroid of class `c`. Only
    centroids where `keep_mask` is True are candidates. With `layer`, the queries are `layer(x)`.
    """
    if centroids.ndim != 2:
        raise InputError(f"centroids must be a matrix, got shape {tuple(centroids.shape)}")
    n_features = centroids.shape[1] if layer is None else layer.in_features
    if x.ndim != 2 or x.shape[1] != n_features:
        raise InputError(f"x must have shape (rows, {n_features}), got {tuple(x.shape)}")
    if k > len(centroids):
        raise InputError(f"k must be at most the number of centroids, {len(centroids)}, got {k}")
    # The kernels do no bounds checking.
    for name, tensor in ("labels", labels), ("keep_mask", keep_mask):
        if tensor is not None and tensor.shape != centroids.shape[:1]:
            raise InputError(
                f"{name} must have one element for each of the {len(centroids)} centroids, got "
                f"shape {tuple(tensor.shape)}"
            )

    options = k, labels, n_classes, keep_mask
    inputs = [x, centroids] if layer is None else [x, centroids, layer.weight, layer.bias]
    is_tracing = is_traced(*inputs)
    needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    # The Numba kernel stores centroid indices in float32, which is exact up to 2^24.
    allow_kernels = (
        not is_tracing and x.dtype == centroids.dtype == torch.float32 and len(centroids) < 2**24
    )

    allow_small_batch = labels is None and not needs_grad
    if allow_kernels and supports_cpu_kernel(x, allow_small_batch=allow_small_batch):
        from lvcnet.ops.numba import search as numba_search

        if not needs_grad and layer is not None and layer.ramps is not None:
            x, layer = layer(x), None
        if not needs_grad:
            return Neighbors(*numba_search.search_neighbors(x, centroids, *options, layer))
        z = x if layer is None else layer(x).float()
        return Neighbors(*numba_search.DifferentiableSearch.apply(z, centroids, *options))

    use_triton = allow_kernels and k <= TRITON_MAX_K and triton_search.has_kernel(x)

    def embed_rows(rows: Tensor) -> Tensor:
        if layer is None:
            return rows
        use_float64 = allow_kernels and x.is_cpu and not needs_grad
        return layer.apply_in_float64(rows) if use_float64 else layer(rows)

    def search_block(rows: Tensor) -> Neighbors:
        z, points = torch_search.promote_dtypes(embed_rows(rows), centroids)
        arguments = z.detach(), points.detach(), *options
        if use_triton and (result := triton_search.search_neighbors(*arguments)):
            distances, indices = result
            if not needs_grad:
                return Neighbors(distances, indices)
        else:
            indices = torch_search.find_neighbor_indices(*arguments)
        return Neighbors(torch_search.compute_squared_distances(z, points, indices), indices)

    if is_tracing or (use_triton and layer is None):
        return search_block(x)
    # Split the rows into blocks, to bound the size of the largest intermediate tensor.
    row_elements = max(1 if use_triton else len(centroids), (k + n_classes) * centroids.shape[1])
    if use_triton and not needs_grad and layer is not None:
        row_elements = max(k + n_classes, centroids.shape[1], layer.weight.shape[1])
    block_rows = max((2**20 if x.is_cpu else 2**26) // row_elements, 64)
    if len(x) <= block_rows:
        return search_block(x)
    distances, indices = zip(*map(search_block, x.split(block_rows)), strict=True)
    return Neighbors(torch.cat(distances), torch.cat(indices))
