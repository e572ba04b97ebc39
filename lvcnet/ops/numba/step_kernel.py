"""The forward and backward pass of a nearest-centroid network, fused into one Numba kernel.

Each block of rows passes through the layer, the search, the loss and the backward pass before the
next block starts, so its intermediates stay in the cache.
"""

from typing import Any

import numpy as np

from lvcnet.ops.head_spec import MIN_SQUARED_DISTANCE
from lvcnet.ops.numba.compiling import jit_inline, jit_kernel
from lvcnet.ops.numba.fast_math import fast_exp, fast_log, fast_tanh
from lvcnet.ops.numba.matrix_simd import CHUNK_WIDTH
from lvcnet.ops.numba.ramp_gradients import (
    accumulate_ramp_gradients,
    accumulate_table_gradients,
    accumulate_table_rows,
    locate_rows,
)
from lvcnet.ops.numba.ramp_kernels import build_ramp_table, find_bin_offsets
from lvcnet.ops.numba.search_kernels import (
    Array,
    accumulate_distance_gradients,
    allocate_tile,
    get_four_indices,
    search_rows,
)
from lvcnet.ops.numba.simd import LANES, load, splat, store

_BLOCK_ROWS = 128
_ALIGNMENT = max(LANES, CHUNK_WIDTH)  # of the layer's width, for the vectors and the ramp table
# The clipping range of `rule.compute_log_distance`, in float32.
_MIN_DISTANCE = np.float32(MIN_SQUARED_DISTANCE)
_MAX_DISTANCE = np.finfo(np.float32).max


