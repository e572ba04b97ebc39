"""Fused Numba kernels from cells to probabilities, one for each supported `HeadSpec` type.

A tile of `LANES` rows passes through all stages while it is in the cache. Each row has a separate
lane, so its outputs do not depend on the other rows.

A `score_*` kernel writes the nonempty fields of the `KernelOutput` in `arguments`, starting at row
`row_offset`, and returns whether any cell is infinite. `cells` and `is_transposed` are as in
`compute_feature_tile`.
"""

import numpy as np

from lvcnet.ops.features import FeatureArrays
from lvcnet.ops.head_spec import (
    MAX_SQUARED_DISTANCE,
    MIN_SQUARED_DISTANCE,
    RegionHead,
    RuleHead,
)
from lvcnet.ops.numba.borrowing import jit_borrowing
from lvcnet.ops.numba.compiling import cached_njit, jit_kernel
from lvcnet.ops.numba.fast_math import fast_log
from lvcnet.ops.numba.feature_kernel import compute_feature_tile
from lvcnet.ops.numba.folded_layer import FoldedLayer
from lvcnet.ops.numba.layer_kernels import (
    allocate_lookup_workspace,
    apply_folded_layer,
    locate_codes,
)
from lvcnet.ops.numba.linear_kernels import apply_linear, compute_max_per_class
from lvcnet.ops.numba.scoring_output import (
    Workspace,
    allocate_workspace,
    compute_max_and_argmax,
    compute_squared_norm,
    write_outputs,
)
from lvcnet.ops.numba.search_kernels import (
    Array,
    allocate_tile,
    compute_four_distances,
)
from lvcnet.ops.numba.simd import (
    LANES,
    any_less,
    clip,
    load,
    maximum,
    minimum,
    splat,
    store,
    where_less,
)
from lvcnet.ops.numba.simd_rounding import square_root
from lvcnet.ops.numba.tiles import fill_tile
from lvcnet.ops.scoring import KernelArguments, KernelOutput

# |z|^2 - 2 z.c + |c|^2 is twice as fast as a sum of squared differences, but suffers cancellation.
# It is used for squared distances of at least this fraction of |z|^2, where it has five correct
# digits.
_CANCELLATION_THRESHOLD = 1 / 32


@cached_njit(fastmath={"reassoc", "contract"})
def _compute_norm_biases(points: Array) -> Array:
    """Return `-|point|^2 / 2`, the bias that makes the nearest point's dot product the largest."""
    biases = np.empty(len(points), np.float32)
    for index in range(len(points)):
        squared_norm = np.float32(0)
        for feature in range(points.shape[1]):
            squared_norm += points[index, feature] * points[index, feature]
        biases[index] = -squared_norm / 2
    return biases


@jit_kernel
def _recompute_small_distances(
    z: Array, centroids: Array, labels: Array, distances: Array, threshold: Array
) -> None:
    """Recompute the (classes, LANES) `distances` below `threshold` from squared differences."""
    exact, block_distances = allocate_tile(len(distances)), allocate_tile(4)
    candidates = np.arange(len(labels))
    fill_tile(exact, np.inf)
    for block_start in range(0, len(labels), 4):
        compute_four_distances(z, centroids, candidates, block_start, block_distances)
        for i in range(min(4, len(labels) - block_start)):
            label = labels[block_start + i]
            store(exact, label, minimum(load(exact, label), load(block_distances, i)))
    for label in range(len(distances)):
        approximate = load(distances, label)
        refined = where_less(approximate, load(threshold, 0), load(exact, label), approximate)
        store(distances, label, refined)


@jit_borrowing
def _convert_to_distances(z: Array, n_dimensions: int, scores: Array, threshold: Array) -> bool:
    """Replace the `scores`, `z.c - |c|^2 / 2`, by squared distances, and write their `threshold`.

    Return whether any distance is below it.
    """
    squared_norm, has_small_distance = compute_squared_norm(z, n_dimensions), False
    store(threshold, 0, squared_norm * splat(_CANCELLATION_THRESHOLD))
    for label in range(len(scores)):
        store(scores, label, squared_norm - splat(2.0) * load(scores, label))
        has_small_distance |= any_less(load(scores, label), load(threshold, 0))
    return has_small_distance


@jit_borrowing
def _convert_to_logits(workspace: Workspace, scale: float) -> None:
    """Replace the squared distances in `workspace.logits`, and store the nearest distance."""
    logits, min_distance = workspace.logits, splat(MAX_SQUARED_DISTANCE)
    for label in range(len(logits)):
        distance = clip(load(logits, label), MIN_SQUARED_DISTANCE, MAX_SQUARED_DISTANCE)
        store(logits, label, distance)
        min_distance = minimum(min_distance, distance)
    store(workspace.ood_scores, 1, square_root(min_distance))
    for index in range(logits.size):
        logits.flat[index] = np.float32(-scale) * fast_log(logits.flat[index])


