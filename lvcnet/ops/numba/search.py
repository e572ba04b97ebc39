"""The torch interface of the Numba search kernels. Importing this module loads Numba."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lvcnet.ops.head_spec import as_array
from lvcnet.ops.layer import Layer
from lvcnet.ops.numba.search_kernels import accumulate_distance_gradients, search_rows
from lvcnet.ops.threads import parallel_for_rows


def search_neighbors(
    x: Tensor,
    centroids: Tensor,
    k: int,
    labels: Tensor | None,
    n_classes: int,
    keep_mask: Tensor | None,
    layer: Layer | None = None,
) -> tuple[Tensor, Tensor]:
    """Run `ops.search_neighbors` for float32 on the CPU, without gradients."""
    is_transposed = x.T.is_contiguous()
    x_array, centroid_array = as_array(x.T if is_transposed else x), as_array(centroids)
    n_centroids, n_dimensions = centroid_array.shape
    if layer is None:
        weight, bias, tanh = centroid_array[:0], np.empty(0, np.float32), False
    else:
        weight, bias, tanh = as_array(layer.weight), as_array(layer.bias), layer.tanh
    candidates = np.arange(n_centroids) if keep_mask is None else np.flatnonzero(keep_mask.numpy())
    label_array = candidates[:0] if labels is None else as_array(labels)
    # The kernel does no bounds checking.
    if labels is not None and not 0 <= label_array.min() <= label_array.max() < n_classes:
        raise ValueError(f"labels must be class indices from 0 to {n_classes - 1}, got {labels}")
    if n_dimensions > (max_dimensions := len(weight) + x.shape[1]):
        raise ValueError(
            f"centroids must have at most {max_dimensions} columns, the layer's outputs plus its "
            f"inputs, got {n_dimensions}"
        )
    distances = np.empty((len(x), k + n_classes), np.float32)
    indices = np.empty(distances.shape, np.int64)

    def search_chunk(start: int, stop: int) -> None:
        search_rows(
            x_array,
            is_transposed,
            start,
            stop,
            weight,
            bias,
            tanh,
            centroid_array,
            candidates,
            label_array,
            k,
            distances,
            indices,
        )

    work_per_row = len(candidates) * (n_dimensions + 8) + weight.size + 24 * len(weight)
    parallel_for_rows(search_chunk, len(x), work_per_row)
    return torch.from_numpy(distances), torch.from_numpy(indices)


class DifferentiableSearch(torch.autograd.Function):
    """`search_neighbors`, with a backward pass that visits only the selected centroids."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, centroids: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        distances, indices = search_neighbors(x, centroids, *options)
        ctx.save_for_backward(x, centroids, indices)
        return distances, indices

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_distances: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, centroids, indices = map(as_array, ctx.saved_tensors)
        grad_x, grad_centroids = np.zeros_like(x), np.zeros_like(centroids)
        accumulate_distance_gradients(
            x, centroids, indices, as_array(grad_distances), grad_x, grad_centroids
        )
        return torch.from_numpy(grad_x), torch.from_numpy(grad_centroids), None, None, None, None
