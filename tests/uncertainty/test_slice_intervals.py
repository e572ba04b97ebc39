"""Intervals for a mean and for ROC-AUC."""

import numpy as np
import pytest
from scipy import stats

from lvcnet.uncertainty.intervals import compute_mean_interval, compute_roc_auc_interval


def test_mean_interval_matches_t_test_of_rows_or_groups():
    values = np.random.default_rng(0).uniform(size=30)
    expected = pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert compute_mean_interval(values, np.ones(30), None) == expected
    groups = 2 * np.arange(30).repeat(4)
    assert compute_mean_interval(values.repeat(4), np.full(120, 3.0), groups) == expected


def test_mean_interval_is_clipped_and_requires_two_groups():
    values, weights = np.array([0.1, 0.9]), np.ones(2)
    assert compute_mean_interval(values, weights, None, 1) == (0, 1)
    assert compute_mean_interval(values, weights, np.zeros(2, int)) is None


@pytest.mark.parametrize("group_size", [1, 5])
def test_roc_auc_interval_covers_true_value(group_size):
    rng, true_area = np.random.default_rng(0), stats.norm.cdf(1 / 2**0.5)
    is_positive = (np.arange(120) < 40).repeat(group_size)[:, None]
    groups = None if group_size == 1 else np.arange(120).repeat(group_size)
    intervals = []
    for _ in range(500):
        scores = is_positive + rng.normal(size=120).repeat(group_size)[:, None]
        weights = rng.uniform(0.5, 2, len(scores))
        intervals.append(compute_roc_auc_interval(is_positive, scores, weights, groups))
    lows, highs = np.transpose(intervals)
    assert 0.93 < np.mean((lows < true_area) & (true_area < highs)) < 0.99


def test_roc_auc_interval_is_wide_for_few_positives():
    scores, weights = np.arange(200.0)[:, None], np.ones(200)
    expected = stats.binomtest(5, 5).proportion_ci()
    assert compute_roc_auc_interval(scores >= 195, scores, weights, None) == pytest.approx(expected)
    low, high = compute_roc_auc_interval(scores == 100, scores, weights, None)
    assert high - low > 0.8