@jit_inline
def _allocate_matrix(n_rows: int, n_columns: int) -> Array:
    """Allocate aligned zeros. `n_columns` must be a multiple of `LANES`."""
    return allocate_tile(n_rows * n_columns // LANES).reshape(n_rows, n_columns)


@jit_inline
def _accumulate_matmul(left: Array, right: Array, out: Array) -> None:
    """Compute `out += left @ right`. The width of `right` and `out` is a multiple of `LANES`."""
    stride = out.shape[1] // LANES  # vectors per row
    for offset in range(stride):
        for start in range(0, len(left), 4):
            i0, i1, i2, i3 = get_four_indices(start, len(left))
            sum0, sum1 = load(out, i0 * stride + offset), load(out, i1 * stride + offset)
            sum2, sum3 = load(out, i2 * stride + offset), load(out, i3 * stride + offset)
            # Unsigned indices avoid Numba's check for a negative index.
            row0, row1, row2, row3 = np.uint64(i0), np.uint64(i1), np.uint64(i2), np.uint64(i3)
            for inner in range(left.shape[1]):
                right_vector = load(right, inner * stride + offset)
                sum0 = sum0 + right_vector * splat(left[row0, inner])
                sum1 = sum1 + right_vector * splat(left[row1, inner])
                sum2 = sum2 + right_vector * splat(left[row2, inner])
                sum3 = sum3 + right_vector * splat(left[row3, inner])
            store(out, i0 * stride + offset, sum0)
            store(out, i1 * stride + offset, sum1)
            store(out, i2 * stride + offset, sum2)
            store(out, i3 * stride + offset, sum3)


@jit_kernel
def _compute_cross_entropy(
    distances: Array, targets: Array, row_weights: Array, scale: Any, grad_distances: Array
) -> float:
    """Return the weighted loss for logits `-scale * log(distances)`, and write its gradient.

    `distances` has shape (rows, classes), and `targets` is transposed. The loops over rows are the
    inner ones, so that they vectorize for any number of classes.
    """
    n_rows, n_classes = distances.shape
    logits, exponentials = np.empty((2, n_classes, n_rows), np.float32)
    max_logits, exp_sums = np.full(n_rows, -np.inf, np.float32), np.zeros(n_rows, np.float32)
    losses = np.zeros(n_rows, np.float32)
    for label in range(n_classes):
        for i in range(n_rows):
            logits[label, i] = min(max(distances[i, label], _MIN_DISTANCE), _MAX_DISTANCE)
        for i in range(n_rows):
            logits[label, i] = -scale * fast_log(logits[label, i])
        for i in range(n_rows):
            max_logits[i] = logits[label, i] if logits[label, i] > max_logits[i] else max_logits[i]
    for label in range(n_classes):
        for i in range(n_rows):
            shifted = logits[label, i] - max_logits[i]
            exponentials[label, i] = fast_exp(np.float64(shifted if shifted > -60 else -60))
            exp_sums[i] += exponentials[label, i]
            losses[i] -= targets[label, i] * shifted
    loss = 0.0
    for i in range(n_rows):
        loss += row_weights[i] * (losses[i] + fast_log(exp_sums[i]))
        for label in range(n_classes):
            residual, distance = (
                targets[label, i] - exponentials[label, i] / exp_sums[i],
                distances[i, label],
            )
            gradient = row_weights[i] * scale * residual / distance
            grad_distances[i, label] = np.float32(0) if distance <= _MIN_DISTANCE else gradient
    return loss


@jit_kernel
def compute_step_gradients(
    x: Array,
    target_indices: Array,
    sample_weights: Array,
    targets: Array,
    noise_bank: Array,
    batch_indices: Array,
    keep_mask: Array,
    labels: Array,
    scale: float,
    tanh: bool,
    sources: Array,
    edges: Array,
    noise_period: int,
    log_feature_scales: Array,
    weight: Array,
    bias: Array,
    centroids: Array,
    grad_log_scales: Array,
    grad_weight: Array,
    grad_bias: Array,
    grad_centroids: Array,
) -> float:
    """Return the weighted mean loss of one batch, and overwrite the `grad_*` arrays.

    The batch is `Ramps(sources, edges)(x[batch_indices[0]]) + noise_bank[batch_indices[1]]`,
    multiplied by `exp(log_feature_scales)`. With ramps, `batch_indices[1]` must repeat every
    `noise_period` rows, so that the ramps' noise passes through the layer only that many times. A
    row's target probabilities are `targets[target_indices[row]]`. An empty `weight` means that
    there is no perceptron layer.
    """
    n_features, n_dimensions, n_classes = x.shape[1], centroids.shape[1], targets.shape[1]
    batch_size = batch_indices.shape[1]
    padded_width = -(-len(weight) // _ALIGNMENT) * _ALIGNMENT  # 0 without a layer
    feature_scales, candidates = np.exp(log_feature_scales), np.flatnonzero(keep_mask)
    # The scales are applied to the layer's weights if there is a layer, and else to the rows.
    row_scales = np.ones_like(feature_scales) if padded_width else feature_scales
    weight_transposed = _allocate_matrix(weight.shape[1], padded_width)
    grad_weight_transposed = _allocate_matrix(weight.shape[1], padded_width)
    for feature in range(weight.shape[1]):
        for unit in range(len(weight)):
            weight_transposed[feature, unit] = weight[unit, feature] * feature_scales[feature]
    bin_offsets = find_bin_offsets(sources, n_features)
    table = build_ramp_table(weight_transposed.T, bin_offsets, edges)
    grad_table = _allocate_matrix(len(table), padded_width)
    ramp_noise = noise_bank[batch_indices[1, :noise_period], n_features:]
    biases = _allocate_matrix(noise_period, padded_width)
    grad_biases = _allocate_matrix(noise_period, padded_width)
    biases[:, : len(bias)] = bias
    _accumulate_matmul(ramp_noise, weight_transposed[n_features:], biases)
    stride = padded_width // LANES  # vectors per row
    inputs = np.empty((_BLOCK_ROWS, n_features), np.float32)
    # Stores the layer's outputs in the forward pass, and its pre-activation gradients afterward.
    layer_buffer = _allocate_matrix(_BLOCK_ROWS, padded_width)
    is_unpadded = padded_width == n_dimensions
    z = layer_buffer if is_unpadded else np.empty((_BLOCK_ROWS, n_dimensions), np.float32)
    z = z if padded_width else inputs
    grad_z = _allocate_matrix(_BLOCK_ROWS, -(-n_dimensions // _ALIGNMENT) * _ALIGNMENT)
    distances = np.empty((_BLOCK_ROWS, n_classes), np.float32)
    block_targets = np.empty((n_classes, _BLOCK_ROWS), np.float32)
    row_weights = np.empty(_BLOCK_ROWS, np.float32)
    grad_distances = np.empty_like(distances)
    indices = np.empty((_BLOCK_ROWS, n_classes), np.int64)
    grad_log_scales[:], loss = 0, 0.0
    grad_centroids[:] = 0

    for start in range(0, batch_size, _BLOCK_ROWS):
        row_indices = batch_indices[0, start : start + _BLOCK_ROWS]
        noise_indices = batch_indices[1, start : start + _BLOCK_ROWS]
        n_rows = len(row_indices)
        # These loops have no dependencies between rows, so their cache misses overlap.
        for i in range(n_rows):
            row_weights[i] = sample_weights[row_indices[i]] / batch_size
            target_index = np.uint64(target_indices[row_indices[i]])
            for label in range(n_classes):
                block_targets[label, i] = targets[target_index, label]
        for i in range(n_rows):
            row = np.uint64(row_indices[i])
            for feature in range(n_features):
                inputs[i, feature] = x[row, feature]
        table_rows, fractions = locate_rows(inputs[:n_rows], bin_offsets, edges)
        for i in range(n_rows):
            row = np.uint64(noise_indices[i])
            for feature in range(n_features):
                noisy = inputs[i, feature] + noise_bank[row, feature]
                inputs[i, feature] = noisy * row_scales[feature]
        if padded_width:
            for i in range(n_rows):
                bias_index = (start + i) % noise_period * stride
                for offset in range(stride):
                    store(layer_buffer, i * stride + offset, load(biases, bias_index + offset))
            accumulate_table_rows(table_rows, fractions, table, layer_buffer)
            _accumulate_matmul(inputs[:n_rows], weight_transposed, layer_buffer)
            for index in range(n_rows * padded_width // LANES if tanh else 0):
                store(layer_buffer, index, fast_tanh(load(layer_buffer, index)))
            for i in range(0 if is_unpadded else n_rows):
                for unit in range(n_dimensions):
                    z[i, unit] = layer_buffer[i, unit]

        empty_layer = weight[:0], bias[:0], False
        search_rows(
            z, False, 0, n_rows, *empty_layer, centroids, candidates, labels, 0, distances, indices
        )
        loss += _compute_cross_entropy(
            distances[:n_rows], block_targets, row_weights, np.float32(scale), grad_distances
        )
        grad_z[:] = 0
        accumulate_distance_gradients(
            z[:n_rows], centroids, indices, grad_distances, grad_z, grad_centroids
        )

        if padded_width:
            # The activation's derivative is 1 - z^2 for tanh, and otherwise 1.
            tanh_flag, one = splat(np.float32(tanh)), splat(1.0)
            for i in range(n_rows):
                bias_index = (start + i) % noise_period * stride
                for offset in range(stride):
                    index, position = i * stride + offset, bias_index + offset
                    output = load(layer_buffer, index)
                    gradient = load(grad_z, index) * (one - tanh_flag * output * output)
                    store(layer_buffer, index, gradient)
                    store(grad_biases, position, load(grad_biases, position) + gradient)
            accumulate_table_gradients(table_rows, fractions, layer_buffer, grad_table)
            _accumulate_matmul(inputs[:n_rows].T, layer_buffer, grad_weight_transposed)
        else:
            for i in range(n_rows):
                for feature in range(n_features):
                    grad_log_scales[feature] += grad_z[i, feature] * z[i, feature]

    grad_bias[:] = grad_biases.sum(0)[: len(bias)]
    accumulate_ramp_gradients(grad_table, bin_offsets, edges, grad_weight_transposed[n_features:])
    _accumulate_matmul(ramp_noise.T, grad_biases, grad_weight_transposed[n_features:])
    for feature in range(weight.shape[1]):
        grad_log_scale = np.float32(0)
        for unit in range(len(weight)):
            grad_scaled = grad_weight_transposed[feature, unit]
            grad_weight[unit, feature] = grad_scaled * feature_scales[feature]
            grad_log_scale += grad_scaled * weight_transposed[feature, unit]
        grad_log_scales[feature] += grad_log_scale
    return loss
