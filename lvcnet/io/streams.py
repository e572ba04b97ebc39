"""Access to a file that may be compressed, or be the one table in a ZIP archive."""

import io
import lzma
import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TextIO
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from lvcnet.errors import InputError
from lvcnet.io.table import check_size

SAMPLE_LINES = 300
MAX_LINE_LENGTH = 2**22
_MAX_BUFFER_BYTES = 2**30
_SAMPLE_CHARACTERS, _BLOCK_BYTES = 2**20, 2**18
_COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# Arrow has no codec for these, so the standard library reads them.
READ_ONLY_SUFFIXES = (".xz", ".lzma", ".zip")
# Directories, hidden files, macOS metadata and documentation.
_NON_TABLE_MEMBER = re.compile(
    r"(^|/)($|\.[^./]|__MACOSX/|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|docx?|names)$", re.I
)


class LineStatistics(NamedTuple):
    """The result of `scan_lines`."""

    n_rows: int  # the line count minus one
    has_quotes: bool
    has_long_row: bool  # whether a row, with its quoted line breaks, may exceed 512 KB


def get_compression(path: Path) -> str | None:
    """Return the Arrow codec name for the suffix of `path`, or None if there is none."""
    return _COMPRESSION_BY_SUFFIX.get(path.suffix.lower())


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_COMPRESSION_BY_SUFFIX, *READ_ONLY_SUFFIXES)


def get_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a compression suffix."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def find_table_name(path: Path) -> str:
    """Return the name of the table in a ZIP archive, or else the name of `path`."""
    if path.suffix.lower() != ".zip":
        return path.name
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not _NON_TABLE_MEMBER.search(name)]
    if len(names) != 1:
        listing = ", ".join(map(repr, names[:10])) + ", ..." * (len(names) > 10)
        found = f"{len(names):,}: {listing}. Extract the one to read" if names else "none"
        raise InputError(f"the archive must contain one table, but has {found}")
    return names[0]


def open_bytes(path: Path) -> Any:
    """Open `path` as a decompressed binary stream."""
    match path.suffix.lower():
        case ".zip":
            with ZipFile(path) as archive:  # an open member outlives its archive
                return archive.open(find_table_name(path))
        case ".xz" | ".lzma":
            return lzma.open(path)
    return pa.input_stream(str(path), get_compression(path))


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """Open `path` as a decompressed text stream, skipping a UTF-8 byte order mark."""
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding)


def open_seekable(path: Path) -> io.BytesIO | io.BufferedReader:
    """Open `path` for random access. A compressed file is decompressed into memory."""
    return io.BytesIO(read_bytes(path)) if is_compressed(path) else path.open("rb")


def read_bytes(path: Path) -> bytes:
    """Return the decompressed content of `path`, after checking its size in constant memory."""
    if any(size > _MAX_BUFFER_BYTES for size in accumulate(map(len, _iter_blocks(path)))):
        raise InputError(
            "the content exceeds the limit of 1 GB for JSON and for compressed binary files. "
            "Convert it to CSV or Parquet"
        )
    return b"".join(_iter_blocks(path))


def _iter_blocks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as stream:
        yield from iter(partial(stream.read, _BLOCK_BYTES), b"")


def iter_lines(file: TextIO) -> Iterator[str]:
    """Yield the lines of `file`. Raise InputError for one that exceeds `MAX_LINE_LENGTH`."""
    for line_number, line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH), ""), 1):
        if len(line) == MAX_LINE_LENGTH:
            if "\0" in line:
                raise UnicodeError
            raise InputError(f"line {line_number} exceeds the line length limit of 4 MB")
        yield line


def read_sample_lines(path: Path, encoding: str) -> list[str]:
    """Return the lines of the first `SAMPLE_LINES` rows, or fewer if they are long."""
    lines, character_count, quote_count, row_count = list[str](), 0, 0, 0
    with open_text(path, encoding) as file:
        for line in iter_lines(file):
            if "\0" in line:
                raise UnicodeError
            lines.append(line)
            character_count += len(line)
            quote_count += line.count('"')
            row_count += quote_count % 2 == 0
            is_long = character_count >= _SAMPLE_CHARACTERS and len(lines) >= 10
            if row_count == SAMPLE_LINES or is_long:
                break
    return lines


def scan_lines(path: Path, column_count: int, *, limit_rows: bool = True) -> LineStatistics:
    """Stream a text file in constant memory, so that this can run before parsing.

    Raise InputError if `column_count`, or with `limit_rows` the cell count, exceeds the limits of
    `check_size`.
    """
    check_size(1, column_count)
    n_rows, quote_count, has_long_row = -1, 0, False
    for block in _iter_blocks(path):
        if len(block) == _BLOCK_BYTES and not has_long_row:
            has_long_row = not _has_unquoted_line_break(block, quote_count)
        data = np.frombuffer(block, np.uint8)
        n_rows += int(np.count_nonzero(data == ord("\n" if b"\n" in block else "\r")))
        if b'"' in block:
            quote_count += int(np.count_nonzero(data == ord('"')))
        check_size(n_rows if limit_rows else 1, column_count)
    return LineStatistics(n_rows, quote_count > 0, has_long_row)


def _has_unquoted_line_break(block: bytes, preceding_quote_count: int) -> bool:
    counts = (line.count(b'"') for line in io.BytesIO(block) if line.endswith(b"\n"))
    return any((preceding_quote_count + count) % 2 == 0 for count in accumulate(counts))
