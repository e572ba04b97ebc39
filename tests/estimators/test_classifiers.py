"""End-to-end properties of the fitted estimators."""

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet import InputError, InputWarning, KNNLVCClassifier, SLPLVCClassifier, load
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs, make_mixed_table

LVC_CLASSES = [SLPLVCClassifier, KNNLVCClassifier]
ESTIMATOR_CLASSES = [*LVC_CLASSES, PiecewiseLinearClassifier]


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_fit_and_predict_handle_mixed_column_types(estimator_class):
    (frame, y), (test_frame, y_test) = make_mixed_table(400), make_mixed_table(3000, seed=1)
    frame = frame.assign(constant=1, name=[f"person {i}" for i in range(400)])
    frame.loc[0, "size"] = 1e30
    original_frame = frame.copy()
    with pytest.warns(InputWarning, match="dropped the columns 'name'"):
        model = estimator_class(random_state=0).fit(frame, y)
    pd.testing.assert_frame_equal(frame, original_frame)
    assert model.dropped_columns_ == {"name": "text identifier", "constant": "constant"}

    predicted = model.predict(test_frame)
    assert (predicted == y_test).mean() > 0.93
    assert (model.classes_[model.predict_proba(test_frame).argmax(1)] == predicted).all()
    reformatted = test_frame.iloc[:, ::-1].assign(extra="x").rename(columns=str.upper).astype(str)
    assert (model.predict(reformatted) == predicted).all()
    assert (model.predict(test_frame[:50]) == predicted[:50]).all()
    assert np.isfinite(model.predict_proba(test_frame[:5].assign(color="mauve", size=None))).all()

    importances = pd.Series(model.feature_importances_, frame.columns)
    assert set(importances.nlargest(2).index) == {"size", "color"}
    assert importances["name"] == 0

    with pytest.raises(InputError, match="no column 'color'"):
        model.predict(test_frame.drop(columns="color"))
    for rows in (test_frame[:3], test_frame):
        with pytest.raises(InputError, match="'noise' contains an infinite"):
            model.predict(rows.assign(noise=np.inf))


