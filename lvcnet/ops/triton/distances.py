"""The Triton functions that compare a block of rows with centroids.

In all of them, `x` is a (rows, 1) block of pointers to the rows' first features.
"""

import triton
import triton.language as tl

# The sort key of a centroid that is masked or at a non-finite distance. It is finite, so such a
# centroid is selected if there is no other, as in the torch back end.
_MAX_SORT_KEY = tl.constexpr(3e38)


@triton.jit
def compute_sort_keys(
    x: tl.tensor,
    row_mask: tl.tensor,
    feature_stride: tl.tensor,
    centroids: tl.tensor,
    center: tl.tensor,
    keep_mask: tl.tensor | None,
    block_indices: tl.tensor,
    n_centroids: tl.tensor,
    N_FEATURES: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CENTROIDS: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
) -> tl.tensor:
    """Return `|c|^2 - 2 x.c` for the centroids `block_indices`, and infinity past the last one.

    Subtracting `center` from `x` and `c` reduces the cancellation.
    """
    is_valid = block_indices < n_centroids
    centroids += block_indices.to(tl.int64)[None, :] * N_FEATURES
    products = tl.zeros((BLOCK_ROWS, BLOCK_CENTROIDS), tl.float32)
    squared_norms = tl.zeros((BLOCK_CENTROIDS,), tl.float32)
    for feature_start in range(0, N_FEATURES, BLOCK_FEATURES):
        features = feature_start + tl.arange(0, BLOCK_FEATURES)
        feature_mask = features < N_FEATURES
        center_tile = tl.load(center + features, feature_mask, 0.0)
        # One non-finite centroid would otherwise make all keys NaN.
        center_tile = tl.where(tl.abs(center_tile) < float("inf"), center_tile, 0.0)
        x_offsets = features.to(tl.int64)[None, :] * feature_stride
        x_tile = tl.load(x + x_offsets, row_mask & feature_mask[None, :], 0.0)
        x_tile -= center_tile[None, :]
        centroid_mask = feature_mask[:, None] & is_valid[None, :]
        centroid_tile = tl.load(centroids + features[:, None], centroid_mask, 0.0)
        centroid_tile -= center_tile[:, None]
        products = tl.dot(x_tile, centroid_tile, products, input_precision="tf32x3")
        squared_norms += tl.sum(centroid_tile * centroid_tile, 0)
    sort_keys = squared_norms[None, :] - 2 * products
    is_candidate = sort_keys < _MAX_SORT_KEY
    if keep_mask is not None:
        is_candidate &= (tl.load(keep_mask + block_indices, is_valid, 0) != 0)[None, :]
    sort_keys = tl.where(is_candidate, sort_keys, _MAX_SORT_KEY)
    return tl.where(is_valid[None, :], sort_keys, float("inf"))


@triton.jit
def compute_slot_distances(
    x: tl.tensor,
    row_mask: tl.tensor,
    feature_stride: tl.tensor,
    centroids: tl.tensor,
    slot_indices: tl.tensor,
    n_slots: tl.tensor,
    N_FEATURES: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_SLOTS: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
) -> tl.tensor:
    """Return the sums of squared differences to the centroids `slot_indices[:, :n_slots]`."""
    slots = tl.arange(0, BLOCK_SLOTS)[None, :]
    distances = tl.zeros((BLOCK_ROWS, BLOCK_SLOTS), tl.float32)
    for slot in range(n_slots):
        centroid_index = tl.sum(tl.where(slots == slot, slot_indices, 0), 1).to(tl.int64)[:, None]
        squared_distance = tl.zeros((BLOCK_ROWS,), tl.float32)
        for feature_start in range(0, N_FEATURES, BLOCK_FEATURES):
            columns = (feature_start + tl.arange(0, BLOCK_FEATURES)).to(tl.int64)[None, :]
            load_mask = row_mask & (columns < N_FEATURES)
            difference = tl.load(x + columns * feature_stride, load_mask, 0.0)
            difference -= tl.load(centroids + centroid_index * N_FEATURES + columns, load_mask, 0.0)
            squared_distance += tl.sum(difference * difference, 1)
        distances = tl.where(slots == slot, squared_distance[:, None], distances)
    return distances
