"""Parsing of, and assertions on, the text that a benchmark script prints."""

import re

import numpy as np

DATASET_NAMES = "mixed", "numeric"


def get_table(output, title):
    """Return the text of the one table whose title starts with `title`."""
    [table] = [block for block in output.strip().split("\n\n") if block.startswith(title)]
    return table


def parse_row(table, label):
    """Return the numbers, NaN included, in the one row of `table` that starts with `label`."""
    pattern = r"(?m)^" + " +".join(map(re.escape, label.split())) + r"  +(.*)$"
    [cells] = re.findall(pattern, table)
    return np.array([float(cell) for cell in cells.split() if cell not in DATASET_NAMES])


def assert_finite_rows(output, title, labels, column_count):
    table = get_table(output, title)
    for label in labels:
        values = parse_row(table, label)
        assert len(values) == column_count and np.isfinite(values).all(), table


def assert_lines(output, *templates):
    """Assert that each template matches a whole line, where {} matches a finite number."""
    for template in templates:
        pattern = r"-?\d+(\.\d+)?".join(map(re.escape, template.split("{}")))
        assert re.search(f"(?m)^ *{pattern}$", output), output
