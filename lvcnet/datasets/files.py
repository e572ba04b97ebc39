"""Reading the training file, and reading inference files with the same layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.roles import ColumnRoles
from lvcnet.datasets.row_matching import match_schema
from lvcnet.errors import InputError
from lvcnet.io.reading import read_chunks, read_table
from lvcnet.io.table import FileOptions, Table, TableHints, format_cell
from lvcnet.parsing.inference import CellOptions
from lvcnet.parsing.table import Column, find_column, match_names

# For a larger table, Arrow's pool is released: it held the text, which is larger than the values.
_RELEASE_MEMORY_CELLS = 10_000_000


@dataclass(frozen=True)
class FileLayout:
    """The layout of the training file, which resolves ambiguities in an inference file."""

    target_position: int
    format: str = "csv"
    header: bool = True
    second_header: bool = False
    missing: Sequence[str] = ()
    separator: str | None = None
    sheet: str | int | None = None


class InferenceTable(NamedTuple):
    """The rows of an inference file, or one chunk of them."""

    frame: pd.DataFrame
    labels: pd.Series | None  # None if the file has no target column
    notes: list[str]
    n_rows: int  # an estimate for the entire file, even in a chunk
    # If a headerless file appears to lack the target, the columns that may contain it instead.
    target_candidates: list[str]


def read_dataset(
    path: str | Path,
    target: str | int | None,
    drop: Sequence[str | int],
    file_options: FileOptions,
    cell_options: CellOptions,
    roles: ColumnRoles,
) -> tuple[Dataset, FileLayout]:
    """Read a training file, and return it with the layout that `read_inference_table` takes.

    `target` defaults to the last column that is not in `drop` or `roles`.
    """
    expected_names = [target] if isinstance(target, str) and not target.isdigit() else []
    missing_tokens = [format_cell(token) for token in cell_options.missing]
    hints = TableHints(expected_names, missing_tokens=missing_tokens, allow_lazy_columns=True)
    excluded = [*drop, *roles.get_columns().values()]
    trailing_positions = [-1 - offset for offset in range(len(excluded) + 1)]
    possible_targets = trailing_positions if target is None else [target]
    text_columns = [*possible_targets, *cell_options.categorical, *excluded]
    table = read_table(path, file_options, replace(hints, text_columns=text_columns))
    names = list(table.frame.columns)
    try:
        dropped = [find_column(key, names, "drop") for key in drop]
        for name, message in table.column_errors.items():
            if name not in dropped:
                raise InputError(message)
        roles = roles.resolve_names(names)
        excluded = [*dropped, *roles.get_columns().values()]
        if target is None:
            target = next((name for name in reversed(names) if name not in excluded), -1)
        target = find_column(target, names, "target")
        if target in roles.get_columns().values():
            raise InputError(f"target={target!r} cannot also be the group, time or weight column")
        categorical = [find_column(key, names, "categorical") for key in cell_options.categorical]
        if table.decimal_separators.keys() & {target, *categorical, *excluded}:
            # An empty column shifted the positions, so a text column was converted to numbers.
            table = read_table(path, file_options, hints)
        columns = table.lazy_columns or split_frame_columns(table.frame)
        table.frame = pd.DataFrame()  # lets `build_dataset` free each column after parsing it
        labels = columns.pop(target)
        dataset = build_dataset(
            columns,
            labels,
            target,
            weights=table.weights,
            drop=dropped,
            roles=roles,
            options=cell_options,
            decimal_separators=table.decimal_separators,
        )
    except InputError as error:  # the notes name the chosen sheet and header, a possible cause
        lines = [str(error), *(f"Note: {note}" for note in table.notes)]
        raise InputError(".\n".join(lines)) from error
    if len(dataset) * len(names) > _RELEASE_MEMORY_CELLS:
        pa.default_memory_pool().release_unused()
    layout = FileLayout(
        target_position=names.index(target),
        format=table.format,
        header=table.has_header,
        second_header=len(table.header_rows) > 1,
        missing=hints.missing_tokens,
        separator=table.separator,
        sheet=file_options.sheet,
    )
    return dataset.with_notes(table.notes + dataset.report.notes), layout


def read_inference_table(
    path: str | Path,
    inputs: list[str],
    target: str,
    layout: FileLayout | None,
    options: FileOptions,
    columns: Sequence[Column] = (),
) -> InferenceTable:
    """Read an entire inference file.

    A headerless file must have the training file's columns in order, with or without `target`.
    `columns` are those that the model uses. A row that they parse is never skipped.
    """
    (table,) = read_inference_chunks(path, inputs, target, layout, options, None, columns)
    return table


def read_inference_chunks(
    path: str | Path,
    inputs: list[str],
    target: str,
    layout: FileLayout | None,
    options: FileOptions,
    chunk_rows: int | None,
    columns: Sequence[Column] = (),
) -> Iterator[InferenceTable]:
    """Read an inference file in chunks. See `read_inference_table` and `TableHints.chunk_rows`."""
    layout = layout or FileLayout(len(inputs))
    position = layout.target_position
    all_names = [*inputs[:position], target, *inputs[position:]]

    def match_data_rows(rows: pd.DataFrame, has_header: bool) -> np.ndarray:
        if not (layout.header and has_header):
            names = inputs if rows.shape[1] == len(inputs) else all_names
            rows = rows.iloc[:, : len(names)].set_axis(names[: rows.shape[1]], axis=1)
        return match_schema(columns, rows)

    hints = TableHints(
        # A headerless file's column names are positions, which would match any small integer cell.
        names=inputs if layout.header else (),
        width=len(all_names),
        header=layout.header,
        second_header=layout.second_header,
        missing_tokens=layout.missing,
        separator=layout.separator,
        sheet=layout.sheet,
        include_index=layout.header,
        chunk_rows=chunk_rows,
        default_format="libsvm" if layout.format == "libsvm" else "csv",
        match_data_rows=match_data_rows,
    )
    required_names = [*([column.name for column in columns] or inputs), target]
    for chunk_index, table in enumerate(read_chunks(path, options, hints)):
        frame, notes, target_candidates = table.frame, table.notes, []
        if not layout.header or not table.has_header:
            frame = _name_columns_by_position(table, path, inputs, all_names)
            if frame.shape[1] == len(inputs):
                target_candidates = inputs[max(position - 1, 0) : position + 1]
            if table.header_rows and chunk_index == 0:
                notes = [*notes, "read the first row as a header; header=false reads it as data"]
        renamed = dict(zip(table.frame.columns, frame.columns, strict=True))
        errors = {renamed.get(name, name): error for name, error in table.column_errors.items()}
        for name in match_names(required_names, [*frame.columns, *errors]) if errors else ():
            if name in errors:
                raise InputError(f"cannot read {path}: {errors[name]}")
        target_column = match_names([*inputs, target], list(frame.columns))[-1]
        labels = None if target_column is None else frame.pop(target_column)
        yield InferenceTable(frame, labels, notes, table.n_rows or len(frame), target_candidates)


def _name_columns_by_position(
    table: Table, path: str | Path, inputs: list[str], all_names: list[str]
) -> pd.DataFrame:
    """Name the columns `inputs`, or `all_names` if the table also has the target column."""
    column_count = table.frame.shape[1]
    if column_count not in (len(inputs), len(all_names)):
        raise InputError(
            f"{path} has {column_count} columns. Without a header, columns are matched by "
            f"position, so it must have the training file's {len(all_names)} columns in order, "
            f"or {len(inputs)} without the target"
        )
    return table.frame.set_axis(all_names if column_count == len(all_names) else inputs, axis=1)
