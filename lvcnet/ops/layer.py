"""The perceptron layer, in a form that the kernels can fuse with the search."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lvcnet.ops.dispatch import is_traced, supports_cpu_kernel
from lvcnet.ops.head_spec import is_cpu_float32


class Ramps(NamedTuple):
    """A piecewise-linear encoding: one ramp for each bin of a feature.

    A ramp rises by 1 across its bin, is constant outside it, and is 0 where the feature is 0. Bins
    are sorted by feature and then by position. They may leave gaps, but do not overlap.
    """

    sources: Tensor  # (bins,) the int64 index of each bin's feature
    edges: Tensor  # (bins, 2) each bin's lower and upper edge, with lower < upper

    def __call__(self, x: Tensor) -> Tensor:
        """Return `x` with the ramps appended, of shape (batch, features + bins)."""
        lower, upper = self.edges.unbind(1)
        # A narrow bin's edges can coincide after a conversion to half precision.
        widths = (upper - lower).clamp_min(torch.finfo(lower.dtype).tiny)
        fractions = ((x.index_select(-1, self.sources) - lower) / widths).clamp(0, 1)
        return torch.cat([x, fractions - (-lower / widths).clamp(0, 1)], -1)


def validate_ramps(sources: np.ndarray, edges: np.ndarray, n_features: int) -> None:
    """Raise ValueError unless these are valid `Ramps`. The kernels do no bounds checking."""
    if sources.dtype != np.int64 or sources.ndim != 1 or edges.shape != (len(sources), 2):
        raise ValueError(
            "sources must be int64 of shape (bins,), and edges of shape (bins, 2), got "
            f"{sources.dtype} of shape {sources.shape}, and shape {edges.shape}"
        )
    (lower, upper), previous_sources = edges.T, np.append(-1, sources[:-1])
    overlaps_previous = (sources == previous_sources) & (lower < np.append(0, upper[:-1]))
    for is_invalid, rule in (
        ((sources < 0) | (sources >= n_features), f"sources must be from 0 to {n_features - 1}"),
        (sources < previous_sources, "sources must be sorted"),
        (~(lower < upper) | np.isinf(edges).any(1), "edges must be finite, with lower < upper"),
        (overlaps_previous, "the edges of a feature's bins must ascend without overlap"),
    ):
        if is_invalid.any():
            index = is_invalid.argmax()
            raise ValueError(
                f"{rule}, got source {sources[index]} and edges ({lower[index]!s}, "
                f"{upper[index]!s}) for bin {index}"
            )


class Layer(NamedTuple):
    """The perceptrons of equation (3). `with_input` concatenates the input after their outputs.

    With `ramps`, `weight` has one more column for each bin, after those of the features.
    """

    weight: Tensor
    bias: Tensor
    tanh: bool
    with_input: bool = False
    ramps: Ramps | None = None

    @property
    def in_features(self) -> int:
        return self.weight.shape[1] - (0 if self.ramps is None else len(self.ramps.sources))

    def __call__(self, x: Tensor) -> Tensor:
        if self.ramps is not None and self._supports_kernel(x, self.ramps):
            from lvcnet.ops.numba.layer import apply_perceptrons

            outputs = apply_perceptrons(x, self.weight, self.bias, *self.ramps, self.tanh)
        else:
            encoded = x if self.ramps is None else self.ramps(x)
            outputs = torch.nn.functional.linear(encoded, self.weight, self.bias)
            outputs = outputs.tanh() if self.tanh else outputs
        return torch.cat([outputs, x], -1) if self.with_input else outputs

    def _supports_kernel(self, x: Tensor, ramps: Ramps) -> bool:
        """Return whether the folded kernel applies, whose cost does not grow with the bins."""
        tensors = x, self.weight, self.bias, ramps.edges
        return (
            not is_traced(*tensors)
            and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
            and all(map(is_cpu_float32, tensors))
            and x.shape[1:] == (self.in_features,)
            and self.bias.shape == self.weight.shape[:1]
            and supports_cpu_kernel(x, allow_small_batch=False)
        )

    def apply_in_float64(self, x: Tensor) -> Tensor:
        """Round to `x.dtype` only at the end, so that outputs do not depend on the batch size."""
        ramps = self.ramps and self.ramps._replace(edges=self.ramps.edges.double())
        layer = self._replace(weight=self.weight.double(), bias=self.bias.double(), ramps=ramps)
        return layer(x.double()).to(x.dtype)
