"""Table writers, and escaping that prevents formula and log injection by user-provided text."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from lvcnet.atomic import replace_atomically
from lvcnet.errors import InputError
from lvcnet.io.reading import get_format
from lvcnet.io.streams import (
    MAX_LINE_LENGTH,
    READ_ONLY_SUFFIXES,
    get_compression,
    get_suffix,
    open_text,
)

# The characters that start a formula. Some locales also accept their full-width forms.
_FORMULA_START = re.compile(r"[\s\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Text that can hold no function or reference. Those need a letter, or a colon as in the rows 1:2.
_INERT_TEXT = re.compile(
    r"\s*[+-][0-9\s+\-*/.,'()%$\u20ac\u00a3\u00a5]*"  # a sign, an amount or a phone number
    r"|\s*[+-]([0-9]+\.?[0-9]*|\.[0-9]+)[eE][+-]?[0-9]+\s*"
    r"|[\s=<>@+\-?]*"  # operators with no operand
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def escape_formula(value: object) -> str:
    """Prefix an apostrophe if a spreadsheet could run `value` as a function or a reference."""
    text = str(value)
    return f"'{text}" if _FORMULA_START.match(text) and not _INERT_TEXT.fullmatch(text) else text


def escape_control_characters(value: object) -> str:
    """Escape line breaks and other control characters, so that `value` cannot inject a line."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(value))


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` to `path` atomically. See `open_table_writer` for the formats."""
    with open_table_writer(path) as write_rows:
        write_rows(frame)


@contextmanager
def open_table_writer(path: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows. `path` is written only if the block exits normally.

    The suffix selects Parquet, CSV or TSV. CSV and TSV files can be compressed.
    """
    file_format = get_format(path)
    if file_format not in ("csv", "parquet"):
        raise InputError(f"cannot write {path} as {file_format}: use a .csv, .tsv or .parquet file")
    if path.suffix.lower() in READ_ONLY_SUFFIXES:
        raise InputError(f"cannot write {path}: compress with .gz, .bz2, .zst or .lz4")
    compression = get_compression(path) if file_format == "csv" else None
    with ExitStack() as stack:
        writer: Any = None
        schema: pa.Schema | None = None

        def write_rows(frame: pd.DataFrame) -> None:
            nonlocal writer, schema
            table = _convert_to_arrow(frame, escape_formula if file_format == "csv" else str)
            if writer is None:
                temporary_path, schema = stack.enter_context(replace_atomically(path)), table.schema
                stream = stack.enter_context(pa.output_stream(str(temporary_path), compression))
                writer = stack.enter_context(_create_writer(stream, schema, path))
            writer.write_table(table.cast(schema))

        yield write_rows


def read_written_column_names(path: Path) -> list[str]:
    """Return the column names of a file from `open_table_writer`, or [] if it is unreadable."""
    try:
        if get_format(path) == "parquet":
            from pyarrow import parquet

            return list(parquet.read_schema(path).names)
        with open_text(path, "utf-8") as file:
            header = file.read(MAX_LINE_LENGTH)
        return next(csv.reader(io.StringIO(header), delimiter=_get_delimiter(path)), [])
    except (OSError, ValueError, csv.Error, pa.ArrowException):
        return []


def _get_delimiter(path: Path) -> str:
    return "\t" if get_suffix(path) == ".tsv" else ","


def _create_writer(stream: pa.NativeFile, schema: pa.Schema, path: Path) -> Any:
    if get_format(path) == "parquet":
        from pyarrow import parquet

        return parquet.ParquetWriter(stream, schema)
    options = arrow_csv.WriteOptions(delimiter=_get_delimiter(path))
    return arrow_csv.CSVWriter(stream, schema, write_options=options)


def _convert_to_arrow(frame: pd.DataFrame, format_text: Callable[[object], str]) -> pa.Table:
    """Apply `format_text` to the column names and to the distinct values of the text columns."""
    columns = []
    for _, column in frame.items():
        if column.dtype.kind not in "biufM":
            values = column.map(str, na_action="ignore") if column.dtype == object else column
            codes, unique_values = pd.factorize(values)
            strings = pa.array(list(map(format_text, unique_values.tolist())), pa.string())
            column = strings.take(pa.array(codes, mask=codes < 0))
        columns.append(pa.array(column))
    return pa.table(columns, list(map(format_text, frame.columns)))
