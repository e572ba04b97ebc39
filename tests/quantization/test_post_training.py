"""Post-training quantization of models that were fitted without a budget."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet import InputError, SLPLVCClassifier, load, ops
from lvcnet.conversion import count_model_bytes, to_integer_model
from lvcnet.estimators import BaselineClassifier
from lvcnet.export import write_c
from lvcnet.export.c.int8_source import AccumulatorBounds
from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.preprocessing.feature import Feature, stack_features
from lvcnet.quantization.feature_quantizer import MAX_TOTAL_LEVELS, quantize_features
from lvcnet.quantization.head import LOG_FRACTION_BITS, compute_log2
from tests.conftest import FORMAT_1
from tests.quantization.conftest import (
    ESTIMATORS,
    FAST_SETTINGS,
    HostProgram,
    fit_classifier,
    get_table,
    link_for_cortex_m0,
    make_difficult_rows,
    make_extreme_inputs,
)

PAPER = {"recipe": "paper", "teacher": None, "steps": None}
VARIANTS = {
    "slp_lvc": ("slp_lvc", {}),
    "combined": ("slp_lvc", {"mode": "combined", "k": 5, "perceptrons": 6}),
    "linear": ("slp_lvc", {"activation": "linear"}),
    "slp_lvc_paper": ("slp_lvc", PAPER | {"max_epochs": 5}),
    "knn_lvc": ("knn_lvc", {}),
    "plc": ("plc", {}),
    "plc_paper": ("plc", PAPER | {"max_local_error": 0.05}),
    "rules": ("plc", {"recipe": "rules", "steps": None}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_int8_export_is_close_to_predict_and_within_its_size(variant, tmp_path):
    kind, settings = VARIANTS[variant]
    classifier, (rows, _) = (
        fit_classifier(kind, "mixed", **settings),
        get_table("mixed", is_test=True),
    )
    program = HostProgram(classifier, tmp_path)
    outputs = program(classifier.quantize_inputs(rows))
    assert (classifier.classes_[outputs.class_indices] == classifier.predict(rows)).mean() > 0.97
    # The paper's 30 centroids share 4 dimensions, so their rounding alone has an error of 0.007.
    tolerance = 0.02 if variant == "slp_lvc_paper" else 0.01
    confidence_errors = outputs.confidences - classifier.predict_proba(rows).max(1)
    assert np.abs(confidence_errors).mean() < tolerance
    assert (outputs.accepted == classifier.accepts(rows)).mean() > 0.98

    model = classifier.model_.without_schema_check()
    integer_model, cells = (
        to_integer_model(model),
        model.encoder.parse_table(make_difficult_rows("mixed")),
    )
    inputs = make_extreme_inputs(integer_model.quantize_inputs(model.encoder, cells))
    assert (program(inputs).class_indices == integer_model.compute_logits(inputs).argmax(1)).all()
    assert 0 <= count_model_bytes(model) - link_for_cortex_m0(tmp_path)[0] < 400


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_int8_export_honors_threshold(kind, tmp_path):
    classifier = deepcopy(fit_classifier(kind, "binary"))
    rows = get_table("binary", is_test=True)[0]
    argmax_labels, expected = (
        classifier.predict(rows),
        classifier.set_params(threshold=0.1).predict(rows),
    )
    outputs = HostProgram(classifier, tmp_path)(classifier.quantize_inputs(rows))
    assert (classifier.classes_[outputs.class_indices] == expected).mean() > 0.98
    assert (argmax_labels == expected).mean() < 0.9


@pytest.mark.parametrize("name", ["slp_lvc", "knn_lvc", "plc"])
def test_format_1_model_exports_as_int8(name, tmp_path):
    classifier, rows = load(FORMAT_1 / f"{name}.safetensors"), pd.read_csv(FORMAT_1 / "rows.csv")
    outputs = HostProgram(classifier, tmp_path)(classifier.quantize_inputs(rows))
    assert (classifier.classes_[outputs.class_indices] == classifier.predict(rows)).mean() > 0.9


@pytest.mark.parametrize("seed", range(20))
def test_integer_features_approximate_every_transform(seed):
    rng = np.random.default_rng(seed)
    unit = 10.0 ** rng.uniform(-12, 12)
    center = unit * rng.uniform(-300, 300)
    features = [
        Feature(FeatureTransform.SOFT_CLIP, center, 1 / (6 * unit), 6.0),
        Feature(FeatureTransform.HARD_CLIP, center, 1 / unit, rng.uniform(0.5, 6), 0.3),
        Feature(FeatureTransform.INDICATOR, center, output_offset=0.2),
        Feature(FeatureTransform.MISSING, 0.0, output_offset=0.1),
        Feature(FeatureTransform.SINE, center, 3 / unit, 0.7),
        Feature(FeatureTransform.LOOKUP, center, 2 / unit, table=np.float32([0, 1, 1.5, 1, -1])),
    ]
    encoder = Encoder(["x"], [NumberColumn("x")], stack_features([(0, item) for item in features]))
    bins = ops.Ramps(torch.tensor([0, 0, 0]), torch.tensor([[-5.5, -1], [0, 0.05], [1, 3]]))
    integer_features, order = quantize_features(encoder, bins)
    cells = np.append(center + unit * rng.uniform(-20, 20, 500), [center, np.nan])[:, None]
    levels = integer_features.compute_levels(integer_features.quantize_cells(cells, [0]), [0])
    expected = bins(encoder.featurize_cells(cells)).numpy()[:, order]
    errors = np.abs(levels * integer_features.steps + integer_features.offsets - expected)
    is_lookup = order == 5  # its kinks fall between the knots
    assert (errors.max(0) < np.where(is_lookup, 0.3, 0.04)).all() and errors.mean() < 0.005
    assert (np.abs(levels) <= integer_features.max_levels).all()


def test_log2_is_monotonic_and_accurate():
    values = np.unique(np.geomspace(1, 2**31 - 1, 200_000).astype(np.int64))
    logarithms = compute_log2(values)
    assert (np.diff(logarithms) >= 0).all()
    assert np.abs(logarithms - np.log2(values) * 2**LOG_FRACTION_BITS).max() < 1.2


@pytest.mark.parametrize("factor", [1e-9, 1e4, 1e12])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_extreme_parameters_cannot_overflow(kind, factor, tmp_path):
    classifier = deepcopy(fit_classifier(kind, "mixed"))
    with torch.no_grad():
        for parameter in classifier.module_.parameters():
            parameter.mul_(torch.where(torch.rand(parameter.shape) < 0.3, factor, 1))
    inputs = make_extreme_inputs(classifier.quantize_inputs(get_table("mixed")[0]))
    expected = to_integer_model(classifier.model_).compute_logits(inputs).argmax(1)
    assert (HostProgram(classifier, tmp_path)(inputs).class_indices == expected).all()


def test_wide_table_gets_fewer_levels():
    feature = Feature(FeatureTransform.HARD_CLIP, 0.0, 1 / 6, 6.0)
    names = list(map(str, range(1500)))
    features = stack_features([(index, feature) for index in range(len(names))])
    integer_features, _ = quantize_features(
        Encoder(names, list(map(NumberColumn, names)), features)
    )
    assert MAX_TOTAL_LEVELS / 8 < integer_features.max_levels.sum() <= MAX_TOTAL_LEVELS


def test_accumulator_bounds_reject_a_head_that_could_overflow():
    features, head = to_integer_model(fit_classifier("slp_lvc", "mixed").model_)
    with pytest.raises(OverflowError, match="could exceed 32 bits"):
        AccumulatorBounds.from_model(features, replace(head, biases=head.biases + 2**31))


def test_free_text_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    words = [" ".join(rng.choice(["red", "old", "big", "new", "dry", "wet"], 6)) for _ in y]
    rows = pd.DataFrame(
        {"review": [f"{('bad', 'good')[i]} {text}" for i, text in zip(y, words, strict=True)]}
    )
    with pytest.raises(InputError, match="column 'review' is free text"):
        SLPLVCClassifier(max_bytes=4096, **FAST_SETTINGS).fit(rows, y)
    model = SLPLVCClassifier(**FAST_SETTINGS).fit(rows, y).model_
    with pytest.raises(InputError, match="column 'review' is free text"):
        write_c(model, tmp_path / "model.c", precision="int8")
    assert not list(tmp_path.iterdir())


def test_column_that_int32_cannot_resolve_is_refused():
    x, y = get_table("binary")
    classifier = SLPLVCClassifier(**FAST_SETTINGS).fit(x.assign(debt=x["debt"] + 1e11), y)
    with pytest.raises(InputError, match="column 'debt' varies by less than"):
        classifier.quantize_inputs(x)


def test_baseline_model_is_refused(tmp_path):
    model = BaselineClassifier(recipe="mlp", max_epochs=2).fit(*get_table("binary")).model_
    with pytest.raises(InputError, match="only LVC and piecewise linear models"):
        write_c(model, tmp_path / "model.c", precision="int8")
