"""95% confidence intervals for a proportion, a mean and ROC-AUC, with weighted and grouped rows."""

import numpy as np

_TAIL_PROBABILITY = 0.025  # on each side of an interval
# For random scores, ROC-AUC has the variance of a proportion of this many times the rows of the
# rarer class, or more (Mann and Whitney). The sample variance of a few rows can be much lower.
_MAX_ROC_AUC_SIZE_FACTOR = 3


def compute_clopper_pearson_interval(
    proportion: np.ndarray, n_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Clopper-Pearson 95% interval, which is valid for any sample size `n_rows`."""
    from scipy.special import betaincinv

    successes, failures = proportion * n_rows, (1 - proportion) * n_rows
    low = np.where(successes > 0, betaincinv(successes, failures + 1, _TAIL_PROBABILITY), 0.0)
    high = np.where(failures > 0, betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY), 1.0)
    return low, high


def compute_effective_sample_size(weights: np.ndarray, groups: np.ndarray | None) -> float:
    """Return the equivalent count of independent, equally weighted rows.

    The rows of a group are assumed to be perfectly correlated.
    """
    group_weights = weights if groups is None else np.bincount(groups, weights)
    return float(group_weights.sum() ** 2 / np.square(group_weights).sum())


def compute_proportion_interval(
    outcomes: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> tuple[float, float]:
    """Return a 95% interval for the weighted proportion of true `outcomes`.

    The observed variance between `groups` widens the interval (Korn and Graubard's method).
    """
    from scipy.special import ndtri, stdtrit

    proportion = np.average(outcomes, weights=weights)
    sample_size = compute_effective_sample_size(weights, groups)
    if groups is not None and (group_count := len(np.unique(groups))) > 1:
        residuals = np.bincount(groups, weights * (outcomes - proportion)) / weights.sum()
        variance = np.square(residuals).sum() * group_count / (group_count - 1)
        if variance > 0:
            # Correct for the degrees of freedom, which matters if there are few groups.
            quantile_ratio = ndtri(_TAIL_PROBABILITY) / stdtrit(group_count - 1, _TAIL_PROBABILITY)
            estimated_size = proportion * (1 - proportion) / variance * quantile_ratio**2
            max_size = compute_effective_sample_size(weights, None)
            sample_size = float(np.clip(estimated_size, sample_size, max_size))
    low, high = compute_clopper_pearson_interval(np.array(proportion), np.array(sample_size))
    return float(low), float(high)


def compute_mean_interval(
    values: np.ndarray, weights: np.ndarray, groups: np.ndarray | None, max_value: float = np.inf
) -> tuple[float, float] | None:
    """Return a 95% t interval for the weighted mean of `values`, which are in [0, `max_value`].

    The variance is that between `groups`. Return None for a single row or group.
    """
    from scipy.special import stdtrit

    mean = np.average(values, weights=weights)
    residuals = weights * (values - mean) / weights.sum()
    if (variance := _estimate_variance(residuals, groups)) is None:
        return None
    degrees_of_freedom = max(compute_effective_sample_size(weights, groups) - 1, 1)
    radius = stdtrit(degrees_of_freedom, 1 - _TAIL_PROBABILITY) * variance**0.5
    return float(max(mean - radius, 0)), float(min(mean + radius, max_value))


def compute_roc_auc_interval(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> tuple[float, float]:
    """Return a 95% interval for the mean ROC-AUC of the columns of (rows, classes) `scores`.

    DeLong's variance gives the sample size of a Clopper-Pearson interval, whose width is positive
    even at a ROC-AUC of 1. Every column of `is_positive` must have both values.
    """
    areas, residuals, min_sizes, max_sizes = [], np.zeros(len(weights)), [], []
    for positive_mask, column_scores in zip(is_positive.T, scores.T, strict=True):
        ranks = np.unique(column_scores, return_inverse=True)[1]
        # A row's placement is the fraction of the other class that it is correctly ordered against.
        placements = np.where(
            positive_mask,
            _compute_mid_distribution(ranks, weights * ~positive_mask),
            1 - _compute_mid_distribution(ranks, weights * positive_mask),
        )
        areas.append(np.average(placements, weights=weights * positive_mask))
        for class_weights in weights * positive_mask, weights * ~positive_mask:
            residuals += class_weights * (placements - areas[-1]) / class_weights.sum()
            min_sizes.append(compute_effective_sample_size(class_weights, groups))
            max_sizes.append(compute_effective_sample_size(class_weights, None))
    area, sample_size = np.clip(np.mean(areas), 0, 1), min(min_sizes)
    variance = _estimate_variance(residuals / len(areas), groups)
    if variance is not None and variance > np.finfo(float).eps:
        max_size = _MAX_ROC_AUC_SIZE_FACTOR * min(max_sizes) * len(areas)
        sample_size = float(np.clip(area * (1 - area) / variance, sample_size, max_size))
    low, high = compute_clopper_pearson_interval(np.array(area), np.array(sample_size))
    return float(low), float(high)


def _compute_mid_distribution(ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return for each row the fraction of `weights` with a lower rank. A tie counts as half."""
    fractions = np.bincount(ranks, weights) / weights.sum()
    return (fractions.cumsum() - fractions / 2)[ranks]


def _estimate_variance(residuals: np.ndarray, groups: np.ndarray | None) -> float | None:
    """Return the variance of the sum of `residuals`, or None for a single row or group."""
    if groups is not None:
        residuals = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    count = len(residuals)
    return float(np.square(residuals).sum() * count / (count - 1)) if count > 1 else None
