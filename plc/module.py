"""The piecewise linear classifier as a torch module."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lvcnet.errors import InputError, check_integer
from lvcnet.nn import Network
from lvcnet.ops.dispatch import is_traced
from lvcnet.ops.head_spec import Array, RegionHead, RuleHead, as_array, is_cpu_float32
from plc.links import compute_signed_distances
from plc.regions import compute_plane_keys, compute_region_keys, find_majority_labels, find_regions

_BLOCK_ELEMENTS = 2**19  # rows x regions in one block of scores on the CPU


class PiecewiseLinear(Network):
    """Hyperplanes, and labeled regions that each lie on one side of every hyperplane.

    A row is assigned the label of the nearest region: the one with the smallest summed distance to
    the hyperplanes that must be crossed to reach it. That is the region which contains the row, if
    it has a label. The constructor creates random hyperplanes and one region for each class.

    Parameters
    ----------
    in_features : int
        The number of input features.
    n_classes : int
        The number of classes.
    n_planes : int, optional
        The number of hyperplanes. The default is ``n_classes``.
    device : torch.device or str, optional
        The device of the parameters and buffers.
    dtype : torch.dtype, optional
        The floating-point type of ``planes``.

    Attributes
    ----------
    planes : torch.nn.Parameter of shape (n_planes, in_features + 1)
        The normal and the offset of each hyperplane.
    codes : torch.Tensor of shape (n_regions, n_planes)
        Each region's side of each hyperplane, as +1 or -1.
    labels : torch.Tensor of shape (n_regions,)
        The class index of each region.
    occupied : torch.Tensor of shape (n_occupied,)
        The sorted keys of the regions that contain a training row. The with-reject mode accepts
        only these regions. If it is empty, as for the tuned recipe, every row is accepted.

    Examples
    --------
    >>> x, y = torch.tensor([[0.0], [2.0]]), torch.tensor([0, 1])
    >>> network = PiecewiseLinear.from_planes(torch.tensor([[1.0, -1.0]]), x, y)
    >>> network.predict(torch.tensor([[0.5], [9.0]]))
    tensor([0, 1])
    """

    codes: Tensor
    labels: Tensor
    occupied: Tensor

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        n_planes: int | None = None,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, n_classes)
        n_planes = n_classes if n_planes is None else n_planes
        check_integer("n_planes", n_planes, 0)
        planes = torch.empty(n_planes, in_features + 1, device=device, dtype=dtype)
        self.planes = nn.Parameter(planes)
        labels = torch.arange(n_classes, device=device)
        bit_indices = torch.arange(n_planes, device=device) % (self.n_classes - 1).bit_length()
        is_positive = (labels[:, None] >> bit_indices) % 2 == 1
        self.register_buffer("codes", is_positive.to(torch.int8) * 2 - 1)
        self.register_buffer("labels", labels)
        self.register_buffer("occupied", compute_region_keys(is_positive).unique())
        self.register_load_state_dict_pre_hook(_resize_to_state_dict)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the hyperplanes from a normal distribution."""
        nn.init.normal_(self.planes, std=self.in_features**-0.5)

    @classmethod
    def from_planes(
        cls,
        planes: Tensor,
        x: Tensor,
        y: Tensor,
        n_classes: int | None = None,
        weights: Tensor | None = None,
    ) -> Self:
        """Create a classifier that labels each region by the majority class of its rows.

        Parameters
        ----------
        planes : torch.Tensor of shape (n_planes, in_features + 1)
            The normal and the offset of each hyperplane.
        x : torch.Tensor of shape (n_rows, in_features)
            The training rows.
        y : torch.Tensor of shape (n_rows,)
            The class index of each row.
        n_classes : int, optional
            The number of classes. The default is ``y.max() + 1``.
        weights : torch.Tensor of shape (n_rows,), optional
            The weight of each row's vote. The default is 1.

        Returns
        -------
        PiecewiseLinear
            A classifier with one labeled region for each region that contains a row of ``x``.
        """
        n_classes = n_classes or int(y.max()) + 1
        weights = x.new_ones(len(x)) if weights is None else weights
        codes, votes = find_regions(compute_signed_distances(x, planes), y, weights, n_classes)
        return cls.from_regions(planes, codes, find_majority_labels(votes), n_classes)

    @classmethod
    def from_regions(
        cls,
        planes: Tensor,
        codes: Tensor,
        labels: Tensor,
        n_classes: int,
        occupied: Tensor | None = None,
    ) -> Self:
        """Create a classifier from hyperplanes and labeled regions.

        Parameters
        ----------
        planes : torch.Tensor of shape (n_planes, in_features + 1)
            The normal and the offset of each hyperplane.
        codes : torch.Tensor of shape (n_regions, n_planes)
            Each region's side of each hyperplane, as +1 or -1.
        labels : torch.Tensor of shape (n_regions,)
            The class index of each region.
        n_classes : int
            The number of classes.
        occupied : torch.Tensor, optional
            The keys of the regions to accept, or an empty tensor to accept all regions. The default
            is the regions in ``codes``.

        Returns
        -------
        PiecewiseLinear
            A classifier with copies of the tensors, and its regions sorted by label.
        """
        network = cls(planes.shape[1] - 1, n_classes, 0, device=planes.device, dtype=planes.dtype)
        order = labels.argsort(stable=True)  # so that ties break as in the argmax of the logits
        keys = (compute_region_keys(codes > 0) if occupied is None else occupied).unique()
        network.load_state_dict(
            {"planes": planes, "codes": codes[order], "labels": labels[order], "occupied": keys}
        )
        return network

    @property
    def n_planes(self) -> int:
        """The number of hyperplanes."""
        return len(self.planes)

    def forward(self, x: Tensor) -> Tensor:
        """Compute the logits.

        Parameters
        ----------
        x : torch.Tensor of shape (batch, in_features)
            The input rows.

        Returns
        -------
        torch.Tensor of shape (batch, n_classes)
            The negated summed distance to the nearest region of each class.
        """
        logits = []
        for scores, distances in map(self._score_regions, self._split_blocks(x)):
            class_scores = self._reduce_by_class(scores)
            total_distance = distances.abs().sum(1, keepdim=True)
            # A class with no region is at the distance of crossing every plane, plus 1.
            logits.append((class_scores.maximum(-total_distance - 2) - total_distance) / 2)
        return torch.cat(logits)

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Classify rows in the paper's without-reject mode.

        Parameters
        ----------
        x : torch.Tensor of shape (batch, in_features)
            The input rows.

        Returns
        -------
        torch.Tensor of shape (batch,)
            The class index of each row's nearest region.
        """
        blocks = map(self._score_regions, self._split_blocks(x))
        return torch.cat([self._reduce_by_class(scores).max(1).indices for scores, _ in blocks])

    @torch.no_grad()
    def accepts(self, x: Tensor) -> Tensor:
        """Return which rows the paper's with-reject mode accepts.

        Parameters
        ----------
        x : torch.Tensor of shape (batch, in_features)
            The input rows.

        Returns
        -------
        torch.Tensor of shape (batch,)
            False for a row in a region that contains no training row, unless ``occupied`` is empty.
        """
        if not len(self.occupied):
            return super().accepts(x)
        keys = compute_region_keys(self.compute_signed_distances(x) > 0)
        indices = torch.searchsorted(self.occupied, keys).clamp_max(len(self.occupied) - 1)
        return self.occupied[indices] == keys

    def compute_signed_distances(self, x: Tensor) -> Tensor:
        """Return (batch, n_planes) distances, positive on the side that the normal points to."""
        return compute_signed_distances(x, self.planes)

    @torch.no_grad()
    def find_nearest_region(self, x: Tensor, classes: Tensor | None = None) -> Tensor:
        """Return (batch,) region indices, restricted to each row's class in ``classes`` if set."""
        blocks, region_indices = self._split_blocks(x), []
        block_size = len(blocks[0]) or 1
        class_blocks = [None] * len(blocks) if classes is None else classes.split(block_size)
        for block, block_classes in zip(blocks, class_blocks, strict=True):
            scores = self._score_regions(block)[0]
            if block_classes is not None:
                scores = scores.masked_fill(self.labels[:, None] != block_classes, -math.inf)
            region_indices.append(scores.max(0).indices)
        return torch.cat(region_indices)

    def compute_nearest_distance(self, logits: Tensor) -> Tensor:
        """Return each row's summed distance to its nearest region."""
        return -logits.amax(1)

    def get_head_spec(self) -> RegionHead | RuleHead | None:
        if not is_cpu_float32(self.planes):
            return None
        weight, bias, codes = self._get_head_arrays()
        keys = compute_plane_keys(len(bias)), self.occupied.numpy()
        return RegionHead(weight, bias, codes, self.labels.numpy(), *keys)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, planes={self.n_planes}, regions={len(self.codes)}"

    def _get_head_arrays(self) -> tuple[Array, Array, Array]:
        """Return the normals, the offsets and the region codes."""
        planes = as_array(self.planes)
        codes = self.codes.numpy().astype(np.float32, "C")
        return planes[:, :-1].copy(), planes[:, -1].copy(), codes

    def _split_blocks(self, x: Tensor) -> Sequence[Tensor]:
        """Validate the shape of `x`, and split its rows to bound the memory of the scores."""
        if x.ndim != 2 or x.shape[1] != self.in_features:
            shape = tuple(x.shape)
            raise InputError(f"the input must have shape (rows, {self.in_features}), got {shape}")
        block_size = (_BLOCK_ELEMENTS if x.is_cpu else 64 * _BLOCK_ELEMENTS) // len(self.codes)
        return [x] if is_traced(x) or len(x) <= block_size else x.split(max(block_size, 64))

    def _score_regions(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores `d.code` (regions, rows) and the signed distances d (rows, planes).

        The summed distance to a region is `(sum|d| - d.code) / 2`, so the top score is nearest.
        """
        distances = self.compute_signed_distances(x)
        return self.codes.to(distances.dtype) @ distances.T, distances

    def _reduce_by_class(self, scores: Tensor) -> Tensor:
        """Return the (rows, classes) maximum of `scores` over the regions of each class."""
        maxima = scores.new_full((self.n_classes, scores.shape[1]), -math.inf)
        return maxima.scatter_reduce(0, self.labels[:, None].expand_as(scores), scores, "amax").T


def _resize_to_state_dict(
    network: PiecewiseLinear, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Adopt the plane and region counts of `state` before it loads. Other sizes must match."""
    names = "planes", "codes", "labels", "occupied"
    planes, codes, labels, occupied = (state.get(prefix + name) for name in names)
    if planes is None or codes is None or labels is None or occupied is None:
        return
    if len(planes) != network.n_planes:
        resized_planes = network.planes.new_empty(len(planes), network.in_features + 1)
        network.planes = nn.Parameter(resized_planes, network.planes.requires_grad)
    network.codes = network.codes.new_empty(len(labels), len(planes))
    network.labels = network.labels.new_empty(len(labels))
    network.occupied = network.occupied.new_empty(len(occupied))
