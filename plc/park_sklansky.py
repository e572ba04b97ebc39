"""Park and Sklansky's method, reconstructed from section 2.1 of Tenmoto et al.

Cutting many links has priority. The training rows only correct a plane afterward.
"""

import torch
from torch import Tensor

from plc.links import Prototypes, compute_bisectors, compute_cut_mask
from plc.window import run_window_training

# The approximate maximum of candidate planes x links to test. Above it, candidates are subsampled.
_MAX_CUT_TESTS = 2**24


def find_next_plane(x: Tensor, prototypes: Prototypes, links: Tensor) -> tuple[Tensor, Tensor]:
    """Return a plane for the uncut `links`, and a mask of those that it cuts (at least one).

    The bisector that cuts the most links is trained on the clusters of those links. The result is
    the iterate with the lowest local error among those that still cut all of them.
    """
    points, _, cluster_indices = prototypes
    stride = -(-(len(links) ** 2) // _MAX_CUT_TESTS)
    candidate_links = links[::stride]
    bisectors = compute_bisectors(points[candidate_links[:, 0]], points[candidate_links[:, 1]])
    cut_mask = compute_cut_mask(bisectors, points, links)
    best_index = int(cut_mask.sum(0).argmax())
    plane, is_cut = bisectors[best_index], cut_mask[:, best_index]
    # The bisected link counts as cut regardless of floating-point error.
    is_cut |= (links == candidate_links[best_index]).all(1)

    endpoints = links[is_cut].unique()
    is_positive = points[endpoints] @ plane[:-1] + plane[-1] > 0
    sides = x.new_zeros(len(points))
    sides[endpoints] = torch.where(is_positive, 1, -1).to(x.dtype)
    row_indices = sides[cluster_indices].nonzero()[:, 0]
    row_sides = sides[cluster_indices[row_indices]]
    iterates, local_errors = run_window_training(x[row_indices], row_sides[None], plane[None])
    cuts_all_links = compute_cut_mask(iterates[:, 0], points, links[is_cut]).all(0).cpu()
    plane = iterates[local_errors[:, 0].masked_fill(~cuts_all_links, 2).argmin(), 0]
    return plane, is_cut | compute_cut_mask(plane[None], points, links)[:, 0]
