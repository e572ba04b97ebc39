"""The SLP-LVC module, from section 3 of Mora-Jimenez et al."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from lvcnet import ops
from lvcnet.errors import check_integer, check_parameter
from lvcnet.nn.lvc import LVC
from lvcnet.nn.piecewise_linear_encoding import PiecewiseLinearEncoding

Mode = Literal["global", "local", "combined"]
Activation = Literal["tanh", "linear"]


class SLPLVC(LVC):
    """A single layer of perceptrons followed by a trainable k-nearest-centroid classifier.

    It maps inputs of shape ``(batch, in_features)`` to logits of shape ``(batch, n_classes)``.

    Parameters
    ----------
    in_features : int
        The number of input features.
    n_classes : int
        The number of classes, at least 2.
    perceptrons : int, default=128
        The width of the perceptron layer.
    mode : {"global", "local", "combined"}, default="global"
        The paper's selector/combiner, which sets the centroid space and its ``n_dimensions``:

        - "global": the perceptrons' outputs, with `perceptrons` dimensions.
        - "local": the input, with `in_features` dimensions. No perceptrons are created.
        - "combined": the outputs concatenated with the input, with
          ``perceptrons + in_features`` dimensions.
    activation : {"tanh", "linear"}, default="tanh"
        The activation function of the perceptrons.
    bins_per_feature : int or sequence of int, default=0
        The number of piecewise-linear bins of every feature, or one count for each feature. The
        perceptrons then also read one ramp for each bin. See `PiecewiseLinearEncoding`.
    centroids_per_class : int or sequence of int, default=16
        The number of centroids of every class, or one count for each class.
    k : int, default=2
        The number of nearest centroids that vote, at most the total number of centroids.
    scale : float, default=5.0
        The positive factor that converts scores to logits.
    inactive_classes : sequence of int, default=()
        The indices of classes that have no training rows yet. They are never predicted.
    device : torch.device or str, optional
        The device of the parameters.
    dtype : torch.dtype, optional
        The floating-point type of the parameters.

    Attributes
    ----------
    encoding : PiecewiseLinearEncoding or None
        The bins, or None without bins or perceptrons.
    linear : torch.nn.Linear or None
        The perceptrons' weights and biases, or None if `mode` is "local".
    centroids : torch.nn.Parameter of shape (n_centroids, n_dimensions)
        The trainable centroids.
    labels : Tensor of shape (n_centroids,)
        A buffer with the class index of each centroid.

    Notes
    -----
    The logits are those of `KNNLVC`, computed in the centroid space. The model is from section 3
    of Mora-Jimenez et al., "Creating Modular-like Ensembles by Output Clustering".

    Examples
    --------
    >>> import torch
    >>> from lvcnet import SLPLVC
    >>> network = SLPLVC(8, 3, perceptrons=6, mode="combined")
    >>> network.centroids.shape
    torch.Size([48, 14])
    >>> network(torch.randn(5, 8)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        perceptrons: int = 128,
        mode: Mode = "global",
        *,
        activation: Activation = "tanh",
        bins_per_feature: int | Sequence[int] = 0,
        centroids_per_class: int | Sequence[int] = 16,
        k: int = 2,
        scale: float = 5.0,
        inactive_classes: Sequence[int] = (),
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_integer("perceptrons", perceptrons)
        dimensions_by_mode = {
            "global": perceptrons,
            "local": in_features,
            "combined": perceptrons + in_features,
        }
        check_parameter(mode in dimensions_by_mode, "mode", "global, local or combined", mode)
        is_valid_activation = activation in ("tanh", "linear")
        check_parameter(is_valid_activation, "activation", "tanh or linear", activation)
        super().__init__(
            in_features,
            n_classes,
            dimensions_by_mode[mode],
            centroids_per_class,
            k,
            scale,
            inactive_classes,
            device,
            dtype,
        )
        self.perceptrons, self.mode, self.activation = int(perceptrons), mode, activation
        encoding = PiecewiseLinearEncoding(
            in_features, bins_per_feature, device=device, dtype=dtype
        )
        self.encoding = encoding if mode != "local" and len(encoding.sources) else None
        self.linear = None
        if mode != "local":
            self.linear = nn.Linear(encoding.out_features, perceptrons, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize the centroids and the perceptrons randomly."""
        super().reset_parameters()
        if self.linear is not None:
            self.linear.reset_parameters()

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "perceptrons": self.perceptrons,
            "mode": self.mode,
            "activation": self.activation,
            **({"bins_per_feature": self.encoding.bins_per_feature} if self.encoding else {}),
        }

    def get_layer(self) -> ops.Layer | None:
        if (linear := self.linear) is None:
            return None
        tanh, with_input = self.activation == "tanh", self.mode == "combined"
        ramps = None if (encoding := self.encoding) is None else encoding.get_ramps()
        return ops.Layer(linear.weight, linear.bias, tanh, with_input, ramps)

    @torch.no_grad()
    def initialize_perceptrons(
        self, x: Tensor, *, generator: torch.Generator | None = None
    ) -> None:
        """Draw random hyperplanes through the data, scaled to start in tanh's linear range."""
        if self.linear is None:
            return
        x = x[torch.randperm(len(x), generator=generator)[:10_000].to(x.device)]
        x = x if self.encoding is None else self.encoding(x)
        total_std = x.var(0, correction=0).sum().sqrt()
        weight = torch.randn(self.linear.weight.shape, generator=generator).to(x)
        weight *= 0.6 / total_std.where(total_std > 0, 1)
        sampled_rows = x[torch.arange(self.perceptrons, device=x.device) % len(x)]
        self.linear.weight.copy_(weight)
        self.linear.bias.copy_(-(weight * (sampled_rows + x.mean(0)) / 2).sum(1))

    def initialize(self, x: Tensor, y: Tensor, *, generator: torch.Generator | None = None) -> Self:
        """Initialize the bins and perceptrons from the data, then the centroids by k-means.

        This is optional: the module also trains from its random initialization. It activates all
        classes.

        Parameters
        ----------
        x : Tensor of shape (n_rows, in_features)
            The training rows.
        y : Tensor of shape (n_rows,)
            Their class indices. Every class must occur.
        generator : torch.Generator, optional
            A CPU random number generator. The default is torch's global generator.

        Returns
        -------
        Self
            This module, modified in place.

        Examples
        --------
        >>> import torch
        >>> from lvcnet import SLPLVC
        >>> y = torch.arange(100) % 2
        >>> x = torch.randn(100, 8) + 10 * y[:, None]
        >>> network = SLPLVC(8, 2).initialize(x, y)
        >>> torch.equal(network.predict(x), y)
        True
        """
        if self.encoding is not None:
            self.encoding.initialize(x)
        self.initialize_perceptrons(x, generator=generator)
        return super().initialize(x, y, generator=generator)
