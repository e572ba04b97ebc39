"""The paper's repositioning of centroids, as a callback for any LightningModule."""

from collections import deque
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lvcnet.errors import InputError
from lvcnet.nn import LVC


class Reposition(Callback):
    """A callback that moves each centroid to the mean of its two nearest rows of the same class.

    It runs before every epoch but the first, on the module's only `KNNLVC` or `SLPLVC` submodule.
    Training batches must be (x, y, ...).

    Parameters
    ----------
    n_rows : int, default=4096
        How many of the most recent training rows to search.
    strays_only : bool, default=False
        Whether to move only dead centroids: those that are no row's nearest in its class.
    """

    def __init__(self, n_rows: int = 4096, *, strays_only: bool = False) -> None:
        self.n_rows, self.strays_only = n_rows, strays_only
        self.batches: deque[tuple[Tensor, Tensor]] = deque()
        self.captured_input: Tensor | None = None
        self.pending: dict[str, Tensor] = {}  # computed at an epoch's end, applied at the next

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        # The hook is removed after each step, because it would prevent pickling the module.
        self.captured_input, self.hook = (
            None,
            _find_lvc(module).register_forward_pre_hook(self._capture_input),
        )

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        self.hook.remove()
        head = _find_lvc(module)
        if isinstance(batch, list | tuple) and len(batch) > 1:
            # `discriminant` does not go through `forward`, so the hook may not have run.
            x, y = batch[0] if self.captured_input is None else self.captured_input, batch[1]
            if x.shape == (len(y), head.in_features):
                self.batches.append((x.to(head.centroids.dtype), y.long()))
                while sum(len(y) for _, y in self.batches) - len(self.batches[0][1]) >= self.n_rows:
                    self.batches.popleft()
                return
        raise InputError("Reposition needs batches of (x, y), and one LVC input row for each label")

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.batches:
            head, (x, y) = _find_lvc(module), map(torch.cat, zip(*self.batches, strict=True))
            only = (
                head.find_dead_centroids(x, y) if self.strays_only else torch.isin(head.labels, y)
            )
            self.pending = {"anchors": head.anchors(x, y).cpu(), "only": only.cpu()}
            self.batches.clear()

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Rank 0's anchors are broadcast, or the processes' centroids would diverge permanently.
        if pending := trainer.strategy.broadcast(self.pending):
            head, device = _find_lvc(module), module.device
            head.reposition(pending["anchors"].to(device), only=pending["only"].to(device))
        self.pending = {}

    def state_dict(self) -> dict[str, Any]:
        return self.pending

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.pending = state_dict

    def _capture_input(self, _: LVC, inputs: tuple[Tensor, ...]) -> None:
        self.captured_input = inputs[0].detach()


def _find_lvc(module: LightningModule) -> LVC:
    heads = [submodule for submodule in module.modules() if isinstance(submodule, LVC)]
    if len(heads) != 1:
        raise InputError(f"Reposition needs a module with one KNNLVC or SLPLVC, not {len(heads)}")
    return heads[0]
