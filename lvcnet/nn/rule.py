"""The classification rule, equation (1) of the paper, generalized to any number of classes."""

from typing import NamedTuple

import torch
from torch import Tensor

from lvcnet.ops import Neighbors
from lvcnet.ops.head_spec import MIN_SQUARED_DISTANCE


class Votes(NamedTuple):
    """The per-class inputs of equation (1), all of shape (rows, classes).

    A class's deciding centroid is its farthest among the k nearest, or its nearest overall if it
    has none among them.
    """

    counts: Tensor  # the number of the class's centroids among the k nearest
    distances: Tensor  # the squared distance to the deciding centroid
    centroid_indices: Tensor  # the index of the deciding centroid


def count_votes(neighbors: Neighbors, labels: Tensor, k: int) -> Votes:
    """Reduce `neighbors`, the k nearest centroids followed by each class's nearest, to votes."""
    n_classes = neighbors.indices.shape[1] - k
    classes = torch.arange(n_classes, device=labels.device)
    one_hot = labels[neighbors.indices[:, :k], None] == classes
    ranks = torch.arange(k, device=labels.device)[:, None]
    counts = one_hot.sum(1)
    columns = torch.where(counts > 0, (one_hot * ranks).amax(1), k + classes)
    distances = neighbors.distances.gather(1, columns)
    return Votes(counts, distances, neighbors.indices.gather(1, columns))


def compute_log_distance(squared_distances: Tensor) -> Tensor:
    """Return the logarithm, clipped so that it is finite at zero and after an overflow."""
    max_value = torch.finfo(squared_distances.dtype).max
    return squared_distances.clamp(MIN_SQUARED_DISTANCE, max_value).log()


def compute_scores(votes: Votes, n_dimensions: int) -> Tensor:
    """Return `(2/N) log k_c - log d_c`, the logarithm of equation (1) raised to the power 2/N."""
    counts = votes.counts.clamp_min(1).to(votes.distances.dtype)
    return (2 / n_dimensions) * counts.log() - compute_log_distance(votes.distances)
