"""Reader for CSV and other delimited text files."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from lvcnet.errors import InputError
from lvcnet.io import lines, streams
from lvcnet.io.header import build_column_names, find_header
from lvcnet.io.numeric_detection import NULL_TOKENS, detect_numeric_columns
from lvcnet.io.table import TEXT, FileOptions, Table, TableHints, check_size, merge_batches
from lvcnet.io.text import get_string_buffers


def read_delimited(path: Path, options: FileOptions, hints: TableHints) -> Iterator[Table]:
    """Detect the separator and header from the first lines, then yield the rows in chunks."""
    sample = streams.read_sample_lines(path, options.encoding)
    separator = options.separator or lines.detect_separator(sample, hints)
    dialect = lines.Dialect(separator, options.quotes)
    records = list(lines.parse_records(sample, dialect))
    check_size(1, max((len(record.cells) for record in records), default=0))
    if len(records) < len(sample):  # an unbalanced quote would mislead the header detection
        unquoted_rows = dialect._replace(quotes=False).create_reader(sample)
        unquoted_width = mode(len(cells) for cells in unquoted_rows if cells)
        lines.validate_quotes(records, dialect, unquoted_width)

    header = find_header([record.cells for record in records], options.header, hints)
    rows = [row for row in records[header.first_data_row :] if "".join(row.cells).strip()]
    if not rows:
        raise InputError("the file has a header but no rows")
    width, names = mode(len(row.cells) for row in rows), header.names
    if names and len(names) == width - 1 and any(row.cells[-1].strip() for row in rows):
        if len({row.cells[0] for row in rows}) < len(rows):
            raise InputError(f"the header has {len(names)} columns, but the rows have {width}")
        names = ["", *names]  # R omits the column of row names from the header

    is_padded = separator == " " or (
        options.quotes and any(f'{separator} "' in line for line in sample)
    )
    first_line = (rows[0] if is_padded else records[header.first_data_row]).line_number
    limit_rows = hints.chunk_rows is None
    n_rows, has_quotes, has_long_row = streams.scan_lines(path, width, limit_rows=limit_rows)
    # Without quotes, Arrow can split the file at any line break, which is faster.
    dialect = dialect._replace(quotes=has_quotes and options.quotes)
    is_wide = has_long_row or max(map(len, sample)) >= 2**12
    block_size = streams.MAX_LINE_LENGTH if is_wide else 2**20
    column_names, column_errors = build_column_names(names, width)
    body = _Body(path, options.encoding, dialect, first_line, column_names, block_size)
    chunk_rows, decimal_separators = hints.get_rows_per_chunk(width), {}
    if is_padded:
        frames = body.read_padded_chunks(chunk_rows)
    elif chunk_rows and n_rows > chunk_rows:
        frames = body.read_chunks(chunk_rows)
    else:
        if hints.text_columns is not None:
            sample_rows = [row.cells for row in rows]
            decimal_separators = detect_numeric_columns(
                column_names, sample_rows, hints.text_columns
            )
        frame, decimal_separators = body.read_all_rows(decimal_separators)
        frames = iter([frame])
    needs_quote_check = dialect.quotes
    for frame in frames:
        text_columns = (cells for name, cells in frame.items() if name not in decimal_separators)
        if needs_quote_check and any(map(_has_line_break, text_columns)):
            lines.validate_quotes(body.iter_records(), dialect, width)
            needs_quote_check = False
        yield Table(
            frame,
            header_rows=header.rows,
            has_header=names is not None,
            separator=separator,
            decimal_separators=decimal_separators,
            notes=header.notes,
            column_errors=column_errors,
            n_rows=n_rows,
        )


def _has_line_break(cells: pd.Series) -> bool:
    chunks = pa.chunked_array(pa.array(cells)).chunks
    buffers = (get_string_buffers(chunk)[1] for chunk in chunks)
    # The minimum is a fast test for any control character. 10 is LF and 13 is CR.
    return any(data.min(initial=32) < 32 and np.isin(data, (10, 13)).any() for data in buffers)


@dataclass
class _Body:
    """Reads the rows below the header. Frame indexes count the skipped lines too."""

    path: Path
    encoding: str
    dialect: lines.Dialect
    first_line: int  # 1-based
    names: list[str]
    block_size: int  # in bytes; must be at least the length of the longest row
    has_skipped_rows: bool = False  # whether Arrow has skipped a line with another column count

    def iter_records(self) -> Iterator[lines.Record]:
        with streams.open_text(self.path, self.encoding) as file:
            records = lines.parse_records(streams.iter_lines(file), self.dialect)
            yield from (record for record in records if record.line_number >= self.first_line)

    @cached_property
    def skipped_indices(self) -> np.ndarray:
        """The result of `lines.find_skipped_rows`, which is slow and raises for a malformed row."""
        records, separator = self.iter_records(), self.dialect.separator
        return np.array(lines.find_skipped_rows(records, separator, len(self.names)), int)

    def read_all_rows(
        self, decimal_separators: dict[str, str]
    ) -> tuple[pd.DataFrame, dict[str, str]]:
        """Return the frame and the decimal separators of the columns that were parsed as numbers.

        If any cell in a column of `decimal_separators` is not a number, or would be rounded, all
        columns are strings.
        """
        if decimal_separators:
            with suppress(pa.ArrowInvalid), streams.open_bytes(self.path) as stream:
                table = arrow_csv.read_csv(stream, *self._build_arrow_options(decimal_separators))
                if not any(map(_has_inexact_integers, table.columns)):
                    return self._convert_to_frame(table, 0), decimal_separators
        with self._translate_parser_errors(), streams.open_bytes(self.path) as stream:
            table = arrow_csv.read_csv(stream, *self._build_arrow_options({}))
            return self._convert_to_frame(table, 0), {}

    def read_chunks(self, chunk_rows: int) -> Iterator[pd.DataFrame]:
        row_offset = 0
        with (
            self._translate_parser_errors(),
            streams.open_bytes(self.path) as stream,
            arrow_csv.open_csv(stream, *self._build_arrow_options({})) as batches,
        ):
            for chunk in merge_batches(map(pa.table, batches), chunk_rows):
                yield (frame := self._convert_to_frame(chunk, row_offset))
                row_offset += len(frame)

    def read_padded_chunks(self, chunk_rows: int | None) -> Iterator[pd.DataFrame]:
        """Read with pandas: Arrow supports neither runs of whitespace nor spaces before a quote."""
        separator = self.dialect.separator
        with streams.open_text(self.path, self.encoding) as file, self._translate_parser_errors():
            for _ in range(self.first_line - 1):
                file.readline()
            frames = pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                header=None,
                dtype=TEXT,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                quoting=csv.QUOTE_MINIMAL if self.dialect.quotes else csv.QUOTE_NONE,
                iterator=True,
                chunksize=chunk_rows,
            )
            for frame in frames:
                if frame.shape[1] != len(self.names):
                    raise pd.errors.ParserError
                # pandas silently pads short rows, and truncates the first row of a chunk.
                if frame.index[0] or (frame.iloc[:, -1].fillna("") == "").any():
                    frame = frame[~frame.index.isin(self.skipped_indices)]
                yield frame.set_axis(self.names, axis=1)

    @contextmanager
    def _translate_parser_errors(self) -> Iterator[None]:
        """Report a malformed row with its line number, which the parsers' errors lack."""
        try:
            yield
        except (pa.ArrowInvalid, pd.errors.ParserError) as error:
            _ = self.skipped_indices  # raises InputError at the first malformed row
            if isinstance(error, pa.ArrowInvalid):
                raise
            raise InputError(
                "the rows cannot be parsed because of a comment line or an unclosed quote"
            ) from error

    def _build_arrow_options(self, decimal_separators: dict[str, str]) -> tuple[Any, ...]:
        """Parse the columns in `decimal_separators` as numbers, and the others as strings."""
        separator = self.dialect.separator

        def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
            self.has_skipped_rows = True
            return "skip" if lines.is_empty_or_comment(row.text, separator) else "error"

        numeric_types = {
            name: pa.float64() if decimal_separator else pa.int64()
            for name, decimal_separator in decimal_separators.items()
        }
        return (
            arrow_csv.ReadOptions(
                skip_rows=self.first_line - 1,
                column_names=self.names,
                encoding=self.encoding,
                block_size=self.block_size,
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=self.dialect.quotes and '"',
                newlines_in_values=self.dialect.quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.large_string()) | numeric_types,
                null_values=NULL_TOKENS,
                decimal_point=max(decimal_separators.values(), default="") or ".",
            ),
        )

    def _convert_to_frame(self, table: pa.Table, row_offset: int) -> pd.DataFrame:
        """Convert `table`, which follows the `row_offset` rows that Arrow has already returned."""
        types_mapper = {pa.large_string(): TEXT}.get
        frame = table.to_pandas(types_mapper=types_mapper, split_blocks=True, self_destruct=True)
        frame.index = pd.RangeIndex(row_offset, row_offset + len(frame))
        if self.has_skipped_rows:
            preceding_row_counts = self.skipped_indices - np.arange(len(self.skipped_indices))
            frame.index += np.searchsorted(preceding_row_counts, frame.index, side="right")
        return frame


def _has_inexact_integers(column: pa.ChunkedArray) -> bool:
    """pandas converts an integer column with nulls to float64."""
    is_converted = pa.types.is_integer(column.type) and 0 < column.null_count < len(column)
    return bool(is_converted and pc.max(pc.abs(column)).as_py() > 2**53)
