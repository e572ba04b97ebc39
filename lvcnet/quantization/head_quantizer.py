"""The conversion of a `HeadSpec` to an `IntegerHead`, and the rounding that training simulates."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lvcnet.errors import InputError
from lvcnet.ops.head_spec import CentroidHead, HeadSpec, RegionHead, RuleHead
from lvcnet.quantization.features import IntegerFeatures
from lvcnet.quantization.head import (
    LOG_FRACTION_BITS,
    MAX_LINEAR_PENALTY,
    OUTPUT_SHIFT,
    IntegerHead,
)

type QuantizableHead = CentroidHead | RegionHead | RuleHead

INT8_LIMIT = 127
UNIT_ALIGNMENT = 4  # the C export processes this many units in one iteration
_MAX_BIAS, _MULTIPLIER_BITS = 2**29, 8
_MAX_PLANE_OUTPUT = 2**18  # for the sum over all hyperplanes
_TANH_RANGE = 3.0  # tanh(3) rounds to 126 / 127
_MIN_TANH_TABLE_SIZE, _MAX_TANH_TABLE_SIZE = 64, 256
_RULE_LOGIT_STEP = 2.0**-10


def validate_head(head: HeadSpec | None) -> QuantizableHead:
    if not isinstance(head, CentroidHead | RegionHead | RuleHead):
        raise InputError(
            "C export supports only LVC and piecewise linear models, got a model with head "
            f"{type(head).__name__}. Export it to .onnx instead"
        )
    return head


def get_layer_parameters(head: QuantizableHead, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 weights and biases. Centroids that read a feature get a unit for it."""
    weights, biases = head.weight.astype(float), head.bias.astype(float)
    if isinstance(head, CentroidHead) and head.centroids.shape[1] > len(biases):
        identity = np.eye(n_features, n_features + len(head.ramp_sources))
        return np.vstack([weights, identity]), np.pad(biases, (0, n_features))
    return weights, biases


def compute_weight_steps(weights: Tensor) -> Tensor:
    """Return the (units, 1) values of one int8 step, for `weights` that multiply feature levels."""
    return weights.abs().amax(1, keepdim=True).clamp_min(1e-30) / INT8_LIMIT


def compute_centroid_step(centroids: Tensor, *, has_tanh: bool) -> Tensor:
    """Return the value of one int8 step, which centroids and activations have in common."""
    return centroids.abs().max().clamp_min(1.0 if has_tanh else 1e-30) / INT8_LIMIT


def count_padded_units(unit_count: int) -> int:
    return max(unit_count + -unit_count % UNIT_ALIGNMENT, UNIT_ALIGNMENT)


def get_tanh_table_size(tanh_count: int, *, has_budget: bool) -> int:
    """Within a budget, a smaller model gets a coarser table, to leave bytes for its weights."""
    min_size = _MIN_TANH_TABLE_SIZE if has_budget else _MAX_TANH_TABLE_SIZE
    return int(np.clip(4 * tanh_count, min_size, _MAX_TANH_TABLE_SIZE)) if tanh_count else 0


