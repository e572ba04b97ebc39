"""Temperature scaling, which converts logits to calibrated probabilities."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import torch
from torch import Tensor

_MIN_INVERSE_TEMPERATURE, _MAX_INVERSE_TEMPERATURE = 1e-3, 1e4
# The prior standard deviation of a distilled model's log inverse temperature. The prior mean is 0.
_PRIOR_STD = 0.07


def _find_root(function: Callable[[float], float], initial: float, max_steps: int = 9) -> float:
    """Return the inverse temperature at which the increasing `function` is zero, to within 1%.

    The bracket grows from `initial` by a factor of 4 per step. If it contains no root after
    `max_steps`, return the endpoint that is nearest to the root.
    """
    from scipy.optimize import brentq

    evaluate_at_log = cache(lambda log_value: function(math.exp(log_value)))
    low = high = math.log(min(max(initial, _MIN_INVERSE_TEMPERATURE), _MAX_INVERSE_TEMPERATURE))
    for _ in range(max_steps):
        if evaluate_at_log(high) < 0 and high < math.log(_MAX_INVERSE_TEMPERATURE):
            low, high = high, high + math.log(4)
        elif evaluate_at_log(low) > 0 and low > math.log(_MIN_INVERSE_TEMPERATURE):
            low, high = low - math.log(4), low
    if evaluate_at_log(low) < 0 < evaluate_at_log(high):
        return math.exp(brentq(evaluate_at_log, low, high, xtol=0.01))
    return math.exp(high if evaluate_at_log(high) <= 0 else low)


def fit_inverse_temperature(logits: Tensor, y: Tensor, weights: Tensor) -> tuple[float, float]:
    """Return the inverse temperature that minimizes the weighted log loss, and that loss.

    `y` contains class indices or class probabilities. As in Platt's method, labels are smoothed by
    one additional error, so that a small sample without errors does not yield a confidence of 1.
    """
    logits, weights = logits.double(), weights.double() / weights.sum()
    logits = logits - logits.amax(1, keepdim=True)
    smoothing = 1 / (len(y) + 2)
    if y.ndim == 2:
        target_logits = runner_up_logits = (logits * y).sum(1)
        margins = logits.amin(1)
    else:
        target_logits = logits.gather(1, y[:, None])[:, 0]
        runner_up_logits = logits.scatter(1, y[:, None], -torch.inf).amax(1)
        margins = target_logits - runner_up_logits
    smoothed_logits = (1 - smoothing) * target_logits + smoothing * runner_up_logits
    mean_target_logit = float(weights @ smoothed_logits)

    def compute_loss_derivative(inverse_temperature: float) -> float:
        probabilities = (inverse_temperature * logits).clamp_min_(-200).softmax(1)
        return float(weights @ probabilities.mul_(logits).sum(1)) - mean_target_logit

    # The loss is convex in the inverse temperature, so its derivative is increasing.
    initial = 1 / max(float(weights @ margins.abs()), 1e-6)
    inverse_temperature = _find_root(compute_loss_derivative, initial)
    mean_log_normalizer = float(weights @ (inverse_temperature * logits).logsumexp(1))
    return inverse_temperature, mean_log_normalizer - inverse_temperature * mean_target_logit


def _compute_shrinkage_factor(logits: Tensor, weights: Tensor) -> float:
    """Return the weight in [0, 1] of the fitted log inverse temperature against its prior.

    The weight is the Fisher information of the rows divided by the posterior precision.
    """
    log_probs = logits.log_softmax(1).clamp_min(-200)
    second_moments = (log_probs.exp() * log_probs.square()).sum(1)
    variances = second_moments - (log_probs.exp() * log_probs).sum(1).square()
    information = float(weights @ variances * weights.sum() / weights.square().sum())
    return information / (information + _PRIOR_STD**-2)


@dataclass(frozen=True)
class Calibration:
    """Computes probabilities as `softmax(inverse_temperature * logits)`."""

    inverse_temperature: float

    @classmethod
    def fit(
        cls, logits: Tensor, y: Tensor, weights: Tensor, *, shrink_to_one: bool = False
    ) -> Self:
        """Fit on the `logits` of held-out rows.

        Set `shrink_to_one` if the model was trained to produce calibrated logits. The inverse
        temperature then deviates from 1 only as far as the evidence in the rows supports.
        """
        inverse_temperature = fit_inverse_temperature(logits, y, weights)[0]
        if shrink_to_one:
            scaled_logits = inverse_temperature * logits.double()
            inverse_temperature **= _compute_shrinkage_factor(scaled_logits, weights.double())
        return cls(inverse_temperature)

    def match_mean_confidence(self, logits_before: Tensor, logits_after: Tensor) -> Self:
        """Return the calibration that preserves the mean confidence after further training.

        `logits_before` and `logits_after` are the model's logits on the same rows.
        """

        def compute_mean_confidence(logits: Tensor, inverse_temperature: float) -> float:
            return float((logits.double() * inverse_temperature).softmax(1).amax(1).mean())

        target_confidence = compute_mean_confidence(logits_before, self.inverse_temperature)

        def compute_residual(inverse_temperature: float) -> float:
            return compute_mean_confidence(logits_after, inverse_temperature) - target_confidence

        root = _find_root(compute_residual, self.inverse_temperature, max_steps=1)
        return replace(self, inverse_temperature=root)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Return (rows, classes) float64 probabilities. MPS lacks float64, so it uses the CPU."""
        logits = logits.cpu() if logits.is_mps else logits
        return (logits.double() * self.inverse_temperature).softmax(1)
