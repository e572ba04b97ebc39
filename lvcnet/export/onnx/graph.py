"""A builder that appends operators to an ONNX graph."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

type Value = str  # the name of a tensor in the graph
type Operand = Value | np.ndarray | np.generic
type Reduction = Literal["Sum", "Min", "Max"]


class GraphOutputs(NamedTuple):
    class_indices: Value
    probabilities: Value  # float64
    accepted: Value


class GraphBuilder:
    """Collects the nodes and initializers of a graph. NumPy operands become initializers."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple[Any, ...], TensorProto] = {}  # deduplicated by content
        self._node_ids = count()

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """Append a node with one output, and return that output."""
        return self.add_node(operator, 1, *operands, **attributes)[0]

    def add_node(
        self, operator: str, output_count: int, *operands: Operand, **attributes: Any
    ) -> list[Value]:
        """Append a node, and return its `output_count` outputs."""
        node_id = next(self._node_ids)
        outputs = [f"{operator}_{node_id}_{index}" for index in range(output_count)]
        inputs = list(map(self._resolve_operand, operands))
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def add_output(self, name: str, value: Value) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def add_assertion(self, is_invalid: Value, message: str, value: Value) -> Value:
        """Return the float64 `value`, and make inference fail if any of `is_invalid` is true.

        ONNX has no operator that raises an error. An out-of-bounds index does raise one, and the
        runtime's error quotes the node name, which holds `message`.
        """
        indices = self.cast_to(is_invalid, np.int64)
        zeros = self("Gather", np.zeros(1), indices, name=f"lvcnet: {message}")
        return self("Add", value, zeros)

    def add_lazy_where(self, mask: Value, build: Callable[[], Value], default: Value) -> Value:
        """Return `where(mask, build(), default)`. An all-false `mask` skips `build`'s nodes."""

        def build_branch(build_output: Callable[[], Value]) -> GraphProto:
            outer_nodes, self.nodes = self.nodes, []
            output = helper.make_empty_tensor_value_info(build_output())
            nodes, self.nodes = self.nodes, outer_nodes
            return helper.make_graph(nodes, output.name, [], [output])

        true_count = self("ReduceSum", self.cast_to(mask, np.int64), keepdims=0)
        return self(
            "If",
            self.cast_to(true_count, bool),
            then_branch=build_branch(lambda: self("Where", mask, build(), default)),
            else_branch=build_branch(lambda: self("Identity", default)),
        )

    def cast_to(self, value: Value, dtype: DTypeLike) -> Value:
        return self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def gather_columns(self, matrix: Value, indices: ArrayLike) -> Value:
        return self("Gather", matrix, np.asarray(indices, np.int64), axis=1)

    def reduce_axis(
        self, reduction: Reduction, value: Value, axis: int = 1, *, keepdims: bool = False
    ) -> Value:
        return self(f"Reduce{reduction}", value, np.array([axis], np.int64), keepdims=int(keepdims))

    def logical_or(self, masks: Iterable[Value]) -> Value:
        return reduce(partial(self, "Or"), masks)

    def exceeds_count(self, mask: Value, max_count: int) -> Value:
        """Return whether each row of `mask` has more than `max_count` true entries."""
        counts = self.reduce_axis("Sum", self.cast_to(mask, np.float32))
        return self("Greater", counts, np.float32(max_count))

    def apply_linear(self, x: Value, weight: np.ndarray, bias: np.ndarray) -> Value:
        return self("Add", self("MatMul", x, weight.T), bias)

    def _resolve_operand(self, operand: Operand) -> Value:
        """Return the tensor name of `operand`, registering it first if it is a new constant."""
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        content = repr(array.tolist()) if array.dtype == object else array.tobytes()
        if (key := (array.dtype, array.shape, content)) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant_{len(self.constants)}")
        return self.constants[key].name
