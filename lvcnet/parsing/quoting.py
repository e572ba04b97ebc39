"""Truncation of the cells and labels that messages quote."""

from collections.abc import Iterable
from itertools import islice


def truncate_text(text: str, max_length: int = 60) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}..."


def quote_value(value: object) -> str:
    """Return the truncated `repr` of a cell or label."""
    return repr(truncate_text(value)) if isinstance(value, str) else truncate_text(repr(value))


def quote_values(values: Iterable[object], max_count: int = 10) -> str:
    """Join the `quote_value` of the first `max_count` of `values`."""
    quoted = list(map(quote_value, islice(values, max_count + 1)))
    return ", ".join(quoted[:max_count]) + ", ..." * (len(quoted) > max_count)
