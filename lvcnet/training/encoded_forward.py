"""The forward pass of an LVC network on rows that already have their ramps, and any noise."""

import torch
from torch import Tensor

from lvcnet import ops
from lvcnet.nn import LVC


def get_training_ramps(network: LVC) -> ops.Ramps | None:
    """Return the ramps of the unscaled input, unless the centroids also read that input."""
    encoding = getattr(network, "encoding", None)
    layer = network.get_layer()
    return None if encoding is None or layer is None or layer.with_input else encoding.get_ramps()


class EncodedForward:
    """Calls a network without bins, whose features are those of `network` and its ramps."""

    def __init__(self, network: LVC) -> None:
        config = network.get_config()
        if (ramps := get_training_ramps(network)) is not None:
            config |= {
                "in_features": network.in_features + len(ramps.sources),
                "bins_per_feature": 0,
            }
        self.template = type(network)(**config, device="meta")

    def __call__(self, state: dict[str, Tensor], encoded: Tensor, keep: Tensor) -> Tensor:
        """Return the logits under the parameters and buffers in `state`."""
        state = {name: value for name, value in state.items() if not name.startswith("encoding.")}
        return torch.func.functional_call(self.template, state, (encoded, keep))
