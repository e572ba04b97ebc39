"""Tests of thresholds, costs, class weights, and the validation arguments of `fit`."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lvcnet import InputError, InputWarning, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.export import write_onnx
from lvcnet.uncertainty.decision_rule import DecisionRule
from plc import PiecewiseLinearClassifier
from tests.conftest import (
    FORMAT_1,
    import_onnxruntime,
    make_blobs,
    make_patient_visits,
    make_rare_event_table,
)
from tests.uncertainty.conftest import FAST_SETTINGS

X, Y = make_rare_event_table()


@pytest.mark.parametrize("estimator_class", [SLPLVCClassifier, PiecewiseLinearClassifier])
def test_threshold_applies_to_all_outputs(estimator_class, tmp_path):
    model = estimator_class(**FAST_SETTINGS, threshold=0.12).fit(X, Y)
    bad_probabilities = model.predict_proba(X)[:, 0]
    expected = np.where(bad_probabilities >= 0.12, "bad", "good")
    assert (model.predict(X) == expected).all()
    assert (expected == "bad").sum() > 3 * (bad_probabilities > 0.5).sum()
    assert model.score(X, Y) == pytest.approx((expected == Y).mean())
    explanation = model.explain(X)
    prototype_indices = explanation.get("centroid", explanation.get("region"))
    assert (model.classes_[model.module_.labels.numpy()[prototype_indices]] == expected).all()
    assert (explanation["prediction"] == expected).all()
    if estimator_class is PiecewiseLinearClassifier:
        assert "'bad' if its probability is at least 0.12" in model.rules()
    model.set_params(threshold=0.8, positive="Good").save(tmp_path / "model")
    loaded_model = load(tmp_path / "model")
    assert (loaded_model.threshold, loaded_model.positive) == (0.8, "good")
    assert (loaded_model.predict(X) == np.where(bad_probabilities > 0.2, "bad", "good")).all()


def test_costs_apply_in_every_format_and_in_onnx(tmp_path):
    x, y = make_blobs(600, spread=1.5)
    model = KNNLVCClassifier(**FAST_SETTINGS).fit(x, np.array(list("abc"))[y])
    matrix = np.array([[0, 9, 9], [1, 0, 1], [1, 4, 0]])
    expected = model.classes_[np.einsum("rt,tp->rp", model.predict_proba(x), matrix).argmin(1)]
    assert (expected != model.predict(x)).any()
    permuted_frame = pd.DataFrame(matrix, list("abc"), list("abc")).loc[list("cab"), list("bca")]
    for costs in matrix, permuted_frame, {"a": {"b": 9, "c": 9}, "c": {"b": 4}}:
        assert (model.set_params(costs=costs).predict(x) == expected).all()
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").costs == matrix.tolist()
    write_onnx(model.model_, tmp_path / "onnx")
    labels = (
        import_onnxruntime().InferenceSession(tmp_path / "onnx").run(["label"], {"numbers": x})[0]
    )
    assert (labels == expected).all()


@pytest.mark.parametrize("seed", range(8))
def test_max_overridden_confidence_is_tight_upper_bound(seed):
    rng = np.random.default_rng(seed)
    costs = rng.exponential(size=(3, 3)) * (1 - np.eye(3)) + rng.normal(size=(3, 1))
    rule = DecisionRule.from_settings(np.arange(3), costs=costs)
    probabilities = rng.dirichlet([0.2] * 3, 50_000)
    predictions = rule.decide_classes(torch.from_numpy(probabilities), []).numpy()
    observed_max = probabilities.max(1)[predictions != probabilities.argmax(1)].max()
    assert 0 <= rule.compute_max_overridden_confidence() - observed_max < 0.01


@pytest.mark.parametrize("class_weight", ["balanced", {"bad": 8.0, "good": 1.0}])
def test_class_weight_matches_baseline_recall_and_is_saved(class_weight, tmp_path):
    SLPLVCClassifier(**FAST_SETTINGS, class_weight=class_weight).fit(X, Y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    baseline = LogisticRegression(class_weight=class_weight).fit(X, Y)
    x_test, y_test = make_rare_event_table(5000, seed=1)
    recall, baseline_recall = (
        (estimator.predict(x_test) == "bad")[y_test == "bad"].mean()
        for estimator in (model, baseline)
    )
    assert recall == pytest.approx(baseline_recall, abs=0.12)
    assert model.class_weight == class_weight


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 10}, "between 0 and 1"),
        ({"threshold": 0.1, "costs": [[0, 1], [1, 0]]}, "only one"),
        ({"positive": "awful"}, "'awful' is not among"),
        ({"costs": {"bad": 5}}, "a dict {true: {predicted: cost}}"),
        ({"costs": [[0, np.nan], [1, 0]]}, "a column for each predicted class"),
        ({"costs": [[5, 0], [0, 5]]}, "lowest for the correct prediction"),
        ({"class_weight": {"bad": -1}}, "finite nonnegative number"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        KNNLVCClassifier(**settings).fit(X, Y)


def test_threshold_requires_positive_for_format_1_file():
    model = load(FORMAT_1 / "written.safetensors")
    rows = pd.read_csv(FORMAT_1 / "written_rows.csv", sep=";", dtype=str)
    with pytest.raises(InputError, match="requires positive"):
        model.set_params(threshold=0.1).predict(rows)
    expected = model.predict_proba(rows)[:, 0] >= 0.1
    assert ((model.set_params(positive="Yes").predict(rows) == "Yes") == expected).all()


def test_metadata_routing_passes_groups_and_times_to_fit():
    x, y, patient_ids = make_patient_visits(150, 4)
    model = KNNLVCClassifier(**FAST_SETTINGS, centroids_per_class=200, noise=0)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), model)
        cv_results = cross_validate(
            pipeline, x, y, cv=GroupKFold(2), params={"groups": patient_ids}, return_estimator=True
        )
        pipeline.fit(x, y, times=pd.Timestamp("2020") + pd.to_timedelta(patient_ids, "D"))
    for fitted_pipeline in *cv_results["estimator"], pipeline:
        assert fitted_pipeline[-1].model_.training.validation_accuracy < 0.8
    assert model.fit(x, y).model_.training.validation_accuracy > 0.9


def test_group_column_warns_unless_specified():
    x, y, patient_ids = make_patient_visits()
    x, model = x.assign(ref=patient_ids), KNNLVCClassifier(**FAST_SETTINGS)
    with pytest.warns(InputWarning, match="'ref'.*taken as the group"):
        expected = model.fit(x, y).predict_proba(x)
    assert (model.fit(x, y, groups="ref").predict_proba(x.drop(columns="ref")) == expected).all()
    assert not model.fit(x, y, groups="none").dropped_columns_
    with pytest.raises(InputError, match=r"groups must have shape \(600,\)"):
        model.fit(x, y, groups=patient_ids[1:])


@pytest.mark.parametrize(
    "model",
    [
        SLPLVCClassifier(**FAST_SETTINGS | {"max_epochs": 1}),
        KNNLVCClassifier(**FAST_SETTINGS | {"teacher": LogisticRegression()}),
        PiecewiseLinearClassifier(recipe="paper", random_state=0, max_local_error=0.1),
    ],
    ids=["hard labels", "distilled", "constructive"],
)
def test_external_validation_rows_are_scored_but_not_trained_on(model):
    (x, y), (x_val, y_val) = make_blobs(150, spread=1.0), make_blobs(90, spread=1.0, seed=1)
    fitted_model, mislabeled_model = (
        sklearn.clone(model).fit(x, y, X_val=x_val, y_val=labels) for labels in (y_val, y_val[::-1])
    )
    assert (fitted_model.predict(x_val) == mislabeled_model.predict(x_val)).all()
    record = fitted_model.model_.training
    assert (record.validation_row_count, record.class_counts) == (90, [50] * 3)
    assert record.validation_accuracy == pytest.approx(fitted_model.score(x_val, y_val))
    assert (fitted_model.model_.inspection.source_rows < 150).all()
    with pytest.raises(InputError, match="both X_val and y_val"):
        model.fit(x, y, X_val=x_val)
