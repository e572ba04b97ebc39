"""Step 3 of section 2.2: the order in which links are tried. Numba compiles these serial loops."""

import numpy as np

from lvcnet.ops.numba.compiling import cached_njit

Array = np.ndarray
# A link is separated if one endpoint is in P and the other in N, so cutting it needs no training.
_SKIP, _SEPARATED, _TRIAL = range(3)
_MIXED_CLASSES = -1


@cached_njit()
def assign_link(
    link: int,
    links: Array,
    squared_distances: Array,
    is_remaining: Array,
    candidate_links: Array,
    link_distances: Array,
) -> None:
    """Move `link` from L to L_h, and update `link_distances` from `candidate_links` to L_h."""
    is_remaining[link] = False
    a, b = links[link]
    for index, candidate in enumerate(candidate_links):
        c, d = links[candidate]
        cross_sum = (
            squared_distances[a, c]
            + squared_distances[a, d]
            + squared_distances[b, c]
            + squared_distances[b, d]
        )
        # This is 4 times the squared distance between the link centers. Many such distances are
        # equal in exact arithmetic. Rounding to float32 preserves the tie, so the longer link wins.
        distance = np.float32(cross_sum - squared_distances[a, b] - squared_distances[c, d])
        link_distances[index] = min(link_distances[index], distance)


@cached_njit()
def _get_side_class(side: int, sides: Array, labels: Array) -> int:
    side_labels = labels[sides == side]
    return side_labels[0] if (side_labels == side_labels[0]).all() else _MIXED_CLASSES


@cached_njit()
def find_next_trials(
    links: Array,
    squared_distances: Array,
    labels: Array,
    signed_distances: Array,
    sides: Array,
    is_remaining: Array,
    candidate_links: Array,
    link_distances: Array,
    max_trials: int,
) -> tuple[Array, int]:
    """Assign the nearest separated links to L_h, then list the links to try, nearest first.

    `signed_distances` are those of the prototypes from the current plane. Return (trials,
    separated_link). `trials` has up to `max_trials` rows of (link, prototype for P, prototype for
    N), with -1 for a prototype that is already in its set. `separated_link` is the link to assign
    if all those trials are canceled, or -1.
    """
    positive_class = _get_side_class(1, sides, labels)
    negative_class = _get_side_class(-1, sides, labels)
    statuses = np.full(len(candidate_links), _SKIP, np.int8)
    for index, link in enumerate(candidate_links):
        if not is_remaining[link]:
            continue
        p, n = links[link]
        if signed_distances[p] < signed_distances[n]:
            p, n = n, p
        if sides[p] * sides[n] == -1:
            statuses[index] = _SEPARATED
        elif (
            sides[p] != -1
            and sides[n] != 1
            and (labels[p] == positive_class or labels[n] == negative_class)
        ):
            statuses[index] = _TRIAL

    eligible_indices = np.flatnonzero(statuses)
    trials, trial_count = np.empty((max_trials, 3), np.int64), 0
    while trial_count < max_trials:
        nearest_index, min_distance = -1, np.inf
        for eligible in eligible_indices:
            if link_distances[eligible] < min_distance and statuses[eligible] != _SKIP:
                nearest_index, min_distance = int(eligible), link_distances[eligible]
        if nearest_index < 0:
            break
        link = candidate_links[nearest_index]
        if statuses[nearest_index] == _TRIAL:
            p, n = links[link]
            if signed_distances[p] < signed_distances[n]:
                p, n = n, p
            trials[trial_count] = link, -1 if sides[p] else p, -1 if sides[n] else n
            trial_count += 1
        elif trial_count:
            return trials[:trial_count], link
        else:
            assign_link(
                link, links, squared_distances, is_remaining, candidate_links, link_distances
            )
        statuses[nearest_index] = _SKIP
    return trials[:trial_count], -1