class _RoundedLayer(NamedTuple):
    """A layer on feature levels. Unit i outputs `steps[i] * (weights[i] @ levels + biases[i])`."""

    weights: np.ndarray  # integers
    biases: np.ndarray
    steps: np.ndarray
    sum_bounds: np.ndarray  # the largest magnitude of the parenthesized sum, for any input

    @classmethod
    def from_parameters(
        cls, weights: np.ndarray, biases: np.ndarray, features: IntegerFeatures
    ) -> Self:
        level_weights, biases = weights * features.steps, biases + weights @ features.offsets
        steps = compute_weight_steps(torch.from_numpy(level_weights)).numpy()[:, 0]
        # A unit that is nearly constant needs a step at which its bias fits.
        steps = np.maximum(steps, 2 * np.abs(biases) / _MAX_BIAS)
        rounded = np.rint(level_weights / steps[:, None])
        biases = biases / steps
        return cls(rounded, biases, steps, np.abs(rounded) @ features.max_levels + np.abs(biases))

    def split_gains(self, output_steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shifts and multipliers to `output_steps`, whose products stay below 2^31."""
        factors = self.steps / output_steps * 2**OUTPUT_SHIFT
        shifts = _MULTIPLIER_BITS - np.frexp(factors.clip(2.0**-16))[1]
        min_shifts = np.frexp(self.sum_bounds)[1] + _MULTIPLIER_BITS - 30
        shifts = np.maximum(shifts, min_shifts).clip(0)
        multipliers = np.rint(np.ldexp(factors, shifts)).clip(max=2**_MULTIPLIER_BITS - 1)
        return shifts.astype(np.int64), multipliers.astype(np.int64)

    def compute_min_output_steps(self, sum_bounds: np.ndarray) -> np.ndarray:
        """Return the finest steps that the multipliers reach, for outputs within `sum_bounds`."""
        max_gain = 2.0 ** (_MULTIPLIER_BITS - OUTPUT_SHIFT - 1)
        return np.maximum(self.steps / max_gain, sum_bounds / _MAX_PLANE_OUTPUT)


def quantize_head(
    head: QuantizableHead,
    weights: np.ndarray,
    biases: np.ndarray,
    features: IntegerFeatures,
    n_classes: int,
    *,
    has_budget: bool,
) -> IntegerHead:
    """Quantize `head`, whose layer has `biases` and the `weights` of `features`, in their order."""
    has_centroids = isinstance(head, CentroidHead)
    prototypes = head.centroids if isinstance(head, CentroidHead) else head.codes
    tanh_count = len(head.bias) if isinstance(head, CentroidHead) and head.tanh else 0
    unit_count = count_padded_units(len(biases))
    padding = 0, unit_count - len(biases)
    prototypes = np.pad(prototypes.astype(float), ((0, 0), padding))
    layer = _RoundedLayer.from_parameters(
        np.pad(weights, (padding, (0, 0))), np.pad(biases, padding), features
    )
    limit = (2**31 - 2) // unit_count
    if has_centroids:
        step = float(compute_centroid_step(torch.from_numpy(prototypes), has_tanh=tanh_count > 0))
        prototypes, limit = np.rint(prototypes / step), math.isqrt(limit) - INT8_LIMIT
    else:  # a power of two, so that the logits are exact
        total_bound = layer.sum_bounds @ layer.steps
        step = 2.0 ** math.ceil(math.log2(layer.compute_min_output_steps(total_bound).max()))
    table_size = get_tanh_table_size(tanh_count, has_budget=has_budget)
    is_tanh = np.arange(unit_count) < tanh_count
    table_step = _TANH_RANGE / max(table_size, 1)
    output_steps = np.where(is_tanh, table_step, step)
    if isinstance(head, RuleHead):  # only the signs matter, so units need no common step
        output_steps = layer.compute_min_output_steps(layer.sum_bounds * layer.steps)
    shifts, multipliers = layer.split_gains(output_steps)
    # Both shifts round down. The tanh table compensates for the second with its midpoints.
    rounding = 2.0**shifts / 2 + ~is_tanh * (output_steps / layer.steps / 2).clip(max=2.0**20)
    tanh_table = np.tanh((np.arange(table_size) + 0.5) * table_step) / step
    # Coordinates that vary most come first, so that the C export abandons a centroid early.
    order = np.lexsort([-prototypes.std(0) * has_centroids, ~is_tanh])
    unlabeled = IntegerHead(
        kind="centroid",
        weights=layer.weights[order].astype(np.int64),
        biases=np.rint(layer.biases + rounding)[order].astype(np.int64),
        shifts=shifts[order],
        multipliers=multipliers[order],
        tanh_count=tanh_count,
        tanh_table=np.rint(tanh_table).astype(np.int64),
        limit=limit,
        prototypes=prototypes[:, order].astype(np.int64),
        class_sizes=np.zeros(n_classes, np.int64),
        vote_bonuses=np.zeros(2, np.int64),
        rule_penalties=np.zeros((0, n_classes), np.int64),
        logit_step=step,
        penalty_offset=0,
    )
    return _add_class_outputs(unlabeled, head)


def _add_class_outputs(layer: IntegerHead, head: QuantizableHead) -> IntegerHead:
    """Complete `layer`, whose `logit_step` is the step of its activations, for `head`."""
    if isinstance(head, RuleHead):
        gaps = (head.logits.max(1, keepdims=True) - head.logits) / _RULE_LOGIT_STEP
        penalties = np.ceil(gaps).clip(max=MAX_LINEAR_PENALTY).astype(np.int64)
        return replace(layer, kind="rule", rule_penalties=penalties, logit_step=_RULE_LOGIT_STEP)
    layer = replace(
        layer,
        prototypes=layer.prototypes[head.labels.argsort(stable=True)],
        class_sizes=np.bincount(head.labels, minlength=len(layer.class_sizes)),
    )
    if isinstance(head, RegionHead):
        return replace(layer, kind="region")
    vote_logs = np.log2(np.arange(head.k + 1).clip(1)) * 2**LOG_FRACTION_BITS
    return replace(
        layer,
        vote_bonuses=np.rint(2 / head.centroids.shape[1] * vote_logs).astype(np.int64),
        logit_step=head.scale * math.log(2) / 2**LOG_FRACTION_BITS,
        penalty_offset=round(-2 * math.log2(layer.logit_step) * 2**LOG_FRACTION_BITS),
    )
