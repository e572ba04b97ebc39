"""The ONNX subgraphs that convert features to logits, one for each `HeadSpec` type."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from lvcnet.export.onnx.graph import GraphBuilder, Operand, Reduction, Value
from lvcnet.ops.head_spec import (
    MAX_SQUARED_DISTANCE,
    MIN_SQUARED_DISTANCE,
    CentroidHead,
    ExpertsHead,
    HeadSpec,
    MLPHead,
    RegionHead,
    RuleHead,
)


class HeadOutput(NamedTuple):
    logits: Value  # float32
    nearest_distance: Value | None = None  # None if the head has no centroids or regions


def build_head(graph: GraphBuilder, x: Value, head: HeadSpec, n_classes: int) -> HeadOutput:
    """Append the nodes that apply `head` to the features `x`."""
    return HEAD_BUILDERS[type(head)](graph, x, head, n_classes)


def build_occupancy_mask(graph: GraphBuilder, x: Value, head: RegionHead) -> Value:
    """Return whether each row's region key is in `head.occupied`, with shape (rows,)."""
    is_above = graph("Greater", _compute_signed_distances(graph, x, head), float32(0))
    plane_keys = np.pad(head.plane_keys, (0, 1)).view(np.uint64)[:, None]
    region_keys = graph("MatMul", graph.cast_to(is_above, np.uint64), plane_keys)
    region_keys = graph.cast_to(region_keys, np.int64)
    table = {"keys_int64s": head.occupied.tolist(), "values_int64s": [1] * len(head.occupied)}
    flags = graph("LabelEncoder", region_keys, domain="ai.onnx.ml", **table)
    return graph("Equal", graph.gather_columns(flags, 0), np.int64(1))


def reduce_by_class(
    graph: GraphBuilder,
    reduction: Reduction,
    values: Value,
    labels: np.ndarray,
    n_classes: int,
    fill_value: Operand,
) -> Value:
    """Take the minimum or maximum over each class's columns. An empty class gets `fill_value`."""
    class_sizes = np.bincount(labels, minlength=n_classes)
    # Repeating a class's columns pads it to the largest class without changing the result.
    column_indices = [
        np.resize(np.flatnonzero(labels == label), class_sizes.max()) for label in range(n_classes)
    ]
    reduced = graph.reduce_axis(reduction, graph.gather_columns(values, column_indices), 2)
    return reduced if class_sizes.all() else graph("Where", class_sizes > 0, reduced, fill_value)


def _append_ramps(graph: GraphBuilder, x: Value, head: CentroidHead) -> Value:
    """Return the equivalent of `Ramps.__call__`."""
    if not len(head.ramp_sources):
        return x
    lower, upper = head.ramp_edges.T
    offsets = graph("Sub", graph.gather_columns(x, head.ramp_sources), lower)
    fractions = graph("Clip", graph("Div", offsets, upper - lower), float32(0), float32(1))
    ramps = graph("Sub", fractions, (-lower / (upper - lower)).clip(0, 1))
    return graph("Concat", x, ramps, axis=1)


def _embed_rows(graph: GraphBuilder, x: Value, head: CentroidHead) -> Value:
    """Map the features `x` to the space of the centroids."""
    if not len(head.weight):
        return x
    z = graph.apply_linear(_append_ramps(graph, x, head), head.weight, head.bias)
    z = graph("Tanh", z) if head.tanh else z
    return graph("Concat", z, x, axis=1) if head.centroids.shape[1] > len(head.weight) else z


def _compute_squared_distances(graph: GraphBuilder, z: Value, centroids: np.ndarray) -> Value:
    # |z|^2 + |c|^2 - 2 z.c is prone to cancellation, so float64 is needed for a float32 result.
    z = graph.cast_to(z, float)
    centroids_transposed = graph.cast_to(graph("Identity", centroids.T), float)
    squared_norms = graph.reduce_axis("Sum", graph("Mul", z, z), keepdims=True)
    squared_norms = graph("Add", squared_norms, np.square(centroids, dtype=float).sum(1))
    cross_terms = graph("Mul", graph("MatMul", z, centroids_transposed), np.float64(2))
    distances = graph.cast_to(graph("Sub", squared_norms, cross_terms), float32)
    return graph("Max", distances, float32(MIN_SQUARED_DISTANCE))


