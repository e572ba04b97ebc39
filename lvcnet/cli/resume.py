"""`resume=`: restoring a run's config, and restarting a run that an older release stopped."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from omegaconf import DictConfig, OmegaConf

from lvcnet.cli import output_directory as files
from lvcnet.cli.command import resolve_config
from lvcnet.errors import InputError

# Trainer options that determine the number of steps in the schedule.
_SCHEDULE_OPTIONS = ("max_epochs", "min_epochs", "max_steps", "accumulate_grad_batches")
_REQUIRED_NESTED_KEYS = (
    "data._target_",
    "model._target_",
    "trainer.accelerator",
    "trainer.devices",
)
# The `_target_` values that older releases saved in config.yaml, and their current import paths.
_MOVED_TARGETS = {
    "lvcnet.data.sources.digits": "lvcnet.datasets.sources.load_digits",
    "lvcnet.data.sources.file": "lvcnet.datasets.sources.load_file",
    "lvcnet.data.sources.kwok_like": "lvcnet.datasets.sources.make_kwok_like",
    "lvcnet.data.sources.pima": "lvcnet.datasets.sources.load_pima",
    "lvcnet.data.sources.rings": "lvcnet.datasets.sources.make_rings",
    "lvcnet.data.sources.ripley": "lvcnet.datasets.sources.load_ripley",
    "lvcnet.data.sources.sonar": "lvcnet.datasets.sources.load_sonar",
    "lvcnet.data.stand_ins.letter": "lvcnet.datasets.proxy_datasets.load_letter",
    "lvcnet.data.stand_ins.vowels": "lvcnet.datasets.proxy_datasets.load_vowels",
    "lvcnet.training.baselines.PaperMLP": "lvcnet.training.recipes.baselines.PaperMLP",
    "lvcnet.training.baselines.PaperModularNetwork": (
        "lvcnet.training.recipes.baselines.PaperModularNetwork"
    ),
    "lvcnet.training.paper.PaperKNNLVC": "lvcnet.training.recipes.paper.PaperKNNLVC",
    "lvcnet.training.paper.PaperSLPLVC": "lvcnet.training.recipes.paper.PaperSLPLVC",
}


class SavedRun(NamedTuple):
    """A run's config, and whether this release can continue from its checkpoints."""

    config: dict[str, Any]
    is_compatible: bool


def load_saved_run(directory: Path, config: DictConfig, overrides: list[str]) -> SavedRun:
    """Load the run's saved config. `overrides` may change only `trainer` and `report`."""
    path = directory / files.CONFIG
    if not path.is_file():
        raise InputError(f"resume: {directory} is not a run directory: it has no {files.CONFIG}")
    with _report_damaged_file(path, "start a new run"):
        saved = _load_saved_config(path, list(map(str, config)))
    OmegaConf.set_struct(saved, False)
    for override in overrides:
        key = override.partition("=")[0].lstrip("+")
        is_mutable = key.partition(".")[0] in ("resume", "trainer", "report")
        if not is_mutable or key.endswith(_SCHEDULE_OPTIONS):
            raise InputError(f"resume restores the run's settings, so {override} cannot be passed")
        if key != "resume":
            OmegaConf.update(saved, key, OmegaConf.select(config, key), merge=False)
    for group in saved.data, saved.model:
        group._target_ = _MOVED_TARGETS.get(group._target_, group._target_)
    is_compatible = saved.pop(files.RUN_FORMAT_KEY, None) == files.RUN_FORMAT
    return SavedRun(resolve_config(saved, "train"), is_compatible)


def _load_saved_config(path: Path, required_keys: list[str]) -> DictConfig:
    saved = OmegaConf.load(path)
    if not isinstance(saved, DictConfig):
        raise ValueError("it is not a mapping")
    missing_keys = [key for key in required_keys if key not in saved]
    missing_keys += [key for key in _REQUIRED_NESTED_KEYS if OmegaConf.select(saved, key) is None]
    if missing_keys:
        raise ValueError(f"it has no key {missing_keys[0]}")
    # A file that is truncated at its last key must not pass for one from an older release, which
    # has no run format, because that run's checkpoints would be deleted.
    run_format = saved.get(files.RUN_FORMAT_KEY)
    is_older = run_format is None and not saved.data._target_.startswith("lvcnet.datasets.")
    if not is_older and run_format != files.RUN_FORMAT:
        raise ValueError(f"{files.RUN_FORMAT_KEY} must be {files.RUN_FORMAT}, got {run_format}")
    return saved


def validate_checkpoints(directory: Path) -> None:
    """Raise `InputError` if a checkpoint or soft target file of the run or a fold is damaged."""
    for path in _find_fit_files(directory, files.CHECKPOINT):
        with _report_damaged_file(path, "delete it and resume, which repeats that fit"):
            # `torch.load` does not verify the archive's checksums.
            with zipfile.ZipFile(path) as archive:
                if member := archive.testzip():
                    raise ValueError(f"the checksum of {member} does not match")
            if not torch.load(path, "cpu", weights_only=True).keys() >= {"state_dict", "loops"}:
                raise ValueError("it is not a Lightning checkpoint")
    for path in _find_fit_files(directory, files.SOFT_TARGET_CACHE):
        with _report_damaged_file(path, "delete it and resume, which refits the teacher"):
            safetensors.safe_open(path, "pt")


def read_final_score(directory: Path) -> float | None:
    """Return the validation score of a completed run, or None if the run has not completed."""
    if not ((directory / files.MODEL).is_file() and (directory / files.METRICS).is_file()):
        return None
    with _report_damaged_file(directory / files.METRICS, "start a new run"):
        metrics = json.loads((directory / files.METRICS).read_text(encoding="utf-8"))
        score = metrics.get(f"validation_{metrics.get('metric', 'accuracy')}")
    return float("nan") if score is None else score


def discard_checkpoints(directory: Path) -> None:
    """Delete the checkpoints and soft targets of the run and of its folds."""
    for name in files.CHECKPOINT, files.SOFT_TARGET_CACHE:
        for path in _find_fit_files(directory, name):
            path.unlink()


def _find_fit_files(directory: Path, name: str) -> list[Path]:
    return [*directory.glob(name), *sorted(directory.glob(f"fold_*/{name}"))]


@contextmanager
def _report_damaged_file(path: Path, remedy: str) -> Iterator[None]:
    """Convert any error from parsing `path` to `InputError`. The parsers raise many types."""
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(
            f"resume: {path} is damaged ({cause}). No file was changed. Restore it from a backup, "
            f"or {remedy}"
        ) from error
