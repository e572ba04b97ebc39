"""The building blocks that evaluate `Ramps` and their weights at one table lookup per feature.

A feature's ramps contribute a piecewise-linear function to each perceptron. The ramp table holds
its value at the lower edge of each bin, followed by its value above the last bin. Feature `f` owns
the rows `bin_offsets[f] + f` to `bin_offsets[f + 1] + f`, both included, and a value's contribution
is an interpolation between two adjacent rows.

`sources` and `edges` must satisfy `validate_ramps`.
"""

from typing import Any

import numpy as np

from lvcnet.ops.numba.compiling import LANES, jit_inline, jit_kernel
from lvcnet.ops.numba.matrix_simd import CHUNK_WIDTH
from lvcnet.ops.numba.search_kernels import Array, allocate_tile
from lvcnet.ops.numba.simd import clip, splat, where_less


@jit_kernel
def allocate_table(n_rows: int, n_perceptrons: int) -> Array:
    """Allocate aligned zeros, with the rows padded to a multiple of `CHUNK_WIDTH`."""
    width = -(-n_perceptrons // CHUNK_WIDTH) * CHUNK_WIDTH
    buffer = allocate_tile(-(-n_rows * width // LANES)).reshape(-1)
    return buffer[: n_rows * width].reshape(n_rows, width)


@jit_kernel
def find_bin_offsets(sources: Array, n_features: int) -> Array:
    """Return the index of each feature's first bin, followed by the number of bins."""
    bin_offsets = np.zeros(n_features + 1, np.int64)
    for source in sources:
        bin_offsets[source + 1] += 1
    for feature in range(n_features):
        bin_offsets[feature + 1] += bin_offsets[feature]
    return bin_offsets


@jit_kernel
def build_ramp_table(weight: Array, bin_offsets: Array, edges: Array) -> Array:
    """Return the ramp table of the (perceptrons, features + bins) `weight`.

    It has `features + bins` rows, and omits the weights of the features themselves.
    """
    n_features, table = len(bin_offsets) - 1, allocate_table(weight.shape[1], len(weight))
    totals = np.empty(len(weight))
    for feature in range(n_features):
        start, stop = bin_offsets[feature], bin_offsets[feature + 1]
        totals[:] = 0
        for index in range(start, stop):  # every ramp is 0 where its feature is 0
            lower, upper = np.float64(edges[index, 0]), np.float64(edges[index, 1])
            fraction_at_zero = min(max(-lower / (upper - lower), 0.0), 1.0)
            for unit in range(len(weight)):
                totals[unit] -= fraction_at_zero * weight[unit, n_features + index]
        for index in range(start, stop):
            for unit in range(len(weight)):
                table[index + feature, unit] = totals[unit]
                totals[unit] += weight[unit, n_features + index]
                table[index + feature + 1, unit] = totals[unit]
    return table


@jit_inline
def locate_bins(x: Any, feature: int, bin_offsets: Array, edges: Array) -> tuple[Any, Any]:
    """Return the ramp table's row, and the fraction of the step to the next row, as vectors.

    `x` is a vector of values of `feature`, which must have a bin. NaN gives a valid row and a NaN
    fraction.
    """
    start, stop = np.uint64(bin_offsets[feature]), np.uint64(bin_offsets[feature + 1])
    lower, upper = splat(edges[start, 0]), splat(edges[start, 1])
    row, zero, one = splat(start + np.uint64(feature)), splat(0.0), splat(1.0)
    for index in range(start + np.uint64(1), stop):
        edge = splat(edges[index, 0])
        row = row + where_less(edge, x, one, zero)
        lower = where_less(edge, x, edge, lower)
        upper = where_less(edge, x, splat(edges[index, 1]), upper)
    return row, clip((x - lower) / (upper - lower), 0.0, 1.0)
