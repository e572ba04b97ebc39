"""Reader for a Parquet or Feather file, or a directory of such files that form one table."""

import json
import re
from collections import UserDict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lvcnet.errors import InputError
from lvcnet.io.header import find_duplicate_names
from lvcnet.io.streams import READ_ONLY_SUFFIXES, read_bytes
from lvcnet.io.table import (
    MAX_CELLS,
    ROW_IN_FILE,
    FileOptions,
    Table,
    TableHints,
    check_size,
    merge_batches,
)

# By default, integer columns with nulls become floats, which lose the last digits of long IDs.
_NULLABLE_DTYPES = {
    pa.from_numpy_dtype(dtype.numpy_dtype): dtype
    for prefix in ("Int", "UInt")
    for dtype in map(pd.api.types.pandas_dtype, (f"{prefix}{bits}" for bits in (8, 16, 32, 64)))
} | {pa.bool_(): pd.BooleanDtype()}
# In nanoseconds, the default, INT96 timestamps after the year 2262 overflow silently.
_PARQUET_OPTIONS = {"coerce_int96_timestamp_unit": "us"}


def read_columnar(
    file_format: str, path: Path, _: FileOptions, hints: TableHints
) -> Iterator[Table]:
    """Yield the table in chunks, or once with lazily loaded columns if `hints` allows that."""
    dataset = _Dataset(file_format, path, include_index=hints.include_index)
    names, n_rows = dataset.schema.names, dataset.n_rows
    check_size(1 if hints.chunk_rows else n_rows, len(names))
    table = Table(pd.DataFrame(columns=names), n_rows=n_rows, column_errors=dataset.column_errors)
    if hints.allow_lazy_columns and n_rows and names:
        yield replace(table, lazy_columns=_LazyColumns(dataset))
        return
    row_offset, batch_rows = 0, hints.get_rows_per_chunk(len(names)) or max(n_rows, 1)
    batches = dataset.iter_batches(names, batch_rows)
    for chunk in merge_batches(batches, hints.chunk_rows and batch_rows):
        yield replace(table, frame=(frame := _convert_to_frame(chunk, row_offset)))
        row_offset += len(frame)


