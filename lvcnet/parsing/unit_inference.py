"""Inference of a numeric column's unit, currency and clock format from its cells."""

import re
from collections import Counter

import numpy as np

from lvcnet.parsing import locales, units
from lvcnet.parsing.amounts import Amount, find_letter_prefix, parse_amount
from lvcnet.parsing.cells import DigitPattern, DistinctValues

_YEAR_SUFFIXES = {"y", "yr", "yrs", "year", "years"}
# Codes do not use these number formats.
_MONEY_FORMAT = re.compile(r"9[,']999(?!9)|999[.,]99(?![9.])")
# A prefix that fewer values have may change their meaning, as CR (credit) does.
_MIN_UNIFORM_FRACTION = 0.9
# A column with at most this many distinct numbers may be categorical, as in 1, 2, 3 and "more".
MAX_LEVEL_COUNT = 12


def find_amounts(distinct: DistinctValues, currency: str = "") -> list[tuple[DigitPattern, Amount]]:
    """Return each pattern that parses as an amount, paired with that amount."""
    pairs = ((pattern, parse_amount(pattern.text, currency)) for pattern in distinct.patterns)
    return [(pattern, amount) for pattern, amount in pairs if amount]


def _count_rows_by_amount(distinct: DistinctValues, currency: str) -> Counter[Amount]:
    row_counts = Counter[Amount]()
    for pattern, amount in find_amounts(distinct, currency):
        row_counts[amount] += int(distinct.counts[pattern.indices].sum())
    return row_counts


def infer_currency(distinct: DistinctValues) -> str:
    """Return the most frequent currency, or "" if no cell has one."""
    row_counts = Counter[str]()
    for amount, count in _count_rows_by_amount(distinct, _infer_prefix(distinct)).items():
        row_counts[amount.currency] += count
    return max(filter(None, row_counts), key=row_counts.__getitem__, default="")


def _infer_prefix(distinct: DistinctValues) -> str:
    """Return the letter prefix of most values, if it is a currency and not part of a code."""
    numeric_patterns = [pattern for pattern in distinct.patterns if pattern.digits.size]
    value_counts = Counter[str]()
    for pattern in numeric_patterns:
        value_counts[find_letter_prefix(pattern.text)] += len(pattern.indices)
    prefix = max(value_counts, key=value_counts.__getitem__, default="")
    if not prefix or 2 * value_counts[prefix] < value_counts.total():
        return ""
    amounts = find_amounts(distinct, prefix)
    patterns = [pattern for pattern, amount in amounts if amount.currency == prefix]
    if not prefix.isalpha() and "/" not in prefix:  # it ends with a currency sign, as NT$ does
        return prefix
    has_money_format = any(_MONEY_FORMAT.search(pattern.text) for pattern in patterns)
    if has_money_format and value_counts[prefix] > _MIN_UNIFORM_FRACTION * value_counts.total():
        return prefix
    # E11.9 and rs123 are codes. Rp 150 and RM1.50 are amounts, because CLDR lists the prefix.
    is_candidate = has_money_format or (
        len(prefix) > 1
        and value_counts[prefix] > MAX_LEVEL_COUNT
        and any(re.search("[ .,]9", pattern.text) for pattern in patterns)
        and not _are_serial_numbers(distinct, patterns)
    )
    return prefix if is_candidate and prefix in locales.load_currency_names() else ""


def _are_serial_numbers(distinct: DistinctValues, patterns: list[DigitPattern]) -> bool:
    """Return whether the digits of `patterns` are unique and nearly consecutive."""
    serials = np.concatenate(
        [pattern.parse_integers(0, min(pattern.digits.shape[1], 18)) for pattern in patterns]
    )
    row_count = sum(distinct.counts[pattern.indices].sum() for pattern in patterns)
    return bool(row_count == len(serials) > np.ptp(serials) / 2)


def infer_unit(distinct: DistinctValues, currency: str) -> str:
    """Return the unit that parses the most rows. A rare suffix is an invalid value, not a unit."""
    row_counts, suffix_counts = _count_rows_by_amount(distinct, currency), Counter[str]()
    for amount, count in row_counts.items():
        suffix_counts.update({term.suffix: count for term in amount.terms if term.suffix})
    if not suffix_counts:
        return ""
    if suffix_counts.keys() & _YEAR_SUFFIXES and suffix_counts.keys() & {"m", "M"}:
        return "month"
    suffix = max(suffix_counts, key=suffix_counts.__getitem__)
    candidates = [*units.find_units(suffix)] or [suffix]
    if suffix in units.MULTIPLIERS:
        # 2.5m is in meters, unless other cells have a currency or a value such as 800000.
        has_large_values = any(
            amount.currency or _is_large_unitless_number(amount) for amount in row_counts
        )
        is_multiplier = has_large_values or suffix == "M" or not units.find_units(suffix)
        candidates.insert(0 if is_multiplier else len(candidates), units.ABBREVIATED)

    def count_convertible_rows(unit: str) -> int:
        # Ignoring case makes mJ in a column of MJ an invalid value, rather than a category.
        suffixes = {suffix.lower() for suffix in units.get_conversion_factors(unit) if suffix}
        return sum(
            count
            for amount, count in row_counts.items()
            if set(map(str.lower, amount.suffixes)) <= suffixes
        )

    unit = max(candidates, key=count_convertible_rows)
    min_row_count = 3 if unit == units.ABBREVIATED else row_counts.total() / 2
    return unit if count_convertible_rows(unit) >= min_row_count else ""


def infer_clock_format(distinct: DistinctValues) -> str:
    """Return the format of a value such as 12:30: "h:m", "m:s", or "" if few values are times."""
    amounts = find_amounts(distinct)
    times = [(pattern, amount) for pattern, amount in amounts if amount.clock]
    time_count = sum(len(pattern.indices) for pattern, _ in times)
    if 2 * time_count <= sum(len(pattern.indices) for pattern, _ in amounts):
        return ""
    max_first_field = Counter[str]()  # by `Amount.clock`
    for pattern, amount in times:
        if amount.clock == "h:m" and "." in amount.terms[-1].digits:
            return "m:s"
        first_fields = pattern.parse_integers(0, min(len(amount.terms[0].digits), 9))
        max_first_field[amount.clock] = max(max_first_field[amount.clock], int(first_fields.max()))
    if "h:m:s" in max_first_field:  # as in a column with both 59:30 and 1:02:10
        return "m:s" if max_first_field["h:m"] > 2 * max(max_first_field["h:m:s"], 1) else "h:m"
    return "m:s" if 30 <= max_first_field["h:m"] < 60 else "h:m"


def _is_large_unitless_number(amount: Amount) -> bool:
    return amount.suffixes == {""} and amount.terms[0].digits.partition(".")[0].count("9") >= 5
