"""Supervised selection of the bins of the piecewise-linear encoding.

A short gradient boosting run shows where the class distribution changes. Bins are concentrated
there, so a sharp threshold gets a narrow bin and an irrelevant column gets few or none.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from lvcnet import ops
from lvcnet.ops.features import Features, FeatureTransform

# Edges are multiples of this, in standard deviations. That limits the slope of a ramp, and keeps
# an edge from being one row's value.
_RESOLUTION = 2.0**-10
_MAX_BINS_PER_FEATURE = 32
# The fraction of the bins that follow the distribution of the values instead of the split gains.
_QUANTILE_FRACTION = 0.4
# An interval with this fraction of a bin's mass becomes a bin of its own.
_THRESHOLD_MASS = 0.7
_BINARY_ROUNDS, _MULTICLASS_TREES, _MIN_ROUNDS = 40, 80, 2
_MAX_SEPARATE_CLASSES = 26


class BinDensity(NamedTuple):
    """The fraction of all bins that each interval between two values of a feature should get."""

    grids: dict[int, np.ndarray]  # by feature index, its sorted distinct values
    masses: dict[int, np.ndarray]  # of the intervals between those. They sum to 1 in total.

    @classmethod
    def fit(cls, features: Features, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """Fit on the encoded rows `x`. Only soft-clip features with over 2 values get bins."""
        rounded, grids, quantile_masses = np.rint(x / _RESOLUTION) * _RESOLUTION, {}, {}
        for feature in range(features.counts[FeatureTransform.SOFT_CLIP]):  # these are first
            grid, counts = np.unique(rounded[:, feature], return_counts=True)
            if len(grid) > 2:
                grids[feature] = grid
                quantile_masses[feature] = (counts[1:] + counts[:-1]) / (2 * len(x))
        gains = {feature: np.zeros(len(grid) - 1) for feature, grid in grids.items()}
        for split in _iter_splits(rounded, y, weights) if grids else ():
            if (feature := split["split_feature"]) in grids:
                interval = grids[feature][1:-1].searchsorted(split["threshold"])
                gains[feature][interval] += split["split_gain"] ** 0.5
        total_gain, masses = sum(map(np.sum, gains.values())) or 1.0, {}
        for feature in grids:
            gain_masses = gains[feature] / total_gain
            feature_mass = (gain_masses.sum() + 1 / len(grids)) / 2
            masses[feature] = (
                _QUANTILE_FRACTION * feature_mass * quantile_masses[feature]
                + (1 - _QUANTILE_FRACTION) * gain_masses
            )
        total_mass = sum(map(np.sum, masses.values()))
        return cls(grids, {feature: mass / total_mass for feature, mass in masses.items()})

    def select_ramps(self, bin_count: int) -> ops.Ramps:
        """Return about `bin_count` bins, or fewer if the features have too few values."""
        sources, edges = list[int](), list[tuple[float, float]]()
        for feature, masses in self.masses.items():
            count = min(round(bin_count * masses.sum()), _MAX_BINS_PER_FEATURE)
            if count >= 2:  # a single ramp would duplicate the feature itself
                boundaries = self.grids[feature][_divide_intervals(masses, count)]
                sources += [feature] * (len(boundaries) - 1)
                edges += pairwise(boundaries)
        return ops.Ramps(
            torch.tensor(sources, dtype=torch.long),
            torch.tensor(edges, dtype=torch.float32).reshape(-1, 2),
        )


def _divide_intervals(masses: np.ndarray, count: int) -> np.ndarray:
    """Return the grid indices that bound about `count` bins of equal mass."""
    cumulative = np.append(0, masses.cumsum()) * count / masses.sum()
    levels = np.arange(1, count)
    upper = cumulative.searchsorted(levels)
    nearest = upper - (levels - cumulative[upper - 1] < cumulative[upper] - levels)
    thresholds = np.flatnonzero(np.diff(cumulative) > _THRESHOLD_MASS)
    return np.unique(np.concatenate([[0, len(masses)], nearest, thresholds, thresholds + 1]))


def _iter_splits(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yield the split nodes of a few boosted trees."""
    import lightgbm  # it imports scikit-learn, which prediction does not need

    y = y % _MAX_SEPARATE_CLASSES  # every class costs one tree in each round
    n_classes = int(y.max()) + 1
    parameters = get_lightgbm_parameters(n_classes) | {
        "learning_rate": 0.25,
        "num_leaves": int(np.clip(len(y) ** 0.5 / 6, 4, 31)),
        "lambda_l2": 3.0,
        "min_data_in_leaf": 10,
        "min_gain_to_split": 4.0,
        "max_bin": 511,
        "min_data_in_bin": 1,
    }
    rounds = _BINARY_ROUNDS if n_classes <= 2 else max(_MULTICLASS_TREES // n_classes, _MIN_ROUNDS)
    booster = lightgbm.train(parameters, lightgbm.Dataset(x, y, weight=weights), rounds)
    nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    while nodes:
        if "split_feature" in (node := nodes.pop()):
            nodes += [node["left_child"], node["right_child"]]
            yield node


def get_lightgbm_parameters(n_classes: int) -> dict[str, Any]:
    """Return the parameters of a silent, reproducible classifier on one thread."""
    objective = {"objective": "multiclass", "num_class": n_classes}
    return (objective if n_classes > 2 else {"objective": "binary"}) | {
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "verbosity": -1,
    }


def get_ramp_feature_count(n_rows: int) -> int:
    """Centroids in the feature space need more dimensions than perceptrons need inputs."""
    return max(get_default_bin_count(n_rows), min(n_rows // 4, 160))


def get_default_bin_count(n_rows: int) -> int:
    return round(1.5 * min(n_rows, 50_000) ** 0.5)
