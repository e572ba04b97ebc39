"""Time CSV reading and schema inference against `pandas.read_csv`, on generated tables."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import generate_mixed_table, print_table, time_fastest_call

from lvcnet.datasets import sources

_SHORT_TABLE_ROW_COUNT = 1000
_WIDE_TABLE_ROW_COUNT = 500


def generate_tables(
    n_rows: int, wide_column_count: int
) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Yield each table's description, its rows, and the options for `to_csv` and `read_csv`."""
    rng, mixed = np.random.default_rng(0), generate_mixed_table(n_rows).x
    timestamps = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=n_rows), "s")
    formatted_columns = {
        "x0": timestamps,
        "x1": timestamps.strftime("%d/%m/%Y"),
        "x2": (5000 * mixed["x2"]).map("${:,.2f}".format),
    }
    yield "12 numeric and 6 text columns", mixed, {}
    yield "the same with decimal commas", mixed, {"sep": ";", "decimal": ","}
    yield "the same with 5% missing values", mixed.mask(rng.random(mixed.shape) < 0.05), {}
    yield "the same with timestamps, dates and currency", mixed.assign(**formatted_columns), {}
    short_table = mixed[:_SHORT_TABLE_ROW_COUNT]
    yield f"the same, {len(short_table):,} rows", short_table, {}
    yield "50 columns at full precision", pd.DataFrame(rng.normal(size=(n_rows, 50))), {}
    yield "20 integer columns", pd.DataFrame(rng.integers(100, size=(n_rows, 20))), {}
    wide_table = pd.DataFrame(rng.normal(size=(_WIDE_TABLE_ROW_COUNT, wide_column_count)).round(4))
    yield f"{wide_column_count:,} columns, {len(wide_table):,} rows", wide_table, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=3000, help="columns of the widest table")
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for description, table, csv_options in generate_tables(options.rows, options.columns):
            table = table.add_prefix("c").assign(label=np.arange(len(table)) % 3)
            table.to_csv(path, index=False, **csv_options)
            lvcnet_ms = 1e3 * time_fastest_call(partial(sources.load_file, str(path)), 1.0)
            pandas_ms = 1e3 * time_fastest_call(partial(pd.read_csv, path, **csv_options), 1.0)
            results[description] = {
                "lvcnet, ms": lvcnet_ms,
                "pandas, ms": pandas_ms,
                "ratio": lvcnet_ms / pandas_ms,
            }
    print_table(f"{options.rows:,} rows unless stated", pd.DataFrame(results).T)


if __name__ == "__main__":
    main()
