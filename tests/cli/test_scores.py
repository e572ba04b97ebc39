"""The metrics of a run: leakage-free splits, confidence intervals and warnings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_module
from hydra.core.hydra_config import HydraConfig
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from lvcnet import load
from lvcnet.cli import train
from tests.cli.conftest import read_metrics
from tests.conftest import make_blobs, make_mixed_table, make_patient_visits, make_rare_event_table

FAST_OPTIONS = (
    "model=knn_lvc",
    "model.teacher=none",
    "model.steps=100",
    "model.max_epochs=3",
    "logger=none",
)
OVERFIT_OPTIONS = "model.centroids_per_class=300", "model.noise=0"


@pytest.fixture
def run_train(cli):
    """Return a function that trains on a data frame, and returns (stdout, metrics)."""

    def train_on_frame(frame, *options, directory="run", report=False):
        frame.to_csv("table.csv", index=False)
        data_options = "data=file", "data.path=table.csv"
        output_options = f"hydra.run.dir={directory}", f"report={report}"
        stdout = cli("train", *FAST_OPTIONS, *data_options, *output_options, *options)
        return stdout, read_metrics(directory)

    return train_on_frame


def test_duplicate_rows_do_not_leak_across_splits(run_train):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
    frame = pd.concat([frame.assign(y=rng.integers(2, size=300))] * 3)
    stdout, run_metrics = run_train(frame, *OVERFIT_OPTIONS)
    assert "600 rows are duplicates" in stdout and "no better than the baseline" in stdout
    assert max(run_metrics["test_accuracy"], run_metrics["validation_accuracy"]) < 0.66
    lower, upper = run_metrics["test_accuracy_interval"]
    assert upper - lower > 0.24  # the width for 60 distinct rows, not for 180 rows
    _, leaky_metrics = run_train(frame, *OVERFIT_OPTIONS, "data.group=none", directory="leaky")
    assert leaky_metrics["test_accuracy"] > 0.72


@pytest.mark.parametrize("options", [[], ["data.group=ref"], ["data.group=REF", "folds=3"]])
def test_groups_do_not_leak_across_splits(run_train, options):
    frame, y, patient_ids = make_patient_visits(200, 4)
    frame = frame.assign(y=y, ref=patient_ids)
    stdout, run_metrics = run_train(frame, *OVERFIT_OPTIONS, "data.target=y", *options)
    assert "split by ref: each of the 200 groups" in stdout
    assert "ref" not in run_metrics["features"]
    assert ("taken as the group" in stdout) == (not options)
    assert max(run_metrics["test_accuracy"], run_metrics["validation_accuracy"]) < 0.7


def test_groups_in_test_file_widen_confidence_interval(run_train):
    frame, y, patient_ids = make_patient_visits(200, 4)
    frame = frame.assign(ref=patient_ids, y=y)
    frame[patient_ids >= 150].to_csv("test.csv", index=False)
    _, run_metrics = run_train(frame[patient_ids < 150], "data.test_path=test.csv")
    lower, upper = run_metrics["test_accuracy_interval"]
    assert upper - lower > 0.24  # the width for 50 patients, not for 200 visits


@pytest.mark.parametrize("split_by_time", [True, False])
def test_train_warns_of_unused_group_column(run_train, split_by_time):
    frame, y, patient_ids = make_patient_visits(100, 4)
    labels, options = (y, ["data.time=day"]) if split_by_time else (np.roll(y, 1), [])
    frame = frame.assign(customer=patient_ids, day=np.arange(400) // 9, y=labels)
    stdout, _ = run_train(frame, *options)
    assert "same 'customer' can be on both sides" in stdout and "taken as the group" not in stdout


def test_ignoring_groups_inflates_accuracy(run_train):
    frame, y, patient_ids = make_patient_visits(200, 4)
    frame = frame.assign(ref=patient_ids, y=y)
    _, run_metrics = run_train(frame, *OVERFIT_OPTIONS, "data.group=none")
    assert run_metrics["test_accuracy"] > 0.85 and "ref" in run_metrics["features"]


def test_time_split_exposes_concept_drift(run_train):
    """The labels are inverted in the last 20% of the days."""
    rng = np.random.default_rng(0)
    day, x = rng.integers(300, size=900), rng.normal(size=900)
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y")
    frame = pd.DataFrame({"x": x, "y": (x > 0) ^ (day >= 240), "when": dates})
    stdout, run_metrics = run_train(frame, "data.time=when")
    assert "the latest rows are held out" in stdout and run_metrics["features"] == ["x"]
    assert run_metrics["test_accuracy"] < 0.2 and run_metrics["validation_accuracy"] > 0.8
    _, shuffled_metrics = run_train(frame, "data.target=y", directory="shuffled")
    assert shuffled_metrics["test_accuracy"] > 0.7
    _, cv_metrics = run_train(frame, "data.time=when", "folds=4", directory="folds")
    fold_accuracies = cv_metrics["fold_accuracies"]
    assert min(fold_accuracies[:3]) > 0.8 and fold_accuracies[3] < 0.2


def test_validation_and_test_files_are_scored_with_word_features(run_train):
    def make_job_table(first_id, flip_count=0):
        y = np.arange(200) % 2
        titles = [f"{['night cook', 'day nurse'][y[i]]} unit{first_id + i}x" for i in range(200)]
        labels = y ^ (y.cumsum() <= flip_count)
        return pd.DataFrame({"title": titles, "x": np.sin(np.arange(200)), "y": labels})

    make_job_table(1000).to_csv("test.csv", index=False)
    make_job_table(2000, flip_count=20).to_csv("validation.csv", index=False)
    options = "data.validation_path=validation.csv", "data.test_path=test.csv"
    _, run_metrics = run_train(make_job_table(0), *options)
    assert (run_metrics["validation_rows"], run_metrics["n_rows"]) == (200, 600)
    assert run_metrics["test_accuracy"] > 0.95
    validation = pd.read_csv("validation.csv")
    accuracy = load("run/model.safetensors").score(validation, validation["y"])
    assert run_metrics["validation_accuracy"] == pytest.approx(accuracy) and 0.75 < accuracy < 0.81


@pytest.mark.parametrize(
    "table", [make_rare_event_table(900), make_mixed_table(600)], ids=["binary", "multiclass"]
)
def test_metrics_match_scikit_learn(run_train, table):
    frame, y = table
    frame = frame.assign(w=1 + np.arange(len(y)) % 3 * (y == "low"), y=y)
    frame.loc[::7, "y"] = y[0]
    training, test = frame[:400], frame[400:]
    test.to_csv("test.csv", index=False)
    options = "data.test_path=test.csv", "data.weight=w"
    stdout, run_metrics = run_train(training, *options, report=True)

    classifier, y_true = load("run/model.safetensors"), test["y"]
    y_pred, probabilities = classifier.predict(test), classifier.predict_proba(test)
    one_hot = y_true.to_numpy()[:, None] == classifier.classes_
    is_binary = len(classifier.classes_) == 2
    ranking = (one_hot[:, 0], probabilities[:, 0]) if is_binary else (one_hot, probabilities)
    majority_class = training.groupby("y")["w"].sum().idxmax()
    weight = {"sample_weight": test["w"]}
    expected = {
        "test_accuracy": sklearn_metrics.accuracy_score(y_true, y_pred, **weight),
        "baseline_accuracy": np.average(y_true == majority_class, weights=test["w"]),
        "test_balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y_true, y_pred, **weight),
        "test_log_loss": sklearn_metrics.log_loss(y_true, probabilities, **weight),
        "test_roc_auc": sklearn_metrics.roc_auc_score(*ranking, **weight),
        "test_average_precision": sklearn_metrics.average_precision_score(*ranking, **weight),
    }
    assert {name: run_metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    class_metrics = pd.DataFrame(run_metrics["test_by_class"])
    for name, compute_score in (
        ("recall", sklearn_metrics.recall_score),
        ("precision", sklearn_metrics.precision_score),
    ):
        class_scores = compute_score(y_true, y_pred, average=None, zero_division=np.nan, **weight)
        np.testing.assert_allclose(class_metrics[name].astype(float), class_scores)
    interval = run_metrics["test_accuracy_interval"]
    if (test["w"] == 1).all():
        expected_interval = binomtest(int((y_pred == y_true).sum()), len(y_true)).proportion_ci()
        assert interval == pytest.approx(list(expected_interval))

    html, baseline_accuracy = Path("run/report.html").read_text(), run_metrics["baseline_accuracy"]
    assert f"baseline: {baseline_accuracy:.2%}" in stdout and "w" not in run_metrics["features"]
    assert f"{baseline_accuracy:.1%}" in html
    for text in stdout, html:
        assert f"interval {interval[0]:.1%}" in text
        assert f"{run_metrics['test_roc_auc']:.3f}" in text
        assert all(warning.split(":")[0] in text for warning in run_metrics["warnings"])


def test_train_warns_of_leakage_and_infeasible_target_error(run_train):
    frame, y = make_rare_event_table(1200)
    refund = np.where(y == "bad", frame["age"], np.nan)
    frame = frame.assign(refund=refund, status=np.char.add(y, np.tile(["1x", "2x"], 600)), y=y)
    frame[900:].to_csv("test.csv", index=False)
    stdout, run_metrics = run_train(frame[:1000], "data.test_path=test.csv", "target_error=0.001")
    leakage_warning, duplicate_warning, target_error_warning = run_metrics["warnings"]
    assert "'refund', 'status' alone predicts the target" in leakage_warning
    assert "(100 of its 300 rows)" in duplicate_warning
    assert f"held-out rows is {run_metrics['lowest_target_error']:.1%}" in target_error_warning
    assert run_metrics["test_accepted"] == 0
    assert all(f"warning: {warning}" in stdout for warning in run_metrics["warnings"])


def test_train_warns_of_weak_model_unless_classes_are_weighted(run_train):
    frame, y = make_rare_event_table(3000)
    frame = frame.assign(y=y)
    _, weak_metrics = run_train(frame, directory="weak")
    (warning,) = weak_metrics["warnings"]
    assert "always predicting 'good'" in warning and "class_weight=balanced" in warning
    _, balanced_metrics = run_train(frame, "class_weight=balanced", directory="class weighted")
    assert not balanced_metrics["warnings"]
    x, y = make_blobs(600, spread=1.0)
    _, accurate_metrics = run_train(pd.DataFrame(x).add_prefix("x").assign(y=y), directory="blobs")
    assert not accurate_metrics["warnings"]


@pytest.mark.parametrize(
    ("metric", "best_class_weight"), [("log_loss", "null"), ("balanced_accuracy", "balanced")]
)
def test_sweep_summary_is_sorted_by_metric(cli, metric, best_class_weight):
    frame, y = make_rare_event_table()
    frame.assign(y=y).to_csv("table.csv", index=False)
    options = "data=file", "data.path=table.csv", "hydra.sweep.dir=sweep", "report=false"
    cli("train", "-m", *FAST_OPTIONS, *options, "class_weight=null,balanced", f"metric={metric}")
    summary = pd.read_csv("sweep/summary.csv")
    assert summary["settings"][0] == f"class_weight={best_class_weight}"
    assert summary[f"validation_{metric}_mean"].nunique() == 2


def test_main_returns_configured_metric(tmp_path):
    options = "metric=roc_auc", "report=false", f"hydra.runtime.output_dir={tmp_path}"
    with initialize_config_module("lvcnet.conf", version_base="1.3"):
        config = compose("train", [*FAST_OPTIONS, *options], return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    del config.hydra
    score = train.main(config)
    run_metrics = read_metrics(tmp_path)
    assert score == run_metrics["validation_roc_auc"] != run_metrics["validation_accuracy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("metric=f1", "metric must be accuracy or"),
        ("data.group=nobody", "group: there is no column 'nobody'"),
        ("data.group=[size,color]", "one column's name"),
        ("data.time=y data.target=y", "cannot also be"),
        ("data.time=color", "must contain numbers or dates, but row 1"),
        ("data.time=noise", "in every row, but row"),
        ("data.weight=signed", "must not be negative"),
        ("data.weight=since", "must contain numbers"),
        ("data.validation_path=other.csv", "not classes of the training file: 'top'"),
        ("threshold=0.1", "require exactly 2 classes, got 3"),
        ("class_weight={top:2}", "'top' is not among"),
        ("costs=[[0,1],[1,0]]", "for the classes"),
    ],
)
def test_train_rejects_invalid_evaluation_options(run_train, options, message):
    frame, y = make_mixed_table()
    frame = frame.assign(signed=frame["size"] - 1000, y=y)
    frame.replace({"y": {"high": "top"}}).to_csv("other.csv", index=False)
    with pytest.raises(SystemExit, match=message):
        run_train(frame, *options.split())
