"""The recipes honor a standard Trainer's callbacks, loggers, limits and options, or raise."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
    WeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger

from lvcnet import InputError, load
from lvcnet.datasets import sources
from lvcnet.estimators import wrap
from lvcnet.registry import RECIPES
from lvcnet.training import TableDataModule
from lvcnet.training.finishing import calibrated_model
from lvcnet.training.fit import fit_model
from tests.conftest import make_blobs
from tests.training.conftest import (
    EPOCH_RECIPES,
    TOMEK_LINK_RECIPES,
    TUNED_RECIPES,
    build_short_recipe,
    build_trainer,
)

RIPLEY = sources.load_ripley()


def fit_with_options(name, **trainer_options):
    """Fit recipe `name` on Ripley's data. Return the trainer, the model and the history."""
    trainer = build_trainer(**trainer_options)
    model, history, _ = fit_model(build_short_recipe(name), RIPLEY.data, trainer, 0)
    return trainer, model, history


def predict_test_probabilities(model):
    return model.predict_proba(RIPLEY.test.to_frame())


def assert_model_is_usable(model, tmp_path):
    """Assert that `model` can be saved, loads as float32, and is roughly calibrated."""
    wrap(model).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert next(loaded.module_.parameters()).dtype == torch.float32
    probabilities = predict_test_probabilities(loaded)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    accuracy = loaded.score(RIPLEY.test.to_frame(), RIPLEY.test.y)
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.17)


def create_early_stopping():
    """Create a callback that stops after two epochs, since no loss can fall by `min_delta`."""
    return EarlyStopping("validation_loss", min_delta=9, patience=1)


@pytest.mark.parametrize("name", EPOCH_RECIPES)
def test_logger_and_callbacks_receive_metrics_and_learning_rates(name, tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, monitor="validation_accuracy", mode="max")
    callbacks, logger = [checkpoint, LearningRateMonitor("epoch")], CSVLogger(tmp_path)
    trainer, model, history = fit_with_options(name, callbacks=callbacks, logger=logger)
    logged, history = pd.read_csv(f"{trainer.log_dir}/metrics.csv"), pd.DataFrame(history)
    for metric in history.columns.drop("epoch"):
        np.testing.assert_allclose(logged[metric].dropna(), history[metric], rtol=1e-5)
    assert logged["validation_loss"].count() == logged.filter(like="lr-").count().min() == 6
    assert trainer.global_step == (60 if name in TUNED_RECIPES else 6)
    assert checkpoint.best_model_score == pytest.approx(history["validation_accuracy"].max())
    assert torch.load(checkpoint.best_model_path, weights_only=True)["optimizer_states"]

    # Without callbacks, most steps run outside Lightning. The result must be the same.
    reference_trainer, reference_model, _ = fit_with_options(name)
    assert reference_trainer.global_step == trainer.global_step
    expected = predict_test_probabilities(reference_model)
    np.testing.assert_array_equal(predict_test_probabilities(model), expected)


@pytest.mark.parametrize("name", EPOCH_RECIPES)
@pytest.mark.parametrize(
    # The options are created per test, because callbacks have state.
    ("create_options", "epoch_count", "mini_batch_steps", "full_batch_steps"),
    [
        (lambda: {"max_epochs": 2}, 2, 60, 2),
        (lambda: {"max_steps": 4}, 4, 4, 4),
        (lambda: {"fast_dev_run": True}, 1, 1, 1),
        (lambda: {"limit_train_batches": 1}, 6, 6, 6),
        (lambda: {"max_time": {"seconds": 0}}, None, 1, 1),
        (lambda: {"callbacks": [create_early_stopping()]}, 2, 20, 2),
        (lambda: {"precision": "64-true"}, 6, 60, 6),
        (lambda: {"min_epochs": 10}, 10, 60, 10),
    ],
    ids=lambda value: next(iter(value())) if callable(value) else None,
)
def test_trainer_limits_apply_and_leave_usable_model(
    name, create_options, epoch_count, mini_batch_steps, full_batch_steps, tmp_path
):
    trainer, model, history = fit_with_options(name, **create_options())
    step_count = mini_batch_steps if name in TUNED_RECIPES else full_batch_steps
    if epoch_count is None:
        assert trainer.global_step <= step_count
    else:
        assert len(history) == model.training.metadata["epochs"] == epoch_count
        assert trainer.global_step == step_count
    assert_model_is_usable(model, tmp_path)


def test_max_steps_stops_within_epoch(tmp_path):
    trainer, model, history = fit_with_options("slp_lvc", max_steps=25)
    assert trainer.global_step == 25
    assert model.training.metadata["best_epoch"] <= len(history)
    assert_model_is_usable(model, tmp_path)


