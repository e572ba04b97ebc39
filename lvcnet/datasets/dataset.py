"""Parsed, labeled rows, ready to be split and encoded."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from lvcnet.io.writing import escape_control_characters
from lvcnet.model_selection.splits import NO_GROUPING, Grouping
from lvcnet.parsing.inference import IDENTIFIER
from lvcnet.parsing.quoting import truncate_text
from lvcnet.parsing.schema import TableSchema
from lvcnet.parsing.table import Column, format_column_name, format_list
from lvcnet.preprocessing.encoder import Encoder

_BLOCK_CELLS = 2**21
_MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True)
class _RowSubsetView(Sequence[np.ndarray]):
    """Gathers a column's rows on access, so that a split does not copy the entire table."""

    columns: Sequence[np.ndarray]
    row_indices: np.ndarray

    @classmethod
    def from_columns(cls, columns: Sequence[np.ndarray], row_indices: np.ndarray) -> Self:
        if isinstance(columns, _RowSubsetView):
            return cls(columns.columns, columns.row_indices[row_indices])
        return cls(columns, row_indices)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, column_index: Any) -> Any:
        return self.columns[column_index][self.row_indices].astype(float, copy=False)


@dataclass(frozen=True)
class LoadReport:
    """What was dropped or merged while a table was loaded."""

    source_row_count: int  # the rows of the user's table, excluded ones too
    unlabeled_row_count: int = 0
    dropped: dict[str, str] = field(default_factory=dict)  # column name: reason
    merged_classes: str = ""
    notes: list[str] = field(default_factory=list)
    label_warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Dataset:
    """Parsed, labeled rows, stored by column."""

    cells: Sequence[np.ndarray]  # the values of each of `columns`, as `parse_table` returns them
    columns: list[Column]
    classes: np.ndarray
    y: np.ndarray  # indices into `classes`
    weights: np.ndarray
    row_indices: np.ndarray  # in the user's table
    schema: TableSchema
    report: LoadReport
    grouping: Grouping = NO_GROUPING
    n_validation_rows: int = 0  # the number of trailing rows that the user provided for validation
    class_weight: str | list[float] | None = None  # "balanced", or one factor for each class
    # A dropped column such as a patient ID that is not the group here, but may recur in other
    # tables.
    entity_ids: pd.Series | None = None
    original_table: pd.DataFrame | np.ndarray | None = None  # read only by a custom teacher

    def __len__(self) -> int:
        return len(self.y)

    def take_rows(self, indices: np.ndarray) -> Self:
        """Return the rows at `indices`, with none of them marked as validation rows."""
        return replace(
            self,
            cells=_RowSubsetView.from_columns(self.cells, indices),
            y=self.y[indices],
            weights=self.weights[indices],
            row_indices=self.row_indices[indices],
            grouping=self.grouping.take_rows(indices),
            n_validation_rows=0,
            entity_ids=None,
        )

    def with_notes(self, notes: list[str]) -> Self:
        """Return this dataset with `report.notes` replaced by `notes`."""
        return replace(self, report=replace(self.report, notes=notes))

    @property
    def non_validation_rows(self) -> slice:
        """The rows before the user-provided validation rows."""
        return slice(len(self) - self.n_validation_rows)

    @property
    def class_counts(self) -> np.ndarray:
        """The number of `non_validation_rows` in each class."""
        return np.bincount(self.y[self.non_validation_rows], minlength=len(self.classes))

    @property
    def class_weight_sums(self) -> np.ndarray:
        """The total weight of the `non_validation_rows` in each class."""
        rows = self.non_validation_rows
        return np.bincount(self.y[rows], self.weights[rows], len(self.classes))

    def compute_training_weights(self) -> np.ndarray:
        """Multiply each row's weight by its class weight."""
        if self.class_weight == "balanced":
            return self.weights / self.class_weight_sums[self.y]
        factors = 1 if self.class_weight is None else np.take(self.class_weight, self.y)
        return self.weights * factors

    def get_unused_columns(self, encoder_columns: Sequence[Column]) -> dict[str, str]:
        """Map each candidate identifier that is not in `encoder_columns` to its drop reason."""
        names = {column.name for column in encoder_columns}
        return {name: IDENTIFIER for name in self.schema.candidate_identifiers if name not in names}

    def compute_fingerprint(self) -> str:
        """Hash everything in this dataset that can affect a fit."""
        metadata = self.columns, self.classes.tolist(), self.n_validation_rows, self.class_weight
        digest = hashlib.sha256(repr(metadata).encode())
        row_arrays = self.y, self.weights, self.grouping.groups, self.grouping.times
        for array in chain(self.cells, row_arrays):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def to_frame(self) -> pd.DataFrame:
        """Return a typed frame. It is already validated, so read it with `Encoder.unchecked`."""
        arrays = {
            column.name: to_typed_cells(column, cells)
            for column, cells in zip(self.columns, self.cells, strict=True)
        }
        return pd.DataFrame(arrays, copy=False)

    def iter_frames(self) -> Iterator[pd.DataFrame]:
        """Yield the result of `to_frame` in blocks of rows."""
        block_count = len(self) * len(self.columns) // _BLOCK_CELLS + 1
        for block in np.array_split(np.arange(len(self)), min(block_count, max(len(self), 1))):
            yield self.take_rows(block).to_frame()

    def encode_into(self, x: Tensor, encoder: Encoder) -> None:
        """Write the encoded rows to the first rows of `x`, one block at a time."""
        start = 0
        for frame in self.iter_frames():
            x[start : start + len(frame)] = encoder.unchecked(frame)
            start += len(frame)

    def format_summary(self) -> list[str]:
        """Return lines that describe the rows, classes, columns and split constraints."""
        report, row_line = self.report, f"rows: {len(self):,}"
        if report.unlabeled_row_count:
            row_line += f" ({report.unlabeled_row_count:,} unlabeled rows excluded)"
        class_entries = [
            f"{truncate_text(str(label))} ({count:,})"
            for label, count in zip(self.classes, self.class_counts, strict=True)
        ]
        lines = [
            row_line,
            f"target: {self.schema.target}",
            f"classes ({len(class_entries)}): {format_list(class_entries)}",
        ]
        if report.merged_classes:
            lines.append(f"merged classes: read {report.merged_classes}")
        lines += [f"warning: {message}" for message in report.label_warnings]
        for kind in ("number", "category", "date"):
            names = [format_column_name(column) for column in self.columns if column.kind == kind]
            if names:
                lines.append(f"{kind} columns ({len(names)}): {format_list(names)}")
        lines += [f"dropped {name}: {reason}" for name, reason in report.dropped.items()]
        lines += report.notes + self._describe_grouping()
        return [escape_control_characters(line) for line in lines]

    def _describe_grouping(self) -> list[str]:
        grouping, rules = self.grouping, []
        if grouping.groups is not None:
            group_count = len(np.unique(grouping.groups))
            if not grouping.description:
                return [
                    f"split: {len(self) - group_count:,} rows are duplicates, and are in the same "
                    "partition as their originals"
                ]
            rules.append(f"each of the {group_count:,} groups is in a single partition")
        if grouping.times is not None:
            rules.append("the latest rows are held out")
        description = grouping.description
        return [f"split {description}: {', and '.join(rules)}"] if description else []


def to_typed_cells(column: Column, cells: np.ndarray) -> pd.Series:
    """Convert category codes to a categorical, and days since 1970 to timestamps."""
    if column.kind == "category":
        codes = np.nan_to_num(cells, nan=-1).astype(int)
        return pd.Series(pd.Categorical.from_codes(codes, column.categories))
    if column.kind == "date":
        offsets = np.rint(cells * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        cells = offsets + np.datetime64(0, "us")
    return pd.Series(cells, copy=False)
