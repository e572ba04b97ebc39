"""The two baseline networks that the paper compares SLP-LVC with.

Both regress on targets of +1 and -1, with one output for two classes, as in the paper, and
otherwise one output for each class.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lvcnet.errors import check_integer, check_parameter
from lvcnet.nn.network import Network
from lvcnet.nn.slp_lvc import Activation
from lvcnet.ops.head_spec import Array, ExpertsHead, MLPHead, as_array, is_cpu_float32

INITIAL_WEIGHT_BOUND = 0.1


def _get_weight_and_bias(layer: nn.Linear) -> tuple[Array, Array]:
    return as_array(layer.weight), as_array(layer.bias)


class _Baseline(Network):
    def __init__(self, in_features: int, n_classes: int, perceptrons: int) -> None:
        super().__init__(in_features, n_classes)
        check_integer("perceptrons", perceptrons)
        self.perceptrons = int(perceptrons)
        self.n_outputs = 1 if n_classes == 2 else n_classes

    def reset_parameters(self) -> None:
        """Draw all weights and biases uniformly from [-0.1, 0.1]."""
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -INITIAL_WEIGHT_BOUND, INITIAL_WEIGHT_BOUND)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"perceptrons": self.perceptrons}

    def compute_outputs(self, x: Tensor) -> Tensor:
        """Return the estimates of the targets, with shape (batch, n_outputs)."""
        raise NotImplementedError

    def encode_targets(self, y: Tensor) -> Tensor:
        """Return (batch, n_outputs) targets: +1 for the row's class, and -1 for the others."""
        classes = torch.arange(self.n_classes - self.n_outputs, self.n_classes, device=y.device)
        return torch.where(y[:, None] == classes, 1, -1)

    def forward(self, x: Tensor) -> Tensor:
        """Compute the logits.

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.

        Returns
        -------
        Tensor of shape (batch, n_classes)
            The logits. For two classes they are ``(-o, o)``, where ``o`` is the single output.
        """
        outputs = self.compute_outputs(x)
        return torch.cat([-outputs, outputs], 1) if self.n_outputs == 1 else outputs


class MLP(_Baseline):
    """A multilayer perceptron with one hidden layer, and tanh after both layers.

    It maps inputs of shape ``(batch, in_features)`` to logits of shape ``(batch, n_classes)``.
    It is a baseline in the SLP-LVC paper, trained on targets of +1 and -1. For two classes it has
    a single output ``o`` and the logits ``(-o, o)``. Otherwise it has one output for each class.

    Parameters
    ----------
    in_features : int
        The number of input features.
    n_classes : int
        The number of classes, at least 2.
    perceptrons : int, default=4
        The width of the hidden layer.
    device : torch.device or str, optional
        The device of the parameters.
    dtype : torch.dtype, optional
        The floating-point type of the parameters.

    Attributes
    ----------
    hidden : torch.nn.Linear
        The hidden layer.
    output : torch.nn.Linear
        The output layer.

    Examples
    --------
    >>> import torch
    >>> from lvcnet import MLP
    >>> network = MLP(8, 3, perceptrons=4)
    >>> network(torch.randn(5, 8)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        perceptrons: int = 4,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, n_classes, perceptrons)
        self.hidden = nn.Linear(in_features, perceptrons, device=device, dtype=dtype)
        self.output = nn.Linear(perceptrons, self.n_outputs, device=device, dtype=dtype)
        self.reset_parameters()

    def get_head_spec(self) -> MLPHead | None:
        if not is_cpu_float32(self.hidden.weight):
            return None
        return MLPHead(*_get_weight_and_bias(self.hidden), *_get_weight_and_bias(self.output))

    def compute_outputs(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).tanh()).tanh()

    def compute_loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute half the squared error between the outputs and targets of +1 and -1.

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.
        y : Tensor of shape (batch,)
            The true class indices.

        Returns
        -------
        Tensor of shape (batch,)
            The loss of each row.
        """
        return (self.encode_targets(y) - self.compute_outputs(x)).square().sum(1) / 2


class ModularNetwork(_Baseline):
    """The mixture of experts of Jacobs et al.: single-layer experts with a linear softmax gate.

    It maps inputs of shape ``(batch, in_features)`` to logits of shape ``(batch, n_classes)``.
    It is a baseline in the SLP-LVC paper, trained on targets of +1 and -1. For two classes it has
    a single output ``o`` and the logits ``(-o, o)``. Otherwise it has one output for each class.

    Parameters
    ----------
    in_features : int
        The number of input features.
    n_classes : int
        The number of classes, at least 2.
    perceptrons : int, default=4
        The number of experts.
    activation : {"tanh", "linear"}, default="tanh"
        The activation function of the experts.
    device : torch.device or str, optional
        The device of the parameters.
    dtype : torch.dtype, optional
        The floating-point type of the parameters.

    Attributes
    ----------
    experts : torch.nn.Linear
        The weights and biases of all experts, stacked along the output dimension.
    gate : torch.nn.Linear
        The gating layer, with one logit for each expert.

    Examples
    --------
    >>> import torch
    >>> from lvcnet import ModularNetwork
    >>> network = ModularNetwork(8, 2, perceptrons=4)
    >>> network(torch.randn(5, 8)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        perceptrons: int = 4,
        *,
        activation: Activation = "tanh",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, n_classes, perceptrons)
        is_valid_activation = activation in ("tanh", "linear")
        check_parameter(is_valid_activation, "activation", "tanh or linear", activation)
        self.activation = activation
        n_expert_outputs = perceptrons * self.n_outputs
        self.experts = nn.Linear(in_features, n_expert_outputs, device=device, dtype=dtype)
        self.gate = nn.Linear(in_features, perceptrons, device=device, dtype=dtype)
        self.reset_parameters()

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": self.activation}

    def get_head_spec(self) -> ExpertsHead | None:
        if not is_cpu_float32(self.gate.weight):
            return None
        experts, gate = _get_weight_and_bias(self.experts), _get_weight_and_bias(self.gate)
        return ExpertsHead(*experts, self.activation == "tanh", *gate)

    def _compute_expert_outputs(self, x: Tensor) -> Tensor:
        outputs = self.experts(x).unflatten(1, (self.perceptrons, self.n_outputs))
        return outputs.tanh() if self.activation == "tanh" else outputs

    def compute_outputs(self, x: Tensor) -> Tensor:
        return (self.gate(x).softmax(1)[..., None] * self._compute_expert_outputs(x)).sum(1)

    def compute_loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute the negative log-likelihood of the mixture, equation (8) of the paper.

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.
        y : Tensor of shape (batch,)
            The true class indices.

        Returns
        -------
        Tensor of shape (batch,)
            The loss of each row.
        """
        residuals = self.encode_targets(y)[:, None] - self._compute_expert_outputs(x)
        squared_errors = residuals.square().sum(2)
        return -(self.gate(x).log_softmax(1) - squared_errors / 2).logsumexp(1)
