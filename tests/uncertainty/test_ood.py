"""Tests of the detection of out-of-distribution rows and drifted columns."""

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.uncertainty.ood import OODDetector
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs, make_mixed_table
from tests.uncertainty.conftest import FAST_SETTINGS

ESTIMATOR_CLASSES = [SLPLVCClassifier, KNNLVCClassifier, PiecewiseLinearClassifier]


def get_dominant_reason(model, rows):
    """Return the most frequent (reason, column) if over 90% of the rows have that reason."""
    reasons = model.reject_reasons(rows)
    assert ((reasons["reject_reason"] == "") == model.accepts(rows)).all()
    reason, column = reasons.mode().iloc[0]
    return (reason, column) if (reasons["reject_reason"] == reason).mean() > 0.9 else None


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_reject_reason_names_column_with_and_without_target_error(estimator_class, tmp_path):
    (x, y), x_test = make_mixed_table(600), make_mixed_table(300, seed=1)[0]
    x.loc[5, "size"] = 1e9  # an outlier in the training data must not widen the range
    estimator_class(**FAST_SETTINGS).fit(x, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    future_rows = x_test.assign(since=x_test["since"] + pd.Timedelta(days=2500))
    future_reasons = model.reject_reasons(future_rows)["reject_reason"]
    assert (future_reasons == "").mean() > 0.98
    unseen_rows = x_test.assign(color="mauve", member="maybe")
    cases = [
        (x_test, ("", "")),
        (x_test.assign(noise=None, member=None), ("", "")),
        (x_test.assign(size=1000 * x_test["size"]), ("far out of range", "size")),
        (x_test.assign(noise=-40), ("far out of range", "noise")),
        (x_test.assign(size=None, noise=None, since=None), ("mostly blank", "size")),
        (unseen_rows, ("unseen categories", "color")),
    ]
    for target_error in None, 0.3:
        model.set_params(target_error=target_error)
        for rows, expected in cases:
            assert get_dominant_reason(model, rows) == expected
    with pytest.raises(InputError, match="not seen in training"):
        model.predict(unseen_rows)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_multivariate_outliers_are_rejected(estimator_class):
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    x = np.array([[0, 0, 0, 0], [10, 10, 0, 0], [0, 0, 10, 10]])[y] + rng.normal(0, 0.3, (900, 4))
    model = estimator_class(**FAST_SETTINGS | {"steps": 300}).fit(x, y)
    off_cluster_rows = np.array([10, 0, 10, 0]) + rng.normal(size=(200, 4))
    reasons = model.reject_reasons(off_cluster_rows)["reject_reason"]
    assert (reasons == "far from every centroid or region").mean() > 0.25
    assert model.accepts(x).mean() > 0.99

    x = rng.normal(size=(900, 10))
    extreme_rows = 5 * rng.choice([-1, 1], (50, 10))
    extreme_rows[:, 7] = 8
    model = estimator_class(**FAST_SETTINGS).fit(x, x[:, 7] > 0)
    assert get_dominant_reason(model, extreme_rows) == ("far out of range", "7")


def test_in_distribution_rows_are_accepted():
    """Cover sparse rows, new IDs, a distant rare class, and a single unseen category."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(8000, 6))).mask(rng.random((8000, 6)) < 0.6).add_prefix("x")
    x["student"] = pd.Categorical(rng.integers(2000, size=8000))
    y = np.where(np.arange(8000) % 500, x["student"].cat.codes % 2, 2)
    x.loc[y == 2, "x0":"x5"] = 6 + rng.normal(0, 0.1, (16, 6))
    model = KNNLVCClassifier(**FAST_SETTINGS).fit(x[:6000], y[:6000])
    is_accepted = model.accepts(x[6000:])
    assert is_accepted.mean() > 0.99 and is_accepted[y[6000:] == 2].all()
    assert not model.accepts(x[:3].mask(np.ones((3, 7), bool))).any()
    x, y = make_mixed_table()
    assert KNNLVCClassifier(**FAST_SETTINGS).fit(x, y).accepts(x.assign(member="maybe")).all()


def test_group_specific_column_accepts_unseen_categories():
    x, y = make_blobs(600)
    groups = np.arange(600) // 30
    x = pd.DataFrame(x).add_prefix("x").assign(doctor=[f"d{group}x" for group in groups])
    model = KNNLVCClassifier(**FAST_SETTINGS).fit(x, y, groups=groups)
    assert model.accepts(x.assign(doctor="new")).all()
    assert not model.fit(x, y).accepts(x.assign(doctor="new")).any()


def test_numeric_date_column_accepts_next_year():
    x, y = make_blobs(600)
    x = pd.DataFrame(x).add_prefix("x").assign(month=202301 + np.arange(600) // 50)
    model = KNNLVCClassifier(**FAST_SETTINGS).fit(x, y)
    assert model.accepts(x.assign(month=202401)).mean() > 0.99
    assert not model.accepts(x.assign(month=20240101)).any()


def test_partial_fit_extends_accepted_ranges():
    x, y = make_blobs(300)
    model = KNNLVCClassifier(**FAST_SETTINGS).partial_fit(x, y)
    shifted_x = x + np.array([60, 0, 0, 0])
    assert not model.accepts(shifted_x).any()
    model.partial_fit(shifted_x, y).partial_fit(shifted_x[:1], y[:1])
    assert model.accepts(shifted_x).all() and model.accepts(x).all()
    assert not model.accepts(x - 500).any()


def test_partial_fit_learns_ranges_from_single_row_batches():
    (x, y), model = make_blobs(24), KNNLVCClassifier(**FAST_SETTINGS)
    for index in range(24):
        model.partial_fit(x[index : index + 1], y[index : index + 1], classes=[0, 1, 2])
    assert model.accepts(make_blobs(seed=1)[0]).mean() > 0.95 and not model.accepts(1000 * x).any()


@pytest.mark.parametrize("row_count", [1, 2, 300])
def test_ranges_store_no_unique_value(row_count):
    cells = np.random.default_rng(0).lognormal(9, 1, (row_count, 1))
    detector = OODDetector.fit([NumberColumn("x")], cells, None, [], [])
    assert not np.isin([detector.low, detector.high], cells).any()


def test_moved_columns_reports_only_drifted_columns():
    (x, y), x_test = make_mixed_table(600), make_mixed_table(300, seed=1)[0]
    x["price"] = np.resize([9.99, 0.1, 0.1, 25.3], 600)
    x_test["price"] = np.resize([0.1, 9.99, 0.1, 25.3], 300)
    model = KNNLVCClassifier(**FAST_SETTINGS).fit(x, y)
    assert not any(model.moved_columns(x_test[start : start + 25]) for start in range(0, 275, 10))
    rounded_prices = x_test["price"].astype("float32")
    stable_rows = x_test.assign(since=pd.Timestamp("2030-01-01"), price=rounded_prices)
    assert not model.moved_columns(stable_rows)
    drift = model.moved_columns(x_test.assign(size=x_test["size"] / 2.2, color="red", noise=None))
    assert drift.keys() == {"size", "color", "noise"}
    assert drift["size"].startswith(f"its median is {x_test['size'].median() / 2.2:.4g}, against 1")
    assert "100% of its values are 'red'" in drift["color"]
    assert "100% of its values are missing" in drift["noise"]
    assert "at most" in model.moved_columns(x_test.assign(noise=5 * x_test["noise"]))["noise"]
