"""Measure how often `target_error` is met, and compare the coverage with an oracle's."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import (
    TUNED_MODELS,
    LabeledFrame,
    create_classifier,
    iter_datasets,
    print_table,
    suppress_data_warnings,
)
from scipy.special import expit

import lvcnet

_SYNTHETIC_TEST_ROW_COUNT = 50_000
_SYNTHETIC_COLUMN_COUNT = 6
# The true log-odds of class 1 in each synthetic dataset, from x of shape (columns, rows).
_LOG_ODDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda x: 1.5 * x[0] + x[1] - 0.8 * x[2],
    "curved": lambda x: 1.5 * x[0] * x[1] + 2 * np.sin(1.5 * x[2]) + x[3],
}


_UPDATE_ROW_COUNT, _REPEAT_COUNT, _GROUP_COUNT, _GROUP_SIZE = 400, 10, 120, 40
_SCENARIOS = "fit", "stream", "repeated", "reloaded", "grouped", "unknown_groups", "weighted"


class Trial(NamedTuple):
    train: LabeledFrame
    test: LabeledFrame
    true_probabilities: np.ndarray | None  # of class 1 for the test rows; None for real data


def iter_synthetic_trials(name: str, trial_count: int, n_train: int) -> Iterator[Trial]:
    for seed in range(trial_count):
        rng = np.random.default_rng(1000 + seed)
        x = rng.normal(size=(n_train + _SYNTHETIC_TEST_ROW_COUNT, _SYNTHETIC_COLUMN_COUNT))
        probabilities = expit(_LOG_ODDS[name](x.T))
        rows = LabeledFrame(pd.DataFrame(x), (rng.random(len(x)) < probabilities).astype(int))
        train, test = rows.take_rows(slice(n_train)), rows.take_rows(slice(n_train, None))
        yield Trial(train, test, probabilities[n_train:])


def iter_resampled_trials(path: Path, trial_count: int, n_train: int) -> Iterator[Trial]:
    """Pool the training and test files of the dataset DIRECTORY/NAME, and split them randomly."""
    _, train, test = next(iter_datasets([path.parent], [path.name]))
    rows = LabeledFrame(pd.concat([train.x, test.x]), np.append(train.y, test.y))
    for seed in range(trial_count):
        indices = np.random.default_rng(seed).permutation(len(rows.y))
        yield Trial(rows.take_rows(indices[:n_train]), rows.take_rows(indices[n_train:]), None)


def compute_max_coverage(errors: np.ndarray, weights: np.ndarray, target_error: float) -> float:
    """Return the longest prefix with a mean error of at most `target_error`, as a fraction."""
    prefix_means = (weights * errors).cumsum() / weights.cumsum()
    last_index = np.flatnonzero(prefix_means <= target_error).max(initial=0)
    return weights.cumsum()[last_index] / weights.sum()


def fit_scenario(
    model: Any, scenario: str, trial: Trial, seed: int
) -> tuple[Any, slice, np.ndarray]:
    """Train `model`, and return it with the test rows that remain unused and their weights.

    - "stream": `partial_fit` on the training rows, in 15 batches.
    - "repeated": `fit`, then `partial_fit` 10 times on one batch. "reloaded" saves and loads first.
    - "grouped": `fit` with groups, then `partial_fit` on 120 groups of 40 similar rows with one
      label. "unknown_groups" does not pass that batch's groups.
    - "weighted": `fit` and `partial_fit` with log-normal weights, which the test rows have too.
    """
    rng, train = np.random.default_rng(seed), trial.train
    batch, test_rows = trial.test.take_rows(slice(_UPDATE_ROW_COUNT)), slice(None)
    if scenario not in ("fit", "stream"):
        test_rows = slice(_UPDATE_ROW_COUNT, None)
    weights = np.ones(len(trial.test.y))
    if scenario == "fit":
        model.fit(*train)
    elif scenario == "stream":
        for indices in np.array_split(np.arange(len(train.y)), 15):
            model.partial_fit(*train.take_rows(indices), classes=np.unique(train.y))
    elif scenario == "weighted":
        weights = rng.lognormal(0, 1, len(weights))
        model.fit(*train, sample_weight=rng.lognormal(0, 1, len(train.y)))
        model.partial_fit(*batch, sample_weight=weights[:_UPDATE_ROW_COUNT])
    elif scenario in ("repeated", "reloaded"):
        model.fit(*train)
        for _ in range(_REPEAT_COUNT):
            model = reload_model(model) if scenario == "reloaded" else model
            model.partial_fit(*batch)
    else:
        model.fit(*train, groups=-1 - np.arange(len(train.y)))
        groups = np.repeat(np.arange(_GROUP_COUNT), _GROUP_SIZE)
        x, y = batch.take_rows(groups)
        numbers = x.select_dtypes("number")
        jittered = numbers + 0.05 * rng.normal(size=numbers.shape) * numbers.std().to_numpy()
        x = x.copy()
        x[numbers.columns] = jittered
        model.partial_fit(x, y, groups=groups if scenario == "grouped" else None)
    return model, test_rows, weights[test_rows]


def reload_model(model: Any) -> Any:
    with TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.safetensors"))
        return lvcnet.load(path)


def evaluate_trial(options: argparse.Namespace, seed: int, trial: Trial) -> dict[str, float]:
    """Fit one model, and return its selective error, its coverage and the oracle's coverage.

    The oracle ranks rows by their true probabilities. If those are unknown, it tunes the model's
    confidence threshold on the test labels.
    """
    model = create_classifier(options.model, seed, distill=not options.quick)
    model.set_params(target_error=None if options.afterwards else options.target)
    model, test_rows, weights = fit_scenario(model, options.scenario, trial, seed)
    (x, y), probabilities = trial.test.take_rows(test_rows), trial.true_probabilities
    predictions = model.predict(x)
    accepted = model.set_params(target_error=options.target).accepts(x)
    if probabilities is None:
        errors = predictions != y
        order = np.argsort(-model.predict_proba(x).max(1))
        oracle_errors = errors
    else:
        probabilities = probabilities[test_rows]
        errors = np.where(predictions == 1, 1 - probabilities, probabilities)
        oracle_errors = np.minimum(probabilities, 1 - probabilities)
        order = np.argsort(oracle_errors)
    coverage = np.average(accepted, weights=weights)
    selective_error = np.average(errors[accepted], weights=weights[accepted]) if coverage else 0.0
    oracle_coverage = compute_max_coverage(oracle_errors[order], weights[order], options.target)
    return {
        "target met": selective_error <= options.target,
        "error": selective_error,
        "coverage": coverage,
        "oracle coverage": oracle_coverage,
        "coverage / oracle": coverage / oracle_coverage,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help=f"{', '.join(_LOG_ODDS)}, or DIRECTORY/NAME")
    parser.add_argument("--model", choices=TUNED_MODELS, default="slp_lvc")
    parser.add_argument("--target", type=float, default=0.1, help="the value of target_error")
    parser.add_argument("--fits", type=int, default=30, help="fits per dataset")
    parser.add_argument("--train-rows", type=int, default=3000)
    parser.add_argument("--quick", action="store_true", help="fit with teacher=none")
    parser.add_argument("--afterwards", action="store_true", help="set target_error after the fit")
    parser.add_argument("--scenario", choices=_SCENARIOS, default="fit", help="see fit_scenario")
    options = parser.parse_args()
    suppress_data_warnings()
    for dataset in options.datasets:
        if dataset in _LOG_ODDS:
            trials = iter_synthetic_trials(dataset, options.fits, options.train_rows)
        else:
            trials = iter_resampled_trials(Path(dataset), options.fits, options.train_rows)
        results = [evaluate_trial(options, seed, trial) for seed, trial in enumerate(trials)]
        means = pd.DataFrame(results).mean().to_frame("mean").T
        print_table(f"{Path(dataset).name}, {options.fits} fits, %", 100 * means)


if __name__ == "__main__":
    main()
