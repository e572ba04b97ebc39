"""Detection of a target whose many numeric classes are the values of one quantity."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from lvcnet.parsing.labels import MAX_DISCRETE_CLASSES
from lvcnet.parsing.table import Column

_MIN_COUNT_AUTOCORRELATION = 0.7
# In standard errors. The correlation of n unordered classes has a standard error of 1 / sqrt(n).
_MIN_TREND_SCORE = 4


def describe_continuous_target(
    target: str, classes: np.ndarray, y: np.ndarray, columns: Iterable[tuple[Column, np.ndarray]]
) -> list[str]:
    """Return a warning if the target looks continuous. `columns` are the parsed features."""
    numeric_columns = (values for column, values in columns if column.kind != "category")
    if not _is_continuous(classes, y, numeric_columns):
        return []
    return [
        f"the target {target!r} looks continuous: its {len(classes):,} ordered values are trained "
        "as unrelated classes. Bin it into a few classes, or use a regression model"
    ]


def _is_continuous(
    classes: np.ndarray, y: np.ndarray, numeric_columns: Iterable[np.ndarray]
) -> bool:
    """Return whether `classes` are many numbers whose order matters, unlike that of class IDs.

    The order matters if adjacent classes have similar row counts, as in a histogram, or if a
    column's mean rises or falls with the class.
    """
    if len(classes) <= MAX_DISCRETE_CLASSES:
        return False
    numbers = pd.to_numeric(classes.astype(str), errors="coerce").astype(float)
    if not np.isfinite(numbers).all():
        return False
    ranks = numbers.argsort().argsort()[y]
    counts = np.bincount(ranks)
    counts = np.sqrt(counts[counts > 0])  # the square root equalizes the variances
    is_uniform = np.ptp(counts) < 1
    if (
        not is_uniform
        and _compute_correlation(counts[:-1], counts[1:]) > _MIN_COUNT_AUTOCORRELATION
    ):
        return True
    for values in numeric_columns:
        means = pd.Series(values).groupby(ranks).mean().dropna()
        correlation = _compute_correlation(means.rank().to_numpy(), means.index.to_numpy())
        if abs(correlation) * np.sqrt(len(means)) > _MIN_TREND_SCORE:
            return True
    return False


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Pearson correlation, or 0 if an argument is constant."""
    is_defined = len(first) > 1 and np.ptp(first) > 0 and np.ptp(second) > 0
    return float(np.corrcoef(first, second)[0, 1]) if is_defined else 0.0
