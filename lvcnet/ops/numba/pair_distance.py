"""The squared distance between one row and one centroid, with SIMD across the features."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lvcnet.ops.numba.simd import intrinsic
from lvcnet.ops.numba.tiles import emit_row_pointer

# Features per step, which is also the minimum number of features.
PAIR_DISTANCE_WIDTH = 16


@intrinsic
def compute_pair_distance(_: Any, left: Any, left_row: Any, right: Any, right_row: Any) -> Any:
    """Return the sum of squared differences between `left[left_row]` and `right[right_row]`.

    An auto-vectorized loop would process the last features one at a time. Here, the last step
    overlaps the previous one, and masks the features that they share.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width, flags = PAIR_DISTANCE_WIDTH, ("contract",)
        vector_type = ir.VectorType(ir.FloatType(), width)
        order_type = ir.VectorType(ir.IntType(32), width)

        def emit_squares(feature: Any) -> Any:
            pointers = [
                emit_row_pointer(
                    context, builder, signature.args[i], args[i], [args[i + 1], feature], width
                )
                for i in (0, 2)
            ]
            difference = builder.fsub(*(builder.load(pointer, align=4) for pointer in pointers))
            return builder.fmul(difference, difference, flags=flags)

        shape = context.make_array(signature.args[0])(context, builder, args[0]).shape
        n_features = builder.extract_value(shape, 1)
        index_type = n_features.type
        last_start = builder.sub(n_features, index_type(width))
        overlap = builder.trunc(builder.neg(n_features), order_type.element)
        overlap = builder.and_(overlap, overlap.type(width - 1))
        overlap = builder.insert_element(order_type(0), overlap, overlap.type(0))
        overlap = builder.shuffle_vector(overlap, overlap, order_type(0))
        is_shared = builder.icmp_signed("<", order_type(list(range(width))), overlap)
        last_squares = builder.select(is_shared, vector_type(0), emit_squares(last_start))
        total = cgutils.alloca_once_value(builder, last_squares)
        steps = cgutils.for_range_slice(builder, index_type(0), last_start, index_type(width))
        with steps as (feature, _):
            builder.store(
                builder.fadd(builder.load(total), emit_squares(feature), flags=flags), total
            )
        sums = builder.load(total)
        while width := width // 2:
            half_type = ir.VectorType(order_type.element, width)
            orders = [half_type(list(range(start, start + width))) for start in (0, width)]
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, order) for order in orders))
        return builder.extract_element(sums, order_type.element(0))

    return types.float32(left, types.intp, right, types.intp), generate_code
