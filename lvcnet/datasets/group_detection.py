"""The default split constraint of a table: a detected group column, or else duplicate rows."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from lvcnet.datasets.dataset import to_typed_cells
from lvcnet.datasets.group_keys import hash_cells
from lvcnet.model_selection.duplicates import find_duplicate_groups, hash_rows
from lvcnet.model_selection.groups import GroupCandidate, GroupColumn, find_group_column
from lvcnet.model_selection.splits import Grouping
from lvcnet.parsing.cells import factorize_cells
from lvcnet.parsing.inference import CellOptions, InferredSchema
from lvcnet.parsing.tokenization import is_free_text

DETECTED_GROUP_WITH_TIME_REASON = "it identifies groups of rows with correlated labels"
DETECTED_GROUP_REASON = f"{DETECTED_GROUP_WITH_TIME_REASON}, so it is taken as the group"
_CATEGORY_SAMPLE_SIZE = 20


class RawColumn(NamedTuple):
    """An unparsed column: long identifiers would collide once parsed as floats."""

    cells: pd.Series
    codes: np.ndarray  # the output of `factorize_cells`


def detect_grouping(
    grouping: Grouping,
    inferred: InferredSchema,
    raw_columns: Mapping[str, RawColumn],
    y: np.ndarray,
    options: CellOptions,
) -> tuple[Grouping, GroupColumn | None]:
    """Return the grouping by a detected column or else by duplicates, and that column, if any.

    `raw_columns` has the columns that are in `drop` or have an identifier's name. A `grouping` by
    time is the user's choice, and is returned unchanged.
    """
    features = {name: cells for name, (_, cells) in inferred.columns.items()}
    candidates = list(_iter_candidates(inferred, raw_columns, options))
    row_hashes = hash_rows(features.values())
    detected = find_group_column(candidates, features, y, row_hashes)
    if grouping.times is not None:
        return grouping, detected
    if detected is None:
        return Grouping(_find_duplicates(features, inferred, y, row_hashes)), None
    if detected.name in raw_columns:
        cells = raw_columns[detected.name].cells
    elif detected.name in inferred.identifiers:
        cells = inferred.identifiers[detected.name]
    else:
        cells = to_typed_cells(*inferred.columns[detected.name])
    return Grouping.from_keys(hash_cells(cells, options.missing), f"by {detected.name}"), detected


def _find_duplicates(
    features: Mapping[str, np.ndarray], inferred: InferredSchema, y: np.ndarray, hashes: np.ndarray
) -> np.ndarray | None:
    """The encoder may discard a candidate identifier, so it must not hide duplicates."""
    others = [features[name] for name in features if name not in inferred.candidate_identifiers]
    groups = find_duplicate_groups(others, y) if 0 < len(others) < len(features) else None
    return find_duplicate_groups(list(features.values()), y, hashes) if groups is None else groups


def _iter_candidates(
    inferred: InferredSchema, raw_columns: Mapping[str, RawColumn], options: CellOptions
) -> Iterator[GroupCandidate]:
    for name in {**inferred.identifiers, **raw_columns}:
        if name in raw_columns:
            yield GroupCandidate(name, raw_columns[name].codes, "category")
        else:
            codes = factorize_cells(inferred.identifiers[name], options.missing)
            yield GroupCandidate(name, codes, "code")
    for name, (column, values) in inferred.columns.items():
        if name in raw_columns:
            continue
        if column.kind != "category":
            yield GroupCandidate(name, values, column.kind)
        elif is_free_text(column.categories):
            yield GroupCandidate(name, values, "text")
        else:
            sample = column.categories[:_CATEGORY_SAMPLE_SIZE]
            have_digits = all(re.search(r"\d", text) for text in sample)
            are_codes = have_digits and name not in inferred.declared_categorical
            yield GroupCandidate(name, values, "code" if are_codes else "category")
