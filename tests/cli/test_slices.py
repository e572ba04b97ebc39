"""`data.slices`, and the record of a run's data and settings."""

import json
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score, log_loss, recall_score, roc_auc_score

import lvcnet
from tests.cli.conftest import read_metrics

FAST_OPTIONS = "model=knn_lvc", "model.steps=20", "model.teacher=none", "logger=none"


def make_table(row_count=400, seed=0, classes=("bad", "good")):
    """Return a table in which every row of the region "island" has the last class."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=row_count), "z": rng.normal(size=row_count)})
    table["region"] = rng.choice(["north", "south", "island"], row_count)
    table["w"] = rng.integers(1, 4, row_count)
    ranks = (table["x"] + rng.normal(size=row_count)).rank(pct=True).to_numpy()
    labels = np.take(classes, np.ceil(ranks * len(classes)).astype(int) - 1)
    return table.assign(label=np.where(table["region"] == "island", classes[-1], labels))


@pytest.fixture
def train(cli):
    """Return a function that trains on a table, for the run's metrics and output."""

    def run_training(table, *options):
        table.to_csv("train.csv", index=False)
        data = "data=file", "data.path=train.csv", "data.slices=[region]", "data.drop=[region]"
        output = cli("train", *FAST_OPTIONS, *data, "hydra.run.dir=run", "report=false", *options)
        assert "NaN" not in Path("run/metrics.json").read_text()
        return read_metrics("run"), output

    return run_training


def index_slices(metrics, name="region"):
    return {entry["value"]: entry for entry in metrics["slices"]["columns"][name]}


@pytest.mark.parametrize("rule", ["threshold=0.3", "costs={bad:{good:3}}"])
def test_weighted_metrics_of_test_file_match_sklearn(train, rule):
    test = make_table(300, seed=1)
    test.loc[:9, "label"], test.loc[10:19, "w"], test.loc[20:49, "region"] = None, 0, None
    test.astype({"region": "category"}).to_parquet("test.parquet")
    options = "data.test_path=test.parquet", "data.weight=w", "model.steps=200", rule
    metrics, output = train(make_table(), *options)
    test, classifier = test[20:].fillna("(missing)"), lvcnet.load("run/model.safetensors")
    test = test.assign(score=classifier.predict_proba(test)[:, 0], guess=classifier.predict(test))
    slices = index_slices(metrics)
    assert list(slices) == ["island", "north", "south", "(missing)"]
    for value, rows in test[test["region"] != "island"].groupby("region"):
        actual, selected, weights = rows["label"] == "bad", rows["guess"] == "bad", rows["w"]
        assert (selected != (rows["score"] > 0.5)).any()
        expected = {
            "rows": len(rows),
            "accuracy": accuracy_score(actual, selected, sample_weight=weights),
            "log_loss": log_loss(actual, rows["score"], sample_weight=weights),
            "roc_auc": roc_auc_score(actual, rows["score"], sample_weight=weights),
            "selection_rate": np.average(selected, weights=weights),
            "true_positive_rate": recall_score(actual, selected, sample_weight=weights),
            "false_positive_rate": recall_score(~actual, selected, sample_weight=weights),
            "positive_rate": np.average(actual, weights=weights),
            "mean_probability": np.average(rows["score"], weights=weights),
        }
        assert {key: slices[value][key] for key in expected} == pytest.approx(expected, abs=1e-5)
        for key in expected.keys() - {"rows"}:
            low, high = slices[value][f"{key}_interval"]
            assert low <= slices[value][key] <= high
    for key in "roc_auc", "roc_auc_interval", "true_positive_rate", "true_positive_rate_interval":
        assert slices["island"][key] is None
    highest = max(slices.values(), key=lambda entry: entry["selection_rate"])
    assert "slices by region, on test rows: accuracy" in output
    assert f"to {highest['selection_rate']:.1%} for {highest['value']!r}\n" in output

    scores = [test["score"][test["label"] == label] for label in ("bad", "good")]
    repeated = [values.repeat(test["w"][values.index]) for values in scores]
    assert metrics["test_ks"] == pytest.approx(stats.ks_2samp(*repeated).statistic)
    area = roc_auc_score(test["label"] == "bad", test["score"], sample_weight=test["w"])
    assert metrics["test_gini"] == pytest.approx(2 * area - 1)


@pytest.mark.parametrize(
    ("options", "split_name"),
    [
        ([], "test"),
        (["folds=2", "data.validation_path=validation.csv"], "cross-validated"),
        (["data.test_fraction=0"], "validation"),
        (["data.test_fraction=0", "data.validation_path=validation.csv"], "validation"),
        (["data.test_fraction=0", "model.validation_fraction=0"], "training"),
    ],
)
def test_slices_align_with_scored_rows(train, options, split_name):
    make_table(100, seed=1).to_csv("validation.csv", index=False)
    table = make_table()
    table.loc[::7, "label"] = None
    metrics, _ = train(table, "data.slices=[region,label]", *options)
    assert metrics["slices"]["split"] == split_name
    assert index_slices(metrics)["island"]["positive_rate"] == 0
    by_label = index_slices(metrics, "label")
    assert (by_label["bad"]["positive_rate"], by_label["good"]["positive_rate"]) == (1, 0)
    prefix = "test" if split_name == "test" else "validation"
    assert by_label["bad"]["rows"] == metrics[f"{prefix}_by_class"][0]["rows"]


