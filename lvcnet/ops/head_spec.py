"""A network's forward computation as NumPy arrays, for the prediction kernels and the exporters.

The arrays are float32 unless stated otherwise, and may share memory with the network's tensors.
"""

from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from torch import Tensor

Array = np.ndarray

# Squared distances are clipped to this range, so that logits and their gradients are finite. A
# class with no active centroid is at the maximum.
MIN_SQUARED_DISTANCE = 1e-30
MAX_SQUARED_DISTANCE = 1e30


class CentroidHead(NamedTuple):
    """A class's logit is `scale` times its score by equation (1), over the k nearest centroids."""

    # (perceptrons, features + bins). If empty, the centroids are in the input space.
    weight: Array
    bias: Array
    # The fields of `Ramps`, which are empty without bins.
    ramp_sources: Array
    ramp_edges: Array
    tanh: bool
    # If wider than the layer, these are compared with its outputs concatenated with the input.
    centroids: Array
    labels: Array  # int64
    k: int
    scale: float


class RegionHead(NamedTuple):
    """A partition of the input space by hyperplanes into labeled regions.

    A class's logit is minus the sum of the distances to the hyperplanes that separate a row from
    the nearest region of that class. For a class with no region, it is minus the sum of the
    distances to all hyperplanes, minus 1.
    """

    weight: Array  # (hyperplanes, features)
    bias: Array
    codes: Array  # (regions, hyperplanes): the region's side of each hyperplane, +1 or -1
    labels: Array  # int64
    # A row's region key is the sum, with wraparound, of the keys of the hyperplanes that have the
    # row on their positive side.
    plane_keys: Array  # int64
    occupied: Array  # int64, sorted: the region keys for which `Network.accepts` is True


def has_reject_mode(head: object) -> TypeGuard[RegionHead]:
    """Return whether `head` rejects unoccupied regions. An empty `occupied` accepts every row."""
    return isinstance(head, RegionHead) and len(head.occupied) > 0


class RuleHead(NamedTuple):
    """A rule list. A row gets the logits of the first rule with the fewest violated conditions."""

    weight: Array  # (hyperplanes, features)
    bias: Array
    codes: Array  # (rules, hyperplanes): +1 requires output > 0, -1 output <= 0, 0 is a wildcard
    logits: Array  # (rules, classes)


class MLPHead(NamedTuple):
    """Two linear layers, both followed by tanh. A single output `o` means logits `(-o, o)`."""

    weight: Array
    bias: Array
    output_weight: Array
    output_bias: Array


class ExpertsHead(NamedTuple):
    """A mixture of experts with a softmax gate. A single output `o` means logits `(-o, o)`."""

    weight: Array  # (experts * outputs, features)
    bias: Array
    tanh: bool
    gate_weight: Array
    gate_bias: Array


# Not a `type` statement, so that `typing.get_args` can enumerate the members.
HeadSpec = CentroidHead | RegionHead | RuleHead | MLPHead | ExpertsHead


def is_cpu_float32(parameter: Tensor) -> bool:
    """Return whether a `HeadSpec` can reference `parameter` without a conversion."""
    return parameter.is_cpu and parameter.dtype is torch.float32


def as_array(tensor: Tensor) -> Array:
    """Return `tensor` as a C-contiguous array, sharing its memory where possible."""
    return np.ascontiguousarray(tensor.numpy(force=True))


class ArrayViews:
    """Caches `as_array`, whose calls would be a quarter of the latency of predicting one row.

    A view shares its tensor's memory, so it stays current until that memory is replaced.
    """

    def __init__(self) -> None:
        self._entries: dict[str, tuple[object, Array]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Copy and pickle as an empty cache, because a copied array is no longer a view."""
        return type(self), ()

    def get_array(self, name: str, tensor: Tensor) -> Array:
        if not (tensor.is_cpu and tensor.is_contiguous()):
            return as_array(tensor)
        key = tensor.data_ptr(), tensor.shape, tensor.dtype
        entry = self._entries.get(name)
        if entry is None or entry[0] != key:
            entry = self._entries[name] = key, as_array(tensor)
        return entry[1]
