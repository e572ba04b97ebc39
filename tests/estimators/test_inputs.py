"""The estimators parse in-memory labels and columns by the same rules as files."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError, InputWarning, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.estimators.inputs import to_column_role
from tests.conftest import make_blobs

X, Y = make_blobs(n_classes=2, spread=0.1)


def make_classifier(**parameters):
    return KNNLVCClassifier(steps=20, teacher="none", random_state=0, **parameters)


@pytest.mark.parametrize("n_rows", [300, 3000], ids=["torch", "kernel"])
@pytest.mark.parametrize(
    ("fit_dtype", "predict_dtype"), [("float64", "float32"), ("float32", "float64")]
)
def test_probabilities_match_across_float_dtypes(fit_dtype, predict_dtype, n_rows):
    rng = np.random.default_rng(0)
    prices = rng.integers(1, 30, 3000) - rng.choice([0, 0.01], 3000)
    x, y = prices[:, None], prices % 1 > 0
    model = SLPLVCClassifier(steps=200, teacher="none", random_state=0).fit(x.astype(fit_dtype), y)
    expected = model.predict_proba(x[:n_rows].astype(fit_dtype))
    actual = model.predict_proba(x[:n_rows].astype(predict_dtype))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert model.score(x.astype(predict_dtype), y) > 0.85


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
def test_labels_are_parsed_like_csv_values(container):
    labels = [" yes ", "?", "Yes", "NaN", *np.where(Y, "yes", "no")[4:].tolist()]
    with pytest.warns(InputWarning) as records:
        model = make_classifier().fit(X, container(labels))
    missing_message, merged_message = (str(record.message) for record in records)
    assert missing_message == "dropped 2 rows with a missing label"
    assert merged_message.startswith("parsed the labels 'Yes' as ")
    assert records[0].filename == __file__
    assert model.classes_.tolist() == ["no", "yes"]
    assert model.score(X, container(labels)) == pytest.approx(1 - 2 / 238)
    with pytest.warns(InputWarning, match="dropped 2 rows"):
        model.partial_fit(X, container(labels), classes=["No", "YES"])
    with pytest.warns(InputWarning, match="dropped 2 rows"):
        assert len(make_classifier(exact_labels=True).fit(X, container(labels)).classes_) == 3


def test_fit_warns_about_na_labels():
    labels = ["NA"] * 3 + np.where(Y, "EU", "AS")[3:].tolist()
    with pytest.warns(InputWarning) as records:
        assert make_classifier().fit(X, labels).classes_.tolist() == ["AS", "EU"]
    message = str(records[-1].message)
    assert message.startswith("3 rows") and "'NA'" in message and "exact_labels" in message


def test_predict_preserves_consistent_label_padding():
    labels = np.where(Y, " >50K", " <=50K")
    assert (make_classifier().fit(X, labels).predict(X) == labels).all()


def test_score_ignores_missing_labels_and_counts_unknown_labels_as_errors():
    model, labels = make_classifier().fit(X, Y), np.r_[np.nan, 7, Y[2:]]
    assert model.score(X, labels) == pytest.approx(238 / 239)
    assert model.score(X, labels, sample_weight=np.r_[1, 238, np.ones(238)]) == 0.5
    with pytest.raises(InputError, match="y must have a label for at least one row"):
        model.score(X, [None] * len(X))


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        (-1, "must be finite and non-negative, got -1"),
        (np.r_[1, np.nan, np.ones(238)], "must be finite and non-negative, got nan"),
        (0, "must have at least one positive weight, got all zeros"),
        ([1, 2], r"must have shape \(240,\), got \(2,\)"),
    ],
    ids=["negative", "nan", "zero", "shape"],
)
def test_fit_rejects_invalid_sample_weight(sample_weight, message):
    with pytest.raises(InputError, match=f"sample_weight {message}"):
        make_classifier().fit(X, Y, sample_weight)


def test_class_weight_keys_match_label_variants():
    x, y = make_blobs(n_classes=2, spread=3)
    labels = np.array(["1", "2"])[y]
    expected = make_classifier().fit(x, labels, sample_weight=1 + 2 * y).predict_proba(x)
    for class_weight in {"1": 1, "2": 3}, {2: 3}, {"1": 1, "2": 3, "3": 9}:
        model = make_classifier(class_weight=class_weight).fit(x, labels)
        assert (model.predict_proba(x) == expected).all()
    with pytest.raises(InputError, match="'two' is not among the classes"):
        make_classifier(class_weight={"two": 3}).fit(x, labels)


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut(Y, [-1, 0, 1]),
        pd.Series(pd.cut(Y, [-np.inf, 0.5, np.inf], right=False)),
        pd.Series(pd.period_range("2020-01", periods=2, freq="M")[Y]),
        pd.Series(pd.date_range("2020-01-01", periods=2, tz="UTC")[Y]),
        np.array([date(2020, 1, 1), date(2021, 1, 1)])[Y],
        np.array([Decimal("0.5"), Decimal("1.5")])[Y],
    ],
    ids=lambda labels: type(np.asarray(labels)[0]).__name__,
)
def test_save_and_load_preserve_object_labels(labels, tmp_path):
    make_classifier().fit(X, labels).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict(X).tolist() == list(labels)
    assert model.score(X, labels) == 1


def test_fit_warns_about_dropped_identifier_columns():
    frame = pd.DataFrame({"n": range(240), "x": X[:, 0], "name": [f"a{i}" for i in range(240)]})
    with pytest.warns(InputWarning, match=r"'n' \(row names\), 'name' \(text identifier\)\. "):
        make_classifier().fit(frame.assign(constant=1, empty=None), Y)
    categorical_frame = frame[["x", "name"]].astype({"name": "category"})
    assert not make_classifier().fit(categorical_frame, Y).dropped_columns_


def test_partial_fit_distinguishes_unseen_from_missing_categories():
    frame = pd.DataFrame({"x": X[:, 0], "color": np.resize(["red", "blue", None], 240)})
    unseen_model, missing_model = (
        make_classifier().fit(frame, Y).partial_fit(frame[:10].assign(color=value), Y[:10])
        for value in ("mauve", None)
    )
    assert (unseen_model.module_.centroids != missing_model.module_.centroids).any()


def test_fit_warns_about_continuous_target():
    with pytest.warns(InputWarning, match="'label' looks continuous: its 24 ordered values"):
        make_classifier().fit(X, X[:, 0].argsort().argsort() // 10)


def test_email_addresses_are_stored_only_if_listed_as_categorical(tmp_path):
    addresses = pd.Categorical([f"user{index % 8}@example.org" for index in range(240)])
    frame = pd.DataFrame({"x": X[:, 0], "sender": addresses})
    with pytest.warns(InputWarning, match=r"'sender' \(email addresses.* categorical parameter"):
        make_classifier().fit(frame, Y).save(tmp_path / "default")
    make_classifier(categorical=["sender"]).fit(frame, Y).save(tmp_path / "listed")
    assert b"example.org" not in (tmp_path / "default").read_bytes()
    assert b"example.org" in (tmp_path / "listed").read_bytes()


def test_fit_drops_nested_columns():
    rows = [{"x": x, "tags": ["a"] * (x > 0), "extra": {"k": 1}} for x in X[:, 0].tolist()]
    with pytest.warns(InputWarning, match=r"'tags' \(lists or dicts\), 'extra' \(lists or dicts\)"):
        model = make_classifier().fit(rows, Y)
    assert (model.predict(rows) == model.predict([{"x": x} for x in X[:, 0]])).all()


def test_bytes_are_parsed_as_text(tmp_path):
    colors, labels = np.where(Y, "ros\u00e9", "blue"), np.where(Y, "\u00e9t\u00e9", "hiver")
    frame = pd.DataFrame({"color": colors, "size": X[:, 0].round(2).astype(str)})
    array = np.char.encode(frame.to_numpy(str))
    binary_frame = pd.DataFrame(array.astype(object), columns=[b"color", b"size"])
    expected = make_classifier().fit(frame, labels).predict_proba(frame)
    make_classifier().fit(binary_frame, np.char.encode(labels)).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict(frame).tolist() == labels.tolist()
    assert model.score(frame, np.char.encode(labels)) == 1
    tables = frame, array, binary_frame.iloc[:, ::-1], binary_frame.astype({b"color": "category"})
    for rows in *tables, binary_frame.to_dict("records"), frame.map(str.encode).to_dict("records"):
        np.testing.assert_array_equal(model.predict_proba(rows), expected)
        np.testing.assert_allclose(model.predict_proba(rows[:2]), expected[:2], atol=1e-6)


@pytest.mark.parametrize("dtype", [float, int, str])
def test_masked_cells_are_missing(dtype):
    values = (10 * X).astype(int)
    mask = np.random.default_rng(0).random(X.shape) < 0.2
    masked = np.ma.array(np.where(mask, -9999, values).astype(dtype), mask=mask)
    filled = np.where(mask, np.nan, values)
    expected = make_classifier().fit(filled, Y).predict_proba(filled)
    model = make_classifier().fit(masked, Y)
    records = [dict(enumerate(row)) for row in masked]
    for rows in masked, list(masked), list(map(list, masked)), records, dict(enumerate(masked.T)):
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)
    for row_count in 5, 240:
        actual = model.model_.predict_proba(masked[:row_count])
        np.testing.assert_allclose(actual, expected[:row_count], atol=1e-6)


@pytest.mark.parametrize("dtype", [float, int, str])
def test_masked_labels_are_missing(dtype):
    labels = np.ma.array(np.r_[9, 9, Y[2:]].astype(dtype), mask=np.arange(240) < 2)
    model = make_classifier()
    for method in model.partial_fit, model.partial_fit, model.fit:
        with pytest.warns(InputWarning, match="dropped 2 rows with a missing label"):
            assert method(X, labels).classes_.tolist() == np.array([0, 1], dtype).tolist()
    assert model.score(X, labels) == model.score(X, list(labels)) == 1


def test_masked_weights_raise_and_masked_groups_are_missing():
    values = np.ma.masked_equal(2**60 + np.arange(240) % 40, 2**60)
    with pytest.raises(InputError, match="sample_weight .* got a masked value"):
        make_classifier().fit(X, Y, values)
    assert to_column_role(values, "groups", 240).tolist() == values.tolist()
    dates = np.ma.array(np.array(["2020-01-01", "2020-01-02"], "datetime64[s]"), mask=[0, 1])
    assert to_column_role(dates, "times", 2).isna().tolist() == [False, True]
