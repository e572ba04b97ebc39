"""Every script in scripts/benchmarks runs on a tiny input and prints complete results.

The test of NAME.py is named `test_NAME_script_...`. No test asserts on a duration.
"""

import re
import shutil
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet.training.step_runner import OptimizerStepRunner
from lvcnet.training.tuned import TunedSLPLVC
from tests.benchmarks.conftest import (
    BENCHMARK_DIRECTORY,
    LIBRARY_MODULES,
    TEST_ROW_COUNT,
    TRAIN_ROW_COUNT,
    run_benchmark,
    write_dataset,
)
from tests.benchmarks.script_output import assert_finite_rows, assert_lines, get_table, parse_row
from tests.conftest import make_blobs
from tests.training.fake_device import fake_device

TUNED_MODELS = ["slp_lvc", "knn_lvc", "plc"]
BOOSTERS = ["catboost", "xgboost"]


def test_benchmark_directory_has_no_untested_script():
    sources = {path.stem: path.read_text() for path in BENCHMARK_DIRECTORY.glob("*.py")}
    tested = {match[1] for name in globals() if (match := re.match(r"test_(\w+)_script_", name))}
    assert sources.keys() - LIBRARY_MODULES == tested
    assert not any("__main__" in sources[name] for name in LIBRARY_MODULES)


def test_accuracy_script_reports_lvcnet_models_and_baselines(common, mixed_directory):
    models = [*TUNED_MODELS, "slp_lvc_quick", *common.BASELINES]
    output = run_benchmark("accuracy", mixed_directory, "--seeds", 1, "--models", *models)
    assert_finite_rows(output, "Accuracy, %", ["mixed", "mean"], len(models))
    assert_finite_rows(output, "Log loss\n", ["mixed", "mean"], len(models) - 3)  # tree, knn, svc
    assert_finite_rows(output, "Size", ["mixed", "geometric mean"], len(models))
    assert_finite_rows(output, "Fit time", ["mixed", "total"], len(models))
    assert_finite_rows(output, "Accuracy minus", TUNED_MODELS, 1)
    assert_finite_rows(output, "Log loss relative to logistic", TUNED_MODELS, 4)
    assert_finite_rows(output, "Hyperplanes", ["mixed", "mean"], 1)
    accuracies = pd.Series(parse_row(get_table(output, "Accuracy, %"), "mixed"), models)
    assert accuracies[TUNED_MODELS].min() > accuracies["base_rate"]


@pytest.mark.usefixtures("common", "short_catboost")
def test_accuracy_script_cross_validates_boosters(mixed_directory):
    output = run_benchmark("accuracy", mixed_directory, "--folds", 2, "--models", *BOOSTERS)
    assert_finite_rows(output, "Log loss\n", ["mixed", "mean"], len(BOOSTERS))
    assert parse_row(get_table(output, "Accuracy, %"), "mixed").min() > 80


@pytest.mark.usefixtures("common")
def test_generate_tables_script_writes_learnable_tables(tmp_path):
    run_benchmark("generate_tables", tmp_path)
    output = run_benchmark("accuracy", tmp_path, "--models", "lightgbm_early_stopping", "base_rate")
    for name in "rules", "tree", "steps", "repeats", "measurements":
        boosted_loss, base_rate_loss = parse_row(get_table(output, "Log loss\n"), name)
        assert boosted_loss < 0.8 * base_rate_loss


@pytest.mark.usefixtures("common")
def test_accuracy_script_reads_precomputed_results(numeric_directory):
    anchors = "set,peer,accuracy,log_loss,kB\nnumeric,catboost,12.5,0.75,321\n"
    (numeric_directory / "anchors.csv").write_text(anchors)
    options = "--anchors", "--models", "logistic", "catboost"
    output = run_benchmark("accuracy", numeric_directory, *options)
    for title, expected in ("Accuracy, %", 12.5), ("Log loss\n", 0.75), ("Size", 321):
        assert parse_row(get_table(output, title), "numeric")[1] == expected
    assert_finite_rows(output, "Fit time", ["numeric"], 1)


