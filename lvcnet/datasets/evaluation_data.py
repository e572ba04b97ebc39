"""Validation, test and update rows, parsed with the columns of the training table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lvcnet.datasets.dataset import Dataset, to_typed_cells
from lvcnet.datasets.group_keys import hash_cells
from lvcnet.errors import InputError
from lvcnet.model_selection.duplicates import find_duplicate_groups
from lvcnet.model_selection.groups import do_groups_leak_labels
from lvcnet.model_selection.label_agreement import count_label_mismatches
from lvcnet.model_selection.splits import Grouping
from lvcnet.parsing.cells import DistinctValues, normalize_dtype
from lvcnet.parsing.table import Column, FormatOverrides, match_names, parse_table, select_columns


def find_optional_column(name: str | None, frame: pd.DataFrame) -> pd.Series | None:
    """Return the column `name` of `frame`, or None if `name` is None or matches no column."""
    if name is None or match_names([name], list(map(str, frame.columns)))[0] is None:
        return None
    return select_columns([name], frame)[0]


def parse_with_new_categories(
    columns: Sequence[Column], frame: pd.DataFrame, overrides: FormatOverrides
) -> tuple[list[Column], list[np.ndarray]]:
    """Parse `frame`, and return `columns` with unseen categories appended, and their values.

    An unseen category is retained because the encoder may still have scores for its words.
    """
    columns, cells = list(columns), list(parse_table(columns, frame, overrides).T[: len(columns)])
    for index, (column, codes) in enumerate(zip(columns, cells, strict=True)):
        if column.kind == "category" and (is_unseen := codes < 0).any():
            unseen_cells = select_columns([column.name], frame)[0][is_unseen]
            distinct = DistinctValues.from_series(normalize_dtype(unseen_cells))
            new_codes, new_categories = pd.factorize(np.array(distinct.strings, object))
            codes[is_unseen] = len(column.categories) + new_codes[distinct.codes]
            columns[index] = replace(column, categories=[*column.categories, *new_categories])
    return columns, cells


def read_group_keys(
    name: str | None, frame: pd.DataFrame, columns: Sequence[Column], cells: Sequence[np.ndarray]
) -> np.ndarray | None:
    """Return `Grouping.keys` for the group column `name`, or None if `frame` lacks that column.

    `columns` and `cells` are the result of `parse_with_new_categories`.
    """
    for column, values in zip(columns, cells, strict=True):
        if column.name == name:
            return hash_cells(to_typed_cells(column, values))
    group = find_optional_column(name, frame)
    return None if group is None else hash_cells(group)


def build_evaluation_dataset(
    data: Dataset,
    frame: pd.DataFrame,
    y: np.ndarray,
    weights: np.ndarray,
    overrides: FormatOverrides,
    group_keys: np.ndarray | None = None,
) -> Dataset:
    """Parse `frame` with the columns of `data`. `y` contains indices into `data.classes`.

    The row indices continue from the last row of the training table. `group_keys` defaults to those
    of the training table's group column.
    """
    if not len(y):
        raise InputError("no row has both a label and a positive weight")
    columns, cells = parse_with_new_categories(data.columns, frame, overrides)
    cells = [
        values.astype(training_values.dtype, copy=False)
        for values, training_values in zip(cells, data.cells, strict=True)
    ]
    entity_name = None if data.entity_ids is None else str(data.entity_ids.name)
    if group_keys is None:
        group_keys = read_group_keys(data.schema.group_column, frame, columns, cells)
    return replace(
        data,
        columns=columns,
        cells=cells,
        y=y,
        weights=weights,
        row_indices=data.report.source_row_count + np.arange(len(y)),
        grouping=group_rows(group_keys, cells, y),
        entity_ids=find_optional_column(entity_name, frame),
    )


def group_rows(keys: np.ndarray | None, cells: Sequence[np.ndarray], y: np.ndarray) -> Grouping:
    """Group the rows by `keys`, or without them by duplicates."""
    return Grouping(find_duplicate_groups(cells, y)) if keys is None else Grouping.from_keys(keys)


def _group_by_leaking_entities(data: Dataset, evaluation: Dataset) -> tuple[Grouping, Grouping]:
    """Return both tables' groupings, by `entity_ids` if shared ones have correlated labels.

    Unrelated labels mean that each table numbers its rows separately, or that no label leaks.
    """
    ids, evaluation_ids = data.entity_ids, evaluation.entity_ids
    if ids is not None and evaluation_ids is not None and data.grouping.times is None:
        keys, y = [hash_cells(ids), hash_cells(evaluation_ids)], np.append(data.y, evaluation.y)
        _, group_ids = np.unique(np.concatenate(keys), return_inverse=True, equal_nan=False)
        mismatches = count_label_mismatches(group_ids, y - y.min()).sum_groups()
        if do_groups_leak_labels(str(ids.name), mismatches):
            return Grouping.from_keys(keys[0], f"by {ids.name}"), Grouping.from_keys(keys[1])
    return data.grouping, evaluation.grouping


def exclude_training_groups(data: Dataset, evaluation: Dataset) -> tuple[Dataset, list[str]]:
    """Remove the rows of `evaluation` whose group also occurs in `data`. Also return notes."""
    grouping, evaluation_grouping = _group_by_leaking_entities(data, evaluation)
    training_keys, keys = grouping.keys, evaluation_grouping.keys
    description = f"the split {grouping.description}"
    if training_keys is None:
        return evaluation, []
    if keys is None:
        return evaluation, [f"the groups are unknown, so {description} does not apply to its rows"]
    is_shared = np.isin(keys, training_keys)
    if is_shared.all():
        raise InputError(
            f"every row belongs to a group of the training rows, which violates {description}. "
            "Evaluate on other groups. If the model will only predict for known groups, set "
            "data.group=none, or groups='none' in fit"
        )
    if not is_shared.any():
        return evaluation, []
    note = (
        f"excluded {is_shared.sum():,} of {len(keys):,} rows from the score, because their "
        f"{len(pd.unique(keys[is_shared])):,} groups also have training rows ({description})"
    )
    return evaluation.take_rows(np.flatnonzero(~is_shared)), [note]


def append_validation_rows(data: Dataset, validation: Dataset) -> Dataset:
    """Append `validation`, a result of `build_evaluation_dataset`, to `data`.

    Every label of `validation` must be a class of `data`.
    """
    grouping = data.grouping
    # If the training rows are split by time alone, added groups would change their splits.
    is_ungrouped = grouping.groups is None and (
        validation.grouping.groups is None or grouping.times is not None
    )
    train_groups, validation_groups = (
        np.arange(len(dataset)) if dataset.grouping.groups is None else dataset.grouping.groups
        for dataset in (data, validation)
    )
    groups = np.concatenate([train_groups, train_groups.max() + 1 + validation_groups])
    times, keys = grouping.times, grouping.keys
    if times is not None:
        times = np.append(times, np.full(len(validation), np.inf))
    if keys is not None:
        missing_keys, validation_keys = np.full(len(validation), np.nan), validation.grouping.keys
        keys = np.append(keys, missing_keys if validation_keys is None else validation_keys)
    return replace(
        data,
        columns=validation.columns,
        cells=[np.concatenate(pair) for pair in zip(data.cells, validation.cells, strict=True)],
        y=np.concatenate([data.y, validation.y]),
        weights=np.concatenate([data.weights, validation.weights]),
        row_indices=np.concatenate([data.row_indices, validation.row_indices]),
        grouping=replace(grouping, groups=None if is_ungrouped else groups, times=times, keys=keys),
        n_validation_rows=len(validation),
    )
