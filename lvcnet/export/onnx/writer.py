"""Export of a fitted model as one ONNX file. docs/export.md describes its inputs and outputs."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from lvcnet.atomic import write_atomically
from lvcnet.export.model_spec import ModelSpec
from lvcnet.export.onnx.cells import build_cells
from lvcnet.export.onnx.features import build_features
from lvcnet.export.onnx.graph import GraphBuilder, Value
from lvcnet.export.onnx.heads import HeadOutput, build_head, build_occupancy_mask
from lvcnet.model import Model
from lvcnet.ops.head_spec import has_reject_mode
from lvcnet.uncertainty.ood import OODThresholds

# The minimum versions that support the RegexFullMatch operator.
_IR_VERSION = 9
_OPSET_VERSIONS = {"": 20, "ai.onnx.ml": 3}
MIN_RUNTIME_VERSION = "1.17"
_INPUT_TYPES = {"numbers": TensorProto.DOUBLE, "text": TensorProto.STRING}


def write_onnx(model: Model, path: str | Path) -> None:
    """Export a fitted model as an ONNX file, for ONNX Runtime 1.17 or later.

    The graph has the inputs ``numbers`` (float64) and ``text`` (string), of shape
    (n_rows, n_columns). An input without columns is omitted. The outputs are ``label``,
    ``probabilities`` and ``accepted``, and follow the model's ``threshold``, ``costs`` and
    ``target_error``. The file's metadata lists the columns of each input as JSON.

    Parameters
    ----------
    model : Model
        The ``model_`` of a fitted estimator.
    path : str or pathlib.Path
        The output file. An existing file is replaced atomically.

    Raises
    ------
    InputError
        If the model's network does not support export.

    See Also
    --------
    write_c : Export an LVC or piecewise linear model to C99.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> import onnx
    >>> from sklearn.datasets import load_iris
    >>> from lvcnet import KNNLVCClassifier
    >>> from lvcnet.export import write_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> classifier = KNNLVCClassifier(teacher="none", steps=20, random_state=0).fit(X, y)
    >>> with TemporaryDirectory() as directory:
    ...     write_onnx(classifier.model_, Path(directory, "iris.onnx"))
    ...     graph = onnx.load(Path(directory, "iris.onnx")).graph
    >>> [output.name for output in graph.output]
    ['label', 'probabilities', 'accepted']
    """
    write_atomically(path, build_onnx_model(ModelSpec.from_model(model)).SerializeToString())


def build_onnx_model(spec: ModelSpec) -> onnx.ModelProto:
    """Return the validated ONNX model of `spec`, with its metadata."""
    classes = spec.classes
    classes = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
    graph = _build_graph(spec, classes)
    column_names = {
        input_name: [column.name for column in columns]
        for input_name, columns in (("numbers", spec.number_inputs), ("text", spec.text_inputs))
        if columns
    }
    inputs = [
        helper.make_tensor_value_info(input_name, _INPUT_TYPES[input_name], ["rows", len(names)])
        for input_name, names in column_names.items()
    ]
    label_type = helper.np_dtype_to_tensor_dtype(classes.dtype)
    outputs = [
        helper.make_tensor_value_info("label", label_type, ["rows"]),
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["rows", len(classes)]),
        helper.make_tensor_value_info("accepted", TensorProto.BOOL, ["rows"]),
    ]
    onnx_model = helper.make_model(
        helper.make_graph(graph.nodes, "lvcnet", inputs, outputs, list(graph.constants.values())),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSET_VERSIONS.items()],
        producer_name="lvcnet",
    )
    metadata = column_names | {
        "dates": [column.name for column in spec.number_inputs if column.is_date],
        "missing": spec.missing_tokens,
        "classes": classes.tolist(),
    }
    helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.checker.check_model(onnx_model)
    return onnx_model


def _build_graph(spec: ModelSpec, classes: np.ndarray) -> GraphBuilder:
    graph = GraphBuilder()
    cells = build_cells(graph, spec)
    x = build_features(graph, cells, spec)
    head_output = build_head(graph, x, spec.head, len(classes))
    logits = graph.cast_to(head_output.logits, float)
    calibrated_logits = graph("Mul", logits, np.float64(spec.inverse_temperature))
    probabilities = graph("Softmax", calibrated_logits, axis=1)
    class_indices = _decide_classes(graph, probabilities, spec)
    graph.add_output("label", graph("Gather", classes, class_indices))
    graph.add_output("probabilities", graph.cast_to(probabilities, np.float32))

    confidence = graph.reduce_axis("Max", probabilities)
    accepted = graph("Greater", confidence, np.float64(spec.confidence_threshold or 0))
    if spec.confidence_threshold is None and has_reject_mode(spec.head):
        accepted = build_occupancy_mask(graph, x, spec.head)
    if (thresholds := spec.ood_thresholds) is not None:
        is_distant = _check_distances(graph, x, head_output, thresholds)
        if spec.non_date_mask is not None:
            # Inference dates are later than training dates, so recheck without date-like features.
            masked_x = graph("Mul", x, spec.non_date_mask.astype(np.float32))
            masked_output = build_head(graph, masked_x, spec.head, len(classes))
            is_masked_distant = _check_distances(graph, masked_x, masked_output, thresholds)
            is_distant = graph("And", is_distant, is_masked_distant)
        is_ood = graph("Or", is_distant, _check_column_ranges(graph, cells, thresholds))
        accepted = graph("And", accepted, graph("Not", is_ood))
    graph.add_output("accepted", accepted)
    return graph


def _decide_classes(graph: GraphBuilder, probabilities: Value, spec: ModelSpec) -> Value:
    """Apply the decision rule to `probabilities`, and return class indices."""
    if spec.costs is not None:
        return graph("ArgMin", graph("MatMul", probabilities, spec.costs), axis=1, keepdims=0)
    if spec.threshold is None:
        return graph("ArgMax", probabilities, axis=1, keepdims=0)
    positive_class = spec.positive_class
    positive_probability = graph.gather_columns(probabilities, positive_class)
    is_negative = graph("Less", positive_probability, np.float64(spec.threshold))
    return graph("Where", is_negative, np.int64(1 - positive_class), np.int64(positive_class))


def _check_column_ranges(graph: GraphBuilder, cells: Value, thresholds: OODThresholds) -> Value:
    """Return the mask of rows with too many missing, out-of-range or unseen values."""
    values = graph.gather_columns(cells, range(len(thresholds.low)))
    is_too_low = graph("Less", values, thresholds.low)
    is_out_of_bounds = graph("Or", is_too_low, graph("Greater", values, thresholds.high))
    checks = [
        (graph("IsNaN", values), thresholds.max_missing_count),
        (graph("And", is_out_of_bounds, ~thresholds.is_category), 0),
        (graph("And", is_out_of_bounds, thresholds.is_category), thresholds.max_unseen_count),
    ]
    violations = [
        graph("Greater", graph.count_nonzero(mask), np.float32(max_count))
        for mask, max_count in checks
    ]
    return graph.logical_or(violations)


def _check_distances(
    graph: GraphBuilder, x: Value, head_output: HeadOutput, thresholds: OODThresholds
) -> Value:
    """Return the mask of rows that exceed `max_l2_norm` or `max_nearest_distance`."""
    l2_norm = graph.cast_to(graph("Sqrt", graph.reduce_axis("Sum", graph("Mul", x, x))), float)
    exceeds_norm = graph("Greater", l2_norm, np.float64(thresholds.max_l2_norm))
    if head_output.nearest_distance is None:
        return exceeds_norm
    distance = graph.cast_to(head_output.nearest_distance, float)
    exceeds_distance = graph("Greater", distance, np.float64(thresholds.max_nearest_distance))
    return graph("Or", exceeds_norm, exceeds_distance)
