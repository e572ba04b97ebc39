"""Matrix products of a weight matrix and a tile, for the scoring kernels.

Six accumulators fill the register file. With four, the latency of a multiply-add limits throughput.
"""

from typing import Any

import numpy as np

from lvcnet.ops.numba.borrowing import jit_borrowing
from lvcnet.ops.numba.compiling import jit_inline
from lvcnet.ops.numba.search_kernels import Array
from lvcnet.ops.numba.simd import load, maximum, splat, store
from lvcnet.ops.numba.tiles import fill_tile

_BLOCK_SIZE = 6


@jit_inline
def _clip_index(index: int, length: int) -> Any:
    """Return an unsigned index, which avoids Numba's check for a negative one."""
    return np.uint64(min(index, length - 1))


@jit_inline
def _compute_block(inputs: Array, weight: Array, bias: Array, start: int) -> tuple[Any, ...]:
    """Return `weight[i] @ inputs + bias[i]` for six `i` from `start`, repeating the last row."""
    n = len(weight)
    i0, i1, i2 = _clip_index(start, n), _clip_index(start + 1, n), _clip_index(start + 2, n)
    i3, i4, i5 = _clip_index(start + 3, n), _clip_index(start + 4, n), _clip_index(start + 5, n)
    sum0, sum1, sum2 = splat(bias[i0]), splat(bias[i1]), splat(bias[i2])
    sum3, sum4, sum5 = splat(bias[i3]), splat(bias[i4]), splat(bias[i5])
    for feature in range(weight.shape[1]):
        x = load(inputs, feature)
        sum0, sum1 = sum0 + x * splat(weight[i0, feature]), sum1 + x * splat(weight[i1, feature])
        sum2, sum3 = sum2 + x * splat(weight[i2, feature]), sum3 + x * splat(weight[i3, feature])
        sum4, sum5 = sum4 + x * splat(weight[i4, feature]), sum5 + x * splat(weight[i5, feature])
    return sum0, sum1, sum2, sum3, sum4, sum5


@jit_borrowing
def apply_linear(inputs: Array, weight: Array, bias: Array, out: Array) -> None:
    """Write `weight @ inputs + bias` to `out[: len(weight)]`."""
    for start in range(0, len(weight), _BLOCK_SIZE):
        sums = _compute_block(inputs, weight, bias, start)
        for i in range(_BLOCK_SIZE):
            store(out, _clip_index(start + i, len(weight)), sums[i])


@jit_borrowing
def compute_max_per_class(x: Array, points: Array, bias: Array, labels: Array, out: Array) -> None:
    """Write the maximum of `points[i] @ x + bias[i]` over the points of each class to `out`.

    The running maximum stays in a register across equal `labels`, which are typically sorted.
    """
    fill_tile(out, -np.inf)
    label, max_score = labels[0], splat(-np.inf)
    for start in range(0, len(labels), _BLOCK_SIZE):
        scores = _compute_block(x, points, bias, start)
        for i in range(_BLOCK_SIZE):
            index = _clip_index(start + i, len(labels))
            if labels[index] != label:
                store(out, label, max_score)
                label = labels[index]
                max_score = load(out, label)
            max_score = maximum(max_score, scores[i])
    store(out, label, max_score)
