"""Date columns, parsed to days since 1970 in UTC. A time without a zone is treated as UTC."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd

from lvcnet.io.table import TEXT
from lvcnet.parsing import calendar
from lvcnet.parsing.cells import DistinctValues, is_null
from lvcnet.parsing.format_resolution import (
    DATE_ORDER,
    FormatVariant,
    ParsedColumn,
    describe_invalid_values,
)

# A run of two-digit years from the current one may extend this far into the future. All other
# two-digit years are in the past.
_MAX_FUTURE_YEARS = 10
_MAX_YEAR_STEP = 3  # between consecutive years of one run
_ISO_DATE = re.compile(
    r"(19|20)\d\d-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:\d\d)?)?", re.A
)
_EPOCH, _ONE_DAY = datetime(1970, 1, 1), timedelta(days=1)


@dataclass(frozen=True)
class DateColumn:
    """The schema and parser of a date column."""

    kind: ClassVar[Literal["date"]] = "date"

    name: str
    missing_tokens: list[str] = field(default_factory=list)  # the `missing` option
    dayfirst: bool | None = None
    # "." if training had dates such as 01.02.2024. Otherwise such dates default to day first.
    separators: str = ""
    last_year: int = 0  # the latest year that a two-digit year can denote

    @classmethod
    def infer_schema(
        cls, name: str, missing_tokens: list[str], distinct: DistinctValues | None = None
    ) -> Self:
        """Return a provisional column that can parse the training cells."""
        years = {
            int(year)
            for pattern in (distinct.patterns if distinct else [])
            for year in calendar.get_two_digit_years(pattern)
        }
        last_year = _infer_last_year(years, date.today().year) if years else 0
        return cls(name, missing_tokens, last_year=last_year)

    def finalize_schema(self, parsed: ParsedColumn, dayfirst: FormatVariant | None) -> Self:
        """Return this provisional column with the format of the parsed training cells."""
        last_year = self.last_year
        if not last_year:
            days = parsed.values[~np.isnan(parsed.values)]
            years = (1970 + days / 365.2425).clip(1900, 2100)
            low, high = np.quantile(years, [0.01, 0.99])
            last_year = int(max((low + high) / 2 + 50, high))
        return replace(
            self,
            dayfirst=None if dayfirst is None else bool(dayfirst),
            separators=parsed.separators,
            last_year=last_year,
        )

    def parse_cell(self, cell: object) -> float | None:
        """Parse one cell as `parse_cells` does, or return None if it needs that method."""
        if is_null(cell) or (isinstance(cell, str) and (not cell or cell in self.missing_tokens)):
            return np.nan
        if isinstance(cell, str) and _ISO_DATE.fullmatch(cell):
            with suppress(ValueError):
                cell = datetime.fromisoformat(cell)
        if isinstance(cell, pd.Timestamp):
            cell = cell.to_pydatetime(warn=False)
        if type(cell) is date:
            cell = datetime.combine(cell, _EPOCH.time())
        if not isinstance(cell, datetime):
            return None
        days = (cell - (_EPOCH if cell.tzinfo is None else _EPOCH.replace(tzinfo=UTC))) / _ONE_DAY
        return np.nan if days in self.missing_numbers else days

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The `missing_tokens` that are dates, such as 1900-01-01, in days since 1970."""
        if not self.missing_tokens:
            return []
        distinct = DistinctValues.from_series(pd.Series(self.missing_tokens, dtype=TEXT))
        month_first, day_first = self.parse_patterns(distinct)
        primary, fallback = (day_first, month_first) if self.dayfirst else (month_first, day_first)
        days = np.where(np.isnan(primary), fallback, primary)
        return days[~np.isnan(days)].astype(float).tolist()

    def parse_cells(self, cells: pd.Series) -> ParsedColumn:
        """Parse `cells` to days since 1970, leaving the order of day and month unresolved."""
        if cells.dtype.kind == "M":
            days = _to_epoch_days(cells)
            is_sentinel = np.isin(days, self.missing_numbers)
            return ParsedColumn(self.name, np.where(is_sentinel, np.nan, days))
        distinct = DistinctValues.from_series(cells)
        return self.build_parsed_column(cells, distinct, self.parse_patterns(distinct))

    def parse_patterns(self, distinct: DistinctValues) -> np.ndarray:
        """Return shape (2, values): month first, then day first. NaN marks an invalid value."""
        variant_values = np.full((2, len(distinct)), np.nan)
        for pattern in distinct.patterns:
            if calendar.is_date(pattern):
                days = calendar.parse_epoch_days(pattern, self.last_year)
                variant_values[:, pattern.indices] = days
        return variant_values

    def build_parsed_column(
        self, cells: pd.Series, distinct: DistinctValues, variant_values: np.ndarray
    ) -> ParsedColumn:
        """Expand `variant_values` from `parse_patterns` to rows, and collect format evidence."""
        is_missing = distinct.match_numeric_missing(self.missing_tokens)
        is_missing = is_missing | self._match_sentinel_dates(variant_values)
        variant_values[:, is_missing] = np.nan
        row_values = (values[distinct.codes] for values in variant_values)
        parsed = ParsedColumn.from_variant_values(cells, DATE_ORDER, *row_values)
        parsed.training_variant = self.dayfirst
        is_invalid = np.isnan(variant_values).all(0) & ~is_missing
        parsed.error = describe_invalid_values(cells, is_invalid[distinct.codes], "dates")
        is_ambiguous = np.abs(variant_values[0] - variant_values[1]) > 0
        for pattern in distinct.patterns:
            is_dotted = bool(re.search(r"(?<![9.])99?\. ?99?\. ?99", pattern.text))
            parsed.separators = "." if is_dotted else parsed.separators
            if is_ambiguous[pattern.indices].any():
                prior = True if is_dotted and not self.separators else self.dayfirst
                parsed.prior_variants.add(prior)
        return parsed

    def _match_sentinel_dates(self, variant_values: np.ndarray) -> np.ndarray:
        """Return a mask of the unambiguous dates that equal a missing token, in any format."""
        is_unambiguous = np.fmin(*variant_values) == np.fmax(*variant_values)
        return is_unambiguous & np.isin(np.fmin(*variant_values), self.missing_numbers)


def _to_epoch_days(dates: pd.Series) -> np.ndarray:
    naive = dates.dt.tz_convert(None) if isinstance(dates.dtype, pd.DatetimeTZDtype) else dates
    return (naive.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _infer_last_year(years: set[int], current_year: int) -> int:
    """Return the end of the 100-year window that is centered on the two-digit `years`."""

    def find_run_end(step: int) -> int:
        year, offsets = current_year, range(step, step * (_MAX_YEAR_STEP + 1), step)
        while abs(year - current_year) < 100 and any(
            (year + offset) % 100 in years for offset in offsets
        ):
            year += step
        return year

    pivot_year = find_run_end(1)
    if pivot_year > current_year + _MAX_FUTURE_YEARS:
        # The run through the current year's digits belongs to the previous century.
        run_start = find_run_end(-1)
        pivot_year = run_start - 1 if current_year - run_start < 50 else current_year - 1
    full_years = [pivot_year - (pivot_year - year) % 100 for year in years]
    return (min(full_years) + max(full_years) + 99) // 2
