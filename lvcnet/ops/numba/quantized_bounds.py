"""Lower and upper bounds on squared distances, from dot products in int16.

Rows and centroids are centered on the centroids' mean, scaled to a fixed norm, and rounded. For
centered vectors `x` and `c`, the resulting estimate of `|x|^2 + |c|^2 - 2 x.c` is within
`tolerance * (|x|^2 + |c|^2)` of their squared distance. A *score* is half of the lower bound,
without the term in `|x|^2`, which is the same for all centroids.

The dot products use Winograd's identity, which is exact for integers and halves the number of
multiplications: `x0 c0 + x1 c1 = (x0 + c1) (x1 + c0) - x0 x1 - c0 c1`.
"""

from typing import Any, NamedTuple

import numpy as np

from lvcnet.ops.numba.compiling import LANES, jit_inline, jit_kernel
from lvcnet.ops.numba.simd import (
    add_int16_pairs,
    add_int16_products,
    convert_int32_to_float,
    divide_by_sqrt,
    load,
    negate_int32,
    round_to_int16_pairs,
    splat,
    store,
)
from lvcnet.ops.numba.tiles import Array, allocate_tile, allocate_uninitialized_tile, transpose_rows

# The sum of two elements must fit in int16.
_QUANTIZED_NORM = 16_000.0
# The bounds hold for squared norms in this range, where float32 neither underflows nor overflows.
# The minimum is added to every squared norm.
_MIN_SQUARED_NORM, MAX_SQUARED_NORM = 1e-30, 1e30
# A quantized tile has the vectors below, followed by the int16 pairs.
SQUARED_NORM = 0
_STEP = 1  # the value of one integer unit
_CORRECTION = 2  # the sum of the terms `-x0 x1` of Winograd's identity, in int32
_SCALED_CORRECTION = 3  # the correction times the step, in float32
_NORM_TERM = 4  # (1 - tolerance) * squared norm / 2
_FIRST_PAIR = 5


class QuantizedCentroids(NamedTuple):
    center: Array  # (dimensions,)
    tiles: Array  # (tiles, vectors, LANES) with one centroid in each lane
    tolerance: float
    is_in_range: bool  # whether all squared norms are below `MAX_SQUARED_NORM`, and so not NaN


@jit_inline
def _compute_tolerance(n_dimensions: int) -> float:
    """Return the maximum error of an estimated squared distance, relative to `|x|^2 + |c|^2`."""
    # Rounding moves an element by at most 1/2, and so a vector by this fraction of its norm.
    rounding_error = 0.5 * np.sqrt(n_dimensions) / _QUANTIZED_NORM
    float32_error = 4 * (n_dimensions + 16) * 2.0**-24
    return rounding_error * (2 + rounding_error) + float32_error


@jit_inline
def _load_centered(tile: Array, center: Array, feature: int) -> Any:
    """Return `tile[feature] - center[feature]`, or zeros for a padding feature."""
    if feature >= len(center):
        return splat(0.0)
    return load(tile, feature) - splat(center[np.uint64(feature)])


@jit_kernel
def quantize_tile(tile: Array, center: Array, tolerance: float, out: Array) -> None:
    """Write the quantized form of `tile[: len(center)] - center` to `out`."""
    even_sum, odd_sum = splat(_MIN_SQUARED_NORM), splat(0.0)
    for feature in range(0, len(center), 2):
        even, odd = _load_centered(tile, center, feature), _load_centered(tile, center, feature + 1)
        even_sum, odd_sum = even_sum + even * even, odd_sum + odd * odd
    squared_norm = even_sum + odd_sum
    scale = divide_by_sqrt(splat(_QUANTIZED_NORM), squared_norm)
    for pair in range(len(out) - _FIRST_PAIR):
        even = _load_centered(tile, center, 2 * pair)
        odd = _load_centered(tile, center, 2 * pair + 1)
        store(out, _FIRST_PAIR + pair, round_to_int16_pairs(even * scale, odd * scale))
    correction = splat(0.0)
    for index in range(_FIRST_PAIR, len(out), 2):
        correction = add_int16_products(correction, load(out, index), load(out, index + 1))
    step, correction = splat(1.0) / scale, negate_int32(correction)
    store(out, SQUARED_NORM, squared_norm)
    store(out, _STEP, step)
    store(out, _CORRECTION, correction)
    store(out, _SCALED_CORRECTION, convert_int32_to_float(correction) * step)
    store(out, _NORM_TERM, splat((1 - tolerance) / 2) * squared_norm)


