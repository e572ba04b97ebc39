"""Tests of the `rules` recipe, including an independent interpreter of the printed rules."""

import json
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

from lvcnet import load
from lvcnet.export import write_onnx
from plc import PiecewiseLinearClassifier
from plc.short_rules.rows import WeightedRows
from plc.short_rules.splits import ObliqueSplit, SplitFinder
from plc.short_rules.terms import FeatureInfo
from plc.short_rules.tree import Tree, refine_splits
from tests.conftest import import_onnxruntime, make_blobs, make_rare_event_table

NAME = r'(?:"(?:\\.|[^"\\])*"|[\w.]+)'
PREDICATE = rf"({NAME}) is (not )?(?:one of \(((?:{NAME}(?:, )?)+)\)|({NAME}))"
VALUE = r"-?[\d.]+(?:-\d\d-\d\d(?: [\d:]{8})?)?"
SUMMAND = rf"([-+]) (?:([\d.]+)\*)?(\[(?:{NAME}|[ ,()])*\]|{NAME})"
CONDITION = r'(?:^| and )((?:"(?:\\.|[^"\\])*"|(?! and )[^"])+)'
RULE = rf"(?m)^(\d+)\. ({NAME}) if (.*)"
RULE_STATISTICS = r"\(([\d.]+)% of rows, probability (\d+)%, right on (\d+)% of (\d+)"


def make_classifier(**settings):
    defaults = {"teacher": "none", "random_state": 0}
    return PiecewiseLinearClassifier(recipe="rules", **defaults | settings)


def unquote_name(name):
    return json.loads(name) if name.startswith('"') else name


def to_fraction(value):
    is_date = isinstance(value, pd.Timestamp) or re.search(r"\d-\d", str(value))
    return Fraction(pd.Timestamp(value).value if is_date else str(value))


def evaluate_rules(text, row):
    """Return (number, class) for each rule in `text` that `row` matches, in exact arithmetic."""
    note = text.partition("counts as: ")[2].partition(".\n")[0].removesuffix(".")
    imputed_values = {
        unquote_name(name): value for name, value in re.findall(f"({NAME}) ({VALUE})", note)
    }
    sums = dict(re.findall(r"(?m)^(S\d+) = (.*)", text))

    def evaluate_predicate(predicate):
        name, negation, category_list, category = re.fullmatch(PREDICATE, predicate).groups()
        value = row[unquote_name(name)]
        categories = map(unquote_name, re.findall(NAME, category_list or category))
        is_match = pd.isna(value) if category == "missing" else str(value) in categories
        return is_match != bool(negation)

    def evaluate_term(term):
        if term in sums:
            return sum(
                Fraction(sign + (magnitude or "1")) * evaluate_term(operand)
                for sign, magnitude, operand in re.findall(SUMMAND, f"+ {sums[term]}")
            )
        if term.startswith("["):
            return evaluate_predicate(term[1:-1])
        name = unquote_name(term)
        return to_fraction(imputed_values[name] if pd.isna(row[name]) else row[name])

    def evaluate_condition(condition):
        if comparison := re.fullmatch(f"({NAME}) (>|<=) ({VALUE})", condition):
            term, operator, threshold = comparison.groups()
            return (evaluate_term(term) > to_fraction(threshold)) == (operator == ">")
        return condition == "anything" or evaluate_predicate(condition)

    return [
        (int(number), unquote_name(label))
        for number, label, conditions in re.findall(RULE, text)
        if all(map(evaluate_condition, re.findall(CONDITION, conditions)))
    ]


def make_discrete_table(n_rows, seed):
    """Return columns with few distinct values, so that many rows equal a round threshold."""
    rng = np.random.default_rng(seed)
    jobs = ["cook", "a, b and c", 'the "boss"', "missing one", "S1", "x]", "nurse", "clerk"]
    x = pd.DataFrame({"age": rng.integers(18, 60, n_rows)})
    x["net pay"] = np.where(rng.random(n_rows) < 0.15, np.nan, rng.integers(1, 60, n_rows) / 10)
    x["job"] = rng.choice([*jobs, None], n_rows)
    x["since"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=n_rows), "D")
    x["kids"] = rng.integers(3, size=n_rows)
    job_effect = 3 * x["job"].isin(jobs[:4])
    logits = (x["age"] - 40) / 4 + x["net pay"].fillna(8) - 3 + x["kids"] - job_effect
    y = np.where(logits + rng.logistic(size=n_rows) / 2 > 0, "up", "go down")
    return x, np.where((x["since"] > "2020-11-20") & x["job"].isin(jobs[4:7]), "new\nkind", y)


