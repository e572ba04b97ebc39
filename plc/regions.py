"""Step 4 of section 2.1: the regions between the planes, and their labels."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
_BLOCK_ELEMENTS = 2**18


class Regions(NamedTuple):
    """The regions that contain at least one training row."""

    codes: Tensor  # (regions, planes) the side of each plane, +1 or -1
    votes: Tensor  # (regions, classes) the summed weights of the training rows


def compute_region_keys(is_positive: Tensor) -> Tensor:
    """Hash each row of the side mask `is_positive` (rows, planes) to one int64.

    For any number of planes, two different regions collide with a probability of about 2^-64.
    """
    n_planes = is_positive.shape[1]
    plane_keys = is_positive.new_tensor(compute_plane_keys(n_planes).tolist(), dtype=torch.long)
    blocks = is_positive.split(_BLOCK_ELEMENTS // max(n_planes, 1))
    return torch.cat([(block * plane_keys).sum(1) for block in blocks])


@cache
def compute_plane_keys(n_planes: int) -> np.ndarray:
    """Return the value that each plane adds to the key of a region on its positive side."""
    return np.array([_hash_index(index) for index in range(n_planes)], np.int64)


def _hash_index(index: int) -> int:
    """Return SplitMix64 as a signed integer. Model files store keys, so this must not change."""
    value = (index + 1) * _SPLITMIX_INCREMENT % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return (value ^ value >> 31) - 2**63


def find_regions(distances: Tensor, y: Tensor, weights: Tensor, n_classes: int) -> Regions:
    """Return the regions that contain a row, from the signed `distances` (rows, planes)."""
    is_positive = distances > 0
    keys, region_indices = compute_region_keys(is_positive).unique(return_inverse=True)
    row_indices = torch.arange(len(y), device=y.device)
    representatives = region_indices.new_empty(len(keys)).scatter_(0, region_indices, row_indices)
    votes = count_votes(region_indices, y, weights, len(keys), n_classes)
    return Regions(is_positive[representatives].to(torch.int8) * 2 - 1, votes)


def count_votes(
    region_indices: Tensor, y: Tensor, weights: Tensor, n_regions: int, n_classes: int
) -> Tensor:
    """Return the (regions, classes) sums of `weights`."""
    votes = weights.new_zeros(n_regions * n_classes)
    votes.index_add_(0, region_indices * n_classes + y, weights)
    return votes.view(n_regions, n_classes)


def find_majority_labels(votes: Tensor) -> Tensor:
    """Label each region by the majority rule. The more frequent class overall wins a tie."""
    order = votes.sum(0).argsort(descending=True, stable=True)
    return order[votes[:, order].argmax(1)]
