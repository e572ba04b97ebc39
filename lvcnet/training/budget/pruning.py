"""Gradual magnitude pruning to a byte budget, followed by quantization-aware training."""

from bisect import bisect_right
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lvcnet.training.budget.byte_budget import ByteBudget
from lvcnet.training.budget.student import StudentSize
from lvcnet.training.constraints import WeightConstraint
from lvcnet.training.mini_batch_learner import MiniBatchLearner

# As fractions of a training cycle. Fine-tuning is a second cycle, which only has the rounding.
_PRUNING_START, _PRUNING_END, _ROUNDING_START = 0.1, 0.65, 0.85
_SCHEDULE_EXPONENT = 1.5
# Typical sizes, which only rank the weights. Whether they fit is decided by `ByteBudget`.
_FEATURE_BYTES, _SPARSE_WEIGHT_BYTES = 9, 2
# Pruning skips a table that does not fit, if stopping there would leave more than this unused.
_MAX_UNUSED_BYTES = 64
_STATISTICS_ROWS = 5000


class BudgetConstraint(WeightConstraint):
    """Prunes `network` at the start of each epoch, and rounds it after the last steps."""

    has_schedule = True

    def __init__(
        self, budget: ByteBudget, size: StudentSize, learner: MiniBatchLearner[Any]
    ) -> None:
        self.budget, self.size, self.student = budget, size, budget.student
        self.network, x = learner.network, learner.task.training.x
        self.shrinkage = self.student.shrinkage * learner.peak_learning_rate
        sample = x[:: len(x) // _STATISTICS_ROWS + 1]
        self.variances, self.means = torch.var_mean(sample, 0, correction=0)
        steps = budget.features.steps
        self.level_steps = torch.tensor(np.where(steps == 0, 1e-9, steps))
        self.mask = torch.ones(())
        self.shrinks, self.rounds = False, False
        self.residuals: dict[Tensor, Tensor] = {}

    @torch.no_grad()
    def begin_epoch(self, progress: float, *, is_fine_tuning: bool) -> None:
        weights = self.student.get_weights(self.network)
        mask = (weights != 0).cpu().numpy()
        if not is_fine_tuning and progress > _PRUNING_START:
            remaining = max(_PRUNING_END - progress, 0) / (_PRUNING_END - _PRUNING_START)
            mask = self._select_weights(weights, remaining)
        self.mask, self.level_steps = weights.new_tensor(mask), self.level_steps.to(weights)
        self.student.add_to_biases(self.network, weights * (1 - self.mask) @ self.means.to(weights))
        self.shrinks = bool(self.shrinkage) and self.count_bytes() > self.budget.max_bytes
        self.rounds = progress > _ROUNDING_START
        rounded = self.student.round_parameters(self.network, self.level_steps)
        self.residuals = {parameter: torch.zeros_like(parameter) for parameter in rounded}

    @torch.no_grad()
    def project_weights(self) -> None:
        """Rounding is a straight-through estimator, whose unrounded weights have the residuals."""
        student, network, factors = self.student, self.network, self.mask
        if self.shrinks:
            norms = student.get_weights(network).square().sum(0).sqrt_()
            factors = factors * (1 - self.shrinkage / norms).clamp_min_(0.5)
        if self.rounds:
            for parameter, residual in self.residuals.items():
                parameter.add_(residual)
        student.scale_weights(network, factors)
        if self.rounds:
            for parameter, rounded in student.round_parameters(network, self.level_steps).items():
                torch.sub(parameter, rounded, out=self.residuals[parameter])
                parameter.copy_(rounded)

    def count_bytes(self) -> int:
        return self.budget.count_bytes(self.size, self.mask.bool().cpu().numpy())

    def _select_weights(self, weights: Tensor, remaining: float) -> np.ndarray:
        """Return the mask to keep. It fits the budget once `remaining` has fallen from 1 to 0."""
        budget, size = self.budget, self.size
        importances = self.student.get_unit_importances(self.network)
        saliencies = ((weights.square() * importances).cpu() * self.variances).double().numpy()
        feature_bytes = _FEATURE_BYTES + budget.features.count_table_entries()
        order = rank_weights(saliencies, feature_bytes, is_dense=size.is_dense)
        order = order[budget.find_affordable_features(size)[order % weights.shape[1]]]
        is_unpruned = (weights != 0).cpu().numpy().ravel()[order]
        order = order[is_unpruned] if is_unpruned.any() else order[:1]

        def build_mask(count: int) -> np.ndarray:
            mask = np.zeros(saliencies.shape, bool)
            mask.flat[order[:count]] = True
            return mask

        def count_bytes(count: int) -> int:
            return budget.count_bytes(size, build_mask(count))

        while True:
            count = bisect_right(range(1, len(order) + 1), budget.max_bytes, key=count_bytes)
            if count == len(order) or budget.max_bytes - count_bytes(count) <= _MAX_UNUSED_BYTES:
                break
            features = order % weights.shape[1]
            if feature_bytes[features[count]] == _FEATURE_BYTES:
                break
            order = order[features != features[count]]
        return build_mask(int(count * (saliencies.size / count) ** remaining**_SCHEDULE_EXPONENT))


def add_budget_constraint(
    learner: MiniBatchLearner[Any], budget: ByteBudget, size: StudentSize
) -> BudgetConstraint:
    """It is applied first, so that rounding cannot undo a monotonic constraint."""
    learner.constraints.insert(0, constraint := BudgetConstraint(budget, size, learner))
    return constraint


def rank_weights(
    saliencies: np.ndarray, feature_bytes: np.ndarray, *, is_dense: bool
) -> np.ndarray:
    """Return the flat indices of the (units, features) weights, by descending saliency per byte.

    A feature's first weights also pay for its `feature_bytes`, so no weight ranks above the best
    ratio that any subset of its feature's weights has.
    """
    if is_dense:
        ratios = saliencies.sum(0) / (len(saliencies) + feature_bytes)
        priorities = np.broadcast_to(ratios, saliencies.shape)
    else:
        totals = -np.sort(-saliencies, 0).cumsum(0)
        sizes = _SPARSE_WEIGHT_BYTES * np.arange(1, len(totals) + 1)[:, None] + feature_bytes
        priorities = np.minimum(saliencies / _SPARSE_WEIGHT_BYTES, (totals / sizes).max(0))
    return np.lexsort([-saliencies.ravel(), -priorities.ravel()])
