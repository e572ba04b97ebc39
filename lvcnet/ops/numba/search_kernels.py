"""The Numba kernels of the nearest-centroid search.

A kernel transposes `LANES` rows into a tile with one row per SIMD lane. The exhaustive search
compares the tile with four centroids at a time, and `pruned_search` skips most of them. Both return
sums of squared differences, so there is no cancellation far from the origin.
"""

from typing import Any

import numpy as np

from lvcnet.ops.numba.compiling import jit_inline, jit_kernel
from lvcnet.ops.numba.fast_math import fast_tanh
from lvcnet.ops.numba.pruned_search import (
    create_workspace,
    has_selective_bounds,
    is_pruning_faster,
    search_tile_with_pruning,
)
from lvcnet.ops.numba.search_slots import insert_candidate, reset_slots, write_lanes
from lvcnet.ops.numba.simd import LANES, load, load_at, splat, store, store_at, where_less
from lvcnet.ops.numba.tiles import Array, allocate_tile, transpose_rows


@jit_inline
def _copy_rows_to_tile(x: Array, is_transposed: bool, start: int, rows: Array, tile: Array) -> None:
    """Copy `len(rows)` rows from `start` to the first lanes of `tile`. `rows` is overwritten."""
    if is_transposed:
        # Indices are unsigned, because Numba's check for a negative index prevents vectorization.
        first_row = np.uint64(start)
        for feature in range(len(tile)):
            for lane in range(len(rows)):
                tile[feature, lane] = x[feature, first_row + np.uint64(lane)]
    else:
        for lane in range(len(rows)):
            rows[lane] = start + lane
        transpose_rows(x, rows, tile)


@jit_inline
def get_four_indices(start: int, stop: int) -> tuple[int, int, int, int]:
    """Return four consecutive indices from `start`, clipped to `stop - 1`."""
    return start, min(start + 1, stop - 1), min(start + 2, stop - 1), min(start + 3, stop - 1)


@jit_inline
def compute_four_linear_outputs(
    inputs: Array, weight: Array, bias: Array, start: int
) -> tuple[Any, Any, Any, Any]:
    """Return `weight[i] @ inputs + bias[i]` for four consecutive `i` from `start`."""
    i0, i1, i2, i3 = get_four_indices(start, len(weight))
    unit0, unit1, unit2, unit3 = np.uint64(i0), np.uint64(i1), np.uint64(i2), np.uint64(i3)
    sum0, sum1 = splat(bias[unit0]), splat(bias[unit1])
    sum2, sum3 = splat(bias[unit2]), splat(bias[unit3])
    for feature in range(weight.shape[1]):
        x = load(inputs, feature)
        sum0 = sum0 + x * splat(weight[unit0, feature])
        sum1 = sum1 + x * splat(weight[unit1, feature])
        sum2 = sum2 + x * splat(weight[unit2, feature])
        sum3 = sum3 + x * splat(weight[unit3, feature])
    return sum0, sum1, sum2, sum3


@jit_inline
def apply_layer(inputs: Array, weight: Array, bias: Array, tanh: bool, outputs: Array) -> None:
    """Write the perceptrons' outputs for the tile `inputs` to `outputs[: len(weight)]`."""
    for start in range(0, len(weight), 4):
        i0, i1, i2, i3 = get_four_indices(start, len(weight))
        sum0, sum1, sum2, sum3 = compute_four_linear_outputs(inputs, weight, bias, start)
        store(outputs, i0, sum0)
        store(outputs, i1, sum1)
        store(outputs, i2, sum2)
        store(outputs, i3, sum3)
    if tanh:
        for unit in range(len(weight)):
            store(outputs, unit, fast_tanh(load(outputs, unit)))


@jit_inline
def compute_four_distances(
    tile: Array, centroids: Array, candidates: Array, start: int, out: Array
) -> None:
    """Write the squared distances to the centroids `candidates[start : start + 4]` to `out`."""
    i0, i1, i2, i3 = get_four_indices(start, len(candidates))
    i0, i1, i2, i3 = candidates[i0], candidates[i1], candidates[i2], candidates[i3]
    sum0 = sum1 = sum2 = sum3 = splat(0.0)
    for feature in range(centroids.shape[1]):
        x = load(tile, feature)
        diff0, diff1 = x - splat(centroids[i0, feature]), x - splat(centroids[i1, feature])
        diff2, diff3 = x - splat(centroids[i2, feature]), x - splat(centroids[i3, feature])
        sum0, sum1 = sum0 + diff0 * diff0, sum1 + diff1 * diff1
        sum2, sum3 = sum2 + diff2 * diff2, sum3 + diff3 * diff3
    store(out, 0, sum0)
    store(out, 1, sum1)
    store(out, 2, sum2)
    store(out, 3, sum3)


