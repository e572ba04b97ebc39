"""Parsing a slice column, and partitioning the rows by it."""

import numpy as np
import pandas as pd
import pytest

from lvcnet.datasets.slice_columns import parse_slice_column
from lvcnet.datasets.slicing import partition_rows
from lvcnet.datasets.sources import load_file
from lvcnet.parsing.inference import CellOptions


def count_slice_rows(cells, sources=None, name="column"):
    column = parse_slice_column(name, pd.Series(cells), CellOptions())
    slices = partition_rows(column, sources)
    assert (np.sum([entry.mask for entry in slices], axis=0) == 1).all()
    return {entry.value: entry.mask.sum() for entry in slices}


def test_spelling_variants_merge_and_missing_values_form_a_slice():
    cells = ["Male", "Male", " male", "MALE", "Female", "Female", None, "", "N/A"]
    assert count_slice_rows(cells) == {"Female": 2, "Male": 4, "(missing)": 3}


def test_few_numbers_are_values_and_many_are_quantile_ranges():
    assert count_slice_rows([10, 10, 2, 2, -1, -1, 7]) == {"-1": 2, "2": 2, "10": 2, "(other)": 1}
    assert count_slice_rows([*np.arange(1, 51).repeat(2), np.nan]) == {
        "<= 10": 20,
        "> 10 and <= 20": 20,
        "> 20 and <= 30": 20,
        "> 30 and <= 40": 20,
        "> 40": 20,
        "(missing)": 1,
    }


def test_frequent_extreme_gets_its_own_range():
    assert count_slice_rows([0] * 200 + [*range(1, 21)]) == {"<= 0": 200, "> 0": 20}
    assert count_slice_rows([21] * 200 + [*range(1, 21)]) == {"<= 20": 20, "> 20": 200}


def test_range_edges_are_rounded():
    values = np.random.default_rng(0).uniform(size=100)
    edges = [float(name.split()[-1]) for name in count_slice_rows(values)]
    assert 1e-8 < np.abs(values[:, None] - edges).min() < 0.01


def test_dates_are_cut_into_ranges():
    dates = pd.date_range("2024-01-01", periods=50).strftime("%Y-%m-%d").repeat(2)
    assert count_slice_rows(dates)["<= 2024-01-10"] == 20


def test_only_the_most_frequent_text_values_are_named():
    cells = pd.Series([f"branch_{index}" for index in range(40)]).repeat(np.arange(2, 42))
    counts = cells.value_counts()
    assert count_slice_rows(cells) == counts[:20].to_dict() | {"(other)": counts[20:].sum()}


def test_value_of_one_group_is_not_named():
    cells, sources = ["north"] * 2 + ["south"] * 2, np.array([0, 1, 2, 2])
    assert count_slice_rows(cells, sources) == {"north": 2, "(other)": 2}


@pytest.mark.parametrize("contact", ["ann@example.com", "415-555-0101"])
def test_contact_details_are_not_named(contact):
    counts = count_slice_rows(["web", "shop", "mail", contact] * 3)
    assert counts == {"mail": 3, "shop": 3, "web": 3, "(other)": 3}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("phone", [2025550101, 2025550102] * 10),
        ("id", range(20)),
        ("code", [f"k{index}x" for index in range(20)]),
    ],
)
def test_identifier_column_names_no_value(name, cells):
    assert count_slice_rows(cells, name=name) == {"(other)": 20}


def test_empty_column_is_one_slice():
    assert count_slice_rows([None] * 5) == {"(missing)": 5}


def test_categorical_option_applies_to_dropped_column(tmp_path):
    rows = np.arange(60)
    table = pd.DataFrame({"zone": rows % 15, "x": rows**0.5, "label": rows % 2})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    source = load_file(path, drop=["zone"], categorical=[0], slices=["ZONE", 0])
    (column,) = source.slices.columns
    assert [entry.kind for entry in partition_rows(column, None)] == ["value"] * 15


def test_feature_retains_the_number_format_of_its_table(tmp_path):
    rows = np.arange(1, 51).repeat(2)
    table = pd.DataFrame({"pay": [f"{row},000" for row in rows], "x": rows / 4, "label": rows % 2})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    (column,) = load_file(path, slices=["pay"]).slices.columns
    np.testing.assert_array_equal(column.values, 1000 * rows)
