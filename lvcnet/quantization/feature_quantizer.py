"""The conversion of an encoder's features, and of a layer's bins, to `IntegerFeatures`."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from lvcnet import ops
from lvcnet.errors import InputError
from lvcnet.ops.features import Features, FeatureTransform
from lvcnet.parsing.quoting import quote_value
from lvcnet.parsing.special_values import get_special_numbers
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.quantization.features import (
    INDICATOR_FIELDS,
    MISSING_INPUT,
    PHASE_BITS,
    RAMP_FIELDS,
    TABLE_FIELDS,
    IntegerFeatures,
    quantize_values,
)

# The limits of a feature's level count, and of their sum, which bounds the layer's accumulators.
_MIN_LEVELS, _MAX_LEVELS, MAX_TOTAL_LEVELS = 255, 4095, 2**21
# Inputs are Q16.16, unless that leaves less than a factor of 64 above a column's range, or fewer
# than 2^16 steps across it. The range always ends below 2^30, and has at least 2^8 steps.
_FRACTION_BITS, _HEADROOM_BITS, _MAX_MAGNITUDE_BITS, _MIN_RANGE_BITS = 16, 25, 30, 8
# In units of u: where a soft clip saturates, and the width that a straight line can replace.
_SOFT_CLIP_RANGE, _SOFT_CLIP_SEGMENT = 8.0, 1 / 12
# A hard clip with a larger `output_scale` stands for no clip. It saturates at this feature value.
_MIN_UNCLIPPED_SCALE, _UNCLIPPED_RANGE = 1e3, 32.0
_TABLE_FRACTION_BITS = 8


class _Kind(IntEnum):
    """In the order of `IntegerFeatures`."""

    RAMP = 0
    INDICATOR = 1
    TABLE = 2


@dataclass(frozen=True)
class _Function:
    """One feature or bin, as a function of its column's value that is constant outside a range."""

    feature: Features  # has a single feature, which reads cell 0
    bin_edges: tuple[float, float] | None
    low: float = math.nan
    high: float = math.nan
    segment_width: float = math.inf  # the function is nearly linear over this distance

    @property
    def transform(self) -> FeatureTransform:
        return FeatureTransform(self.feature.counts.index(1))

    @property
    def kind(self) -> _Kind:
        if self.transform.accepts_missing:
            return _Kind.INDICATOR
        is_clip = self.transform <= FeatureTransform.HARD_CLIP
        return _Kind.RAMP if is_clip and self.high - self.low <= self.segment_width else _Kind.TABLE

    def evaluate_feature(self, values: np.ndarray) -> np.ndarray:
        x = self.feature(torch.tensor(values, dtype=torch.float64)[:, None])
        if self.bin_edges is not None:
            x = ops.Ramps(torch.tensor([0]), torch.tensor([self.bin_edges]))(x)
        return x[:, -1].double().numpy()


class _Record(NamedTuple):
    """One quantized feature. `fields` lacks the input index, and a table's `start`."""

    fields: list[int]
    step: float
    offset: float
    table_values: np.ndarray = np.zeros(0, np.int64)


def validate_no_free_text(encoder: Encoder) -> None:
    for column in encoder.columns:
        if column.kind == "category" and column.words:
            raise InputError(
                f"column {quote_value(column.name)} is free text, but an int8 model takes one "
                "integer for each column and has no tokenizer. Drop the column, or export with "
                "precision=float and no max_bytes"
            )