def _build_centroid_head(
    graph: GraphBuilder, x: Value, head: CentroidHead, n_classes: int
) -> HeadOutput:
    distances = _compute_squared_distances(graph, _embed_rows(graph, x, head), head.centroids)
    class_distances = reduce_by_class(
        graph, "Min", distances, head.labels, n_classes, float32(MAX_SQUARED_DISTANCE)
    )
    if head.k == 1:
        scores = graph("Neg", graph("Log", class_distances))
    else:
        neighbor_distances, neighbor_indices = graph.add_node(
            "TopK", 2, distances, np.array([head.k]), largest=0
        )
        neighbor_labels = graph("Gather", head.labels, neighbor_indices)
        one_hot = graph("Gather", np.eye(n_classes, dtype=float32), neighbor_labels)
        vote_counts = graph.reduce_axis("Sum", one_hot)
        # A class with votes is scored by its farthest neighbor, any other by its nearest centroid.
        neighbor_distances = graph("Unsqueeze", neighbor_distances, np.array([2]))
        max_distances = graph.reduce_axis("Max", graph("Mul", one_hot, neighbor_distances))
        has_votes = graph("Greater", vote_counts, float32(0))
        class_distances = graph("Where", has_votes, max_distances, class_distances)
        log_votes = graph("Log", graph("Max", vote_counts, float32(1)))
        vote_scores = graph("Mul", log_votes, float32(2 / head.centroids.shape[1]))
        scores = graph("Sub", vote_scores, graph("Log", class_distances))
    nearest_distance = graph("Exp", graph("Mul", graph.reduce_axis("Max", scores), float32(-0.5)))
    return HeadOutput(graph("Mul", scores, float32(head.scale)), nearest_distance)


def _compute_signed_distances(graph: GraphBuilder, x: Value, head: RegionHead | RuleHead) -> Value:
    """Return the distance to each hyperplane, and a zero column because a head may have none."""
    return graph.apply_linear(x, np.pad(head.weight, [(0, 1), (0, 0)]), np.pad(head.bias, (0, 1)))


def _multiply_by_codes(graph: GraphBuilder, values: Value, codes: np.ndarray) -> Value:
    """Return `values @ codes.T`, where `values` includes the padding column."""
    padded_codes = np.pad(codes.T, [(0, 1), (0, 0)]).astype(np.int8)
    return graph("MatMul", values, graph.cast_to(graph("Identity", padded_codes), float32))


def _build_region_head(
    graph: GraphBuilder, x: Value, head: RegionHead, n_classes: int
) -> HeadOutput:
    distances = _compute_signed_distances(graph, x, head)
    total_distance = graph.reduce_axis("Sum", graph("Abs", distances), keepdims=True)
    scores = _multiply_by_codes(graph, distances, head.codes)
    empty_class_score = graph("Sub", float32(-2), total_distance)
    class_scores = reduce_by_class(graph, "Max", scores, head.labels, n_classes, empty_class_score)
    logits = graph("Mul", graph("Sub", class_scores, total_distance), float32(0.5))
    return HeadOutput(logits, graph("Neg", graph.reduce_axis("Max", logits)))


def _build_rule_head(graph: GraphBuilder, x: Value, head: RuleHead, _: int) -> HeadOutput:
    is_above = graph("Greater", _compute_signed_distances(graph, x, head), float32(0))
    signs = graph("Where", is_above, float32(1), float32(-1))
    scores = graph("Sub", _multiply_by_codes(graph, signs, head.codes), np.abs(head.codes).sum(1))
    return HeadOutput(graph("Gather", head.logits, graph("ArgMax", scores, axis=1, keepdims=0)))


def _expand_binary_output(graph: GraphBuilder, outputs: Value, n_classes: int) -> Value:
    """Convert the single output o of a two-class network to the logits (-o, o)."""
    return graph("Mul", outputs, np.array([-1, 1], float32)) if n_classes == 2 else outputs


def _build_mlp_head(graph: GraphBuilder, x: Value, head: MLPHead, n_classes: int) -> HeadOutput:
    hidden = graph("Tanh", graph.apply_linear(x, head.weight, head.bias))
    outputs = graph("Tanh", graph.apply_linear(hidden, head.output_weight, head.output_bias))
    return HeadOutput(_expand_binary_output(graph, outputs, n_classes))


def _build_experts_head(
    graph: GraphBuilder, x: Value, head: ExpertsHead, n_classes: int
) -> HeadOutput:
    expert_outputs = graph.apply_linear(x, head.weight, head.bias)
    expert_outputs = graph("Tanh", expert_outputs) if head.tanh else expert_outputs
    indices_by_expert = np.arange(len(head.bias)).reshape(len(head.gate_bias), -1)
    expert_outputs = graph.gather_columns(expert_outputs, indices_by_expert)
    gates = graph("Softmax", graph.apply_linear(x, head.gate_weight, head.gate_bias), axis=1)
    gated_outputs = graph("Mul", expert_outputs, graph("Unsqueeze", gates, np.array([2])))
    outputs = graph.reduce_axis("Sum", gated_outputs)
    return HeadOutput(_expand_binary_output(graph, outputs, n_classes))


HEAD_BUILDERS: dict[type, Callable[[GraphBuilder, Value, Any, int], HeadOutput]] = {
    CentroidHead: _build_centroid_head,
    RegionHead: _build_region_head,
    RuleHead: _build_rule_head,
    MLPHead: _build_mlp_head,
    ExpertsHead: _build_experts_head,
}
