"""The incremental construction of section 2.2, for several local error thresholds at once.

A trial adds one link's prototypes to the sets P and N and retrains the plane (steps 3 and 4).
Three optimizations leave the result unchanged:

- Thresholds use one `Branch` until a trial's local error falls between them.
- All branches advance together, so their trials are trained in one batch.
- After a canceled trial, the next candidate links are trained speculatively.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plc.link_queue import assign_link, find_next_trials
from plc.links import Prototypes, compute_bisectors, compute_cut_mask, compute_squared_distances
from plc.window import train_planes

Array = np.ndarray
# The prototypes that a trial adds to P and to N, or -1 for one that is already in its set.
Addition = tuple[int, int]
_NO_ADDITION = (-1, -1)
# The maximum of trials x rows in one call of window training.
_MAX_BATCH_ELEMENTS = 2**22
# The number of speculative trials for each canceled trial.
_LOOKAHEAD_FACTOR = 8


@dataclass
class Branch:
    """The construction state of the thresholds that have accepted the same links so far."""

    thresholds: Array  # ascending
    is_remaining: Array  # L, as a mask over the links
    planes: Array  # the completed planes
    plane: Array  # the current plane h, or empty between planes
    sides: Array  # for each prototype: +1 in P, -1 in N, else 0
    candidate_links: Array  # the indices of the links that can be added to the current plane
    link_distances: Array  # from each candidate link to L_h
    # The local error and trained plane of each addition tried since the current plane changed.
    trial_results: dict[Addition, tuple[float, Array]] = field(default_factory=dict)

    @property
    def is_done(self) -> bool:
        return not (len(self.plane) or self.is_remaining.any())

    def split_thresholds(self, local_error: float) -> "Branch":
        """Move the thresholds that are at least `local_error` to a new branch, and return it."""
        new_branch = copy(self)
        split_index = self.thresholds.searchsorted(local_error)
        self.thresholds, new_branch.thresholds = np.split(self.thresholds, [split_index])
        new_branch.is_remaining = self.is_remaining.copy()
        new_branch.link_distances = self.link_distances.copy()
        return new_branch

    def to_dict(self) -> dict[str, Any]:
        """Return tensors and built-in types, which load with `weights_only=True`."""
        arrays = dict(vars(self))
        trial_results = {
            addition: (local_error, plane.tolist())
            for addition, (local_error, plane) in arrays.pop("trial_results").items()
        }
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        return tensors | {"trial_results": trial_results}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Branch":
        tensors = dict(values)
        trial_results = {
            addition: (local_error, np.array(plane))
            for addition, (local_error, plane) in tensors.pop("trial_results").items()
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return cls(**arrays, trial_results=trial_results)


class Construction:
    """Constructs the planes for each threshold. Call `run_rounds` until `is_done`.

    `max_canceled` is the paper's K, by default twice the feature count. With `remove_cut_links`,
    which is not in the paper, a completed plane also removes from L every other link that it cuts.
    """

    def __init__(
        self,
        x: Tensor,
        prototypes: Prototypes,
        links: Tensor,
        thresholds: Sequence[float],
        *,
        max_canceled: int | None = None,
        remove_cut_links: bool = False,
    ) -> None:
        self.x, self.cluster_indices = x, prototypes.cluster_indices
        self.points = prototypes.points.cpu().double().numpy()
        self.labels, self.links = prototypes.labels.cpu().numpy(), links.cpu().numpy()
        self.squared_distances = compute_squared_distances(prototypes.points).numpy()
        self.max_canceled = 2 * x.shape[1] if max_canceled is None else max_canceled
        self.remove_cut_links = remove_cut_links
        empty, planes = np.empty(0), np.empty((0, x.shape[1] + 1))
        is_remaining = np.ones(len(links), bool)
        root = Branch(np.unique(thresholds), is_remaining, planes, empty, empty, empty, empty)
        self.branches = [root]

    @property
    def is_done(self) -> bool:
        return all(branch.is_done for branch in self.branches)

    @property
    def cut_link_count(self) -> int:
        """The number of cut links, in the branch that has cut the fewest."""
        return len(self.links) - max(int(branch.is_remaining.sum()) for branch in self.branches)

    def get_planes(self) -> dict[float, Tensor]:
        """Return the (planes, D + 1) unit normals and offsets by threshold, in ascending order."""
        planes = {
            float(threshold): branch.planes
            for branch in self.branches
            for threshold in branch.thresholds
        }
        return {
            threshold: torch.from_numpy(planes[threshold]).to(self.x)
            for threshold in sorted(planes)
        }

    def run_rounds(self, round_count: int = 1) -> None:
        for _ in range(round_count):
            self._run_round()

    def state_dict(self) -> list[dict[str, Any]]:
        return [branch.to_dict() for branch in self.branches]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self.branches = [Branch.from_dict(values) for values in state]

    def _run_round(self) -> None:
        """Extend every branch until it needs a trial result, then train the pending trials."""
        pending_trials = []
        for branch in self.branches:  # splitting a branch appends to this list
            while not branch.is_done:
                if additions := self._extend_branch(branch):
                    pending_trials += [(branch, addition) for addition in additions]
                    break
        batch_size = max(1, _MAX_BATCH_ELEMENTS // len(self.x))
        for start in range(0, len(pending_trials), batch_size):
            self._train_trials(pending_trials[start : start + batch_size])

    def _extend_branch(self, branch: Branch) -> list[Addition]:
        """Run steps 2 to 5 once. Return the additions that have to be trained first, if any."""
        if not len(branch.plane):
            self._start_plane(branch)
            return [_NO_ADDITION]
        results = branch.trial_results
        if initial_result := results.pop(_NO_ADDITION, None):
            branch.plane = initial_result[1]  # step 2 has no condition on the local error
        signed_distances = self.points @ branch.plane[:-1] + branch.plane[-1]
        graph = self.links, self.squared_distances, self.labels
        state = branch.sides, branch.is_remaining, branch.candidate_links, branch.link_distances
        # The first trial is typically accepted, so the lookahead grows with the canceled trials.
        max_trials = min(_LOOKAHEAD_FACTOR * len(results) + 1, self.max_canceled + 1)
        while True:
            trials, separated_link = find_next_trials(*graph, signed_distances, *state, max_trials)
            trial_rows = trials.tolist()
            additions = [(positive, negative) for _, positive, negative in trial_rows]
            for (link, _, _), addition in zip(trial_rows, additions, strict=True):
                if addition not in results:
                    return [pair for pair in dict.fromkeys(additions) if pair not in results]
                local_error = results[addition][0]
                if local_error <= branch.thresholds[0]:
                    self._accept_trial(branch, link, addition)
                    return []
                if local_error <= branch.thresholds[-1]:
                    self.branches.append(branch.split_thresholds(local_error))
                    self._accept_trial(self.branches[-1], link, addition)
            if len(trials) < max_trials or max_trials > self.max_canceled:
                break
            max_trials = min(3 * max_trials, self.max_canceled + 1)
        if separated_link >= 0:
            self._assign_link(branch, separated_link)
        else:
            self._complete_plane(branch)
        return []

    def _start_plane(self, branch: Branch) -> None:
        """Initialize the plane as the perpendicular bisector of the longest link in L (step 2)."""
        link = int(branch.is_remaining.argmax())  # the links are sorted, longest first
        endpoints = self.links[link]
        branch.plane = compute_bisectors(*torch.from_numpy(self.points[endpoints])).numpy()
        branch.sides = np.zeros(len(self.points), np.int8)
        branch.sides[endpoints] = 1, -1
        # P or N must stay a single class, so a later link has an endpoint in one of these classes.
        has_endpoint_class = np.isin(self.labels, self.labels[endpoints])[self.links].any(1)
        branch.candidate_links = np.flatnonzero(has_endpoint_class & branch.is_remaining)
        branch.link_distances = np.full(len(branch.candidate_links), np.inf, np.float32)
        self._assign_link(branch, link)

    def _assign_link(self, branch: Branch, link: int) -> None:
        state = branch.is_remaining, branch.candidate_links, branch.link_distances
        assign_link(link, self.links, self.squared_distances, *state)

    def _accept_trial(self, branch: Branch, link: int, addition: Addition) -> None:
        branch.sides = _apply_additions(branch.sides[None], np.array([addition]))[0]
        branch.plane, branch.trial_results = branch.trial_results[addition][1], {}
        self._assign_link(branch, link)

    def _complete_plane(self, branch: Branch) -> None:
        branch.planes = np.vstack([branch.planes, branch.plane])
        if self.remove_cut_links:
            tensors = map(torch.from_numpy, (branch.plane[None], self.points, self.links))
            branch.is_remaining &= ~compute_cut_mask(*tensors)[:, 0].numpy()
        branch.plane, branch.trial_results = np.empty(0), {}

    def _train_trials(self, trials: list[tuple[Branch, Addition]]) -> None:
        """Train each trial's plane on its local sets S_P and S_N (step 4), and store the result."""
        branches, additions = zip(*trials, strict=True)
        current_sides = np.array([branch.sides for branch in branches])
        sides = torch.from_numpy(_apply_additions(current_sides, np.array(additions))).to(self.x)
        initial_planes = torch.from_numpy(np.array([branch.plane for branch in branches]))
        row_indices = sides.any(0).index_select(0, self.cluster_indices).nonzero()[:, 0]
        row_sides = sides.gather(1, self.cluster_indices[row_indices].expand(len(trials), -1))
        local_x = self.x.index_select(0, row_indices)
        planes, local_errors = train_planes(local_x, row_sides, initial_planes.to(self.x))
        results = zip(local_errors.tolist(), planes.cpu().double().numpy(), strict=True)
        for (branch, addition), result in zip(trials, results, strict=True):
            branch.trial_results[addition] = result


def _apply_additions(sides: Array, additions: Array) -> Array:
    """Return a copy of `sides` (trials, prototypes) with one addition applied to each row."""
    # The extra last column receives the writes to index -1.
    padded = np.empty((len(sides), sides.shape[1] + 1), sides.dtype)
    padded[:, :-1] = sides
    padded[np.arange(len(sides))[:, None], additions] = 1, -1
    return padded[:, :-1]
