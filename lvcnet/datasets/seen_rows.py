"""A record of the rows and groups that a model has trained on, for `partial_fit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lvcnet.datasets.dataset import Dataset, to_typed_cells
from lvcnet.datasets.group_keys import hash_cells
from lvcnet.model_selection.duplicates import hash_rows
from lvcnet.parsing.table import Column

_BIT_COUNT = 2**24  # after ten million rows, 55% of new rows are still recognized as new


def compute_row_keys(data: Dataset, columns: Sequence[Column]) -> np.ndarray:
    """Hash each row's values in `columns`, independently of the category codes of `data`."""
    names = {column.name for column in columns}
    with np.errstate(all="ignore"):  # the values of a large table are already float32
        return hash_rows(
            hash_cells(to_typed_cells(column, cells))
            if column.kind == "category"
            else cells.astype(np.float32)
            for column, cells in zip(data.columns, data.cells, strict=True)
            if column.name in names
        )


@dataclass(frozen=True)
class SeenRows:
    """A Bloom filter with one hash function, which never takes a seen row or group for new."""

    bits: np.ndarray  # uint8
    is_grouped: bool = False  # whether the rows of a batch need `Grouping.keys` to count as new
    group_column: str | None = None  # without `is_grouped`, that of `Dataset.entity_ids`

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.zeros(_BIT_COUNT // 8, np.uint8))

    def find_new_rows(self, data: Dataset, row_keys: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that are known to be unseen, and in an unseen group."""
        if (group_keys := data.grouping.keys) is None:
            return ~self._contains_keys(row_keys) & (not self.is_grouped)
        return ~self._contains_keys(row_keys) & ~self._contains_keys(hash_rows([group_keys]))

    def add_rows(self, data: Dataset, row_keys: np.ndarray) -> Self | None:
        """Return a copy that contains `data`, or None if its groups cannot be recorded."""
        group_keys, group_column = data.grouping.keys, data.schema.group_column or self.group_column
        if group_keys is None and self.is_grouped:
            return None
        if data.entity_ids is not None:
            group_keys, group_column = hash_cells(data.entity_ids), str(data.entity_ids.name)
        if group_keys is not None:
            row_keys = np.append(row_keys, hash_rows([group_keys[~np.isnan(group_keys)]]))
        bits = self.bits.copy()
        np.bitwise_or.at(bits, *_locate_bits(row_keys))
        is_grouped = self.is_grouped or (data.grouping.keys is not None and not self.group_column)
        return type(self)(bits, is_grouped, group_column)

    def _contains_keys(self, keys: np.ndarray) -> np.ndarray:
        byte_indices, masks = _locate_bits(keys)
        return self.bits[byte_indices] & masks > 0


def _locate_bits(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the byte index and the bit mask of each of the uint64 `keys`."""
    byte_indices, bit_indices = np.divmod(keys % _BIT_COUNT, 8)
    return byte_indices, (1 << bit_indices).astype(np.uint8)
