"""The fitted map from a user's table to a network's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from lvcnet.ops.dispatch import MIN_KERNEL_ROWS, use_cpu_default_device
from lvcnet.ops.features import Cells, FeatureArrays, Features, FeatureTransform, featurize_cells
from lvcnet.ops.scoring import FoldingCache
from lvcnet.parsing.records import Records, Rows, SmallBatchParser, as_frame
from lvcnet.parsing.schema import MonotonicConstraints
from lvcnet.parsing.table import (
    Column,
    get_source_column_indices,
    parse_columns,
    parse_table,
    resolve_column_formats,
)
from lvcnet.preprocessing.ordinary_cells import OrdinaryCells

# The number of feature values in a block, chosen so that they stay in the CPU cache until read.
_BLOCK_VALUES = 2**21
# Up to this many rows, copying a numeric frame is faster than iterating over its columns.
_MAX_COPIED_ROWS = 4096


class FeatureMap(NamedTuple):
    """One set of features, as tensors for torch and as arrays for the kernels."""

    tensors: Features
    folding_cache: FoldingCache

    @property
    def arrays(self) -> FeatureArrays:
        return self.folding_cache.features

    @classmethod
    def from_features(cls, features: Features) -> Self:
        return cls(features, FoldingCache(features.to_arrays()))


@dataclass(frozen=True)
class Encoder:
    """Encodes a table as a float32 tensor of shape (n_rows, n_features) when called.

    The columns of a data frame are matched by name, and those of an array by position.

    Attributes
    ----------
    inputs : list of str
        The names of all input columns of the training table, in order.
    columns : list of Column
        The columns that are used, with their parsing formats.
    features : Features
        The map from parsed values to features. It refers to ``columns`` by index.
    constraints : MonotonicConstraints or None
        The columns whose features, apart from indicators of states, never fall as the value rises.
    check_schema : bool
        Whether to raise for a column that parses but seems formatted differently from training.
    """

    inputs: list[str]
    columns: list[Column]
    features: Features
    constraints: MonotonicConstraints | None = None
    check_schema: bool = True

    @cached_property
    def unchecked(self) -> "Encoder":
        """This encoder with `check_schema=False`."""
        return replace(self, check_schema=False)

    @property
    def n_features(self) -> int:
        return len(self.features.source)

    @cached_property
    def input_indices(self) -> list[int]:
        """The index in `inputs` of each of `columns`."""
        index_by_name = {name: index for index, name in enumerate(self.inputs)}
        return [index_by_name[column.name] for column in self.columns]

    @cached_property
    def feature_columns(self) -> Tensor:
        """The index in `columns` of each feature's source column, with shape (features,)."""
        source = self.features.source
        return source.new_tensor(get_source_column_indices(self.columns))[source]

    @cached_property
    def column_kinds(self) -> np.ndarray:
        """The `kind` of each of `columns`."""
        return np.array([column.kind for column in self.columns])

    @cached_property
    def feature_map(self) -> FeatureMap:
        """The features that apply to the output of `parse_table` and then `ordinary_cells`."""
        return FeatureMap.from_features(self.ordinary_cells.route_features(self.features))

    @cached_property
    def ordinary_cells(self) -> OrdinaryCells:
        cell_count = len(get_source_column_indices(self.columns))
        return OrdinaryCells.from_columns(self.columns, range(len(self.columns)), cell_count)

    @cached_property
    def feature_directions(self) -> Tensor:
        """Each feature's required effect on the probability of class 1: -1, 1, or 0 for any."""
        constraints = self.constraints or MonotonicConstraints(1, {})
        directions = [constraints.get_direction(column.name, 1) for column in self.columns]
        is_quantity = self.features.transforms <= FeatureTransform.HARD_CLIP
        return self.features.output_scale.new_tensor(directions)[self.feature_columns] * is_quantity

    def __call__(self, table: Rows) -> Tensor:
        """Encode `table` as a float32 tensor of shape (rows, features)."""
        cells, features = self.prepare_cells(table)
        with use_cpu_default_device():
            return self._encode_cells(table, cells[:], features.tensors)

    def encode_blocks(self, table: Rows | Records) -> Iterator[Tensor]:
        """Encode `table` in blocks of rows."""
        cells, features = self.prepare_cells(table)
        for block in self._iter_blocks(cells):
            yield self._encode_cells(table, block, features.tensors)

    def featurize_blocks(
        self, cells: np.ndarray, features: Features | None = None
    ) -> Iterator[Tensor]:
        """Encode `cells`, the output of `parse_table`, in blocks of rows."""
        for block in self._iter_blocks(cells):
            yield self.featurize_cells(block, features)

    def featurize_cells(self, cells: np.ndarray, features: Features | None = None) -> Tensor:
        """Encode `cells`, the output of `parse_table`, by default with this encoder's features."""
        extended = self.ordinary_cells.append_copies(cells)
        return featurize_cells(extended, features or self.feature_map.tensors)[0]

    def get_quantities(self, cells: np.ndarray) -> np.ndarray:
        """Return each column's value as the features see it, which is NaN if it is special."""
        ordinary_cells, column_count = self.ordinary_cells, len(self.columns)
        if not len(ordinary_cells.indices):
            return cells[:, :column_count]
        return ordinary_cells.append_copies(cells)[
            :, ordinary_cells.ordinary_indices[:column_count]
        ]

    def scale_features(self, scales: Tensor) -> Self:
        """Return an encoder whose output is multiplied by `scales`."""
        return replace(self, features=self.features.scale_outputs(scales))

    def select_features(self, indices: Tensor) -> "Encoder":
        """Return the encoder of the features at `indices`, without the columns that none reads.

        The table must have no free text, whose word scores are cells without a column.
        """
        features = self.features.select_features(indices)
        column_indices, source = features.source.unique(return_inverse=True)
        columns = [self.columns[index] for index in column_indices]
        return replace(self, columns=columns, features=features._replace(source=source))

    def mask_columns(self, column_mask: np.ndarray) -> Features:
        """Return `features` with those of the columns in `column_mask` fixed at their mean, 0."""
        multipliers = self.features.output_scale.new_tensor(~column_mask)
        return self.features.scale_outputs(multipliers[self.feature_columns])

    def get_masked_feature_map(self, column_mask: np.ndarray) -> FeatureMap:
        """Return the result of `mask_columns`, cached so that its folded tables are reused."""
        if (key := column_mask.tobytes()) not in self._masked_feature_maps:
            features = self.ordinary_cells.route_features(self.mask_columns(column_mask))
            self._masked_feature_maps[key] = FeatureMap.from_features(features)
        return self._masked_feature_maps[key]

    def find_most_extreme_column(self, x: Tensor) -> Tensor:
        """Return, for each encoded row, the index of the column that is farthest from its mean."""
        squared_norms = x.new_zeros(len(x), len(self.columns))
        return squared_norms.index_add_(1, self.feature_columns, x.square()).argmax(1)

    def prepare_cells(self, table: Rows | Records) -> tuple[Cells, FeatureMap]:
        """Convert `table` to numbers with minimal copying, and return the features that read them.

        The numbers may be infinite. A caller that detects this must call `parse_table`, which
        raises an error that names the row and column.
        """
        if (matrix := self._to_numeric_matrix(table)) is not None:
            return self._positional_cells.extend_lazily(matrix), self._positional_feature_map
        if (cells := self._small_batch_parser(table)) is not None:
            return self.ordinary_cells.append_copies(cells), self.feature_map
        frame = as_frame(table, self.inputs)
        parsed = parse_columns(self.columns, frame, check_finite=False)
        resolve_column_formats(self.columns, parsed.columns, {}, check_schema=self.check_schema)
        return self.ordinary_cells.extend_lazily(parsed), self.feature_map

    def parse_table(self, table: Rows | Records) -> np.ndarray:
        """Parse `table` to a matrix with one column for each of `columns`, then the word scores.

        The values are numbers, days since 1970, or category codes.
        """
        if (matrix := self._to_numeric_matrix(table)) is not None:
            if len(self.columns) != len(self.inputs):
                matrix = matrix[:, self.input_indices]
            if not np.isinf(matrix).any():
                return matrix if matrix.dtype == np.float32 else matrix.astype(float, copy=False)
        if (cells := self._small_batch_parser(table)) is not None:
            return cells
        frame = as_frame(table, self.inputs)
        return parse_table(self.columns, frame, {}, check_schema=self.check_schema)

    def _iter_blocks(self, cells: Cells) -> Iterator[np.ndarray]:
        n_blocks = max(len(cells) // max(_BLOCK_VALUES // self.n_features, MIN_KERNEL_ROWS), 1)
        for index in range(n_blocks):
            yield cells[len(cells) * index // n_blocks : len(cells) * (index + 1) // n_blocks]

    def _encode_cells(self, table: Rows | Records, cells: np.ndarray, features: Features) -> Tensor:
        encoded, has_infinite_cell = featurize_cells(cells, features)
        if has_infinite_cell:
            self.parse_table(table)  # raises an error that names the row and column
        return encoded

    def _to_numeric_matrix(self, table: Rows | Records) -> np.ndarray | None:
        """Return `table` as an array in the order of `inputs`, or None if it requires parsing."""
        if not self._accepts_raw_numbers or isinstance(table, list | np.ma.MaskedArray):
            return None
        if isinstance(table, np.ndarray):
            return table if table.dtype.kind in "fiub" else None
        if len(table) > _MAX_COPIED_ROWS or table.columns.tolist() != self.inputs:
            return None
        matrix = table.to_numpy()
        return matrix if matrix.dtype.kind in "fiu" else None

    @cached_property
    def _masked_feature_maps(self) -> dict[bytes, FeatureMap]:
        return {}

    @cached_property
    def _small_batch_parser(self) -> SmallBatchParser:
        return SmallBatchParser(self.columns, self.inputs)

    @cached_property
    def _accepts_raw_numbers(self) -> bool:
        return all(
            column.kind == "number" and column.accepts_raw_numbers for column in self.columns
        )

    @cached_property
    def _positional_feature_map(self) -> FeatureMap:
        """The features that apply to the output of `_to_numeric_matrix`."""
        source = self.features.source
        input_source = source.new_tensor(self.input_indices)[source]
        features = self.features._replace(source=input_source)
        return FeatureMap.from_features(self._positional_cells.route_features(features))

    @cached_property
    def _positional_cells(self) -> OrdinaryCells:
        return OrdinaryCells.from_columns(self.columns, self.input_indices, len(self.inputs))
