"""The ONNX subgraph of a model that was fitted with `max_bytes`, in exact integer arithmetic.

Values are integers in float64, because ONNX has no arithmetic shift and no fast int64 product.
"""

import numpy as np
from numpy import float64

from lvcnet.export.int8_spec import InputLimits, Int8Spec
from lvcnet.export.onnx.graph import GraphBuilder, GraphOutputs, Value
from lvcnet.export.onnx.heads import reduce_by_class
from lvcnet.quantization.decision import ONE, IntegerDecision
from lvcnet.quantization.features import MAX_INPUT, MISSING_INPUT, PHASE_BITS, IntegerFeatures
from lvcnet.quantization.head import (
    LOG_FRACTION_BITS,
    MAX_LINEAR_PENALTY,
    OUTPUT_SHIFT,
    TIE_PENALTY,
    UNREACHABLE_DISTANCE,
    IntegerHead,
)


def build_integer_outputs(graph: GraphBuilder, cells: Value, spec: Int8Spec) -> GraphOutputs:
    """Append the computation of the int8 C export, for a head with k = 1."""
    head, decision, input_indices = spec.head, spec.decision, spec.encoder.input_indices
    scaled = graph("Mul", cells, spec.features.input_scales[input_indices])
    inputs = _clip_values(
        graph, graph("Floor", graph("Add", scaled, float64(0.5))), -MAX_INPUT, MAX_INPUT
    )
    inputs = graph("Where", graph("IsNaN", cells), float64(MISSING_INPUT), inputs)
    ordinary = _mask_special_inputs(graph, inputs, spec.features, input_indices)
    levels = _build_levels(graph, inputs, ordinary, spec.features, input_indices)
    distances = _build_class_distances(graph, _build_activations(graph, levels, head), head)
    if head.kind == "centroid":
        penalties = _build_log2(graph, distances)
    else:
        penalties = graph("Min", distances, float64(MAX_LINEAR_PENALTY))
    min_penalties = graph.reduce_axis("Min", penalties, keepdims=True)
    gaps = graph("Sub", penalties, min_penalties)
    best_classes = graph("ArgMin", distances, axis=1, keepdims=1)
    is_best = graph("Equal", best_classes, np.arange(len(spec.classes)))
    untied_gaps = graph("Where", is_best, float64(0), graph("Max", gaps, float64(TIE_PENALTY)))
    probabilities = graph("Softmax", graph("Mul", untied_gaps, float64(-decision.gap_step)), axis=1)

    weights = _build_weights(graph, gaps, decision)
    max_total_weight = np.inf if decision.max_total_weight is None else decision.max_total_weight
    violations = [graph("Greater", graph.reduce_axis("Sum", weights), float64(max_total_weight))]
    if (limits := spec.limits) is not None:
        violations += _check_input_limits(graph, inputs, ordinary, limits)
        if limits.max_penalty is not None:
            min_penalty = graph.gather_columns(min_penalties, 0)
            violations.append(graph("Greater", min_penalty, float64(limits.max_penalty)))
    class_indices = graph.gather_columns(best_classes, 0)
    if decision.costs is not None:
        expected_costs = graph("MatMul", weights, decision.costs.astype(float))
        class_indices = graph("ArgMin", expected_costs, axis=1, keepdims=0)
    elif decision.min_margin is not None:
        margins = graph("MatMul", penalties, np.array([1.0, -1.0]))
        is_positive = graph("GreaterOrEqual", margins, float64(decision.min_margin))
        class_indices = graph.cast_to(is_positive, np.int64)
    return GraphOutputs(class_indices, probabilities, graph("Not", graph.logical_or(violations)))


def _shift_right(graph: GraphBuilder, values: Value, bits: np.ndarray | int) -> Value:
    return graph("Floor", graph("Mul", values, np.ldexp(1.0, -np.asarray(bits))))


def _clip_values(graph: GraphBuilder, values: Value, low: object, high: object) -> Value:
    return graph("Min", graph("Max", values, np.array(low, float)), np.array(high, float))


def _look_up(graph: GraphBuilder, table: np.ndarray, indices: Value) -> Value:
    return graph("Gather", table.astype(float), graph.cast_to(indices, np.int64))


def _mask_special_inputs(
    graph: GraphBuilder, inputs: Value, features: IntegerFeatures, input_indices: list[int]
) -> Value:
    for value in np.unique(features.specials[:, 1]):
        has_value = np.isin(input_indices, features.specials[features.specials[:, 1] == value, 0])
        is_special = graph("Equal", inputs, np.where(has_value, value, np.nan))
        inputs = graph("Where", is_special, float64(MISSING_INPUT), inputs)
    return inputs


def _build_levels(
    graph: GraphBuilder,
    inputs: Value,
    ordinary: Value,
    features: IntegerFeatures,
    input_indices: list[int],
) -> Value:
    def gather_inputs(records: np.ndarray, values: Value = ordinary) -> Value:
        return graph.gather_columns(values, np.searchsorted(input_indices, records[:, 0]))

    def zero_missing(values: Value, levels: Value) -> Value:
        return graph("Where", graph("Equal", values, float64(MISSING_INPUT)), float64(0), levels)

    blocks = []
    if len(features.ramps):
        values, (_, shift, center, low, high) = gather_inputs(features.ramps), features.ramps.T
        centered = graph("Sub", _shift_right(graph, values, shift), center.astype(float))
        blocks.append(zero_missing(values, _clip_values(graph, centered, low, high)))
    if len(features.indicators):
        _, value, top = features.indicators.T.astype(float)
        is_equal = graph("Equal", gather_inputs(features.indicators, inputs), value)
        blocks.append(graph("Where", is_equal, top, float64(0)))
    if len(features.tables):
        values = gather_inputs(features.tables)
        blocks.append(zero_missing(values, _interpolate_tables(graph, values, features)))
    return graph("Concat", *blocks, axis=1)


