"""A SIMD vector type for Numba, with one float32 lane for each of `LANES` rows.

Numba auto-vectorizes simple loops, but does not keep a block of accumulators in registers. Explicit
LLVM vectors stay in registers, and LLVM lowers them to the processor's instruction set.

A tile is a contiguous array of shape (vectors, LANES), float32 unless stated otherwise.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from lvcnet.ops.numba.compiling import LANES, jit_inline

# Callers omit an intrinsic's first parameter, the typing context, which mypy cannot infer.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic

_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SIMDVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT32_VECTOR)


_vector = _VectorType()


def _emit_vector_pointer(
    context: Any, builder: Any, signature: Any, args: Any, vector_type: Any = _FLOAT32_VECTOR
) -> Any:
    """Emit a pointer to vector `args[1]` of the tile `args[0]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, vector_type.as_pointer()), [args[1]])


@intrinsic
def load(_: Any, tile: Any, index: Any) -> Any:
    """Return `tile[index]` as a vector."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, args), align=4)

    return _vector(tile, types.intp), generate_code


@intrinsic
def load_at(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return `matrix[row, column : column + LANES]` of a C-contiguous matrix as a vector."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_element_pointer(context, builder, signature, args), align=4)

    return _vector(matrix, types.intp, types.intp), generate_code


@intrinsic
def store_at(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Assign the vector `value` to `matrix[row, column : column + LANES]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _emit_element_pointer(context, builder, signature, args), align=4)

    return types.void(matrix, types.intp, types.intp, _vector), generate_code


def _emit_element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, args[1:3])
    return builder.bitcast(pointer, _FLOAT32_VECTOR.as_pointer())


@intrinsic
def store(_: Any, tile: Any, index: Any, value: Any) -> Any:
    """Assign the vector `value` to `tile[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_vector_pointer(context, builder, signature, args), align=4)

    return types.void(tile, types.intp, _vector), generate_code


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    zeros = ir.VectorType(scalar.type, LANES)(None)
    vector = builder.insert_element(zeros, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Broadcast the scalar `value` to all lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_broadcast(builder, args[0])

    return _vector(types.float32), generate_code


@intrinsic
def load_standardized(_: Any, tile: Any, index: Any, center: Any, slope: Any) -> Any:
    """Return `(tile[index] - center) * slope` for a float64 tile, rounded to float32 at the end."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_vector_pointer(context, builder, signature, args, _FLOAT64_VECTOR)
        centered = builder.fsub(builder.load(pointer, align=8), _emit_broadcast(builder, args[2]))
        scaled = builder.fmul(centered, _emit_broadcast(builder, args[3]))
        return builder.fptrunc(scaled, _FLOAT32_VECTOR)

    return _vector(tile, types.intp, types.float64, types.float64), generate_code


@intrinsic
def divide_by_sqrt(_: Any, numerator: Any, radicand: Any) -> Any:
    """Return `numerator / sqrt(radicand)`, which may be inexact in the last digit."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # These flags allow a reciprocal square root estimate with a refinement step.
        flags = ("afn", "arcp", "contract", "reassoc")
        sqrt_type = ir.FunctionType(_FLOAT32_VECTOR, [_FLOAT32_VECTOR])
        sqrt = cgutils.get_or_insert_function(builder.module, sqrt_type, f"llvm.sqrt.v{LANES}f32")
        return builder.fdiv(args[0], builder.call(sqrt, [args[1]], fastmath=flags), flags=flags)

    return _vector(_vector, _vector), generate_code


def _make_select_intrinsic(comparison: str) -> Callable[..., Any]:
    @intrinsic
    def select_lanes(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *args[:2]), *args[2:])

        return _vector(_vector, _vector, _vector, _vector), generate_code

    return select_lanes


# `where_less(left, right, a, b)` is `np.where(left < right, a, b)`, and likewise for `==`.
where_less = _make_select_intrinsic("<")
where_equal = _make_select_intrinsic("==")


@jit_inline
def maximum(left: Any, right: Any) -> Any:
    return where_less(left, right, right, left)


@jit_inline
def minimum(left: Any, right: Any) -> Any:
    return where_less(right, left, right, left)


@jit_inline
def clip(value: Any, low: float, high: float) -> Any:
    """Clip every lane to [low, high], propagating NaN."""
    return maximum(minimum(value, splat(high)), splat(low))


@intrinsic
def any_less(_: Any, left: Any, right: Any) -> Any:
    """Return whether `left < right` in any lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_vector, _vector), generate_code


