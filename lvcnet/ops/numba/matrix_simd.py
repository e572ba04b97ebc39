"""SIMD intrinsics that address a C-contiguous matrix by row and column, without bounds checks.

`simd.py` vectorizes across data rows. A table lookup selects a different table row for each data
row, so it is vectorized across perceptrons instead, in *chunks* of `CHUNK_WIDTH` float32 values.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from lvcnet.ops.numba.compiling import LANES
from lvcnet.ops.numba.simd import intrinsic

CHUNK_WIDTH = 32

_CHUNK = ir.VectorType(ir.FloatType(), CHUNK_WIDTH)


class _ChunkType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="TableChunk")


@register_model(_ChunkType)
class _ChunkModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _CHUNK)


_chunk = _ChunkType()


def _emit_pointer(
    context: Any, builder: Any, matrix_type: Any, matrix: Any, row: Any, column: Any, vector: Any
) -> Any:
    """Emit a pointer to the `vector` that starts at `matrix[row, column]`."""
    array = context.make_array(matrix_type)(context, builder, matrix)
    row_start = builder.mul(row, builder.extract_value(array.shape, 1))
    element = builder.gep(builder.gep(array.data, [column]), [row_start])
    return builder.bitcast(element, vector.as_pointer())


def _emit_shuffle(builder: Any, pair: tuple[Any, Any], indices: list[int]) -> Any:
    return builder.shuffle_vector(*pair, ir.VectorType(ir.IntType(32), len(indices))(indices))


@intrinsic
def make_zero_chunk(_: Any) -> Any:
    return _chunk(), lambda *_: _CHUNK(None)


@intrinsic
def load_chunk(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return `matrix[row, column : column + CHUNK_WIDTH]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, matrix, args[0], args[1], args[2], _CHUNK)
        return builder.load(pointer, align=4)

    return _chunk(matrix, types.intp, types.intp), generate_code


@intrinsic
def store_chunk(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Assign `value` to `matrix[row, column : column + CHUNK_WIDTH]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _emit_pointer(context, builder, matrix, args[0], args[1], args[2], _CHUNK)
        builder.store(args[3], pointer, align=4)

    return types.void(matrix, types.intp, types.intp, _chunk), generate_code


@intrinsic
def add_chunks(_: Any, left: Any, right: Any) -> Any:
    return _chunk(_chunk, _chunk), lambda _, builder, __, args: builder.fadd(*args)


@intrinsic
def add_scaled_chunk(_: Any, total: Any, chunk: Any, factor: Any) -> Any:
    """Return `total + factor * chunk` for a scalar `factor`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first_lane = builder.insert_element(_CHUNK(None), args[2], ir.IntType(32)(0))
        factors = _emit_shuffle(builder, (first_lane, first_lane), [0] * CHUNK_WIDTH)
        product = builder.fmul(factors, args[1], flags=("contract",))
        return builder.fadd(args[0], product, flags=("contract",))

    return _chunk(_chunk, _chunk, types.float32), generate_code


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start loading `matrix[row, column]` into the cache. The indices may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _emit_pointer(context, builder, matrix, args[0], args[1], args[2], ir.IntType(8))
        options = [ir.IntType(32)(option) for option in (0, 2, 1)]  # read, level 2, data
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, *[ir.IntType(32)] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *options])

    return types.void(matrix, types.intp, types.intp), generate_code


@intrinsic
def copy_cell_vector(_: Any, source: Any, row: Any, column: Any, tile: Any, index: Any) -> Any:
    """Assign the float64 `source[row, column : column + LANES]` to `tile[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, zero = ir.VectorType(ir.DoubleType(), LANES), args[4].type(0)
        pointer = _emit_pointer(context, builder, source, args[0], args[1], args[2], vector)
        destination = _emit_pointer(context, builder, tile, args[3], args[4], zero, vector)
        builder.store(builder.load(pointer, align=8), destination, align=8)

    return types.void(source, types.intp, types.intp, tile, types.intp), generate_code


def _emit_transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose 8 x 8 or 4 x 4 values, by shuffles that are one x86 instruction each."""
    if len(vectors) == 8:
        order = [0, 2, 1, 3, 4, 6, 5, 7]
        stages = [
            (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
            (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
            (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
        ]
    else:
        order, stages = [0, 1, 2, 3], [(1, [0, 4, 2, 6], 1), (2, [0, 1, 4, 5], 2)]
    for distance, low_indices, high_shift in stages:
        high_indices = [index + high_shift for index in low_indices]
        for first in (index for index in range(len(vectors)) if not index & distance):
            pair = vectors[first], vectors[first + distance]
            vectors[first] = _emit_shuffle(builder, pair, low_indices)
            vectors[first + distance] = _emit_shuffle(builder, pair, high_indices)
    return [vectors[index] for index in order]


@intrinsic
def transpose_block(
    _: Any, source: Any, row: Any, column: Any, out: Any, out_row: Any, out_column: Any
) -> Any:
    """Copy a square at `source[row, column]` to `out[out_row, out_column]`, transposed.

    The square is 8 x 8 for float32, and 4 x 4 for float64.
    """
    size = 256 // source.dtype.bitwidth

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_data_type(source.dtype), size)

        def emit_row_pointers(matrix_type: Any, matrix: Any, top: Any, left: Any) -> list[Any]:
            rows = [builder.add(top, top.type(offset)) for offset in range(size)]
            return [
                _emit_pointer(context, builder, matrix_type, matrix, i, left, vector) for i in rows
            ]

        vectors = [
            builder.load(pointer, align=4) for pointer in emit_row_pointers(source, *args[:3])
        ]
        for value, pointer in zip(
            _emit_transpose(builder, vectors), emit_row_pointers(out, *args[3:]), strict=True
        ):
            builder.store(value, pointer, align=4)

    return types.void(source, types.intp, types.intp, out, types.intp, types.intp), generate_code
