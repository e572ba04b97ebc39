"""The fused GPU search. The running minima stay in registers, so there is no distance matrix.

Both kernels select centroids by `compute_sort_keys`, and then compute the selected distances as
sums of squared differences. Nothing synchronizes with the host, so a CUDA graph can capture them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lvcnet.ops.triton.distances import compute_slot_distances, compute_sort_keys

_BLOCK_ROWS = 64
_BLOCK_CENTROIDS = 64
_MAX_BLOCK_CLASSES = 32
# Triton 3.9 warns if this is unset, because its default changes in 3.10.
COMPILE_OPTIONS = {"enable_fp_fusion": True}
# Triton otherwise compiles again if the divisibility of a size or an address changes, as that of
# `keep_mask` can between the warm-up and the capture of a CUDA graph.
_UNSPECIALIZED = ["keep_mask", "n_rows", "n_centroids", "n_columns"]


@triton.jit(do_not_specialize=_UNSPECIALIZED)
def top_k_kernel(
    x: tl.tensor,
    centroids: tl.tensor,
    center: tl.tensor,
    keep_mask: tl.tensor | None,
    distances: tl.tensor,
    indices: tl.tensor,
    n_rows: tl.tensor,
    n_centroids: tl.tensor,
    n_columns: tl.tensor,
    row_stride: tl.tensor,
    feature_stride: tl.tensor,
    K: tl.constexpr,
    N_FEATURES: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CENTROIDS: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
    BLOCK_SLOTS: tl.constexpr,
) -> None:
    """Write the K nearest centroids of one block of rows to the first K output columns."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    row_mask = (rows < n_rows)[:, None]
    x += rows[:, None] * row_stride
    slots = tl.arange(0, BLOCK_SLOTS)[None, :]
    block_offsets = tl.arange(0, BLOCK_CENTROIDS)
    # Padding slots are -inf, so they are never the maximum and never replaced.
    initial_keys = tl.where(slots < K, float("inf"), -float("inf"))
    top_keys = initial_keys + tl.zeros((BLOCK_ROWS, BLOCK_SLOTS), tl.float32)
    top_indices = slots + tl.zeros((BLOCK_ROWS, BLOCK_SLOTS), tl.int32)

    for block_start in range(0, n_centroids, BLOCK_CENTROIDS):
        block_indices = block_start + block_offsets
        sort_keys = compute_sort_keys(
            x,
            row_mask,
            feature_stride,
            centroids,
            center,
            keep_mask,
            block_indices,
            n_centroids,
            N_FEATURES,
            BLOCK_ROWS,
            BLOCK_CENTROIDS,
            BLOCK_FEATURES,
        )
        for _ in range(K):
            min_key, min_offset = tl.min(sort_keys, 1, return_indices=True)
            max_key = tl.max(top_keys, 1)
            # Among equal keys, the highest centroid index is replaced.
            is_max = top_keys == max_key[:, None]
            is_max &= top_indices == tl.max(tl.where(is_max, top_indices, -1), 1)[:, None]
            replace_mask = is_max & (min_key < max_key)[:, None]
            top_keys = tl.where(replace_mask, min_key[:, None], top_keys)
            top_indices = tl.where(replace_mask, (block_start + min_offset)[:, None], top_indices)
            is_selected = block_offsets[None, :] == min_offset[:, None]
            sort_keys = tl.where(is_selected, float("inf"), sort_keys)

    slot_distances = compute_slot_distances(
        x,
        row_mask,
        feature_stride,
        centroids,
        top_indices,
        K,
        N_FEATURES,
        BLOCK_ROWS,
        BLOCK_SLOTS,
        BLOCK_FEATURES,
    )
    # Rank the slots by distance with NaN last, then by centroid index, and store them in order.
    values = tl.where(slot_distances == slot_distances, slot_distances, float("inf"))
    ranks = tl.zeros((BLOCK_ROWS, BLOCK_SLOTS), tl.int32)
    for slot in range(K):
        slot_value = tl.sum(tl.where(slots == slot, values, 0.0), 1)[:, None]
        slot_index = tl.sum(tl.where(slots == slot, top_indices, 0), 1)[:, None]
        wins_tie = (slot_value == values) & (slot_index < top_indices)
        ranks += ((slot_value < values) | wins_tie).to(tl.int32)
    output_offsets = rows[:, None] * n_columns + ranks
    tl.store(distances + output_offsets, slot_distances, row_mask & (slots < K))
    tl.store(indices + output_offsets, top_indices.to(tl.int64), row_mask & (slots < K))


