"""Loggers, callbacks, trainer options and help output on the command line."""

import argparse
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.loggers import Logger

from lvcnet import load
from lvcnet.registry import RECIPES
from tests.cli.conftest import read_metrics

FAST_OPTIONS = "report=false", "model.steps=60", "model.teacher=none", "hydra.run.dir=run"
EARLY_STOPPING = "lightning.pytorch.callbacks.EarlyStopping"


class RecordingLogger(Logger):
    name, version, calls = "recorder", 0, []

    def __init__(self, project):
        super().__init__()
        self.calls[:] = [{"project": project}]

    def log_metrics(self, metrics, step=None):
        self.calls.append(metrics)

    def log_hyperparams(self, params):
        self.calls.append(params)


def test_default_logger_writes_csv(cli):
    cli("train", *FAST_OPTIONS, "callbacks=[learning_rate,checkpoint]")
    log = pd.read_csv("run/logs/version_0/metrics.csv")
    assert log[["training_loss", "validation_loss", "lr-AdamW"]].count().min() >= 10
    assert log["test_accuracy"].dropna().item() == pytest.approx(
        read_metrics("run")["test_accuracy"]
    )
    (checkpoint_path,) = Path("run/logs/version_0/checkpoints").iterdir()
    assert torch.load(checkpoint_path, weights_only=True)["global_step"] > 0


@pytest.mark.parametrize(("logger", "writes_events"), [("tensorboard", True), ("none", False)])
def test_logger_option_controls_event_files(cli, logger, writes_events):
    cli("train", *FAST_OPTIONS, f"logger={logger}")
    events = b"".join(path.read_bytes() for path in Path("run").glob("logs/*/events.out*"))
    assert (b"validation_accuracy" in events) == writes_events == Path("run/logs").exists()


def test_train_accepts_custom_logger_and_callback(cli):
    logger_options = f"logger._target_={__name__}.RecordingLogger", "+logger.project=p"
    callback = f"{{_target_:{EARLY_STOPPING},monitor:validation_loss,min_delta:9}}"
    cli("train", *FAST_OPTIONS, *logger_options, f"+callbacks.stop={callback}")
    assert RecordingLogger.calls[0] == {"project": "p"}
    logged_keys = {key for call in RecordingLogger.calls for key in call}
    assert {"training_loss", "test_accuracy", "model"} <= logged_keys
    assert read_metrics("run")["epochs"] == 4 and load("run/model.safetensors")
    expected_model = Path("run/model.safetensors").read_bytes()
    cli("train", "resume=run")
    assert Path("run/model.safetensors").read_bytes() == expected_model


@pytest.mark.parametrize(
    ("option", "expected_steps"),
    [("+trainer.max_steps=7", 7), ("+trainer.fast_dev_run=true", 1), ("trainer.max_epochs=30", 60)],
)
def test_trainer_limits_determine_step_count(cli, option, expected_steps):
    cli("train", *FAST_OPTIONS, "model.patience=99", option)
    assert torch.load("run/last.ckpt", weights_only=True)["global_step"] == expected_steps
    assert read_metrics("run")["test_accuracy"] > 0.6


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("+callbacks.x={_target_:no.such.Thing}", "callbacks: .*no.such.Thing"),
        (f"+callbacks.x={{_target_:{EARLY_STOPPING}}}", "callbacks: .*monitor"),
        ("+callbacks.x=3", "must be a Callback"),
        ("+logger.color=red", "logger: .*color"),
        ("+trainer.speed=3", "trainer: .*speed"),
    ],
)
def test_invalid_lightning_option_exits_with_error(cli, option, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        cli("train", *FAST_OPTIONS, option)


@pytest.mark.parametrize("model", RECIPES)
def test_help_includes_setting_range_and_description(cli, model, capsys):
    with pytest.raises(SystemExit):
        cli("train", f"model={model}", "--help")
    expected = "(a number, at least 0 and below 1)\n      Fraction of rows held out"
    assert expected in capsys.readouterr().out


def test_commands_start_when_argparse_checks_help_strings(cli, monkeypatch):
    """Emulate the check that `add_argument` makes from Python 3.14."""
    original_add_argument = argparse.ArgumentParser.add_argument

    def add_argument(self, *args, **kwargs):
        self._check_help(action := original_add_argument(self, *args, **kwargs))
        return action

    def check_help(self, action):
        return "%" in (action.help or "")

    monkeypatch.setattr(argparse.ArgumentParser, "_check_help", check_help, raising=False)
    monkeypatch.setattr(argparse.ArgumentParser, "add_argument", add_argument)
    with pytest.raises(SystemExit, match="pass input"):
        cli("predict")
