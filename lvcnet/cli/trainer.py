"""Construction of a Lightning trainer from the `trainer`, `logger` and `callbacks` configs."""

import inspect
from pathlib import Path
from typing import Any

import hydra
import torch
from hydra.errors import InstantiationException
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lvcnet.cli import output_directory as files
from lvcnet.cli.overrides import escape_interpolations
from lvcnet.errors import InputError, check_parameter
from lvcnet.training.lightning.callbacks import AtomicCheckpoint, FitProgressBar
from lvcnet.training.lightning.trainers import suppress_lightning_logs

Config = dict[str, Any]


def build_trainer(config: Config, directory: Path) -> Trainer:
    """Build a trainer that writes its checkpoint and logs to `directory`."""
    options = _instantiate_group("trainer", config["trainer"])
    group_callbacks = _instantiate_group("callbacks", config.get("callbacks") or {})
    entries = [*group_callbacks.values(), *options.pop("callbacks", ())]
    callbacks = [entry for entry in entries if entry is not None]
    for callback in callbacks:
        is_callback = isinstance(callback, Callback)
        check_parameter(is_callback, "every entry of callbacks", "a Callback's _target_", callback)

    def has_callback(callback_type: type) -> bool:
        return any(isinstance(callback, callback_type) for callback in callbacks)

    if options.pop("enable_progress_bar", False) and not has_callback(ProgressBar):
        callbacks.append(FitProgressBar())
    if options["accelerator"] == "auto":
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if files.is_single_process(config["trainer"]):
        options.setdefault("plugins", [LightningEnvironment()])
    if "logger" not in options:
        options["logger"] = _build_logger(config.get("logger") or {}, directory)
    defaults = {
        "default_root_dir": directory,
        "num_sanity_val_steps": 0,
        "enable_progress_bar": has_callback(ProgressBar),
        "enable_model_summary": has_callback(ModelSummary),
    }
    # `AtomicCheckpoint` replaces Lightning's default checkpoint callback.
    options |= {"enable_checkpointing": True}
    try:
        with suppress_lightning_logs():
            callbacks.append(AtomicCheckpoint(directory / files.CHECKPOINT))
            return Trainer(**defaults | options, callbacks=callbacks)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {error}") from error


def _build_logger(config: Config, directory: Path) -> Logger | bool:
    """Build the logger, or return False if `config` is empty. Logs default to `directory`/logs."""
    if not config:
        return False
    factory = _instantiate_group("logger", config | {"_partial_": True})
    check_parameter(callable(factory), "logger", "a config with a _target_", config)
    parameters = inspect.signature(factory.func).parameters
    defaults: dict[str, str] = {}
    if "save_dir" in parameters:
        # Loggers such as CSVLogger write to save_dir/name, and the others to save_dir.
        if "name" in parameters and parameters["name"].default == "lightning_logs":
            defaults = {"save_dir": str(directory), "name": files.LOGS}
        else:
            defaults = {"save_dir": str(directory / files.LOGS)}
    try:
        logger = factory(**{key: value for key, value in defaults.items() if key not in config})
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"logger: {error}") from error
    check_parameter(isinstance(logger, Logger), "logger", "a Lightning Logger", logger)
    return logger


def _instantiate_group(group: str, config: Config) -> Any:
    try:
        return hydra.utils.instantiate(escape_interpolations(config), _convert_="all")
    except InstantiationException as error:
        raise InputError(f"{group}: {error.__cause__ or error}") from error
