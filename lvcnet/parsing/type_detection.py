"""Heuristics that distinguish text columns of dates or numbers from categorical codes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lvcnet.parsing import calendar, units
from lvcnet.parsing.amounts import Amount, parse_amount
from lvcnet.parsing.cells import DigitPattern, DistinctValues
from lvcnet.parsing.unit_inference import MAX_LEVEL_COUNT, find_amounts, infer_currency

_MAX_EXACT_INTEGER = 2**53  # in float64
# Nanosecond timestamps remain numbers, although float64 merges a few of them.
_MAX_MERGED_FRACTION = 0.001
_DOTTED_MONTH = re.compile(r"(0[1-9]|1[0-2])\.(19|20)\d\d")


def are_dotted_months(values: Sequence[str]) -> bool:
    """Detect months such as 03.2024, which would parse as numbers that sort incorrectly."""
    months = list(filter(_DOTTED_MONTH.fullmatch, values))
    return len(months) > 0.8 * len(values) and any(month[0] == "0" for month in months)


def has_merged_integers(cells: pd.Series, values: np.ndarray) -> bool:
    """Return whether distinct integers in `cells` have the same float64 in `values`."""
    if cells.dtype.kind == "f" or not (is_large := np.abs(values) >= _MAX_EXACT_INTEGER).any():
        return False
    large_cells, large_values = cells[is_large], values[is_large]
    if cells.dtype.kind not in "iu":  # 1e20 and 1.0e20 are the same number
        text = large_cells.astype(str).str.strip()
        is_integer = text.str.fullmatch(r"[-+]?[0-9][0-9,' ]*").to_numpy(bool)
        large_cells, large_values = text[is_integer], large_values[is_integer]
    distinct_count = large_cells.nunique()
    return distinct_count - len(pd.unique(large_values)) > _MAX_MERGED_FRACTION * distinct_count


def has_amount_or_date(distinct: DistinctValues) -> bool:
    return any(
        parse_amount(pattern.text) or calendar.is_date(pattern) for pattern in distinct.patterns
    ) or bool(infer_currency(distinct))


def is_date_column(distinct: DistinctValues, is_date: np.ndarray, is_present: np.ndarray) -> bool:
    """Return whether the column contains dates. The masks have one entry per distinct value.

    Ratings (9/10), seasons (2012/13) and month/day pairs (08/17) are excluded. Some values of such
    a column parse as a month and year, but the others do not, or the years are implausible.
    """
    if distinct.counts[is_date].sum() <= 0.8 * distinct.counts[is_present].sum():
        return False
    date_patterns = [pattern for pattern in distinct.patterns if is_date[pattern.indices].any()]
    if not all(map(calendar.is_date_without_day, date_patterns)):
        return True
    is_invalid = is_present & ~is_date
    if any(
        pattern.digits.size and is_invalid[pattern.indices].any() for pattern in distinct.patterns
    ):
        return False
    years = np.concatenate([calendar.get_two_digit_years(pattern) for pattern in date_patterns])
    are_days_of_month = len(years) and 1 <= years.min() <= 5 and 28 <= years.max() <= 31
    are_ratings = is_date.sum() <= MAX_LEVEL_COUNT and all(
        pattern.text == "99/99" for pattern in date_patterns
    )
    return not (are_days_of_month or are_ratings)


def is_number_column(
    distinct: DistinctValues, is_number: np.ndarray, is_present: np.ndarray
) -> bool:
    """Return whether the column contains numbers. The masks have one entry per distinct value.

    If so, its non-numeric cells are invalid values rather than categories or identifiers.
    """
    amounts = [
        (pattern, amount)
        for pattern, amount in find_amounts(distinct)
        if is_present[pattern.indices].any()
    ]
    clock_masks = [is_number[pattern.indices] for pattern, amount in amounts if amount.clock]
    invalid_time_count = sum((~mask).sum() for mask in clock_masks)
    are_scores = invalid_time_count >= 3 and any(mask.any() for mask in clock_masks)  # as in 60:62
    if are_scores or {"9+", "9-"} <= {pattern.text for pattern, _ in amounts}:  # or grades, as 2+
        return False
    identifier_count = sum(
        len(pattern.indices) for pattern, amount in amounts if _is_identifier(pattern, amount)
    )
    if 2 * identifier_count > is_present.sum():
        return False
    # An amount in another currency, or in mJ among MJ, is an invalid value and not a category.
    cases = {units.get_significant_case(amount.terms[0].suffix) for _, amount in amounts}
    has_case_conflict = cases >= {"m", "M"} or cases >= {"b", "B"}
    is_number = is_number.copy()
    for pattern, amount in amounts:
        if amount.currency or (has_case_conflict and _has_case_sensitive_unit(amount)):
            is_number[pattern.indices] |= is_present[pattern.indices]
    is_text = is_present & ~is_number
    text_fraction = distinct.counts[is_text].sum() / max(distinct.counts[is_present].sum(), 1)
    if is_number.sum() > MAX_LEVEL_COUNT:
        return bool(text_fraction < 0.1 or is_text.sum() <= 5)

    valid_amounts = [amount for pattern, amount in amounts if is_number[pattern.indices].any()]
    if not is_number.any() or any(map(_may_be_category_code, valid_amounts)):
        return False
    if not is_text.any():
        return True
    if any(amount.suffixes - {"", units.PERCENT} for amount in valid_amounts):
        return False
    text_patterns = (pattern for pattern in distinct.patterns if is_text[pattern.indices].any())
    if all(re.fullmatch(r"(?i)9+ ?more", pattern.text) for pattern in text_patterns):
        return False  # the unbounded last level of an ordinal scale
    return bool(
        text_fraction < 0.05 or (text_fraction < 0.4 and distinct.counts[is_text].max() == 1)
    )


def _is_identifier(pattern: DigitPattern, amount: Amount) -> bool:
    """Detect a file name (101.jpg) or a zero-padded code (0101A), whose suffix is not a unit."""
    digits, suffix = amount.terms[0]
    if not suffix.isalpha() or amount.currency or len(amount.terms) > 1:
        return False
    if f"{digits}{suffix}".lower() not in pattern.text.lower():
        return False  # a space separates them
    is_zero_padded = digits.startswith("999") and not pattern.parse_integers(0, 1).all()
    return digits.endswith(".") or (is_zero_padded and not units.find_units(suffix))


def _has_case_sensitive_unit(amount: Amount) -> bool:
    return bool(units.get_significant_case(amount.terms[0].suffix))


def _may_be_category_code(amount: Amount) -> bool:
    """Detect an unbounded level (3+, <100) or a name (4G), in a column with few distinct values."""
    if amount.bound:
        return amount.bound != "<" or all(term.digits.isdigit() for term in amount.terms)
    if amount.clock or amount.currency or len(amount.terms) > 1 or _has_case_sensitive_unit(amount):
        return False
    suffix = amount.terms[0].suffix
    return suffix not in ("", units.PERCENT) and not (len(suffix) > 1 and units.find_units(suffix))
