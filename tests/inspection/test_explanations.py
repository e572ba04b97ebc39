"""Attributions, importances, counterfactuals and prototypes, against reference implementations."""

from functools import cache
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.estimators import BaselineClassifier
from plc import PiecewiseLinearClassifier
from tests.conftest import FORMAT_1, make_blobs, make_mixed_table, make_rare_event_table

FAST_SETTINGS = {"teacher": "none", "steps": 200, "max_epochs": 4, "random_state": 0}
MODEL_FACTORIES = {
    "slp_lvc": lambda: SLPLVCClassifier(**FAST_SETTINGS),
    "knn_lvc": lambda: KNNLVCClassifier(**FAST_SETTINGS, k=3),
    "plc": lambda: PiecewiseLinearClassifier(**FAST_SETTINGS),
    "rules": lambda: PiecewiseLinearClassifier(recipe="rules", teacher="none", random_state=0),
    "mlp": lambda: BaselineClassifier(random_state=0),
}
parametrize_models = pytest.mark.parametrize("model_name", MODEL_FACTORIES)


def make_table(n_rows, seed):
    """The label depends most on `a`, then on `b` if `kind` is "p", then on `c`, not on `noise`."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "noise"])
    x = x.assign(c=rng.integers(20, size=n_rows), kind=rng.choice(["p", "q", "r"], n_rows))
    log_odds = 2.5 * x["a"] + 3 * x["b"] * (x["kind"] == "p") + (x["c"] - 10) / 5
    return x, np.where(log_odds + rng.logistic(size=n_rows) > 0, "yes", "no")


@cache
def get_fitted_model(model_name):
    return MODEL_FACTORIES[model_name]().fit(*make_table(1500, 0))


def compute_exact_shapley_values(model, rows, background):
    """Attribute the second class's log-odds, taking the absent columns from `background`."""
    names, n_columns = list(rows), len(rows.columns)
    repeated_rows = rows.loc[rows.index.repeat(len(background))]
    tiled_background = pd.concat([background] * len(rows))

    @cache
    def evaluate_coalition(coalition):
        columns = {name: repeated_rows[name].to_numpy() for name in coalition}
        log_probabilities = np.log(model.predict_proba(tiled_background.assign(**columns)))
        return (log_probabilities[:, 1] - log_probabilities[:, 0]).reshape(len(rows), -1).mean(1)

    def compute_shapley_value(name):
        return sum(
            (evaluate_coalition(coalition | {name}) - evaluate_coalition(coalition))
            / comb(n_columns - 1, size)
            / n_columns
            for size in range(n_columns)
            for coalition in map(frozenset, combinations(set(names) - {name}, size))
        )

    return np.column_stack([compute_shapley_value(name) for name in names])


def compute_top_two_log_odds(model, rows):
    sorted_probabilities = np.sort(model.predict_proba(rows))
    return np.log(sorted_probabilities[:, -1] / sorted_probabilities[:, -2])


@parametrize_models
def test_contributions_sum_to_log_odds_and_match_shapley_values(model_name):
    model, rows = get_fitted_model(model_name), make_table(40, 1)[0]
    contributions, log_odds = model.contributions(rows), compute_top_two_log_odds(model, rows)
    assert list(contributions) == [*rows, "(baseline)"]
    np.testing.assert_allclose(contributions.sum(axis=1), log_odds, atol=1e-3)

    signs = np.where(model.predict(rows) == "yes", 1, -1)
    estimated = contributions[list(rows)].mul(signs, axis=0).to_numpy()
    exact = compute_exact_shapley_values(model, rows, make_table(60, 0)[0])
    assert np.corrcoef(estimated.ravel(), exact.ravel())[0, 1] > 0.93
    magnitudes = contributions[list(rows)].abs().mean()
    assert magnitudes.idxmax() == "a"
    assert magnitudes["noise"] < magnitudes["a"] / 5
    np.testing.assert_allclose(model.contributions(rows[7:8]), contributions[7:8], atol=1e-3)


