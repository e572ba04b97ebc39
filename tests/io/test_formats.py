"""Tests of the ARFF, LIBSVM and Parquet readers."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from lvcnet import InputError
from tests.io.conftest import LABELS, load_content, read_frame

ARFF_HEADER = """% a comment
@RELATION 'my orchard'
@attribute 'harvest date' numeric % in weeks
@attribute\tmass\tinteger
@attribute picked date "dd/MM/yyyy 'at' HH:mm"
@attribute "it's" {ripe, 'not, 100% ripe'} % judged by eye
@data
"""
ARFF_BODIES = [
    "1.5,2.25,'01/02/1970 at 12:00',ripe\n?,0,\"03/01/1970 at 00:00\",'not, 100% ripe'\n",
    "1.5\t2.25\t'01/02/1970 at 12:00'\tripe % ok\n\n%\n? 0 '03/01/1970 at 00:00' 'not, 100% ripe'",
    "{0 1.5, 1 2.25, 2 '01/02/1970 at 12:00'}\n{0 ?,2 '03/01/1970 at 00:00',3 'not, 100% ripe'}",
]


@pytest.mark.parametrize("body", ARFF_BODIES, ids=["commas", "whitespace", "sparse"])
@pytest.mark.parametrize("weight", ["", ", {2.5}"])
def test_arff_uses_declared_types_and_weights(body, weight, tmp_path):
    first_row, other_rows = (body.replace(" % ok", "") if weight else body).split("\n", 1)
    data = load_content(tmp_path, f"{ARFF_HEADER}{first_row}{weight}\n{other_rows}", "t.arff").data
    assert (data.schema.inputs, data.schema.target) == (["harvest date", "mass", "picked"], "it's")
    np.testing.assert_array_equal(data.cells, [[1.5, np.nan], [2.25, 0], [31.5, 2]])
    assert data.classes[data.y].tolist() == ["ripe", "not, 100% ripe"]
    assert data.weights.tolist() == [2.5 if weight else 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF_HEADER + "1,2,ripe\n", "line 8 is not a valid row"),
        (ARFF_HEADER + "{9 1}\n", "line 8 is not a valid row"),
        (ARFF_HEADER + "one,2,?,ripe\n", "'harvest date' does not match its declared type.*one"),
        (ARFF_HEADER + "1,2,1970-01-01,ripe\n", "'picked' does not match its declared type"),
        ("@attribute a relational\n@data\n", "line 1 declares no supported attribute type"),
        ("x,y\n1,a\n", "no @data"),
        ("@attribute a real\n@data 1\n2\n", "line 2 must have no values after @data"),
    ],
)
def test_arff_rejects_malformed_content(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_content(tmp_path, content, "t.arff")


WEKA_HEADER = "@attribute x real\n@attribute y {p,q,'?','10%',}\n@data\n"


# The expected values in this test and the next are those of Weka's ArffLoader.
@pytest.mark.parametrize(
    ("row", "label"),
    [
        ("1,p%comment", "p"),
        ("1,'10%'% comment", "10%"),
        ("1,p,", "p"),
        (",1,,p,,", "p"),
        ("{0 1,1 p,},", "p"),
        ("1,'?'", "'?'"),
        ('1,"?"', "'?'"),
    ],
)
def test_arff_tokenizes_as_weka(row, label, tmp_path):
    data = load_content(tmp_path, f"{WEKA_HEADER}{row}\n2,q\n3,?\n", "t.arff").data
    assert data.classes[data.y].tolist() == [label, "q"]
    assert data.cells[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[
            (f"{WEKA_HEADER}{row}\n", "line 4 is not a valid row")
            for row in ("{0 1, 1 q", "{0 1, 1", "{1 q, 0 1}", "{0 1, 0 2}", "{-1 q}", "1,", "1%,p")
        ],
        (WEKA_HEADER + "1,P\n", "'y' does not declare the value 'P'"),
        ("@attribute y {10%,20%}\n@data\n", "line 1 has no closing brace.*% must be quoted"),
    ],
)
def test_arff_rejects_what_weka_rejects(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_content(tmp_path, content, "t.arff")


def test_libsvm_merges_numerically_equal_labels(tmp_path):
    data = load_content(tmp_path, "+1 1:0.5\n-1 1:1\n1 1:2\n-1.0 1:3\n", "t.svm").data
    assert data.classes[data.y].tolist() == [1, -1, 1, -1]


def test_parquet_retains_high_cardinality_categorical_column(tmp_path):
    table = pd.DataFrame({"x": pd.Categorical([f"w{i}" for i in range(60)]), "y": LABELS})
    data = load_content(tmp_path, table.to_parquet(), "t.parquet").data
    assert len(data.columns[0].categories) == 60


DISTANT_DATE = datetime(9999, 12, 31)


def test_parquet_int96_timestamp_does_not_overflow(tmp_path):
    table = pa.table({"x": [DISTANT_DATE]})
    parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_frame(tmp_path / "t.parquet")["x"].tolist() == [DISTANT_DATE]


@pytest.mark.parametrize(
    "columns",
    [
        [pa.array(['{"a": 1}'], pa.json_())],
        [pa.array(["[]"], pa.json_()), pa.array(["text"])],
        [pa.array([1], pa.int8()).cast(pa.bool8())],
        [pa.array([Decimal("1.25")]), pa.array([2**62 + 1])],
        [pa.array([2**63 + 1], pa.uint64()), pa.array([-1])],
        [pa.array([10**18], pa.timestamp("ns")), pa.array([DISTANT_DATE])],
    ],
    ids=lambda columns: ", ".join(str(column.type) for column in columns),
)
def test_parquet_directory_preserves_values_of_every_type(columns, tmp_path):
    for index, column in enumerate(columns):
        parquet.write_table(pa.table({"x": column}), tmp_path / f"{index}.parquet")
    assert read_frame(tmp_path)["x"].tolist() == [column[0].as_py() for column in columns]


def test_parquet_directory_unifies_dates_and_timestamps_in_microseconds(tmp_path):
    for index, column in enumerate([[date(9999, 12, 31)], pa.array([1001], pa.timestamp("ns"))]):
        parquet.write_table(pa.table({"x": column}), tmp_path / f"{index}.parquet")
    assert read_frame(tmp_path)["x"].tolist() == [DISTANT_DATE, datetime(1970, 1, 1, microsecond=1)]
