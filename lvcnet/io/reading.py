"""Entry points that read a table with the reader for its file format."""

import csv
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from lvcnet.errors import InputError
from lvcnet.io.arff import read_arff
from lvcnet.io.columnar import read_columnar
from lvcnet.io.delimited import read_delimited
from lvcnet.io.json_records import read_json, read_json_lines
from lvcnet.io.libsvm import read_libsvm
from lvcnet.io.row_filter import drop_non_data_rows
from lvcnet.io.statistical import read_sas7bdat, read_stata, read_xport
from lvcnet.io.streams import find_table_name, get_suffix
from lvcnet.io.table import FORMATS, ROW_IN_FILE, FileOptions, Table, TableHints
from lvcnet.io.workbook import read_workbook

_READERS: dict[str, Callable[[Path, FileOptions, TableHints], Table | Iterator[Table]]] = {
    "csv": read_delimited,
    "parquet": partial(read_columnar, "parquet"),
    "feather": partial(read_columnar, "feather"),
    "xlsx": read_workbook,
    "json": read_json,
    "jsonl": read_json_lines,
    "arff": read_arff,
    "libsvm": read_libsvm,
    "dta": read_stata,
    "sas7bdat": read_sas7bdat,
    "xpt": read_xport,
}
_FORMAT_BY_SUFFIX = {
    **{f".{name}": name for name in FORMATS},
    **dict.fromkeys((".pq", ".parq"), "parquet"),
    **dict.fromkeys((".arrow", ".ipc"), "feather"),
    **dict.fromkeys((".xlsm", ".xlsb", ".xls", ".ods"), "xlsx"),
    **dict.fromkeys((".svm", ".svmlight"), "libsvm"),
    ".tsv": "csv",
    ".ndjson": "jsonl",
    # These have no reader, and would be misread as CSV.
    **dict.fromkeys((".sav", ".zsav", ".por"), "SPSS"),
    **dict.fromkeys((".html", ".htm"), "HTML"),
    **dict.fromkeys((".tar", ".tgz"), "tar"),
    ".xml": "XML",
}
# What the libraries raise for a truncated or corrupt file, or for one of another format.
_LIBRARY_ERRORS = (
    *(ValueError, OSError, LookupError, EOFError, RuntimeError, OverflowError, struct.error),
    *(csv.Error, pa.ArrowException, BadZipFile, LZMAError, zlib.error),
)
_FORMAT_REMEDY = f"set data.format (format in lvcnet-predict) to one of {', '.join(FORMATS)}"


def get_format(path: Path, default: str = "csv") -> str:
    """Return the format for the suffix of `path`. A directory is a Parquet dataset."""
    if path.expanduser().is_dir():
        return "parquet"
    return _FORMAT_BY_SUFFIX.get(get_suffix(path), default)


def read_table(path: str | Path, options: FileOptions, hints: TableHints) -> Table:
    """Read the entire table, ignoring `hints.chunk_rows`."""
    (table,) = read_chunks(path, options, replace(hints, chunk_rows=None))
    return table


def read_chunks(path: str | Path, options: FileOptions, hints: TableHints) -> Iterator[Table]:
    """Yield the table, in chunks if `hints.chunk_rows` is set. Frames are indexed by file row."""
    path = Path(path).expanduser()
    if not (path.is_file() or (path.is_dir() and options.format in (None, "parquet", "feather"))):
        raise InputError(f"{path} is a directory" if path.is_dir() else f"no such file: {path}")
    with _translate_errors(path, "zip", options):
        table_path = path if path.is_dir() else path.with_name(Path(find_table_name(path)).name)
    file_format = options.format or get_format(table_path, hints.default_format)
    if file_format not in _READERS:
        raise InputError(
            f"cannot read {path}: {file_format} files are not supported. Provide the table as a "
            "CSV or Parquet file"
        )
    chunks = _run_reader(path, file_format, options, hints)
    if file_format in ("csv", "xlsx"):
        chunks = drop_non_data_rows(chunks, hints)
    has_rows = False
    for table in chunks:
        if table.lazy_columns or not table.frame.empty:
            table.frame.index.name, table.format, has_rows = ROW_IN_FILE, file_format, True
            yield table
    if not has_rows:
        raise InputError(f"{path} has no rows")


def _run_reader(
    path: Path, file_format: str, options: FileOptions, hints: TableHints
) -> Iterator[Table]:
    with _translate_errors(path, file_format, options):
        result = _READERS[file_format](path, options, hints)
        yield from [result] if isinstance(result, Table) else result


@contextmanager
def _translate_errors(path: Path, file_format: str, options: FileOptions) -> Iterator[None]:
    """Convert a reader's errors to an InputError that names `path` and the remedy."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"cannot read {path} as {file_format}: it is not {options.encoding} text. For another "
            f"encoding, set encoding (such as cp1252 or utf-16). For another format, "
            f"{_FORMAT_REMEDY}"
        ) from error
    except _LIBRARY_ERRORS as error:
        reason = str(error).strip().rstrip(".")
        # A reader raises InputError only for content that it has recognized as its format.
        if not isinstance(error, InputError | PermissionError) and file_format != "zip":
            reason += f". If the file has another format, {_FORMAT_REMEDY}"
        raise InputError(f"cannot read {path} as {file_format}: {reason}") from error
