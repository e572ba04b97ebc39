"""Time the piecewise linear classifier's threshold search against its reference implementation."""

import argparse
import runpy
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from common import read_labeled_csv, time_call

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.model_selection.splits import sample_per_class
from plc.builders import THRESHOLDS, TomekGraph
from plc.construction import Construction

# Runs one trial at a time, and shares no work between thresholds.
REFERENCE_PATH = Path(__file__).resolve().parents[2] / "tests/plc/oracle.py"
_PROTOTYPES_PER_CLASS = 10


def build_problem(
    path: Path, rows_per_class: int, repeat_count: int = 1
) -> tuple[torch.Tensor, TomekGraph]:
    """Return a standardized sample of the file's rows, and the Tomek graph of its prototypes."""
    frame, labels = read_labeled_csv(path)
    class_indices = pd.factorize(labels)[0]
    row_indices = sample_per_class(class_indices, rows_per_class, 0)
    x = torch.tensor(frame.to_numpy()[row_indices]).float()
    y = torch.tensor(class_indices[row_indices])
    x = (x - x.mean(0)) / x.std(0).clamp_min(1e-6)
    generator = torch.Generator().manual_seed(0)
    if repeat_count > 1:  # noisy duplicates, because the file may have too few rows per class
        x, y = x.repeat(repeat_count, 1), y.repeat(repeat_count)
        x += 0.1 * torch.randn(x.shape, generator=generator)
    rows = LabeledTensors(x, y, torch.ones(len(y)))
    return x, TomekGraph.from_rows(rows, _PROTOTYPES_PER_CLASS, generator)


def time_search(x: torch.Tensor, graph: TomekGraph, thresholds: Sequence[float]) -> float:
    def run_construction() -> None:
        construction = Construction(x, *graph, thresholds)
        while not construction.is_done:
            construction.run_rounds()

    return time_call(run_construction)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a numeric CSV file, such as letter.train.csv.gz")
    parser.add_argument("--rows-per-class", type=int, default=100)
    parser.add_argument(
        "--no-oracle", action="store_true", help="skip the reference implementation"
    )
    options = parser.parse_args()
    x, graph = build_problem(options.table, options.rows_per_class)
    time_search(x, graph, [0.3])  # triggers JIT compilation
    seconds = time_search(x, graph, THRESHOLDS)
    print(f"{len(THRESHOLDS)} thresholds on {len(x):,} rows: {seconds:.1f} s")

    single_seconds = {threshold: time_search(x, graph, [threshold]) for threshold in THRESHOLDS}
    mean_seconds = sum(single_seconds.values()) / len(single_seconds)
    print(f"  relative to threshold 0.1 alone: {seconds / single_seconds[0.1]:.1f}x")
    print(f"  relative to the mean single threshold: {seconds / mean_seconds:.1f}x")

    large_problem = build_problem(options.table, options.rows_per_class, repeat_count=10)
    large_seconds = time_search(*large_problem, THRESHOLDS)
    print(f"  with 10x the rows: {large_seconds / seconds:.1f}x the time", flush=True)

    if not options.no_oracle:
        construct = runpy.run_path(str(REFERENCE_PATH))["construct_planes"]
        reference_seconds = sum(
            time_call(partial(construct, x, *graph, threshold)) for threshold in THRESHOLDS
        )
        slowdown = reference_seconds / seconds
        print(f"  reference implementation: {reference_seconds:.1f} s, {slowdown:.1f}x slower")


if __name__ == "__main__":
    main()