@triton.jit(do_not_specialize=[*_UNSPECIALIZED, "labels", "n_classes"])
def per_class_kernel(
    x: tl.tensor,
    centroids: tl.tensor,
    center: tl.tensor,
    keep_mask: tl.tensor | None,
    distances: tl.tensor,
    indices: tl.tensor,
    n_rows: tl.tensor,
    n_centroids: tl.tensor,
    n_columns: tl.tensor,
    row_stride: tl.tensor,
    feature_stride: tl.tensor,
    labels: tl.tensor,
    n_classes: tl.tensor,
    N_FEATURES: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CENTROIDS: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
    BLOCK_SLOTS: tl.constexpr,
) -> None:
    """Write the nearest centroid of each class to the last `n_classes` output columns.

    A program handles one block of rows and BLOCK_SLOTS classes. `labels` may have any order, but
    sorted labels are fastest, because each block of centroids then spans few classes.
    """
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    row_mask = (rows < n_rows)[:, None]
    x += rows[:, None] * row_stride
    slots = tl.arange(0, BLOCK_SLOTS)[None, :]
    block_offsets = tl.arange(0, BLOCK_CENTROIDS)
    first_class = tl.program_id(1) * BLOCK_SLOTS
    n_slots = tl.minimum(n_classes - first_class, BLOCK_SLOTS)

    # Find the range of centroids that contains these classes.
    start, stop = n_centroids, n_centroids * 0
    for block_start in range(0, n_centroids, BLOCK_CENTROIDS):
        block_indices = block_start + block_offsets
        _, has_slot = _load_class_slots(labels, block_indices, n_centroids, first_class, n_slots)
        start = tl.minimum(start, tl.min(tl.where(has_slot, block_indices, n_centroids), 0))
        stop = tl.maximum(stop, tl.max(tl.where(has_slot, block_indices + 1, 0), 0))

    best_keys = tl.full((BLOCK_ROWS, BLOCK_SLOTS), float("inf"), tl.float32)
    best_indices = tl.zeros((BLOCK_ROWS, BLOCK_SLOTS), tl.int32) + (n_centroids - 1)
    for block_start in range(start, stop, BLOCK_CENTROIDS):
        block_indices = block_start + block_offsets
        sort_keys = compute_sort_keys(
            x,
            row_mask,
            feature_stride,
            centroids,
            center,
            keep_mask,
            block_indices,
            n_centroids,
            N_FEATURES,
            BLOCK_ROWS,
            BLOCK_CENTROIDS,
            BLOCK_FEATURES,
        )
        class_slots, has_slot = _load_class_slots(
            labels, block_indices, n_centroids, first_class, n_slots
        )
        min_slot = tl.min(tl.where(has_slot, class_slots, BLOCK_SLOTS), 0)
        max_slot = tl.max(tl.where(has_slot, class_slots, -1), 0)
        for slot in range(min_slot, max_slot + 1):
            class_keys = tl.where((class_slots == slot)[None, :], sort_keys, float("inf"))
            min_key, min_offset = tl.min(class_keys, 1, return_indices=True)
            replace_mask = (slots == slot) & (min_key[:, None] < best_keys)
            best_keys = tl.where(replace_mask, min_key[:, None], best_keys)
            best_indices = tl.where(replace_mask, (block_start + min_offset)[:, None], best_indices)

    slot_distances = compute_slot_distances(
        x,
        row_mask,
        feature_stride,
        centroids,
        best_indices,
        n_slots,
        N_FEATURES,
        BLOCK_ROWS,
        BLOCK_SLOTS,
        BLOCK_FEATURES,
    )
    output_offsets = rows[:, None] * n_columns + (n_columns - n_classes + first_class + slots)
    tl.store(distances + output_offsets, slot_distances, row_mask & (slots < n_slots))
    tl.store(indices + output_offsets, best_indices.to(tl.int64), row_mask & (slots < n_slots))


@triton.jit
def _load_class_slots(
    labels: tl.tensor,
    block_indices: tl.tensor,
    n_centroids: tl.tensor,
    first_class: tl.tensor,
    n_slots: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Return `labels[block_indices] - first_class`, and whether each is from 0 to `n_slots - 1`."""
    block_labels = tl.load(labels + block_indices, block_indices < n_centroids, -1)
    class_slots = block_labels.to(tl.int32) - first_class
    return class_slots, (class_slots >= 0) & (class_slots < n_slots)


def get_block_constants(n_features: int, n_slots: int) -> dict[str, int]:
    """Return the `tl.constexpr` arguments that both kernels have."""
    return {
        "N_FEATURES": n_features,
        "BLOCK_ROWS": _BLOCK_ROWS,
        "BLOCK_CENTROIDS": _BLOCK_CENTROIDS,
        "BLOCK_FEATURES": min(64, max(16, triton.next_power_of_2(n_features))),
        "BLOCK_SLOTS": max(2, triton.next_power_of_2(n_slots)),
    }


def launch_search(
    x: Tensor,
    centroids: Tensor,
    k: int,
    labels: Tensor | None,
    n_classes: int,
    keep_mask: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Run `ops.search_neighbors` for float32 and k <= 16, without gradients, for any strides."""
    n_rows, n_features = x.shape
    distances = x.new_empty(n_rows, k + n_classes)
    indices = torch.empty_like(distances, dtype=torch.long)
    if not n_rows:
        return distances, indices
    keep_mask = None if keep_mask is None else keep_mask.contiguous()
    tensors = x, centroids.contiguous(), centroids.mean(0), keep_mask, distances, indices
    arguments = *tensors, n_rows, len(centroids), k + n_classes, *x.stride()
    n_row_blocks = triton.cdiv(n_rows, _BLOCK_ROWS)
    with torch.cuda.device_of(x):
        if k:
            constants = get_block_constants(n_features, k)
            top_k_kernel[(n_row_blocks,)](*arguments, k, **constants, **COMPILE_OPTIONS)
        if labels is not None:
            constants = get_block_constants(n_features, min(n_classes, _MAX_BLOCK_CLASSES))
            grid = n_row_blocks, triton.cdiv(n_classes, constants["BLOCK_SLOTS"])
            per_class_kernel[grid](
                *arguments, labels.contiguous(), n_classes, **constants, **COMPILE_OPTIONS
            )
    return distances, indices
