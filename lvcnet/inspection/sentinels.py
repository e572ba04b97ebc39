"""Detection of sentinels: numbers such as -9 or 999 that encode a missing or special value."""

import numpy as np

# The maximum count of repeated sentinels at each end of a column, such as 95 to 99.
_MAX_SENTINEL_COUNT = 5
_NEIGHBOR_COUNT = 4
# A spike is this many times as frequent as the median of the neighboring values.
_SPIKE_FACTOR = 5
# A wide gap exceeds this fraction of the interdecile range of the other distinct values.
_WIDE_GAP_FRACTION = 0.2
# The minimum ratio of a gap to the spacing of the values beyond it.
_WIDE_GAP_RATIO, _NARROW_GAP_RATIO, _SPIKE_GAP_RATIO = 2.5, 10, 2
# Zero is an ordinary value if at least this fraction of the rows have it.
_ORDINARY_ZERO_FRACTION = 0.25


@np.errstate(over="ignore", invalid="ignore")
def find_sentinels(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mask of sentinels among the sorted distinct `values`, which occur `counts` times.

    A false positive only removes a value from the counterfactual search, so the rules favor recall.
    """
    start, stop = 0, len(values)
    while True:
        inner_values, inner_counts = values[start:stop], counts[start:stop]
        low_count = _count_detached_values(inner_values, inner_counts, counts[:start])
        high_count = _count_detached_values(-inner_values[::-1], inner_counts[::-1], counts[stop:])
        # In 0, 1, 98, 99, each pair is detached from the other. Sentinels are negative or large.
        if low_count and (not high_count or inner_values[low_count - 1] < 0):
            start += low_count
        elif high_count:
            stop -= high_count
        else:
            break
    is_sentinel = np.ones(len(values), bool)
    is_sentinel[start:stop] = _find_repeated_nines(inner_values, inner_counts)
    is_sentinel[start : start + _count_negative_codes(inner_values)] = True
    return is_sentinel


def _count_detached_values(
    values: np.ndarray, counts: np.ndarray, removed_counts: np.ndarray
) -> int:
    """Count the leading `values` that include a repeated value and are followed by a gap.

    `removed_counts` has the counts of the sentinels that were already removed before `values`.
    """
    max_size = min(_MAX_SENTINEL_COUNT - int(np.count_nonzero(removed_counts > 1)), len(values) - 2)
    for size in range(1, max_size + 1):
        if counts[:size].max() < 2:
            continue
        others, gap = values[size:], values[size] - values[size - 1]
        spread = others[len(others) * 9 // 10] - others[len(others) // 10]
        is_wide = gap > _WIDE_GAP_FRACTION * spread
        zero_count = counts[:size][values[:size] == 0].sum()
        if zero_count and (not is_wide or zero_count >= _ORDINARY_ZERO_FRACTION * counts.sum()):
            continue
        spacings = np.diff(others[:_NEIGHBOR_COUNT])
        if gap > (_WIDE_GAP_RATIO if is_wide else _NARROW_GAP_RATIO) * spacings.max():
            return size
        # The values of a sparse tail can be as far apart as the gap, but they are not spikes.
        if is_wide and gap > _SPIKE_GAP_RATIO * np.median(spacings) and _is_spike(counts, size - 1):
            return size
    return 0


def _count_negative_codes(values: np.ndarray) -> int:
    """Count the negative `values` if they are a few integers in an otherwise nonnegative column."""
    count = int(values.searchsorted(0))
    is_few = count <= _MAX_SENTINEL_COUNT and len(values) > 3 * count
    return count if is_few and not (values[:count] % 1).any() else 0


def _find_repeated_nines(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mask of 9, 99, 999 and so on that are a spike, or the maximum after a gap."""
    is_sentinel = np.zeros(len(values), bool)
    nines = 10.0 ** np.arange(1, 16) - 1
    for index in np.flatnonzero(np.isin(np.abs(values), nines)).tolist() if len(values) > 2 else ():
        is_after_gap = index == len(values) - 1 and np.diff(values[-3:], 2)[0] > 0
        is_sentinel[index] = is_after_gap or (abs(values[index]) > 9 and _is_spike(counts, index))
    return is_sentinel


def _is_spike(counts: np.ndarray, index: int) -> bool:
    neighbors = np.append(counts[:index][-_NEIGHBOR_COUNT:], counts[index + 1 :][:_NEIGHBOR_COUNT])
    return bool(counts[index] >= _SPIKE_FACTOR * np.median(neighbors))
