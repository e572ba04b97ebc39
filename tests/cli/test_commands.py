"""End-to-end tests of `lvcnet-train`, `lvcnet-predict` and `lvcnet-export`."""

import math
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from hydra import compose, initialize_config_module
from hydra.core.hydra_config import HydraConfig

from lvcnet import InputWarning, load
from lvcnet.cli import train
from tests.cli.conftest import read_metrics
from tests.conftest import make_mixed_table

TRAIN_PATH = "donn\u00e9es (1).csv"
DATA_OPTIONS = "data=file", f"data.path={TRAIN_PATH}"
FAST_OPTIONS = "report=false", "model.steps=60", "model.teacher=none"


@pytest.fixture(autouse=True)
def write_tables(tmp_path):
    for name, seed in (TRAIN_PATH, 0), ("test.csv", 1):
        frame, y = make_mixed_table(seed=seed)
        table = frame.assign(kind=pd.Series(y).replace("low", "=low"))
        table.to_csv(tmp_path / name, index_label="id")


def parse_run_directory(stdout):
    return Path(stdout.rpartition("run directory: ")[2].strip())


@pytest.mark.parametrize("model", ["slp_lvc", "knn_lvc_paper", "plc_paper"])
def test_predict_reproduces_reported_test_accuracy(cli, model):
    options = "data.test_path=test.csv", f"model={model}", "report=false"
    stdout = cli("train", *DATA_OPTIONS, *options)
    directory = parse_run_directory(stdout)
    run_metrics = read_metrics(directory)
    assert "dropped id: row names" in stdout and "date columns (1): since" in stdout
    assert run_metrics["n_rows"] == 480
    assert run_metrics["target"] == "kind"
    assert run_metrics["classes"] == ["=low", "high", "mid"]
    assert run_metrics["features"] == ["size", "color", "member", "since", "noise"]
    assert (directory / "last.ckpt").exists() and not (directory / "report.html").exists()

    model_path = directory / "model.safetensors"
    cli("predict", f"model_path={model_path}", "input=test.csv", "output=out.csv")
    predictions, test = pd.read_csv("out.csv"), pd.read_csv("test.csv")
    is_correct = predictions["prediction"] == test["kind"].replace("=low", "'=low")
    assert is_correct.mean() == run_metrics["test_accuracy"] > 0.75
    assert predictions["accepted"].mean() == run_metrics["test_accepted"]
    assert load(model_path).score(test, test["kind"]) == run_metrics["test_accuracy"]
    if model == "plc_paper":
        assert run_metrics["R1"] == (is_correct & predictions["accepted"]).mean()
        assert run_metrics["R2"] == is_correct.mean()


def test_train_command_matches_estimator_fit(cli):
    options = "data.test_fraction=0", "trainer=cpu", "seed=4", "hydra.run.dir=run"
    cli("train", *DATA_OPTIONS, *FAST_OPTIONS, *options)
    table, classifier = pd.read_csv(TRAIN_PATH), load("run/model.safetensors")
    expected = classifier.predict_proba(table)
    with pytest.warns(InputWarning, match="'id'"):
        classifier.fit(table.drop(columns="kind"), table["kind"])
    assert (classifier.predict_proba(table) == expected).all()


def test_cross_validation_reports_mean_fold_accuracy(cli):
    options = "folds=3", "trainer.max_epochs=2", "hydra.run.dir=run"
    cli("train", *DATA_OPTIONS, *FAST_OPTIONS, *options)
    run_metrics = read_metrics("run")
    fold_accuracies = run_metrics["fold_accuracies"]
    assert len(fold_accuracies) == 3 and run_metrics["epochs"] == 2
    assert run_metrics["validation_accuracy"] == pytest.approx(sum(fold_accuracies) / 3)


