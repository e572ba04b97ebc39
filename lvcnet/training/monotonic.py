"""Monotonic constraints: their validation, and the projection that makes SLP-LVC satisfy them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lvcnet.datasets.dataset import Dataset
from lvcnet.errors import InputError, check_parameter
from lvcnet.nn import LVC, SLPLVC
from lvcnet.parsing.schema import MonotonicConstraints
from lvcnet.parsing.table import find_column
from lvcnet.training.constraints import WeightConstraint

# Replaces a weight of the wrong sign. Under `max_bytes`, 0 would mark the weight as pruned.
_MIN_WEIGHT = 1e-12


def apply_monotonic_constraints(data: Dataset, option: Any, positive: int | None) -> Dataset:
    """Return `data` with the constraints of the `monotonic_cst` setting in its schema."""
    inputs = data.schema.inputs
    if option is not None and not isinstance(option, Mapping):
        rule = f"a dict, or a list with an entry for each of the {len(inputs)} columns"
        check_parameter(len(option) == len(inputs), "monotonic_cst", rule, option)
        option = dict(zip(inputs, option, strict=True))
    directions = {
        find_column(key, inputs, "monotonic_cst"): int(direction)
        for key, direction in (option or {}).items()
    }
    if len(directions) < len(option or {}):
        raise InputError(f"monotonic_cst names a column twice: {option!r}")
    if not (directions := {name: sign for name, sign in directions.items() if sign}):
        return data
    if len(data.classes) != 2:
        raise InputError(
            f"monotonic_cst requires exactly 2 classes, got {len(data.classes)}: with more, one "
            "direction does not determine how each probability changes"
        )
    for column in data.columns:
        if column.kind == "category" and column.name in directions:
            raise InputError(
                f"monotonic_cst: column {column.name!r} is categorical, so its values have no "
                "order. Convert it to numbers, or remove its constraint"
            )
    constraints = MonotonicConstraints(1 if positive is None else positive, directions)
    return replace(data, schema=replace(data.schema, constraints=constraints))


class MonotonicProjection(WeightConstraint):
    """Makes the probability of class 1 monotonic in each feature with a nonzero direction.

    Such a feature has weights of its sign into the first half of the perceptrons, and zero into
    the others. In that half, the centroids of class 1 are at least 1 and those of class 0 at most
    -1. Since tanh is within [-1, 1], a step in the feature's direction then shortens the distance
    to every centroid of class 1, and lengthens that to every centroid of class 0.
    """

    def __init__(
        self, network: LVC, directions: Tensor, parameters: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """`parameters` are the weights and centroids, if they are a stack of several networks'."""
        assert isinstance(network, SLPLVC)
        self.weight, self.centroids = parameters or (
            network.get_parameter("linear.weight"),
            network.centroids,
        )
        if network.encoding is not None:
            directions = torch.cat([directions, directions[network.encoding.sources.cpu()]])
        is_monotonic = torch.arange(network.perceptrons) < network.perceptrons / 2
        self.signs = directions * is_monotonic[:, None]
        self.weight_mask = ((directions == 0) | is_monotonic[:, None]).float()
        is_positive = network.labels.cpu()[:, None] == 1
        self.lower = torch.where(is_positive & is_monotonic, 1, -torch.inf)
        self.upper = torch.where(~is_positive & is_monotonic, -1, torch.inf)
        self.begin_epoch(0.0, is_fine_tuning=False)

    def begin_epoch(self, progress: float, *, is_fine_tuning: bool) -> None:
        self.signs, self.weight_mask, self.lower, self.upper = (
            tensor.to(self.weight)
            for tensor in (self.signs, self.weight_mask, self.lower, self.upper)
        )
        self.min_weights = _MIN_WEIGHT * self.signs

    @torch.no_grad()
    def project_weights(self) -> None:
        weight = self.weight.mul_(self.weight_mask)
        torch.where(weight * self.signs < 0, self.min_weights, weight, out=weight)
        self.centroids.clamp_(self.lower, self.upper)
