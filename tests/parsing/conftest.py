import pandas as pd

from lvcnet.parsing.inference import CellOptions, infer_schema
from lvcnet.parsing.table import parse_table


def to_series(cells):
    return cells if isinstance(cells, pd.Series) else pd.Series(cells, dtype="string")


def fit_column(cells, **options):
    """Infer a column from the training `cells`, and return it with their parsed values."""
    table = {"x": to_series(cells).rename("x")}
    schema = infer_schema(table, len(cells), CellOptions(**options), {})
    assert not schema.dropped
    return schema.columns["x"]


def get_drop_reason(cells):
    """Return why training drops a column of `cells`, or None if it retains the column."""
    table = {"x": to_series(cells).rename("x")}
    return infer_schema(table, len(cells), CellOptions(), {}).dropped.get("x")


def parse_cells(column, cells, **format_overrides):
    """Parse inference `cells` with a fitted `column`."""
    frame = pd.DataFrame({"x": to_series(cells)})
    return parse_table([column], frame, format_overrides)[:, 0].tolist()
