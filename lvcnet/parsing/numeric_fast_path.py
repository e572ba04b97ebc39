"""The fast path for a string column in which every cell is an unformatted number or missing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lvcnet.io.numeric_detection import NULL_TOKENS
from lvcnet.io.text import get_string_buffers
from lvcnet.parsing.cells import quote_cell, to_arrow_strings
from lvcnet.parsing.format_resolution import DECIMAL_SEPARATOR, FormatEvidence, ParsedColumn

_POINT, _COMMA, _ZERO, _NINE, _SPACE = b".,09 "
_NULL_TOKEN_ARRAY = pa.array(NULL_TOKENS, pa.large_string())
_PROBE_ROW_COUNT = 16


def parse_numeric_strings(cells: pd.Series, missing_tokens: Sequence[str]) -> ParsedColumn | None:
    """Parse `cells` with one Arrow cast, or return None if they need pattern-based parsing."""
    if not isinstance(cells.dtype, pd.StringDtype):
        return None
    # A cast does not stop at the first invalid cell, so a long column is probed first.
    if len(cells) > 100 * _PROBE_ROW_COUNT:
        probe = to_arrow_strings(cells.iloc[:_PROBE_ROW_COUNT])
        if _cast_to_float(probe, missing_tokens) is None:
            return None
    if (result := _cast_to_float(to_arrow_strings(cells), missing_tokens)) is None:
        return None
    values, separator, text = result
    grouped_values = _parse_as_thousands(values, text) if separator else values
    variant_values = (grouped_values, values) if separator == "," else (values, grouped_values)
    parsed = ParsedColumn.from_variant_values(cells, DECIMAL_SEPARATOR, *variant_values)
    parsed.separators = separator
    return parsed


def add_separator_evidence(parsed: ParsedColumn, cells: pd.Series, decimal: str) -> ParsedColumn:
    """Record `decimal` as the separator of a column that the file reader has already converted."""
    has_fraction = np.floor(parsed.values) < parsed.values
    example = quote_cell(cells, int(has_fraction.argmax())).replace(".", decimal)
    evidence = FormatEvidence(max(int(np.count_nonzero(has_fraction)), 3), example)
    return replace(
        parsed, format_option=DECIMAL_SEPARATOR, evidence={decimal: evidence}, separators=decimal
    )


def _parse_as_thousands(values: np.ndarray, text: pa.LargeStringArray) -> np.ndarray:
    """Reinterpret the points in `text` as thousands separators, with NaN where that is invalid."""
    grouped_values = np.full(len(values), np.nan)
    integer_indices = np.flatnonzero(np.rint(values) == values)
    has_point = pc.match_substring(text.take(integer_indices), ".").to_numpy(zero_copy_only=False)
    unchanged_indices = integer_indices[~has_point]
    grouped_values[unchanged_indices] = values[unchanged_indices]

    offsets, data = get_string_buffers(text)
    indices = np.flatnonzero(data.take(offsets[1:] - 4, mode="clip") == _POINT)
    indices = indices[offsets[indices + 1] - offsets[indices] >= 5]
    start, end = offsets[indices], offsets[indices + 1]
    start += data[start] < _ZERO  # skips a sign
    has_valid_digits = (data[start] > _ZERO) & (data[end - 2] <= _NINE) & (data[end - 3] <= _NINE)
    indices = indices[has_valid_digits & (end - start <= 7)]
    grouped_values[indices] = np.rint(1000 * values[indices])
    return grouped_values


def _cast_to_float(
    text: pa.LargeStringArray, missing_tokens: Sequence[str]
) -> tuple[np.ndarray, str, pa.LargeStringArray] | None:
    """Return the values, their one separator, and `text` with points. Return None on failure."""
    offsets, data = get_string_buffers(text)
    has_whitespace = data.min(initial=_NINE) <= _SPACE
    if (
        has_whitespace
        or missing_tokens
        or data.max(initial=0) > _NINE
        or (offsets[1:] - offsets[:-1] < 2).any()
    ):
        text = pc.ascii_trim_whitespace(text) if has_whitespace else text
        tokens = pa.concat_arrays([_NULL_TOKEN_ARRAY, pa.array(missing_tokens, pa.large_string())])
        text = pc.if_else(pc.is_in(text, tokens), None, text)
        offsets, data = get_string_buffers(text)
    is_comma = data == _COMMA
    separator = "." * bool((data == _POINT).any()) + "," * bool(is_comma.any())
    if separator == ",":
        data = data + np.uint8(_POINT - _COMMA) * is_comma.view(np.uint8)
        validity_bitmap = pc.is_valid(text).buffers()[1] if text.null_count else None
        buffers = pa.py_buffer(offsets), pa.py_buffer(data), validity_bitmap
        text = pa.LargeStringArray.from_buffers(len(text), *buffers)
    try:
        # The values are copied out of Arrow's memory pool, so that they do not prevent it from
        # releasing the pages of the text.
        return np.array(text.cast(pa.float64())), separator, text
    except pa.ArrowInvalid:
        return None
