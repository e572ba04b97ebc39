"""Recognition of data rows that resemble a comment, a title or totals, by the model's schema."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lvcnet.parsing.cells import DistinctValues
from lvcnet.parsing.table import Column, match_names, parse_column


def match_schema(columns: Sequence[Column], rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `rows` that have no invalid cell in `columns`, and some valid one.

    Any text is valid as an unseen category, so it counts only if it is not the row's only cell.
    """
    has_invalid, has_known, has_unseen = np.zeros((3, len(rows)), bool)
    names = match_names([column.name for column in columns], list(rows.columns))
    for column, name in zip(columns, names, strict=True):
        if name is None:
            continue
        parsed = parse_column(column, rows[name])
        if column.kind == "category":
            codes = parsed.values[parsed.codes]
            has_known |= codes >= 0
            has_unseen |= codes < 0
        else:
            distinct = DistinctValues.from_series(rows[name])
            is_missing = distinct.match_numeric_missing(column.missing_tokens)[distinct.codes]
            has_known |= ~np.isnan(parsed.values)
            has_invalid |= np.isnan(parsed.values) & ~is_missing
    cell_counts = (rows.to_numpy(object, na_value="") != "").sum(1)
    return ~has_invalid & (has_known | has_unseen & (cell_counts >= min(len(columns), 2)))
