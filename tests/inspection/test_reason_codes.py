"""Attributions toward a chosen class, and counterfactuals with one-way columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier
from tests.quantization.conftest import FAST_SETTINGS, fit_classifier, get_table


@pytest.mark.parametrize("table", ["binary", "mixed"])
def test_contributions_sum_to_the_log_odds_of_the_target_class(table):
    classifier, rows = fit_classifier("slp_lvc", table), get_table(table, is_test=True)[0][:60]
    for label, probabilities in zip(
        classifier.classes_, classifier.predict_proba(rows).T, strict=True
    ):
        totals = classifier.contributions(rows, target_class=label).sum(axis=1)
        np.testing.assert_allclose(totals, logit(probabilities), atol=1e-3)


def test_positive_contribution_raises_the_target_class_whatever_is_predicted():
    # The constraint fixes the sign of a contribution on either side of the typical debt.
    classifier = SLPLVCClassifier(monotonic_cst={"debt": -1}, **FAST_SETTINGS)
    classifier.fit(*get_table("binary"))
    rows = pd.DataFrame({"debt": [10, 42, 70], "age": 45})
    assert classifier.predict(rows).tolist()[:2] == ["good", "good"]
    assert np.sign(classifier.contributions(rows, "Bad")["debt"]).tolist() == [-1, 1, 1]
    with pytest.raises(InputError, match="target_class: .*'ugly'"):
        classifier.contributions(rows, target_class="ugly")


def test_predict_command_writes_the_reasons_for_the_target_class(cli):
    classifier, rows = fit_classifier("slp_lvc", "binary"), get_table("binary", is_test=True)[0]
    classifier.save("model.safetensors")
    rows.to_csv("rows.csv", index=False)
    options = "model_path=model.safetensors", "input=rows.csv", "target_class=bad"
    cli("predict", *options, "reasons=1")
    output, expected = (
        pd.read_csv("predictions.csv"),
        classifier.contributions(rows, "bad").iloc[:, :2],
    )
    names = expected.idxmax(axis=1).where(expected.max(axis=1) > 0, "")
    assert output["reason_1"].fillna("").tolist() == names.tolist()
    np.testing.assert_allclose(output["reason_1_log_odds"], expected.max(axis=1).clip(0), atol=1e-3)
    with pytest.raises(SystemExit, match="reasons must be at least 1 with target_class"):
        cli("predict", *options)


@pytest.mark.parametrize(("parameter", "sign"), [("increase_only", 1), ("decrease_only", -1)])
def test_counterfactuals_respect_one_way_columns(parameter, sign):
    classifier, rows = fit_classifier("slp_lvc", "mixed"), get_table("mixed", is_test=True)[0][:150]
    fixed = ["color", "member", "since", "store"]

    def compute_changes(**limits):
        result = classifier.counterfactuals(rows, fixed, **limits)
        return sign * (result["size"] - rows["size"]).dropna()

    assert compute_changes().min() < 0
    changes = compute_changes(**{parameter: ["size"]})
    assert changes.min() >= 0 and (changes > 0).sum() > 10
    with pytest.raises(InputError, match="'color' is categorical"):
        classifier.counterfactuals(rows, **{parameter: "color"})


@pytest.mark.parametrize("estimator_class", [SLPLVCClassifier, KNNLVCClassifier])
def test_columns_that_share_a_code_get_equal_attributions(estimator_class):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(0, 9, (600, 4)).round(1), columns=list("abcd"))
    has_no_record = np.arange(600) < 90
    y = np.where(has_no_record | (x["a"] > 6), "bad", "good")
    x.loc[has_no_record, ["a", "b", "c"]] = -9
    x.loc[300:302, "c"] = -9  # a few more rows do not identify its effect
    x.loc[30:200, "d"] = -9  # the same code, in other rows
    classifier = estimator_class(special_values=[-9], **FAST_SETTINGS).fit(x, y)
    rows = pd.DataFrame([[-9, -9, -9, -9], [8, -9, -9, 4]], columns=list("abcd"))
    attributions = classifier.contributions(rows, "bad")
    shared, partly_shared = attributions.to_numpy()
    assert shared[0] == shared[1] == shared[2] > 0.3 and shared[3] != shared[0]
    assert len(set(partly_shared[:3])) == 3
    expected = logit(classifier.predict_proba(rows)[:, 0])
    np.testing.assert_allclose(attributions.sum(axis=1), expected, atol=1e-2)
