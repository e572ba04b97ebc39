"""Undocumented behavior that lvcnet/training/lightning relies on.

pyproject.toml bounds Lightning's version. Raise that bound only if these tests pass.
"""

from unittest.mock import Mock

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.multiprocessing import ProcessRaisedException

from lvcnet import InputError
from lvcnet.datasets.sources import load_ripley
from lvcnet.training.fit import fit_model
from lvcnet.training.lightning.callbacks import AtomicCheckpoint
from lvcnet.training.lightning.epoch_module import LitEpochs
from lvcnet.training.lightning.trainers import run_trainer
from tests.training.conftest import build_short_recipe, build_trainer


def test_global_step_counts_steps_outside_lightning(tmp_path, monkeypatch):
    lightning_steps, training_step = [], LitEpochs.training_step

    def record_step(module, step):
        lightning_steps.append(module.global_step)
        return training_step(module, step)

    monkeypatch.setattr(LitEpochs, "training_step", record_step)
    trainer = build_trainer(callbacks=[AtomicCheckpoint(tmp_path / "last.ckpt")])
    fit_model(build_short_recipe("slp_lvc"), load_ripley().data, trainer, 0)
    assert lightning_steps == [9, 19, 29, 39, 49, 59]
    assert trainer.global_step == torch.load(tmp_path / "last.ckpt")["global_step"] == 60
    assert trainer.fit_loop.epoch_loop._batches_that_stepped == 60


def test_trainer_without_max_epochs_becomes_unlimited():
    trainer = build_trainer()
    fit_model(build_short_recipe("mlp"), load_ripley().data, trainer, 0)
    assert trainer.max_epochs == -1


def test_early_stopping_on_an_unknown_metric_raises_input_error():
    trainer = build_trainer(callbacks=[EarlyStopping("unknown_metric")])
    with pytest.raises(
        InputError, match="^trainer: Early stopping conditioned on .*unknown_metric"
    ):
        fit_model(build_short_recipe("slp_lvc"), load_ripley().data, trainer, 0)


def raise_error(_, error):
    raise error


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    ("error", "expected", "pattern"),
    [
        (InputError("k must be positive"), InputError, "^k must be positive$"),
        (KeyError("internal"), ProcessRaisedException, "KeyError"),
    ],
)
def test_input_error_is_recovered_from_a_child_process(error, expected, pattern):
    """`ddp_spawn` starts its processes through the same torch function."""
    trainer = Mock(received_sigterm=False)
    trainer.fit = lambda *_, **__: torch.multiprocessing.start_processes(
        raise_error, (error,), start_method="fork"
    )
    with pytest.raises(expected, match=pattern):
        run_trainer(trainer, Mock(), None)
