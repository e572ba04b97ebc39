"""An optimizing sweeper's direction follows `metric`."""

import math
from pathlib import Path

import pytest
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from lvcnet.cli.sweep import get_worst_score

# The direction options and defaults of two plugins, which are not dependencies.
SWEEPER_OPTIONS = {"optuna_like": "direction: minimize", "nevergrad_like": "optim: {maximize: no}"}


def write_metrics(config, directory, job_name):
    """Replace training, which these tests do not depend on."""
    (directory / "metrics.json").write_text('{"metric": "accuracy"}')
    return 0.5


@pytest.fixture
def run_sweep(cli, monkeypatch):
    """Return a function that runs a sweep, for the options that the sweeper was created with."""
    Path("configs/hydra/sweeper").mkdir(parents=True)
    target = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
    sweeper_class = Plugins.instance().class_name_to_class[target]
    for name, option in SWEEPER_OPTIONS.items():
        Path(f"configs/hydra/sweeper/{name}.yaml").write_text(f"_target_: {target}\n{option}")
    received_options, initialize = {}, sweeper_class.__init__

    def record_options(sweeper, **options):
        received_options.update(options)
        initialize(sweeper, max_batch_size=None)

    monkeypatch.setattr(sweeper_class, "__init__", record_options)

    monkeypatch.setattr("lvcnet.cli.run.run_training", write_metrics)

    def run_command(sweeper, *arguments):
        options = "--config-dir=configs", f"hydra/sweeper={sweeper}", "hydra.sweep.dir=sweep"
        cli("train", "-m", *options, *arguments)
        return received_options

    return run_command


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("optuna_like", {"direction": "maximize"}),
        ("nevergrad_like metric=roc_auc", {"optim": {"maximize": True}}),
    ],
)
def test_direction_follows_metric(run_sweep, arguments, expected):
    assert run_sweep(*arguments.split()) == expected


def test_opposite_direction_is_rejected_before_writing(run_sweep):
    with pytest.raises(SystemExit, match="metric=log_loss requires .*=minimize, got maximize"):
        run_sweep("optuna_like", "metric=log_loss", "hydra.sweeper.direction=maximize")
    assert not Path("sweep").exists()


def test_job_with_opposite_metric_fails(run_sweep):
    with pytest.raises(SystemExit, match="1 of the jobs failed"):
        run_sweep("optuna_like", "metric=accuracy,log_loss")
    assert "metric=log_loss requires" in Path("sweep/1/error.txt").read_text()


@pytest.mark.parametrize(
    ("sweeper", "expected"),
    [
        ({"direction": "maximize"}, -math.inf),
        ({"direction": "minimize"}, math.inf),
        ({"optim": {"maximize": True}}, -math.inf),
    ],
)
def test_failed_job_has_worst_score(sweeper, expected):
    assert get_worst_score(OmegaConf.create({"hydra": {"sweeper": sweeper}})) == expected