def _interpolate_tables(graph: GraphBuilder, values: Value, features: IntegerFeatures) -> Value:
    _, shift, low, top, fraction_bits, frequency, start = features.tables.T
    products = graph("Mul", graph.cast_to(values, np.int64), frequency)
    phases = graph.cast_to(graph("Mod", products, np.int64(2**32)), float)
    values = graph("Where", frequency > 0, _shift_right(graph, phases, 32 - PHASE_BITS), values)
    offsets = graph("Sub", _shift_right(graph, values, shift), low.astype(float))
    knots = _shift_right(graph, positions := _clip_values(graph, offsets, 0, top), fraction_bits)
    fractions = graph("Sub", positions, graph("Mul", knots, 2.0**fraction_bits))
    lower, upper = (
        _look_up(graph, features.table_values, graph("Add", knots, start + step))
        for step in (0.0, 1.0)
    )
    rises = graph("Mul", graph("Sub", upper, lower), fractions)
    return graph("Add", lower, _shift_right(graph, rises, fraction_bits))


def _build_activations(graph: GraphBuilder, levels: Value, head: IntegerHead) -> Value:
    sums = graph.apply_linear(levels, head.weights.astype(float), head.biases.astype(float))
    products = graph("Mul", _shift_right(graph, sums, head.shifts), head.multipliers.astype(float))
    t = _shift_right(graph, products, OUTPUT_SHIFT)
    z = _clip_values(graph, t, -head.limit, head.limit)
    if not head.tanh_count:
        return z
    table = head.signed_tanh_table
    indices = _clip_values(graph, graph("Add", t, float64(len(head.tanh_table))), 0, len(table) - 1)
    is_tanh = np.arange(len(head.biases)) < head.tanh_count
    return graph("Where", is_tanh, _look_up(graph, table, indices), z)


def _build_class_distances(graph: GraphBuilder, z: Value, head: IntegerHead) -> Value:
    prototypes = head.prototypes.astype(float)
    if head.kind == "centroid":
        distances = graph.apply_linear(z, -2 * prototypes, np.square(prototypes).sum(1))
        row_terms = graph("Mul", z, z)
    else:
        distances = graph("MatMul", z, -prototypes.T / 2)
        row_terms = graph("Mul", graph("Abs", z), np.abs(prototypes[0]) / 2)
    distances = graph("Add", distances, graph.reduce_axis("Sum", row_terms, keepdims=True))
    fill_value = float64(UNREACHABLE_DISTANCE)
    return reduce_by_class(graph, "Min", distances, head.labels, len(head.class_sizes), fill_value)


def _build_log2(graph: GraphBuilder, values: Value) -> Value:
    """Return the equivalent of `compute_log2`. Adding 0.5 avoids rounding at a power of two."""
    values = graph("Max", values, float64(1))
    logarithms = graph("Log", graph("Add", values, float64(0.5)))
    result = graph("Floor", graph("Div", logarithms, np.log(2)))
    scales = _look_up(graph, 2.0 ** (15 - np.arange(32)), result)
    mantissas = graph("Floor", graph("Mul", values, scales))
    for _ in range(LOG_FRACTION_BITS):
        bits = _shift_right(graph, squares := graph("Mul", mantissas, mantissas), 31)
        mantissas = _shift_right(graph, graph("Div", squares, graph("Add", bits, float64(1))), 15)
        result = graph("Add", graph("Add", result, result), bits)
    return result


def _build_weights(graph: GraphBuilder, gaps: Value, decision: IntegerDecision) -> Value:
    is_representable = graph("Less", gaps, float64(2 ** len(decision.decays)))
    weights = graph("Where", is_representable, float64(ONE), float64(0))
    for decay in decision.decays:
        halves = _shift_right(graph, gaps, 1)
        is_even = graph("Equal", gaps, graph("Add", halves, halves))
        products = graph("Add", graph("Mul", weights, float64(decay / ONE)), float64(0.5))
        weights, gaps = graph("Where", is_even, weights, graph("Floor", products)), halves
    return weights


def _check_input_limits(
    graph: GraphBuilder, inputs: Value, ordinary: Value, limits: InputLimits
) -> list[Value]:
    """Return the masks of rows with too many missing, out-of-range or unseen inputs."""
    low, high = limits.ranges["low"].astype(float), limits.ranges["high"].astype(float)
    is_category = limits.ranges["is_category"] > 0
    is_missing = graph("Equal", inputs, float64(MISSING_INPUT))
    is_outside = graph("Or", graph("Less", inputs, low), graph("Greater", inputs, high))
    is_outside = graph("And", is_outside, graph("Greater", ordinary, float64(MISSING_INPUT)))
    checks = [
        (is_missing, limits.max_missing_count),
        (graph("And", is_outside, ~is_category), 0),
        (graph("And", is_outside, is_category), limits.max_unseen_count),
    ]
    return [graph.exceeds_count(mask, max_count) for mask, max_count in checks]
