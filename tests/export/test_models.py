"""The ONNX and C exports reproduce the predictions of the Python model."""

import subprocess
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet import KNNLVC, SLPLVC, InputError, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.estimators import wrap
from lvcnet.export import write_c
from lvcnet.export.c.float_source import HEAD_TEMPLATES, TRANSFORM_EXPRESSIONS
from lvcnet.export.onnx.features import TRANSFORM_BUILDERS
from lvcnet.export.onnx.heads import HEAD_BUILDERS
from lvcnet.ops.features import FeatureTransform
from lvcnet.ops.head_spec import ExpertsHead, HeadSpec, MLPHead
from lvcnet.preprocessing.feature import Feature, stack_features
from lvcnet.uncertainty.ood import RejectReason
from plc import PiecewiseLinear, PiecewiseLinearClassifier
from tests.conftest import FORMAT_1, make_blobs, make_mixed_table, make_rare_event_table
from tests.export.conftest import (
    STRICT_C_FLAGS,
    CRunner,
    InvalidInputError,
    OnnxRunner,
    assert_matches_python,
    replace_ood_detector,
)

FAST_SETTINGS = {"teacher": "none", "random_state": 0}
CLASSIFIERS = {
    "slp_lvc": SLPLVCClassifier(steps=100, **FAST_SETTINGS),
    "knn_lvc": KNNLVCClassifier(steps=100, **FAST_SETTINGS),
    "plc": PiecewiseLinearClassifier(steps=100, **FAST_SETTINGS),
    "plc_paper": PiecewiseLinearClassifier(recipe="paper", max_local_error=0, random_state=0),
    "rules": PiecewiseLinearClassifier(recipe="rules", **FAST_SETTINGS),
}


@cache
def fit_mixed_classifier(name):
    return CLASSIFIERS[name].fit(*make_mixed_table(600))


@cache
def fit_numeric_model():
    """Return a `Model` of four numeric columns, and its training rows."""
    x, y = make_blobs(spread=2)
    rows = pd.DataFrame(x, columns=list("abcd"))
    return KNNLVCClassifier(steps=20, **FAST_SETTINGS).fit(rows, y).model_, rows


@cache
def fit_rare_event_classifier(recipe):
    settings = {"steps": 100} if recipe == "tuned" else {}
    classifier = PiecewiseLinearClassifier(recipe=recipe, **settings, **FAST_SETTINGS)
    return classifier.fit(*make_rare_event_table(4000))


def make_rows_with_outliers():
    """Return in-distribution rows, and rows that trigger each out-of-distribution check."""
    rows, _ = make_mixed_table(400, seed=9)
    rows.loc[:2, "color"] = ["mauve", None, "GREEN"]
    rows["member"] = rows["member"].astype(object)
    rows.loc[3, ["color", "member"]] = "mauve", "perhaps"
    rows.loc[4, ["size", "color", "since", "noise"]] = None
    rows.loc[5, "size"] = 1e6
    rows.loc[10:59, "since"] += pd.to_timedelta(np.arange(50) * 70, "D")
    rows.loc[60:109, ["size", "noise"]] = np.linspace([1200, 0], [3800, -8], 50)
    return rows


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_export_matches_python_on_mixed_table(export_model, name):
    classifier, rows = fit_mixed_classifier(name), make_rows_with_outliers()
    reasons = set(assert_matches_python(export_model(classifier), classifier, rows).reasons)
    assert reasons >= {
        RejectReason.NONE,
        RejectReason.MOSTLY_MISSING,
        RejectReason.OUT_OF_RANGE,
        RejectReason.UNSEEN_CATEGORIES,
    }
    assert (RejectReason.EMPTY_REGION in reasons) == (name == "plc_paper")


@pytest.mark.parametrize("name", ["slp_lvc", "plc"])
def test_export_rechecks_distant_rows_without_dates(export_model, name):
    model, rows = fit_mixed_classifier(name).model_, make_rows_with_outliers()
    with torch.no_grad():
        distances = model.network.compute_nearest_distance(model.network(model.encoder(rows)))
    max_distance = float(distances.quantile(0.8)) + 1e-3
    detector = replace(model.uncertainty.ood_detector, max_nearest_distance=max_distance)
    classifier = wrap(replace_ood_detector(model, detector))
    predictions = assert_matches_python(export_model(classifier), classifier, rows)
    assert RejectReason.TOO_DISTANT in predictions.reasons
    assert predictions.accepted[distances > max_distance].any()