@jit_kernel
def _search_tile_exhaustively(
    tile: Array,
    centroids: Array,
    candidates: Array,
    labels: Array,
    k: int,
    block_distances: Array,
    best_distances: Array,
    best_indices: Array,
) -> None:
    """Update `best_*` with the distances to all candidates. `block_distances` is overwritten."""
    for block_start in range(0, len(candidates), 4):
        compute_four_distances(tile, centroids, candidates, block_start, block_distances)
        for i in range(min(4, len(candidates) - block_start)):
            index, distance = candidates[block_start + i], load(block_distances, i)
            insert_candidate(best_distances, best_indices, labels, k, distance, index)
    for slot in range(len(best_distances)):
        # A NaN distance never compares as less, so its slot is still infinite. Adding a computed
        # distance propagates the NaN.
        best = load(best_distances, slot)
        propagated = best + load(block_distances, 0)
        store(best_distances, slot, where_less(best, splat(np.inf), best, propagated))


@jit_kernel
def search_rows(
    x: Array,
    is_transposed: bool,
    start_row: int,
    stop_row: int,
    weight: Array,
    bias: Array,
    tanh: bool,
    centroids: Array,
    candidates: Array,
    labels: Array,
    k: int,
    distances: Array,
    indices: Array,
) -> None:
    """Write the `k` nearest of `centroids[candidates]` to the first `k` output columns.

    With nonempty `labels`, column `k + c` gets the nearest centroid of class `c`. With nonempty
    `weight`, rows pass through the perceptron layer first, and centroids wider than the layer are
    compared with its outputs concatenated with the row. `x` has shape (features, rows) if
    `is_transposed`.
    """
    z = allocate_tile(len(weight) + x.shape[0 if is_transposed else 1])
    inputs = z[len(weight) :]
    n_slots = distances.shape[1]
    best_distances, best_indices = allocate_tile(n_slots), allocate_tile(n_slots)
    block_distances, rows = allocate_tile(4), np.empty(LANES, np.int64)
    # The choice ignores the number of rows, because the two searches round differently.
    use_pruning = is_pruning_faster(len(candidates), centroids.shape[1], n_slots)
    if use_pruning:
        workspace = create_workspace(centroids, candidates, k, n_slots)
        use_pruning = has_selective_bounds(workspace.quantized, len(candidates))
    for start in range(start_row, stop_row, LANES):
        n_lanes = min(LANES, stop_row - start)
        _copy_rows_to_tile(x, is_transposed, start, rows[:n_lanes], inputs)
        apply_layer(inputs, weight, bias, tanh, z)
        pending_lanes = ~np.uint64(0) >> np.uint64(64 - n_lanes)
        if use_pruning:
            reset_slots(best_distances, best_indices, len(centroids))
            searched_lanes = search_tile_with_pruning(
                z,
                pending_lanes,
                centroids,
                candidates,
                labels,
                k,
                workspace,
                best_distances,
                best_indices,
            )
            write_lanes(best_distances, best_indices, searched_lanes, start, distances, indices)
            pending_lanes ^= searched_lanes
        if pending_lanes:
            reset_slots(best_distances, best_indices, len(centroids))
            _search_tile_exhaustively(
                z, centroids, candidates, labels, k, block_distances, best_distances, best_indices
            )
            write_lanes(best_distances, best_indices, pending_lanes, start, distances, indices)


@jit_kernel
def accumulate_distance_gradients(
    x: Array,
    centroids: Array,
    indices: Array,
    grad_distances: Array,
    grad_x: Array,
    grad_centroids: Array,
) -> None:
    """Backpropagate through the squared distances, adding to `grad_x` and `grad_centroids`."""
    n_vectorized = x.shape[1] // LANES * LANES
    for row in range(len(x)):
        for slot in range(indices.shape[1]):
            index, coefficient = indices[row, slot], np.float32(2) * grad_distances[row, slot]
            # A tiny coefficient has no effect, and its products would be slow subnormal numbers.
            if abs(coefficient) < 1e-12:
                continue
            centroid = np.uint64(index)
            for offset in range(0, n_vectorized, LANES):
                difference = load_at(x, row, offset) - load_at(centroids, index, offset)
                gradient = splat(coefficient) * difference
                store_at(grad_x, row, offset, load_at(grad_x, row, offset) + gradient)
                store_at(
                    grad_centroids, index, offset, load_at(grad_centroids, index, offset) - gradient
                )
            for feature in range(np.uint64(n_vectorized), np.uint64(x.shape[1])):
                product = coefficient * (x[row, feature] - centroids[centroid, feature])
                grad_x[row, feature] += product
                grad_centroids[centroid, feature] -= product
