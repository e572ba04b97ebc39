"""Reading and parsing the columns of `data.slices`, which need not be features."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lvcnet.datasets.builder import split_frame_columns
from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.files import FileLayout
from lvcnet.errors import InputError
from lvcnet.io.reading import read_table
from lvcnet.io.table import TEXT, FileOptions, TableHints
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.cells import DistinctValues, factorize_cells, normalize_dtype
from lvcnet.parsing.inference import CellOptions, infer_schema
from lvcnet.parsing.table import Column, find_column, parse_table


class SliceColumn(NamedTuple):
    """A parsed column. `values` has NaN for a missing value, and -1 for an unnamed category."""

    schema: Column
    values: np.ndarray


@dataclass(frozen=True)
class SliceTable:
    """The slice columns of the training, test and validation files, concatenated."""

    columns: list[SliceColumn] = field(default_factory=list)
    # By split name, the offset from a `Dataset.row_indices` entry to its row in `columns`.
    offsets: dict[str, int] = field(default_factory=dict)

    def select_rows(self, split_name: str, row_indices: np.ndarray) -> list[SliceColumn]:
        """Return the columns at the `Dataset.row_indices` of the file `split_name`."""
        indices = row_indices + self.offsets[split_name]
        return [SliceColumn(schema, values[indices]) for schema, values in self.columns]


def read_slice_cells(
    path: str,
    selectors: Sequence[str | int],
    target: str | int | None,
    data: Dataset,
    layout: FileLayout,
    file_options: FileOptions,
) -> dict[str, pd.Series]:
    """Read the unparsed columns `selectors` of the training file, including excluded rows.

    `target` is the argument of `read_dataset`, so that the same header and rows are detected.
    """
    if not selectors:
        return {}
    names = _get_file_columns(data, layout)
    selected = list(dict.fromkeys(find_column(key, names, "slices") for key in selectors))
    hints = TableHints(
        [target] if isinstance(target, str) and not target.isdigit() else [],
        missing_tokens=layout.missing,
        text_columns=[data.schema.target, *selected],
        allow_lazy_columns=True,
    )
    table = read_table(path, file_options, hints)
    for name in table.column_errors.keys() & selected:
        raise InputError(f"slices: {table.column_errors[name]}")
    columns = table.lazy_columns or split_frame_columns(table.frame)
    cells = {name: columns[name] for name in selected if name in columns}
    if [len(series) for series in cells.values()] != [data.report.source_row_count] * len(selected):
        raise InputError(f"slices: {path} had different rows or columns when it was read again")
    return cells


def build_slice_table(
    cells_by_split: Mapping[str, Mapping[str, pd.Series]],
    data: Dataset,
    layout: FileLayout,
    options: CellOptions,
) -> SliceTable:
    """Parse the cells of all files together, so that a value has the same spelling in each.

    The first split is the training file, from which `data` was built.
    """
    tables = list(cells_by_split.values())
    if not (names := list(tables[0])):
        return SliceTable()
    starts = np.cumsum([0, *(len(table[names[0]]) for table in tables[:-1])])
    # The row indices of every evaluation file continue from the training file's last row.
    offsets = (starts - data.report.source_row_count).clip(0).tolist()
    file_names = _get_file_columns(data, layout)
    categorical = [find_column(key, file_names, "categorical") for key in options.categorical]
    options = replace(options, categorical=categorical)
    columns = [
        parse_slice_column(
            name, _concatenate_cells([table[name] for table in tables]), options, data.columns
        )
        for name in names
    ]
    return SliceTable(columns, dict(zip(cells_by_split, offsets, strict=True)))


def parse_slice_column(
    name: str, cells: pd.Series, options: CellOptions, features: Sequence[Column] = ()
) -> SliceColumn:
    """Parse `cells` like a feature, or as categories if a feature would be dropped or invalid.

    A number or date in `features` retains its format, which other columns may have determined.
    """
    cells = cells.rename(name).reset_index(drop=True)
    for feature in features:
        if feature.name == name and feature.kind != "category":
            with suppress(InputError):
                overrides = options.format_overrides
                table = parse_table([feature], cells.to_frame(), overrides, check_schema=False)
                return SliceColumn(feature, table[:, 0])
    for attempt_options in options, replace(options, categorical=[name]):
        with suppress(InputError):
            inferred = infer_schema({name: cells}, len(cells), attempt_options, {})
            if name in inferred.columns:
                schema, values = inferred.columns[name]
                return SliceColumn(schema, values.astype(float))
    # The column is empty or has row IDs. For lists and dicts, this raises InputError.
    is_missing = np.isnan(factorize_cells(cells, options.missing))
    return SliceColumn(CategoryColumn(name, [], [], False), np.where(is_missing, np.nan, -1))


def _get_file_columns(data: Dataset, layout: FileLayout) -> list[str]:
    inputs, position = data.schema.inputs, layout.target_position
    return [*inputs[:position], data.schema.target, *inputs[position:]]


def _concatenate_cells(parts: list[pd.Series]) -> pd.Series:
    """Concatenate one column of several files, as text if its dtypes differ."""
    parts = [normalize_dtype(part) for part in parts]
    if any(part.dtype != parts[0].dtype for part in parts):
        parts = [
            pd.Series(distinct.text.take(distinct.codes), dtype=TEXT)
            for distinct in map(DistinctValues.from_series, parts)
        ]
    return pd.concat(parts, ignore_index=True)
