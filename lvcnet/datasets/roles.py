"""The group, time and weight columns, which are not used as features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from lvcnet.datasets.group_keys import hash_cells
from lvcnet.errors import InputError
from lvcnet.model_selection.splits import Grouping
from lvcnet.parsing.cells import factorize_cells, quote_cell
from lvcnet.parsing.inference import IDENTIFIER, CellOptions, infer_schema
from lvcnet.parsing.table import find_column

type ColumnRole = str | int | pd.Series | None  # a column's name, position or values
NO_GROUPS = "none"


@dataclass(frozen=True)
class ColumnRoles:
    """The group, time and weight that the user specified."""

    group: ColumnRole = None  # `NO_GROUPS` disables the detection of groups and duplicates
    time: ColumnRole = None
    weight: ColumnRole = None

    @property
    def is_grouping_disabled(self) -> bool:
        return isinstance(self.group, str) and self.group == NO_GROUPS

    def get_columns(self) -> dict[str, str | int]:
        """Map each role that refers to a column of the table to its name or position."""
        roles = replace(self, group=None) if self.is_grouping_disabled else self
        return {role: key for role, key in vars(roles).items() if isinstance(key, str | int)}

    def resolve_names(self, names: Sequence[str]) -> Self:
        """Return these roles with each column reference replaced by its match in `names`."""
        resolved = {role: find_column(key, names, role) for role, key in self.get_columns().items()}
        return replace(self, **resolved)

    def get_cells(self, role: str, table: Mapping[str, pd.Series]) -> pd.Series | None:
        """Return the values of `role`, or None if it is unset. Names must already be resolved."""
        value = getattr(self, role)
        if role in self.get_columns():
            return table[value]
        return value if isinstance(value, pd.Series) else None


def read_weights(
    cells: pd.Series, labels: np.ndarray | pd.Series, options: CellOptions
) -> np.ndarray:
    """Parse and validate a weight column. An unlabeled row is not checked, and gets weight 1."""
    label_codes = factorize_cells(pd.Series(labels), exact=options.exact_labels)
    weights, is_labeled = np.ones(len(cells)), ~np.isnan(label_codes)
    weights[is_labeled] = _parse_role_column(cells[is_labeled], options, "weight", ("number",))
    if (weights < 0).any():
        invalid_cell = quote_cell(cells, int(weights.argmin()))
        raise InputError(f"weight column {cells.name!r} must not be negative, but {invalid_cell}")
    if not weights.any():
        raise InputError(f"weight column {cells.name!r} must not be 0 in every row")
    return weights


def build_grouping(
    group: pd.Series | None, time: pd.Series | None, options: CellOptions
) -> Grouping:
    """Build the split constraints from the `group` and `time` that the user specified."""
    grouping = Grouping()
    if group is not None:
        grouping = Grouping.from_keys(hash_cells(group, options.missing))
    times = None
    if time is not None and getattr(time.dtype, "ordered", False) and time.notna().all():
        times = time.cat.codes.to_numpy(float)
    elif time is not None:
        times = _parse_role_column(time, options, "time", ("number", "date"))
    names = [str(cells.name) for cells in (group, time) if cells is not None]
    return replace(grouping, times=times, description=f"by {' and '.join(names)}" if names else "")


def _parse_role_column(
    cells: pd.Series, options: CellOptions, role: str, allowed_kinds: tuple[str, ...]
) -> np.ndarray:
    """Parse `cells` like a feature column, and raise for a missing value or a disallowed kind."""
    # The suffix prevents a column with a name such as "id" from being dropped as row names.
    name = f"{cells.name} (the {role})"
    options = replace(options, categorical=[])
    inferred = infer_schema({name: cells.rename(name)}, len(cells), options, {})
    column, values = inferred.columns.get(name, (None, np.full(len(cells), np.nan)))
    expected = " or ".join(f"{kind}s" for kind in allowed_kinds)
    rule = f"{role} column {cells.name!r} must contain {expected}"
    if inferred.dropped.get(name) == IDENTIFIER or (column and column.kind not in allowed_kinds):
        raise InputError(f"{rule}, but {quote_cell(cells, 0)}")
    if (is_missing := np.isnan(values)).any():
        raise InputError(f"{rule} in every row, but {quote_cell(cells, int(is_missing.argmax()))}")
    return values