def test_main_returns_validation_accuracy(tmp_path):
    overrides = [*FAST_OPTIONS, f"++hydra.runtime.output_dir={tmp_path}"]
    with initialize_config_module("lvcnet.conf", version_base="1.3"):
        config = compose("train", overrides, return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    with initialize_config_module("lvcnet.conf", version_base="1.3"):
        score = train.main(compose("train", list(FAST_OPTIONS)))
    assert score == read_metrics(tmp_path)["validation_accuracy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data=file", "data.path=absent.csv"], "no such file"),
        (["data=file"], "required setting is missing: pass data.path="),
        ([*DATA_OPTIONS, "data.target=Preis (\u20ac)"], "no column 'Preis"),
        ([*DATA_OPTIONS, "data.drop=[id,nope]"], "no column 'nope'"),
        (["model.k=999"], "at most the number of centroids"),
        (["model.learning_rate=fast"], "learning_rate must be a number"),
        (["+model.depth=3"], "unknown setting 'depth'"),
        (
            ["+class_weights=balanced"],
            "unknown setting 'class_weights'; the closest match is class_weight",
        ),
        (["+target=kind"], "unknown setting 'target'; the closest match is data.target"),
        (["+fold=3"], "the closest match is folds"),
        (["experiment=letter"], "requires the UCI letter data. Set data.path="),
        (["experiment=vowels"], "Set data.path="),
        (["folds=1"], "folds must be"),
        (["resume=nowhere"], "not a run directory"),
        (["model=plc_paper", "trainer=ddp", "trainer.accelerator=cpu"], "run a sweep"),
        pytest.param(
            ["trainer=gpu"],
            "GPU",
            marks=pytest.mark.skipif(torch.accelerator.is_available(), reason="a GPU is available"),
        ),
    ],
)
def test_invalid_arguments_exit_with_one_line_error(cli, arguments, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        cli("train", *arguments)


def test_commands_do_not_overwrite_existing_files(cli):
    assert len({parse_run_directory(cli("train", *FAST_OPTIONS)) for _ in range(2)}) == 2
    cli("train", *DATA_OPTIONS, *FAST_OPTIONS, "hydra.run.dir=run")
    Path("link.csv").symlink_to("test.csv")
    paths = [Path("run/model.safetensors"), Path("run/config.yaml"), Path("test.csv")]
    expected_contents = [path.read_bytes() for path in paths]
    model_option = "model_path=run/model.safetensors"
    for command, message in [
        (("train", "seed=1", "hydra.run.dir=run"), "previous run"),
        (("train", "resume=run", "model.k=3"), "cannot be passed"),
        (("predict", model_option, "input=test.csv", "output=link.csv"), "overwrite an input"),
        (("export", model_option, "output=./run/model.safetensors"), "overwrite an input"),
    ]:
        with pytest.raises(SystemExit, match=message):
            cli(*command)
    assert [path.read_bytes() for path in paths] == expected_contents


def test_sweep_continues_after_failed_job_and_writes_summary(cli):
    with pytest.raises(SystemExit, match="2 of the jobs failed"):
        cli("train", "-m", *FAST_OPTIONS, "model.k=999,1", "seed=0,1", "hydra.sweep.dir=sweep")
    best, failed = pd.read_csv("sweep/summary.csv").to_dict("records")
    accuracies = pd.Series([read_metrics(f"sweep/{job}")["test_accuracy"] for job in (2, 3)])
    assert (best["settings"], best["runs"], failed["failed"]) == ("model.k=1", 2, 2)
    assert best["test_accuracy_mean"] == pytest.approx(accuracies.mean())
    assert best["test_accuracy_std"] == pytest.approx(accuracies.std())
    assert math.isnan(failed["test_accuracy_mean"])


@pytest.mark.parametrize("command", ["train", "predict", "export"])
def test_help_includes_examples(cli, command, capsys):
    with pytest.raises(SystemExit):
        cli(command, "--help")
    assert f"lvcnet-{command} model" in capsys.readouterr().out


def test_predict_on_small_file_avoids_slow_imports(cli):
    cli("train", *DATA_OPTIONS, *FAST_OPTIONS, "hydra.run.dir=run")
    slow_modules = "{'lightning', 'sklearn', 'numba', 'matplotlib', 'torch._dynamo'}"
    code = "import sys; from lvcnet.cli.predict import main; main();"
    code += f"assert not {slow_modules} & set(sys.modules)"
    arguments = "model_path=run/model.safetensors", "input=test.csv"
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert len(pd.read_csv("predictions.csv")) == 240


@pytest.mark.parametrize("command", ["predict", "export"])
def test_predict_and_export_reject_unknown_keys(cli, command):
    with pytest.raises(SystemExit, match="unknown setting 'outptu'; the closest match is output"):
        cli(command, "+outptu=x")


@pytest.mark.parametrize("experiment", ["ring_gap", "ring_rows", "letter data.path=large.csv"])
def test_train_accepts_experiment_configs(cli, experiment):
    frame, y = make_mixed_table(900)
    frame.assign(kind=y).to_csv("large.csv", index=False)
    assert "test accuracy" in cli("train", *FAST_OPTIONS, *f"experiment={experiment}".split())


def test_paths_and_column_names_accept_special_characters(cli):
    table = pd.read_csv("test.csv").assign(**{"gr\u00f6\u00dfe": range(240), "a b": 1, "c,d": 2})
    table.to_csv("${x}.csv", index=False)
    options = "data=file", "data.path=${x}.csv", "data.target=kind", "hydra.run.dir=run ${y}"
    cli("train", *FAST_OPTIONS, *options, "data.drop=[gr\u00f6\u00dfe,'a b', \"c,d\",5]")
    drop_reasons = read_metrics("run ${y}")["dropped"]
    requested_drops = [name for name, reason in drop_reasons.items() if "request" in reason]
    assert requested_drops == ["noise", "gr\u00f6\u00dfe", "a b", "c,d"]
    cli("train", "resume=run ${y}")
    cli("predict", "model_path=run ${y}/model.safetensors", "input=${x}.csv", "output=${z}.csv")
    assert len(pd.read_csv("${z}.csv")) == 240
    cli("train", *FAST_OPTIONS, "seed=3", "hydra.run.dir=seed${seed}")
    assert Path("seed3/model.safetensors").exists()
