"""Disclosure control: a model stores no value that only one source has.

A source is a group, such as a patient, or else a row together with its duplicates. In all
functions, `sources` has each row's source ID, and None means that every row is a separate source.
"""

import numpy as np
from scipy import sparse

# A number's rounding error is a fraction of the distance to the distinct value that is this many
# ranks away, so that the distribution is preserved at every scale of a skewed column.
_MIN_NEIGHBOR_RANK, _NEIGHBOR_RANK_FRACTION = 3, 0.01
_RESOLUTION_FRACTION = 0.25
# For a column with one distinct value, the distance is this fraction of its magnitude.
_CONSTANT_DISTANCE_FRACTION = 0.04


def find_shared_codes(codes: np.ndarray, n_codes: int, sources: np.ndarray | None) -> np.ndarray:
    """Return a mask of the codes in `range(n_codes)` that several sources have."""
    first_sources, last_sources = _compute_source_ranges(codes, n_codes, sources)
    return first_sources < last_sources


def find_shared_words(
    codes: np.ndarray, word_matrix: sparse.csr_array, sources: np.ndarray | None
) -> np.ndarray:
    """Return a mask of the columns of the (codes, words) matrix that several sources have."""
    n_codes, n_words = word_matrix.shape
    first_sources, last_sources = _compute_source_ranges(codes, n_codes, sources)
    text_codes, words = word_matrix.nonzero()
    is_present = first_sources[text_codes] <= last_sources[text_codes]
    text_codes, words = text_codes[is_present], words[is_present]
    word_sources = np.append(first_sources[text_codes], last_sources[text_codes])
    return find_shared_codes(np.tile(words, 2), n_words, word_sources)


def round_unshared_values(values: np.ndarray, sources: np.ndarray | None) -> np.ndarray:
    """Round the numbers that only one source has, within the range of `values`. NaN is retained."""
    is_present = ~np.isnan(values)
    distinct, codes = np.unique(values[is_present], return_inverse=True)
    sources = None if sources is None else sources[is_present]
    is_shared = find_shared_codes(codes, len(distinct), sources)
    if is_shared.all():
        return values
    result = values.astype(float)
    result[is_present] = np.where(is_shared, distinct, _round_distinct_values(distinct))[codes]
    return result


def _compute_source_ranges(
    codes: np.ndarray, n_codes: int, sources: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each code's minimum and maximum source ID. An absent code has an empty range."""
    rows = np.flatnonzero(codes >= 0)
    row_codes, row_sources = codes[rows].astype(int), rows if sources is None else sources[rows]
    first_sources, last_sources = np.full(n_codes, np.iinfo(int).max), np.full(n_codes, -1)
    np.minimum.at(first_sources, row_codes, row_sources)
    np.maximum.at(last_sources, row_codes, row_sources)
    return first_sources, last_sources


@np.errstate(over="ignore", invalid="ignore")
def _round_distinct_values(values: np.ndarray) -> np.ndarray:
    """Round each of the sorted `values` to a power of ten that depends on the local density."""
    values = values.astype(float)
    offset = max(int(_NEIGHBOR_RANK_FRACTION * len(values)), _MIN_NEIGHBOR_RANK)
    neighbors = values.take(np.add.outer([-offset, offset], np.arange(len(values))), mode="clip")
    distances = np.where(neighbors == values, np.inf, np.abs(neighbors - values)).min(0)
    distances = np.where(
        np.isinf(distances), _CONSTANT_DISTANCE_FRACTION * np.abs(values), distances
    )
    exponents = np.floor(np.log10((_RESOLUTION_FRACTION * distances).clip(1e-300)))
    # Dividing by an exact power of ten gives the float that is nearest to the decimal number.
    multipliers, divisors = 10.0 ** exponents.clip(0), 10.0 ** (-exponents).clip(0)
    units = np.rint(values * divisors / multipliers)
    if len(values) > 1:
        units += units * multipliers / divisors < values[0]
        units -= units * multipliers / divisors > values[-1]
    rounded = units * multipliers / divisors + 0.0  # converts -0.0 to 0.0
    return np.where(np.isfinite(rounded), rounded, values)
