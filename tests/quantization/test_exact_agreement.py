"""A model fitted with `max_bytes` predicts the same in Python, from its file, in C and in ONNX."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
import torch

from lvcnet import InputError, load
from lvcnet.conversion import to_integer_model
from lvcnet.export import write_c
from lvcnet.serialization.document import document_to_model, model_to_document
from lvcnet.uncertainty.ood import RejectReason
from tests.export.conftest import OnnxRunner, assert_matches_python
from tests.quantization.conftest import (
    ESTIMATORS,
    FAST_SETTINGS,
    HostProgram,
    fit_classifier,
    get_table,
    make_difficult_rows,
    make_extreme_inputs,
)

COSTS = [[0, 1, 9], [0.3, 0, 1], [2, 25, 0]]
RULES = [
    ("numeric", {}),
    ("numeric", {"target_error": 0.03}),
    ("mixed", {}),
    ("mixed", {"costs": COSTS, "target_error": 0.2}),
    ("binary", {"threshold": 0.12}),
    ("binary", {"threshold": 0.85, "positive": "good"}),
    ("binary", {"costs": [[0, 7], [1, 0]]}),
]


def fit_with_rule(kind, table, rule):
    return deepcopy(fit_classifier(kind, table, max_bytes=3000)).set_params(**rule)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(("table", "rule"), RULES)
@pytest.mark.filterwarnings("ignore:costs were set after", "ignore:.*target_error")
def test_c_and_onnx_match_python_on_every_row(kind, table, rule, tmp_path):
    classifier, rows = fit_with_rule(kind, table, rule), make_difficult_rows(table)
    model = classifier.model_.without_schema_check()
    expected = assert_matches_python(OnnxRunner(classifier, tmp_path), classifier, rows)
    assert len(set(expected.class_indices)) > 1
    assert RejectReason.OUT_OF_RANGE in expected.reasons
    assert (model.predict(rows) == expected.class_indices).all()

    integer_model, program = to_integer_model(model), HostProgram(classifier, tmp_path)
    inputs = integer_model.quantize_inputs(model.encoder, model.encoder.parse_table(rows))
    outputs = program(inputs)
    assert (outputs.class_indices == expected.class_indices).all()
    assert (outputs.accepted == expected.accepted).all()
    np.testing.assert_allclose(outputs.confidences, expected.probabilities.max(1), atol=2e-3)

    inputs = make_extreme_inputs(inputs)
    probabilities = model.calibrate_logits(torch.from_numpy(integer_model.compute_logits(inputs)))
    assert (program(inputs).class_indices == model.decide_classes(probabilities).numpy()).all()


@pytest.mark.parametrize(("table", "rule"), [pair for pair in RULES if pair[1]])
@pytest.mark.filterwarnings("ignore:.*target_error")
def test_integer_decision_matches_float_rule_on_probabilities(table, rule):
    model, (rows, _) = fit_with_rule("slp_lvc", table, rule).model_, get_table(table, is_test=True)
    predictions = model.predict_with_rejection(rows)
    probabilities = torch.from_numpy(predictions.probabilities)
    expected = model.decision_rule.decide_classes(probabilities, model.training.class_counts)
    assert (predictions.class_indices == expected.numpy()).mean() > 0.998
    assert model.decision_rule.is_argmax or (expected != probabilities.argmax(1)).any()
    if (threshold := model.confidence_threshold) is not None:
        is_unconfident = predictions.probabilities.max(1) <= threshold
        assert 0 < is_unconfident.mean() < 1
        assert (is_unconfident == ~predictions.accepted).mean() > 0.99


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_model_file_and_pickle_keep_the_integer_model(kind, tmp_path):
    classifier, (rows, _) = fit_with_rule(kind, "mixed", {}), get_table("mixed", is_test=True)
    classifier.save(tmp_path / "model.safetensors")
    write_c(classifier.model_, tmp_path / "model.c")
    source = (tmp_path / "model.c").read_text()
    for restored in load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(classifier)):
        assert restored.max_bytes == 3000
        assert (restored.predict_proba(rows) == classifier.predict_proba(rows)).all()
        write_c(restored.model_, tmp_path / "model.c")
        assert (tmp_path / "model.c").read_text() == source


def test_model_file_with_mismatched_integer_head_is_rejected():
    document, tensors = model_to_document(fit_with_rule("slp_lvc", "mixed", {}).model_)
    tensors["integer_head.weights"] = tensors["integer_head.weights"][:, 1:]
    with pytest.raises(ValueError, match="do not match the encoder"):
        document_to_model(deepcopy(document), tensors)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_prediction_does_not_depend_on_batch_or_container(kind):
    classifier, (rows, _) = fit_with_rule(kind, "numeric", {}), get_table("numeric", is_test=True)
    expected = classifier.predict_proba(rows)
    assert (classifier.predict_proba(rows.iloc[7].to_dict()) == expected[7]).all()
    assert (classifier.predict_proba(np.tile(rows, (5, 1))) == np.tile(expected, (5, 1))).all()
    assert (classifier.module_(classifier.encode(rows)).argmax(1) == expected.argmax(1)).all()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_explanations_describe_the_quantized_prediction(kind):
    classifier = fit_with_rule(kind, "mixed", {})
    rows = get_table("mixed", is_test=True)[0][:100]
    predicted, probabilities = classifier.predict(rows), np.sort(classifier.predict_proba(rows))
    assert (classifier.explain(rows)["prediction"] == predicted).all()
    log_odds = np.log(probabilities[:, -1] / probabilities[:, -2])
    np.testing.assert_allclose(classifier.contributions(rows).sum(axis=1), log_odds, atol=1e-4)
    counterfactuals = classifier.counterfactuals(rows)
    is_found = counterfactuals.notna().any(axis=1)
    assert is_found.mean() > 0.8
    assert (classifier.predict(counterfactuals[is_found]) != predicted[is_found]).all()


def test_validation_score_is_that_of_predict():
    x, y = get_table("numeric", is_test=True)
    classifier = ESTIMATORS["slp_lvc"](max_bytes=1200, **FAST_SETTINGS)
    classifier.fit(*get_table("numeric"), X_val=x, y_val=y)
    assert classifier.model_.training.validation_accuracy == pytest.approx(classifier.score(x, y))


def test_float_export_of_quantized_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="precision must be int8 for a model that was fitted"):
        write_c(fit_with_rule("slp_lvc", "mixed", {}).model_, tmp_path / "model.c", "float")
