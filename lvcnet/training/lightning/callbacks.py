"""The progress bar and checkpoint callbacks, and queries about a trainer's configuration."""

import time
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from tqdm.auto import tqdm

from lvcnet.atomic import replace_atomically
from lvcnet.deadline import Deadline
from lvcnet.progress import ProgressCallback, ProgressState, TimeLeftEstimator
from lvcnet.training.lightning.recipe_module import uses_full_precision

_CHECKPOINT_SECONDS = 1.0
_BAR_FORMAT = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"


class FitProgressBar(Callback):
    """Shows one bar per stage of a fit, and the time that is left in the whole fit."""

    def __init__(self) -> None:
        self.bar: tqdm | None = None
        self.estimator = TimeLeftEstimator()

    def update_progress(self, state: ProgressState, postfix: str = "") -> None:
        if self.bar is None or self.bar.desc != state.stage:
            if self.bar is not None:  # the previous stage is complete
                self.bar.update(self.bar.total - self.bar.n)
            self._close_bar()
            self.bar = tqdm(
                desc=state.stage, total=state.total, mininterval=0.3, bar_format=_BAR_FORMAT
            )
        seconds = self.estimator.estimate_seconds_left(state)
        time_left = "" if seconds is None else f"{tqdm.format_interval(seconds)} left"
        self.bar.set_postfix_str(", ".join(filter(None, [time_left, postfix])), refresh=False)
        self.bar.update(state.done - self.bar.n)
        if state.done == state.total:  # an open bar cannot be pickled for a spawned process
            self._close_bar()

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            accuracy = module.history[-1]["validation_accuracy"] if module.history else None
            postfix = "" if accuracy is None else f"validation accuracy {accuracy:.1%}"
            self.update_progress(module.get_progress(), postfix)

    def on_train_end(self, *_: Any) -> None:
        self._close_bar()

    def on_exception(self, *_: Any) -> None:
        self._close_bar()

    def _close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


class AtomicCheckpoint(Checkpoint):
    """Keeps one checkpoint, replaced atomically between epochs, so a kill cannot corrupt it."""

    def __init__(self, path: Path) -> None:
        self.path, self.next_save_time = path, 0.0

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        # A stopping fit may be in the middle of an epoch, so `teardown` saves it instead.
        is_due = time.monotonic() > self.next_save_time and not trainer.should_stop
        if trainer.strategy.broadcast(is_due):
            self._save_checkpoint(trainer)

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        if stage == "fit" and module.is_done:
            self._save_checkpoint(trainer)

    def _save_checkpoint(self, trainer: Trainer) -> None:
        # This is a collective call: every process must make it, although only rank 0 writes.
        if trainer.is_global_zero:
            with replace_atomically(self.path) as temporary_path:
                trainer.save_checkpoint(temporary_path, weights_only=False)
        else:
            trainer.save_checkpoint(self.path, weights_only=False)
        self.next_save_time = time.monotonic() + _CHECKPOINT_SECONDS


def get_progress_callback(trainer: Trainer) -> ProgressCallback:
    """Return the trainer's `FitProgressBar` callback for stages outside its loop, or a no-op."""
    bar = _find_progress_bar(trainer)
    return (lambda _: None) if bar is None else bar.update_progress


def start_progress(trainer: Trainer, deadline: Deadline) -> None:
    """Tell the trainer's `FitProgressBar`, if any, that a fit with this `deadline` begins."""
    if (bar := _find_progress_bar(trainer)) is not None:
        bar.estimator = TimeLeftEstimator(deadline)


def _find_progress_bar(trainer: Trainer) -> FitProgressBar | None:
    callbacks = trainer.callbacks if trainer.is_global_zero else []  # type: ignore[attr-defined]
    return next((item for item in callbacks if isinstance(item, FitProgressBar)), None)


def observes_steps(trainer: Trainer) -> bool:
    """Whether the trainer has to observe, modify or count individual optimizer steps."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return bool(
        any(not isinstance(callback, FitProgressBar | AtomicCheckpoint) for callback in callbacks)
        or trainer.gradient_clip_val
        or trainer.accumulate_grad_batches > 1
        or limits_steps(trainer)
        # The attribute is unset if the interval is a duration.
        or not _is_whole_epoch(getattr(trainer, "val_check_interval", None))
        or not uses_full_precision(trainer)
        or trainer.world_size > 1
    )


def limits_steps(trainer: Trainer) -> bool:
    """Whether `max_steps` or `limit_train_batches` is set."""
    return trainer.max_steps != -1 or not _is_whole_epoch(trainer.limit_train_batches)


def _is_whole_epoch(batches: object) -> bool:
    """In Lightning's options, the float 1.0 means all batches, and the integer 1 means one."""
    return isinstance(batches, float) and batches == 1.0
