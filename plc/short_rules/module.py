"""Short rules as a torch module."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lvcnet.ops.head_spec import RuleHead, as_array, is_cpu_float32
from plc.module import PiecewiseLinear


class Rules(PiecewiseLinear):
    """Regions that partition the feature space, each with a class distribution.

    A region's code is 0 for a plane that does not bound it. Every row matches exactly one region.
    """

    logits: Tensor  # (regions, classes)
    training_rows: Tensor  # (regions,) the number of training rows
    held_out_rows: Tensor  # (regions, classes) the number of validation rows

    def __init__(self, in_features: int, n_classes: int, n_rules: int = 1) -> None:
        super().__init__(in_features, n_classes, n_rules - 1)
        self.codes = torch.zeros(n_rules, n_rules - 1, dtype=torch.int8)
        self.labels = torch.zeros(n_rules, dtype=torch.long)
        self.occupied = torch.zeros(0, dtype=torch.long)
        self.register_buffer("logits", torch.zeros(n_rules, n_classes))
        self.register_buffer("training_rows", torch.zeros(n_rules, dtype=torch.long))
        self.register_buffer("held_out_rows", torch.zeros(n_rules, n_classes, dtype=torch.long))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"n_rules": len(self.codes)}

    def get_head_spec(self) -> RuleHead | None:
        if not is_cpu_float32(self.planes):
            return None
        return RuleHead(*self._get_head_arrays(), as_array(self.logits))

    def forward(self, x: Tensor) -> Tensor:
        return self.logits[self.find_nearest_region(x)]

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        return self.labels[self.find_nearest_region(x)]

    def find_nearest_region(self, x: Tensor, classes: Tensor | None = None) -> Tensor:
        """Return the (batch,) index of the rule that each row matches. `classes` is ignored."""
        distance_blocks = (self.compute_signed_distances(block) for block in self._split_blocks(x))
        return torch.cat([find_matching_rules(block, self.codes) for block in distance_blocks])

    def compute_nearest_distance(self, logits: Tensor) -> Tensor:
        return logits.new_zeros(len(logits))

    def get_used_feature_mask(self) -> Tensor:
        return (self.planes[:, :-1] != 0).any(0)

    def compute_margin(
        self, x: Tensor, classes: Tensor, decide_classes: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the summed distance to the nearest rule of another class, and the prediction."""
        distances, codes = self.compute_signed_distances(x), self.codes.to(x.dtype)
        rule_distances = (distances.abs() @ codes.abs().T - distances @ codes.T) / 2
        rule_classes = decide_classes(self.logits)
        margins = rule_distances.masked_fill(rule_classes == classes[:, None], math.inf).amin(1)
        return margins, rule_classes[find_matching_rules(distances, codes)]


def find_matching_rules(distances: Tensor, codes: Tensor) -> Tensor:
    """Return the (rows,) index of the rule with no violated condition, from signed `distances`."""
    sides, codes = (distances > 0).to(distances.dtype) * 2 - 1, codes.to(distances.dtype)
    return (sides @ codes.T - codes.abs().sum(1)).argmax(1)
