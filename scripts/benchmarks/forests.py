"""The most accurate emlearn forest that fits a flash budget."""

from pathlib import Path
from typing import NamedTuple

import emlearn
import numpy as np
import pandas as pd
from firmware import measure_flash
from sklearn.ensemble import RandomForestClassifier

_BYTES_PER_LEAF = 6  # a lower bound, from which the leaf count is reduced until the forest fits
_MAX_INPUT = 2**13


class _Settings(NamedTuple):
    tree_count: int
    max_features: str | float
    budget_fraction: float = 1


# A single tree gains nothing from randomization, and can overfit at the full budget.
_CANDIDATES = [
    *(_Settings(1, 1.0, fraction) for fraction in (0.2, 1)),
    *(_Settings(count, features) for count in (3, 5, 10, 25) for features in ("sqrt", 0.5)),
]


class Forest(NamedTuple):
    model: RandomForestClassifier
    flash_bytes: int

    def predict_indices(self, x: np.ndarray) -> np.ndarray:
        """Take a majority vote, with emlearn's `<` in place of scikit-learn's `<=`."""
        votes = np.array([tree.predict(x + 0.5) for tree in self.model.estimators_])
        return (votes[..., None] == np.arange(self.model.n_classes_)).sum(0).argmax(1)


def encode_integers(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return even int16 inputs, whose midpoints are integers. This is not counted as flash.

    Small integers stay small, because a comparison with one takes less code.
    """
    one_hot = pd.get_dummies(pd.concat([train, test], ignore_index=True), dtype=float)
    x = one_hot.fillna(one_hot[: len(train)].median()).to_numpy(float)
    magnitudes = np.abs(x[: len(train)]).max(0).clip(1e-9)
    is_small_integer = (x == x.round()).all(0) & (magnitudes <= _MAX_INPUT)
    x = np.where(is_small_integer, x, x * _MAX_INPUT / magnitudes).round()
    x = 2 * x.clip(-_MAX_INPUT, _MAX_INPUT).astype(np.int16)
    return x[: len(train)], x[len(train) :]


def fit_best_forest(x: np.ndarray, y: np.ndarray, max_bytes: int, directory: Path) -> Forest:
    """Select the settings on a fifth of the rows, then fit on all and leave model.c compiled."""
    order = np.random.default_rng(0).permutation(len(y))
    holdout, training = np.split(order, [len(y) // 5])

    def score_settings(settings: _Settings) -> float:
        forest = _fit_within_budget(x[training], y[training], settings, max_bytes, directory)
        if forest is None:
            return 0.0
        return (forest.model.classes_[forest.predict_indices(x[holdout])] == y[holdout]).mean()

    for settings in sorted(_CANDIDATES, key=score_settings, reverse=True):
        if forest := _fit_within_budget(x, y, settings, max_bytes, directory):
            return forest
    raise SystemExit(f"no forest fits in {max_bytes} bytes")


def _fit_within_budget(
    x: np.ndarray, y: np.ndarray, settings: _Settings, max_bytes: int, directory: Path
) -> Forest | None:
    tree_count, max_bytes = settings.tree_count, int(settings.budget_fraction * max_bytes)
    options = {"bootstrap": tree_count > 1, "max_features": settings.max_features}
    leaf_count = max_bytes // (_BYTES_PER_LEAF * tree_count)
    while leaf_count >= 2:
        model = RandomForestClassifier(
            tree_count, max_leaf_nodes=leaf_count, random_state=0, **options
        ).fit(x, y)
        code = emlearn.convert(model, method="inline", dtype="int16_t").save(name="model")
        entry = f"int model_classify(const int16_t *x) {{ return model_predict(x, {x.shape[1]}); }}"
        (directory / "model.c").write_text(f"{code}\n{entry}\n")
        if (size := measure_flash(directory, f"-I{emlearn.includedir}")) <= max_bytes:
            return Forest(model, size)
        leaf_count = min(leaf_count, max(tree.get_n_leaves() for tree in model.estimators_))
        leaf_count = min(leaf_count * max_bytes // size, leaf_count - 1)
    return None