def test_groups_determine_intervals_and_named_values(train):
    test = make_table(90, seed=1).assign(customer=1000 + np.arange(90))
    test.loc[0, "region"] = "moon"
    training = make_table(100).assign(customer=np.arange(100))
    pd.concat([training[:5], *[test] * 4]).to_csv("test.csv", index=False)
    metrics, _ = train(training, "data.test_path=test.csv", "data.group=customer")
    slices = index_slices(metrics)
    assert list(slices) == ["island", "north", "south", "(other)"]
    north = test[test["region"] == "north"]
    expected = stats.binomtest((north["label"] == "bad").sum(), len(north)).proportion_ci()
    assert slices["north"]["positive_rate_interval"] == pytest.approx(expected)


def test_multiclass_slices_match_sklearn(train):
    classes = "a", "b", "c"
    (test := make_table(200, 1, classes)).to_csv("test.csv", index=False)
    metrics, _ = train(make_table(classes=classes), "data.test_path=test.csv")
    rows, entry = test[test["region"] == "north"], index_slices(metrics)["north"]
    probabilities = lvcnet.load("run/model.safetensors").predict_proba(rows)
    expected_area = roc_auc_score(rows["label"], probabilities, multi_class="ovr")
    assert entry["roc_auc"] == pytest.approx(expected_area)
    assert entry["mean_confidence"] == pytest.approx(probabilities.max(1).mean())
    selection_rates = [class_entry["selection_rate"] for class_entry in entry["by_class"]]
    assert selection_rates == pytest.approx(np.eye(3)[probabilities.argmax(1)].mean(0))
    assert "test_ks" not in metrics


def test_column_name_is_read_as_typed(train):
    table = make_table().rename(columns={"z": "1.10", "w": "1.1"})
    metrics, _ = train(table, "data.slices=[1.10]", "data.header=true")
    assert list(metrics["slices"]["columns"]) == ["1.10"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("data.slices=[regoin]", "slices: there is no column 'regoin'. Available columns: x, z"),
        ("data.slices=region", "slices must be a list"),
        ("data.test_path=test.csv", "there is no column 'region', which is listed in slices"),
    ],
)
def test_invalid_slices_fail_before_training(train, monkeypatch, capsys, option, message):
    monkeypatch.setattr("lvcnet.cli.run.fit_model", lambda *_, **__: pytest.fail("trained"))
    make_table(50, seed=1).drop(columns="region").to_csv("test.csv", index=False)
    with pytest.raises(SystemExit) as error:
        train(make_table(), option)
    assert message in f"{error.value}{capsys.readouterr().err}"


def test_run_without_slices_key_resumes(train, cli):
    expected, _ = train(make_table(), "data.slices=[]")
    config = Path("run/config.yaml")
    before, after = config.read_text().split("  slices: []\n")
    config.write_text(before + after)
    Path("run/metrics.json").unlink()
    cli("train", "resume=run")
    assert read_metrics("run")["test_accuracy"] == expected["test_accuracy"]
    assert "slices" not in expected


def test_metrics_and_report_identify_the_run(train, tmp_path):
    make_table(60, seed=1).to_csv("test.csv.gz", index=False)
    make_table(60, seed=2).to_csv("validation.csv", index=False)
    paths = "data.test_path=test.csv.gz", "data.validation_path=validation.csv"
    metrics, _ = train(make_table(), *paths, "report=true", "seed=7", "threshold=0.3")
    names = {"training": "train.csv", "test": "test.csv.gz", "validation": "validation.csv"}
    page = Path("run/report.html").read_text(encoding="utf-8")
    for split_name, name in names.items():
        checksum = sha256(Path(name).read_bytes()).hexdigest()
        assert metrics["data_files"][split_name] == {"name": name, "sha256": checksum}
        assert checksum in page
    assert metrics["lvcnet_version"] == version("lvcnet")
    assert datetime.now(UTC) - datetime.fromisoformat(metrics["date"]) < timedelta(minutes=10)
    for text in (
        f"{metrics['date'][:16].replace('T', ' ')} UTC, lvcnet {version('lvcnet')}",
        *("<td>seed<td>7", "<td>threshold<td>0.3", "<td>steps<td>20", "<td>drop<td>region"),
        *("<td>path<td>train.csv", "<td>metric<td>accuracy", "<td>island"),
        f"KS <strong>{metrics['test_ks']:.3f}",
        f"Gini <strong>{metrics['test_gini']:.3f}",
    ):
        assert text in page
    assert str(tmp_path) not in page + json.dumps(metrics)
