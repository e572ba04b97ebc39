"""Measure the acceptance rate without `target_error`, on original and corrupted test rows."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    DIRECTORY_HELP,
    TUNED_MODELS,
    create_classifier,
    iter_datasets,
    print_table,
    suppress_data_warnings,
)
from sklearn.model_selection import train_test_split


def build_variants(model: Any, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return `rows` and its corruptions by name, omitting any that apply to no column."""
    variants = {"original": rows, "all missing": rows.mask(np.ones(rows.shape, bool))}
    columns = model.model_.encoder.columns
    numeric_names = [column.name for column in columns if column.kind == "number"]
    numeric_columns = rows[numeric_names].select_dtypes("number")
    if scaled_columns := {name: 1000 * values for name, values in numeric_columns.items()}:
        variants["numbers x 1,000"] = rows.assign(**scaled_columns)
    if categorical_names := [column.name for column in columns if column.kind == "category"]:
        unseen_columns = dict.fromkeys(categorical_names, "never seen")
        variants["unseen categories"] = rows.assign(**unseen_columns)
    return variants


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help=DIRECTORY_HELP)
    parser.add_argument("--models", nargs="+", choices=TUNED_MODELS, default=TUNED_MODELS)
    parser.add_argument("--quick", action="store_true", help="fit with teacher=none")
    parser.add_argument(
        "--split", action="store_true", help="evaluate on held-out rows of the training files"
    )
    options = parser.parse_args()
    suppress_data_warnings()
    for name in options.models:
        results = {}
        for dataset, (x_train, y_train), (x_test, _) in iter_datasets(options.directories):
            if options.split:
                x_train, x_test, y_train, _ = train_test_split(x_train, y_train, random_state=0)
            model = create_classifier(name, 0, distill=not options.quick).fit(x_train, y_train)
            results[dataset] = {
                variant: 100 * model.accepts(rows).mean()
                for variant, rows in build_variants(model, x_test).items()
            }
        table = pd.DataFrame(results).T
        summary = table.agg(["mean", "max", "min"])
        print_table(f"{name}: rows accepted, %", pd.concat([table, summary]), 2)


if __name__ == "__main__":
    main()
