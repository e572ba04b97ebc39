"""Batched window training of planes. This is a reconstruction: see docs/piecewise-linear.md."""

import torch
from torch import Tensor

STEP_COUNT = 20
# Both are in units of the local rows' root-mean-square distance from their mean.
INITIAL_WINDOW = 0.5
LEARNING_RATE = 1.0
WINDOW_DECAY = 0.88  # the factor on the window at each step
# A margin up to this counts as an error, so that rounding does not determine a row's side.
MARGIN_TOLERANCE = 1e-6


@torch.inference_mode()
def run_window_training(x: Tensor, sides: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
    """Train each of `planes` (B, D + 1) on the rows of `x` (N, D) that `sides` (B, N) selects.

    A side is +1, -1, or 0 for a row outside that plane's local sets. Each step updates the plane to
    increase the margins of the rows within the window. Return all iterates (STEP_COUNT + 1, B,
    D + 1), with unit normals, and their local error rates (STEP_COUNT + 1, B) in float64.
    """
    membership = sides.abs()
    row_counts = membership.sum(1, keepdim=True)
    origin = x.mean(0)
    rows = torch.nn.functional.pad(x - origin, (0, 1), value=1.0)
    center = membership @ rows[:, :-1] / row_counts
    mean_square = membership @ rows[:, :-1].square().sum(1, keepdim=True) / row_counts
    scale = (mean_square - center.square().sum(1, keepdim=True)).clamp_min(1e-12).sqrt()

    # Each plane is trained in local coordinates, where a row is (x - center) / scale. Transforming
    # the planes and their updates avoids a standardized copy of the rows for each plane.
    factors = torch.cat([(1 / scale).expand_as(center), torch.ones_like(scale)], 1)
    shift = torch.nn.functional.pad(-center / scale, (0, 1))
    offset_mask = (torch.arange(rows.shape[1], device=x.device) == x.shape[1]).to(x.dtype)

    def to_global_planes(local_planes: Tensor) -> Tensor:
        offset_change = (local_planes * shift).sum(1, keepdim=True)
        return torch.addcmul(local_planes * factors, offset_change, offset_mask)

    def to_local_update(update: Tensor) -> Tensor:
        return torch.addcmul(update * factors, update[:, -1:], shift)

    normal = planes[:, :-1]
    offset = (planes[:, -1:] + (normal * (center + origin)).sum(1, keepdim=True)) / scale
    rows_transposed = rows.T
    local_planes, history, correct_counts = torch.cat([normal, offset], 1), [], []
    for step in range(STEP_COUNT + 1):
        norms = torch.linalg.vector_norm(local_planes[:, :-1], dim=1, keepdim=True)
        local_planes /= norms.clamp_min_(1e-12)
        history.append(to_global_planes(local_planes))
        margins = torch.mm(history[-1], rows_transposed).mul_(sides)
        if step < STEP_COUNT:
            window = INITIAL_WINDOW * WINDOW_DECAY**step
            # This computes `sides * (margins.abs() < window)` in one pass.
            active_sides = torch.ops.aten.hardtanh_backward.default(sides, margins, -window, window)
            update = to_local_update(torch.mm(active_sides, rows))
            local_planes = torch.addcdiv(local_planes, update, row_counts, value=LEARNING_RATE)
        correct_counts.append(margins.gt_(MARGIN_TOLERANCE).sum(1))

    iterates = torch.stack(history) * scale
    iterates[..., -1] -= iterates[..., :-1] @ origin
    totals = row_counts[:, 0].cpu().double()
    return iterates, (totals - torch.stack(correct_counts).cpu()) / totals


def train_planes(x: Tensor, sides: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each plane's first iterate of minimum local error (B, D + 1), and that error (B,)."""
    iterates, local_errors = run_window_training(x, sides, planes)
    min_errors, best_steps = local_errors.min(0)
    return iterates[best_steps, torch.arange(len(planes))], min_errors
