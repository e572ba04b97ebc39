"""Temperature scaling, which selects the best epoch and calibrates the fitted model."""

import pytest
import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from lvcnet.uncertainty.calibration import Calibration, fit_inverse_temperature


def sample_labels(logits):
    return torch.multinomial(logits.softmax(1), 1)[:, 0]


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_inverse_temperature_minimizes_log_loss(scale):
    logits = 2 * torch.randn(5000, 4)
    y = sample_labels(logits)
    optimum = minimize_scalar(lambda factor: float(cross_entropy(factor * logits.double(), y)))
    result = fit_inverse_temperature(scale * logits, y, torch.ones(5000))
    assert result == pytest.approx((optimum.x / scale, optimum.fun), rel=0.02)


def test_inverse_temperature_is_recovered_from_hard_labels():
    logits = 2 * torch.randn(20_000, 4)
    y, weights = sample_labels(logits), torch.ones(20_000)
    assert fit_inverse_temperature(5 * logits, y, weights)[0] == pytest.approx(0.2, rel=0.05)


def test_inverse_temperature_is_recovered_from_soft_targets():
    logits = torch.randn(500, 4)
    targets, weights = (2.5 * logits).softmax(1), torch.ones(500)
    assert fit_inverse_temperature(logits, targets, weights)[0] == pytest.approx(2.5, rel=0.02)


@pytest.mark.parametrize(("n_rows", "low", "high"), [(30, 0.9, 1.15), (50_000, 1.9, 2.1)])
def test_shrinkage_toward_one_decreases_with_more_rows(n_rows, low, high):
    logits = torch.randn(n_rows, 3)
    y = sample_labels(2 * logits)
    calibration = Calibration.fit(logits, y, torch.ones(n_rows), shrink_to_one=True)
    assert low < calibration.inverse_temperature < high
