"""Summary statistics of the training rows that are assigned to each centroid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from lvcnet.inspection.marginals import Marginals
from lvcnet.parsing.formatting import format_values, to_typed_values
from lvcnet.parsing.special_values import mask_special_values
from lvcnet.parsing.table import Column

# The median of fewer rows could disclose a training row.
_MIN_ROWS = 5
# The fraction of a centroid's rows that a category needs to be reported as its typical value.
_MIN_MODE_FRACTION = 1 / 3
_MAX_DISTINCTIVE_COLUMNS = 3
# The deviation from the marginal distribution, as a fraction of rows, of a distinctive value.
_MIN_DEVIATION = 0.15


@dataclass(frozen=True)
class PrototypeProfiles:
    """Statistics of the training rows whose prediction each centroid determines."""

    row_fractions: np.ndarray  # (centroids,) the fraction of all rows assigned to the centroid
    accuracies: np.ndarray  # (centroids,) the fraction of its rows that have its class
    # (centroids, columns) the most frequent category's code or -1, or the median or special value
    # minus the minimum of the column's range
    typical_values: np.ndarray
    # (centroids, columns) True if over half of the values are missing, or there are too few rows
    is_missing: np.ndarray

    @classmethod
    def fit(
        cls,
        columns: Sequence[Column],
        cells: np.ndarray,
        sources: np.ndarray | None,
        assigned_centroids: np.ndarray,
        true_class_centroids: np.ndarray,
        marginals: Marginals,
        n_centroids: int,
    ) -> Self:
        """Compute the profiles from the parsed training rows `cells`.

        `assigned_centroids` has the centroid that determines each row's prediction, and
        `true_class_centroids` has the best centroid of each row's true class. A centroid of a rare
        class may have almost no assigned rows, so it then uses `true_class_centroids`. Rows that
        all have the same ID in `sources`, such as those of one patient, yield no profile.
        """
        counts = np.bincount(assigned_centroids, minlength=n_centroids)
        typical_values = np.full((n_centroids, len(columns)), np.nan)
        for centroid, count in enumerate(counts):
            assignments = assigned_centroids if count >= _MIN_ROWS else true_class_centroids
            rows = np.flatnonzero(assignments == centroid)
            if len(rows) >= _MIN_ROWS and (sources is None or np.ptp(sources[rows]) > 0):
                members = cells[rows, : len(columns)]
                typical_values[centroid] = _compute_typical_row(columns, members, marginals)
        is_correct = assigned_centroids == true_class_centroids
        accuracies = np.bincount(assigned_centroids, is_correct, n_centroids) / counts.clip(1)
        return cls(
            (counts / counts.sum()).astype(np.float32),
            accuracies.astype(np.float32),
            np.nan_to_num(typical_values).clip(-1e38, 1e38).astype(np.float32),
            np.isnan(typical_values),
        )

    def to_frame(
        self,
        columns: Sequence[Column],
        marginals: Marginals,
        importances: np.ndarray,
        labels: np.ndarray,
    ) -> pd.DataFrame:
        """Return one row for each centroid, whose class labels are `labels`."""
        cells = np.where(self.is_missing, np.nan, self.typical_values) + marginals.ranges[0]
        numeric_indices = _find_numeric_columns(columns)
        medians = marginals.round_values(cells[:, numeric_indices], numeric_indices)
        cells[:, numeric_indices] = medians.clip(*marginals.ranges[:, numeric_indices])
        for index, column in enumerate(columns):
            for code in column.special_values if column.kind == "number" else ():
                offset = np.float32(code - marginals.ranges[0, index])
                cells[
                    (self.typical_values[:, index] == offset) & ~self.is_missing[:, index], index
                ] = code
        quantiles = marginals.cells[:, : len(columns)]
        statistics = {
            "(class)": labels,
            "(share)": self.row_fractions.astype(float),
            "(accuracy)": np.where(self.row_fractions > 0, self.accuracies, np.nan).astype(float),
            "(sets it apart)": _describe_distinctive_values(columns, cells, quantiles, importances),
        }
        typical_values = {
            column.name: to_typed_values(column, cells[:, index])
            for index, column in enumerate(columns)
        }
        return pd.DataFrame(statistics | typical_values).rename_axis("centroid")


def _find_numeric_columns(columns: Sequence[Column]) -> np.ndarray:
    """Return the indices of the number and date columns."""
    return np.flatnonzero([column.kind != "category" for column in columns])


def _compute_typical_row(
    columns: Sequence[Column], cells: np.ndarray, marginals: Marginals
) -> np.ndarray:
    """Return one row of `typical_values`.

    Where under half of `cells` is ordinary, it has the most frequent special value, or else NaN.
    """
    numeric_indices = _find_numeric_columns(columns)
    ordinary = np.column_stack(list(map(mask_special_values, columns, cells.T)))
    sorted_cells = np.sort(ordinary, 0)  # NaN sorts last
    valid_counts = np.count_nonzero(~np.isnan(sorted_cells), 0)
    row = sorted_cells[(valid_counts - 1) // 2, np.arange(cells.shape[1])].astype(float)
    for index in np.setdiff1d(np.flatnonzero(valid_counts), numeric_indices):
        codes = sorted_cells[: valid_counts[index], index].astype(int)
        code_counts = np.bincount(codes + 1)  # the code of an unknown category is -1
        has_mode = code_counts.max() >= _MIN_MODE_FRACTION * valid_counts[index]
        row[index] = code_counts.argmax() - 1 if has_mode else -1
    medians = marginals.round_values(row[numeric_indices], numeric_indices)
    row[numeric_indices] = medians - marginals.ranges[0, numeric_indices]
    for index in np.flatnonzero(2 * valid_counts < len(cells)):
        states, counts = np.unique(cells[np.isnan(ordinary[:, index]), index], return_counts=True)
        row[index] = states[counts.argmax()] - marginals.ranges[0, index]
    return row


def _describe_distinctive_values(
    columns: Sequence[Column], cells: np.ndarray, quantiles: np.ndarray, importances: np.ndarray
) -> list[str]:
    """Describe the important values in each row of `cells` that deviate most from `quantiles`."""
    is_category = np.array([column.kind == "category" for column in columns])
    ordinary, ordinary_quantiles = (
        np.column_stack(list(map(mask_special_values, columns, values.T)))
        for values in (cells, quantiles)
    )
    is_special = np.isnan(ordinary) & ~np.isnan(cells)
    # The fractions of the training distribution that are below, above and equal to each value.
    below, above = (
        compare(ordinary[:, None], ordinary_quantiles).mean(1) for compare in (np.greater, np.less)
    )
    equal = (cells[:, None] == quantiles).mean(1)
    is_state = is_special | (is_category & (cells >= 0))
    deviations = np.where(is_state, 1 - equal, np.abs(below - above) * ~is_category) / 2
    scores = np.where(deviations >= _MIN_DEVIATION, deviations * np.sqrt(importances), 0)

    def describe_value(centroid: int, index: int) -> str:
        column = columns[index]
        value = format_values(column, cells[centroid, [index]])[0]
        if is_state[centroid, index]:
            return f"{column.name} is {value}"
        directions = ("late", "early") if column.kind == "date" else ("high", "low")
        direction = directions[int(below[centroid, index] < above[centroid, index])]
        return f"{direction} {column.name} ({value})"

    return [
        "; ".join(
            describe_value(centroid, index)
            for index in np.argsort(-column_scores)[:_MAX_DISTINCTIVE_COLUMNS]
            if column_scores[index]
        )
        for centroid, column_scores in enumerate(scores)
    ]
