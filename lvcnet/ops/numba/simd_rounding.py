"""Operations on the vectors of `simd.py` whose rounding is the same on every processor."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from lvcnet.ops.numba.compiling import LANES
from lvcnet.ops.numba.simd import intrinsic


@intrinsic
def multiply_unfused(_: Any, left: Any, right: Any) -> Any:
    """Return `left * right`, rounded even if it is then added: `*` allows a fused multiply-add."""
    return left(left, right), lambda _, builder, __, args: builder.fmul(*args)


@intrinsic
def square_root(_: Any, value: Any) -> Any:
    """Return the correctly rounded square root."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sqrt_type = ir.FunctionType(args[0].type, [args[0].type])
        sqrt = cgutils.get_or_insert_function(builder.module, sqrt_type, f"llvm.sqrt.v{LANES}f32")
        return builder.call(sqrt, args)

    return value(value), generate_code


@intrinsic
def truncate_to_int32(_: Any, value: Any) -> Any:
    """Return a vector with the bits of `value.astype(int32)`, to `store` in an int32 tile."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = builder.fptosi(args[0], ir.VectorType(ir.IntType(32), LANES))
        return builder.bitcast(integers, args[0].type)

    return value(value), generate_code