def quantize_features(
    encoder: Encoder,
    bins: ops.Ramps | None = None,
    sensitivities: np.ndarray | None = None,
    bounds: np.ndarray | None = None,
) -> tuple[IntegerFeatures, np.ndarray]:
    """Quantize the features of `encoder`, followed by the `bins` of those.

    A feature gets levels in proportion to its range times its entry of `sensitivities`, so that
    all weights have a similar magnitude. `bounds`, of shape (2, columns), shortens unbounded
    features. Also return the original index of each quantized feature.
    """
    validate_no_free_text(encoder)
    features = encoder.features
    sources = [(index, None) for index in range(encoder.n_features)]
    if bins is not None:
        sources += zip(bins.sources.tolist(), map(tuple, bins.edges.tolist()), strict=True)  # type: ignore[arg-type]
    column_indices = features.source[[index for index, _ in sources]].tolist()
    if bounds is None:
        bounds = np.tile([[-np.inf], [np.inf]], len(encoder.columns))
    functions = [
        _describe_function(features, index, edges, bounds[:, column_index])
        for (index, edges), column_index in zip(sources, column_indices, strict=True)
    ]
    scales = _select_input_scales(encoder, functions, column_indices)
    level_counts = _allocate_levels(functions, sensitivities)
    order = np.argsort([function.kind for function in functions], kind="stable")
    rows: dict[_Kind, list[list[int]]] = {kind: [] for kind in _Kind}
    records, table_start = [], 0
    for index in order:
        function, column_index = functions[index], column_indices[index]
        is_category = encoder.columns[column_index].kind == "category"
        record = _quantize_function(
            function, scales[column_index], level_counts[index], is_category
        )
        start = [table_start] * (function.kind == _Kind.TABLE)
        rows[function.kind].append([encoder.input_indices[column_index], *record.fields, *start])
        table_start += len(record.table_values)
        records.append(record)
    input_scales = np.zeros(len(encoder.inputs))
    input_scales[encoder.input_indices] = scales
    ramps, indicators, tables = (
        np.array(rows[kind], np.int64).reshape(-1, len(fields))
        for kind, fields in zip(_Kind, (RAMP_FIELDS, INDICATOR_FIELDS, TABLE_FIELDS), strict=True)
    )
    _, steps, offsets, table_values = zip(*records, strict=True)
    specials = [
        (input_index, value)
        for input_index, column in zip(encoder.input_indices, encoder.columns, strict=True)
        for value in np.unique(
            quantize_values(np.array(get_special_numbers(column)), input_scales[input_index])
        )
    ]
    special_records = np.array(specials, np.int64).reshape(-1, 2)
    arrays = np.concatenate(table_values), special_records, np.array(steps), np.array(offsets)
    return IntegerFeatures(input_scales, ramps, indicators, tables, *arrays), order


def _describe_function(
    features: Features, index: int, bin_edges: tuple[float, float] | None, bounds: np.ndarray
) -> _Function:
    feature = features.select_features(torch.tensor([index]))._replace(source=torch.tensor([0]))
    function = _Function(feature, bin_edges)
    center, slope, scale, offset = (float(tensor) for tensor in feature[2:6])
    if function.transform.accepts_missing:
        return function
    if function.transform == FeatureTransform.SINE:
        return replace(function, low=0.0, high=2 * math.pi / slope)
    if function.transform == FeatureTransform.LOOKUP:
        high = center + (len(feature.tables) - 1) / slope
        return replace(function, low=center, high=high, segment_width=0.5 / slope)
    is_soft, is_unclipped = (
        function.transform == FeatureTransform.SOFT_CLIP,
        abs(scale) > _MIN_UNCLIPPED_SCALE,
    )
    limit = _SOFT_CLIP_RANGE if is_soft else _UNCLIPPED_RANGE / abs(scale) if is_unclipped else 1
    ends = center + np.array([-limit, limit]) / slope
    if (is_soft or is_unclipped) and bounds[0] < center < bounds[1]:
        ends = ends.clip(*bounds)
    if bin_edges is not None:
        u = ((np.array(bin_edges) + offset) / scale).clip(-1, 1)
        u = np.tan(np.arcsin(u)) if is_soft else u
        ends = np.sort(center + u / slope).clip(*ends)
    segment_width = _SOFT_CLIP_SEGMENT / slope if is_soft else math.inf
    return replace(function, low=ends[0], high=ends[1], segment_width=segment_width)


def _select_input_scales(
    encoder: Encoder, functions: list[_Function], column_indices: list[int]
) -> list[float]:
    """Return the power of two that converts each column's values to fixed point."""
    ranges = defaultdict[int, list[float]](list)
    for function, column_index in zip(functions, column_indices, strict=True):
        if function.transform <= FeatureTransform.HARD_CLIP:
            ranges[column_index] += [function.low, function.high]
    scales = [1.0] * len(encoder.columns)
    for column_index, ends in ranges.items():
        column = encoder.columns[column_index]
        magnitude_bits = math.frexp(max(map(abs, ends)))[1]
        max_bits = (
            _MAX_MAGNITUDE_BITS - math.frexp(max(map(abs, ends + get_special_numbers(column))))[1]
        )
        range_bits = math.frexp(max(ends) / 2 - min(ends) / 2)[1]
        bits = min(_FRACTION_BITS, _HEADROOM_BITS - magnitude_bits)
        bits = min(max(bits, _FRACTION_BITS - range_bits), max_bits)
        if range_bits + bits < _MIN_RANGE_BITS:
            raise InputError(
                f"column {quote_value(column.name)} varies by less than a millionth of its "
                "magnitude or special values, which an int32 input cannot resolve. Shift or "
                "recode it"
            )
        scales[column_index] = math.ldexp(1, min(bits, 1023))
    return scales


