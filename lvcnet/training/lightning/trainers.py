"""Running a Lightning trainer inside a library call: silently, and with signals propagated.

tests/training/test_lightning_contract.py pins the undocumented behavior that this relies on.
"""

import logging
import re
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.multiprocessing import ProcessRaisedException

from lvcnet.errors import InputError
from lvcnet.ops.dispatch import disable_grad_on_cpu, use_cpu_default_device
from lvcnet.ops.threads import use_one_torch_thread
from lvcnet.training.lightning.recipe_module import LitFit

# With fewer columns, a step is too short to gain from torch's threads.
_MIN_COLUMNS_FOR_THREADS = 4096
# Lightning raises built-in exceptions for an unlogged metric and an interval longer than an epoch.
_OPTION_ERROR_PREFIXES = ("Early stopping conditioned on", "`val_check_interval`")
_suppressed_threads: list[int] = []


def _should_log(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO or record.thread not in _suppressed_threads


@contextmanager
def suppress_lightning_logs() -> Iterator[None]:
    """Suppress Lightning's banners, and its advice on loaders and optimizers."""
    for package in ("pytorch.utilities.rank_zero", "fabric.utilities.rank_zero"):
        logging.getLogger(f"lightning.{package}").addFilter(_should_log)
    logging.getLogger("lightning.pytorch.accelerators.cuda").addFilter(_should_log)
    _suppressed_threads.append(threading.get_ident())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning(_utilities)?\.")
            warnings.filterwarnings("ignore", message=".*LeafSpec")
            yield
    finally:
        _suppressed_threads.remove(threading.get_ident())


def validate_device(accelerator: str, count: int = 1) -> None:
    """Raise `InputError` if fewer than `count` devices of type `accelerator` are available."""
    available = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    available["gpu"] = max(available.values())
    if available.get(accelerator, count) < count:
        raise InputError(
            f"a GPU was requested ({count} needed), but torch finds {available[accelerator]}. "
            "Use trainer=cpu, or device='cpu' in Python"
        )


def get_setup_device(trainer: Trainer) -> torch.device:
    """Return the device of the stages before `trainer.fit`."""
    launcher = trainer.strategy.launcher
    # A process that has used CUDA cannot fork the trainer's workers.
    forks = launcher is not None and launcher.is_interactive_compatible
    return torch.device("cpu") if forks else trainer.strategy.root_device


@contextmanager
def create_silent_trainer(device: str | torch.device = "cpu") -> Iterator[Trainer]:
    """Yield a one-device trainer that prints nothing, writes nothing and ignores any cluster."""
    try:
        device = torch.device(device)
    except RuntimeError as error:
        raise InputError(f"device must be cpu, cuda, cuda:N or mps, got {device!r}") from error
    validate_device(device.type, (device.index or 0) + 1)
    # Under SLURM, Lightning would load any hpc_ckpt file that it finds in the root directory.
    with tempfile.TemporaryDirectory() as empty_directory:
        with suppress_lightning_logs(), use_cpu_default_device():
            trainer = Trainer(
                accelerator=device.type,
                devices=1 if device.type == "cpu" else [device.index or 0],
                barebones=True,
                limit_val_batches=0,  # the module validates itself, and no callback needs it
                default_root_dir=empty_directory,
                plugins=[LightningEnvironment()],
            )
        yield trainer


@contextmanager
def isolate_torch_state(n_columns: int) -> Iterator[None]:
    """Run with fixed torch and NumPy modes, then restore the caller's modes and random state."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        # Module constructors advance the global generator, although their values are overwritten.
        with (
            torch.random.fork_rng(devices=[]),
            np.errstate(all="warn", under="ignore"),  # NumPy's default
            torch.autocast("cpu", enabled=False),
            torch.inference_mode(False),
            disable_grad_on_cpu(),
            nullcontext() if n_columns >= _MIN_COLUMNS_FOR_THREADS else use_one_torch_thread(),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)


def run_trainer(trainer: Trainer, module: LitFit, checkpoint: Path | None) -> None:
    """Fit `module`. Ctrl-C raises KeyboardInterrupt, and SIGTERM exits with a failure status."""
    if trainer.max_epochs is None:  # Lightning would stop at 1,000
        trainer.fit_loop.max_epochs = -1
    in_main_thread = threading.current_thread() is threading.main_thread()
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        with suppress_lightning_logs(), torch.enable_grad():
            trainer.fit(module, ckpt_path=checkpoint)
    except MisconfigurationException as error:
        raise InputError(f"trainer: {error}") from error
    except ProcessRaisedException as error:  # holds a spawned process's traceback as text
        if match := re.search(r"^lvcnet\.errors\.\w+: (.*)", str(error), re.MULTILINE):
            raise InputError(match[1]) from error
        raise
    except (RuntimeError, ValueError) as error:
        message = str(error).strip()
        if message.startswith(_OPTION_ERROR_PREFIXES):
            raise InputError(f"trainer: {message}") from error
        if checkpoint and message.startswith("Error(s) in loading state_dict"):
            raise InputError(
                f"{checkpoint} is the checkpoint of another model or of other data: start a new run"
            ) from error
        raise
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            if in_main_thread:
                signal.signal(signal.SIGINT, interrupt_handler)
            raise KeyboardInterrupt from None
        if not trainer.received_sigterm:
            raise
    finally:
        module.release_device_memory()
    if trainer.received_sigterm:
        raise SystemExit(128 + signal.SIGTERM)
