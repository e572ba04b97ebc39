"""The int8 C export, which takes fixed-point inputs and uses only integer arithmetic."""

from typing import NamedTuple, Self

import numpy as np

from lvcnet.export.c.input_macros import describe_inputs
from lvcnet.export.c.rendering import CFiles, render_templates
from lvcnet.export.int8_spec import Int8Spec
from lvcnet.quantization.decision import ONE
from lvcnet.quantization.features import PHASE_BITS, IntegerFeatures
from lvcnet.quantization.flash import SUM_BYTES, HeadShape, narrow_array, pack_features
from lvcnet.quantization.head import (
    LOG_FRACTION_BITS,
    MAX_LINEAR_PENALTY,
    OUTPUT_SHIFT,
    UNREACHABLE_DISTANCE,
    IntegerHead,
)
from lvcnet.quantization.head_quantizer import UNIT_ALIGNMENT

_ZERO_POINT = 128  # added to an int8 value to store it as uint8
_UNIT_TYPE = np.dtype([("bias", "i4"), ("shift", "u1"), ("multiplier", "u1")])


class AccumulatorBounds(NamedTuple):
    """The largest magnitudes of the intermediate values, over all possible inputs."""

    total_level: int
    sum: int  # of a unit, at any point of the dense or the sparse loop
    product: int  # of a shifted sum and its multiplier
    distance: int

    @classmethod
    def from_model(cls, features: IntegerFeatures, head: IntegerHead) -> Self:
        """Derive the bounds by interval arithmetic. Raise OverflowError if one is too large."""
        total_level = int(features.max_levels.sum())
        sums = np.abs(head.weights) @ features.max_levels + np.abs(head.biases)
        products = ((sums >> head.shifts) + 1) * head.multipliers
        activations = np.minimum((products >> OUTPUT_SHIFT) + 1, head.limit)
        activations[: head.tanh_count] = head.tanh_table.max(initial=0)
        if head.kind == "centroid":
            activations = np.square(activations + np.abs(head.prototypes).max(0))
        max_sum = int(sums.max()) + _ZERO_POINT * total_level
        bounds = cls(total_level, max_sum, int(products.max()), int(activations.sum()))
        if max(bounds.sum, bounds.product) >= 2**31 or bounds.distance >= UNREACHABLE_DISTANCE:
            raise OverflowError(f"an accumulator could exceed 32 bits: {bounds}")
        return bounds


def render_int8_files(spec: Int8Spec, header_name: str) -> CFiles:
    """Render the source file and header. Their `byte_count` is `spec.flash_bytes`."""
    head, shape = spec.head, HeadShape.from_head(spec.head)
    context = vars(spec) | {
        "shape": shape,
        "flash_bytes": spec.flash_bytes,
        "bounds": AccumulatorBounds.from_model(spec.features, head),
        "inputs": describe_inputs(spec.encoder, spec.features.input_scales),
        "feature_arrays": pack_features(spec.features),
        "units": np.rec.fromarrays([head.biases, head.shifts, head.multipliers], _UNIT_TYPE),
        "weights": _pack_weights(head.weights.T, shape),
        "prototypes": _pack_prototypes(head),
        "class_sizes": narrow_array(head.class_sizes),
        "zero_point": _ZERO_POINT if head.kind == "centroid" else 0,
        "unit_alignment": UNIT_ALIGNMENT,
        "log_fraction_bits": LOG_FRACTION_BITS,
        "max_linear_penalty": MAX_LINEAR_PENALTY,
        "output_shift": OUTPUT_SHIFT,
        "phase_bits": PHASE_BITS,
        "one": ONE,
    }
    source, header = render_templates("int8/model", header_name, spec.classes, context)
    return CFiles(source, header, spec.flash_bytes)


def _pack_weights(weights: np.ndarray, shape: HeadShape) -> np.ndarray:
    """Return the (features, units) `weights` in the layout of weights.c.jinja."""
    if shape.is_dense:
        return (weights + _ZERO_POINT).astype(np.uint8)
    entries = []
    for row in weights:
        # The C loop runs at least once.
        units = np.flatnonzero(row) if row.any() else np.zeros(1, int)
        entries += [2 * len(units) + 1, *(SUM_BYTES * units), *row[units]]
    return np.array(entries).astype(shape.index_type)


def _pack_prototypes(head: IntegerHead) -> np.ndarray:
    if head.kind == "region":
        return np.packbits(head.prototypes > 0, 1, bitorder="little")
    if head.kind == "rule":
        return head.prototypes.astype(np.int8)
    return (head.prototypes + _ZERO_POINT).astype(np.uint8)
