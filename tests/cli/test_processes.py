"""Signals, launchers, DDP and scripts/reproduce.py, which require subprocesses."""

import signal
import time

import pandas as pd
import pytest
import torch
from lightning import Callback, Trainer
from omegaconf import OmegaConf

from lvcnet.datasets import sources
from lvcnet.training.fit import fit_model
from lvcnet.training.tuned import TunedSLPLVC
from tests.cli.conftest import read_metrics, start_script

LONG_RUN_OPTIONS = (
    "data=rings",
    "report=false",
    "model.steps=5000",
    "model.teacher=none",
    "model.patience=99",
    "trainer=cpu",
)


def run_script(name, *arguments, cwd):
    """Run a script to completion, assert that it succeeded, and return its output."""
    process = start_script(name, *arguments, cwd=cwd)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


@pytest.fixture(scope="module")
def uninterrupted_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_script("train", *LONG_RUN_OPTIONS, "hydra.run.dir=.", cwd=directory)
    return (directory / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda signum: signum.name
)
def test_resumed_run_matches_uninterrupted_run(signum, uninterrupted_model, tmp_path, cli):
    # A child of a background job would otherwise inherit an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = start_script("train", *LONG_RUN_OPTIONS, "hydra.run.dir=run", cwd=tmp_path)
    signal.signal(signal.SIGINT, previous_handler)
    while not (tmp_path / "run/last.ckpt").exists() and process.poll() is None:
        time.sleep(0.01)
    time.sleep(0.2)
    process.send_signal(signum)
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert process.returncode != 0 and not (tmp_path / "run/model.safetensors").exists()
    cli("train", "resume=run")
    assert (tmp_path / "run/model.safetensors").read_bytes() == uninterrupted_model
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    "launch_options",
    [
        "hydra/launcher=joblib",
        "hydra/launcher=submitit_local",
        "trainer=ddp trainer.accelerator=cpu",
    ],
)
def test_sweep_runs_in_subprocesses(launch_options, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/label.yaml").write_text("# @package _global_\npositive: 1.00")
    sweep_options = "-m", "--config-dir=.", "model=slp_lvc,knn_lvc", "hydra.sweep.dir=sweep"
    sweep_options += "experiment=label", "class_weight={1.00:1}"
    fast_options = "report=false", "model.steps=100", "model.teacher=none"
    run_script("train", *sweep_options, *fast_options, *launch_options.split(), cwd=tmp_path)
    summary = pd.read_csv(tmp_path / "sweep/summary.csv")
    assert sorted(summary["settings"]) == ["model=knn_lvc", "model=slp_lvc"]
    assert summary["validation_accuracy_mean"].is_monotonic_decreasing
    assert len(list(tmp_path.rglob("model.safetensors"))) == 2
    assert read_metrics(tmp_path / "sweep/0")["test_accuracy"] > 0.85
    config = OmegaConf.load(tmp_path / "sweep/1/config.yaml")
    assert (config.positive, config.class_weight) == ("1.00", {"1.00": 1})


class DeadCentroidInjector(Callback):
    """Moves one centroid far from the data, so that every epoch has to reposition it."""

    def on_train_epoch_start(self, trainer, module):
        with torch.no_grad():
            module.network.centroids[0] = 9


class RankConsistencyCheck(DeadCentroidInjector):
    """Also asserts that both ranks have identical parameters after every epoch."""

    def on_train_epoch_end(self, trainer, module):
        parameters = torch.cat([parameter.flatten() for parameter in module.parameters()])
        rank_0_parameters, rank_1_parameters = module.all_gather(parameters)
        assert torch.equal(rank_0_parameters, rank_1_parameters)


def test_ddp_ranks_stay_identical_and_match_single_process():
    def fit_weights(**options):
        no_output = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = Trainer(accelerator="cpu", **no_output, **options)
        recipe = TunedSLPLVC(steps=12, teacher="none", max_epochs=6)
        return fit_model(recipe, sources.load_ripley().data, trainer, 0).model.network.state_dict()

    ddp_weights = fit_weights(devices=2, strategy="ddp_spawn", callbacks=[RankConsistencyCheck()])
    expected_weights = fit_weights(devices=1, callbacks=[DeadCentroidInjector()])
    torch.testing.assert_close(ddp_weights, expected_weights, atol=1e-3, rtol=0)


def test_reproduce_writes_table_and_resumes_from_journal(tmp_path):
    methods = "MLP", "MNN", "SLP-LVC", "combined", "kNN-LVC"
    options = ["paper=slp_lvc", "experiment=ripley", "seed=0,1", "out=out", "hydra/launcher=basic"]
    options += [f"methods.{name}.max_epochs=2" for name in methods] + ["methods.tuned.teacher=none"]
    run_script("reproduce", *options, cwd=tmp_path)
    fits, table = pd.read_csv(tmp_path / "out/fits.csv"), pd.read_csv(tmp_path / "out/table1.csv")
    slp_lvc_fits = fits[(fits["method"] == "SLP-LVC") & (fits["model.perceptrons"] == 4)]
    selected_accuracies = [
        seed_fits.nlargest(1, "validation_accuracy", keep="all")["test_accuracy"].mean()
        for _, seed_fits in slp_lvc_fits.groupby("seed")
    ]
    assert table["SLP-LVC"][1] == pytest.approx(100 * sum(selected_accuracies) / 2, abs=0.006)

    journal = tmp_path / "out/journal/ripley-1.jsonl"
    lines = journal.read_text().splitlines()
    journal.write_text("\n".join(lines[:-3])[:-9])  # as if the process was killed during a write
    assert "36 of" in run_script("reproduce", *options, cwd=tmp_path)
    assert len(journal.read_text().splitlines()) == len(lines) + 1
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out/fits.csv"), fits)


def test_reproduce_plots_ring_experiment(tmp_path):
    options = "paper=plc", "experiment=ring_gap,letter", "seed=0", "out=out"
    output = run_script("reproduce", *options, cwd=tmp_path)
    curves = pd.read_csv(tmp_path / "out/figure2a.csv", index_col=0)
    assert curves.loc[14, "Bayes limit"] == 97.72 and curves.loc[17, "MDL"] > 95
    assert (tmp_path / "out/figure2.png").exists() and "pass letter=FILE" in output
