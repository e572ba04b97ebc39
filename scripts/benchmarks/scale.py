"""Measure the commands' time and peak memory on large files, and their startup time."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from commands import measure_predict_command, measure_python_process, measure_train_command
from pyarrow import csv, parquet

_CHUNK_ROW_COUNT = 250_000
_STARTUP_ROW_COUNT = 100


def write_numeric_table(path: Path, n_rows: int) -> None:
    """Write 50 float64 columns and a label with 5 classes. A CSV row takes about 1 kB."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(50, 5))
    schema = pa.schema([*((f"x{i}", pa.float64()) for i in range(50)), ("label", pa.int64())])
    writer_class = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer_class(path, schema) as writer:
        for start in range(0, n_rows, _CHUNK_ROW_COUNT):
            x = rng.normal(size=(50, min(_CHUNK_ROW_COUNT, n_rows - start)))
            writer.write(pa.table([*x, np.abs(x.T @ weights).argmax(1)], schema=schema))


def write_categorical_table(path: Path, n_rows: int) -> None:
    """Write 100 columns of 200 categories each, and a binary label."""
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(200, size=(100, n_rows)), rng.normal(size=(5, 200))
    score = sum(effects[i, codes[i]] for i in range(5)) + rng.logistic(size=n_rows)
    columns = {f"c{i}": np.char.add("v", column.astype(str)) for i, column in enumerate(codes)}
    csv.write_csv(pa.table(columns | {"label": score > 0}), path)


def run_benchmarks(options: argparse.Namespace, directory: Path) -> None:
    overrides = [f"model={options.model}", *options.overrides]
    small, medium, large = options.rows
    # The last table is not trained on. It is predicted with the preceding table's model.
    tables = [
        ("csv", small),
        ("csv", medium),
        ("parquet", medium),
        ("parquet", large),
        ("csv", large),
    ]
    for index, (suffix, n_rows) in enumerate(tables):
        path = directory / f"table.{suffix}"
        # A command's peak memory includes this process's, so a worker generates the table.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            executor.submit(write_numeric_table, path, n_rows).result()
        if index < len(tables) - 1:
            run_directory = directory / f"run_{index}"
            usage = measure_train_command(path, run_directory, overrides)
            print(f"train {n_rows:,} rows of {suffix}: {usage}", flush=True)
        usage = measure_predict_command(path, run_directory)
        print(f"predict {n_rows:,} rows of {suffix}: {usage}", flush=True)

    path, n_rows = directory / "table.csv", options.categorical_rows
    write_categorical_table(path, n_rows)
    usage = measure_train_command(path, directory / "run_categorical", overrides)
    print(f"train {n_rows:,} rows x 100 columns of 200 categories: {usage}", flush=True)

    write_numeric_table(path, _STARTUP_ROW_COUNT)
    repeats = range(options.repeats)
    seconds = min(measure_predict_command(path, run_directory).seconds for _ in repeats)
    import_seconds = min(measure_python_process("-c", "import torch").seconds for _ in repeats)
    print(
        f"predict {_STARTUP_ROW_COUNT} rows: {seconds:.2f} s, "
        f"{seconds - import_seconds:.2f} s more than `import torch`"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="slp_lvc", help="lvcnet-train's model=")
    parser.add_argument(
        "--rows",
        type=int,
        nargs=3,
        default=[100_000, 1_000_000, 10_000_000],
        metavar=("SMALL", "MEDIUM", "LARGE"),
        help="row counts of the numeric tables",
    )
    parser.add_argument("--categorical-rows", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=5, help="runs of the startup measurement")
    parser.add_argument("--overrides", nargs="+", default=[], help="arguments for lvcnet-train")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_benchmarks(options, Path(directory))


if __name__ == "__main__":
    main()
