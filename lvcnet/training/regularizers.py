"""Input noise and dropout masks for the tuned recipes, sampled in advance."""

import torch
from torch import Tensor

from lvcnet import ops

# With ramps, a batch repeats this many noise vectors, so that their cost does not follow the bins.
RAMP_NOISE_PERIOD = 16
NOISE_BANK_ROWS = 4096
# The `noise` setting refers to this many rows. More rows need less noise.
_REFERENCE_ROWS = 4000


def sample_noise_bank(
    x: Tensor, y: Tensor, strength: float, generator: torch.Generator, ramps: ops.Ramps | None
) -> Tensor:
    """Sample noise vectors with the within-class covariance of `x`, or of `ramps(x)`.

    Isotropic noise would mask a low-variance direction that separates the classes. Noise that is
    added before the ramps would blur their thresholds.
    """
    scale = strength * min((_REFERENCE_ROWS / len(x)) ** 0.4, 3.0)
    sample = torch.randperm(len(x), generator=generator)[:20_000]
    x, y = x[sample] if ramps is None else ramps(x[sample]), y[sample]
    counts = torch.bincount(y).clamp_min(1)[:, None]
    residuals = x - (x.new_zeros(len(counts), x.shape[1]).index_add_(0, y, x) / counts)[y]
    # Sums of a few residuals have their covariance, and are approximately Gaussian.
    noise = 0.12 * torch.randn(NOISE_BANK_ROWS, x.shape[1], generator=generator, dtype=x.dtype)
    for sign in (1, -1) * 4:
        indices = torch.randint(len(x), (NOISE_BANK_ROWS,), generator=generator)
        noise.add_(residuals.index_select(0, indices), alpha=sign / 8**0.5)
    return scale * noise


def sample_dropout_masks(
    labels: Tensor, rate: float, step_count: int, min_kept: int, generator: torch.Generator
) -> Tensor:
    """Return (step_count, len(labels)) masks that keep `min_kept` or more, and one per class."""
    labels = labels.cpu()
    draws = torch.rand(step_count, len(labels), generator=generator)
    class_max = draws.new_zeros(step_count, int(labels.max()) + 1)
    class_max.scatter_reduce_(1, labels.expand_as(draws), draws, "amax")
    keep = (draws >= rate) | (draws == class_max[:, labels])
    return keep | (keep.sum(1, keepdim=True) < min_kept)