@pytest.mark.parametrize("name", TOMEK_LINK_RECIPES)
@pytest.mark.parametrize(
    "options",
    [{"fast_dev_run": True}, {"max_time": {"seconds": 0}}, {"precision": "64-true"}],
    ids=str,
)
def test_only_completed_construction_reports_validation_rows(name, options, tmp_path, monkeypatch):
    monkeypatch.setattr("plc.builders.ROUNDS_PER_STEP", 4)
    _, model, _ = fit_with_options(name, **options)
    assert model.training.validation_row_count == (50 if "precision" in options else 0)
    assert_model_is_usable(model, tmp_path)


@pytest.mark.parametrize("name", [*TUNED_RECIPES, "slp_lvc_paper", "mlp"])
def test_gradient_clipping_limits_gradient_norm(name):
    norms = []

    def record_gradient_norm(trainer, module, *_):
        gradients = [
            parameter.grad for parameter in module.parameters() if parameter.grad is not None
        ]
        norms.append(float(torch.nn.utils.get_total_norm(gradients)))

    callback = LambdaCallback(on_train_batch_end=record_gradient_norm)
    fit_with_options(name, gradient_clip_val=1e-3, callbacks=[callback])
    assert max(norms) == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize("name", TUNED_RECIPES)
@pytest.mark.parametrize(
    ("options", "step_count"),
    [
        ({"precision": "bf16-mixed", "gradient_clip_val": 1}, 60),
        ({"accumulate_grad_batches": 2}, 30),
    ],
    ids=str,
)
def test_mixed_precision_and_gradient_accumulation_converge(name, options, step_count):
    trainer, model, _ = fit_with_options(name, **options)
    assert trainer.global_step == step_count
    assert (model.predict(RIPLEY.test.to_frame()) == RIPLEY.test.y).mean() > 0.85


@pytest.mark.parametrize(
    ("name", "options", "pattern"),
    [
        ("slp_lvc", {"precision": "bf16-true"}, "precision=bf16-true .* float32"),
        ("slp_lvc", {"min_steps": 1000}, "min_steps"),
        ("slp_lvc", {"val_check_interval": 11}, "val_check_interval.* training batches"),
        (
            "slp_lvc",
            {"callbacks": [ModelCheckpoint(monitor="val_loss")]},
            "val_loss.*validation_loss",
        ),
        ("slp_lvc", {"callbacks": [EarlyStopping("val_loss")]}, "val_loss.*validation_loss"),
        ("plc", {"callbacks": [WeightAveraging()]}, "averaging .* best epoch"),
        ("mlp", {"accumulate_grad_batches": 2}, "accumulate_grad_batches .* one step per epoch"),
        ("mnn", {"gradient_clip_val": 1}, "no gradient to clip"),
        ("knn_lvc_paper", {"gradient_clip_val": 1}, "no gradient to clip"),
        ("plc_paper", {"max_epochs": 3}, "max_epochs .* no epochs"),
        ("park_sklansky", {"callbacks": [EarlyStopping("validation_loss")]}, "with a monitor"),
    ],
)
def test_unsupported_option_raises_input_error(name, options, pattern, tmp_path):
    with pytest.raises(InputError, match=pattern):
        fit_with_options(name, default_root_dir=tmp_path, **options)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_module_supports_trainer_test_and_predict(name):
    recipe, trainer = build_short_recipe(name), build_trainer(max_epochs=-1)
    data = TableDataModule(*make_blobs(spread=1.5), scaling=recipe.scaling)
    module = recipe.module(data.table.task)
    trainer.fit(module)
    model = calibrated_model(recipe, data.table, module.outcome())
    expected = model.predict(data.test_dataset.to_frame())
    assert torch.cat(trainer.predict(module, data)).tolist() == expected.tolist()
    accuracy = trainer.test(module, data, verbose=False)[0]["test_accuracy"]
    assert accuracy == pytest.approx((expected == data.test_dataset.y).mean())


@pytest.mark.parametrize(
    ("interval", "has_callback", "expected_steps"),
    [
        (1.0, False, range(9, 60, 10)),
        (1.0, True, range(9, 60, 10)),
        (1, False, range(60)),
        ({"days": 1}, False, range(9, 60, 10)),
    ],
    ids=str,
)
def test_logged_steps_count_mini_batches(interval, expected_steps, has_callback, tmp_path):
    callbacks, logger = [LambdaCallback()] if has_callback else [], CSVLogger(tmp_path)
    fit_with_options("slp_lvc", callbacks=callbacks, logger=logger, val_check_interval=interval)
    steps = pd.read_csv(f"{logger.log_dir}/metrics.csv", index_col="step")
    assert steps["validation_loss"].dropna().index.tolist() == list(expected_steps)
    assert steps["training_loss"].dropna().index.tolist() == list(range(9, 60, 10))