@pytest.mark.parametrize("kind", ["slp_lvc", "knn_lvc", "plc", "mlp", "mnn"])
def test_export_supports_format_1_files(export_model, kind):
    classifier = load(FORMAT_1 / f"{kind}.safetensors")
    rows = make_mixed_table(100, seed=9)[0].rename(columns={"color": "colour"})  # fixture name
    try:
        runner = export_model(classifier)
    except InputError as error:
        assert kind in ("mlp", "mnn") and "Export it to .onnx instead" in str(error)
    else:
        assert_matches_python(runner, classifier, rows)


@pytest.mark.parametrize(
    "build_network",
    [
        lambda n: KNNLVC(n, 3, [2, 9, 4], k=5),
        lambda n: SLPLVC(n, 3, 5, "combined", activation="linear", k=3, inactive_classes=[1]),
        lambda n: PiecewiseLinear.from_regions(
            torch.ones(0, n + 1), torch.ones(1, 0), torch.tensor([1]), 3
        ),
    ],
    ids=["votes", "combined", "no hyperplanes"],
)
def test_export_supports_edge_case_networks(export_model, build_network):
    model, rows = fit_numeric_model()
    classifier = wrap(replace(model, network=build_network(model.encoder.n_features)))
    assert_matches_python(export_model(classifier), classifier, rows)


@pytest.mark.parametrize("recipe", ["tuned", "rules"])
def test_export_applies_threshold_costs_and_target_error(export_model, recipe):
    """With short rules, all rows of one rule are tied with the confidence threshold."""
    classifier = fit_rare_event_classifier(recipe)
    rows, _ = make_rare_event_table(500, seed=1)
    classifier.set_params(threshold=None, costs=None, target_error=None)
    argmax_labels = classifier.predict(rows)
    for settings in (
        {"threshold": 0.15, "costs": None, "target_error": 0.1},
        {"threshold": None, "costs": {"bad": {"good": 8}}, "target_error": None},
    ):
        classifier.set_params(**settings)
        predictions = assert_matches_python(export_model(classifier), classifier, rows)
        assert (classifier.classes_[predictions.class_indices] != argmax_labels).any()
        assert predictions.accepted.any()
        has_low_confidence = RejectReason.LOW_CONFIDENCE in predictions.reasons
        assert has_low_confidence == bool(settings["target_error"])
    classifier.set_params(threshold=None, costs=None, target_error=0.08)
    assert 0 < assert_matches_python(export_model(classifier), classifier, rows).accepted.mean() < 1


def test_backends_cover_all_transforms_and_heads():
    assert set(TRANSFORM_BUILDERS) == set(TRANSFORM_EXPRESSIONS) == set(FeatureTransform)
    assert set(HEAD_BUILDERS) == set(HEAD_TEMPLATES) | {MLPHead, ExpertsHead}
    # `get_args` does not resolve a `type` statement.
    assert set(HEAD_BUILDERS) == set(get_args(getattr(HeadSpec, "__value__", HeadSpec)))


@pytest.mark.parametrize("transform", FeatureTransform, ids=lambda transform: transform.name)
def test_transform_matches_across_implementations(export_model, transform):
    """Compare ONNX, C, the Numba kernel and torch, so a new transform is required in all four."""
    model, rows = fit_numeric_model()
    table = np.array([3, -1, 0.5, 2] if transform == FeatureTransform.LOOKUP else [], np.float32)
    centers = -1.0, 0.1, 2.0, 1e9
    features = [Feature(transform, center, 0.7, 1.5, 0.2, table) for center in centers]
    encoder = replace(model.encoder, features=stack_features(list(enumerate(features))))
    network = KNNLVC(4, 3, 2, k=1, scale=1)
    classifier = wrap(replace_ood_detector(replace(model, encoder=encoder, network=network), None))
    rows = rows.round(1).mask(np.random.default_rng(0).random(rows.shape) < 0.1)
    rows = rows.assign(b=rows["b"].astype(np.float32), d=rows["d"] + 1e9)
    predictions = assert_matches_python(export_model(classifier), classifier, rows)
    with torch.no_grad():
        logits = network(encoder.features(torch.tensor(rows.to_numpy(float))))
    expected = classifier.model_.calibrate_logits(logits)
    np.testing.assert_allclose(predictions.probabilities, expected, atol=5e-5)
    assert len(np.unique(predictions.probabilities.round(4), axis=0)) > 2


@pytest.mark.parametrize(("name", "value"), [("size", np.inf), ("since", 1.6e9)])
def test_export_fails_on_invalid_number(export_model, name, value):
    runner = export_model(fit_mixed_classifier("slp_lvc"))
    with pytest.raises(InvalidInputError):
        runner(make_mixed_table(3)[0].assign(**{name: value}))


