"""The options, result type and size limits that all file readers use."""

import codecs
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from lvcnet.errors import InputError, check_parameter

TEXT = pd.StringDtype("pyarrow")
# The name of a 0-based index that counts skipped rows too, so that messages can cite a file's rows.
ROW_IN_FILE = "row in the file"
# Missing value tokens are case-insensitive. "none" and "-" are valid categories, so they are
# missing values only in numeric and date columns.
CATEGORY_MISSING_TOKENS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
NUMERIC_MISSING_TOKENS = (
    CATEGORY_MISSING_TOKENS
    | {"none", "-", "--", "\u2013", "\u2014", ".", "\\n", "n.a.", "missing"}
    | {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)

MAX_COLUMNS = 50_000
MAX_CELLS = 1_000_000_000
# The approximate maximum size of one chunk of a streamed file.
CHUNK_CELLS, _CHUNK_BYTES = 2_000_000, 2**26
FORMATS = (
    *("csv", "parquet", "feather", "xlsx", "json", "jsonl"),
    *("arff", "libsvm", "dta", "sas7bdat", "xpt"),
)


@dataclass
class FileOptions:
    """The user's options for reading a file. None means detection from its name and content."""

    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | int | None = None
    encoding: str = "utf-8"
    quotes: bool = True

    def __post_init__(self) -> None:
        try:
            self.encoding = codecs.lookup(str(self.encoding or "utf-8")).name.removesuffix("-sig")
        except LookupError:
            raise InputError(
                f"encoding must be a codec name, such as utf-8, got {self.encoding!r}"
            ) from None
        if self.separator in ("\\t", "tab"):
            self.separator = "\t"
        is_valid_separator = self.separator is None or (
            isinstance(self.separator, str) and len(self.separator.encode()) == 1
        )
        check_parameter(
            is_valid_separator, "separator", "one ASCII character, or tab", self.separator
        )
        is_valid_format = self.format in (None, *FORMATS)
        check_parameter(is_valid_format, "format", f"one of {', '.join(FORMATS)}", self.format)
        check_parameter(self.header in (None, True, False), "header", "true or false", self.header)


@dataclass(frozen=True)
class TableHints:
    """The expected layout of a table. It applies only where the file itself is ambiguous."""

    names: Sequence[str] = ()  # column names that identify the header row and the sheet
    width: int = 1  # this many columns are retained even if they are empty
    header: bool = True
    second_header: bool = True  # whether a text row below the names may be part of the header
    missing_tokens: Sequence[str] = ()  # the user's tokens, which are never header text
    default_format: str = "csv"  # for a file whose suffix selects none
    separator: str | None = None
    sheet: str | int | None = None
    # Columns that must remain strings. If set, a CSV's other columns may be parsed as numbers.
    text_columns: Sequence[str | int] | None = None
    include_index: bool = False  # whether a named pandas index in a Parquet file becomes a column
    # If set, a long CSV or Parquet table is read in chunks of at most about this many rows.
    chunk_rows: int | None = None
    allow_lazy_columns: bool = False  # whether `Table.lazy_columns` may be used
    # Maps rows and whether the table has a header to a mask of those that are certainly data.
    match_data_rows: Callable[[pd.DataFrame, bool], np.ndarray] | None = None

    def get_rows_per_chunk(self, width: int) -> int | None:
        """Return `chunk_rows`, limited to `CHUNK_CELLS` cells for a table of `width` columns."""
        return self.chunk_rows and max(min(self.chunk_rows, CHUNK_CELLS // width), 1)


@dataclass
class Table:
    """A table or one chunk of it, with the layout that the reader detected."""

    frame: pd.DataFrame
    header_rows: Sequence[Sequence[str]] = ()  # used to drop repetitions of the header
    has_header: bool = True
    format: str = "csv"
    separator: str | None = None
    weights: np.ndarray | None = None
    # The columns that the reader parsed as numbers. See `detect_numeric_columns`.
    decimal_separators: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # messages for the user about skipped content
    # By column name, the message to raise if that column is used.
    column_errors: dict[str, str] = field(default_factory=dict)
    n_rows: int = 0  # the approximate row count of all chunks, or 0 if it is unknown
    # Columns that are read on access. If set, `frame` has the column names and no rows.
    lazy_columns: MutableMapping[str, pd.Series] | None = None


def merge_batches(batches: Iterable[pa.Table], chunk_rows: int | None) -> Iterator[pa.Table]:
    """Concatenate `batches` until they reach `chunk_rows` or `_CHUNK_BYTES`. None merges all."""
    pending, n_rows, n_bytes = list[pa.Table](), 0, 0
    for batch in batches:
        pending.append(batch)
        n_rows, n_bytes = n_rows + len(batch), n_bytes + batch.get_total_buffer_size()
        if chunk_rows and (n_rows >= chunk_rows or n_bytes >= _CHUNK_BYTES):
            yield pa.concat_tables(pending)
            pending, n_rows, n_bytes = [], 0, 0
    if pending:
        yield pa.concat_tables(pending)


def check_size(n_rows: int, n_columns: int) -> None:
    """Raise InputError if a table exceeds the size limits. Call this before allocating it."""
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        size = f"{n_columns:,} columns"
        if n_columns <= MAX_COLUMNS:
            size += f" and at least {n_rows:,} rows"
        raise InputError(
            f"the table has {size}; the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        )


def format_cell(value: object) -> str:
    """Convert `value` to a string that is the same for 3, 3.0 and " 3"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    # `str` would return the name of a string enum member instead of its value.
    return (value if isinstance(value, str) else str(value)).strip()
