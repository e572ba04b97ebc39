"""The ONNX subgraph that converts cells to features."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import float32

from lvcnet.export.model_spec import ModelSpec
from lvcnet.export.onnx.graph import GraphBuilder, Value
from lvcnet.ops.features import CLIP_LIMIT, FeatureTransform


class _FeatureGroup(NamedTuple):
    """The inputs and parameters of all features with the same transform."""

    cells: Value  # float64, one column per feature
    center: np.ndarray
    slope: np.ndarray
    table_size: np.ndarray
    tables: np.ndarray


def _scale_cells(graph: GraphBuilder, group: _FeatureGroup) -> Value:
    """Return u = (cell - center) * slope, as float64."""
    return graph("Mul", graph("Sub", group.cells, group.center), group.slope)


def _build_hard_clip(graph: GraphBuilder, group: _FeatureGroup, limit: float = 1) -> Value:
    u = graph.cast_to(_scale_cells(graph, group), float32)
    return graph("Clip", u, float32(-limit), float32(limit))


def _build_soft_clip(graph: GraphBuilder, group: _FeatureGroup) -> Value:
    u = _build_hard_clip(graph, group, CLIP_LIMIT)
    return graph("Div", u, graph("Sqrt", graph("Add", graph("Mul", u, u), float32(1))))


def _build_indicator(graph: GraphBuilder, group: _FeatureGroup) -> Value:
    """Compare each cell with its center. A non-integer center is compared in float32."""
    center = group.center
    non_integer_center = np.where(center == np.floor(center), np.nan, center).astype(float32)
    is_equal_float32 = graph("Equal", graph.cast_to(group.cells, float32), non_integer_center)
    is_equal = graph("Or", graph("Equal", group.cells, center), is_equal_float32)
    return graph.cast_to(is_equal, float32)


def _build_missing_indicator(graph: GraphBuilder, group: _FeatureGroup) -> Value:
    return graph.cast_to(graph("IsNaN", group.cells), float32)


def _build_sine(graph: GraphBuilder, group: _FeatureGroup) -> Value:
    return graph.cast_to(graph("Sin", _scale_cells(graph, group)), float32)


def _build_lookup(graph: GraphBuilder, group: _FeatureGroup) -> Value:
    """Interpolate each feature's table linearly at the fractional index u."""
    last_index = group.table_size.astype(np.int64) - 1
    table_offsets = np.cumsum(last_index + 1) - last_index - 1
    u = _scale_cells(graph, group)
    # Unlike Max, Where also maps NaN to 0, which keeps the indices in bounds.
    position = graph("Where", graph("Greater", u, np.float64(0)), u, np.float64(0))
    position = graph("Min", position, last_index.astype(float))
    lower_index = graph.cast_to(position, np.int64)
    upper_index = graph("Min", graph("Add", lower_index, np.int64(1)), last_index)
    lower_value = graph("Gather", group.tables, graph("Add", lower_index, table_offsets))
    upper_value = graph("Gather", group.tables, graph("Add", upper_index, table_offsets))
    fraction = graph.cast_to(graph("Sub", position, graph.cast_to(lower_index, float)), float32)
    return graph("Add", lower_value, graph("Mul", fraction, graph("Sub", upper_value, lower_value)))


# Every builder returns float32.
TRANSFORM_BUILDERS: dict[FeatureTransform, Callable[[GraphBuilder, _FeatureGroup], Value]] = {
    FeatureTransform.SOFT_CLIP: _build_soft_clip,
    FeatureTransform.HARD_CLIP: _build_hard_clip,
    FeatureTransform.INDICATOR: _build_indicator,
    FeatureTransform.MISSING: _build_missing_indicator,
    FeatureTransform.SINE: _build_sine,
    FeatureTransform.LOOKUP: _build_lookup,
}


def build_features(graph: GraphBuilder, cells: Value, spec: ModelSpec) -> Value:
    """Return the features, as float32 of shape (rows, features)."""
    features, blocks = spec.features, []
    for transform in map(FeatureTransform, np.unique(features.transforms)):
        mask = features.transforms == transform
        group = _FeatureGroup(
            cells=graph.gather_columns(cells, spec.feature_cell_indices[mask]),
            center=features.center[mask],
            slope=features.slope[mask],
            table_size=features.table_size[mask],
            tables=features.tables,
        )
        block = TRANSFORM_BUILDERS[transform](graph, group)
        block = graph("Mul", block, features.output_scale[mask])
        block = graph("Sub", block, features.output_offset[mask])
        if not transform.accepts_missing:
            block = graph("Where", graph("IsNaN", group.cells), float32(0), block)
        blocks.append(block)
    return graph("Concat", *blocks, axis=1)
