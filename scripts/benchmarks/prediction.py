"""Compare `predict_proba` latency and model size with CatBoost, XGBoost and oneDAL."""

import argparse
import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from boosters import BOOSTERS, Booster
from common import (
    DIRECTORY_HELP,
    TUNED_MODELS,
    LabeledFrame,
    compute_geometric_mean,
    create_classifier,
    iter_datasets,
    print_table,
    suppress_data_warnings,
    time_fastest_call,
)

from lvcnet import load


class SavedModel(NamedTuple):
    model: Any
    kilobytes: float


class Workload(NamedTuple):
    """The models and inputs for one input type. Building the inputs is not timed."""

    input_type: str  # "frame" or "array"
    models: dict[str, SavedModel]
    lvcnet_rows: Any
    booster_rows: Any


def load_or_fit_model(name: str, train: LabeledFrame, path_prefix: Path) -> SavedModel:
    """Load the model that an earlier run saved under `path_prefix`, or else fit and save it."""
    if name in BOOSTERS:
        path = Path(f"{path_prefix}.{name}.pk")
        if not path.exists():
            path.write_bytes(pickle.dumps(Booster(name, 0).fit(*train)))
        model = pickle.loads(path.read_bytes())
    else:
        path = Path(f"{path_prefix}.{name}.safetensors")
        if not path.exists():
            create_classifier(name, 0).fit(*train).save(path)
        model = load(path)
    return SavedModel(model, path.stat().st_size / 1000)


def convert_to_floats(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the output of `Booster.convert_dtypes` to floats, with categories as their codes."""
    codes = {name: column.cat.codes for name, column in frame.select_dtypes("category").items()}
    return frame.assign(**codes).astype(float)


def iter_workloads(
    train: LabeledFrame, rows: pd.DataFrame, model_names: list[str], path_prefix: Path
) -> Iterator[Workload]:
    """Yield the frame workload, then the array workload, whose models train on floats only."""
    models = {name: load_or_fit_model(name, train, path_prefix) for name in model_names}
    booster = models["xgboost"].model
    booster_rows = booster.convert_dtypes(rows)
    dates = {name: pd.to_datetime(rows[name], format="ISO8601") for name in booster.date_columns}
    yield Workload("frame", models, booster_rows.assign(**dates), booster_rows)

    if booster.category_dtypes or booster.date_columns:
        train = LabeledFrame(convert_to_floats(booster.convert_dtypes(train.x)), train.y)
        path_prefix = Path(f"{path_prefix}-coded")
        models = {name: load_or_fit_model(name, train, path_prefix) for name in model_names}
    array = np.ascontiguousarray(convert_to_floats(booster_rows))
    yield Workload("array", models, array, array)


def time_predictions(predict_proba: Callable[[Any], object], batch: Any) -> dict[str, float]:
    """Return the seconds for the whole batch and for one row."""
    row = batch[:1].copy()
    predict_proba(row)  # warm-up
    return {
        "batch": time_fastest_call(partial(predict_proba, batch), 0.2),
        "row": time_fastest_call(partial(predict_proba, row), 0.05),
    }


def measure_workload(workload: Workload) -> Iterator[dict[str, Any]]:
    """Yield the metrics of each model, and of the boosters that oneDAL can convert."""
    for name, (model, kilobytes) in workload.models.items():
        result = {"model": name, "kilobytes": kilobytes}
        if name in BOOSTERS:
            yield result | time_predictions(model.get_predictor(), workload.booster_rows)
            if predict_proba := model.convert_to_onedal():
                float_rows = workload.booster_rows.astype(float)  # oneDAL rejects integers
                yield {"model": f"{name}_onedal"} | time_predictions(predict_proba, float_rows)
            continue
        result |= time_predictions(model.predict_proba, workload.lvcnet_rows)
        if workload.input_type == "frame":
            record = workload.lvcnet_rows[:1].to_dict("records")[0]
            result["dict"] = time_fastest_call(partial(model.predict_proba, record), 0.05)
        yield result


def iter_results(options: argparse.Namespace, model_directory: Path) -> Iterator[dict[str, Any]]:
    model_names = [*options.models, *BOOSTERS]
    for dataset, train, test in iter_datasets(options.directories, options.sets):
        rows = test.x.sample(options.rows, replace=True, random_state=0).reset_index(drop=True)
        for workload in iter_workloads(train, rows, model_names, model_directory / dataset):
            for result in measure_workload(workload):
                yield {"dataset": dataset, "input": workload.input_type} | result


def print_report(results: pd.DataFrame, models: list[str]) -> None:
    def pivot_metric(metric: str) -> pd.DataFrame:
        return results.pivot_table(metric, ["input", "dataset"], "model")

    for metric, title, scale in ("batch", "Batch, ms", 1e3), ("row", "One row, microseconds", 1e6):
        seconds = pivot_metric(metric)
        print_table(title, scale * seconds)
        booster_seconds = seconds.drop(columns=models).min(axis=1)
        speedups = seconds[models].rdiv(booster_seconds, axis=0).groupby("input")
        summary = {"geometric mean": speedups.agg(compute_geometric_mean), "min": speedups.min()}
        print_table(
            f"Speedup over the fastest booster, per {metric}", pd.concat(summary, axis=1), 2
        )

    ratios = pivot_metric("dict").loc["frame"] / pivot_metric("row").loc["array", models]
    summary = {"geometric mean": compute_geometric_mean(ratios), "max": ratios.max()}
    print_table("Time for one dict relative to one array row", pd.DataFrame(summary), 2)

    sizes = pivot_metric("kilobytes").loc["frame"]
    ratios = sizes.div(sizes["catboost"], axis=0)
    summary = {
        "kB": compute_geometric_mean(sizes),
        "ratio to CatBoost": compute_geometric_mean(ratios),
        "max ratio": ratios.max(),
    }
    print_table("Size", pd.DataFrame(summary), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help=DIRECTORY_HELP)
    parser.add_argument("--models", nargs="+", choices=TUNED_MODELS, default=TUNED_MODELS)
    parser.add_argument("--sets", nargs="+", default=[], help="dataset names (default: all)")
    parser.add_argument("--rows", type=int, default=100_000, help="the batch size")
    parser.add_argument("--keep", type=Path, help="a directory that caches the fitted models")
    options = parser.parse_args()
    suppress_data_warnings()
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = pd.DataFrame(iter_results(options, options.keep or Path(temporary_directory)))
    print_report(results, options.models)


if __name__ == "__main__":
    main()