@pytest.mark.usefixtures("common")
def test_concurrency_script_reports_slowdown():
    output = run_benchmark("concurrency", "--models", "knn_lvc", "--rows", 100, "--steps", 20)
    assert_lines(output, "knn_lvc: {} s alone, {} s concurrently, {}x")


@pytest.mark.usefixtures("common")
def test_construction_script_reports_time_ratios(numeric_directory):
    path = numeric_directory / "numeric.train.csv.gz"
    assert_lines(
        run_benchmark("construction", path, "--rows-per-class", 15),
        "12 thresholds on 45 rows: {} s",
        "relative to threshold 0.1 alone: {}x",
        "relative to the mean single threshold: {}x",
        "with 10x the rows: {}x the time",
        "reference implementation: {} s, {}x slower",
    )


@pytest.mark.usefixtures("common")
def test_device_script_reports_size_and_instructions(numeric_directory, mixed_directory):
    pytest.importorskip("emlearn")
    for program in "arm-none-eabi-gcc", "qemu-system-arm":
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    output = run_benchmark("device", numeric_directory, mixed_directory, "--budgets", 1500, 2500)
    summary = get_table(output, "Summary")
    forest_error = 100 - parse_row(summary, "forest 1500")[0]
    for name in "slp_lvc", "forest":
        row = parse_row(summary, f"{name} 1500")
        accuracy, max_flash, _, instructions, _, agreement, error_ratio, *_ = row
        assert accuracy > 60 and 200 < max_flash <= 1500 and instructions > 5
        assert agreement == 100
        assert error_ratio == pytest.approx((100 - accuracy) / forest_error, abs=0.01)


@pytest.mark.usefixtures("common")
def test_credit_script_compares_constrained_models(tmp_path):
    x, y = make_blobs(TRAIN_ROW_COUNT + TEST_ROW_COUNT, n_classes=2, n_features=2)
    table = pd.DataFrame({"monthly_charges": x[:, 0] + 3 * y, "tenure": x[:, 1] - 5 * y})
    directory = write_dataset(tmp_path / "telco_churn", table, np.where(y, "Yes", "No"))
    output = run_benchmark("credit", directory, "--seeds", 2)
    lightgbm_loss, _, _, monotonic_loss, agreement, *ratios = parse_row(output, "telco_churn")
    assert max(lightgbm_loss, monotonic_loss) < 0.5 and agreement > 30 and min(ratios) > 0


@pytest.mark.usefixtures("common")
def test_explanations_script_agrees_with_shap(mixed_directory):
    pytest.importorskip("shap")
    output = run_benchmark("explanations", mixed_directory, "--quick")
    for name in [*TUNED_MODELS, "plc_rules"]:
        assert_finite_rows(output, f"{name}\n", ["mixed", "mean"], 8)
        _, _, shap_correlation, *_ = parse_row(get_table(output, f"{name}\n"), "mixed")
        assert shap_correlation > 0.5


@pytest.mark.usefixtures("common")
def test_gpu_script_runs_on_fake_device(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(OptimizerStepRunner, "use_graphs", True)  # the script assigns it
    cuda_functions = {
        "is_available": lambda: True,
        "get_device_name": lambda *_: "fake GPU",
        "synchronize": lambda *_: None,
        "reset_peak_memory_stats": lambda *_: None,
        "memory_allocated": lambda *_: 1_000_000,
        "max_memory_allocated": lambda *_: 3_000_000,
    }
    with fake_device("cuda") as counts, mock.patch.multiple(torch.cuda, **cuda_functions):
        options = "--search-rows", 200, "--train-rows", 600, "--steps", 8
        output = run_benchmark("gpu", *options, "--fit-rows", 0)
        # The warm-up and the graphed fit, but not the eager fit.
        assert counts["captures"] == 2
        monkeypatch.setattr(TunedSLPLVC, "get_default_step_count", lambda *_, **__: 20)
        output = run_benchmark("gpu", *options, "--fit-rows", 100)
    assert_lines(
        output,
        "fake GPU",
        "ops.nearest: {} ms, 2 MB",
        "cdist + topk: {} ms, 2 MB",
        "speedup: {}x, with 100.0% of the memory",
        "KNNLVC.forward: {} ms and 2 MB fused, {} ms and 2 MB in torch, {}x",
        "SLPLVC.forward: {} ms and 2 MB fused, {} ms and 2 MB in torch, {}x",
        "step: {} ms graphed, {} ms eager, {}x",
        "fit: {} s on the GPU, {} s on the CPU, {}x",
    )


@pytest.mark.usefixtures("common")
def test_gpu_script_exits_without_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="requires a CUDA GPU"):
        run_benchmark("gpu")