@pytest.mark.parametrize(
    "classes",
    [
        ["007", "None", "=1"],
        [-1, 0, 10**12],
        [0.5, 1.0, 2.5],
        [True, False],
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
    ],
    ids=str,
)
def test_save_and_load_preserve_label_dtype(classes, tmp_path):
    x, y = make_blobs(n_classes=len(classes), spread=0.1)
    labels = np.asarray(classes)[y]
    model = KNNLVCClassifier(steps=20, teacher="none", random_state=0).fit(x, labels)
    model.save(tmp_path / "model")
    predicted = load(tmp_path / "model").predict(x)
    assert predicted.dtype == labels.dtype
    assert (predicted == labels).all()


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_sample_and_class_weights_shift_predictions_equally(estimator_class, recipe):
    x, y = make_blobs(600, 2, 2, spread=3)
    settings = {"teacher": "none"} if recipe == "tuned" else {}
    model = estimator_class(recipe=recipe, random_state=0, **settings)
    unweighted = model.fit(x, y).predict(x)
    sample_weighted = model.fit(x, y, sample_weight=1 + 7 * y).predict(x)
    assert sample_weighted.mean() > unweighted.mean() + 0.1
    class_weighted = model.set_params(class_weight={0: 1, 1: 8}).fit(x, y).predict(x)
    assert (class_weighted == sample_weighted).all()


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_calibration_and_target_error_generalize_to_test_rows(estimator_class):
    (x, y), (x_test, y_test) = make_blobs(4000, spread=1.1), make_blobs(8000, spread=1.1, seed=1)
    model = estimator_class(random_state=0, steps=300, teacher="none").fit(x, y)
    is_correct = model.predict(x_test) == y_test
    is_piecewise = estimator_class is PiecewiseLinearClassifier
    # Piecewise logits are distances to hyperplanes, which one temperature calibrates less well.
    tolerance = 0.07 if is_piecewise else 0.035
    mean_confidence = model.predict_proba(x_test).max(1).mean()
    assert mean_confidence == pytest.approx(is_correct.mean(), abs=tolerance)
    assert model.accepts(x_test).mean() > (0.95 if is_piecewise else 0.99)
    is_accepted = model.set_params(target_error=0.1).accepts(x_test)
    assert 1 - is_correct[is_accepted].mean() < 0.1 < 1 - is_correct.mean()
    assert is_accepted.mean() > 0.25


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("estimator_class", LVC_CLASSES)
def test_explain_returns_centroids_and_their_nearest_training_rows(estimator_class, k):
    x, y = make_blobs()
    labels = np.where(np.arange(len(y)) < 30, None, y)
    with pytest.warns(InputWarning, match="dropped 30 rows with a missing label"):
        model = estimator_class(k=k, teacher="none", random_state=0).fit(x, labels)
    explanation, network = model.explain(x), model.module_
    assert (explanation["prediction"] == model.predict(x)).all()
    assert (explanation["rival"] != explanation["prediction"]).all()

    embeddings = network.embed_rows(model.encode(x))
    distances = torch.cdist(embeddings.double(), network.centroids.double()).detach().numpy()
    expected_distances = distances[np.arange(len(x)), explanation["centroid"]]
    np.testing.assert_allclose(explanation["distance"], expected_distances, atol=1e-4)
    same_class_distances = np.where(labels[:, None] == network.labels.numpy(), distances, np.inf)
    nearest_rows = same_class_distances.argmin(0)
    assert (explanation["training_row"] == nearest_rows[explanation["centroid"]]).all()


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("estimator_class", LVC_CLASSES)
def test_partial_fit_learns_new_class_and_adapts_to_drift(estimator_class, recipe, tmp_path):
    x, y = make_blobs(600, spread=0.3)
    model = estimator_class(recipe=recipe, random_state=0)
    model = model.partial_fit(x[y < 2], y[y < 2], classes=[0, 1, 2])
    assert model.predict_proba(x[y < 2])[:, 2].max() < 1e-3
    model.save(tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(x[y == 2][:60], y[y == 2][:60])
    assert model.score(x, y) > 0.95
    assert model.explain(x[y == 2][:1])["training_row"][0] >= 400

    drifted = x + np.where(y[:, None] == 0, 0.7 * (x[y == 1].mean(0) - x[y == 0].mean(0)), 0)
    initial_accuracy = model.score(drifted, y)
    for batch in np.array_split(np.tile(np.arange(600), 2), 12):
        model.partial_fit(drifted[batch], y[batch])
    assert initial_accuracy < 0.8 < 0.9 < model.score(drifted, y)
    with pytest.raises(InputError, match="not among the classes"):
        model.partial_fit(x[:1], [7])


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "local", "k": 5, "centroids_per_class": 2},
        {"mode": "combined", "activation": "linear", "validation_fraction": 0},
        {"use_all_rows": False, "reposition": False, "noise": 0, "centroid_dropout": 0},
        {"recipe": "paper", "mode": "local"},
        {"recipe": "paper", "mode": "combined", "mlp_epochs": 5, "activation": "linear"},
    ],
    ids=str,
)
def test_fit_supports_classes_with_one_or_two_rows(settings):
    x, y = make_blobs()
    x, y = np.vstack([x, x[:3] + 20]), np.r_[y, 3, 4, 4]
    assert SLPLVCClassifier(random_state=0, **settings).fit(x, y).score(x, y) > 0.9


def test_probabilities_are_invariant_to_feature_shift_and_scale():
    x, y = make_blobs(spread=2)
    original, transformed = (
        SLPLVCClassifier(steps=20, teacher="none", random_state=0).fit(rows, y).predict_proba(rows)
        for rows in (x, 1e-3 * x + 1e5)
    )
    np.testing.assert_allclose(original, transformed, atol=1e-3)


@pytest.mark.parametrize("batch_size", [1, 10])
def test_partial_fit_on_small_batches_is_accurate_and_calibrated(batch_size):
    (x, y), model = make_blobs(), SLPLVCClassifier(teacher="none", random_state=0)
    for start in range(0, 120, batch_size):
        batch = slice(start, start + batch_size)
        model.partial_fit(x[batch], y[batch], classes=[0, 1, 2])
    accuracy = model.score(x[120:], y[120:])
    assert accuracy > 0.85
    assert model.predict_proba(x[120:]).max(1).mean() == pytest.approx(accuracy, abs=0.12)
