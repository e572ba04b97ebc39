"""Rounding and formatting of numbers for display."""

import math


def get_decimal_count(resolution: float) -> int:
    """Return the `ndigits` for rounding to the largest power of ten that is at most `resolution`.

    The result is negative for a `resolution` of 10 or more.
    """
    return -math.floor(math.log10(resolution))


def round_to_resolution(value: float, resolution: float) -> float:
    return round(float(value), get_decimal_count(resolution)) + 0.0  # converts -0.0 to 0.0


def format_significant_digits(value: float, digits: int = 12) -> str:
    """Format `value` to `digits` significant digits, with no exponent between 1e-9 and 1e15."""
    text = f"{value + 0.0:.{digits}g}"
    if "e" not in text or not 1e-9 < abs(value) < 1e15:
        return text
    decimal_count = max(get_decimal_count(abs(value)) + digits - 1, 1)
    return f"{float(text):.{decimal_count}f}".rstrip("0").rstrip(".")
