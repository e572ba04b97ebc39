"""The base class of every recipe's LightningModule."""

from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from lvcnet.datasets.training_data import TrainingData
from lvcnet.errors import InputError
from lvcnet.progress import ProgressState
from lvcnet.training.result import FitResult

_AVERAGING_CALLBACKS = StochasticWeightAveraging, WeightAveraging


class LitFit(LightningModule):
    """One fit of a recipe, as ``recipe.module(task)`` returns it.

    It holds its training data, so call ``trainer.fit(module)`` without a data loader. The test and
    predict steps take batches of (x, y), and use the final model.

    Parameters
    ----------
    task : TrainingData
        The encoded training and validation rows.
    """

    def __init__(self, task: TrainingData) -> None:
        super().__init__()
        self.task = task  # on the CPU
        self._result: FitResult | None = None

    @property
    def is_done(self) -> bool:
        raise NotImplementedError

    @property
    def history(self) -> list[dict[str, float]]:
        """The metrics of each epoch."""
        return []

    def get_progress(self) -> ProgressState:
        raise NotImplementedError

    def check_trainer(self, trainer: Trainer) -> None:
        """Raise `InputError` for trainer options that this model does not support."""

    def release_device_memory(self) -> None:
        """Free the fit's device resources, whether or not it succeeded."""

    def outcome(self) -> FitResult:
        """Return the trained networks, which are usable even if the fit stopped early.

        Returns
        -------
        FitResult
            Pass it to `lvcnet.training.finishing.calibrated_model`.
        """
        if self._result is None:
            with torch.inference_mode(False), torch.no_grad():
                self._result = self.build_result()
        return self._result

    def build_result(self) -> FitResult:
        raise NotImplementedError

    def get_state(self) -> dict[str, Any]:
        """Return the state for the checkpoint, as tensors and built-in types."""
        raise NotImplementedError

    def set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        if stage == "fit":
            callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
            averages = any(isinstance(callback, _AVERAGING_CALLBACKS) for callback in callbacks)
            validate_trainer_options(
                {"averaging of weights": averages}, "a recipe selects its best epoch"
            )
            self.check_trainer(self.trainer)

    def on_fit_start(self) -> None:
        self._result = None
        self.trainer.should_stop |= self.is_done

    def forward(self, x: Tensor) -> Tensor:
        result, rows = self.outcome(), x.cpu().float()
        scales = result.feature_scales
        return result.final_model(rows if scales is None else rows * scales).to(x.device)

    def test_step(self, batch: Any) -> None:
        x, y = batch[:2]
        self.log("test_accuracy", (self(x).argmax(1) == y).float().mean(), batch_size=len(y))

    def predict_step(self, batch: Any) -> Tensor:
        """Return class indices."""
        return self(batch if isinstance(batch, Tensor) else batch[0]).argmax(1)

    # Unlike a checkpoint hook's state, extra state is also returned from spawned processes.
    def get_extra_state(self) -> dict[str, Any]:
        return {"fingerprint": self.task.origin.fingerprint, "state": self.get_state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if "fingerprint" not in state:
            raise InputError("this checkpoint is from another version of lvcnet: start a new run")
        if state["fingerprint"] != self.task.origin.fingerprint:
            raise InputError("the training data has changed since this run began: start a new run")
        self.set_state(state["state"])


def make_zero_loss() -> Tensor:
    """Return the loss of a step that computes no gradients. Lightning warns if that is None."""
    return torch.zeros((), device="cpu", requires_grad=True)


def validate_trainer_options(options: dict[str, Any], reason: str) -> None:
    """Raise `InputError` with `reason` if any of the unsupported `options` is set (truthy)."""
    if names := [name for name, is_set in options.items() if is_set]:
        raise InputError(f"trainer: {' and '.join(names)} cannot be used here: {reason}")


def validate_single_process(trainer: Trainer) -> None:
    if trainer.world_size > 1:
        raise InputError(
            "this model trains sequentially, so trainer=ddp is not supported. To use several "
            "devices, run a sweep: -m seed=0,1,2 hydra/launcher=joblib"
        )


def uses_full_precision(trainer: Trainer) -> bool:
    return trainer.precision in ("32-true", "64-true")
