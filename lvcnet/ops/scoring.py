"""CPU prediction from cells to probabilities, by fused Numba kernels that bypass torch."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lvcnet.ops.features import Cells, FeatureArrays, run_kernel_on_blocks, to_kernel_layout
from lvcnet.ops.head_spec import CentroidHead, HeadSpec, RegionHead, RuleHead, has_reject_mode

# A `FeatureArrays`, a head's fields and a `KernelOutput`, as unnamed tuples. Numba's dispatch takes
# twice as long on named tuples, which would be a tenth of the latency for a single row.
type KernelArguments = tuple[tuple[Any, ...], ...]

_EMPTY_INT64 = np.zeros(0, np.int64)
_EMPTY_FLOAT32 = np.zeros(0, np.float32)


class OutputMode(IntEnum):
    """Selects the fields of `KernelOutput` to compute."""

    ARGMAX = 0
    PROBABILITIES = 1
    ALL = 2


class KernelOutput(NamedTuple):
    """Per-row outputs. A field that the `OutputMode` did not request is empty."""

    argmax_classes: np.ndarray
    probabilities: np.ndarray
    l2_norms: np.ndarray  # the norms of the feature vectors
    nearest_distances: np.ndarray  # see `Network.compute_nearest_distance`
    region_keys: np.ndarray  # see `RegionHead`; empty without `has_reject_mode`

    def get_accept_mask(self, head: HeadSpec) -> np.ndarray:
        """Return the equivalent of `Network.accepts`."""
        if not has_reject_mode(head):
            return np.ones(len(self.l2_norms), bool)
        insertion_indices = head.occupied.searchsorted(self.region_keys)
        return head.occupied.take(insertion_indices, mode="clip") == self.region_keys


def has_kernel(head: HeadSpec | None) -> bool:
    """Return whether `score_cells` supports `head`."""
    if isinstance(head, CentroidHead):
        return head.k == 1
    return isinstance(head, RegionHead | RuleHead)


@cache
def _load_kernels() -> dict[type, Callable[..., bool]]:
    """Return the kernel for each head type. Numba is imported on the first call."""
    from lvcnet.ops.numba.scoring_kernels import score_centroids, score_regions, score_rules

    return {CentroidHead: score_centroids, RegionHead: score_regions, RuleHead: score_rules}


class FoldingCache:
    """The last result of `fold_features` for one set of features.

    It is validated by the content of the layer's arrays, because a write through `Tensor.data` or
    NumPy does not change a tensor's version counter.
    """

    def __init__(self, features: FeatureArrays) -> None:
        self.features = features
        # One attribute, so that concurrent callers never read half of an update.
        self._entry: tuple[list[object], KernelArguments] = [], ()

    def get_folded_arrays(self, head: CentroidHead) -> KernelArguments:
        """Return the reordered features and the `FoldedLayer`, as unnamed tuples."""
        shapes = head.weight.shape, head.centroids.shape[1]
        arrays = head.weight, head.bias, head.ramp_sources, head.ramp_edges
        snapshot, folded = self._entry
        if snapshot != [shapes, *arrays]:  # a bytearray is compared with an array by memcmp
            from lvcnet.ops.numba.folded_layer import fold_features

            snapshot = [shapes, *(bytearray(array.tobytes()) for array in arrays)]
            folded = tuple(map(tuple, fold_features(self.features, head)))
            self._entry = snapshot, folded
        return folded


def score_cells(
    cells: Cells,
    folding_cache: FoldingCache,
    head: Any,
    n_classes: int,
    inverse_temperature: float,
    mode: OutputMode,
) -> tuple[KernelOutput, bool]:
    """Return the outputs and whether any cell is infinite. `head` must satisfy `has_kernel`."""
    n_rows, kernel = len(cells), _load_kernels()[type(head)]
    argmax_classes = region_keys = _EMPTY_INT64
    l2_norms = nearest_distances = _EMPTY_FLOAT32
    if mode is not OutputMode.PROBABILITIES:
        argmax_classes = np.empty(n_rows, np.int64)
    if mode is OutputMode.ALL:
        l2_norms, nearest_distances = np.empty(n_rows, np.float32), np.empty(n_rows, np.float32)
        region_keys = np.zeros(n_rows if has_reject_mode(head) else 0, np.int64)
    probabilities = np.empty((0 if mode is OutputMode.ARGMAX else n_rows, n_classes))
    output = KernelOutput(argmax_classes, probabilities, l2_norms, nearest_distances, region_keys)
    features = folding_cache.features
    arguments: KernelArguments
    if isinstance(head, CentroidHead):
        feature_arrays, layer_arrays = folding_cache.get_folded_arrays(head)
        head_arrays = layer_arrays, head.tanh, head.centroids, head.labels, head.scale
        arguments = feature_arrays, head_arrays, tuple(output)
    else:
        arguments = tuple(features), tuple(head), tuple(output)
    if n_rows == 1:
        return output, kernel(*to_kernel_layout(cells[:]), arguments, inverse_temperature, 0)

    def run_kernel(block: np.ndarray, is_transposed: bool, row_offset: int) -> bool:
        return kernel(block, is_transposed, arguments, inverse_temperature, row_offset)

    points = head.centroids if isinstance(head, CentroidHead) else head.codes
    work_per_row = 30 * (len(features.source) + 4 * n_classes) + head.weight.size + points.size
    return output, run_kernel_on_blocks(run_kernel, cells, work_per_row)
