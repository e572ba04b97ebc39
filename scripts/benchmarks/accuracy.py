"""Compare accuracy, log loss, model size and fit time with those of baseline classifiers."""

import argparse
import pickle
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from boosters import BOOSTERS, EARLY_STOPPED_LIGHTGBM, Booster
from common import (
    BASELINES,
    DIRECTORY_HELP,
    TUNED_MODELS,
    LabeledFrame,
    append_summary_row,
    compute_geometric_mean,
    create_baseline_encoder,
    create_classifier,
    iter_datasets,
    print_table,
    suppress_data_warnings,
    time_call,
)
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from lvcnet.model_selection.splits import split_folds

_LVCNET_MODELS = [*TUNED_MODELS, "slp_lvc_quick"]
_BOOSTERS = *BOOSTERS, EARLY_STOPPED_LIGHTGBM
_TRAINED_BASELINES = [name for name in (*BASELINES, *_BOOSTERS) if name != "base_rate"]
_ALL_MODELS = [*_LVCNET_MODELS, *_TRAINED_BASELINES, "base_rate"]
_SINGLE_SEED_MODELS = "knn", "svc", "logistic", "base_rate", *_BOOSTERS


def create_model(name: str, seed: int) -> Any:
    if name in BASELINES:
        return make_pipeline(create_baseline_encoder(), BASELINES[name](seed))
    if name in _BOOSTERS:
        return Booster(name, seed)
    return create_classifier(name.removesuffix("_quick"), seed, distill=name in TUNED_MODELS)


def measure_model_bytes(name: str, model: Any) -> int:
    """Return the size of an lvcnet model file, or of a baseline's pickle without its encoder."""
    if name not in _LVCNET_MODELS:
        return len(pickle.dumps(model[-1] if name in BASELINES else model.estimator))
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.safetensors"))
        return path.stat().st_size


def fit_and_evaluate(
    name: str, seed: int, train: LabeledFrame, test: LabeledFrame, time_limit: float | None = None
) -> dict[str, float]:
    model = create_model(name, seed)
    if name in _LVCNET_MODELS:
        model.set_params(time_limit=time_limit)
    metrics = {"fit_seconds": time_call(partial(model.fit, *train))}
    metrics["accuracy"] = 100 * (model.predict(test.x) == test.y).mean()
    if hasattr(model, "predict_proba") and name not in ("tree", "knn"):
        metrics["log_loss"] = log_loss(test.y, model.predict_proba(test.x), labels=model.classes_)
    metrics["kilobytes"] = measure_model_bytes(name, model) / 1000
    if name == "plc":
        metrics["hyperplanes"] = model.n_hyperplanes_
    return metrics


def warm_up_model(name: str) -> None:
    """Fit once, so that the measured fit times exclude imports and JIT compilation."""
    iris = load_iris(as_frame=True)
    rows = LabeledFrame(iris.data, iris.target.to_numpy())
    fit_and_evaluate(name, 0, rows, rows)


def build_splits(
    train: LabeledFrame, test: LabeledFrame, fold_count: int | None
) -> list[tuple[LabeledFrame, LabeledFrame]]:
    """Return the cross-validation folds of `train`, or (train, test) if `fold_count` is None."""
    if fold_count is None:
        return [(train, test)]
    return [
        (train.take_rows(train_indices), train.take_rows(holdout_indices))
        for train_indices, holdout_indices in split_folds(pd.factorize(train.y)[0], fold_count, 0)
    ]


def print_report(results: pd.DataFrame, models: list[str]) -> None:
    def pivot_metric(metric: str) -> pd.DataFrame:
        table = results.pivot_table(metric, "dataset", "model")
        return table[[name for name in models if name in table]]

    accuracy, loss = pivot_metric("accuracy"), pivot_metric("log_loss")
    size, fit_time = pivot_metric("kilobytes"), pivot_metric("fit_seconds")
    print_table("Accuracy, %", append_summary_row(accuracy, "mean", accuracy.mean()), 2)
    print_table("Log loss", append_summary_row(loss, "mean", loss.mean()), 4)
    size = append_summary_row(size, "geometric mean", compute_geometric_mean(size))
    print_table("Size, kB (baselines are pickled)", size)
    print_table("Fit time, s", append_summary_row(fit_time, "total", fit_time.sum()), 2)

    lvcnet_models = [name for name in models if name in _LVCNET_MODELS]
    if not lvcnet_models:
        return
    if baselines := [name for name in models if name in _TRAINED_BASELINES]:
        differences = accuracy[lvcnet_models].sub(accuracy[baselines].median(axis=1), axis=0)
        summary = {"min": differences.min(), "dataset": differences.idxmin()}
        print_table("Accuracy minus the median baseline's, points", pd.DataFrame(summary), 2)
    for baseline in loss.columns.intersection(
        ["catboost", EARLY_STOPPED_LIGHTGBM, "logistic", "base_rate"]
    ):
        ratios = loss[lvcnet_models].div(loss[baseline], axis=0)
        summary = {
            "geometric mean": compute_geometric_mean(ratios),
            "median": ratios.median(),
            "above 1.03": (ratios > 1.03).sum(),
            "max": ratios.max(),
            "dataset": ratios.idxmax(),
        }
        print_table(f"Log loss relative to {baseline}", pd.DataFrame(summary), 3)
    if "plc" in lvcnet_models:
        hyperplanes = pivot_metric("hyperplanes")
        print_table("Hyperplanes", append_summary_row(hyperplanes, "mean", hyperplanes.mean()))


def read_precomputed_results(directory: Path) -> dict[tuple[str, str], dict[str, Any]]:
    """Read slow baselines' results by (dataset, model), without another machine's fit times."""
    column_names = {"set": "dataset", "peer": "model", "kB": "kilobytes"}
    table = pd.read_csv(directory / "anchors.csv").rename(columns=column_names)
    return {(row["dataset"], row["model"]): row for row in table.to_dict("records")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--models", nargs="+", choices=_ALL_MODELS, default=_ALL_MODELS)
    parser.add_argument("--sets", nargs="+", default=[], help="dataset names (default: all)")
    parser.add_argument("--seeds", type=int, default=3, help="seeds per randomized model")
    parser.add_argument("--time-limit", type=float, help="time_limit of the lvcnet models")
    parser.add_argument("--folds", type=int, help="cross-validate on the training files instead")
    parser.add_argument(
        "--anchors", action="store_true", help="read baseline results from DIRECTORY/anchors.csv"
    )
    options = parser.parse_args()
    suppress_data_warnings()
    use_precomputed = options.anchors and not options.folds
    precomputed = read_precomputed_results(options.directory) if use_precomputed else {}
    results: list[dict[str, Any]] = []
    for dataset, train, test in iter_datasets([options.directory], options.sets):
        for name in options.models:
            if (dataset, name) in precomputed:
                results.append(precomputed[dataset, name])
                continue
            if not any(row["model"] == name for row in results):
                warm_up_model(name)
            for seed in range(1 if name in _SINGLE_SEED_MODELS else options.seeds):
                for split in build_splits(train, test, options.folds):
                    metrics = fit_and_evaluate(name, seed, *split, options.time_limit)
                    results.append({"dataset": dataset, "model": name, **metrics})
    print_report(pd.DataFrame(results), options.models)


if __name__ == "__main__":
    main()
