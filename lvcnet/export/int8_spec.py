"""A backend-independent specification of the computation of an integer export."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lvcnet.conversion import get_float_head, to_integer_model
from lvcnet.model import Model
from lvcnet.ops.head_spec import has_reject_mode
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.quantization.decision import IntegerDecision
from lvcnet.quantization.features import MAX_INPUT, IntegerFeatures
from lvcnet.quantization.flash import count_flash_bytes, pack_records
from lvcnet.quantization.head import LOG_FRACTION_BITS, IntegerHead
from lvcnet.uncertainty.ood import OODThresholds


class InputLimits(NamedTuple):
    """`OODThresholds` for fixed-point inputs, over the used columns and without the norm."""

    ranges: np.ndarray  # records of input, low, high and is_category
    max_missing_count: int
    max_unseen_count: int
    max_penalty: int | None  # of the best class

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def from_thresholds(
        cls, thresholds: OODThresholds, encoder: Encoder, scales: np.ndarray, head: IntegerHead
    ) -> Self:
        """`scales` has an entry for each of `encoder.columns`. A saturated input is rejected."""
        low, high = np.ceil(thresholds.low * scales), np.floor(thresholds.high * scales)
        for index, column in enumerate(encoder.columns):
            if column.kind == "category":
                high[index] = len(column.categories) - 1
        low, high = np.clip([low, high], 1 - MAX_INPUT, MAX_INPUT - 1)
        records = np.column_stack([encoder.input_indices, low, high, thresholds.is_category])
        fields = "input", "low", "high", "is_category"
        return cls(
            pack_records(records[scales > 0].astype(np.int64), fields),
            thresholds.max_missing_count,
            thresholds.max_unseen_count,
            _find_max_penalty(thresholds.for_integer_model(), head),
        )


class Occupancy(NamedTuple):
    """The uint64 form of a `RegionHead`'s with-reject mode."""

    plane_keys: np.ndarray
    keys: np.ndarray


@dataclass(frozen=True)
class Int8Spec:
    """The parameters of the pipeline inputs -> levels -> activations -> penalties -> prediction."""

    encoder: Encoder
    classes: np.ndarray
    features: IntegerFeatures
    head: IntegerHead
    decision: IntegerDecision
    limits: InputLimits | None  # None for a format 1 model file
    occupancy: Occupancy | None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        encoder, (features, head) = model.encoder, to_integer_model(model)
        limits = occupancy = None
        if (thresholds := model.ood_thresholds) is not None:
            scales = features.input_scales[encoder.input_indices]
            limits = InputLimits.from_thresholds(thresholds, encoder, scales, head)
        may_reject_regions = not model.is_quantized and model.confidence_threshold is None
        if may_reject_regions and has_reject_mode(regions := get_float_head(model)):
            plane_keys = np.pad(regions.plane_keys, (0, len(head.weights) - len(regions.bias)))
            occupancy = Occupancy(plane_keys.view(np.uint64), regions.occupied.view(np.uint64))
        decision = model.build_integer_decision(head)
        return cls(encoder, model.classes, features, head, decision, limits, occupancy)

    @property
    def flash_bytes(self) -> int:
        return count_flash_bytes(self.features, self.head, self.decision)


def _find_max_penalty(thresholds: OODThresholds, head: IntegerHead) -> int | None:
    """Invert `Network.compute_nearest_distance`. Return None if every penalty is accepted."""
    distance = thresholds.max_nearest_distance
    if head.kind == "centroid":
        penalty = 2 * math.log2(distance) * 2**LOG_FRACTION_BITS + head.penalty_offset
    else:
        penalty = distance / head.logit_step
    return None if head.kind == "rule" or penalty >= MAX_INPUT else math.floor(penalty)
