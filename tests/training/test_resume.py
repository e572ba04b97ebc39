"""Resuming an interrupted fit from its checkpoint."""

import signal

import pandas as pd
import pytest
from lightning.pytorch.loggers import CSVLogger

from lvcnet import InputError, load
from lvcnet.datasets import sources
from lvcnet.serialization.model_file import write_model
from lvcnet.training.fit import fit_model
from lvcnet.training.lightning.callbacks import AtomicCheckpoint
from lvcnet.training.lightning.epoch_module import LitEpochs
from lvcnet.training.lightning.trainers import create_silent_trainer
from tests.training.conftest import (
    EPOCH_RECIPES,
    TOMEK_LINK_RECIPES,
    InterruptAfter,
    build_short_recipe,
    build_trainer,
)

SEED = 3


def test_resume_does_not_rebuild_completed_rules(tmp_path, monkeypatch):
    data, checkpoint = sources.load_ripley().data, tmp_path / "last.ckpt"
    recipe = build_short_recipe("plc_rules")
    trainer = build_trainer(callbacks=[AtomicCheckpoint(checkpoint)])
    original = fit_model(recipe, data, trainer, SEED)
    monkeypatch.delattr("plc.short_rules.recipe.ShortRules.fit_rules")
    resumed = fit_model(recipe, data, build_trainer(), SEED, checkpoint=checkpoint)
    write_model(original.model, tmp_path / "original")
    write_model(resumed.model, tmp_path / "resumed")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "original").read_bytes()


@pytest.mark.parametrize("name", EPOCH_RECIPES + TOMEK_LINK_RECIPES)
def test_resume_after_every_epoch_writes_identical_model_file(name, tmp_path, monkeypatch):
    monkeypatch.setattr("lvcnet.training.lightning.callbacks._CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr("plc.builders.ROUNDS_PER_STEP", 4)
    data, checkpoint = sources.make_rings(rows_per_class=60).data, tmp_path / "last.ckpt"
    recipe, interrupt_handler = build_short_recipe(name), signal.getsignal(signal.SIGINT)
    with create_silent_trainer() as trainer:
        write_model(fit_model(recipe, data, trainer, SEED).model, tmp_path / "uninterrupted")

    for interrupt_count in range(200):
        trainer = build_trainer(callbacks=[AtomicCheckpoint(checkpoint), InterruptAfter(1)])
        resume_path = checkpoint if interrupt_count else None
        try:
            model = fit_model(recipe, data, trainer, SEED, checkpoint=resume_path).model
            break
        except KeyboardInterrupt:
            assert signal.getsignal(signal.SIGINT) is interrupt_handler
    assert interrupt_count >= 3
    write_model(model, tmp_path / "resumed")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    frame = data.to_frame()
    assert load(tmp_path / "resumed").predict(frame).tolist() == model.predict(frame).tolist()

    changed_data = sources.make_rings(rows_per_class=60, seed=1).data
    with create_silent_trainer() as trainer, pytest.raises(InputError, match="data has changed"):
        fit_model(recipe, changed_data, trainer, SEED, checkpoint=checkpoint)


@pytest.mark.parametrize(("first_interval", "second_interval"), [(1.0, 0.5), (0.5, 1.0)])
def test_resumed_fit_continues_logged_steps(first_interval, second_interval, tmp_path, monkeypatch):
    """An interval below 1.0 makes Lightning run every step instead of each epoch's last."""
    monkeypatch.setattr("lvcnet.training.lightning.callbacks._CHECKPOINT_SECONDS", -1)
    data, checkpoint = sources.load_ripley().data, tmp_path / "last.ckpt"
    recipe, logger = build_short_recipe("slp_lvc"), CSVLogger(tmp_path)
    expected_history = fit_model(recipe, data, build_trainer(), SEED).history

    def interrupt_third_epoch(module):
        if module.current_epoch == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LitEpochs, "on_train_epoch_start", interrupt_third_epoch)
        callbacks = [AtomicCheckpoint(checkpoint)]
        trainer = build_trainer(callbacks=callbacks, val_check_interval=first_interval)
        fit_model(recipe, data, trainer, SEED)
    trainer = build_trainer(logger=logger, val_check_interval=second_interval)
    assert fit_model(recipe, data, trainer, SEED, checkpoint=checkpoint).history == expected_history
    log = pd.read_csv(f"{logger.log_dir}/metrics.csv", index_col="step")
    assert log["training_loss"].dropna().index.tolist() == [29, 39, 49, 59]
