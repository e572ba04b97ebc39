"""One training run: validates the config, fits and evaluates a model, and writes the outputs."""

import json
import sys
import time
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import OmegaConf

from lvcnet.atomic import write_atomically
from lvcnet.cli import output_directory as files
from lvcnet.cli.command import instantiate_target
from lvcnet.cli.overrides import escape_interpolations
from lvcnet.cli.results import RunResults
from lvcnet.cli.scored_rows import ScoredRows
from lvcnet.cli.summary import format_brief_summary, format_summary
from lvcnet.cli.text_options import is_path_key
from lvcnet.cli.trainer import Config, build_trainer
from lvcnet.datasets.class_weights import apply_class_weight
from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.encoding import split_validation
from lvcnet.datasets.sources import DataSource
from lvcnet.errors import check_integer, check_parameter
from lvcnet.estimators import wrap
from lvcnet.io.writing import escape_control_characters
from lvcnet.metrics import METRICS, evaluate_model
from lvcnet.model_selection.splits import split_folds
from lvcnet.registry import get_report_hooks
from lvcnet.serialization.model_file import write_model
from lvcnet.training.fit import FittedModel, fit_model
from lvcnet.training.lightning.trainers import validate_device
from lvcnet.uncertainty.decision_rule import DecisionRule
from lvcnet.uncertainty.risk_control import check_target_error

_MAX_REPORT_ROWS = 200_000
_print_on_rank_zero = rank_zero_only(print)


def run_training(
    config: Config, directory: Path, *, resume: bool = False, job_name: str | None = None
) -> float:
    """Train a model, write its files to `directory`, and return the validation score.

    A sweep passes `job_name`, which reduces the printed output to one line with that prefix.
    """
    config = _prepare_config(config)
    if job_name is not None:
        config["trainer"]["enable_progress_bar"] = False
    if not resume and files.is_rank_zero():
        saved_config = escape_interpolations(config) | {files.RUN_FORMAT_KEY: files.RUN_FORMAT}
        write_atomically(directory / files.CONFIG, OmegaConf.to_yaml(saved_config))
    trainer = build_trainer(config, directory)
    source: DataSource = instantiate_target(config["data"])
    rule_settings = {field.name: config[field.name] for field in fields(DecisionRule)}
    decision_rule = DecisionRule.from_settings(source.data.classes, **rule_settings)
    if job_name is None:
        _print_on_rank_zero("\n".join(source.data.format_summary()), flush=True)

    folds = _cross_validate(config, source, directory, decision_rule.positive)
    split = source.use_all_rows() if folds else source.split_train_test(config["seed"])
    start_time = time.perf_counter()
    fitted = _fit_or_resume(config, split.data, trainer, directory, decision_rule)
    fit_seconds = time.perf_counter() - start_time
    schema = replace(
        fitted.model.schema,
        layout=source.layout,
        has_column_names=source.layout is None or source.layout.header,
        exact_labels=config["data"].get("exact_labels", False),
    )
    model = replace(fitted.model, schema=schema)
    if files.is_rank_zero():
        write_model(model, directory / files.MODEL)
    metric = config["metric"]
    validation_fraction = instantiate_target(config["model"]).validation_fraction
    _, validation_indices = split_validation(split.data, validation_fraction, config["seed"])
    holdout = ScoredRows(fitted.validation, split.data, validation_indices)
    results = RunResults.from_model(model, source, split, holdout, folds, metric)
    if not files.is_rank_zero():
        return results.score

    metrics = results.metrics | {"fit_seconds": fit_seconds}
    write_atomically(directory / files.METRICS, json.dumps(metrics, indent=2) + "\n")
    # The report's rows were validated when they were parsed.
    classifier = wrap(model.without_schema_check())
    classifier.history_ = pd.DataFrame(fitted.history)
    for name, text in get_report_hooks(model.kind).files(classifier).items():
        write_atomically(directory / name, text + "\n")
    _log_results(trainer, config, metrics)
    if config["report"]:
        _try_write_report(classifier, results, metrics, config, directory / files.REPORT)
    if job_name is None:
        lines = [*format_summary(results), f"run directory: {directory}"]
    else:
        lines = [f"{job_name}: {', '.join(format_brief_summary(results))}"]
    print("\n".join(map(escape_control_characters, lines)))
    return results.score


