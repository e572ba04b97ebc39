"""Dictionary encoding of a pandas column, and grouping of its distinct values by digit pattern."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple
from unicodedata import normalize
from zlib import crc32

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from lvcnet.errors import InputError, UnsupportedCellError
from lvcnet.io.table import (
    CATEGORY_MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    ROW_IN_FILE,
    TEXT,
    format_cell,
)
from lvcnet.io.text import build_string_array, get_string_buffers
from lvcnet.parsing.quoting import quote_value

_ZERO, _NINE = b"09"
# With a null, Arrow would otherwise round large integers to float64.
_NULLABLE_INT64_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_SUPERSCRIPTS = {"2": "\u00b2", "3": "\u00b3"}
# These equal a missing token up to case, but are names: sodium, address translation, people.
MISSING_TOKEN_HOMOGRAPHS = frozenset({"Na", "Nan", "NAT", "Nat", "nat"})
# Lowercase missing tokens that can also be real values. `exact_labels` treats them as values.
_AMBIGUOUS_MISSING_TOKENS = frozenset({"na", "n/a", "null"})


def decode_bytes(cell: object) -> object:
    """Decode a bytes cell as UTF-8, with escapes for invalid bytes. Return other cells as is."""
    is_binary = isinstance(cell, bytes | bytearray | memoryview)
    return str(cell, "utf-8", "backslashreplace") if is_binary else cell  # type: ignore[call-overload]


def _normalize_object(cell: object) -> object:
    return None if cell is np.ma.masked else decode_bytes(cell)


def normalize_dtype(cells: pd.Series) -> pd.Series:
    """Convert Arrow, period, sparse, bytes and long object-string columns to a canonical dtype."""
    dtype = cells.dtype
    if dtype.kind == "c":
        # scikit-learn's estimator checks match the first four words.
        raise InputError(f"Complex data not supported, in column {cells.name!r}")
    if isinstance(dtype, pd.ArrowDtype):
        converted = pa.array(cells).to_pandas(types_mapper=_NULLABLE_INT64_DTYPES.get)
        return normalize_dtype(converted.set_axis(cells.index).rename(cells.name))
    if isinstance(dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if isinstance(dtype, np.dtype) and dtype.kind in "OS":
        if (cell_type := infer_dtype(cells)).startswith(("bytes", "mixed", "unknown")):
            objects = np.fromiter(map(_normalize_object, cells.to_numpy()), object)
            cells = pd.Series(objects, cells.index, object, cells.name)
            cell_type = infer_dtype(cells)
        return cells.astype(TEXT) if len(cells) > 100 and cell_type == "string" else cells
    return cells.sparse.to_dense() if isinstance(dtype, pd.SparseDtype) else cells


def is_numeric_object_column(cells: pd.Series) -> bool:
    """Return whether `cells` has the object dtype and contains only numbers and nulls."""
    numeric_types = "floating", "integer", "mixed-integer-float", "decimal"
    return cells.dtype == np.dtype(object) and infer_dtype(cells) in numeric_types


def is_null(cell: object) -> bool:
    return (
        cell is None
        or cell is pd.NA
        or cell is pd.NaT
        or (isinstance(cell, float) and cell != cell)
    )


def cell_to_string(cell: object) -> str | None:
    """Convert a string, integer or null as `DistinctValues.strings` does. Else return None."""
    if isinstance(cell, str | bytes):
        return normalize("NFC", format_cell(decode_bytes(cell)))
    if isinstance(cell, float) and cell.is_integer():
        # A larger integer may have been rounded to float32.
        return format_cell(cell) if abs(cell) < 2**24 else None
    if isinstance(cell, int | np.integer | np.bool_) and not isinstance(cell, np.timedelta64):
        return format_cell(cell)
    return "" if is_null(cell) else None


def to_arrow_strings(cells: pd.Series) -> pa.LargeStringArray:
    """Convert a column of pandas' string dtype to one contiguous Arrow array."""
    text = pa.array(cells).cast(pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def quote_cell(cells: pd.Series, position: int) -> str:
    """Describe one cell for an error message, as in `row 3 has 'abc'`."""
    row_index = cells.index[position] if cells.index.name == ROW_IN_FILE else position
    return f"row {row_index + 1} has {quote_value(str(decode_bytes(cells.iloc[position])).strip())}"


@cache
def _build_token_array(tokens: frozenset[str]) -> pa.LargeStringArray:
    return pa.array(tokens, pa.large_string())


class DigitPattern(NamedTuple):
    """A group of values that differ only in their digits, such as all that match $9,999.99.

    A column has few patterns, so their syntax is parsed in Python and their digits in NumPy.
    """

    text: str  # trimmed, with 9 for every digit and single spaces
    indices: np.ndarray  # into `DistinctValues`
    digits: np.ndarray  # ASCII codes of shape (values, digits)

    def parse_integers(self, start: int, length: int) -> np.ndarray:
        """Return the integer that `length` digits from offset `start` form in each value."""
        integers = np.zeros(len(self.indices), int)
        for offset in range(start, start + length):
            integers = 10 * integers + (self.digits[:, offset] - _ZERO)
        return integers

    def parse_floats(self, start: int, template: str) -> np.ndarray:
        """Substitute the digits from offset `start` into a `template` such as 99.9e-9."""
        row = np.frombuffer(template.encode(), np.uint8)
        characters = np.tile(row, (len(self.indices), 1))
        characters[:, row == _NINE] = self.digits[:, start : start + template.count("9")]
        text = build_string_array(np.arange(len(characters) + 1) * len(row), characters.ravel())
        return text.cast(pa.float64()).to_numpy()


@dataclass(frozen=True)
class DistinctValues:
    """A dictionary-encoded column. Results per distinct value are expanded to rows by `codes`."""

    codes: np.ndarray  # each row's index into the distinct values
    text: pa.LargeStringArray  # trimmed, with "" for a null
    originals: np.ndarray | None = None  # the unconverted values; None for a string dtype

    @classmethod
    def from_series(cls, cells: pd.Series) -> "DistinctValues":
        if isinstance(cells.dtype, pd.StringDtype):
            encoded = to_arrow_strings(cells).dictionary_encode("encode")
            text = pc.utf8_trim_whitespace(encoded.dictionary).fill_null("")
            return cls(encoded.indices.to_numpy().astype(np.intp), text)
        codes, uniques = _factorize_by_type(cells)
        # Converting float32 to a Python float would format 0.1 as 0.10000000149.
        dtype = np.float32 if str(cells.dtype).lower() == "float32" else object
        values = np.asarray(uniques, dtype)
        strings = [
            "" if is_missing else format_cell(decode_bytes(value))
            for value, is_missing in zip(values, uniques.isna(), strict=True)
        ]
        return cls(codes, pa.array(strings, pa.large_string()), values)

    def __len__(self) -> int:
        return len(self.text)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self))

    @cached_property
    def strings(self) -> list[str]:
        """The values in Unicode NFC, because one file can mix composed and decomposed accents."""
        return [normalize("NFC", string) for string in self.text.to_pylist()]

    def match_tokens(
        self, case_insensitive: frozenset[str], case_sensitive: Sequence[str]
    ) -> np.ndarray:
        """Return a mask of the values that equal a token of either collection."""
        mask = pc.is_in(pc.ascii_lower(self.text), _build_token_array(case_insensitive))
        if case_sensitive:
            mask = pc.or_(mask, pc.is_in(self.text, pa.array(case_sensitive, pa.large_string())))
        return mask.to_numpy(zero_copy_only=False)

    def match_numeric_missing(self, missing_tokens: Sequence[str]) -> np.ndarray:
        """Return a mask of the values that count as missing in a number or date column."""
        return self.match_tokens(NUMERIC_MISSING_TOKENS, missing_tokens)

    def match_category_missing(
        self, missing_tokens: Sequence[str] = (), *, exact: bool = False
    ) -> np.ndarray:
        """Return a mask of the missing categories or labels. `exact` is `exact_labels`."""
        mask = self.match_tokens(CATEGORY_MISSING_TOKENS, missing_tokens)
        for index in np.flatnonzero(mask):
            text = self.text[index].as_py()
            is_value = text in MISSING_TOKEN_HOMOGRAPHS or (
                exact and text.lower() in _AMBIGUOUS_MISSING_TOKENS
            )
            mask[index] = text in missing_tokens or not is_value
        return mask

    def sample_by_hash(self, max_count: int) -> "DistinctValues":
        """Return at most `max_count` values, with one row each, independently of the row order."""
        text = self.text
        if len(self) > max_count:
            # Ties are included, so a checksum collision can exceed `max_count`.
            max_checksum = np.partition(self._checksums, max_count - 1)[max_count - 1]
            text = text.filter(self._checksums <= max_checksum)
        return DistinctValues(np.arange(len(text)), text.sort())

    @cached_property
    def _checksums(self) -> np.ndarray:
        encoded = self.text.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
        return np.fromiter(map(crc32, encoded), np.uint32, len(self))

    @cached_property
    def patterns(self) -> list[DigitPattern]:
        """Sorted by text, so that the row order does not break ties between units or currencies."""
        return sorted(self._iter_patterns(), key=lambda pattern: pattern.text)

    def _iter_patterns(self) -> Iterator[DigitPattern]:
        offsets, data = get_string_buffers(self.text)
        masked_data = np.where(data - _ZERO < 10, np.uint8(_NINE), data)
        encoded = build_string_array(offsets, masked_data).dictionary_encode()
        codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        for text, indices in zip(encoded.dictionary.to_pylist(), groups, strict=False):
            is_digit = np.frombuffer(text.encode(), np.uint8) == _NINE
            if is_digit.any():
                windows = np.lib.stride_tricks.sliding_window_view(data, len(is_digit))
                digits = windows[offsets[indices]][:, is_digit]
            else:
                digits = np.zeros((len(indices), 0), np.uint8)
            # A constant last digit after "m" is the exponent of a unit, as in m2.
            if text.endswith("m9") and len(set(digits[:, -1].tobytes())) == 1:
                text = text[:-1] + _SUPERSCRIPTS.get(chr(digits[0, -1]), "9")
            yield DigitPattern(" ".join(text.split()), indices, digits)


