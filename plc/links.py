"""Steps 1 and 2 of section 2.1: prototypes, and the Tomek links between them."""

from typing import NamedTuple

import torch
from torch import Tensor

from lvcnet import ops
from lvcnet.errors import InputError

# The time to find the links is cubic in the number of prototypes.
MAX_PROTOTYPES = 3000
_BLOCK_ELEMENTS = 2**20
_PREFILTER_NEIGHBOR_COUNT = 16
# Relative tolerance, so that a prototype on a link's hypersphere is outside it despite rounding.
_SPHERE_TOLERANCE = 1e-12


class Prototypes(NamedTuple):
    """The cluster centers of all classes."""

    points: Tensor  # (prototypes, features)
    labels: Tensor  # (prototypes,)
    cluster_indices: Tensor  # (rows,) the prototype index of each training row


def find_prototypes(
    x: Tensor, y: Tensor, prototypes_per_class: int, generator: torch.Generator | None = None
) -> Prototypes:
    """Run k-means on each class. A class with few distinct rows gets fewer prototypes."""
    classes, class_sizes = y.unique(return_counts=True)
    prototype_count = int(class_sizes.clamp_max(prototypes_per_class).sum())
    if prototype_count > MAX_PROTOTYPES:
        raise InputError(
            f"prototypes_per_class={prototypes_per_class} with {len(classes)} classes results in "
            f"{prototype_count} prototypes, but the limit is {MAX_PROTOTYPES}. "
            "Decrease prototypes_per_class"
        )
    points, cluster_indices = [], torch.empty_like(y)
    labels: list[int] = []
    for label, class_size in zip(classes.tolist(), class_sizes.tolist(), strict=True):
        rows = x[y == label]
        centers = ops.fit_kmeans(rows, min(prototypes_per_class, class_size), generator=generator)
        nearest_centers = ops.nearest(rows, centers).indices[:, 0]
        used_centers, assignments = nearest_centers.unique(return_inverse=True)
        cluster_indices[y == label] = assignments + len(labels)
        points.append(centers[used_centers])
        labels += [label] * len(used_centers)
    return Prototypes(torch.cat(points), y.new_tensor(labels), cluster_indices)


def compute_squared_distances(points: Tensor) -> Tensor:
    """Return the (points, points) squared Euclidean distances, in float64 on the CPU."""
    points = points.cpu().double()
    return torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist").square()


def find_tomek_links(points: Tensor, labels: Tensor) -> Tensor:
    """Return the Tomek links as (links, 2) prototype indices, longest first.

    Two prototypes of different classes form a Tomek link if the hypersphere with the link as its
    diameter contains no other prototype. Coincident prototypes are not linked, because no plane
    can separate them.
    """
    distances, labels = compute_squared_distances(points), labels.cpu()
    links = ((labels[:, None] != labels) & (distances > 0)).triu().nonzero()
    # One endpoint's nearest neighbors eliminate most pairs, at a fraction of the cubic cost.
    neighbors = distances.topk(min(_PREFILTER_NEIGHBOR_COUNT, len(points)), largest=False).indices
    for is_prefilter in (True, False):
        tested_count = _PREFILTER_NEIGHBOR_COUNT if is_prefilter else len(points)
        filtered_blocks = []
        for block in links.split(_BLOCK_ELEMENTS // tested_count):
            a, b = block.T
            # A point c is inside the hypersphere if |a - c|^2 + |b - c|^2 < |a - b|^2.
            if is_prefilter:
                sums = distances[a[:, None], neighbors[a]] + distances[b[:, None], neighbors[a]]
            else:
                sums = distances[a] + distances[b]
            is_sphere_empty = sums.amin(1) >= distances[a, b] * (1 - _SPHERE_TOLERANCE)
            filtered_blocks.append(block[is_sphere_empty])
        links = torch.cat(filtered_blocks)
    squared_lengths = distances[links[:, 0], links[:, 1]].float()
    return links[squared_lengths.argsort(descending=True, stable=True)].to(points.device)


def compute_bisectors(positive: Tensor, negative: Tensor) -> Tensor:
    """Return the perpendicular bisectors as (..., features + 1) unit normals and offsets."""
    normal = positive - negative
    normal = normal / normal.norm(dim=-1, keepdim=True)
    return torch.cat([normal, -(normal * (positive + negative)).sum(-1, keepdim=True) / 2], -1)


def compute_signed_distances(x: Tensor, planes: Tensor) -> Tensor:
    """Return (rows, planes) signed distances. Each row of `planes` is a normal and an offset."""
    return torch.addmm(planes[:, -1], x, planes[:, :-1].T)


def compute_cut_mask(planes: Tensor, points: Tensor, links: Tensor) -> Tensor:
    """Return a (links, planes) mask that is True where the endpoints are on opposite sides."""
    is_positive = compute_signed_distances(points, planes) > 0
    return is_positive[links[:, 0]] != is_positive[links[:, 1]]
