"""Single rows, dicts, typed data frames and slices get the same predictions as a whole table."""

import pickle
from collections import defaultdict
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from types import MappingProxyType
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet import InputError, SLPLVCClassifier
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.dates import DateColumn
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.parsing.records import SmallBatchParser
from lvcnet.parsing.table import parse_column, parse_table
from tests.conftest import make_mixed_table

COLUMNS = [
    NumberColumn("x", decimal=".", separators=".", max_magnitude=100.0),
    NumberColumn("x", ["-999", "0.1", "none"], decimal=",", separators=",", max_magnitude=1e4),
    NumberColumn("x", unit="%", max_magnitude=100.0),
    NumberColumn("x", unit="kg", is_binary=True),
    DateColumn("x", dayfirst=True, last_year=2050),
    CategoryColumn("x", ["-999"], ["no", "yes"]),
    CategoryColumn("x", [], ["0.1", "03", "É", "red"], words={"red": [1, 2], "é": [3, 4]}),
]
CELLS = [None, np.nan, pd.NA, pd.NaT, np.inf, 3, 3.0, 0.1, -999, True, 10**30, Decimal("0.1")]
CELLS += [np.float32(0.1), np.int64(3), "", " ", "?", "3", "-0.10", "1.234", "1,5", "-999", "12%"]
CELLS += ["5 g", "yes", " Red", "E\u0301", "red, É", "inf", "2024-02-29", "2023-02-29", "Feb-2018"]
CELLS += ["2024-01-02T03:04:05.5+02:00", "2024-01-02 03:04"]
CELLS += ["01/02/2024", "13/02/2024", "02/13/2024"]
CELLS += [date(1969, 5, 1), datetime(2024, 1, 2, 3, tzinfo=UTC), pd.Timestamp("2024-01-02 03:04")]


@cache
def get_fitted_model():
    return SLPLVCClassifier(steps=50, teacher="none", random_state=0).fit(*make_mixed_table())


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column.kind)
def test_small_batch_parser_matches_parse_table(column):
    rng, fast_path_count = np.random.default_rng(0), 0
    pairs = [[CELLS[i] for i in rng.integers(len(CELLS), size=2)] for _ in range(60)]
    for cells in [[cell] for cell in CELLS] + pairs:
        actual = SmallBatchParser([column], ["x"])([{"x": cell} for cell in cells])
        if actual is not None:
            frame = pd.DataFrame({"x": pd.Series(cells, dtype=object if len(cells) > 1 else None)})
            expected = parse_table([column], frame, {})
            np.testing.assert_allclose(actual, expected, 1e-14, err_msg=repr(cells))
            fast_path_count += 1
    assert fast_path_count > 15


def test_small_batch_parser_caches_values_by_column(monkeypatch):
    parse_spy = Mock(wraps=parse_column)
    monkeypatch.setattr("lvcnet.parsing.records.parse_column", parse_spy)
    kilograms, grams = NumberColumn("a", unit="kg"), NumberColumn("b", unit="g")
    two_column_parser = SmallBatchParser([kilograms, grams], [])
    one_column_parser = SmallBatchParser([grams], [])
    for _ in range(3):
        assert two_column_parser([{"a": "500 g", "b": "500 g"}]).tolist() == [[0.5, 500]]
        assert one_column_parser([{"b": "500 g"}]).tolist() == [[500]]
    assert parse_spy.call_count == 3


@pytest.mark.parametrize("method_name", ["predict", "predict_proba", "accepts"])
def test_predictions_match_across_input_formats(method_name):
    method, (rows, _) = getattr(get_fitted_model(), method_name), make_mixed_table(40, seed=1)
    rows.loc[1, "size"], rows.loc[2, "color"] = 1e7, None
    expected, records, array = method(rows), rows.to_dict("records"), rows.to_numpy()
    json_records = rows.assign(since=rows["since"].astype(str)).to_dict("records")
    typed = rows.astype({"color": pd.CategoricalDtype(["red", "x", "green", "dark blue"])})
    for table in records, json_records, rows.to_dict("list"), typed, array, rows.iloc[:, ::-1]:
        np.testing.assert_array_equal(method(table), expected)
    for batch in records[:3], json_records[:3], typed[:3], array[:3]:
        np.testing.assert_array_equal(method(batch), expected[:3])
    uppercase_record = {name.upper(): cell for name, cell in records[1].items()} | {"extra": [1]}
    for row in records[1], uppercase_record, MappingProxyType(json_records[1]), typed[1:2]:
        np.testing.assert_array_equal(method(row), expected[1:2])


def test_invalid_record_error_names_column():
    model, record = get_fitted_model(), make_mixed_table(1)[0].to_dict("records")[0]
    with pytest.raises(InputError, match="no column 'size'"):
        model.predict({name: cell for name, cell in record.items() if name != "size"})
    for cell, message in ("big", "must contain numbers, but row 1 has 'big'"), (np.inf, "infinite"):
        with pytest.raises(InputError, match=f"'size'.*{message}"):
            model.predict(record | {"size": cell})


def test_record_prediction_is_independent_of_other_records():
    codes = [10**17 + offset for offset in range(3)]
    rows = pd.DataFrame({"code": pd.Categorical(codes * 20), "Age": np.arange(60) % 7})
    model = SLPLVCClassifier(steps=50, teacher="none", random_state=0).fit(rows, [0, 1, 2] * 20)
    records = [{"code": code, "Age": 3} for code in codes]
    assert model.predict([*records, {"Age": 3}])[:3].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="both 'Age' and 'age'"):
        model.predict([*records, {"code": codes[0], "age": 3}])


def test_predict_uses_string_enum_values_and_ignores_dict_defaults():
    model, rows = get_fitted_model(), make_mixed_table(30)[0]
    expected = model.predict_proba(rows.assign(color="red"))
    red = Enum("Color", {"RED": "red"}, type=str).RED
    rows["color"] = pd.Series([red] * 30, dtype=object)
    np.testing.assert_array_equal(model.predict_proba(rows), expected)
    with pytest.raises(InputError, match="no column 'color'"):
        model.predict(defaultdict(float, size=1))


def test_predict_rejects_infinite_value_in_large_frame():
    rows, _ = make_mixed_table(5000)
    rows.loc[4321, "size"] = -np.inf
    with pytest.raises(InputError, match="'size' contains an infinite value: row 4322"):
        get_fitted_model().predict_proba(rows)


def test_predictions_reflect_changes_to_module():
    model, (rows, _) = pickle.loads(pickle.dumps(get_fitted_model())), make_mixed_table(30)
    before = model.predict_proba(rows)
    model.module_.centroids.data.add_(torch.randn(model.module_.centroids.shape))
    after = model.predict_proba(rows)
    assert abs(after - before).max() > 0.1
    model.module_.double()
    np.testing.assert_allclose(model.predict_proba(rows), after, atol=1e-5)


@pytest.mark.parametrize(
    "method_name",
    [
        "predict",
        "predict_proba",
        "accepts",
        "reject_reasons",
        "contributions",
        "counterfactuals",
        "explain",
        "encode",
    ],
)
def test_empty_input_returns_empty_result(method_name):
    model, rows = get_fitted_model(), make_mixed_table(2)[0]
    method = getattr(model, method_name)
    expected_shape = 0, *method(rows).shape[1:]
    for empty in [], (), np.array([]), np.zeros((0, 5)), pd.DataFrame(), rows[:0]:
        assert method(empty).shape == expected_shape
    assert model.moved_columns([]) == {}
    with pytest.raises(InputError, match="X has 4 features"):
        method(np.zeros((0, 4)))
