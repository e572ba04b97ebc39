"""Detection of CSV columns that Arrow can parse as numbers, which halves the time and memory."""

import re
from collections.abc import Sequence
from statistics import mode

from lvcnet.io.header import normalize_column_name
from lvcnet.io.table import NUMERIC_MISSING_TOKENS

NULL_TOKENS = sorted(
    {case(token) for token in NUMERIC_MISSING_TOKENS for case in (str, str.upper, str.title)}
    | {"NaN"}
)
_SAMPLE_ROWS = 100
# These patterns match a column's values, one per line.
_INTEGERS = re.compile(r"(?:-?[0-9]{1,15}\n)*")
_FLOATS_BY_SEPARATOR = {
    separator: re.compile(rf"(?:-?(?:0|[1-9][0-9]*)(?:[{separator}][0-9]+)?(?:e[-+]?[0-9]+)?\n)*")
    for separator in ".,"
}
# A period or comma that cannot be a thousands separator.
_UNAMBIGUOUS_DECIMAL = re.compile(r"(?m)[.,](?![0-9]{3}$)|^-?0[.,]")


def detect_numeric_columns(
    names: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Sequence[str | int]
) -> dict[str, str]:
    """Map each unambiguously numeric column to its decimal separator, or to "" for integers.

    `text_columns` are excluded. They are names, or indices among the nonempty columns.
    """
    sample = (row for row in rows[:_SAMPLE_ROWS] if len(row) == len(names))
    columns = {name: cells for name, *cells in zip(names, *sample, strict=True) if any(cells)}
    excluded = {normalize_column_name(str(column)) for column in text_columns}
    null_tokens = set(NULL_TOKENS)
    separators: dict[str, str] = {}
    for index, (name, cells) in enumerate(columns.items()):
        if excluded & {normalize_column_name(name), str(index), str(index - len(columns))}:
            continue
        text = "".join(f"{cell}\n" for cell in cells if cell not in null_tokens)
        if (separator := _detect_decimal_separator(text)) is not None:
            separators[name] = separator
    # Arrow accepts one decimal separator for the entire file.
    dominant = mode(filter(None, separators.values())) if any(separators.values()) else ""
    return {
        name: separator for name, separator in separators.items() if separator in ("", dominant)
    }


def _detect_decimal_separator(text: str) -> str | None:
    """Return "" for integers, and None if the lines of `text` are not numbers or are ambiguous."""
    if _INTEGERS.fullmatch(text):
        return "" if text else None
    for separator, pattern in _FLOATS_BY_SEPARATOR.items():
        if separator in text and pattern.fullmatch(text):
            unambiguous_count = len(_UNAMBIGUOUS_DECIMAL.findall(text))
            return separator if unambiguous_count >= max(3, text.count(separator) / 5) else None
    return None