@pytest.mark.usefixtures("common", "short_catboost", "in_process_commands")
def test_interfaces_script_times_every_interface():
    output = run_benchmark("interfaces", "--rows", 1, 100, "--train-rows", 150)
    lvcnet_interfaces = ["predict", "accepts", "explain", "module_", "module_.accepts"]
    lvcnet_interfaces += ["predict_proba, text", "predict_proba, dicts"]
    for title, commands in ("1 rows", []), ("100 rows", ["lvcnet-predict"]):
        assert_finite_rows(output, title, ["predict_proba"], 6)
        for interface in lvcnet_interfaces + commands:
            is_finite = np.isfinite(parse_row(get_table(output, title), interface))
            assert is_finite.tolist() == [True] * 4 + [False] * len(BOOSTERS)
    assert_finite_rows(output, "10 epochs", ["100"], 1)


@pytest.mark.usefixtures("common")
@pytest.mark.parametrize("options", [["--quick"], ["--split"]], ids=["test_file", "holdout"])
def test_ood_script_reports_acceptance_rates(options, mixed_directory, numeric_directory):
    directories = mixed_directory, numeric_directory
    output = run_benchmark("ood", *directories, "--models", "slp_lvc", *options)
    assert_finite_rows(output, "slp_lvc", ["mixed", "mean", "max", "min"], 4)
    original, *corrupted = parse_row(get_table(output, "slp_lvc"), "mixed")
    assert original > 80 and corrupted == [0, 0, 0]
    *_, unseen_categories = parse_row(get_table(output, "slp_lvc"), "numeric")
    assert np.isnan(unseen_categories)


@pytest.mark.usefixtures("short_catboost")
def test_prediction_script_reports_speedups_and_caches_models(common, mixed_directory, tmp_path):
    arguments = mixed_directory, "--rows", 100, "--models", "slp_lvc", "plc", "--keep", tmp_path
    output = run_benchmark("prediction", *arguments)
    onedal_count = len(BOOSTERS) if find_spec("daal4py") else 0
    for title in "Batch", "One row":
        assert_finite_rows(output, title, ["array mixed"], 4 + onedal_count)
        frame_seconds = parse_row(get_table(output, title), "frame mixed")
        assert np.isfinite(frame_seconds).sum() == 4  # oneDAL supports no categorical splits
    for unit in "batch", "row":
        title = f"Speedup over the fastest booster, per {unit}"
        assert_finite_rows(output, title, ["array", "frame"], 4)
    assert_finite_rows(output, "Time for one dict", ["slp_lvc", "plc"], 2)
    assert_finite_rows(output, "Size", ["slp_lvc", "plc", *BOOSTERS], 3)

    common.CLASSIFIERS.clear()  # a second fit would raise KeyError
    assert get_table(run_benchmark("prediction", *arguments), "Size") == get_table(output, "Size")


@pytest.mark.usefixtures("short_catboost")
@pytest.mark.parametrize("name", BOOSTERS)
def test_onedal_conversion_matches_its_booster(name):
    pytest.importorskip("daal4py")
    x, y = make_blobs(spread=2)
    booster = import_module("boosters").Booster(name, 0).fit(rows := pd.DataFrame(x), y)
    actual = booster.convert_to_onedal()(rows)
    np.testing.assert_allclose(actual, booster.predict_proba(rows), atol=1e-5)


