"""Detection of a group column, such as a patient ID. No result depends on the row order."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from lvcnet.model_selection.column_names import (
    has_group_name,
    has_identifier_name,
    has_subject_name,
)
from lvcnet.model_selection.duplicates import hash_rows
from lvcnet.model_selection.label_agreement import (
    MismatchCounts,
    compute_mismatch_probability,
    count_label_mismatches,
)

# Effective group counts. A column with fewer values is an ordinary category, unless its name says
# that they are study subjects.
_MIN_GROUP_COUNT, _MIN_SUBJECT_COUNT = 20, 5
# The limits on observed / expected label mismatches, with and without further evidence.
_MAX_MISMATCH_RATIO, _MAX_CODE_MISMATCH_RATIO = 0.2, 0.05
_MIN_CODE_COUNT = 40
_MIN_VALUES_PER_ROW = 0.1  # of a high-cardinality column
# Serial numbers use this fraction of the integers in their range.
_MIN_SERIAL_DENSITY = 0.9
# A numeric column is nominal if adjacent groups differ in label at this multiple of the chance rate
# or more, since its order then carries no information.
_MIN_NOMINAL_MISMATCH_RATIO = 0.7
# A column is clustered if at most this fraction of its variance within a class is within groups.
_MAX_WITHIN_GROUP_VARIANCE = 1 / 3
_SCREENING_ROWS, _CLUSTERING_ROWS = 4000, 100_000


class GroupCandidate(NamedTuple):
    """A column to test as the group column."""

    name: str
    values: np.ndarray  # numbers or category codes, with NaN for a missing value
    # "code" is text with digits, such as "K17". "category" may legitimately determine the label,
    # as a job title does. "text" is free text.
    kind: Literal["code", "category", "text", "number", "date"]


class GroupColumn(NamedTuple):
    """A detected group column."""

    name: str
    # Whether its values only name the groups. If not, the column also stays a feature.
    is_identifier: bool


class _Groups(NamedTuple):
    """The rows that have a value in a candidate column, grouped by that value."""

    row_indices: np.ndarray
    ids: np.ndarray  # (rows,) indices into `values`
    values: np.ndarray  # (groups,) sorted

    @classmethod
    def from_values(cls, values: np.ndarray, mask: np.ndarray | bool = True) -> "_Groups":
        row_indices = np.flatnonzero(~np.isnan(values) & mask)
        return cls(row_indices, *pd.factorize(values[row_indices], sort=True))

    @property
    def effective_count(self) -> int:
        """The inverse Simpson index, which is small if a few groups contain most rows."""
        return round(len(self.ids) ** 2 / max(np.square(np.bincount(self.ids)).sum(), 1))


def has_many_groups(values: np.ndarray) -> bool:
    """Whether `values` are integers that repeat, and form enough groups to be an identifier."""
    groups = _Groups.from_values(values)
    is_repeated = len(groups.values) < len(groups.ids)
    return is_repeated and groups.effective_count >= _MIN_GROUP_COUNT and _are_integers(values)


def do_groups_leak_labels(name: str, mismatches: MismatchCounts) -> bool:
    """Whether the total `mismatches` in the groups of the column `name` are few enough to leak."""
    is_consistent = mismatches.observed <= _MAX_MISMATCH_RATIO * mismatches.expected
    return bool(mismatches.is_significantly_below(1) and (is_consistent or has_subject_name(name)))


def find_group_column(
    candidates: Sequence[GroupCandidate],
    features: Mapping[str, np.ndarray],
    y: np.ndarray,
    row_hashes: np.ndarray,
) -> GroupColumn | None:
    """Return the best candidate whose groups have correlated labels and denote entities, or None.

    `features` maps column names to values, and `row_hashes` is their `hash_rows`.
    """
    labeled_row_hashes = hash_rows([y], row_hashes)
    is_first_copy = ~pd.Series(labeled_row_hashes).duplicated().to_numpy()
    sample = np.flatnonzero(is_first_copy & _sample_by_hash(row_hashes, _SCREENING_ROWS))
    matches = []
    for candidate in candidates:
        name, values, kind = candidate
        if _is_excluded_by_sample(name, values[sample], y[sample]) or not _are_integers(values):
            continue
        # Copies of a row have one label in any column's groups, so they are no evidence.
        mask = is_first_copy
        if name not in features and not mask.all():
            mask = ~pd.Series(hash_rows([values], labeled_row_hashes)).duplicated().to_numpy()
        groups = _Groups.from_values(values, mask)
        other_columns = [cells for other_name, cells in features.items() if other_name != name]
        if other_columns and _are_groups_entities(candidate, groups, other_columns, y, row_hashes):
            is_serial = kind == "number" and (
                len(groups.values) >= _MIN_SERIAL_DENSITY * (np.ptp(groups.values) + 1)
            )
            match = GroupColumn(name, is_serial or kind in ("code", "category"))
            sort_key = not has_identifier_name(name), not match.is_identifier, len(groups.values)
            matches.append((sort_key, match))
    return min(matches)[1] if matches else None


def _sample_by_hash(row_hashes: np.ndarray, max_rows: int) -> np.ndarray:
    """Return a mask of at most about `max_rows` rows."""
    return row_hashes % np.uint64(len(row_hashes) // max_rows + 1) == 0


def _is_excluded_by_sample(name: str, values: np.ndarray, y: np.ndarray) -> bool:
    """Whether a sample shows that the column is continuous, or has far too many mismatches."""
    if not _are_integers(values):
        return True
    groups = _Groups.from_values(values)
    if has_subject_name(name) or not len(groups.ids):
        return False
    mismatches = count_label_mismatches(groups.ids, y[groups.row_indices]).sum_groups()
    return bool(mismatches.is_significantly_above(2 * _MAX_MISMATCH_RATIO))


def _are_integers(values: np.ndarray) -> bool:
    return not (np.floor(values) < values).any()


def _are_groups_entities(
    candidate: GroupCandidate,
    groups: _Groups,
    other_columns: Sequence[np.ndarray],
    y: np.ndarray,
    row_hashes: np.ndarray,
) -> bool:
    """Whether splitting `groups` would leak their labels, and they denote entities.

    An age or a job title can also determine the label, so a candidate must look like an identifier
    too: by its name, by the similarity of each group's rows, or by being high-cardinality codes.
    """
    group_count, labels = groups.effective_count, y[groups.row_indices]
    is_subject = has_subject_name(candidate.name)
    if group_count < (_MIN_SUBJECT_COUNT if is_subject else _MIN_GROUP_COUNT):
        return False
    mismatches = count_label_mismatches(groups.ids, labels).sum_groups()
    # With about one group per class, the groups are the classes and cannot be held out.
    has_enough_groups = len(groups.values) >= 2 * len(pd.unique(labels))
    if not (has_enough_groups and do_groups_leak_labels(candidate.name, mismatches)):
        return False
    is_ordered = candidate.kind in ("number", "date")
    has_high_cardinality = len(groups.values) >= _MIN_VALUES_PER_ROW * len(labels)
    is_code = (
        has_high_cardinality
        and group_count >= _MIN_CODE_COUNT
        and mismatches.observed <= _MAX_CODE_MISMATCH_RATIO * mismatches.expected
        and (candidate.kind == "code" or (is_ordered and _is_nominal(groups, labels)))
    )
    if is_code or has_group_name(candidate.name):
        return True
    is_sampled = _sample_by_hash(row_hashes, _CLUSTERING_ROWS)
    is_sampled &= np.bincount(groups.row_indices, minlength=len(y)) > 0
    sample = _Groups.from_values(candidate.values, is_sampled)
    fractions = np.array(
        [_compute_within_group_variance(column, sample, y, is_ordered) for column in other_columns]
    )
    # A column that is constant within large groups is an attribute, as GDP is of a country.
    is_measured = (fractions > 0) | has_high_cardinality
    clustered_count = (is_measured & (fractions < _MAX_WITHIN_GROUP_VARIANCE)).sum()
    return bool(3 * clustered_count >= max(int(is_measured.sum()), 1))


def _is_nominal(groups: _Groups, labels: np.ndarray) -> bool:
    """Whether the order of the groups, which have nearly one label each, is uninformative."""
    group_labels = np.zeros(len(groups.values), int)
    np.maximum.at(group_labels, groups.ids, labels)
    chance_rate = compute_mismatch_probability(group_labels)
    return bool((np.diff(group_labels) != 0).mean() >= _MIN_NOMINAL_MISMATCH_RATIO * chance_rate)


def _compute_within_group_variance(
    column: np.ndarray, groups: _Groups, y: np.ndarray, is_ordered: bool
) -> float:
    """Return the fraction of the within-class variance of `column`'s ranks that is within `groups`.

    It is 1 for a smooth trend along ordered groups, such as that of birth year with age.
    """
    ranks = pd.Series(column[groups.row_indices]).rank(na_option="top")
    residuals = (ranks - ranks.groupby(y[groups.row_indices]).transform("mean")).to_numpy()
    sizes = np.bincount(groups.ids)
    if (scale := residuals.var() * (sizes - 1).sum()) == 0:
        return 1.0
    means = np.bincount(groups.ids, residuals) / sizes
    # Von Neumann's ratio is about 2 for independent means, and near 0 for a trend.
    if is_ordered and np.square(np.diff(means)).sum() <= means.var() * (len(means) - 1):
        return 1.0
    return float((ranks - ranks.groupby(groups.ids).transform("mean")).pow(2).sum() / scale)
