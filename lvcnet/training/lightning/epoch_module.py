"""The LightningModule of the recipes that train in epochs."""

import math
from typing import Any

from lightning import Trainer
from torch import Tensor
from torch.optim import Optimizer

from lvcnet.ops.dispatch import disable_grad_on_cpu, force_cpu_kernels
from lvcnet.progress import ProgressState
from lvcnet.training.learner import Learner, ValidationScore
from lvcnet.training.lightning.callbacks import get_progress_callback, limits_steps, observes_steps
from lvcnet.training.lightning.recipe_module import (
    LitFit,
    make_zero_loss,
    uses_full_precision,
    validate_single_process,
    validate_trainer_options,
)
from lvcnet.training.loop import EpochLoop, LoopState
from lvcnet.training.mini_batch_learner import MiniBatchLearner
from lvcnet.training.result import FitResult
from lvcnet.uncertainty.calibration import fit_inverse_temperature


class LitEpochs(LitFit):
    """Drives an `EpochLoop` from Lightning's hooks, with automatic optimization.

    Lightning's overhead is about half of a mini-batch step. If nothing in the trainer observes
    single steps, Lightning therefore runs only the last step of each epoch, and the learner runs
    the others directly. The optimizer, the scheduler and the result are the same.
    """

    def __init__(self, learner: Learner[Any], max_epochs: int, patience: int) -> None:
        super().__init__(learner.task)
        self.learner, self.network, self.max_epochs = learner, learner.network, max_epochs
        self.mini_batch_learner = learner if isinstance(learner, MiniBatchLearner) else None
        self.loop = EpochLoop(learner, max_epochs, patience)
        self.epoch_steps, self.steps_outside_lightning = 1, 0
        self.is_in_epoch = False
        self.validation_score: ValidationScore | None = None  # None after any training step

    @property
    def is_done(self) -> bool:
        return self.loop.state.is_done

    @property
    def history(self) -> list[dict[str, float]]:
        return self.loop.state.history

    def get_progress(self) -> ProgressState:
        return ProgressState("epochs", self.loop.state.epochs_done, self.loop.epoch_count)

    def check_trainer(self, trainer: Trainer) -> None:
        if not self.learner.supports_ddp:
            validate_single_process(trainer)
        precision = f"precision={trainer.precision}"
        validate_trainer_options(
            {precision: trainer.precision in ("16-true", "bf16-true")},
            "distances need float32. Use a mixed precision",
        )
        if self.mini_batch_learner is None:
            options = {
                precision: not uses_full_precision(trainer),
                "accumulate_grad_batches": trainer.accumulate_grad_batches > 1,
            }
            validate_trainer_options(options, "this model takes one step per epoch, on all rows")
        validate_trainer_options(
            {"gradient_clip_val": trainer.gradient_clip_val and not self.learner.has_gradients},
            "this model is trained online, with no gradient to clip",
        )

    def setup(self, stage: str) -> None:
        """Shorten the schedule to the trainer's limits, so that a short fit completes its cycle."""
        super().setup(stage)
        if stage != "fit":
            return
        trainer, learner = self.trainer, self.mini_batch_learner
        limits = [limit for limit in (trainer.max_epochs, trainer.max_steps) if limit and limit > 0]
        epoch_count = max(min([self.max_epochs, *limits]), trainer.min_epochs or 0)
        self.loop.epoch_count = epoch_count
        if learner is not None:
            self.epoch_steps = max(1, round(learner.steps / epoch_count))
            if trainer.max_steps > 0:
                limit = math.ceil(trainer.max_steps / epoch_count) * trainer.accumulate_grad_batches
                self.epoch_steps = min(self.epoch_steps, limit)
            learner.epoch_steps, learner.fused = self.epoch_steps, uses_full_precision(trainer)
            self.steps_outside_lightning = 0 if observes_steps(trainer) else self.epoch_steps - 1
        step_count = epoch_count * self.epoch_steps
        validate_trainer_options(
            {"min_steps": (trainer.min_steps or 0) > step_count},
            f"it exceeds the model's {step_count} steps",
        )

    def configure_optimizers(self) -> Any:
        optimizer = self.learner.build_optimizer()
        epoch_updates = math.ceil(self.epoch_steps / self.trainer.accumulate_grad_batches)
        scheduler = self.learner.build_scheduler(optimizer, epoch_updates * self.loop.epoch_count)
        if scheduler is None:
            return optimizer
        # With one step per epoch, "epoch" makes LearningRateMonitor log at every epoch.
        interval = "epoch" if self.mini_batch_learner is None else "step"
        return [optimizer], [{"scheduler": scheduler, "interval": interval}]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._move_data_to_device()

    def train_dataloader(self) -> range:
        """Return the indices of the steps that Lightning runs. The learner holds the data."""
        return range(self.steps_outside_lightning, self.epoch_steps)

    def val_dataloader(self) -> range:
        return range(1)

    def on_train_batch_start(self, step: int, _: int) -> None:
        trainer, learner = self.trainer, self.mini_batch_learner
        self.validation_score = None
        if not self.is_in_epoch:
            self.is_in_epoch = True
            self.loop.begin_epoch(trainer.global_rank, trainer.world_size)
        if learner is not None and self.steps_outside_lightning:
            scheduler = trainer.lr_scheduler_configs[0].scheduler
            learner.run_steps(trainer.optimizers[0], scheduler, self.steps_outside_lightning)
            _advance_step_counters(trainer, self.steps_outside_lightning)

    def training_step(self, step: int) -> Tensor:
        with force_cpu_kernels():
            loss = self.learner.compute_loss(step)
        return make_zero_loss() if loss is None else loss

    def validation_step(self, *_: Any) -> None:
        self._move_data_to_device()
        self.validation_score = self._evaluate_and_log()

    def on_train_epoch_end(self) -> None:
        if not self.is_in_epoch:  # a resumed trainer can repeat this hook for the saved epoch
            return
        self.is_in_epoch, trainer = False, self.trainer
        metrics = self.loop.end_epoch(self._get_rank_zero_score)
        if "training_loss" in metrics:
            self._log_metrics({"training_loss": metrics["training_loss"]})
        has_min_epochs = self.loop.state.epochs_done >= (trainer.min_epochs or 0)
        has_min_steps = trainer.global_step >= (trainer.min_steps or 0)
        is_expired = trainer.strategy.broadcast(self.task.deadline.is_expired)
        # Otherwise each remaining epoch takes only a few steps, which complete the schedule.
        stops_at_deadline = is_expired and not self.steps_outside_lightning
        allow_early_stopping = has_min_epochs and has_min_steps
        if stops_at_deadline or self.loop.should_stop(allow_early_stopping=allow_early_stopping):
            is_truncated = is_expired or trainer.should_stop or limits_steps(trainer)
            self._end_training(None if is_truncated else trainer.optimizers[0])
            trainer.should_stop = True

    def on_train_end(self) -> None:
        if not self.is_done:  # stopped by a callback or by one of the trainer's limits
            self._end_training(None)
        self.release_device_memory()

    def release_device_memory(self) -> None:
        self.learner.release_device_memory()

    def build_result(self) -> FitResult:
        if not self.is_done:  # the trainer's limits allowed no step
            self._move_data_to_device()
            self.loop.end_training(None, lambda _: None)
        self.learner.task = self.task
        return self.loop.build_result()

    def get_state(self) -> dict[str, Any]:
        return self.loop.state.to_dict()

    def set_state(self, state: dict[str, Any]) -> None:
        self.loop.state = LoopState.from_dict(state)

    def _move_data_to_device(self) -> None:
        self.learner.move_to(self.device, next(self.parameters()).dtype)

    def _end_training(self, optimizer: Optimizer | None) -> None:
        self.loop.end_training(optimizer, get_progress_callback(self.trainer))

    def _get_rank_zero_score(self) -> ValidationScore:
        """All processes must stop at the same epoch, even if their rounding differs."""
        criterion, metrics = self.validation_score or self._evaluate_and_log()
        return ValidationScore(self.trainer.strategy.broadcast(criterion), metrics)

    @disable_grad_on_cpu()
    def _evaluate_and_log(self) -> ValidationScore:
        score = self.learner.evaluate_validation()
        metrics = score.metrics
        if "validation_loss" not in metrics and not self.trainer.barebones:
            # Callbacks may monitor it, although this learner does not select by it.
            x, y, weights = self.learner.task.validation
            loss = fit_inverse_temperature(self.network(x).cpu(), y.cpu(), weights.cpu())[1]
            metrics = {"validation_loss": loss, **metrics}
        self._log_metrics(metrics)
        return score

    def _log_metrics(self, metrics: dict[str, float]) -> None:
        if not self.trainer.barebones:  # a barebones trainer has no logger and no callback
            self.log_dict(metrics, batch_size=1, prog_bar=True)


def _advance_step_counters(trainer: Trainer, step_count: int) -> None:
    """Advance `global_step` and the loggers' step, for which Lightning has no public setters.

    tests/training/test_lightning_contract.py pins both attributes.
    """
    epoch_loop = trainer.fit_loop.epoch_loop
    epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed += step_count
    epoch_loop._batches_that_stepped += step_count
