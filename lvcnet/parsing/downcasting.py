"""Downcasting to float32, which halves the memory of a very large training table."""

import numpy as np

LARGE_TABLE_CELLS = 100_000_000  # a table with more cells is downcast
# A column needs float64 if its absolute median exceeds this multiple of its interquartile range.
_MAX_MEDIAN_TO_IQR = 100
_SAMPLE_SIZE = 10_000


@np.errstate(over="ignore")
def downcast_values(values: np.ndarray) -> np.ndarray:
    """Convert to float32 if the error is zero, or below 1e-5 of the interquartile range.

    Integers may be codes, so they are converted only if the conversion is exact.
    """
    downcast = values.astype(np.float32)
    if np.array_equal(downcast, values, equal_nan=True):
        return downcast
    sample = values[:: len(values) // _SAMPLE_SIZE + 1]
    if not (sample % 1 > 0).any() or np.isinf(downcast).any():
        return values
    lower_quartile, median, upper_quartile = np.nanquantile(sample, [0.25, 0.5, 0.75])
    iqr = upper_quartile - lower_quartile
    return downcast if abs(median) <= _MAX_MEDIAN_TO_IQR * iqr and iqr > 1e-30 else values