def _prepare_config(config: Config) -> Config:
    """Validate `config` before any data is read, and return a copy with absolute data paths.

    Absolute paths allow the run to be resumed from any working directory.
    """
    data, model, trainer = (dict(config[group]) for group in ("data", "model", "trainer"))
    for key in data.keys() & {"path", "test_path", "validation_path"}:
        if data[key] is not None:
            data[key] = str(Path(str(data[key])).expanduser().absolute())
    if (trainer.get("max_epochs") or -1) != -1 and "max_epochs" in model:
        model["max_epochs"] = trainer["max_epochs"]
    instantiate_target(model)  # the recipe's constructor validates its settings
    check_integer("seed", config["seed"], 0)
    check_target_error(config["target_error"])
    metric = config["metric"]
    check_parameter(metric in list(METRICS), "metric", " or ".join(METRICS), metric)
    device_count = trainer["devices"] if isinstance(trainer["devices"], int) else 1
    validate_device(trainer["accelerator"], device_count)
    return config | {"data": data, "model": model, "trainer": trainer}


def _fit_or_resume(
    config: Config, data: Dataset, trainer: Trainer, directory: Path, decision_rule: DecisionRule
) -> FittedModel:
    """Fit a model, continuing from the checkpoint in `directory` if there is one."""
    checkpoint_path, cache_path = directory / files.CHECKPOINT, directory / files.SOFT_TARGET_CACHE
    checkpoint = checkpoint_path if checkpoint_path.exists() else None
    # Only rank 0 writes the cache. The other ranks read it, or recompute the same soft targets.
    soft_target_cache = cache_path if files.is_rank_zero() or cache_path.exists() else None
    return fit_model(
        instantiate_target(config["model"]),
        apply_class_weight(data, config["class_weight"]),
        trainer,
        config["seed"],
        decision_rule=decision_rule,
        checkpoint=checkpoint,
        soft_target_cache=soft_target_cache,
    )


def _log_results(trainer: Trainer, config: Config, metrics: dict[str, Any]) -> None:
    """Log the hyperparameters with the final metrics, which are computed after `Trainer.fit`."""
    scalar_metrics = {name: value for name, value in metrics.items() if isinstance(value, float)}
    for logger in trainer.loggers:
        logger.log_hyperparams({key: config[key] for key in ("model", "data", "seed")})
        logger.log_metrics(scalar_metrics, trainer.global_step)
        logger.finalize("success")


def _cross_validate(
    config: Config, source: DataSource, directory: Path, positive: int | None
) -> list[ScoredRows]:
    """Fit a separate encoder and model per fold, and return the folds' test predictions.

    Monotonic constraints refer to the class `positive`.
    """
    if config["folds"] is None:
        return []
    argmax_rule = DecisionRule(positive=positive)
    y, grouping = source.data.y, source.data.grouping
    splits = split_folds(y, config["folds"], config["seed"], grouping, expanding_window=True)
    fold_predictions = []
    for fold_index, split_indices in enumerate(splits):
        data, test = source.split_by_indices(*split_indices)
        assert test is not None
        fold_directory = directory / f"fold_{fold_index}"
        trainer = build_trainer(config, fold_directory)
        model = _fit_or_resume(config, data, trainer, fold_directory, argmax_rule).model
        predictions = evaluate_model(model, test).predictions
        fold_predictions.append(ScoredRows(predictions, source.data, split_indices[1]))
    return fold_predictions


def _select_report_settings(config: Config) -> dict[str, dict[str, Any]]:
    """Return the settings that the model does not store, with file names instead of paths."""
    data = {
        key: Path(value).name if is_path_key(key) and isinstance(value, str) else value
        for key, value in config["data"].items()
    }
    data = {"loader": data.pop("_target_").rpartition(".")[2]} | data
    evaluation = {key: config[key] for key in ("folds", "metric")}
    trainer = {
        key: value
        for key, value in config["trainer"].items()
        if key != "_target_" and not is_path_key(key)
    }
    settings = {"Data": data, "Evaluation": evaluation, "Trainer": trainer}
    return settings | ({"Callbacks": config["callbacks"]} if config.get("callbacks") else {})


def _try_write_report(
    classifier: Any, results: RunResults, metrics: dict[str, Any], config: Config, path: Path
) -> None:
    """Write the HTML report. A failure is only a warning, because the model is already saved."""
    try:
        from lvcnet.report import write_report

        dataset = results.split.test or results.split.data
        row_indices = np.flatnonzero(dataset.y >= 0)
        if len(row_indices) > _MAX_REPORT_ROWS:
            rng = np.random.default_rng(0)
            row_indices = np.sort(rng.choice(row_indices, _MAX_REPORT_ROWS, replace=False))
        sample = dataset.take_rows(row_indices)
        write_report(
            classifier,
            sample.to_frame(),
            sample.classes[sample.y],
            path,
            metrics=metrics,
            held_out=results.split.test is not None,
            scores=results.primary,
            sample_weight=sample.weights,
            groups=sample.grouping.groups,
            settings=_select_report_settings(config),
        )
    except Exception as error:
        print(f"warning: no report was written: {error}", file=sys.stderr)
