"""The flash size of the int8 export's classify function on a Cortex-M0, without a compiler.

Table sizes are exact. Code sizes are upper bounds for arm-none-eabi-gcc -Os, which
tests/quantization/test_flash.py compares with linked programs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lvcnet.quantization.decision import IntegerDecision
from lvcnet.quantization.features import (
    INDICATOR_FIELDS,
    RAMP_FIELDS,
    SPECIAL_FIELDS,
    TABLE_FIELDS,
    IntegerFeatures,
)
from lvcnet.quantization.head import HeadKind, IntegerHead
from lvcnet.quantization.head_quantizer import count_padded_units, get_tanh_table_size

UNIT_BYTES = 8  # an int32 bias, a shift, a multiplier and padding
SUM_BYTES = 4
_INTEGER_TYPES = [
    np.iinfo(name) for name in ("uint8", "int8", "uint16", "int16", "int32", "uint32")
]
_CODE_BYTES = {
    "base": 108,
    "ramps": 84,
    "indicators": 48,
    "tables": 136,
    "specials": 100,
    "dense": 104,
    "sparse": 44,
    "tanh": 96,
    "linear": 92,
    "centroid": 152,
    "region": 84,
    "rule": 172,
    "votes": 192,
    "log": 44,
    "threshold": 28,
    "costs": 144,
}
_MAX_DECAY_BYTES = 44


def narrow_array(values: np.ndarray) -> np.ndarray:
    """Return `values` in the smallest integer type that holds them."""
    low, high = values.min(initial=0), values.max(initial=0)
    return values.astype(
        next(info.dtype for info in _INTEGER_TYPES if info.min <= low and high <= info.max)
    )


def pack_records(records: np.ndarray, fields: tuple[str, ...]) -> np.ndarray:
    """Return the rows of `records` as C structs, with narrow members and minimal padding."""
    members = sorted(
        zip(fields, map(narrow_array, records.T), strict=True), key=lambda pair: -pair[1].itemsize
    )
    dtype = np.dtype([(name, values.dtype) for name, values in members], align=True)
    return np.rec.fromarrays([values for _, values in members], dtype)


def pack_features(features: IntegerFeatures) -> dict[str, np.ndarray]:
    """Return the C arrays of `features` by name. The export omits those that are empty."""
    return {
        "ramps": pack_records(features.ramps, RAMP_FIELDS),
        "indicators": pack_records(features.indicators, INDICATOR_FIELDS),
        "tables": pack_records(features.tables, TABLE_FIELDS),
        "specials": pack_records(features.specials, SPECIAL_FIELDS),
        "table_values": narrow_array(features.table_values),
    }


def count_feature_bytes(features: IntegerFeatures) -> int:
    """Return the size of the features' arrays and code."""
    return sum(
        _align_size(array.nbytes) + _CODE_BYTES.get(name, 0)
        for name, array in pack_features(features).items()
        if len(array)
    )


def count_rule_bytes(kind: HeadKind, n_classes: int, *, has_rule: bool) -> int:
    """Return the size that a threshold or costs add to the classify function."""
    if not has_rule:
        return 0
    size = _CODE_BYTES["log"] * (kind == "centroid") + _CODE_BYTES["threshold"]
    cost_bytes = _CODE_BYTES["costs"] + _MAX_DECAY_BYTES + _align_size(2 * n_classes**2)
    return size + cost_bytes * (n_classes > 2)


@dataclass(frozen=True)
class HeadShape:
    """The counts that determine the size of an `IntegerHead`."""

    kind: HeadKind
    n_classes: int
    feature_count: int
    unit_count: int  # before padding
    tanh_count: int
    weight_count: int  # the nonzero ones, and at least one of each feature
    prototype_count: int
    k: int = 1
    tanh_table_size: int = 0  # 0 for the size that a model with a budget has

    @classmethod
    def from_head(cls, head: IntegerHead) -> Self:
        unit_count, feature_count = head.weights.shape
        counts = (
            head.tanh_count,
            int(np.count_nonzero(head.weights, 0).clip(1).sum()),
            len(head.prototypes),
        )
        n_classes, table_size = len(head.class_sizes), len(head.tanh_table)
        return cls(head.kind, n_classes, feature_count, unit_count, *counts, head.k, table_size)

    @property
    def padded_unit_count(self) -> int:
        return count_padded_units(self.unit_count)

    @property
    def is_dense(self) -> bool:
        """Whether all weights are stored, which is faster, instead of (unit, weight) pairs."""
        return self._count_dense_bytes() <= self._count_sparse_bytes()

    @property
    def index_type(self) -> np.dtype:
        """The type of the sparse layout's entries."""
        return np.min_scalar_type(SUM_BYTES * (self.padded_unit_count - 1))

    @property
    def prototype_bytes(self) -> int:
        """The size of one prototype. A region has one bit for each hyperplane."""
        return -(-self.padded_unit_count // 8) if self.kind == "region" else self.padded_unit_count

    def count_bytes(self) -> int:
        """Return the size of the head's arrays and code, for the argmax rule."""
        units, n_classes = self.padded_unit_count, self.n_classes
        sizes = [
            _CODE_BYTES["base"] + _CODE_BYTES[self.kind],
            UNIT_BYTES * units + min(self._count_dense_bytes(), self._count_sparse_bytes()),
            self.prototype_bytes * self.prototype_count,
            n_classes * (1 if self.prototype_count < 2**8 else 2),
        ]
        if self.tanh_count:
            default_size = get_tanh_table_size(self.tanh_count, has_budget=True)
            sizes.append(_CODE_BYTES["tanh"] + (self.tanh_table_size or default_size))
        if self.tanh_count < units:
            sizes.append(_CODE_BYTES["linear"])
        if self.kind == "rule":
            sizes.append(4 * n_classes * self.prototype_count)
        if self.k > 1:
            sizes.append(_CODE_BYTES["votes"] + _CODE_BYTES["log"] + 2 * (self.k + 1))
        return sum(map(_align_size, sizes))

    def _count_dense_bytes(self) -> int:
        return _CODE_BYTES["dense"] + self.padded_unit_count * self.feature_count

    def _count_sparse_bytes(self) -> int:
        entry_count = self.feature_count + 2 * self.weight_count
        return _CODE_BYTES["sparse"] + _align_size(entry_count * self.index_type.itemsize)


def count_flash_bytes(
    features: IntegerFeatures, head: IntegerHead, decision: IntegerDecision | None = None
) -> int:
    """Return an upper bound of the flash size. Without a `decision`, assume the argmax rule."""
    has_rule = decision is not None and not decision.is_argmax
    rule_bytes = count_rule_bytes(head.kind, len(head.class_sizes), has_rule=has_rule)
    return count_feature_bytes(features) + HeadShape.from_head(head).count_bytes() + rule_bytes


def _align_size(size: int) -> int:
    """The linker may pad each array to a word."""
    return size + -size % 4