@pytest.mark.parametrize(
    "settings",
    [{"teacher": "committee"}, {"max_terms": 1}, {"max_rules": 4, "max_terms": 2}],
    ids=str,
)
def test_printed_rules_match_predict(settings, tmp_path):
    (x, y), (test_x, test_y) = make_discrete_table(700, 0), make_discrete_table(300, 1)
    make_classifier(**settings).fit(x, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.score(test_x, test_y) > (0.85 if "teacher" in settings else 0.68)
    test_x.loc[::20, "job"] = "unseen"
    test_x.loc[::23, "age"] = 5000
    test_x.loc[::29, "since"] = None
    text, explanations = model.rules(), model.explain(test_x)
    rule_numbers = explanations["region"] + 1
    expected = [[pair] for pair in zip(rule_numbers, model.predict(test_x), strict=True)]
    assert [evaluate_rules(text, row) for row in test_x.to_dict("records")] == expected
    assert (model.predict(pd.concat([test_x] * 20))[:300] == explanations["prediction"]).all()

    planes = model.hyperplanes_.drop(columns="(constant)")
    assert len(planes) == model.n_hyperplanes_ < settings.get("max_rules", 12)
    assert planes.ne(0).sum(axis=1).max() == settings.get("max_terms", 4)
    assert all(value == float(f"{value:.2g}") for value in planes.to_numpy().ravel())
    assert "one of" in text or "max_rules" in settings
    assert len(text.split()) < 600


def test_printed_rules_report_row_fraction_and_holdout_accuracy():
    (x, y), (x_val, y_val) = make_rare_event_table(3000), make_rare_event_table(500, seed=1)
    model = make_classifier(threshold=0.12).fit(x, y, X_val=x_val, y_val=y_val)
    text = model.rules()
    statistics = np.array(re.findall(RULE_STATISTICS, text), float)
    row_percentages, probabilities, accuracies, holdout_counts = statistics.T
    training = pd.Series(model.predict(x) == y).groupby(model.explain(x)["region"])
    holdout = pd.Series(model.predict(x_val) == y_val).groupby(model.explain(x_val)["region"])
    np.testing.assert_allclose(row_percentages, training.size() / 30, atol=0.051)
    np.testing.assert_allclose(probabilities, 100 * training.mean(), atol=6)
    np.testing.assert_allclose(accuracies, 100 * holdout.mean(), atol=0.51)
    assert holdout_counts.tolist() == holdout.size().tolist()
    assert probabilities.min() < 50
    labels = [evaluate_rules(text, row)[0][1] for row in x_val[:50].to_dict("records")]
    assert labels == list(model.predict(x_val[:50]))


def test_rules_outperform_axis_aligned_tree_and_export_to_onnx(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 8))
    y = (x[:, :4] @ [3, 2, -2, 2] + rng.logistic(size=6000) > 0).astype(int)
    model = make_classifier().fit(x[:2000], y[:2000])
    tree = DecisionTreeClassifier(max_leaf_nodes=12, min_samples_leaf=30).fit(x[:2000], y[:2000])
    tree_loss = log_loss(y[2000:], tree.predict_proba(x[2000:]))
    assert log_loss(y[2000:], model.predict_proba(x[2000:])) < 0.7 * tree_loss
    assert model.score(x[2000:], y[2000:]) > 0.85
    write_onnx(model.model_, tmp_path / "onnx")
    session = import_onnxruntime().InferenceSession(tmp_path / "onnx")
    labels, probabilities, _ = session.run(None, {"numbers": x})
    assert (labels == model.predict(x)).all()
    np.testing.assert_allclose(probabilities, model.predict_proba(x), atol=1e-6)


def test_rule_count_adapts_to_data():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.uniform(0, 100, 3000), "b": rng.normal(size=3000)})
    model = make_classifier().fit(x, np.where(x["a"] > 40, "p", "q"))
    assert model.rules().startswith("1. q if a <= 40\n")

    model = make_classifier().fit(x, rng.random(3000) < 0.3)
    assert model.rules().startswith("1. False if anything")
    assert not model.predict(x).any()
    assert not model.contributions(x[:3])[["a", "b"]].any().any()
    assert model.counterfactuals(x[:3]).isna().all().all()

    shops = pd.DataFrame({"shop": [f"s{number}x" for number in rng.integers(90, size=300)]})
    assert make_classifier().fit(shops, rng.integers(3, size=300)).n_hyperplanes_ == 0

    x, y = make_blobs(1400, n_classes=14, spread=0.2)
    model = make_classifier().fit(x, y)
    assert 12 < model.n_hyperplanes_ < 28
    assert model.score(x, y) > 0.95


def test_rules_predict_rare_class():
    x = np.random.default_rng(0).normal(size=(80_000, 2))
    y = (x[:, 0] > 0).astype(int)
    x[:30, 1], y[:30] = x[:30, 1] + 9, 2
    assert (make_classifier().fit(x, y).predict(x[:30]) == 2).mean() > 0.9


def test_refine_splits_adapts_split_to_its_subtrees():
    x = np.random.default_rng(0).normal(size=(2000, 3)).astype("float32")
    y = np.where(x[:, 0] + x[:, 2] > 0, x[:, 1] > 0, 2)
    rows = WeightedRows(x, np.eye(3, dtype="float32")[y], np.ones(2000, "float32"))
    feature_info = FeatureInfo(np.arange(3), np.ones(3, bool), np.zeros(3, bool), np.zeros(3, bool))
    finder = SplitFinder(feature_info, 2, 0.01, 0, 4, np.random.default_rng(0))
    splits = [ObliqueSplit([np.array([feature])], np.ones(1), 0.5) for feature in (0, 1)]
    tree = refine_splits(Tree(splits, np.array([[1, -1], [1, 1], [-1, 0]])), rows, finder)
    assert (tree.find_rules(tree.evaluate_splits(x)) == y).mean() > 0.98
