"""A run's output directory: its file names, and the checks that only one run writes to it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from lvcnet.cli.command import exit_on_user_error
from lvcnet.errors import InputError

CONFIG = "config.yaml"
CHECKPOINT = "last.ckpt"
SOFT_TARGET_CACHE = "lesson.ckpt"
MODEL = "model.safetensors"
METRICS = "metrics.json"
REPORT = "report.html"
ERROR = "error.txt"
HYDRA = ".hydra"
LOGS = "logs"
SWEEP = "multirun.yaml"
_LOCK = ".lock"
# An entry of CONFIG. Increment it when the previous release's checkpoints cannot be continued.
RUN_FORMAT_KEY, RUN_FORMAT = "run_format", 2
_MAX_LISTED_FILES = 3


def is_single_process(trainer_config: Any) -> bool:
    """Return whether the `trainer` config requests one process, regardless of the cluster."""
    devices = trainer_config.get("devices")  # a device count, or a list of device indices
    is_list = isinstance(devices, Sequence) and not isinstance(devices, str)
    is_single_device = devices == 1 or (is_list and len(devices) == 1)
    return (
        is_single_device
        and trainer_config.get("num_nodes", 1) == 1
        and "ddp" not in str(trainer_config.get("strategy"))
    )


def reset_single_process_rank(trainer_config: Any) -> None:
    """Set the rank of a single-process run to 0.

    Lightning uses the SLURM task ID as the rank, and a process with a nonzero rank writes no files.
    """
    from lightning.pytorch.utilities import rank_zero_only

    if is_single_process(trainer_config):
        rank_zero_only.rank = 0  # type: ignore[attr-defined]


def is_rank_zero() -> bool:
    """Return whether this process has rank 0, the only rank that may write files."""
    from lightning.pytorch.utilities import rank_zero_only

    return bool(rank_zero_only.rank == 0)  # type: ignore[attr-defined]


def validate_empty_directory(directory: Path) -> None:
    """Raise `InputError` if `directory` exists and is not empty."""
    if not directory.exists() or not (names := sorted(path.name for path in directory.iterdir())):
        return
    if HYDRA in names and CONFIG in names:
        raise InputError(
            f"{directory} contains a previous run. Choose another directory, or pass "
            f"resume={directory}"
        )
    if SWEEP in names:
        contents = "a previous sweep"
    else:
        ellipsis = ", ..." if len(names) > _MAX_LISTED_FILES else ""
        contents = ", ".join(names[:_MAX_LISTED_FILES]) + ellipsis
    raise InputError(
        f"{directory} is not empty: it contains {contents}. Choose a new or empty directory"
    )


def _create_marker_file(path: Path) -> None:
    """Create `path` exclusively, so that only one of several concurrent runs gets its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise InputError(
            f"{path.parent} is in use by another run. Use a separate output directory for every run"
        ) from None


class EmptyDirectoryCheck(Callback):
    """A Hydra callback that validates the output directory before Hydra writes to it.

    Errors are converted to `SystemExit`, because Hydra catches a callback's other exceptions.
    """

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        with exit_on_user_error():
            reset_single_process_rank(config.trainer)
            if config.resume is None and is_rank_zero():
                validate_empty_directory(Path(str(config.hydra.run.dir)))

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with exit_on_user_error():
            reset_single_process_rank(config.trainer)
            if is_rank_zero():
                directory = Path(str(config.hydra.sweep.dir))
                validate_empty_directory(directory)
                _create_marker_file(directory / SWEEP)


@contextmanager
def lock_output_directory(directory: Path, *, new: bool) -> Iterator[None]:
    """Hold an exclusive lock on `directory` for the duration of one run.

    If a `new` run fails and cannot be resumed, its files are deleted, so that the corrected command
    can reuse the directory.
    """
    if not is_rank_zero():
        yield
        return
    # A call from Python skips `EmptyDirectoryCheck`, so the logs may belong to the caller.
    had_logs = (directory / LOGS).exists()
    if new:
        _create_marker_file(directory / CONFIG)
    lock = FileLock(directory / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is in progress in {directory}") from None
    try:
        yield
    except BaseException as error:
        # The teacher trains before the first checkpoint, and a run interrupted then is resumable.
        is_interrupted = isinstance(error, KeyboardInterrupt)
        can_resume_from_config = is_interrupted and (directory / CONFIG).stat().st_size > 0
        if new and not can_resume_from_config and not any(directory.rglob(CHECKPOINT)):
            _delete_run_files(directory, keep_logs=had_logs)
        raise
    finally:
        lock.release()
        with suppress(OSError):
            (directory / _LOCK).unlink()


def _delete_run_files(directory: Path, *, keep_logs: bool) -> None:
    subdirectories = [HYDRA, "fold_0"] if keep_logs else [HYDRA, "fold_0", LOGS]
    for name in subdirectories:
        shutil.rmtree(directory / name, ignore_errors=True)
    for name in CONFIG, SOFT_TARGET_CACHE:
        (directory / name).unlink(missing_ok=True)
