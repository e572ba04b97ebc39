"""Numeric columns: numbers with an optional unit or currency, times of day, and durations."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from lvcnet.parsing import consistency, numeric_fast_path, units
from lvcnet.parsing.amounts import Amount, evaluate_amount, parse_amount
from lvcnet.parsing.cells import DistinctValues, is_null, is_numeric_object_column
from lvcnet.parsing.format_resolution import (
    DECIMAL_SEPARATOR,
    FormatVariant,
    ParsedColumn,
    describe_invalid_values,
)
from lvcnet.parsing.normalization import BOOLEAN_TOKENS
from lvcnet.parsing.unit_inference import (
    find_amounts,
    infer_clock_format,
    infer_currency,
    infer_unit,
)

_NUMERIC_TYPES = (int, float, np.integer, np.floating, np.bool_, Decimal)
_FAST_PATH_TYPES = frozenset(
    {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}
)
# Three decimals are excluded, because the point could then be a thousands separator.
_UNAMBIGUOUS_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.(?:[0-9]{1,2}|[0-9]{4,17}))?")
_INFINITY_TOKENS = {
    sign + name: float(sign + name) for sign in ("", "+", "-") for name in ("inf", "infinity")
}


@dataclass(frozen=True)
class NumberColumn:
    """The schema and parser of a numeric column. Fields that are no option are inferred."""

    kind: ClassVar[Literal["number"]] = "number"

    name: str
    missing_tokens: list[str] = field(default_factory=list)  # the `missing` option
    decimal: str | None = None
    separators: str = ""  # which of "." and "," occurred in training
    unit: str | None = ""  # of the parsed values; None if unknown
    currency: str = ""
    clock: str = ""  # for times and durations, the format of 12:30: "h:m" or "m:s"
    max_magnitude: float = 0.0  # the power of ten that bounds the absolute training values
    is_binary: bool = False  # whether the training values were 0 and 1
    is_fraction: bool = False  # whether most were fractions up to 1, so that 12% parses as 0.12
    special_values: list[float] = field(default_factory=list)  # the `special_values` option

    @classmethod
    def infer_schema(
        cls, name: str, missing_tokens: list[str], distinct: DistinctValues | None = None
    ) -> Self:
        """Return a provisional column that parses training cells in their most frequent unit."""
        column = cls(name, missing_tokens, decimal=".", separators=".")
        if distinct is None:
            return column
        clock, currency = infer_clock_format(distinct), infer_currency(distinct)
        unit = units.DAYS if clock else infer_unit(distinct, currency)
        return replace(column, unit=unit, currency=currency, clock=clock)

    def finalize_schema(self, parsed: ParsedColumn, decimal: FormatVariant | None) -> Self:
        """Return this provisional column with the format and range of the parsed training cells."""
        values = parsed.values
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        separators, magnitude = parsed.separators, max(-low, high, 1e-300)
        if parsed.format_option is None and _has_fractions(values):
            separators, decimal = ".", "."  # a numeric dtype, which Python formats with a point
        is_fraction = (
            separators
            and magnitude <= 10
            and (np.abs(values) > 1).sum() < (values == values).sum() / 4
        )
        return replace(
            self,
            decimal=None if decimal is None else str(decimal),
            separators=separators,
            max_magnitude=10.0 ** min(math.ceil(math.log10(magnitude)), 308),
            is_binary=bool((low, high) == (0, 1) and not _has_fractions(values)),
            is_fraction=bool(is_fraction),
        )

    @property
    def unit_name(self) -> str:
        if self.clock:
            return "times, in days"
        return self.currency + (self.unit if self.unit and self.unit != units.ABBREVIATED else "")

    @cached_property
    def accepts_raw_numbers(self) -> bool:
        """Whether cells of a numeric type need no sentinel masking and no magnitude check."""
        return not (self.missing_tokens or self.clock or self.unit == units.PERCENT)

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The numeric `missing_tokens`, such as -999, with the float32 roundings of fractions."""
        tokens = pd.Series(self.missing_tokens, dtype=object)
        numbers = pd.to_numeric(tokens, errors="coerce").dropna().astype(float).tolist()
        return add_float32_roundings(numbers)

    @cached_property
    def special_numbers(self) -> list[float]:
        """The `special_values`, with the float32 roundings of fractions."""
        return add_float32_roundings(self.special_values)

    def parse_cell(self, cell: Any) -> float | None:
        """Parse one cell as `parse_cells` does, or return None if it needs that method."""
        if type(cell) in (float, int) and self.accepts_raw_numbers and -1e99 < cell < 1e99:
            return cell
        if type(cell) in _FAST_PATH_TYPES or (
            type(cell) is str and _UNAMBIGUOUS_NUMBER.fullmatch(cell)
        ):
            value = math.inf if type(cell) is int and cell.bit_length() > 64 else float(cell)
            if math.isinf(value) or self.clock or self.unit == units.PERCENT:
                return None
            return math.nan if value in self.missing_numbers else value
        return math.nan if is_null(cell) or (type(cell) is str and not cell) else None

    def parse_cells(self, cells: pd.Series) -> ParsedColumn:
        """Parse `cells` in the column's unit, leaving the decimal separator unresolved."""
        if cells.dtype.kind in "biuf" or is_numeric_object_column(cells):
            parsed = ParsedColumn(self.name, cells.to_numpy(float, na_value=np.nan))
            return parsed if self.accepts_raw_numbers else self._check_values(parsed, cells, True)
        if cells.dtype.kind == "m" and (factor := self._factors.get(units.DAYS, self.unit is None)):
            return ParsedColumn(self.name, (cells / pd.Timedelta(days=1)).to_numpy(float) * factor)
        if fast_path_result := self.parse_numeric_strings(cells):
            return fast_path_result
        distinct = DistinctValues.from_series(cells)
        return self.build_parsed_column(cells, distinct, self.parse_patterns(distinct))

    def parse_numeric_strings(self, cells: pd.Series) -> ParsedColumn | None:
        """Use the fast path, or return None unless all cells are strings of unformatted numbers."""
        parsed = numeric_fast_path.parse_numeric_strings(cells, self.missing_tokens)
        return parsed and self._check_values(self._add_format_priors(parsed), cells, True)

    def parse_patterns(self, distinct: DistinctValues) -> np.ndarray:
        """Return shape (2, values): decimal point, then decimal comma. NaN marks invalid values."""
        variant_values = np.full((2, len(distinct)), np.nan)
        for pattern in distinct.patterns:
            amount, indices = parse_amount(pattern.text, self.currency), pattern.indices
            if amount and (not self.currency or amount.currency in ("", self.currency)):
                factors = self._get_amount_factors(amount)
                variant_values[:, indices] = evaluate_amount(pattern, amount, ".", factors)
                if any(set(term.digits) & {".", ","} for term in amount.terms):
                    variant_values[1, indices] = evaluate_amount(pattern, amount, ",", factors)
            elif (token := pattern.text.lower()) in _INFINITY_TOKENS:
                variant_values[:, indices] = _INFINITY_TOKENS[token]
            elif self.is_binary and token in BOOLEAN_TOKENS:
                variant_values[:, indices] = BOOLEAN_TOKENS[token]
        if distinct.originals is not None:  # cells of a numeric type bypass string parsing
            is_numeric = [
                type(value) is not np.timedelta64 and isinstance(value, _NUMERIC_TYPES)
                for value in distinct.originals
            ]
            variant_values[:, is_numeric] = distinct.originals[is_numeric].astype(float)
        return variant_values

    def build_parsed_column(
        self, cells: pd.Series, distinct: DistinctValues, variant_values: np.ndarray
    ) -> ParsedColumn:
        """Expand `variant_values` from `parse_patterns` to rows, and collect format evidence."""
        is_missing = distinct.match_numeric_missing(self.missing_tokens)
        variant_values[:, is_missing] = np.nan
        row_values = (values[distinct.codes] for values in variant_values)
        parsed = ParsedColumn.from_variant_values(cells, DECIMAL_SEPARATOR, *row_values)
        expected_type = f"numbers ({self.unit_name})" if self.unit_name else "numbers"
        is_invalid = np.isnan(variant_values).all(0) & ~is_missing
        parsed.error = describe_invalid_values(cells, is_invalid[distinct.codes], expected_type)

        is_unitless, is_percent = np.ones(len(distinct), bool), np.zeros(len(distinct), bool)
        notation_masks = defaultdict[tuple[str, str], np.ndarray](lambda: np.zeros_like(is_missing))
        amounts = find_amounts(distinct, self.currency)
        for pattern, amount in amounts:
            if not is_missing[pattern.indices].all():
                characters = parsed.separators + "".join(term.digits for term in amount.terms)
                parsed.separators = "".join(symbol for symbol in ".," if symbol in characters)
                is_unitless[pattern.indices] = amount.suffixes == {""}
                is_percent[pattern.indices] = units.PERCENT in amount.suffixes
                for key in self._find_unchecked_notations(amount):
                    notation_masks[key][pattern.indices] = ~is_missing[pattern.indices]
        for (kind, notation), mask in notation_masks.items():
            consistency.count_notation(parsed, cells, kind, notation, mask[distinct.codes])
        if is_percent.any():
            max_magnitude = (self.unit == "" and self.max_magnitude) or np.inf
            consistency.count_percentages(parsed, cells, is_percent[distinct.codes], max_magnitude)
        # In training, one value with two separators, as in 4.994,50, outweighs the default.
        parsed.is_evidence_conclusive = not self.max_magnitude and any(
            re.search("[.,].*[.,]9", amount.terms[0].digits) for _, amount in amounts
        )
        parsed = self._add_format_priors(parsed)
        return self._check_values(parsed, cells, is_unitless[distinct.codes])

    def _find_unchecked_notations(self, amount: Amount) -> Iterator[tuple[str, str]]:
        """Yield the notations that training did not determine. A table may use one of each kind."""
        if amount.currency and not self.currency:
            yield "currencies", amount.currency
        case = units.get_significant_case(amount.terms[0].suffix)
        unit = self.unit or ""
        if case and units.is_case_unknown(unit) and not units.find_units(unit):
            yield "units", case

    @cached_property
    def _factors(self) -> dict[str, float]:
        if self.unit or self.currency:
            return units.get_conversion_factors(self.unit or units.ABBREVIATED)
        # Unitless numbers may be formatted at inference: 12% for 0.12 or 12, and 1.2k for 1200.
        multipliers = {
            suffix: factor
            for suffix, factor in units.MULTIPLIERS.items()
            if factor <= self.max_magnitude
        }
        return {"": 1.0, units.PERCENT: 0.01 if self.is_fraction else 1.0} | multipliers

    def _get_amount_factors(self, amount: Amount) -> dict[str, float]:
        if amount.clock == "h:m" and (self.clock == "m:s" or self.unit in ("s", "ms")):
            return {"h": self._factors["min"], "min": self._factors["s"]}
        factors = units.MULTIPLIERS | self._factors if amount.currency else self._factors
        if units.is_case_unknown(self.unit or ""):
            suffixes = (suffix for suffix in amount.suffixes if suffix.lower() in factors)
            return {suffix: factors[suffix.lower()] for suffix in suffixes}
        return factors

    def _add_format_priors(self, parsed: ParsedColumn) -> ParsedColumn:
        """Record which variants the training format and magnitude imply for ambiguous cells."""
        parsed.training_variant = self.decimal
        if parsed.alternate_values is None:
            return parsed
        # A separator yields the smaller value in the variant where it is the decimal separator.
        point_values = parsed.values[parsed.ambiguous_indices]
        has_point = np.abs(point_values) < np.abs(parsed.alternate_values)
        separators = "." * bool(has_point.any()) + "," * (not has_point.all())
        parsed.prior_variants = {
            self.decimal if separator in self.separators else None for separator in separators
        }
        new_separators = [separator for separator in separators if separator not in self.separators]
        if new_separators and self.separators == self.decimal and 0 < self.max_magnitude <= 100:
            # Values in the thousands are implausible in a column of small fractions.
            parsed.implausible_variants = {"." if new_separators == [","] else ","}
        elif new_separators and not self.separators and self.max_magnitude > 1000:
            # Small fractions are implausible in a column of large integers.
            parsed.implausible_variants = set(new_separators)
        return parsed

    def _check_values(
        self, parsed: ParsedColumn, cells: pd.Series, is_unitless: np.ndarray | bool
    ) -> ParsedColumn:
        """Replace sentinel values with NaN, and flag times or percentages on the wrong scale."""
        if self.missing_tokens:
            is_sentinel = np.isin(parsed.values, self.missing_numbers)
            parsed.values = np.where(is_sentinel, np.nan, parsed.values)
        if self.clock and self.max_magnitude:
            limits = np.where(is_unitless, 1, 10) * self.max_magnitude
            consistency.count_long_times(parsed, cells, limits)
        elif self.unit in ("", None, units.PERCENT):
            min_percentage = self.max_magnitude / 100 * (self.unit == units.PERCENT)
            consistency.count_unitless_numbers(parsed, cells, is_unitless, min_percentage)
        return consistency.check_cell_groups(parsed)


def add_float32_roundings(numbers: list[float]) -> list[float]:
    """Return `numbers`, and the values that their fractions have in a float32 column."""
    return numbers + [float(np.float32(number)) for number in numbers if number % 1 > 0]


def _has_fractions(values: np.ndarray) -> bool:
    return bool((np.floor(values) < values).any())
