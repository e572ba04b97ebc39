"""An LVC network's loss and gradients from one compiled pass, with no autograd graph."""

import torch
from torch import Tensor

from lvcnet.datasets.tensors import SoftTargetDataset
from lvcnet.nn import LVC
from lvcnet.training.regularizers import RAMP_NOISE_PERIOD


class FusedStep:
    """Shares memory with the network's parameters, which must not be moved while it is in use.

    `gradients` has the tensors to write to, by parameter name. By default they are allocated.
    """

    def __init__(self, network: LVC, gradients: dict[str, Tensor] | None = None) -> None:
        from lvcnet.ops.numba.step_kernel import compute_step_gradients  # Numba is slow to load

        layer, parameters = network.get_layer(), dict(network.named_parameters())
        state = network.state_dict()
        sources = state.get("encoding.sources", torch.zeros(0, dtype=torch.long))
        edges = state.get("encoding.edges", torch.zeros(0, 2))
        placeholders = {
            "log_feature_scales": torch.zeros(network.in_features + len(sources)),
            "linear.weight": torch.zeros(0, network.in_features),
            "linear.bias": torch.zeros(0),
            "centroids": network.centroids,
        }
        values = placeholders | parameters  # in the kernel's order
        gradients = {name: torch.zeros_like(value) for name, value in values.items()} | (
            gradients or {}
        )
        self.parameters, self.gradients = (
            list(parameters.values()),
            [gradients[name] for name in parameters],
        )
        arrays = [tensor.detach().numpy() for tensor in (*values.values(), *gradients.values())]
        self.kernel = compute_step_gradients
        self.static_arguments = (
            network.labels.numpy(),
            network.scale,
            bool(layer and layer.tanh),
            sources.numpy(),
            edges.numpy(),
            RAMP_NOISE_PERIOD if len(sources) else 1,
            *arrays,
        )

    @staticmethod
    def supports(network: LVC) -> bool:
        layer, centroids = network.get_layer(), network.centroids
        is_supported = (
            network.k == 1 and network.active is None and not (layer and layer.with_input)
        )
        return is_supported and centroids.is_cpu and centroids.dtype == torch.float32

    def __call__(
        self, dataset: SoftTargetDataset, noise_bank: Tensor, batch_indices: Tensor, keep: Tensor
    ) -> float:
        """Return the batch's loss, and overwrite `gradients`."""
        arrays = (tensor.numpy() for tensor in (*dataset, noise_bank, batch_indices, keep))
        return self.kernel(*arrays, *self.static_arguments)

    def to_autograd_loss(self, loss: float) -> Tensor:
        """Return `loss` as a tensor whose `backward` produces the current `gradients`."""
        pairs = zip(self.parameters, self.gradients, strict=True)
        zero_terms = [
            ((value - value.detach()) * gradient.clone()).sum() for value, gradient in pairs
        ]
        return torch.stack(zero_terms).sum() + loss
