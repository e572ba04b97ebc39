"""The integer map from fixed-point inputs to feature levels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

MISSING_INPUT, MAX_INPUT = -(2**31), 2**31 - 1
# A periodic table has this many positions, which are the top bits of a 32-bit phase.
PHASE_BITS = 13

# The columns of the record matrices. `input` is an index into the model's input columns.
# A ramp's level is `clip((input >> shift) - center, low, high)`, and 0 for a missing input. Most
# rows then have level 0 in a narrow ramp, which the C export skips.
RAMP_FIELDS = "input", "shift", "center", "low", "high"
# An indicator's level is `top` if the input equals `value`, else 0.
INDICATOR_FIELDS = "input", "value", "top"
# A table interpolates `table_values[start:]` at `clip((input >> shift) - low, 0, top)`, which has
# `fraction_bits`. With a nonzero `frequency`, the phase `input * frequency` replaces the input.
TABLE_FIELDS = "input", "shift", "low", "top", "fraction_bits", "frequency", "start"
# Ramps and tables treat an input that equals one of its special values as missing.
SPECIAL_FIELDS = "input", "value"


@dataclass(frozen=True)
class IntegerFeatures:
    """Features in the order ramps, indicators, tables. Each stands for `step * level + offset`."""

    # For each input column, the power of two that its values are multiplied by, or 0 if unused.
    input_scales: np.ndarray
    ramps: np.ndarray  # int64 of shape (ramps, RAMP_FIELDS)
    indicators: np.ndarray  # int64 of shape (indicators, INDICATOR_FIELDS)
    tables: np.ndarray  # int64 of shape (tables, TABLE_FIELDS)
    table_values: np.ndarray  # int64
    specials: np.ndarray  # int64 of shape (special values, SPECIAL_FIELDS), sorted by input
    steps: np.ndarray
    offsets: np.ndarray

    @property
    def table_sizes(self) -> np.ndarray:
        return np.diff(self.tables[:, -1], append=len(self.table_values))

    @cached_property
    def max_levels(self) -> np.ndarray:
        """The largest magnitude that each feature's level can have, for any input."""
        ramp_levels, starts = np.abs(self.ramps[:, -2:]).max(1), self.tables[:, -1]
        table_levels = np.maximum.reduceat(np.abs(self.table_values), starts)
        return np.concatenate([ramp_levels, self.indicators[:, -1], table_levels])

    def count_table_entries(self) -> np.ndarray:
        """Return the size of each feature's table, or 0 if it has none."""
        return np.pad(self.table_sizes, (len(self.ramps) + len(self.indicators), 0))

    def scale_features(self, scales: ArrayLike) -> Self:
        """Return the same levels, standing for features that are multiplied by `scales`."""
        factors = np.asarray(scales)
        return replace(self, steps=self.steps * factors, offsets=self.offsets * factors)

    def select_features(self, mask: np.ndarray) -> Self:
        """Return the features in `mask`. An input that none of them reads becomes unused."""
        boundaries = np.cumsum([len(self.ramps), len(self.indicators)])
        ramp_mask, indicator_mask, table_mask = np.split(mask, boundaries)
        ramps, indicators = self.ramps[ramp_mask], self.indicators[indicator_mask]
        tables, sizes = self.tables[table_mask], self.table_sizes[table_mask]
        tables[:, -1] = sizes.cumsum() - sizes
        inputs = np.concatenate([ramps[:, 0], indicators[:, 0], tables[:, 0]])
        is_used = np.bincount(inputs, minlength=len(self.input_scales)) > 0
        return replace(
            self,
            input_scales=self.input_scales * is_used,
            ramps=ramps,
            indicators=indicators,
            tables=tables,
            table_values=self.table_values[table_mask.repeat(self.table_sizes)],
            specials=self.specials[is_used[self.specials[:, 0]]],
            steps=self.steps[mask],
            offsets=self.offsets[mask],
        )

    def quantize_cells(self, cells: np.ndarray, input_indices: list[int]) -> np.ndarray:
        """Return int32 inputs for `cells`, whose columns are the inputs at `input_indices`."""
        return np.asfortranarray(quantize_values(cells, self.input_scales[input_indices]))

    def mask_special_inputs(self, inputs: np.ndarray, input_indices: list[int]) -> np.ndarray:
        """Return the result of `quantize_cells` with `MISSING_INPUT` in place of special values."""
        ordinary = inputs.copy("F") if len(self.specials) else inputs
        for input_index, value in self.specials.tolist():
            values = ordinary[:, input_indices.index(input_index)]
            values[values == value] = MISSING_INPUT
        return ordinary

    def compute_levels(self, inputs: np.ndarray, input_indices: list[int]) -> np.ndarray:
        """Return the (rows, features) levels for the result of `quantize_cells`."""
        ordinary = self.mask_special_inputs(inputs, input_indices)

        def gather_inputs(values: np.ndarray, records: np.ndarray) -> np.ndarray:
            """Return (features, rows), in which each feature's loop over the rows vectorizes."""
            return values.T[np.searchsorted(input_indices, records[:, 0])]

        _, shift, center, low, high = self.ramps.T.astype(np.int32)[..., None]
        ramps = gather_inputs(ordinary, self.ramps)
        is_missing = ramps == MISSING_INPUT
        ramps >>= shift
        ramps -= center
        np.minimum(np.maximum(ramps, low, out=ramps), high, out=ramps)
        np.putmask(ramps, is_missing, 0)
        blocks = [ramps]
        if len(self.indicators):
            _, value, top = self.indicators.T.astype(np.int32)[..., None]
            blocks.append((gather_inputs(inputs, self.indicators) == value) * top)
        if len(self.tables):
            blocks.append(self._interpolate_tables(gather_inputs(ordinary, self.tables).T).T)
        return (np.vstack(blocks) if len(blocks) > 1 else ramps).T

    def _interpolate_tables(self, inputs: np.ndarray) -> np.ndarray:
        _, shift, low, top, fraction_bits, frequency, start = self.tables.T
        phases = (inputs * frequency % 2**32) >> (32 - PHASE_BITS)
        positions = ((np.where(frequency, phases, inputs) >> shift) - low).clip(0, top)
        indices = start + (positions >> fraction_bits)
        fractions = positions % (1 << fraction_bits)
        lower, upper = self.table_values[indices], self.table_values[indices + 1]
        levels = lower + ((upper - lower) * fractions >> fraction_bits)
        return np.where(inputs == MISSING_INPUT, 0, levels).astype(np.int32)


@np.errstate(over="ignore", under="ignore")
def quantize_values(values: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    """Round `values * scales` half up to int32, with saturation. NaN becomes `MISSING_INPUT`."""
    rounded = np.floor(np.asarray(values, float) * scales + 0.5).clip(-MAX_INPUT, MAX_INPUT)
    return np.where(np.isnan(rounded), MISSING_INPUT, rounded).astype(np.int32)