def test_contributions_have_input_columns_and_index(tmp_path):
    x, y = make_mixed_table()
    x["title"] = [
        f"{'night cook' if label == 'mid' else 'day nurse'} u{i}x" for i, label in enumerate(y)
    ]
    SLPLVCClassifier(**FAST_SETTINGS).fit(x.assign(constant=1), y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    rows = x[::-7].rename(columns=str.upper).iloc[:, ::-1].assign(extra=3)
    contributions, log_odds = model.contributions(rows), compute_top_two_log_odds(model, rows)
    assert list(contributions) == [*rows, "(baseline)"]
    assert contributions.index.equals(rows.index)
    np.testing.assert_allclose(contributions.sum(axis=1), log_odds, atol=1e-3)
    assert not contributions["extra"].any()
    assert contributions["TITLE"].abs().mean() > contributions["NOISE"].abs().mean()
    assert model.contributions(rows[:0]).shape == (0, 8)


def test_contributions_explain_class_selected_by_threshold():
    frame, y = make_rare_event_table(600)
    x = frame.to_numpy()
    model = SLPLVCClassifier(**FAST_SETTINGS, threshold=0.1).fit(x, y)
    log_probabilities, is_positive = np.log(model.predict_proba(x)), model.predict(x) == "bad"
    contributions = model.contributions(x)
    assert list(contributions) == [0, 1, "(baseline)"]
    assert contributions[0][is_positive].mean() > 0
    log_odds = (log_probabilities[:, 0] - log_probabilities[:, 1]) * (2 * is_positive - 1)
    np.testing.assert_allclose(contributions.sum(axis=1), log_odds, atol=1e-3)


def test_contributions_identify_informative_column_in_wide_table():
    x = np.random.default_rng(0).normal(size=(800, 40))
    model = SLPLVCClassifier(**FAST_SETTINGS).fit(x, x[:, 23] > 0)
    high_margin_rows = x[np.abs(x[:, 23]) > 1]
    top_columns = model.contributions(high_margin_rows).iloc[:, :-1].idxmax(axis=1)
    assert (top_columns == 23).mean() > 0.95


@parametrize_models
def test_importances_match_prediction_changes_under_permutation(model_name):
    model, rows = get_fitted_model(model_name), make_table(3000, 1)[0]
    predicted = model.predict(rows)
    permuted_tables = [rows.assign(**{name: np.roll(rows[name], 1)}) for name in rows]
    flip_rates = np.array([(model.predict(table) != predicted).mean() for table in permuted_tables])
    importances = model.feature_importances_
    assert importances.argmax() == flip_rates.argmax()
    assert importances[flip_rates > 0].all()
    np.testing.assert_allclose(importances, flip_rates / flip_rates.sum(), atol=0.06)


def test_importances_detect_interaction_without_main_effects():
    x = np.random.default_rng(0).normal(size=(1000, 4))
    model = SLPLVCClassifier(**FAST_SETTINGS).fit(x, x[:, 0] * x[:, 1] > 0)
    assert model.feature_importances_[:2].min() > 0.35


def find_edited_cells(edited, rows):
    return (edited.astype(object) != rows.astype(object)) & ~(edited.isna() & rows.isna())


@parametrize_models
def test_counterfactuals_change_class_with_minimal_in_range_edits(model_name):
    model, train, rows = get_fitted_model(model_name), make_table(1500, 0)[0], make_table(150, 1)[0]
    edited = model.counterfactuals(rows)
    assert (edited.dtypes == rows.dtypes).all()
    assert (model.predict(edited) != model.predict(rows)).all()
    is_edited = find_edited_cells(edited, rows)
    assert is_edited.sum(axis=1).median() == 1
    assert set(edited["kind"]) <= set("pqr")
    for name in "abc":
        assert edited[name][is_edited[name]].between(train[name].min(), train[name].max()).all()

    # Reverting any one edit restores the class, and so does shrinking a numeric edit slightly.
    for name in rows:
        reverted = edited.assign(**{name: rows[name]})[is_edited[name]]
        assert (model.predict(reverted) == model.predict(rows[is_edited[name]])).all()
    shrunk = edited.assign(a=edited["a"] + 0.1 * np.sign(rows["a"] - edited["a"]))[is_edited["a"]]
    assert (model.predict(shrunk) == model.predict(rows[is_edited["a"]])).mean() > 0.9


@parametrize_models
def test_counterfactuals_preserve_fixed_columns(model_name):
    model, rows = get_fitted_model(model_name), make_table(150, 1)[0]
    edited = model.counterfactuals(rows, fixed=["A", "b"])
    has_result = edited.notna().all(axis=1)
    assert 0 < has_result.mean() < 1
    assert edited[~has_result].isna().all().all()
    assert not find_edited_cells(edited, rows)[has_result][["a", "b"]].any().any()
    assert (model.predict(edited[has_result]) != model.predict(rows[has_result])).all()
    assert model.counterfactuals(rows, fixed=list(rows)).isna().all().all()


DATES = pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(200), "D")
COLUMNS_BY_FORMAT = {
    "currency": [f"${n * 37:,}.50" for n in range(200)],
    "percent": [f"{n / 4}%" for n in range(200)],
    "unit": [f"{n / 10} kg" for n in range(200)],
    "decimal comma": [f"{n / 100:.2f}".replace(".", ",") for n in range(200)],
    "clock time": [f"{n // 12}:{n % 12 * 5:02}" for n in range(200)],
    "duration": pd.to_timedelta(np.arange(200), "min"),
    "day first": DATES.strftime("%d/%m/%Y"),
    "time zone": DATES.tz_localize("Asia/Tokyo"),
    "float32": np.linspace(0, 1, 200, dtype="float32"),
    "nullable": pd.array(range(0, 600, 3), "Int64"),
    "bool": np.arange(200) >= 100,
    "categorical": pd.Categorical(np.arange(200) // 50),
}


@pytest.mark.parametrize("format_name", COLUMNS_BY_FORMAT)
def test_counterfactuals_preserve_column_format(format_name):
    noise = np.random.default_rng(0).normal(size=200)
    x = pd.DataFrame({"noise": noise, "signal": COLUMNS_BY_FORMAT[format_name]})
    model = KNNLVCClassifier(**FAST_SETTINGS | {"steps": 40}).fit(x, np.arange(200) >= 100)
    rows = x[60::9]
    edited = model.counterfactuals(rows, fixed="noise")
    assert (model.predict(edited) != model.predict(rows)).all()
    assert edited.notna().all().all()
    if format_name != "decimal comma":
        assert edited["signal"].dtype.kind == rows["signal"].dtype.kind
    assert edited["signal"].map(str).ne(rows["signal"].map(str)).all()


def test_counterfactuals_edit_multiple_columns_when_necessary():
    x = np.random.default_rng(0).integers(10, size=(2000, 6))
    model = SLPLVCClassifier(**FAST_SETTINGS).fit(x, x.sum(1) > 34)
    rows = x[x.sum(1) < 18][:30]
    edited = model.counterfactuals(rows)
    assert model.predict(edited).all()
    assert (edited != rows).sum(axis=1).between(2, 4).all()
    assert edited.dtypes.eq(int).all()
    assert edited.max().max() <= 9


def test_prototypes_summarize_rows_assigned_to_centroids(tmp_path):
    x, y = make_mixed_table(600)
    y[::15] = "mid"
    KNNLVCClassifier(**FAST_SETTINGS, centroids_per_class=3).fit(x, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    prototypes, explanation = model.prototypes(), model.explain(x)
    assert len(prototypes) == 9

    groups = x.assign(is_correct=explanation["prediction"] == y).groupby(explanation["centroid"])
    large_centroids = groups.size()[groups.size() >= 20].index
    profiles = prototypes.loc[large_centroids]
    row_fractions = groups.size()[large_centroids] / 600
    accuracies = groups["is_correct"].mean()[large_centroids]
    median_sizes = groups["size"].quantile(0.5, "lower")[large_centroids]
    np.testing.assert_allclose(profiles["(share)"], row_fractions, atol=1e-6)
    np.testing.assert_allclose(profiles["(accuracy)"], accuracies, atol=1e-6)
    np.testing.assert_allclose(profiles["size"], median_sizes, atol=0.5)
    assert (profiles["since"] == groups["since"].quantile(0.5, "lower")[large_centroids]).all()
    assert (model.predict(profiles) == profiles["(class)"]).all()

    descriptions = profiles.groupby("(class)")["(sets it apart)"].agg(" ".join)
    assert "color is red" in descriptions["low"]
    assert "high size" in descriptions["high"]
    assert "low size" in descriptions["mid"]


def test_prototypes_describe_rarely_predicted_class():
    model = SLPLVCClassifier(**FAST_SETTINGS, centroids_per_class=1).fit(
        *make_rare_event_table(1000)
    )
    prototypes = model.prototypes()
    assert prototypes["debt"][0] > prototypes["debt"][1] + 4
    assert prototypes["(share)"][0] < 0.05


def test_model_file_discloses_no_training_row(tmp_path):
    x, y = make_blobs(60)
    y[:2], x[:2] = 3, x[:2] + 7
    model = KNNLVCClassifier(**FAST_SETTINGS).fit(x, y)
    assert model.prototypes().query("`(class)` == 3").iloc[:, 4:].isna().all().all()
    model.save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert max(sum(cell.tobytes() in content for cell in row) for row in x) <= 1


def test_format_1_model_supports_contributions_but_not_prototypes_or_counterfactuals():
    model, rows = load(FORMAT_1 / "slp_lvc.safetensors"), pd.read_csv(FORMAT_1 / "rows.csv")
    log_odds = compute_top_two_log_odds(model, rows)
    np.testing.assert_allclose(model.contributions(rows).sum(axis=1), log_odds, atol=1e-3)
    with pytest.raises(InputError, match="Retrain the model"):
        model.prototypes()
    with pytest.raises(InputError, match="Retrain the model"):
        model.counterfactuals(rows)
