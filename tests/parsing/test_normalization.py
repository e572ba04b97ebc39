"""Merging and matching of spelling variants, in categories and in class labels."""

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.labels import NO_LABEL, UNKNOWN, encode_labels, find_class_indices
from tests.parsing.conftest import fit_column, parse_cells, to_series

EQUIVALENT = [
    ["yes", "Yes", "YES", " yes "],
    ["red", "Red", "RED", "red."],
    ["New York", "new  york", "NEW\u00a0YORK"],
    ["1", "1.0", "+1", "1.00"],
    ["caf\u00e9", "cafe\u0301", "CAF\u00c9"],
    ["high", "\uff48\uff49\uff47\uff48"],
    ["McDonald", "mcdonald"],
]
DISTINCT = [
    ["hid", "hId"],
    ["AA", "Aa", "aa"],
    ["AaBb", "AABB"],
    ["007", "7"],
    ["1.1", "1.10"],
    ["Y", "y"],
]


@pytest.mark.parametrize("spellings", EQUIVALENT + DISTINCT, ids=str)
def test_labels_and_categories_merge_the_same_variants(spellings):
    cells = [spellings[0], *spellings, "other"] * 3
    expected = 1 if spellings in EQUIVALENT else len(spellings)
    assert len(fit_column(cells, categorical=["x"])[0].categories) == expected + 1
    for labels in to_series(cells), np.array(cells), np.array(cells, object):
        encoded = encode_labels(labels, "y")
        assert len(encoded.classes) == expected + 1 and spellings[0] in encoded.classes
        assert find_class_indices(labels, encoded.classes).tolist() == encoded.y.tolist()
        assert (repr(spellings[1]) in encoded.merge_summary) == (
            spellings in EQUIVALENT
        ) or "caf" in spellings[0]


def test_exact_labels_disables_merging():
    cells = ["yes", "Yes", "1", "1.0"] * 3
    assert len(encode_labels(to_series(cells), "y", exact=True).classes) == 4
    column, codes = fit_column(cells, exact_labels=True, categorical=["x"])
    assert len(column.categories) == 4 and parse_cells(column, cells) == codes.tolist()


def test_boolean_spellings_merge_into_two_values():
    encoded = encode_labels(to_series(["yes", "yes", "Y", "TRUE", "no", "no", "n", "false"]), "y")
    assert encoded.classes[encoded.y].tolist() == ["yes"] * 4 + ["no"] * 4
    pairs = [["no", "yes"], ["N", "Y"], ["FALSE", "TRUE"], ["0", "1"], ["f", "t"], ["0.0", "1.0"]]
    pairs += [pd.Series([False, True]), pd.Series([0, 1]), pd.Series([False, True], dtype=object)]
    for training_cells in pairs:
        column, codes = fit_column(training_cells, categorical=["x"])
        assert all(parse_cells(column, cells) == codes.tolist() for cells in pairs)


@pytest.mark.parametrize(
    ("training_cells", "cells", "expected"),
    [
        (["02134", "04101"], ["4101", "2134.0", "41010"], [1, 0, -1]),
        (["007", "07", "8"], ["7", "07", "08"], [-1, 1, 2]),
        (["AA", "Aa", "b"], ["aa", "B", "?"], [-1, 2, None]),
        (["1.5", "2.5"], ["1,5", "2.50"], [0, 1]),
        (pd.Series([0.1, 9.99]), pd.Series([9.99, 0.1], dtype="float32"), [1, 0]),
        (pd.Series([0.1, 9.99]), pd.Series([9.99], dtype="float32").astype(float), [1]),
        (pd.Series([0.1, 9.99], dtype="float32"), pd.Series([9.99, 0.1]), [1, 0]),
        (["maybe", "no", "yes"], pd.Series([True, False]), [2, 1]),
        (["0", "1", "other"], ["N", "no"], [-1, 0]),
        (["1234567.1", "2"], ["1234567.2"], [-1]),
        (["E", "N", "S"], ["0"], [-1]),
    ],
)
def test_inference_cell_matches_only_a_unique_category(training_cells, cells, expected):
    actual = parse_cells(fit_column(training_cells, categorical=["x"])[0], cells)
    np.testing.assert_array_equal(actual, np.array(expected, float))


def test_mostly_unseen_categories_raise():
    column = fit_column(["male", "female"] * 10)[0]
    assert parse_cells(column, ["M"] * 19) == [-1] * 19
    assert parse_cells(column, ["M"] * 30 + ["male"] * 5)[-1] == 1
    with pytest.raises(InputError, match="'x': 30 of 31 .*row 2 has 'M'.*'female', 'male'"):
        parse_cells(column, ["male", *"MF" * 15, ""])
    open_set_column = fit_column(pd.Series([f"name {n}" for n in range(50)], dtype="category"))[0]
    assert (
        len(open_set_column.categories) == 50
        and parse_cells(open_set_column, ["new"] * 30) == [-1] * 30
    )


def test_find_class_indices_handles_variant_missing_and_unknown_labels():
    labels = to_series(["ripe.", "GREEN", "NA", "", "rotten"])
    indices = find_class_indices(labels, np.array(["green", "ripe"]))
    assert indices.tolist() == [1, 0, NO_LABEL, NO_LABEL, UNKNOWN]
    assert find_class_indices(to_series(["NA"]), np.array(["EU", "NA"])).tolist() == [1]
    spellings_of_one = to_series(["1.0", "+1", "TRUE"])
    assert find_class_indices(spellings_of_one, np.array([0, 1])).tolist() == [1, 1, 1]


def test_category_takes_its_cleanest_most_frequent_spelling():
    cells = ["RED", "red.", "red.", "red.", "Red", " Red", "blue"]
    assert fit_column(cells)[0].categories == ["blue", "Red"]


def test_invalid_utf8_bytes_remain_distinct_categories():
    cells = pd.Series([b"caf\xe8", b"caf\xe9", bytearray(b"tea"), None])
    column, codes = fit_column(cells)
    assert column.categories == [r"caf\xe8", r"caf\xe9", "tea"]
    np.testing.assert_array_equal(parse_cells(column, cells), codes)


def test_bytes_match_the_categories_of_a_format_2_model():
    cells = [b"red", "ros\u00e9".encode()]
    assert parse_cells(CategoryColumn("x", [], list(map(str, cells))), pd.Series(cells)) == [0, 1]
