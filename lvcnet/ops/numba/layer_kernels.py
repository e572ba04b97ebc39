"""The Numba kernels that apply a `FoldedLayer`. A row's outputs do not depend on the other rows."""

from typing import NamedTuple

import numpy as np

from lvcnet.ops.numba.borrowing import jit_borrowing
from lvcnet.ops.numba.compiling import LANES, jit_inline, jit_kernel
from lvcnet.ops.numba.fast_math import fast_tanh
from lvcnet.ops.numba.folded_layer import FoldedLayer
from lvcnet.ops.numba.linear_kernels import apply_linear
from lvcnet.ops.numba.matrix_simd import (
    CHUNK_WIDTH,
    add_chunks,
    add_scaled_chunk,
    load_chunk,
    make_zero_chunk,
    store_chunk,
    transpose_block,
)
from lvcnet.ops.numba.ramp_kernels import allocate_table, locate_bins
from lvcnet.ops.numba.search_kernels import Array, allocate_tile
from lvcnet.ops.numba.simd import load, store
from lvcnet.ops.numba.simd_rounding import truncate_to_int32

# `transpose_block` copies a square of this many float32 values.
_TRANSPOSE_SIZE = 8


class LookupWorkspace(NamedTuple):
    """Scratch buffers for the table lookups of one tile of rows."""

    ramp_rows: Array  # (ramp features, LANES) int32 rows of the ramp table
    fractions: Array  # (ramp features, LANES)
    indicator_rows: Array  # (coded columns, LANES) int32 rows of the indicator table
    sums: Array  # (LANES, padded perceptrons) the sum of each row's lookups
    sum_tile: Array  # the transpose of `sums`


@jit_inline
def allocate_lookup_workspace(layer: FoldedLayer) -> LookupWorkspace:
    sums = allocate_table(LANES, len(layer.weight))
    return LookupWorkspace(
        allocate_tile(len(layer.ramp_features)).view(np.int32),
        allocate_tile(len(layer.ramp_features)),
        allocate_tile(len(layer.coded_columns)).view(np.int32),
        sums,
        allocate_tile(sums.shape[1]),
    )


@jit_borrowing
def locate_codes(cell_tile: Array, n_lanes: int, layer: FoldedLayer, indicator_rows: Array) -> None:
    """Write the row of `indicator_table` that each cell of the coded columns selects."""
    code_offsets, code_rows = layer.code_offsets, layer.code_rows
    for i in range(len(layer.coded_columns)):
        column, offset = np.uint64(layer.coded_columns[i]), code_offsets[i]
        max_code = np.float64(code_offsets[i + 1] - offset - 1)
        for lane in range(n_lanes):
            cell = cell_tile[column, lane]
            clipped = cell if cell > 0 else 0.0  # also for NaN
            code = np.int32(clipped if clipped < max_code else max_code)
            indicator_rows[i, lane] = code_rows[np.uint64(offset + code)] * (code == cell)


@jit_borrowing
def _sum_lookups(layer: FoldedLayer, workspace: LookupWorkspace, n_lanes: int) -> None:
    """Write the sum of each row's table lookups to `workspace.sum_tile`."""
    ramp_rows, fractions, indicator_rows, sums, sum_tile = workspace
    ramp_table, indicator_table = layer.ramp_table, layer.indicator_table
    for start in range(0, sums.shape[1], CHUNK_WIDTH):
        for lane in range(n_lanes):
            # The two ends of the interpolations are summed apart, to shorten the dependency chain.
            total = upper_total = make_zero_chunk()
            for i in range(len(ramp_rows)):
                row, fraction = ramp_rows[i, lane], fractions[i, lane]
                lower = load_chunk(ramp_table, row, start)
                upper = load_chunk(ramp_table, row + 1, start)
                total = add_scaled_chunk(total, lower, np.float32(1) - fraction)
                upper_total = add_scaled_chunk(upper_total, upper, fraction)
            for i in range(len(indicator_rows)):
                chunk = load_chunk(indicator_table, indicator_rows[i, lane], start)
                total = add_chunks(total, chunk)
            store_chunk(sums, lane, start, add_chunks(total, upper_total))
    for lane in range(0, n_lanes, _TRANSPOSE_SIZE):
        for unit in range(0, len(layer.weight), _TRANSPOSE_SIZE):
            transpose_block(sums, lane, unit, sum_tile, unit, lane)


@jit_borrowing
def apply_folded_layer(
    inputs: Array,
    n_lanes: int,
    layer: FoldedLayer,
    tanh: bool,
    workspace: LookupWorkspace,
    outputs: Array,
) -> None:
    """Write the perceptrons' outputs for the feature tile `inputs` to `outputs`.

    If `layer` has coded columns, `locate_codes` must have filled `workspace.indicator_rows`.
    """
    ramp_rows, fractions, indicator_rows, _, sum_tile = workspace
    apply_linear(inputs, layer.weight, layer.bias, outputs)
    for i in range(len(ramp_rows)):
        feature = layer.ramp_features[i]
        rows, fraction = locate_bins(load(inputs, feature), feature, layer.bin_offsets, layer.edges)
        store(ramp_rows, i, truncate_to_int32(rows))
        store(fractions, i, fraction)
    if len(ramp_rows) or len(indicator_rows):
        _sum_lookups(layer, workspace, n_lanes)
    for unit in range(len(layer.weight)):
        total = load(outputs, unit) + load(sum_tile, unit)
        store(outputs, unit, fast_tanh(total) if tanh else total)


@jit_kernel
def apply_to_rows(
    x: Array, start_row: int, stop_row: int, layer: FoldedLayer, tanh: bool, out: Array
) -> None:
    """Write the outputs of a `layer` without coded columns to `out`, of shape (perceptrons, rows).

    `x` has shape (features, rows).
    """
    inputs, outputs = allocate_tile(len(x)), allocate_tile(len(out))
    workspace = allocate_lookup_workspace(layer)
    for start in range(start_row, stop_row, LANES):
        n_lanes, first_row = min(LANES, stop_row - start), np.uint64(start)
        for feature in range(len(x)):
            for lane in range(n_lanes):
                inputs[feature, lane] = x[feature, first_row + np.uint64(lane)]
        apply_folded_layer(inputs, n_lanes, layer, tanh, workspace, outputs)
        for unit in range(len(out)):
            for lane in range(n_lanes):
                out[unit, first_row + np.uint64(lane)] = outputs[unit, lane]
