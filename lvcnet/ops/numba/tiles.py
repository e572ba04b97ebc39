"""Allocation of tiles, and transposition between matrix rows and SIMD lanes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from lvcnet.ops.numba.compiling import LANES, jit_inline, jit_kernel
from lvcnet.ops.numba.simd import intrinsic, splat, store

Array = np.ndarray


@jit_inline
def allocate_uninitialized_tile(n_vectors: int) -> Array:
    """Allocate an array of shape (n_vectors, LANES), aligned to a 64-byte cache line."""
    buffer = np.empty(n_vectors * LANES + 16, np.float32)
    offset = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[offset : offset + n_vectors * LANES].reshape(n_vectors, LANES)


@jit_inline
def fill_tile(tile: Array, value: float) -> None:
    for index in range(len(tile)):
        store(tile, index, splat(value))


@jit_inline
def allocate_tile(n_vectors: int) -> Array:
    """Allocate zeros of shape (n_vectors, LANES), aligned to a 64-byte cache line."""
    tile = allocate_uninitialized_tile(n_vectors)
    fill_tile(tile, 0.0)
    return tile


def emit_row_pointer(
    context: Any, builder: Any, array_type: Any, value: Any, indices: list[Any], width: int
) -> Any:
    """Emit a pointer to `width` floats at `indices` of a matrix with contiguous rows."""
    array = context.make_array(array_type)(context, builder, value)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), width).as_pointer())


@intrinsic
def _transpose_block(_: Any, source: Any, rows: Any, column: Any, out: Any, out_column: Any) -> Any:
    """Write `source[rows, column : column + 4].T` to `out`, at (`column`, `out_column`).

    `rows` is a tuple of eight indices.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def emit_pointer(position: int, indices: list[Any], width: int) -> Any:
            array = signature.args[position], args[position]
            return emit_row_pointer(context, builder, *array, indices, width)

        def emit_shuffle(left: Any, right: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), 8)(order))

        loaded = [
            builder.load(emit_pointer(0, [row, args[2]], 4), align=4)
            for row in cgutils.unpack_tuple(builder, args[1])
        ]
        vectors = [emit_shuffle(loaded[i], loaded[i + 4], list(range(8))) for i in range(4)]
        # Two rounds of interleaving transpose the 4 x 4 matrix in each half of the vectors.
        for _ in range(2):
            vectors = [
                emit_shuffle(vectors[i], vectors[i + 2], order)
                for i in range(2)
                for order in ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])
            ]
        for i, vector in enumerate(vectors):
            out_row = builder.add(args[2], args[2].type(i))
            builder.store(vector, emit_pointer(3, [out_row, args[4]], 8), align=4)

    return types.void(source, rows, types.intp, out, types.intp), generate_code


@jit_kernel
def transpose_rows(source: Array, rows: Array, out: Array) -> None:
    """Write `source[rows].T` to the top left of `out`. The rows of both must be contiguous."""
    n_columns = source.shape[1]
    blocked_rows, blocked_columns = len(rows) // 8 * 8, n_columns // 4 * 4
    for i in range(0, blocked_rows, 8):
        block = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        block_rows = (*block, rows[i + 4], rows[i + 5], rows[i + 6], rows[i + 7])
        for column in range(0, blocked_columns, 4):
            _transpose_block(source, block_rows, column, out, i)
    for i in range(0 if blocked_columns < n_columns else blocked_rows, len(rows)):
        row = np.uint64(rows[i])
        for column in range(blocked_columns if i < blocked_rows else 0, n_columns):
            out[np.uint64(column), np.uint64(i)] = source[row, np.uint64(column)]
