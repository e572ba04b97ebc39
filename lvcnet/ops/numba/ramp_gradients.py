"""The forward and backward pass through a ramp table, for the training step.

The tables are those of `ramp_kernels`, and their width is a multiple of `LANES`.
"""

import numpy as np

from lvcnet.ops.numba.compiling import LANES, jit_kernel
from lvcnet.ops.numba.ramp_kernels import locate_bins
from lvcnet.ops.numba.search_kernels import Array, allocate_tile
from lvcnet.ops.numba.simd import load, splat, store


@jit_kernel
def locate_rows(x: Array, bin_offsets: Array, edges: Array) -> tuple[Array, Array]:
    """Return the table rows and fractions of `x`, both of shape (features with bins, rows)."""
    features, tile = np.flatnonzero(np.diff(bin_offsets)), allocate_tile(2)
    table_rows = np.empty((len(features), len(x)), np.int32)
    fractions = np.empty(table_rows.shape, np.float32)
    for index, feature in enumerate(features):
        for start in range(0, len(x), LANES):
            n_lanes, first_row = min(LANES, len(x) - start), np.uint64(start)
            for lane in range(n_lanes):
                tile[0, lane] = x[first_row + np.uint64(lane), np.uint64(feature)]
            table_row, fraction = locate_bins(load(tile, 0), int(feature), bin_offsets, edges)
            store(tile, 0, table_row)
            store(tile, 1, fraction)
            for lane in range(n_lanes):
                table_rows[index, first_row + np.uint64(lane)] = np.int32(tile[0, lane])
                fractions[index, first_row + np.uint64(lane)] = tile[1, lane]
    return table_rows, fractions


@jit_kernel
def accumulate_table_rows(table_rows: Array, fractions: Array, table: Array, out: Array) -> None:
    """Add each row's interpolated table rows to `out`."""
    stride = table.shape[1] // LANES  # vectors per row
    for row in range(table_rows.shape[1]):
        for offset in range(stride):
            lower_sum, step_sum = load(out, row * stride + offset), splat(0.0)
            for feature in range(len(table_rows)):
                index = table_rows[feature, row] * stride + offset
                lower = load(table, index)
                step = load(table, index + stride) - lower
                lower_sum = lower_sum + lower
                step_sum = step_sum + step * splat(fractions[feature, row])
            store(out, row * stride + offset, lower_sum + step_sum)


@jit_kernel
def accumulate_table_gradients(
    table_rows: Array, fractions: Array, grad_out: Array, grad_table: Array
) -> None:
    """Backpropagate through `accumulate_table_rows`, adding to `grad_table`."""
    stride = grad_table.shape[1] // LANES
    for row in range(table_rows.shape[1]):
        for offset in range(stride):
            gradient = load(grad_out, row * stride + offset)
            for feature in range(len(table_rows)):
                index = table_rows[feature, row] * stride + offset
                upper = gradient * splat(fractions[feature, row])
                store(grad_table, index, load(grad_table, index) + (gradient - upper))
                store(grad_table, index + stride, load(grad_table, index + stride) + upper)


@jit_kernel
def accumulate_ramp_gradients(
    grad_table: Array, bin_offsets: Array, edges: Array, grad_ramps: Array
) -> None:
    """Backpropagate through `build_ramp_table`, adding to the (bins, perceptrons) `grad_ramps`."""
    stride = grad_table.shape[1] // LANES
    for feature in range(len(bin_offsets) - 1):
        start, stop = bin_offsets[feature], bin_offsets[feature + 1]
        for offset in range(stride if start < stop else 0):
            total = load(grad_table, (stop + feature) * stride + offset)
            for index in range(stop - 1, start - 1, -1):
                position = index * stride + offset
                store(grad_ramps, position, load(grad_ramps, position) + total)
                total = total + load(grad_table, position + feature * stride)
            for index in range(start, stop):
                lower, upper, position = edges[index, 0], edges[index, 1], index * stride + offset
                fraction_at_zero = splat(min(max(-lower / (upper - lower), 0.0), 1.0))
                store(grad_ramps, position, load(grad_ramps, position) - total * fraction_at_zero)