class _Fragment:
    """One file. Its columns are the partition keys, a named pandas index, then the data columns."""

    def __init__(
        self, fragment: Any, partition_keys: dict[str, Any], *, include_index: bool
    ) -> None:
        self.fragment, self.path = fragment, fragment.path
        self.metadata = getattr(fragment, "metadata", None)  # None for a Feather file
        self.partition_keys = partition_keys
        self.physical_schema = schema = fragment.physical_schema
        self.column_errors = find_duplicate_names(schema.names)
        self.pandas_metadata: dict[str, Any] = schema.pandas_metadata or {}
        index_levels = self.pandas_metadata.get("index_columns", [])
        index_names = [level for level in index_levels if level in schema.names]
        include_index &= not any(name.startswith("__index_level_") for name in index_names)
        # pandas stores a RangeIndex in the metadata, as its start and step.
        self.range_indexes = {
            str(level["name"]): level
            for level in index_levels
            if isinstance(level, dict) and level["name"] and include_index
        }
        virtual_types = dict.fromkeys(partition_keys, pa.string())
        virtual_types |= dict.fromkeys(self.range_indexes, pa.int64())
        excluded_names = {*index_names, *self.column_errors}
        data_names = [name for name in schema.names if name not in excluded_names]
        names = index_names + data_names if include_index else data_names
        self.types = {name: dtype for name, dtype in virtual_types.items() if name not in names}
        self.types |= {name: _get_storage_type(schema.field(name).type) for name in names}
        if self.metadata is not None:
            self.n_rows = self.metadata.num_rows
        elif self.column_errors:  # `count_rows` rejects duplicate names
            self.n_rows = sum(map(len, self._iter_physical_batches(data_names[:1], MAX_CELLS)))
        else:
            self.n_rows = fragment.count_rows()

    def iter_batches(self, schema: pa.Schema, max_rows: int) -> Iterator[pa.Table]:
        """Yield the columns of `schema`, cast to its types, in batches of at most `max_rows`."""
        physical_names = [name for name in schema.names if name in self.physical_schema.names]
        row_offset = 0
        for batch in self._iter_physical_batches(physical_names, max_rows):
            row_indices = np.arange(row_offset, row_offset + len(batch))
            row_offset += len(batch)
            columns = [self._build_column(field, batch, row_indices) for field in schema]
            yield pa.table(columns, schema=schema)

    def _iter_physical_batches(self, names: list[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet

        if self.metadata is None:
            # A scanner would read ahead without a bound.
            indices = list(map(self.physical_schema.get_field_index, names))
            with self.fragment.open() as file:
                reader = pa.ipc.open_file(
                    file, options=pa.ipc.IpcReadOptions(included_fields=indices)
                )
                for batch in map(reader.get_batch, range(reader.num_record_batches)):
                    yield from pa.table(batch).to_batches(max_rows)
            return
        # Without a buffered stream, an entire row group would be in memory at once.
        options = {"metadata": self.metadata, "buffer_size": 2**18, "pre_buffer": False}
        with self.fragment.open() as file:
            reader = parquet.ParquetFile(file, **options, **_PARQUET_OPTIONS)
            yield from reader.iter_batches(max_rows, columns=names)

    def _build_column(
        self, field: pa.Field, batch: pa.RecordBatch, row_indices: np.ndarray
    ) -> pa.Array:
        if field.name in self.physical_schema.names:
            column = batch[field.name]
        elif range_index := self.range_indexes.get(field.name):
            column = pa.array(range_index["start"] + range_index["step"] * row_indices)
        else:
            column = pa.repeat(self.partition_keys[field.name], len(row_indices))
        try:
            return column.cast(options=pc.CastOptions(field.type, allow_time_truncate=True))
        except pa.ArrowException as error:
            raise InputError(
                f"column {field.name!r} has type {column.type} in {self.path}, which is "
                f"incompatible with the other files ({error})"
            ) from error


class _Dataset:
    """The files under `path` in natural order. A directory such as `year=2024` adds a column."""

    def __init__(self, file_format: str, path: Path, *, include_index: bool) -> None:
        from pyarrow import dataset

        self.path, root = path, path.resolve()
        is_parquet = file_format == "parquet"
        arrow_format = (
            dataset.ParquetFileFormat(**_PARQUET_OPTIONS) if is_parquet else dataset.IpcFileFormat()
        )
        # The suffix of an Arrow codec, as in .parquet.gz, denotes compression inside the file.
        if path.suffix.lower() in READ_ONLY_SUFFIXES and path.is_file():
            fragments = [arrow_format.make_fragment(pa.py_buffer(read_bytes(path)))]
        else:
            # Without an explicit schema, Arrow rejects duplicate names.
            fragments = dataset.dataset(root, pa.schema([]), arrow_format).get_fragments()
        self.files = [
            _Fragment(
                fragment,
                _parse_partition_keys(Path(fragment.path), root) if path.is_dir() else {},
                include_index=include_index,
            )
            for fragment in sorted(fragments, key=lambda file: _get_natural_sort_key(file.path))
        ]
        if not self.files:
            raise InputError("the directory contains no files")
        first_file = self.files[0]
        self.n_rows = sum(file.n_rows for file in self.files)
        self.column_errors = first_file.column_errors
        for file in self.files:
            if unmatched_names := file.types.keys() ^ first_file.types.keys():
                raise InputError(
                    f"only one of {first_file.path} and {file.path} has the column "
                    f"{min(unmatched_names)!r}"
                )
        types = {
            name: _unify_types({file.types[name] for file in self.files})
            for name in first_file.types
        }
        # The metadata restores pandas dtypes. It is valid only for columns that are not cast.
        column_metadata = [
            column
            for column in first_file.pandas_metadata.get("columns", [])
            if (name := column.get("field_name")) in types and types[name] == first_file.types[name]
        ]
        overrides = {"columns": column_metadata, "index_columns": [], "column_indexes": []}
        metadata = {"pandas": json.dumps(first_file.pandas_metadata | overrides)}
        self.schema = pa.schema(types, metadata)

    def iter_batches(self, names: list[str], max_rows: int) -> Iterator[pa.Table]:
        """Yield the columns `names` of all files, in batches of at most `max_rows`."""
        schema = pa.schema(map(self.schema.field, names), self.schema.metadata)
        for file in self.files:
            yield from file.iter_batches(schema, max_rows)


def _get_storage_type(dtype: pa.DataType) -> pa.DataType:
    """Unwrap Arrow's own extension types, such as JSON, that it cannot convert to pandas."""
    is_extension = isinstance(dtype, pa.BaseExtensionType)
    is_convertible = isinstance(dtype, pa.ExtensionType | pa.UuidType)
    return dtype.storage_type if is_extension and not is_convertible else dtype


def _widen_type(dtype: pa.DataType, types: set[pa.DataType]) -> pa.DataType:
    """Return a replacement for `dtype` if Arrow's promotion of `types` could overflow."""
    has_decimal = any(pa.types.is_decimal(other) for other in types)
    if pa.types.is_integer(dtype) and (has_decimal or pa.uint64() in types):
        return pa.decimal128(20)
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return pa.timestamp("us", getattr(dtype, "tz", None))
    return pa.duration("us") if pa.types.is_duration(dtype) else dtype


def _unify_types(types: set[pa.DataType]) -> pa.DataType:
    """Return the common type, or else string, whose values are later parsed like CSV cells."""
    if len(types) == 1:
        return next(iter(types))
    try:
        schemas = [pa.schema({"": _widen_type(dtype, types)}) for dtype in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.large_string()


def _parse_partition_keys(path: Path, root: Path) -> dict[str, str | None]:
    """Return the Hive partition values in `path` as strings, which preserves leading zeros."""
    directories = path.relative_to(root).parts[:-1]
    pairs = (map(unquote, name.split("=", 1)) for name in directories if "=" in name)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


class _LazyColumns(UserDict[str, pd.Series]):
    """Reads a column on each access, so that the entire raw table is never in memory."""

    def __init__(self, dataset: _Dataset) -> None:
        super().__init__()
        self.dataset = dataset
        self.data: dict[str, Any] = dict.fromkeys(dataset.schema.names)

    def __getitem__(self, name: str) -> pd.Series:
        if (column := self.data[name]) is not None:
            return column
        try:
            table = pa.concat_tables(self.dataset.iter_batches([name], self.dataset.n_rows))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"cannot read {name!r} from {self.dataset.path}: {error}") from error
        return _convert_to_frame(table, 0)[name]


def _convert_to_frame(table: pa.Table, row_offset: int) -> pd.DataFrame:
    frame = table.to_pandas(types_mapper=_NULLABLE_DTYPES.get, split_blocks=True)
    frame.columns = table.column_names
    frame.index = pd.RangeIndex(row_offset, row_offset + len(frame), name=ROW_IN_FILE)
    return frame


def _get_natural_sort_key(path: str) -> list[str | int]:
    """Return a key that sorts part.9 before part.10."""
    tokens = re.split(r"([0-9]+)", path)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