@jit_kernel
def score_centroids(
    cells: Array,
    is_transposed: bool,
    arguments: KernelArguments,
    inverse_temperature: float,
    row_offset: int,
) -> bool:
    """Score a `CentroidHead` with `k == 1`, whose layer is the result of `fold_features`."""
    layer_arrays, tanh, centroids, labels, scale = arguments[1]
    layer = FoldedLayer(*layer_arrays)
    features, output = FeatureArrays(*arguments[0]), KernelOutput(*arguments[2])
    workspace = allocate_workspace(features, output.probabilities.shape[1])
    lookups = allocate_lookup_workspace(layer)
    n_perceptrons, n_layer_inputs = len(layer.weight), len(layer.bin_offsets) - 1
    # Only the norms need the values of the folded indicators.
    z = allocate_tile(
        n_perceptrons + (len(features.source) if len(output.l2_norms) else n_layer_inputs)
    )
    feature_tile, threshold = z[n_perceptrons:], allocate_tile(1)
    norm_biases = _compute_norm_biases(centroids)
    # `logits` stores dot products, then squared distances, and finally the logits.
    logits = workspace.logits
    n_rows, has_infinite_cell = cells.shape[int(is_transposed)], False
    for start in range(0, n_rows, LANES):
        n_lanes = min(LANES, n_rows - start)
        has_infinite_cell |= compute_feature_tile(
            cells, is_transposed, start, features, workspace.cell_tile, feature_tile
        )
        locate_codes(workspace.cell_tile, n_lanes, layer, lookups.indicator_rows)
        apply_folded_layer(feature_tile, n_lanes, layer, tanh, lookups, z)
        compute_max_per_class(z, centroids, norm_biases, labels, logits)
        if _convert_to_distances(z, centroids.shape[1], logits, threshold):
            _recompute_small_distances(z, centroids, labels, logits, threshold)
        _convert_to_logits(workspace, scale)
        first_row = row_offset + start
        write_outputs(workspace, feature_tile, inverse_temperature, output, first_row, n_lanes)
    return has_infinite_cell


@jit_kernel
def score_regions(
    cells: Array,
    is_transposed: bool,
    arguments: KernelArguments,
    inverse_temperature: float,
    row_offset: int,
) -> bool:
    """Score a `RegionHead`.

    For signed distances `d` to the hyperplanes, the summed distance to a region is
    `(sum(abs(d)) - d @ code) / 2`.
    """
    weight, bias, codes, labels, plane_keys, _ = RegionHead(*arguments[1])
    features, output = FeatureArrays(*arguments[0]), KernelOutput(*arguments[2])
    workspace = allocate_workspace(features, output.probabilities.shape[1])
    feature_tile, signed_distances = allocate_tile(len(features.source)), allocate_tile(len(weight))
    zero_biases = np.zeros(len(labels), np.float32)
    logits, region_keys = workspace.logits, output.region_keys
    n_rows, has_infinite_cell = cells.shape[int(is_transposed)], False
    for start in range(0, n_rows, LANES):
        n_lanes = min(LANES, n_rows - start)
        has_infinite_cell |= compute_feature_tile(
            cells, is_transposed, start, features, workspace.cell_tile, feature_tile
        )
        apply_linear(feature_tile, weight, bias, signed_distances)
        compute_max_per_class(signed_distances, codes, zero_biases, labels, logits)
        l1_norm = zero = splat(0.0)
        for plane in range(len(weight)):
            signed_distance = load(signed_distances, plane)
            l1_norm = l1_norm + maximum(signed_distance, zero - signed_distance)
        # This lower bound on `d @ code` gives a class with no region the distance `l1_norm + 1`.
        min_product = zero - l1_norm - splat(2.0)
        min_distance = splat(np.inf)
        for label in range(len(logits)):
            distance = (l1_norm - maximum(load(logits, label), min_product)) * splat(0.5)
            store(logits, label, zero - distance)
            min_distance = minimum(min_distance, distance)
        store(workspace.ood_scores, 1, min_distance)
        first_row = row_offset + start
        write_outputs(workspace, feature_tile, inverse_temperature, output, first_row, n_lanes)
        for plane in range(len(weight) if len(region_keys) else 0):
            for lane in range(n_lanes):
                is_positive = signed_distances[plane, lane] > 0
                region_keys[np.uint64(first_row + lane)] += plane_keys[plane] * is_positive
    return has_infinite_cell


@jit_kernel
def score_rules(
    cells: Array,
    is_transposed: bool,
    arguments: KernelArguments,
    inverse_temperature: float,
    row_offset: int,
) -> bool:
    """Score a `RuleHead`. `signs @ code - |code|^2` is -2 times the violated condition count."""
    weight, bias, codes, rule_logits = RuleHead(*arguments[1])
    features, output = FeatureArrays(*arguments[0]), KernelOutput(*arguments[2])
    workspace = allocate_workspace(features, output.probabilities.shape[1])
    feature_tile, signs = allocate_tile(len(features.source)), allocate_tile(len(weight))
    rule_scores = allocate_tile(len(codes))
    rule_biases = np.float32(2) * _compute_norm_biases(codes)
    logits, max_and_argmax = workspace.logits, workspace.max_and_argmax
    n_rows, has_infinite_cell = cells.shape[int(is_transposed)], False
    for start in range(0, n_rows, LANES):
        has_infinite_cell |= compute_feature_tile(
            cells, is_transposed, start, features, workspace.cell_tile, feature_tile
        )
        apply_linear(feature_tile, weight, bias, signs)
        for plane in range(len(weight)):
            store(signs, plane, where_less(splat(0.0), load(signs, plane), splat(1.0), splat(-1.0)))
        apply_linear(signs, codes, rule_biases, rule_scores)
        compute_max_and_argmax(rule_scores, max_and_argmax)
        for lane in range(LANES):
            for label in range(len(logits)):
                logits[label, lane] = rule_logits[int(max_and_argmax[1, lane]), label]
        first_row, n_lanes = row_offset + start, min(LANES, n_rows - start)
        write_outputs(workspace, feature_tile, inverse_temperature, output, first_row, n_lanes)
    return has_infinite_cell
