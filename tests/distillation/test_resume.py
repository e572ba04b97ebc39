"""The soft target cache, and resuming and progress reporting in the teacher stage."""

import re

import numpy as np
import pytest

from lvcnet.deadline import Deadline
from lvcnet.distillation import ensemble
from lvcnet.progress import ProgressState, TimeLeftEstimator
from lvcnet.training.fit import fit_model
from lvcnet.training.lightning.callbacks import AtomicCheckpoint, FitProgressBar
from tests.cli.conftest import read_metrics
from tests.conftest import make_blobs
from tests.distillation.conftest import build_labeled_dataset
from tests.training.conftest import TUNED_RECIPES, InterruptAfter, build_short_recipe, build_trainer

TRAIN_OVERRIDES = "model.steps=80", "report=false", "hydra.run.dir=run"


@pytest.mark.parametrize("name", TUNED_RECIPES)
def test_resumed_fit_is_exact_and_reuses_cached_soft_targets(name, tmp_path, monkeypatch):
    x, y = make_blobs(90, spread=2)
    recipe = build_short_recipe(name, teacher="committee", steps=90)
    checkpoint, cache = tmp_path / "last.ckpt", tmp_path / "soft_targets"

    def fit_student(*callbacks, **paths):
        trainer = build_trainer(callbacks=list(callbacks))
        return fit_model(recipe, build_labeled_dataset(x, y), trainer, 0, **paths).model

    uninterrupted = fit_student()
    monkeypatch.setattr("lvcnet.training.lightning.callbacks._CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fit_student(AtomicCheckpoint(checkpoint), InterruptAfter(3), soft_target_cache=cache)

    monkeypatch.delattr(ensemble, "_fit_fold_model")  # fitting the teacher now raises NameError
    monkeypatch.delattr("lvcnet.training.fit.select_size_factors")
    resumed = fit_student(checkpoint=checkpoint, soft_target_cache=cache)
    np.testing.assert_array_equal(resumed.predict_proba(x), uninterrupted.predict_proba(x))
    y[0] += 1  # invalidates the cache
    with pytest.raises(NameError, match="_fit_fold_model"):
        fit_student(soft_target_cache=cache)


def test_train_command_reports_progress_of_every_stage(cli, monkeypatch):
    states = []
    monkeypatch.setattr(
        FitProgressBar, "update_progress", lambda _, state, *__: states.append(state)
    )
    cli("train", *TRAIN_OVERRIDES)
    final_states = {state.stage: state for state in states}
    assert list(final_states) == ["teacher", "model size", "epochs", "fine-tuning"]
    assert len(states) > 55
    for stage in "teacher", "model size", "fine-tuning":
        assert final_states[stage].done == final_states[stage].total


def test_run_interrupted_in_teacher_stage_resumes(cli, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ensemble, "_fit_fold_model", raise_interrupt)
        cli("train", *TRAIN_OVERRIDES)
    assert "validation accuracy" in cli("train", "resume=run")
    assert read_metrics("run")["taught"]


def test_progress_bar_shows_the_time_left(capsys):
    bar = FitProgressBar()
    bar.estimator = TimeLeftEstimator(Deadline.from_time_limit(7200.9))
    bar.update_progress(ProgressState("teacher", 1, 1))
    assert re.search(r"1/1 \[00:00, [12]:\d\d:\d\d left\]", capsys.readouterr().err)
