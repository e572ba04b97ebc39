"""A perceptron layer in which table lookups replace the ramps and the one-hot indicators."""

from typing import NamedTuple

import numpy as np

from lvcnet.ops.features import FeatureArrays, FeatureTransform
from lvcnet.ops.head_spec import CentroidHead
from lvcnet.ops.layer import validate_ramps
from lvcnet.ops.numba.ramp_kernels import allocate_table, build_ramp_table, find_bin_offsets

Array = np.ndarray

# An indicator of a larger value stays dense, which bounds the size of `FoldedLayer.code_rows`.
_MAX_FOLDED_CODE = 2**16
# A feature with a larger range keeps its weight, because its outer table rows would be so large
# that an interpolation would lose precision.
_MAX_FOLDED_BOUND = 16


class FoldedLayer(NamedTuple):
    """The arrays of `apply_folded_layer`. They share no memory with the network."""

    weight: Array  # the weights of the first features, which are not folded
    bias: Array
    # See ramp_kernels.py for the first three.
    ramp_table: Array
    bin_offsets: Array
    edges: Array
    ramp_features: Array  # the features that have bins
    # A coded column selects row `code_rows[code_offsets[i] + cell]` of `indicator_table`. Row 0 is
    # zero, and is also selected by a cell that is not one of the column's codes.
    indicator_table: Array
    coded_columns: Array  # indices into `FeatureArrays.columns`
    code_offsets: Array
    code_rows: Array


def fold_ramps(weight: Array, bias: Array, sources: Array, edges: Array) -> FoldedLayer:
    """Fold the ramps of the (perceptrons, features + bins) `weight`. All features stay dense."""
    n_features = weight.shape[1] - len(sources)
    validate_ramps(sources, edges, n_features)
    bin_offsets = find_bin_offsets(sources, n_features)
    return FoldedLayer(
        weight=weight[:, :n_features].copy(),
        bias=bias.copy(),
        ramp_table=build_ramp_table(weight, bin_offsets, edges),
        bin_offsets=bin_offsets,
        edges=edges.copy(),
        ramp_features=np.flatnonzero(np.diff(bin_offsets)),
        indicator_table=allocate_table(0, len(weight)),
        coded_columns=np.zeros(0, np.int64),
        code_offsets=np.zeros(1, np.int64),
        code_rows=np.zeros(0, np.int32),
    )


def fold_features(features: FeatureArrays, head: CentroidHead) -> tuple[FeatureArrays, FoldedLayer]:
    """Fold the ramps, the indicators, and the weights of the bounded features that have bins.

    The returned features are reordered: dense, then bounded with bins, then folded indicators.
    """
    weight, bias, sources, edges = head.weight, head.bias, head.ramp_sources, head.ramp_edges
    n_features = len(features.source)
    if (in_features := weight.shape[1] - len(sources)) != n_features:
        raise ValueError(f"the network must have in_features={n_features}, got {in_features}")
    validate_ramps(sources, edges, n_features)
    if head.centroids.shape[1] > len(weight):  # the centroids are also compared with the features
        return features, fold_ramps(weight, bias, sources, edges)

    has_bins, bounds = np.isin(np.arange(n_features), sources), _compute_bounds(features, head)
    is_bounded = has_bins & (bounds <= _MAX_FOLDED_BOUND)
    is_code = _find_foldable_indicators(features, has_bins)
    order = np.argsort(is_bounded + 2 * is_code, kind="stable")
    n_dense, n_computed = (~is_bounded & ~is_code).sum(), (~is_code).sum()
    ramp_weights, ramp_edges = [], []
    for feature in order[:n_computed]:
        bins = np.flatnonzero(sources == feature)
        ramps = weight[:, n_features + bins], edges[bins]
        if is_bounded[feature]:
            ramps = _add_linear_term(*ramps, weight[:, feature], bounds[feature])
        ramp_weights.append(ramps[0])
        ramp_edges.append(ramps[1])
    layer = fold_ramps(
        np.hstack([weight[:, order[:n_computed]], *ramp_weights]).copy(),
        bias,
        np.repeat(np.arange(n_computed), np.array(list(map(len, ramp_edges)), int)),
        np.concatenate([edges[:0], *ramp_edges]),
    )
    layer = layer._replace(weight=layer.weight[:, :n_dense].copy())
    layer = _add_indicators(layer, features, weight, order[n_computed:])
    return features.reorder_features(order), layer


def _compute_bounds(features: FeatureArrays, head: CentroidHead) -> Array:
    """Bound the magnitude of each feature and of its bins' edges. A lookup gets infinity."""
    bounds = np.abs(features.output_scale) + np.abs(features.output_offset)
    np.maximum.at(bounds, head.ramp_sources, np.abs(head.ramp_edges).max(1))
    return np.where(features.transforms == FeatureTransform.LOOKUP, np.inf, bounds)


def _add_linear_term(
    weight: Array, edges: Array, slope: Array, bound: float
) -> tuple[Array, Array]:
    """Return the weights and edges of one feature's ramps plus `slope * x`, for `|x| <= bound`.

    The new bins fill the gaps between the old ones, and extend to the bounds.
    """
    boundaries = np.union1d(edges, np.array([-bound, bound], edges.dtype))
    new_weight = np.outer(slope, np.diff(boundaries))
    new_weight[:, boundaries.searchsorted(edges[:, 0])] += weight
    return new_weight, np.column_stack([boundaries[:-1], boundaries[1:]])


def _add_indicators(
    layer: FoldedLayer, features: FeatureArrays, weight: Array, folded: Array
) -> FoldedLayer:
    """Return `layer` with the table of the indicators whose feature indices are `folded`."""
    indicator_weight = weight[:, folded].astype(float)
    coded_columns, groups = np.unique(features.source[folded], return_inverse=True)
    codes, code_counts = features.center[folded].astype(int), np.zeros(len(coded_columns), int)
    np.maximum.at(code_counts, groups, codes + 1)
    code_offsets = np.append(0, code_counts.cumsum())
    # Two indicators of the same code share a row.
    slots, rows = np.unique(code_offsets[groups] + codes, return_inverse=True)
    code_rows = np.zeros(code_offsets[-1], np.int32)
    code_rows[slots] = np.arange(len(slots)) + 1
    table = allocate_table(len(slots) + 1, len(weight))
    np.add.at(table[1:, : len(weight)], rows, (indicator_weight * features.output_scale[folded]).T)
    return layer._replace(
        bias=(layer.bias - indicator_weight @ features.output_offset[folded]).astype(np.float32),
        indicator_table=table,
        coded_columns=coded_columns,
        code_offsets=code_offsets,
        code_rows=code_rows,
    )


def _find_foldable_indicators(features: FeatureArrays, has_bins: Array) -> Array:
    """Return a mask of the indicators of codes. A lookup costs as much as one dense indicator."""
    center = features.center
    is_code = (center == np.floor(center)) & (center >= 0) & (center <= _MAX_FOLDED_CODE)
    mask = is_code & (features.transforms == FeatureTransform.INDICATOR) & ~has_bins
    counts = np.bincount(features.source[mask], minlength=len(features.columns))
    return mask & (counts[features.source] > 1)
