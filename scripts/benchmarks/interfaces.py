"""Time every prediction interface at several batch sizes, on generated numeric and text columns."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from boosters import BOOSTERS, Booster
from commands import measure_predict_command
from common import (
    CLASSIFIERS,
    TUNED_MODELS,
    create_classifier,
    generate_mixed_table,
    print_table,
    time_fastest_call,
)

from lvcnet import SLPLVCClassifier


def build_calls(model: Any, rows: pd.DataFrame) -> dict[str, Callable[[], object]]:
    """Return one call per interface, with `rows` already converted to its input type."""
    if isinstance(model, Booster):
        return {"predict_proba": partial(model.estimator.predict_proba, model.convert_dtypes(rows))}
    categorical_rows = rows.astype(dict.fromkeys(rows.filter(like="t"), "category"))
    x, records = model.encode(rows).contiguous(), rows.to_dict("records")
    methods = "predict", "predict_proba", "accepts", "explain"
    return {method: partial(getattr(model, method), categorical_rows) for method in methods} | {
        "predict_proba, text": partial(model.predict_proba, rows),
        "predict_proba, dicts": partial(model.predict_proba, records),
        "module_": partial(torch.no_grad()(model.module_), x),
        "module_.accepts": partial(model.module_.accepts, x),
    }


def time_predict_command(model: Any, rows: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model.safetensors"))
        rows.to_csv(input_path := Path(directory, "rows.csv"), index=False)
        return min(measure_predict_command(input_path, Path(directory)).seconds for _ in range(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[1, 1000, 100_000], help="the batch sizes"
    )
    parser.add_argument("--train-rows", type=int, default=10_000)
    options = parser.parse_args()
    table = generate_mixed_table(max(*options.rows, options.train_rows))
    classifiers = {
        name: create_classifier(name, 0, distill=name not in TUNED_MODELS) for name in CLASSIFIERS
    }
    models = classifiers | {name: Booster(name, 0) for name in BOOSTERS}
    for model in models.values():
        model.fit(*table.take_rows(slice(options.train_rows)))

    for n_rows in options.rows:
        rows = table.x[:n_rows].copy()
        seconds = {
            name: {
                interface: time_fastest_call(call, 0.1)
                for interface, call in build_calls(model, rows).items()
            }
            for name, model in models.items()
        }
        if n_rows > 1:
            for name, classifier in classifiers.items():
                seconds[name]["lvcnet-predict"] = time_predict_command(classifier, rows)
        title = f"{n_rows:,} rows of 12 numeric and 6 text columns, ms"
        print_table(title, 1e3 * pd.DataFrame(seconds), 2)

    paper_classifier = SLPLVCClassifier(recipe="paper", max_epochs=10)
    fit_seconds = {
        n_rows: time_fastest_call(partial(paper_classifier.fit, *table.take_rows(slice(n_rows))))
        for n_rows in options.rows
        if n_rows > 1
    }
    fit_times = 1e3 * pd.DataFrame({"ms": fit_seconds})
    print_table("10 epochs of the paper's recipe, by row count", fit_times)


if __name__ == "__main__":
    main()