def test_onnx_supports_tiny_batches_and_embeds_no_paths(tmp_path):
    classifier = fit_mixed_classifier("plc")
    runner = OnnxRunner(classifier, tmp_path)
    assert_matches_python(runner, classifier, make_rows_with_outliers()[:1])
    empty_batch = {"numbers": np.zeros((0, 3)), "text": np.zeros((0, 2), object)}
    assert [len(output) for output in runner.session.run(None, empty_batch)] == [0, 0, 0]
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("name", ["slp_lvc", "plc"])
def test_c_depends_only_on_libm_and_has_no_writable_data(name, tmp_path):
    classifier, rows = fit_mixed_classifier(name), make_rows_with_outliers()
    assert_matches_python(CRunner(classifier, tmp_path, "-O2"), classifier, rows)
    flags = [*STRICT_C_FLAGS, "-O2", "-fPIC", "-fno-stack-protector", "-fno-builtin"]
    subprocess.run(["cc", *flags, "-c", "model.c"], cwd=tmp_path, check=True)
    nm_output = subprocess.check_output(["nm", "-P", "model.o"], cwd=tmp_path, text=True)
    symbol_types = dict(line.split()[:2] for line in nm_output.splitlines())
    undefined_symbols = {symbol.strip("_") for symbol, code in symbol_types.items() if code == "U"}
    libm_symbols = {"expf", "logf", "tanhf", "sqrtf", "sinf", "fmod", "floor", "fabs", "fabsf"}
    assert undefined_symbols <= libm_symbols | {"GLOBAL_OFFSET_TABLE"}
    assert not set(symbol_types.values()) & set("bBdDC")
    source_lines = (tmp_path / "model.c").read_text().split("\n")
    includes = [line for line in source_lines if "#include" in line]
    assert includes == ['#include "model.h"', "#include <math.h>"]


def test_export_escapes_column_names_and_labels(export_model):
    names = ['*/ #error "x" /*', "a\\", "??/\n{{ 1 }}", "größe %s"]
    labels = np.array(['"); exit(1); //', "\\0", "né\n"], object)
    x, y = make_blobs()
    rows = pd.DataFrame(x, columns=names)
    classifier = KNNLVCClassifier(steps=20, **FAST_SETTINGS).fit(rows, labels[y])
    assert_matches_python(export_model(classifier), classifier, rows)


def test_output_suffix_selects_export_format(cli, tmp_path):
    fit_mixed_classifier("knn_lvc").save("model.safetensors")
    assert "2-way.h" in cli("export", "model_path=model.safetensors", "output=out/2-way.c")
    assert "model_2_way_predict(" in (tmp_path / "out/2-way.h").read_text()
    assert "since (days since 1970)" in cli("export", "model_path=model.safetensors")
    for name in "model.pt", "model", "model.h":
        with pytest.raises(SystemExit, match=r"ends in \.onnx or \.c"):
            cli("export", "model_path=model.safetensors", f"output={name}")
    assert {path.name for path in tmp_path.iterdir()} == {"model.safetensors", "model.onnx", "out"}


@pytest.mark.parametrize("name", ["main.h", "main.c"])
def test_write_c_overwrites_only_generated_files(tmp_path, name):
    model = fit_mixed_classifier("knn_lvc").model_
    write_c(model, tmp_path / "model.c")
    write_c(model, tmp_path / "model.c")
    (tmp_path / name).write_text("user code")
    with pytest.raises(InputError, match=f"{name} was not generated by an export"):
        write_c(model, tmp_path / "main.c")
    assert [path.read_text() for path in tmp_path.glob("main.*")] == ["user code"]


def test_export_treats_sentinel_date_as_missing(export_model):
    model, rows = fit_mixed_classifier("slp_lvc").model_, make_mixed_table(30)[0]
    columns = [
        replace(column, missing_tokens=["1900-01-01", "never"]) for column in model.encoder.columns
    ]
    classifier = wrap(replace(model, encoder=replace(model.encoder, columns=columns)))
    sentinel_rows = rows.assign(since=pd.Timestamp("1900-01-01"))
    expected = classifier.predict_proba(rows.assign(since=None))
    predictions = assert_matches_python(export_model(classifier), classifier, sentinel_rows)
    np.testing.assert_array_equal(predictions.probabilities, expected)
    string_rows = sentinel_rows.astype({"since": str})
    for frame in sentinel_rows[:1], sentinel_rows[:1].astype({"since": str}), string_rows:
        np.testing.assert_array_equal(classifier.predict_proba(frame)[0], expected[0])
