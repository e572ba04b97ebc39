"""Extra cells that hide special values from the features that treat a column as a quantity."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

import numpy as np

from lvcnet.ops.features import Cells, Features, FeatureTransform
from lvcnet.parsing.special_values import get_special_numbers
from lvcnet.parsing.table import Column


@dataclass(frozen=True)
class OrdinaryCells:
    """Appends a copy of each column that has special values, with NaN in their place.

    Indicators read the original cell, and all other features the copy. A special value is then
    neither missing nor a quantity, and the kernels need no case for it.
    """

    cell_count: int  # before the copies
    indices: np.ndarray  # of the cells that are copied
    codes: np.ndarray  # (most codes, copies), padded with NaN

    @classmethod
    def from_columns(
        cls, columns: Sequence[Column], cell_indices: Sequence[int], cell_count: int
    ) -> Self:
        """`cell_indices` locates each of `columns` among the `cell_count` cells."""
        numbers = dict(zip(cell_indices, map(get_special_numbers, columns), strict=True))
        numbers = {index: codes for index, codes in numbers.items() if codes}
        codes = np.array(list(zip_longest(*numbers.values(), fillvalue=np.nan)), float)
        return cls(cell_count, np.array(list(numbers), np.int64), codes)

    @property
    def ordinary_indices(self) -> np.ndarray:
        """For each original cell, the index of its copy if it has one, else its own."""
        indices = np.arange(self.cell_count)
        indices[self.indices] = self.cell_count + np.arange(len(self.indices))
        return indices

    def route_features(self, features: Features) -> Features:
        """Return `features` for the result of `append_copies`."""
        if not len(self.indices):
            return features
        source, transforms = features.source, features.transforms
        is_indicator = (transforms == FeatureTransform.INDICATOR) | (
            transforms == FeatureTransform.MISSING
        )
        copies = source.new_tensor(self.ordinary_indices)[source]
        return features._replace(source=source.where(is_indicator, copies))

    def append_copies(self, cells: np.ndarray) -> np.ndarray:
        if not len(self.indices):
            return cells
        extended = np.empty((self.cell_count + len(self.indices), len(cells)))
        extended[: self.cell_count] = cells.T
        copies = extended.take(self.indices, 0, extended[self.cell_count :], mode="clip")
        np.putmask(copies, (copies == self.codes[..., None]).any(0), np.nan)
        return extended.T

    def extend_lazily(self, cells: Cells) -> Cells:
        """Return cells that append the copies to each slice, while that is in the cache."""
        return _ExtendedCells(self, cells) if len(self.indices) else cells


@dataclass(frozen=True)
class _ExtendedCells:
    extension: OrdinaryCells
    cells: Cells

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), self.extension.cell_count + len(self.extension.indices)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        return self.extension.append_copies(self.cells[rows])
