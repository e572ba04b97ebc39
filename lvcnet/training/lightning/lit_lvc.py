"""A LightningModule for training kNN-LVC and SLP-LVC with custom data loaders."""

from pkgutil import resolve_name
from typing import Any, Literal

import torch
from lightning import Callback, LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchmetrics.functional.classification import multiclass_accuracy

from lvcnet.errors import InputError, check_parameter
from lvcnet.nn import LVC
from lvcnet.registry import MODELS
from lvcnet.training.lightning.reposition import Reposition


class LitLVC(LightningModule):
    """A LightningModule that trains an LVC network with AdamW.

    Batches are (x, y) or (x, y, weights). The learning rate halves when the training loss stops
    falling; override `configure_optimizers` to change that. The logged metrics are `training_loss`,
    `validation_loss`, `validation_accuracy`, `test_loss` and `test_accuracy`.

    Parameters
    ----------
    network : KNNLVC or SLPLVC
        The network to train. `load_from_checkpoint` rebuilds these two classes; for a subclass,
        pass it a `network`.
    loss : {"cross_entropy", "discriminant"}, default="cross_entropy"
        Cross-entropy on the logits, or the negated discriminant D with the paper's gradients.
    learning_rate : float, default=0.02
        The initial learning rate of AdamW.
    weight_decay : float, default=0.01
        The weight decay of AdamW.
    reposition : bool, default=False
        Whether to add the `Reposition` callback.

    Examples
    --------
    >>> from lvcnet import SLPLVC
    >>> module = LitLVC(SLPLVC(4, 2))
    >>> module(torch.randn(5, 4)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        network: LVC | dict[str, Any],
        *,
        loss: Literal["cross_entropy", "discriminant"] = "cross_entropy",
        learning_rate: float = 0.02,
        weight_decay: float = 0.01,
        reposition: bool = False,
    ) -> None:
        super().__init__()
        check_parameter(
            loss in ("cross_entropy", "discriminant"), "loss", "cross_entropy or discriminant", loss
        )
        self.network = _build_network(**network) if isinstance(network, dict) else network
        check_parameter(
            isinstance(self.network, LVC), "network", "a KNNLVC or SLPLVC", type(network)
        )
        self.loss, self.reposition = loss, bool(reposition)
        self.learning_rate, self.weight_decay = float(learning_rate), float(weight_decay)
        # Built-in types only, so that a checkpoint loads with `weights_only=True`.
        settings = {
            name: getattr(self, name)
            for name in ("loss", "learning_rate", "weight_decay", "reposition")
        }
        self.save_hyperparameters({"network": _serialize_network(self.network), **settings})

    def forward(self, x: Tensor) -> Tensor:
        """Return logits of shape (batch, classes)."""
        return self.network(x.to(self.network.centroids.dtype))

    def training_step(self, batch: Any) -> Tensor:
        loss = self._compute_loss(batch)
        self._log_metric("training_loss", loss, batch)
        return loss

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate_batch("validation", batch)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate_batch("test", batch)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Return class indices."""
        return self(batch if isinstance(batch, Tensor) else batch[0]).argmax(1)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(
            self.parameters(), self.learning_rate, weight_decay=self.weight_decay
        )
        scheduler = ReduceLROnPlateau(optimizer, factor=0.5, patience=3, threshold_mode="abs")
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": "training_loss", "strict": False},
        }

    def configure_callbacks(self) -> list[Callback]:
        return [Reposition()] if self.reposition else []

    def _compute_loss(self, batch: Any, logits: Tensor | None = None) -> Tensor:
        x, y, *weights = batch
        if self.loss == "discriminant":
            losses = -self.network.discriminant(x.to(self.network.centroids.dtype), y)
        else:
            logits = self(x) if logits is None else logits
            losses = nn.functional.cross_entropy(logits, y.long(), reduction="none")
        return (losses * weights[0] if weights else losses).mean()

    def _evaluate_batch(self, stage: str, batch: Any) -> None:
        logits = self(batch[0])
        self._log_metric(f"{stage}_loss", self._compute_loss(batch, logits), batch)
        accuracy = multiclass_accuracy(logits.argmax(1), batch[1], logits.shape[1], average="micro")
        self._log_metric(f"{stage}_accuracy", accuracy, batch)

    def _log_metric(self, name: str, value: Tensor, batch: Any) -> None:
        self.log(
            name,
            value,
            prog_bar=True,
            on_step=False,
            on_epoch=True,
            sync_dist=True,
            batch_size=len(batch[1]),
        )


def _serialize_network(network: LVC) -> dict[str, Any]:
    kinds = (
        name
        for name in ("slp_lvc", "knn_lvc")
        if type(network) is resolve_name(MODELS[name].network)
    )
    return {"kind": next(kinds, None), **network.get_config()}


def _build_network(kind: str | None, **config: Any) -> LVC:
    if kind is None:
        raise InputError("this checkpoint holds a network of a custom class: pass it as network=")
    return resolve_name(MODELS[kind].network)(**config)