def _factorize_by_type(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Like `pd.factorize`, but equal values of different types, such as 1 and True, stay apart."""
    try:
        codes, uniques = pd.factorize(cells, use_na_sentinel=False)
    except TypeError as error:
        raise UnsupportedCellError(
            f"column {cells.name!r} must contain text, numbers or dates, got a list or dict"
        ) from error
    if cells.dtype == np.dtype(object) and infer_dtype(cells).startswith("mixed"):
        type_codes, types = pd.factorize(cells.map(type))
        keys = codes * len(types) + type_codes
        _, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
        uniques = pd.Index(cells.iloc[first_indices], object, tupleize_cols=False)
    return codes, uniques


def factorize_cells(
    cells: pd.Series, missing_tokens: Sequence[object] = (), *, exact: bool = False
) -> np.ndarray:
    """Return one code per case-insensitive distinct value, and NaN for a missing value."""
    cells = normalize_dtype(cells)
    if cells.dtype.kind in "biufMm":
        codes = pd.factorize(cells)[0]
        return np.where(codes < 0, np.nan, codes)
    distinct = DistinctValues.from_series(cells)
    codes = pc.utf8_lower(distinct.text).dictionary_encode().indices.to_numpy()
    tokens = list(map(format_cell, missing_tokens))
    is_missing = distinct.match_category_missing(tokens, exact=exact)
    return np.where(is_missing, np.nan, codes)[distinct.codes]
