"""Checks that compare the cells of a numeric column with each other and with the training range.

Each check reads only `ParsedColumn.cell_groups`, whose counts add up over chunks, so its result
does not depend on the chunk size.
"""

import numpy as np
import pandas as pd

from lvcnet.parsing.cells import quote_cell
from lvcnet.parsing.format_resolution import FormatEvidence, ParsedColumn


def _add_group(
    parsed: ParsedColumn, name: str, mask: np.ndarray, cells: pd.Series | None = None
) -> None:
    """Count the rows in `mask`. Passing `cells` also records the first one as an example."""
    if row_count := int(np.count_nonzero(mask)):
        example = "" if cells is None else quote_cell(cells, int(mask.argmax()))
        parsed.cell_groups[name] = FormatEvidence(row_count, example)


def count_notation(
    parsed: ParsedColumn, cells: pd.Series, kind: str, notation: str, mask: np.ndarray
) -> None:
    """Count the cells with one `notation` of a `kind`, "currencies" or "units"."""
    _add_group(parsed, f"{kind} {notation}", mask, cells)


def count_percentages(
    parsed: ParsedColumn, cells: pd.Series, is_percent: np.ndarray, max_magnitude: float
) -> None:
    magnitudes = np.abs(parsed.values)
    _add_group(parsed, "percent", is_percent, cells)
    _add_group(parsed, "percent above 1", is_percent & (magnitudes > 1))
    _add_group(parsed, "percent above range", is_percent & (magnitudes > max_magnitude))


def count_unitless_numbers(
    parsed: ParsedColumn, cells: pd.Series, is_unitless: np.ndarray | bool, min_percentage: float
) -> None:
    """Count the numbers that may be fractions. Typical percentages exceed `min_percentage`."""
    magnitudes = np.abs(parsed.values)
    is_nonzero, is_at_least_1 = is_unitless & (magnitudes > 0), is_unitless & (magnitudes >= 1)
    _add_group(parsed, "unitless from 1", is_at_least_1)
    # Quoting a cell is slow, so it is skipped if no check can fail.
    if min_percentage or not is_at_least_1.any():
        _add_group(parsed, "unitless", is_nonzero, cells)
        _add_group(parsed, "unitless below range", is_nonzero & (magnitudes < min_percentage))
        _add_group(parsed, "unitless noninteger", is_nonzero & (np.floor(magnitudes) < magnitudes))


def count_long_times(parsed: ParsedColumn, cells: pd.Series, limits: np.ndarray) -> None:
    _add_group(parsed, "long time", np.abs(parsed.values) > limits, cells)


def check_cell_groups(parsed: ParsedColumn) -> ParsedColumn:
    """Set `inconsistency` and `schema_mismatch` from the counts, and return `parsed`."""
    groups = parsed.cell_groups

    def is_majority(subset: str, group: str) -> bool:
        return subset in groups and 2 * groups[subset].row_count > groups[group].row_count

    def report_mismatch(group: str, training_description: str) -> None:
        parsed.schema_mismatch = (
            f"column {parsed.name!r}: {groups[group].example}, but the training values "
            f"{training_description}. Use the format of the training data"
        )

    def report_mixture(description: str, first_group: str, second_group: str) -> None:
        parsed.inconsistency = (
            f"column {parsed.name!r} mixes {description}: {groups[first_group].example}, but "
            f"{groups[second_group].example}. Convert the column to one of them"
        )

    has_only_fractions = "unitless" in groups and "unitless from 1" not in groups
    if is_majority("percent above range", "percent"):
        report_mismatch("percent", "were smaller and had no % sign")
    elif has_only_fractions and is_majority("percent above 1", "percent"):
        report_mixture("fractions and percentages", "unitless", "percent")
    if "unitless noninteger" in groups and is_majority("unitless below range", "unitless"):
        report_mismatch("unitless", "were percentages, with 12 for 12%")  # a spreadsheet's 0.12
    if "long time" in groups:
        report_mismatch("long time", "were shorter times")  # a spreadsheet's 46:35:00 for 46:35
    for kind in ("currencies", "units"):
        if len(notations := [name for name in groups if name.startswith(kind)]) > 1:
            report_mixture(kind, *notations[:2])
    return parsed
