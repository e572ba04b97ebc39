"""The search of one tile that computes exact distances only where the int16 bounds overlap.

The first pass scores every centroid, and derives a threshold for each slot. The second lists the
(centroid, row) pairs below a threshold, and the third computes their exact distances. The bounds
hold for any rounding error, so the result is that of comparing all exact distances.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from lvcnet.ops.numba.compiling import LANES, jit_inline, jit_kernel
from lvcnet.ops.numba.pair_distance import PAIR_DISTANCE_WIDTH, compute_pair_distance
from lvcnet.ops.numba.quantized_bounds import (
    MAX_SQUARED_NORM,
    SQUARED_NORM,
    QuantizedCentroids,
    compute_four_scores,
    compute_score_threshold,
    quantize_centroids,
    quantize_tile,
)
from lvcnet.ops.numba.search_slots import insert_candidate
from lvcnet.ops.numba.simd import (
    any_less,
    get_less_mask,
    load,
    maximum,
    minimum,
    splat,
    store,
    store_unmasked,
    where_equal,
    where_less,
)
from lvcnet.ops.numba.tiles import Array, allocate_uninitialized_tile, fill_tile, transpose_rows

# The k-th lowest minimum of disjoint groups of centroids is at least the k-th lowest score. With
# this many groups for each neighbor, the two are usually equal.
_GROUPS_PER_NEIGHBOR = 7
# The workspace grows with the number of centroids, and each thread has its own.
_MAX_CANDIDATES = 2**17
# The bounds widen with the dimension, while the distances concentrate.
_MAX_DIMENSIONS = 2048
# A row is left to the exhaustive search if it has more pairs than its number of slots plus this
# fraction of the candidates.
_MAX_PAIR_FRACTION = 1 / 6
# The number of blocks of four centroids that `has_selective_bounds` samples.
_SAMPLE_BLOCKS = 8
# AVX-512 doubles the speed of the exhaustive search, but not that of a single pair.
_RELATIVE_PAIR_COST = 2 if LANES == 64 else 1
_LANE_INDICES = np.arange(LANES, dtype=np.float32)


class PruningWorkspace(NamedTuple):
    quantized: QuantizedCentroids
    quantized_rows: Array  # a quantized tile
    scores: Array  # (candidates, LANES)
    block_minima: Array  # (blocks, LANES) the minimum of each four consecutive scores
    group_minima: Array  # (groups, LANES) the minimum of interleaved blocks
    thresholds: Array  # (slots, LANES)
    pair_centroids: Array  # (candidates,) the indices of the centroids that have a pair
    pair_lanes: Array  # (candidates,) for each of those, a bit mask of its pairs' lanes
    features: Array  # arange(dimensions)
    rows: Array  # (LANES, dimensions) the transposed tile


@jit_inline
def is_pruning_faster(n_candidates: int, n_dimensions: int, n_slots: int) -> bool:
    """Return whether pruning beats the exhaustive search. The break-even is fitted on AVX2."""
    return (
        PAIR_DISTANCE_WIDTH <= n_dimensions <= _MAX_DIMENSIONS
        and n_candidates <= _MAX_CANDIDATES
        and n_candidates >= _RELATIVE_PAIR_COST * (n_slots + 2) * (7 + 450 / n_dimensions)
    )


@jit_kernel
def create_workspace(centroids: Array, candidates: Array, k: int, n_slots: int) -> PruningWorkspace:
    quantized, n_blocks = quantize_centroids(centroids, candidates), -(-len(candidates) // 4)
    return PruningWorkspace(
        quantized,
        allocate_uninitialized_tile(quantized.tiles.shape[1]),
        allocate_uninitialized_tile(4 * n_blocks),
        allocate_uninitialized_tile(n_blocks),
        allocate_uninitialized_tile(_GROUPS_PER_NEIGHBOR * k),
        allocate_uninitialized_tile(n_slots),
        np.empty(len(candidates), np.int64),
        np.empty(len(candidates), np.uint64),
        np.arange(centroids.shape[1]),
        np.empty((LANES, centroids.shape[1]), np.float32),
    )


@jit_kernel
def has_selective_bounds(quantized: QuantizedCentroids, n_candidates: int) -> bool:
    """Return whether the bounds distinguish most pairs in a sample of the centroids.

    They do not for a few tight clusters of centroids, where most rows would need both searches.
    """
    if not quantized.is_in_range:
        return False
    queries, pair_count = quantized.tiles[0], 0
    zero_distance_score = splat(-0.5) * load(queries, SQUARED_NORM)
    threshold = compute_score_threshold(zero_distance_score, queries, quantized.tolerance)
    for sample in range(_SAMPLE_BLOCKS):
        start = n_candidates * sample // _SAMPLE_BLOCKS // 4 * 4
        for score in compute_four_scores(queries, quantized.tiles, start):
            lanes = get_less_mask(score, threshold)
            while lanes:
                lanes, pair_count = lanes & (lanes - np.uint64(1)), pair_count + 1
    return pair_count < _MAX_PAIR_FRACTION * 4 * _SAMPLE_BLOCKS * LANES


@jit_inline
def _store_minimum(minima: Array, index: int, value: Any) -> None:
    store_unmasked(minima, index, minimum(load(minima, index), value))


@jit_kernel
def _compute_thresholds(
    workspace: PruningWorkspace, candidates: Array, labels: Array, k: int
) -> None:
    """Write the scores, minima and thresholds of `workspace`."""
    quantized, rows, scores, block_minima, group_minima, thresholds = workspace[:6]
    fill_tile(group_minima, np.inf)
    fill_tile(thresholds, np.inf)
    group = 0
    for block in range(len(block_minima)):
        start = 4 * block
        score0, score1, score2, score3 = compute_four_scores(rows, quantized.tiles, start)
        store(scores, start, score0)
        store(scores, start + 1, score1)
        store(scores, start + 2, score2)
        store(scores, start + 3, score3)
        if k:
            block_minimum = minimum(minimum(score0, score1), minimum(score2, score3))
            store(block_minima, block, block_minimum)
            _store_minimum(group_minima, group, block_minimum)
            group = group + 1 if group + 1 < len(group_minima) else 0
        if len(labels):
            for i in range(start, min(start + 4, len(candidates))):
                class_slot = k + labels[np.uint64(candidates[np.uint64(i)])]
                _store_minimum(thresholds, class_slot, load(scores, i))
    # Sort the k lowest group minima into the first k slots.
    for group in range(len(group_minima)):
        score = load(group_minima, group)
        for slot in range(k):
            current = load(thresholds, slot)
            _store_minimum(thresholds, slot, score)
            score = maximum(current, score)
    for slot in range(len(thresholds)):
        threshold = compute_score_threshold(load(thresholds, slot), rows, quantized.tolerance)
        store(thresholds, slot, threshold)


@jit_kernel
def _list_pairs(
    workspace: PruningWorkspace, candidates: Array, labels: Array, k: int, lanes: Any
) -> tuple[Any, Any]:
    """Write `workspace.pair_*` for the bit mask `lanes`.

    Return the number of entries, and a mask of the lanes whose pair count is within the limit.
    """
    scores, block_minima = workspace.scores, workspace.block_minima
    thresholds = workspace.thresholds
    pair_centroids, pair_lanes = workspace.pair_centroids, workspace.pair_lanes
    neighbor_threshold = load(thresholds, k - 1) if k else splat(-np.inf)
    n_entries, pair_counts = np.uint64(0), splat(0.0)
    for block in range(len(block_minima)):
        if not len(labels) and not any_less(load(block_minima, block), neighbor_threshold):
            continue
        for i in range(4 * block, min(4 * block + 4, len(candidates))):
            index, score, threshold = candidates[np.uint64(i)], load(scores, i), neighbor_threshold
            if len(labels):
                threshold = maximum(threshold, load(thresholds, k + labels[np.uint64(index)]))
            pair_counts = pair_counts + where_less(score, threshold, splat(1.0), splat(0.0))
            entry_lanes = get_less_mask(score, threshold) & lanes
            # An empty entry is overwritten, because a branch would be unpredictable.
            pair_centroids[n_entries], pair_lanes[n_entries] = index, entry_lanes
            n_entries += np.uint64(entry_lanes != 0)
    max_pair_count = splat(len(thresholds) + _MAX_PAIR_FRACTION * len(candidates))
    return n_entries, get_less_mask(pair_counts, max_pair_count) & lanes


@jit_kernel
def search_tile_with_pruning(
    tile: Array,
    lanes: Any,
    centroids: Array,
    candidates: Array,
    labels: Array,
    k: int,
    workspace: PruningWorkspace,
    best_distances: Array,
    best_indices: Array,
) -> Any:
    """Update `best_*` in the bit mask `lanes`, and return a mask of the lanes that were searched.

    It omits a row whose norm is NaN or out of range, or whose bounds exclude too few centroids.
    """
    quantized, quantized_rows, rows = workspace.quantized, workspace.quantized_rows, workspace.rows
    quantize_tile(tile, quantized.center, quantized.tolerance, quantized_rows)
    lanes &= get_less_mask(load(quantized_rows, SQUARED_NORM), splat(MAX_SQUARED_NORM))
    _compute_thresholds(workspace, candidates, labels, k)
    n_entries, searched_lanes = _list_pairs(workspace, candidates, labels, k, lanes)
    if not searched_lanes:
        return searched_lanes
    if searched_lanes != lanes:
        n_entries, _ = _list_pairs(workspace, candidates, labels, k, searched_lanes)

    transpose_rows(tile, workspace.features, rows)
    pair_centroids, pair_lanes = workspace.pair_centroids, workspace.pair_lanes
    entry, lane_indices = np.uint64(0), load(_LANE_INDICES, 0)
    # One loop visits all pairs, because a loop for each entry would have an unpredictable length.
    while entry < n_entries:
        index, entry_lanes = pair_centroids[entry], pair_lanes[entry]
        lane = np.int64(trailing_zeros(entry_lanes))  # type: ignore[call-arg]
        pair_lanes[entry] = entry_lanes & (entry_lanes - np.uint64(1))
        entry += np.uint64(pair_lanes[entry] == 0)
        distance = splat(compute_pair_distance(rows, lane, centroids, index))
        distance = where_equal(lane_indices, splat(lane), distance, splat(np.inf))
        insert_candidate(best_distances, best_indices, labels, k, distance, index)
    return searched_lanes
