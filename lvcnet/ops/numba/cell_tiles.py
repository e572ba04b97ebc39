"""Copying of `LANES` rows of float64 cells into a tile, with one vector for each column."""

import numpy as np

from lvcnet.ops.features import FeatureArrays
from lvcnet.ops.numba.borrowing import jit_borrowing
from lvcnet.ops.numba.compiling import LANES, jit_inline
from lvcnet.ops.numba.matrix_simd import copy_cell_vector, prefetch, transpose_block
from lvcnet.ops.numba.search_kernels import Array, allocate_tile

# `transpose_block` copies a square of this many float64 values.
_BLOCK_SIZE = 4
_CELLS_PER_CACHE_LINE = 8


@jit_inline
def allocate_cell_tile(features: FeatureArrays) -> Array:
    """Allocate aligned float64 zeros of shape (source columns, LANES)."""
    n_columns = len(features.columns)
    return allocate_tile(2 * n_columns).reshape(n_columns, 2 * LANES).view(np.float64)


@jit_inline
def prefetch_next_tile(cells: Array, is_transposed: bool, start: int, column: int) -> None:
    """Prefetch one column's worth of the tile that follows the one at row `start`."""
    for lane in range(0, LANES, _CELLS_PER_CACHE_LINE):
        if is_transposed:
            prefetch(cells, column, start + LANES + lane)
        else:
            prefetch(cells, start + LANES, column * LANES + lane)


@jit_inline
def _copy_columns(cells: Array, start: int, columns: Array, cell_tile: Array) -> None:
    """Fill all lanes from (columns, rows) `cells`."""
    for i in range(len(columns)):
        copy_cell_vector(cells, columns[i], start, cell_tile, i)


@jit_inline
def _transpose_rows(cells: Array, start: int, columns: Array, cell_tile: Array) -> None:
    """Fill all lanes from (rows, columns) `cells`."""
    i = 0
    while i < len(columns):
        column, last = columns[i], i + _BLOCK_SIZE - 1
        if last < len(columns) and columns[last] - column == last - i:
            for lane in range(0, LANES, _BLOCK_SIZE):
                transpose_block(cells, start + lane, column, cell_tile, i, lane)
            i += _BLOCK_SIZE
        else:
            for lane in range(LANES):
                cell_tile[np.uint64(i), lane] = cells[np.uint64(start + lane), np.uint64(column)]
            i += 1


@jit_borrowing
def gather_cells(
    cells: Array, is_transposed: bool, start: int, n_lanes: int, columns: Array, cell_tile: Array
) -> bool:
    """Copy `columns` of `n_lanes` rows to `cell_tile`, and return whether it has an infinite cell.

    The other lanes keep the cells of the previous tile.
    """
    if n_lanes < LANES:
        for i, column in enumerate(columns):
            for row in range(start, start + n_lanes):
                cell_tile[i, row - start] = (
                    cells[column, row] if is_transposed else cells[row, column]
                )
    elif is_transposed:
        _copy_columns(cells, start, columns, cell_tile)
    else:
        _transpose_rows(cells, start, columns, cell_tile)
    infinite_count = 0
    for index in range(cell_tile.size):
        infinite_count += abs(cell_tile.flat[index]) == np.inf
    return infinite_count > 0
