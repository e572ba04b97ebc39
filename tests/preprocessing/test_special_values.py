"""A special value is a state of its own in every part of a model."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.export import write_c
from plc import PiecewiseLinearClassifier
from tests.export.conftest import CRunner, OnnxRunner, assert_matches_python
from tests.quantization.conftest import HostProgram, link_for_cortex_m0

CODES = [-9, -7.7, 15, 999]  # one is fractional, and one is among the ordinary values
MODELS = {
    "slp_lvc": (SLPLVCClassifier, {"steps": 200}),
    "knn_lvc": (KNNLVCClassifier, {"steps": 200}),
    "plc": (PiecewiseLinearClassifier, {"steps": 200}),
    "rules": (PiecewiseLinearClassifier, {"recipe": "rules"}),
    "budget": (SLPLVCClassifier, {"steps": 150, "max_bytes": 1500}),
}


def make_bureau_table(n_rows=1200, seed=0, codes=CODES):
    """Risk rises with `months`. The states, missing included, alternate between the classes."""
    rng = np.random.default_rng(seed)
    months = rng.choice(np.setdiff1d(np.arange(31.0), [15]), n_rows)
    states = rng.choice(6, n_rows, p=[0.1, 0.1, 0.1, 0.1, 0.1, 0.5])
    y = np.where(states == 5, months > 20, np.isin(states, [0, 2, 4]))
    months = np.where(states == 5, months, np.array([*codes, np.nan, 0])[states])
    frame = pd.DataFrame({"months": months, "noise": rng.normal(size=n_rows).round(3)})
    return frame, np.where(y, "bad", "good")


@cache
def fit_classifier(name, codes=tuple(CODES)):
    estimator_class, settings = MODELS[name]
    options = {"special_values": {"months": codes}, "teacher": "none", "random_state": 0}
    return estimator_class(**options, **settings).fit(*make_bureau_table(codes=codes))


@pytest.mark.parametrize("name", MODELS)
def test_special_values_are_fitted_and_accepted(name):
    classifier, (x, y) = fit_classifier(name), make_bureau_table(seed=1)
    is_special = x["months"].isin(CODES)
    assert classifier.score(x[is_special], y[is_special]) == 1
    assert classifier.score(x, y) > 0.97
    assert classifier.accepts(x[is_special]).mean() > 0.98
    ordinary = pd.DataFrame({"months": [-500, 500, 998], "noise": 0})
    assert classifier.reject_reasons(ordinary)["reject_reason"].eq("far out of range").all()


@pytest.mark.parametrize("name", ["slp_lvc", "knn_lvc", "plc", "rules"])
def test_model_does_not_depend_on_the_magnitude_of_a_code(name):
    other_codes = -1e6, -50.5, 15, 31
    expected = fit_classifier(name).predict_proba(make_bureau_table(seed=1)[0])
    rows = make_bureau_table(seed=1, codes=other_codes)[0]
    np.testing.assert_allclose(
        fit_classifier(name, other_codes).predict_proba(rows), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", MODELS)
def test_every_input_form_and_the_model_file_agree(name, tmp_path):
    classifier, (x, _) = fit_classifier(name), make_bureau_table(5000, seed=1)
    expected = classifier.predict_proba(x)
    classifier.save(tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert loaded.special_values == {"months": CODES}
    for rows in x.to_numpy(), x[:50], x[:50].astype("float32"), x[:50].to_dict("records"):
        np.testing.assert_allclose(loaded.predict_proba(rows), expected[: len(rows)], atol=1e-4)
    logits = loaded.module_(loaded.encode(x)).detach()
    np.testing.assert_allclose(loaded.model_.calibrate_logits(logits), expected, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_exports_treat_codes_as_states(name, tmp_path):
    classifier, (x, _) = fit_classifier(name), make_bureau_table(300, seed=1)
    x.loc[:3, "months"] = -8, 998, 15.5, float(np.float32(-7.7))
    for runner_class in [OnnxRunner] if name == "budget" else [OnnxRunner, CRunner]:
        assert_matches_python(runner_class(classifier, tmp_path), classifier, x)
    outputs = HostProgram(classifier, tmp_path)(classifier.quantize_inputs(x))
    min_agreement = 1 if name == "budget" else 0.99
    assert (
        classifier.classes_[outputs.class_indices] == classifier.predict(x)
    ).mean() >= min_agreement
    assert (outputs.accepted == classifier.accepts(x)).mean() >= min_agreement
    bound = write_c(classifier.model_, tmp_path / "model.c", precision="int8")
    assert link_for_cortex_m0(tmp_path)[0] <= bound


def test_rules_name_codes_as_states():
    text = fit_classifier("rules").rules()
    assert "months is one of (-9, 15)" in text and "also for the codes -9, -7.7, 15, 999" in text
    assert "[months is -7.7]" in fit_classifier("plc").hyperplanes_


def test_prototypes_show_codes_as_states():
    prototypes = fit_classifier("knn_lvc").prototypes()
    assert set(CODES) <= set(prototypes["months"].dropna()) <= {*CODES, *range(31)}
    descriptions = prototypes.loc[prototypes["months"] == 999, "(sets it apart)"]
    assert len(descriptions) and descriptions.str.contains("months is 999").all()


def test_counterfactuals_propose_no_code():
    classifier, (x, _) = fit_classifier("slp_lvc"), make_bureau_table(300, seed=1)
    result = classifier.counterfactuals(x, fixed=["noise"])["months"]
    assert result.isin(np.setdiff1d(np.arange(31), [15])).all()
    limited = classifier.counterfactuals(x, fixed=["noise"], increase_only=["months"])["months"]
    assert limited[x["months"].isin(CODES) | x["months"].isna()].isna().all()


def test_list_applies_to_every_numeric_column():
    x, y = make_bureau_table(200)
    x["kind"] = np.where(x["noise"] > 0, "a", "-9")
    classifier = SLPLVCClassifier(special_values=[-9], teacher="none", steps=20).fit(x, y)
    codes = [
        getattr(column, "special_values", None) for column in classifier.model_.encoder.columns
    ]
    assert codes == [[-9], [-9], None]


def test_missing_parameter_equals_empty_cells(tmp_path):
    x, y = make_bureau_table(300)
    settings = {"teacher": "none", "steps": 30, "random_state": 0}
    coded = x.assign(months=x["months"].fillna(-1), noise=x["noise"].astype(object))
    coded.loc[::9, "noise"], x.loc[::9, "noise"] = "refused", np.nan
    classifier = SLPLVCClassifier(missing=[-1, "refused"], **settings).fit(coded, y)
    classifier.save(tmp_path / "model.safetensors")
    expected = SLPLVCClassifier(**settings).fit(x, y).predict_proba(x)
    loaded = load(tmp_path / "model.safetensors")
    assert loaded.missing == ["-1", "refused"]
    np.testing.assert_allclose(loaded.predict_proba(coded), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"special_values": ["none"]}, "must be a list of finite numbers"),
        ({"special_values": {"months": [np.nan]}}, "must be a list of finite numbers"),
        ({"special_values": {"mounths": [1]}}, "there is no column 'mounths'"),
        ({"special_values": {"day": [0]}}, "'day' is a date column"),
        ({"special_values": [-9], "missing": [-9]}, "-9 is in both missing and special_values"),
    ],
)
def test_invalid_special_values_are_refused(settings, message):
    x, y = make_bureau_table(100)
    with pytest.raises(InputError, match=message):
        SLPLVCClassifier(**settings).fit(x.assign(day=pd.date_range("2020", periods=100)), y)