@pytest.mark.usefixtures("common")
def test_reading_script_times_every_table():
    descriptions = [
        "12 numeric and 6 text columns",
        "the same with decimal commas",
        "the same with 5% missing values",
        "the same with timestamps, dates and currency",
        "the same, 100 rows",
        "50 columns at full precision",
        "20 integer columns",
        "30 columns, 500 rows",
    ]
    output = run_benchmark("reading", "--rows", 100, "--columns", 30)
    assert_finite_rows(output, "100 rows", descriptions, 3)


@pytest.mark.usefixtures("common")
def test_rules_script_compares_with_trees(mixed_directory):
    output = run_benchmark("rules", mixed_directory, "--seeds", 1)
    assert_finite_rows(output, "By dataset", ["mixed", "all"], 9)
    _, accuracy, rule_count, *_ = parse_row(get_table(output, "By dataset"), "mixed")
    assert accuracy > 80 and 2 <= rule_count <= 4


@pytest.mark.usefixtures("in_process_commands")
def test_scale_script_trains_and_predicts_every_table():
    sizes = "--rows", 60, 70, 80, "--categorical-rows", 400, "--repeats", 1
    overrides = "model.teacher=none", "model.steps=4", "model.max_epochs=1", "report=false"
    output = run_benchmark("scale", "knn_lvc", *sizes, "--overrides", *overrides)
    tables = ["60 rows of csv", "70 rows of csv", "70 rows of parquet", "80 rows of parquet"]
    assert_lines(
        output,
        *(f"train {table}: {{}} s, {{}} GB" for table in tables),
        *(f"predict {table}: {{}} s, {{}} GB" for table in [*tables, "80 rows of csv"]),
        "train 400 rows x 100 columns of 200 categories: {} s, {} GB",
        "predict 100 rows: {} s, {} s more than `import torch`",
    )
    assert "train 80 rows of csv" not in output


@pytest.mark.usefixtures("common")
def test_search_script_compares_with_faiss_and_matmul():
    pytest.importorskip("faiss")
    output = run_benchmark("search", "--rows", 300)
    shapes = ["40 x 6", "416 x 16", "416 x 64", "2000 x 120", "2048 x 128"]
    assert_finite_rows(output, "300 rows", shapes, 3)
    assert_lines(
        output,
        "geometric mean speedup: {}",
        "KNNLVC.predict, 416 x 64: {} ms, {}x the time of torch.mm",
    )


@pytest.mark.usefixtures("common")
@pytest.mark.parametrize("options", [[], ["--quick", "--afterwards"]], ids=["before", "after"])
def test_target_error_script_reports_coverage(options, numeric_directory):
    datasets = "linear", "curved", numeric_directory / "numeric"
    sizes = "--fits", 1, "--train-rows", TRAIN_ROW_COUNT
    output = run_benchmark("target_error", *datasets, "--target", 0.3, *sizes, *options)
    for title in "linear", "curved", "numeric":
        assert_finite_rows(output, title, ["mean"], 5)
        _, error, coverage, oracle_coverage, _ = parse_row(get_table(output, title), "mean")
        assert 0 <= error < 50 and 0 <= coverage <= 100 and 50 < oracle_coverage <= 100


@pytest.mark.usefixtures("common")
@pytest.mark.parametrize("scenario", ["stream", "reloaded", "grouped", "weighted"])
def test_target_error_script_runs_update_scenarios(scenario):
    sizes = "--fits", 1, "--train-rows", 300
    options = "--quick", "--afterwards", "--scenario", scenario
    output = run_benchmark("target_error", "linear", "--target", 0.3, *sizes, *options)
    _, error, _, oracle_coverage, _ = parse_row(get_table(output, "linear"), "mean")
    assert 0 <= error <= 30 and oracle_coverage == 100
