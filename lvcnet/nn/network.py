"""The interface that training, prediction and serialization require of every torch module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lvcnet.errors import check_integer
from lvcnet.ops.head_spec import HeadSpec


class Network(nn.Module):
    """The base class of classifiers from (batch, in_features) to (batch, n_classes) logits."""

    def __init__(self, in_features: int, n_classes: int) -> None:
        super().__init__()
        check_integer("in_features", in_features)
        check_integer("n_classes", n_classes, 2)
        self.in_features, self.n_classes = int(in_features), int(n_classes)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments as JSON-serializable values."""
        return {"in_features": self.in_features, "n_classes": self.n_classes}

    def get_head_spec(self) -> HeadSpec | None:
        """Describe `forward` as arrays. Return None unless the network is float32 on the CPU.

        A subclass that overrides `forward` must also override this method.
        """
        return None

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Predict the class with the highest logit, without tracking gradients.

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.

        Returns
        -------
        Tensor of shape (batch,)
            The int64 class indices.
        """
        return self(x).argmax(1)

    def accepts(self, x: Tensor) -> Tensor:
        """Return a (batch,) mask that is False where the network's rejection rule applies."""
        return torch.ones(len(x), dtype=torch.bool, device=x.device)

    def compute_nearest_distance(self, logits: Tensor) -> Tensor:
        """Recover from `logits` the (batch,) distances to the nearest centroid or region."""
        return logits.new_zeros(len(logits))

    def get_used_feature_mask(self) -> Tensor:
        """Return an (in_features,) mask, False for features that cannot affect the logits."""
        return torch.ones(self.in_features, dtype=torch.bool, device="cpu")

    def compute_margin(
        self, x: Tensor, classes: Tensor, decide_classes: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return each row's margin for its class in `classes`, and its predicted class.

        The margin decreases as the row approaches that class's decision boundary from inside.
        `decide_classes` maps logits to class indices.
        """
        logits, class_column = self(x), classes[:, None]
        max_other_logit = logits.scatter(1, class_column, -torch.inf).amax(1)
        return logits.gather(1, class_column)[:, 0] - max_other_logit, decide_classes(logits)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
