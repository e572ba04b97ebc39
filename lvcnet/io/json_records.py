"""Readers for JSON and JSON Lines. Cells retain their JSON types.

The readers of pandas and Arrow are not used, because they convert strings to numbers or dates, and
long integers to floats.
"""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from lvcnet.errors import InputError
from lvcnet.io.header import build_column_names
from lvcnet.io.streams import read_bytes
from lvcnet.io.table import FileOptions, Table, TableHints, check_size

# Matches an escaped backslash or surrogate pair, so that group 1 is only an unpaired surrogate.
_SURROGATE_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.I)


def read_json_lines(path: Path, options: FileOptions, _: TableHints) -> Table:
    """Read a file with one JSON object per line."""
    records = []
    for line_number, line in enumerate(_read_text(path, options.encoding).split("\n"), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"line {line_number} is not valid JSON: {error.msg}") from error
    return _convert_records(records)


def read_json(path: Path, options: FileOptions, _: TableHints) -> Table:
    """Read an array of objects, or pandas' "columns", "split" or "table" orientation."""
    match json.loads(_read_text(path, options.encoding)):
        case {"columns": list(header), "data": [list(), *_] as rows}:
            check_size(len(rows), len(header))
            if any(not isinstance(row, list) or len(row) != len(header) for row in rows):
                raise InputError(f'each row of "data" must be an array of {len(header)} values')
            names, errors = build_column_names(list(map(str, header)), len(header))
            return Table(pd.DataFrame(rows, columns=names, dtype=object), column_errors=errors)
        case {"data": [dict(), *_] as records} | list(records):
            return _convert_records(records)
        case dict(columns) if all(map(_is_column, columns.values())):
            check_size(max(map(len, columns.values()), default=0), len(columns))
            return Table(pd.DataFrame(columns, dtype=object).reset_index(drop=True))
    raise InputError("the document must be an array with one object per row")


def _read_text(path: Path, encoding: str) -> str:
    """Decode `path`. An unpaired surrogate, which Arrow cannot store, becomes U+FFFD."""
    text = read_bytes(path).decode("utf-8-sig" if encoding == "utf-8" else encoding)
    return _SURROGATE_ESCAPE.sub(lambda match: "\ufffd" if match[1] else match[0], text)


def _is_column(values: object) -> bool:
    """Return whether `values` is an array, or an object whose keys are row numbers."""
    return isinstance(values, list) or (isinstance(values, dict) and all(map(str.isdigit, values)))


def _convert_records(records: list[Any]) -> Table:
    """Convert one object per row. A key that an object lacks is a missing value."""
    for row_number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"row {row_number} must be a JSON object, got {str(record)[:60]!r}")
    # Writers omit null values, so the order of first occurrence would change the default target.
    complete_names = list(max(records, key=len, default={}))
    names = list(dict.fromkeys(chain(complete_names, chain.from_iterable(records))))
    if complete_names:
        names.append(names.pop(len(complete_names) - 1))
    check_size(len(records), len(names))
    return Table(pd.DataFrame(records, columns=names, dtype=object))
