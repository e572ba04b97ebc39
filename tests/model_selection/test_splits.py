"""Stratified, grouped and time-ordered splits."""

import numpy as np
import pytest

from lvcnet import InputError
from lvcnet.model_selection.splits import Grouping, split_folds, split_holdout


@pytest.mark.parametrize("seed", range(8))
def test_splits_are_stratified_and_train_on_every_class(seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(6), [1, 2, *rng.integers(1, 90, 4)]))
    holdout_fraction, folds = rng.uniform(0.1, 0.7), split_folds(y, 4, seed)
    cases = [(holdout_fraction, split_holdout(y, holdout_fraction, seed))]
    cases += [(1 / 4, fold) for fold in folds]
    for fraction, (train, holdout) in cases:
        assert sorted([*train, *holdout]) == list(range(len(y))) and set(y[train]) == set(y)
        assert np.abs(np.bincount(y[holdout], minlength=6) - fraction * np.bincount(y)).max() < 2
    all_holdout = np.concatenate([holdout for _, holdout in folds])
    assert sorted(all_holdout) == np.flatnonzero(np.bincount(y)[y] > 1).tolist()


@pytest.mark.parametrize("seed", range(12))
def test_grouped_splits_have_disjoint_groups_and_train_on_every_class(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(120), rng.geometric(0.2, 120)))
    y = rng.choice(4, len(groups), p=[0.6, 0.3, 0.09, 0.01])
    y = y if seed % 2 else y[:120][groups]
    grouping = Grouping(groups)
    split = split_holdout(y, 0.25, seed, grouping)
    assert len(split[1]) / len(y) == pytest.approx(0.25, abs=0.05)
    folds = split_folds(y, 4, seed, grouping)
    for train, holdout in [split, *folds]:
        assert not set(groups[train]) & set(groups[holdout]) and set(y[train]) == set(y)
        assert sorted([*train, *holdout]) == list(range(len(y)))
    all_holdout = np.concatenate([holdout for _, holdout in folds])
    assert len(set(all_holdout)) == len(all_holdout) > 0.9 * len(y)
    partition_groups = [set(groups[indices]) for indices in grouping.partition_rows(len(y), 10)]
    assert sum(map(len, partition_groups)) == 120


def test_holdout_excludes_oversized_group():
    groups = np.r_[np.zeros(500, int), np.arange(1, 501)]
    for seed in range(10):
        _, holdout = split_holdout(np.arange(1000) % 2, 0.2, seed, Grouping(groups))
        assert groups[holdout].all() and len(holdout) == pytest.approx(200, abs=3)


@pytest.mark.parametrize("seed", range(6))
def test_time_splits_preserve_chronological_order(seed):
    rng = np.random.default_rng(seed)
    times, y = rng.integers(40, size=600).astype(float), rng.integers(3, size=600)
    grouping = Grouping(times=times)
    split = split_holdout(y, 0.2, seed, grouping)
    assert len(split[1]) == pytest.approx(120, abs=15)
    expanding_folds = split_folds(y, 4, seed, grouping, expanding_window=True)
    assert len(expanding_folds) == 4
    for train, holdout in [split, *expanding_folds]:
        holdout_start = times[holdout].min()
        assert times[train].max() < holdout_start
        assert (times < holdout_start).sum() == len(train)
    holdout_blocks = [holdout for _, holdout in split_folds(y, 5, seed, grouping)]
    for block in holdout_blocks + grouping.partition_rows(600, 10):
        assert ((times >= times[block].min()) & (times <= times[block].max())).sum() == len(block)


def test_time_split_trains_on_first_row_of_late_class():
    y = np.r_[np.arange(90) % 2, [2] * 10]
    train, holdout = split_holdout(y, 0.2, 0, Grouping(times=np.arange(100.0)))
    assert train.tolist() == [*range(80), 90] and len(holdout) == 19


def test_grouped_time_split_holds_out_latest_groups():
    groups = np.arange(200) // 4
    times = groups[::-1] + np.arange(200) % 4 * 10.0
    _, holdout = split_holdout(np.arange(200) % 2, 0.2, 0, Grouping(groups, times))
    assert holdout.tolist() == list(range(40))


def test_splits_raise_for_too_few_groups():
    y = np.arange(60) % 2
    with pytest.raises(InputError, match="split by site"):
        split_holdout(y, 0.2, 0, Grouping(y, None, "by site"))
    with pytest.raises(InputError, match="folds must be at most 3 for the split by site, got 5"):
        split_folds(y, 5, 0, Grouping(np.arange(60) % 3, None, "by site"))
