"""Shuffling the rows of a table must not change its inferred schema."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.roles import ColumnRoles
from lvcnet.parsing.cells import DistinctValues


def make_columns(rng, row_count):
    """Return columns whose rare values or ties would expose a dependence on the row order."""

    def repeat_evenly(*values):
        return pd.Series(np.resize(np.fromiter(values, object), row_count)).infer_objects()

    def append_rare(cells, *rare_values):
        return pd.Series([*list(cells)[len(rare_values) :], *rare_values])

    indices, amounts = np.arange(row_count), rng.integers(1, 500, row_count)
    months = [f"{1 + index % 12:02}.{2000 + index % 7}" for index in indices]
    days = np.sort(rng.exponential(4000, row_count)).astype(int).astype("datetime64[D]")
    phrases = [f"valve {index}x" if index % 4 else f"k{index}x" for index in indices]
    return {
        "counter": indices + rng.integers(2),
        "spellings": repeat_evenly("red", "Red", "RED", "red.", "blue", "Blue"),
        "booleans": repeat_evenly("yes", "y", "TRUE", "no", "n", "false"),
        "equal objects": repeat_evenly(True, 1, False, 0, 1.0, None),
        "late boolean": append_rare(amounts.tolist(), True),
        "units": [f"{amount} {('kg', 'lb')[index % 2]}" for index, amount in enumerate(amounts)],
        "months": months,
        "late leading zero": append_rare(["10.2020", "11.2021"] * (row_count // 2), "03.2022"),
        "sparse months": append_rare([None] * row_count, *months[:9]),
        "invalid month": append_rare(months, "13.2020"),
        "skewed dates": days,
        "date objects": append_rare([None] * row_count, date(2020, 1, 1), date(2021, 1, 1)),
        "borderline text": [
            text if index % 3 == 0 else f"k{index}x" for index, text in enumerate(phrases)
        ],
        "borderline phones": [
            f"202-555-{index:04}" if index % 2 else f"k{index}x" for index in indices
        ],
        "dropped": append_rare([f"k{index}" for index in indices], "two words"),
        "nearly constant": append_rare([1] * row_count, 2),
    }


def infer_schema(frame, labels):
    """Return everything that is inferred from the table, or None if the table is invalid."""
    try:
        data = build_dataset(
            split_frame_columns(frame), labels, "y", drop=["dropped"], roles=ColumnRoles("none")
        )
    except InputError:
        return None
    return data.columns, data.schema, data.report, repr(data.classes)


@pytest.mark.parametrize(("seed", "row_count"), [(0, 60), (1, 120), (2, 1200)])
def test_schema_is_independent_of_row_order(seed, row_count):
    rng = np.random.default_rng(seed)
    spellings = np.array(["good", "Good", " GOOD", "bad ", "Bad", "BAD"] * (row_count // 6))
    labels = [pd.Series(spellings), spellings, spellings.astype(object)][seed]
    noise = rng.normal(size=row_count)
    for name, cells in make_columns(rng, row_count).items():
        frame = pd.DataFrame({name: cells, "noise": noise})
        expected = infer_schema(frame, labels)
        assert (expected is None) == (name == "invalid month"), name
        for order in np.arange(row_count)[::-1], *(rng.permutation(row_count) for _ in range(2)):
            assert infer_schema(frame.take(order), labels.take(order)) == expected, name


def test_value_sample_is_independent_of_row_order():
    cells = pd.Series([f"k{index}" for index in range(1000)])
    first, second = (DistinctValues.from_series(rows) for rows in (cells, cells[::-1]))
    sample = first.sample_by_hash(100).strings
    assert len(sample) == 100 and sample == second.sample_by_hash(100).strings


@pytest.mark.parametrize(
    ("values", "is_dropped"),
    [
        (range(30), True),
        (range(1, 31), True),
        (range(2, 32), False),
        ([f"pump {index % 3}x no{index}" for index in range(30)], False),
        ([0, 0, *range(2, 30)], False),
    ],
)
def test_shuffled_row_counter_is_dropped(values, is_dropped):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"n": rng.permutation(values), "x": rng.normal(size=30)})
    _, _, report, _ = infer_schema(frame, np.arange(30) % 2)
    assert ("n" in report.dropped) == is_dropped


def test_row_counter_is_dropped_despite_unlabeled_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"n": np.arange(100), "x": rng.normal(size=100)})
    y = np.where(rng.random(100) < 0.2, None, np.repeat(["a", "b"], 50))
    assert build_dataset(split_frame_columns(frame), y, "y").report.dropped == {"n": "row names"}


def test_leading_rank_is_not_a_row_counter():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"Rank": 1 + rng.permutation(100), "x": rng.normal(size=100)})
    y = frame["Rank"].to_numpy() > 50
    assert not build_dataset(split_frame_columns(frame), y, "y").report.dropped
