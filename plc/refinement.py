"""A continuous relaxation of the classifier, for training planes and regions by gradient."""

import torch
from torch import Tensor, nn

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.nn import Network
from plc.links import compute_signed_distances
from plc.module import PiecewiseLinear
from plc.pruning import build_compact_network
from plc.regions import count_votes, find_majority_labels

# The loss weight of a row's distance to the nearest region of its class. Cross-entropy alone only
# requires that region to be the nearest one, not to contain the row.
_DISTANCE_PENALTY = 0.008
_DROPOUT_SCORE_OFFSET = -1e4
_BLOCK_ROWS = 4096


class RelaxedPiecewise(Network):
    """A piecewise linear classifier whose region codes, `sides`, are continuous in [-1, 1].

    `hardness` interpolates from `sides` at 0 to their signs at 1, with a straight-through gradient.
    `alive` is 0 for a pruned plane and 1 otherwise.
    """

    labels: Tensor
    alive: Tensor
    hardness: Tensor

    def __init__(self, in_features: int, n_classes: int, n_planes: int, per_class: int) -> None:
        super().__init__(in_features, n_classes)
        self.planes = nn.Parameter(torch.zeros(n_planes, in_features + 1))
        self.sides = nn.Parameter(torch.zeros(n_classes * per_class, n_planes))
        self.register_buffer("labels", torch.arange(n_classes).repeat_interleave(per_class))
        self.register_buffer("alive", torch.ones(n_planes))
        self.register_buffer("hardness", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits for the binarized codes, with the regions' initial labels."""
        codes, blocks = self._binarize_sides(), x.split(_BLOCK_ROWS)
        return torch.cat([self._compute_logits(block, codes, None)[0] for block in blocks])

    def compute_loss(self, x: Tensor, target_probabilities: Tensor, keep: Tensor) -> Tensor:
        """Return each row's cross-entropy plus distance penalty, with the dropout mask `keep`."""
        with torch.no_grad():
            self.sides.clamp_(-1, 1)
            binarization_offset = self.hardness * (self._binarize_sides() - self.sides)
        logits, distances = self._compute_logits(x, self.sides + binarization_offset, keep)
        target_distance = distances.abs().sum(1) / 2 - (logits * target_probabilities).sum(1)
        cross_entropy = nn.functional.cross_entropy(logits, target_probabilities, reduction="none")
        return cross_entropy + _DISTANCE_PENALTY * target_distance

    @torch.no_grad()
    def to_piecewise_linear(self, rows: LabeledTensors) -> PiecewiseLinear:
        """Binarize the codes, and drop each region that is never the nearest one of its class.

        A region is retained even if it contains none of `rows`, because the distance to it
        determines the probability of its class.
        """
        planes, codes = self.planes[self.alive > 0], self._binarize_sides()[:, self.alive > 0]
        n_classes, regions_per_class = self.n_classes, len(codes) // self.n_classes
        is_used, support = self.labels < 0, codes.new_zeros(len(codes))
        for x, y, weights in zip(*(tensor.split(_BLOCK_ROWS) for tensor in rows), strict=True):
            scores = (compute_signed_distances(x, planes) @ codes.T).unflatten(1, (n_classes, -1))
            class_offsets = regions_per_class * torch.arange(n_classes, device=x.device)
            nearest_regions = scores.argmax(2) + class_offsets
            is_used[nearest_regions] = True
            support.index_add_(0, nearest_regions.gather(1, y[:, None])[:, 0], weights)
        # If several classes have the same region, the class with the largest support labels it.
        codes, region_indices = codes[is_used].unique(dim=0, return_inverse=True)
        labels, vote_weights = self.labels[is_used], support[is_used] + 1e-3
        votes = count_votes(region_indices, labels, vote_weights, len(codes), n_classes)
        return build_compact_network(planes, codes, find_majority_labels(votes), n_classes)

    def _binarize_sides(self) -> Tensor:
        return torch.where(self.sides > 0, 1.0, -1.0).to(self.sides.dtype)

    def _compute_logits(
        self, x: Tensor, codes: Tensor, keep: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the maximum of `d.code / 2` for each class, and the signed distances d."""
        distances = compute_signed_distances(x, self.planes * self.alive[:, None])
        scores = codes @ distances.T / 2
        if keep is not None:
            scores = scores + ~keep[:, None] * _DROPOUT_SCORE_OFFSET
        return scores.unflatten(0, (self.n_classes, -1)).max(1).values.T, distances