def _overload_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    """Implement `python_operator` for two vectors as the LLVM `instruction`."""

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            # The "contract" flag allows fused multiply-add instructions.
            return getattr(builder, instruction)(*args, flags=("contract",))

        return _vector(_vector, _vector), generate_code

    @overload(python_operator)
    def get_implementation(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if left == right == _vector:
            return lambda left, right: apply_instruction(left, right)
        return None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


@intrinsic
def store_unmasked(_: Any, tile: Any, index: Any, value: Any) -> Any:
    """Like `store`, for a `value` that may keep some lanes of `tile[index]`.

    LLVM compiles such a `store` to `vmaskmovps`, which is about ten times slower than a blend on
    AMD processors. An arithmetic fence, which emits no instruction, prevents that.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        fence_type = ir.FunctionType(_FLOAT32_VECTOR, [_FLOAT32_VECTOR])
        name = f"llvm.arithmetic.fence.v{LANES}f32"
        fence = cgutils.get_or_insert_function(builder.module, fence_type, name)
        pointer = _emit_vector_pointer(context, builder, signature, args)
        builder.store(builder.call(fence, [args[2]]), pointer, align=4)

    return types.void(tile, types.intp, _vector), generate_code


@intrinsic
def get_less_mask(_: Any, left: Any, right: Any) -> Any:
    """Return a uint64 whose bit `i` is set if `left < right` in lane `i`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(_vector, _vector), generate_code


# The integer operations below reinterpret the 32 bits of a lane as two int16 or as one int32.
_INT16_PAIR_VECTOR = ir.VectorType(ir.IntType(16), 2 * LANES)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANES)


@intrinsic
def round_to_int16_pairs(_: Any, first: Any, second: Any) -> Any:
    """Round two float32 vectors in the int16 range, and pack them into one vector of pairs."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Adding 1.5 * 2^23 leaves the rounded value in the low bits. Unlike a conversion
        # instruction, this is defined for NaN.
        offset = _FLOAT32_VECTOR(1.5 * 2**23)
        low, high = (builder.bitcast(builder.fadd(arg, offset), _INT32_VECTOR) for arg in args)
        low, high = builder.and_(low, _INT32_VECTOR(0xFFFF)), builder.shl(high, _INT32_VECTOR(16))
        return builder.bitcast(builder.or_(low, high), _FLOAT32_VECTOR)

    return _vector(_vector, _vector), generate_code


@intrinsic
def add_int16_pairs(_: Any, left: Any, right: Any) -> Any:
    """Return the elementwise sum of two vectors of int16 pairs."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = builder.add(*(builder.bitcast(arg, _INT16_PAIR_VECTOR) for arg in args))
        return builder.bitcast(total, _FLOAT32_VECTOR)

    return _vector(_vector, _vector), generate_code


@intrinsic
def add_int16_products(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Return the int32 `total` plus each lane's dot product of the int16 pairs `left`, `right`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # On x86, LLVM lowers this pattern to `vpmaddwd`.
        wide_type = ir.VectorType(ir.IntType(32), 2 * LANES)
        products = builder.mul(
            *(builder.sext(builder.bitcast(arg, _INT16_PAIR_VECTOR), wide_type) for arg in args[1:])
        )
        even, odd = (
            builder.shuffle_vector(products, products, _INT32_VECTOR(list(range(i, 2 * LANES, 2))))
            for i in (0, 1)
        )
        result = builder.add(builder.bitcast(args[0], _INT32_VECTOR), builder.add(even, odd))
        return builder.bitcast(result, _FLOAT32_VECTOR)

    return _vector(_vector, _vector, _vector), generate_code


@intrinsic
def negate_int32(_: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = builder.sub(_INT32_VECTOR(0), builder.bitcast(args[0], _INT32_VECTOR))
        return builder.bitcast(total, _FLOAT32_VECTOR)

    return _vector(_vector), generate_code


@intrinsic
def convert_int32_to_float(_: Any, value: Any) -> Any:
    """Convert a vector of int32 to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _INT32_VECTOR), _FLOAT32_VECTOR)

    return _vector(_vector), generate_code