@jit_kernel
def quantize_centroids(centroids: Array, candidates: Array) -> QuantizedCentroids:
    """Quantize `centroids[candidates]`."""
    n_dimensions = centroids.shape[1]
    tolerance = _compute_tolerance(n_dimensions)
    center = np.zeros(n_dimensions, np.float32)
    fraction = np.float32(1 / len(candidates))
    for index in candidates:
        for feature in range(n_dimensions):
            center[feature] += fraction * centroids[np.uint64(index), feature]
    n_tiles, n_vectors = -(-len(candidates) // LANES), _FIRST_PAIR + 2 * -(-n_dimensions // 4)
    tiles = allocate_uninitialized_tile(n_tiles * n_vectors).reshape(n_tiles, n_vectors, LANES)
    transposed, is_in_range = allocate_tile(n_dimensions), True
    for i in range(n_tiles):
        tile_candidates = candidates[i * LANES : (i + 1) * LANES]
        transpose_rows(centroids, tile_candidates, transposed)
        quantize_tile(transposed, center, tolerance, tiles[i])
        for lane in range(len(tile_candidates)):
            is_in_range &= tiles[i, SQUARED_NORM, lane] < MAX_SQUARED_NORM
        tiles[i, _NORM_TERM, len(tile_candidates) :] = np.inf
    return QuantizedCentroids(center, tiles, tolerance, is_in_range)


@jit_inline
def _add_winograd_term(total: Any, rows: Array, tiles: Array, tile: Any, lane: Any, i: Any) -> Any:
    """Add the term of the int16 pairs `i` and `i + 1`, for the centroid in `tile` and `lane`."""
    following = i + np.uint64(1)
    left = add_int16_pairs(load(rows, i), splat(tiles[tile, following, lane]))
    right = add_int16_pairs(load(rows, following), splat(tiles[tile, i, lane]))
    return add_int16_products(total, left, right)


@jit_inline
def _convert_to_score(total: Any, row_step: Any, tiles: Array, tile: Any, lane: Any) -> Any:
    product = convert_int32_to_float(total) * splat(tiles[tile, _STEP, lane])
    product = product + splat(tiles[tile, _SCALED_CORRECTION, lane])
    return splat(tiles[tile, _NORM_TERM, lane]) - product * row_step


@jit_inline
def compute_four_scores(rows: Array, tiles: Array, start: int) -> tuple[Any, Any, Any, Any]:
    """Return the scores of the quantized tile `rows` for the centroids `start` to `start + 3`.

    `start` is a multiple of 4. The score of a padding centroid is infinite.
    """
    # Indices are unsigned, to avoid Numba's check for a negative index.
    tile, lane0 = np.uint64(start // LANES), np.uint64(start % LANES)
    lane1, lane2, lane3 = lane0 + np.uint64(1), lane0 + np.uint64(2), lane0 + np.uint64(3)
    sum0 = sum1 = sum2 = sum3 = load(rows, _CORRECTION)
    for step in range((len(rows) - _FIRST_PAIR) // 2):
        i = np.uint64(_FIRST_PAIR + 2 * step)
        sum0 = _add_winograd_term(sum0, rows, tiles, tile, lane0, i)
        sum1 = _add_winograd_term(sum1, rows, tiles, tile, lane1, i)
        sum2 = _add_winograd_term(sum2, rows, tiles, tile, lane2, i)
        sum3 = _add_winograd_term(sum3, rows, tiles, tile, lane3, i)
    row_step = load(rows, _STEP)
    return (
        _convert_to_score(sum0, row_step, tiles, tile, lane0),
        _convert_to_score(sum1, row_step, tiles, tile, lane1),
        _convert_to_score(sum2, row_step, tiles, tile, lane2),
        _convert_to_score(sum3, row_step, tiles, tile, lane3),
    )


@jit_inline
def compute_score_threshold(score: Any, rows: Array, tolerance: float) -> Any:
    """Return a value above the score of every centroid that is as near as one with `score`.

    That centroid's squared distance `d` exceeds its lower bound by at most
    `2 * tolerance * (|x|^2 + |c|^2)`, and `|c|^2 <= 2 |x|^2 + 2 d`. Solving for `d` gives an upper
    bound that does not depend on `c`.
    """
    squared_norm = load(rows, SQUARED_NORM)
    numerator = score + score + splat(1 + 5 * tolerance) * squared_norm
    return numerator * splat(0.5 / (1 - 4 * tolerance)) - load(rows, _NORM_TERM)