def _allocate_levels(functions: list[_Function], sensitivities: np.ndarray | None) -> list[int]:
    def measure_range(function: _Function) -> float:
        if function.bin_edges is not None:
            return 1.0
        if function.transform > FeatureTransform.HARD_CLIP:
            return abs(float(function.feature.output_scale))
        return float(np.ptp(function.evaluate_feature(np.array([function.low, function.high]))))

    effects = np.array(list(map(measure_range, functions)))
    effects *= 1 if sensitivities is None else sensitivities
    counts = (_MAX_LEVELS * effects / (effects.max() or 1)).clip(_MIN_LEVELS)
    counts[[function.transform == FeatureTransform.LOOKUP for function in functions]] = _MIN_LEVELS
    # Rounding a ramp's ends can add one level.
    counts *= min(1, (MAX_TOTAL_LEVELS - len(counts)) / counts.sum())
    return counts.astype(int).tolist()


def _quantize_function(
    function: _Function, scale: float, level_count: int, is_category: bool
) -> _Record:
    if function.kind == _Kind.INDICATOR:
        is_missing = function.transform == FeatureTransform.MISSING
        value = math.nan if is_missing else float(function.feature.center)
        off, on = function.evaluate_feature(np.array([math.inf, value]))
        integer_value = MISSING_INPUT if is_missing else int(quantize_values(value, scale))  # type: ignore[arg-type]
        return _Record([integer_value, level_count], (on - off) / level_count, off)
    if function.kind == _Kind.RAMP:
        # A shift of at least 1 keeps `(input >> shift) - center` from overflowing.
        shift = max(math.ceil(math.log2(_get_width(function, scale) / level_count)), 1)
        low, top = _locate_range(function, scale, shift)
        first, last = function.evaluate_feature(np.array([function.low, function.high]))
        step = (last - first) / top
        # The level of the value at which the feature is 0, despite its float32 rounding error.
        root = function.low + (function.high - function.low) * first / (first - last or 1)
        zero = int(np.clip(root * scale / 2**shift - low + 0.01, 0, top))
        return _Record([shift, low + zero, -zero, top - zero], step, first + step * zero)
    fields, knots = _select_knots(function, scale, is_category)
    step = float(np.abs(knots).max()) / (level_count // 2)
    return _Record(fields, step, 0.0, np.rint(knots / (step or 1)).astype(np.int64))


def _select_knots(
    function: _Function, scale: float, is_category: bool
) -> tuple[list[int], np.ndarray]:
    """Return a table's shift, low, top, fraction_bits and frequency, and its unrounded values."""
    if is_category:  # a code beyond the last category is unseen too
        knots = function.evaluate_feature(np.arange(function.low, function.high + 1))
        return [0, -1, len(knots), 0, 0], np.append(knots, knots[[0, 0]])
    fraction_bits = _TABLE_FRACTION_BITS
    if function.transform == FeatureTransform.SINE:
        frequency = round(2**32 / (function.high * scale)) % 2**32 or 1
        values = np.linspace(0, function.high, 2 ** (PHASE_BITS - fraction_bits) + 1)
        return [0, 0, 2**PHASE_BITS - 1, fraction_bits, frequency], function.evaluate_feature(
            values
        )
    spacing_bits = max(math.floor(math.log2(function.segment_width * scale)), 0)
    fraction_bits = min(fraction_bits, spacing_bits)
    shift = spacing_bits - fraction_bits
    low, top = _locate_range(function, scale, shift)
    positions = np.arange((top >> fraction_bits) + 2) << fraction_bits
    knots = function.evaluate_feature((low + positions.clip(max=top)) * 2.0**shift / scale)
    # The last knot is extrapolated, so that the position `top` has the function's final value.
    if remainder := top - positions[-2]:
        knots[-1] = knots[-2] + (knots[-1] - knots[-2]) * 2**fraction_bits / remainder
    if function.transform == FeatureTransform.SOFT_CLIP and knots[0] < knots[-1]:
        knots = np.maximum.accumulate(knots)  # monotonic, despite float32 rounding
    return [shift, low, top, fraction_bits, 0], knots


def _get_width(function: _Function, scale: float) -> float:
    return max((function.high - function.low) * scale, 1)


def _locate_range(function: _Function, scale: float, shift: int) -> tuple[int, int]:
    """Return the `low` and `top` of a ramp over the range of `function`."""
    low, high = (quantize_values(np.array([function.low, function.high]), scale) >> shift).tolist()
    return low, max(high - low, 1)
