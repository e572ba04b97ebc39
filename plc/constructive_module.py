"""The base LightningModule of the recipes that construct planes without gradient descent."""

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from torch import Tensor
from torch.optim import SGD, Optimizer

from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.training.learner import compute_accuracy
from lvcnet.training.lightning.recipe_module import (
    LitFit,
    make_zero_loss,
    uses_full_precision,
    validate_single_process,
    validate_trainer_options,
)


class LitConstructive(LitFit):
    """Runs each increment of the construction as a Lightning epoch of one step."""

    def check_trainer(self, trainer: Trainer) -> None:
        validate_single_process(trainer)
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        is_dev_run = trainer.fast_dev_run  # type: ignore[attr-defined]
        has_monitor = any(getattr(callback, "monitor", None) for callback in callbacks)
        logs_learning_rate = any(
            isinstance(callback, LearningRateMonitor) for callback in callbacks
        )
        unsupported_options = {
            "max_epochs": (trainer.max_epochs or -1) > 0 and not is_dev_run,
            "max_steps": trainer.max_steps > 0 and not is_dev_run,
            "min_epochs": trainer.min_epochs,
            "min_steps": trainer.min_steps,
            "gradient_clip_val": trainer.gradient_clip_val,
            "accumulate_grad_batches": trainer.accumulate_grad_batches > 1,
            f"precision={trainer.precision}": not uses_full_precision(trainer),
            "a callback with a monitor": has_monitor,
            "LearningRateMonitor": logs_learning_rate,
        }
        reason = "this recipe constructs hyperplanes incrementally, with no epochs or gradients"
        validate_trainer_options(unsupported_options, reason)

    def configure_optimizers(self) -> Optimizer:
        """Return an optimizer with nothing to update, because Lightning warns about None."""
        return SGD([torch.empty(0)])

    def run_increment(self) -> None:
        """Run the next increment of the construction."""
        raise NotImplementedError

    def training_step(self, _: int) -> Tensor:
        with disable_grad_on_cpu():
            self.run_increment()
        self.trainer.should_stop |= self.is_done
        return make_zero_loss()

    def train_dataloader(self) -> range:
        return range(1)

    def on_train_epoch_end(self) -> None:
        if self.is_done and not self.trainer.barebones:
            rows = self.task.validation
            predicted = self.outcome().validation_model.predict(rows.x)
            self.log("validation_accuracy", compute_accuracy(predicted, rows))
