"""The running result of a tile's search, in the tiles `best_distances` and `best_indices`.

Each has one slot for each output column: the `k` nearest centroids in order, and then the nearest
of each class. Centroid indices are stored in float32 lanes, which is exact up to 2^24.
"""

from typing import Any

import numpy as np

from lvcnet.ops.numba.compiling import LANES, jit_inline
from lvcnet.ops.numba.simd import any_less, load, splat, store, store_unmasked, where_less
from lvcnet.ops.numba.tiles import Array


@jit_inline
def reset_slots(best_distances: Array, best_indices: Array, n_centroids: int) -> None:
    for slot in range(len(best_distances)):
        store(best_distances, slot, splat(np.inf))
        store(best_indices, slot, splat(min(slot, n_centroids - 1)))


@jit_inline
def _update_minimum(
    best_distances: Array, best_indices: Array, slot: int, distance: Any, index: Any
) -> None:
    current = load(best_distances, slot)
    store_unmasked(best_distances, slot, where_less(distance, current, distance, current))
    store_unmasked(
        best_indices, slot, where_less(distance, current, index, load(best_indices, slot))
    )


@jit_inline
def _insert_sorted(
    best_distances: Array, best_indices: Array, k: int, distance: Any, index: Any
) -> None:
    """Insert a candidate into the first `k` slots, which are sorted. The insertion is stable."""
    if k > 1 and not any_less(distance, load(best_distances, k - 1)):
        return
    for slot in range(k - 1, 0, -1):
        previous, current = load(best_distances, slot - 1), load(best_distances, slot)
        min_distance = where_less(distance, current, distance, current)
        min_index = where_less(distance, current, index, load(best_indices, slot))
        store_unmasked(best_distances, slot, where_less(distance, previous, previous, min_distance))
        previous_index = load(best_indices, slot - 1)
        store_unmasked(
            best_indices, slot, where_less(distance, previous, previous_index, min_index)
        )
    _update_minimum(best_distances, best_indices, 0, distance, index)


@jit_inline
def insert_candidate(
    best_distances: Array, best_indices: Array, labels: Array, k: int, distance: Any, index: int
) -> None:
    """Update the slots with the vector `distance` to centroid `index`. Earlier calls win ties."""
    if k:
        _insert_sorted(best_distances, best_indices, k, distance, splat(index))
    if len(labels):
        class_slot = k + labels[np.uint64(index)]
        _update_minimum(best_distances, best_indices, class_slot, distance, splat(index))


@jit_inline
def write_lanes(
    best_distances: Array,
    best_indices: Array,
    lanes: Any,
    start: int,
    distances: Array,
    indices: Array,
) -> None:
    """Copy each lane in the bit mask `lanes` to the output row `start + lane`."""
    for lane in range(LANES):
        if lanes >> np.uint64(lane) & np.uint64(1):
            row = np.uint64(start + lane)
            for slot in range(len(best_distances)):
                distances[row, slot] = best_distances[slot, lane]
                indices[row, slot] = best_indices[slot, lane]
