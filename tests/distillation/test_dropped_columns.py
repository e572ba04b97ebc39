"""Property: adding a column that is dropped, at any position, does not change the model."""

from itertools import product
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.distillation import augmentation
from lvcnet.preprocessing import categorical
from lvcnet.training import batched_networks
from lvcnet.training.fit import fit_model
from lvcnet.training.lightning.trainers import create_silent_trainer
from tests.conftest import make_mixed_table
from tests.distillation.conftest import build_encoded_table
from tests.training.conftest import build_short_recipe

ROW_COUNT = 400
CODES = [f"ref_{first}{second}" for first, second in product(ascii_lowercase, repeat=2)]


def make_dropped_columns(rng):
    return {
        "Unnamed: 0": np.arange(ROW_COUNT),
        "constant": 7,
        "empty": np.nan,
        "text identifier": rng.permutation(CODES[:ROW_COUNT]),
        # The parser keeps this column. The encoder discards it, because it predicts nothing.
        "candidate identifier": rng.permutation(np.resize(CODES[:310], ROW_COUNT)),
        "requested": rng.normal(size=ROW_COUNT),
    }


def insert_columns(frame, columns, rng):
    frame = frame.copy()
    for name, values in columns.items():
        frame.insert(int(rng.integers(frame.shape[1] + 1)), name, values)
    return frame


def fit_and_predict(frame, y, teacher):
    data = build_dataset(split_frame_columns(frame), y, "y", drop=["requested"])
    recipe = build_short_recipe("knn_lvc", teacher=teacher, max_epochs=2, steps=8)
    with create_silent_trainer() as trainer:
        model = fit_model(recipe, data, trainer, seed=0).model
    assert model.training.is_distilled == (teacher != "none")
    return model.predict_proba(frame)


def make_table_with_duplicates():
    frame, y = make_mixed_table(ROW_COUNT)
    rows = np.arange(ROW_COUNT) % 370
    return frame.iloc[rows].reset_index(drop=True), y[rows] == "high"


def test_dropped_column_does_not_change_model_without_teacher():
    rng, (frame, y) = np.random.default_rng(1), make_table_with_duplicates()
    expected = fit_and_predict(frame, y, "none")
    for name, values in make_dropped_columns(rng).items():
        actual = fit_and_predict(insert_columns(frame, {name: values}, rng), y, "none")
        np.testing.assert_array_equal(actual, expected, err_msg=name)


def test_dropped_columns_do_not_change_model_with_default_teacher(monkeypatch):
    monkeypatch.setattr(batched_networks, "_MAX_STEPS", 12)
    monkeypatch.setattr(augmentation, "_MIN_SAMPLES", 1000)
    rng, (frame, y) = np.random.default_rng(1), make_table_with_duplicates()
    extended = insert_columns(frame, make_dropped_columns(rng), rng)
    expected = fit_and_predict(frame, y, "committee")
    np.testing.assert_array_equal(fit_and_predict(extended, y, "committee"), expected)


@pytest.mark.parametrize("name", make_dropped_columns(np.random.default_rng(0)))
def test_dropped_column_does_not_hide_leading_row_counter(name):
    frame, y = make_mixed_table(ROW_COUNT)
    frame.insert(0, "n", np.arange(ROW_COUNT))
    frame.insert(0, name, make_dropped_columns(np.random.default_rng(0))[name])
    data = build_dataset(split_frame_columns(frame), y, "y", drop=["requested"])
    assert data.report.dropped["n"] == "row names"


def test_discarded_identifier_does_not_use_indicator_budget(monkeypatch):
    monkeypatch.setattr(categorical, "_INDICATOR_BUDGET", 70)
    frame = pd.DataFrame({"shop": np.resize(CODES[:66], 264), "x": np.arange(264) / 7})
    # The 20 codes with 4 rows each tie with the 66 shops, and together exceed the budget.
    extended = frame.assign(ref=np.repeat(CODES[:204], [4] * 20 + [1] * 184))
    y = (np.arange(264) + np.arange(264) // 66) % 2  # balanced in each shop and repeated code
    expected, actual = (build_encoded_table(rows, y, 0).task.rows.x for rows in (frame, extended))
    assert torch.equal(actual, expected)
