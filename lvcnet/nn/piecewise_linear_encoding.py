"""The piecewise-linear encoding of numeric features."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from lvcnet import ops
from lvcnet.errors import check_integer, check_parameter

_MAX_QUANTILE_ROWS = 100_000


class PiecewiseLinearEncoding(nn.Module):
    """Appends one ramp for each bin of each feature, so a linear layer can learn any curve of it.

    It maps ``(batch, in_features)`` to ``(batch, out_features)``: the input, and then the ramps. A
    ramp rises by 1 across its bin, is constant outside it, and is 0 where its feature is 0.

    Parameters
    ----------
    in_features : int
        The number of input features.
    bins_per_feature : int or sequence of int, default=16
        The number of bins of every feature, or one count for each feature. A count may be 0.
    device : torch.device or str, optional
        The device of the buffers.
    dtype : torch.dtype, optional
        The floating-point type of `edges`.

    Attributes
    ----------
    edges : Tensor of shape (n_bins, 2)
        A buffer with each bin's lower and upper edge. A feature's bins are in ascending order and
        must not overlap. Initially they divide the range from -3 to 3 equally.
    sources : Tensor of shape (n_bins,)
        A buffer with the index of each bin's feature.

    Notes
    -----
    The encoding is from Gorishniy et al., "On Embeddings for Numerical Features in Tabular Deep
    Learning". Their ramps start at 0, whereas these are centered for standardized features.

    Examples
    --------
    >>> import torch
    >>> from lvcnet.nn import PiecewiseLinearEncoding
    >>> x = torch.tensor([[0.0], [1.0], [2.0], [4.0], [6.0]])
    >>> PiecewiseLinearEncoding(1, 2).initialize(x)(x)
    tensor([[0.0000, 0.0000, 0.0000],
            [1.0000, 0.5000, 0.0000],
            [2.0000, 1.0000, 0.0000],
            [4.0000, 1.0000, 0.5000],
            [6.0000, 1.0000, 1.0000]])
    """

    edges: Tensor
    sources: Tensor

    def __init__(
        self,
        in_features: int,
        bins_per_feature: int | Sequence[int] = 16,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_integer("in_features", in_features)
        counts = bins_per_feature
        counts = list(counts) if isinstance(counts, Sequence) else [counts] * in_features
        length_rule = f"an integer or a sequence of length in_features={in_features}"
        check_parameter(len(counts) == in_features, "bins_per_feature", length_rule, counts)
        for count in counts:
            check_integer("bins_per_feature", count, 0)
        self.bins_per_feature = [int(count) for count in counts]
        self.in_features = int(in_features)
        self.out_features = self.in_features + sum(self.bins_per_feature)
        sources = [feature for feature, count in enumerate(counts) for _ in range(count)]
        self.register_buffer("sources", torch.tensor(sources, device=device, dtype=torch.long))
        self.register_buffer("edges", torch.empty(len(sources), 2, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Divide the range from -3 to 3 into bins of equal width."""
        for edges in self.edges.split(self.bins_per_feature):
            edges.copy_(_pair_boundaries(torch.linspace(-3, 3, len(edges) + 1, device="cpu")))

    @torch.no_grad()
    def initialize(self, x: Tensor) -> Self:
        """Set the edges to quantiles of `x`, or of its distinct values where quantiles coincide.

        Parameters
        ----------
        x : Tensor of shape (n_rows, in_features)
            The training rows. A constant feature keeps its edges.

        Returns
        -------
        Self
            This module, modified in place.
        """
        sample = x[:: len(x) // _MAX_QUANTILE_ROWS + 1].cpu().double()
        for values, edges in zip(sample.T, self.edges.split(self.bins_per_feature), strict=True):
            levels = torch.linspace(0, 1, len(edges) + 1, dtype=values.dtype, device="cpu")
            for candidates in (values, values.unique()) if len(edges) else ():
                boundaries = candidates.quantile(levels).to(edges.dtype)
                if (boundaries.diff() > 0).all():
                    edges.copy_(_pair_boundaries(boundaries))
                    break
        return self

    def get_ramps(self) -> ops.Ramps:
        return ops.Ramps(self.sources, self.edges)

    def forward(self, x: Tensor) -> Tensor:
        """Encode `x`.

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.

        Returns
        -------
        Tensor of shape (batch, out_features)
            `x`, followed by the ramps in the order of `sources`.
        """
        return self.get_ramps()(x)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


def _pair_boundaries(boundaries: Tensor) -> Tensor:
    return torch.stack([boundaries[:-1], boundaries[1:]], 1)
