"""The Numba implementation of `Features.__call__`, on tiles of `LANES` rows."""

from typing import Any

import numpy as np

from lvcnet.ops.features import CLIP_LIMIT, FeatureArrays, FeatureTransform
from lvcnet.ops.numba.borrowing import jit_borrowing
from lvcnet.ops.numba.cell_tiles import allocate_cell_tile, gather_cells, prefetch_next_tile
from lvcnet.ops.numba.compiling import jit_inline, jit_kernel
from lvcnet.ops.numba.fast_math import fast_sin
from lvcnet.ops.numba.search_kernels import Array, allocate_tile
from lvcnet.ops.numba.simd import (
    LANES,
    clip,
    load,
    load_standardized,
    splat,
    store,
    where_equal,
)
from lvcnet.ops.numba.simd_rounding import multiply_unfused, square_root

# Scales a float64 difference, so that a nonzero one does not underflow to zero in float32.
_UNDERFLOW_GUARD_SCALE = 1e200


@jit_inline
def _interpolate_table(position: float, tables: Array, table_start: int, last_index: int) -> Any:
    position = 0.0 if position < 0 else last_index if position > last_index else position
    lower_index = int(position) if position == position else 0  # NaN has no integer value
    lower = tables[np.uint64(table_start + lower_index)]
    upper = tables[np.uint64(table_start + min(lower_index + 1, last_index))]
    return lower + np.float32(position - lower_index) * (upper - lower)


@jit_borrowing
def compute_feature_tile(
    cells: Array,
    is_transposed: bool,
    start: int,
    features: FeatureArrays,
    cell_tile: Array,
    feature_tile: Array,
) -> bool:
    """Encode up to `LANES` rows from index `start`, and return whether any cell is infinite.

    `cells` has shape (columns, rows) if `is_transposed`, and otherwise (rows, columns). Only the
    first `len(feature_tile)` features are computed.
    """
    transforms, columns, sources, centers, slopes, scales, offsets, table_sizes, tables = features
    n_lanes = min(LANES, cells.shape[int(is_transposed)] - start)
    has_infinite_cell = gather_cells(cells, is_transposed, start, n_lanes, columns, cell_tile)
    zero, one, table_start = splat(0.0), splat(1.0), 0
    for j in range(len(feature_tile)):
        transform, source = transforms[j], np.uint64(sources[j])
        center, slope = centers[j], slopes[j]
        prefetch_next_tile(cells, is_transposed, start, columns[source])
        if transform == FeatureTransform.SOFT_CLIP:
            u = clip(load_standardized(cell_tile, source, center, slope), -CLIP_LIMIT, CLIP_LIMIT)
            transformed = u / square_root(multiply_unfused(u, u) + one)
        elif transform == FeatureTransform.HARD_CLIP:
            transformed = clip(load_standardized(cell_tile, source, center, slope), -1.0, 1.0)
        elif transform == FeatureTransform.INDICATOR and center != np.floor(center):
            u = load_standardized(cell_tile, source, 0.0, 1.0)
            transformed = where_equal(u, splat(center), one, zero)
        elif transform == FeatureTransform.INDICATOR:
            u = load_standardized(cell_tile, source, center, _UNDERFLOW_GUARD_SCALE)
            transformed = where_equal(u, zero, one, zero)
        elif transform == FeatureTransform.MISSING:
            u = load_standardized(cell_tile, source, 0.0, 1.0)
            transformed = where_equal(u, u, zero, one)
        elif transform == FeatureTransform.SINE:
            for lane in range(n_lanes):
                feature_tile[j, lane] = fast_sin((cell_tile[source, lane] - center) * slope)
            transformed = load(feature_tile, j)
        else:
            last_index = table_sizes[j] - 1
            for lane in range(n_lanes):
                position = (cell_tile[source, lane] - center) * slope
                feature_tile[j, lane] = _interpolate_table(
                    position, tables, table_start, last_index
                )
            transformed, table_start = load(feature_tile, j), table_start + last_index + 1
        value = multiply_unfused(transformed, splat(scales[j])) - splat(offsets[j])
        store(feature_tile, j, where_equal(value, value, value, zero))  # NaN becomes 0
    return has_infinite_cell


@jit_kernel
def compute_features(
    cells: Array, is_transposed: bool, features: FeatureArrays, out: Array, row_offset: int
) -> bool:
    """Encode all `cells` into `out[:, row_offset:]`, and return whether any cell is infinite.

    `out` has shape (features, rows).
    """
    cell_tile, feature_tile = allocate_cell_tile(features), allocate_tile(len(out))
    n_rows, has_infinite_cell = cells.shape[int(is_transposed)], False
    for start in range(0, n_rows, LANES):
        has_infinite_cell |= compute_feature_tile(
            cells, is_transposed, start, features, cell_tile, feature_tile
        )
        for j in range(len(out)):
            for lane in range(min(LANES, n_rows - start)):
                out[j, np.uint64(row_offset + start + lane)] = feature_tile[j, lane]
    return has_infinite_cell
