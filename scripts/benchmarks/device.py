"""Compare the int8 export with emlearn's integer forests of the same flash, on a Cortex-M0.

Requires arm-none-eabi-gcc with newlib, and qemu-system-arm. QEMU counts instructions, not cycles.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    DIRECTORY_HELP,
    TUNED_MODELS,
    LabeledFrame,
    compute_geometric_mean,
    create_classifier,
    generate_mixed_table,
    iter_datasets,
    print_table,
    suppress_data_warnings,
    time_call,
)
from firmware import measure_flash, run_firmware
from forests import encode_integers, fit_best_forest

from lvcnet.export import write_c

_DEVICE_ROW_COUNT = 300
_NO_BUDGET = 0  # the default fit, after post-training quantization
_STRICT_FLAGS = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
type Measurements = dict[str, float]


def measure_on_device(directory: Path, inputs: np.ndarray, expected: np.ndarray) -> Measurements:
    """Run evenly spaced rows of `inputs`, whose class indices in Python are `expected`."""
    rows = np.linspace(0, len(inputs) - 1, min(len(inputs), _DEVICE_ROW_COUNT)).astype(int)
    execution = run_firmware(directory, inputs[rows])
    return {
        "stack": execution.stack_bytes,
        "instructions": execution.instructions_per_row,
        "agreement": 100 * (expected[rows] == execution.class_indices).mean(),
    }


def benchmark_classifier(
    classifier: Any, train: LabeledFrame, test: LabeledFrame, directory: Path
) -> Measurements:
    seconds = time_call(lambda: classifier.fit(*train))
    write_c(classifier.model_, directory / "model.c", precision="int8")
    expected = classifier.model_.predict(classifier.validate_rows(test.x))
    return {
        "accuracy": 100 * classifier.score(*test),
        "flash": measure_flash(directory, *_STRICT_FLAGS),
        **measure_on_device(directory, classifier.quantize_inputs(test.x), expected),
        "fit seconds": seconds,
    }


def benchmark_forest(
    max_bytes: int, train: LabeledFrame, test: LabeledFrame, directory: Path
) -> Measurements:
    x_train, x_test = encode_integers(train.x, test.x)
    forest = fit_best_forest(x_train, train.y, max_bytes, directory)
    predicted = forest.predict_indices(x_test)
    return {
        "accuracy": 100 * (forest.model.classes_[predicted] == test.y).mean(),
        "flash": forest.flash_bytes,
        **measure_on_device(directory, x_test, predicted),
    }


def summarize_results(table: pd.DataFrame) -> pd.DataFrame:
    """Aggregate `table`, whose index is (model, budget, dataset), over the datasets."""
    groups = table.groupby(level=["model", "budget"])
    summary = pd.DataFrame(
        {
            "accuracy": groups["accuracy"].mean(),
            "max flash": groups["flash"].max(),
            "max stack": groups["stack"].max(),
            "instructions": groups["instructions"].agg(compute_geometric_mean),
            "max instructions": groups["instructions"].max(),
            "agreement": groups["agreement"].mean(),
        }
    )
    errors, seconds = 100 - summary["accuracy"], table["fit seconds"]
    if "forest" in errors.index:
        summary["error ratio"] = errors.div(errors["forest"], level="budget")
    default_seconds = seconds.xs(_NO_BUDGET, level="budget").reindex(seconds.index.droplevel(1))
    time_ratios = (seconds / default_seconds.to_numpy()).groupby(level=["model", "budget"])
    summary["time ratio"] = time_ratios.agg(compute_geometric_mean)
    summary["max time ratio"] = time_ratios.max()
    return summary.set_axis([f"{name} {budget}" for name, budget in summary.index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help=DIRECTORY_HELP)
    parser.add_argument("--sets", nargs="+", default=[], help="dataset names (default: all)")
    parser.add_argument("--budgets", type=int, nargs="+", default=[2048, 4096, 16384])
    parser.add_argument("--models", nargs="+", choices=TUNED_MODELS, default=["slp_lvc"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-forests", action="store_true")
    options = parser.parse_args()
    suppress_data_warnings()
    for name in options.models:  # loads the kernels, so that no timed fit does
        create_classifier(name, 0).set_params(steps=20).fit(*generate_mixed_table(100))
    results = {}
    for dataset, train, test in iter_datasets(options.directories, options.sets):
        for budget in _NO_BUDGET, *options.budgets:
            for name in options.models + ["forest"] * bool(budget and not options.no_forests):
                with tempfile.TemporaryDirectory() as directory:
                    if name == "forest":
                        measurements = benchmark_forest(budget, train, test, Path(directory))
                    else:
                        classifier = create_classifier(name, options.seed)
                        classifier.set_params(max_bytes=budget or None)
                        measurements = benchmark_classifier(
                            classifier, train, test, Path(directory)
                        )
                results[name, budget, dataset] = measurements
    table = pd.DataFrame(results).T.rename_axis(["model", "budget", "dataset"]).sort_index()
    print_table("By dataset (budget 0: the default fit, quantized afterward)", table)
    print_table(
        "Summary (ratios: to the forest's error, and to the default fit's time)",
        summarize_results(table),
        2,
    )


if __name__ == "__main__":
    main()
