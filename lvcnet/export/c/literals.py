"""Formatting of Python and NumPy values as C literals, for the templates."""

import re
from collections.abc import Iterable, Sequence
from textwrap import fill
from typing import Any, SupportsFloat

import numpy as np

# Each type holds the range [-limit, limit) on every C99 platform with two's complement integers.
_INTEGER_TYPE_LIMITS = {"signed char": 2**7, "short": 2**15, "long": 2**31}
_LINE_WIDTH = 100
_INDENT = "    "


def format_double(value: SupportsFloat) -> str:
    """Return an exact hexadecimal literal. x87 would not round a decimal one, such as -99.9."""
    return re.sub(r"\.?0*p", "p", float(value).hex()).replace("inf", "INFINITY")


def format_float(value: SupportsFloat) -> str:
    return f"{format_double(np.float32(value))}f"


def _format_decimal_float(value: np.float32) -> str:
    return f"{np.format_float_scientific(value, trim='-')}f"


def format_string(text: str) -> str:
    """Octal-escape all but safe ASCII, so that `text` cannot end the literal or form a trigraph."""
    escaped = re.sub(rb"[^\w ,.:+()=<>-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def get_buffer_size(strings: Iterable[str]) -> int:
    """Return the UTF-8 size of the longest of `strings`, including the null terminator."""
    return 1 + max(len(text.encode()) for text in strings)


def format_array(name: str, values: Sequence[Any] | np.ndarray, c_type: str = "") -> str:
    """Return the definition of a flat constant array. By default `values` determine `c_type`."""
    # C does not allow an empty array, so that case gets one zero.
    flat = np.ravel(values) if np.size(values) else np.zeros(1, np.asarray(values).dtype)
    if flat.dtype.kind == "f" and not c_type:
        if flat.itemsize == 4:
            c_type, literals = "float", map(_format_decimal_float, flat)
        else:
            c_type, literals = "double", map(format_double, flat)
    elif flat.dtype == np.uint64:
        c_type, literals = "unsigned long long", map("{}ULL".format, flat)
    else:
        c_type, literals = c_type or _select_integer_type(flat), map(str, flat.astype(int))
    return _format_definition(c_type, name, literals)


def count_array_bytes(values: Sequence[Any] | np.ndarray, c_type: str = "") -> int:
    """Return the size of the array that `format_array` defines, on a 32-bit platform."""
    flat = np.ravel(values)
    if not len(flat) or (not c_type and (flat.dtype.kind == "f" or flat.dtype == np.uint64)):
        return flat.nbytes
    c_type = c_type if c_type in _INTEGER_TYPE_LIMITS else _select_integer_type(flat)
    limit = _INTEGER_TYPE_LIMITS[c_type]
    return len(flat) * limit.bit_length() // 8


def format_typed_array(name: str, values: np.ndarray) -> str:
    """Define a flat array of the `stdint.h` type of `values`, or of `struct name` for records."""
    if values.dtype.names is None:
        return _format_definition(f"{values.dtype}_t", name, map(str, values.ravel()))
    members = "".join(f"{_INDENT}{values.dtype[key]}_t {key};\n" for key in values.dtype.names)
    rows = (f"{{{','.join(map(_format_integer, row))}}}" for row in values.tolist())
    return f"struct {name} {{\n{members}}};\n" + _format_definition(f"struct {name}", name, rows)


def _format_integer(value: int) -> str:
    """In C, -2147483648 negates a constant that does not fit in 32 bits."""
    return "INT32_MIN" if value == -(2**31) else f"{value}{'U' * (value >= 2**31)}"


def _format_definition(c_type: str, name: str, literals: Iterable[str]) -> str:
    initializer = fill(
        ", ".join(literals),
        _LINE_WIDTH,
        initial_indent=_INDENT,
        subsequent_indent=_INDENT,
        break_on_hyphens=False,
    )
    return f"static const {c_type} {name}[] = {{\n{initializer}\n}};"


def _select_integer_type(values: np.ndarray) -> str:
    """Return the narrowest C type that holds all `values`."""
    magnitude = max(int(values.max()), -1 - int(values.min()))
    return next(c_type for c_type, limit in _INTEGER_TYPE_LIMITS.items() if magnitude < limit)
