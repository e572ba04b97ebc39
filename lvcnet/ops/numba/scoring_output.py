"""The buffers and the output stage that all scoring kernels use: argmax, softmax and norms."""

from typing import Any, NamedTuple

import numpy as np

from lvcnet.ops.features import FeatureArrays
from lvcnet.ops.numba.borrowing import jit_borrowing
from lvcnet.ops.numba.cell_tiles import allocate_cell_tile
from lvcnet.ops.numba.compiling import jit_inline
from lvcnet.ops.numba.fast_math import fast_exp
from lvcnet.ops.numba.search_kernels import Array, allocate_tile
from lvcnet.ops.numba.simd import LANES, load, maximum, splat, store, where_less
from lvcnet.ops.scoring import KernelOutput


class Workspace(NamedTuple):
    """Scratch buffers for one tile of rows."""

    cell_tile: Array  # see `allocate_cell_tile`
    logits: Array  # (classes, LANES)
    exp_logits: Array  # (classes, LANES) softmax numerators
    max_and_argmax: Array  # (2, LANES): the maximum logit, and its class index
    ood_scores: Array  # (2, LANES): the squared L2 norm, and the nearest distance


@jit_inline
def allocate_workspace(features: FeatureArrays, n_classes: int) -> Workspace:
    cell_tile, logits = allocate_cell_tile(features), allocate_tile(n_classes)
    exp_logits = np.empty((n_classes, LANES))
    return Workspace(cell_tile, logits, exp_logits, allocate_tile(2), allocate_tile(2))


@jit_inline
def compute_squared_norm(tile: Array, n_vectors: int) -> Any:
    """Return the sum of squares of `tile[:n_vectors]` in each lane."""
    # Alternating between two accumulators halves the length of the dependency chain.
    sum0 = sum1 = splat(0.0)
    for index in range(n_vectors):
        sum0, sum1 = sum1, sum0 + load(tile, index) * load(tile, index)
    return sum0 + sum1


@jit_inline
def compute_max_and_argmax(scores: Array, out: Array) -> None:
    """Write each lane's maximum score to `out[0]`, and its first index to `out[1]`."""
    max_score, argmax = load(scores, 0), splat(0.0)
    for index in range(1, len(scores)):
        score = load(scores, index)
        argmax = where_less(max_score, score, splat(index), argmax)
        max_score = maximum(max_score, score)
    store(out, 0, max_score)
    store(out, 1, argmax)


@jit_borrowing
def write_outputs(
    workspace: Workspace,
    feature_tile: Array,
    inverse_temperature: float,
    output: KernelOutput,
    start: int,
    n_lanes: int,
) -> None:
    """Write `n_lanes` rows of `output` from row `start`, except for `region_keys`.

    The caller must have stored the logits and the nearest distances in `workspace`. The logits
    are overwritten.
    """
    _, logits, exp_logits, max_and_argmax, ood_scores = workspace
    argmax_classes, probabilities, l2_norms, nearest_distances, _ = output
    compute_max_and_argmax(logits, max_and_argmax)
    first_row = np.uint64(start)
    for lane in range(n_lanes if len(argmax_classes) else 0):
        argmax_classes[first_row + np.uint64(lane)] = max_and_argmax[1, lane]
    if len(l2_norms):
        store(ood_scores, 0, compute_squared_norm(feature_tile, len(feature_tile)))
        for lane in range(n_lanes):
            l2_norms[first_row + np.uint64(lane)] = np.sqrt(ood_scores[0, lane])
            nearest_distances[first_row + np.uint64(lane)] = ood_scores[1, lane]
    if not len(probabilities):
        return
    for label in range(len(logits)):
        store(logits, label, load(logits, label) - load(max_and_argmax, 0))
    # One long loop is vectorized with less overhead than a loop for each class.
    for index in range(logits.size):
        exp_logits.flat[index] = fast_exp(inverse_temperature * logits.flat[index])
    for lane in range(n_lanes):
        exp_sum = 0.0
        for label in range(len(logits)):
            exp_sum += exp_logits[label, lane]
        normalizer = 1 / exp_sum
        for label in range(len(logits)):
            probabilities[first_row + np.uint64(lane), label] = normalizer * exp_logits[label, lane]
