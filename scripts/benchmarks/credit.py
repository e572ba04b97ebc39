"""Measure monotonic constraints and the stability of reason codes, on the credit datasets."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from common import (
    DIRECTORY_HELP,
    LabeledFrame,
    append_summary_row,
    create_classifier,
    generate_mixed_table,
    iter_datasets,
    print_table,
    suppress_data_warnings,
    time_call,
    time_fastest_call,
)
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

_PREDICTION_ROW_COUNT = 100_000


class CreditTask(NamedTuple):
    """What an analyst knows about a dataset before fitting."""

    adverse_class: Any
    raises_risk: str  # column names, separated by spaces
    lowers_risk: str
    special_values: tuple[int, ...] = ()

    @property
    def directions(self) -> dict[str, int]:
        return dict.fromkeys(self.raises_risk.split(), 1) | dict.fromkeys(
            self.lowers_risk.split(), -1
        )


TASKS = {
    "heloc": CreditTask(
        "Bad",
        "NumTrades60Ever2DerogPubRec NumTrades90Ever2DerogPubRec NumTradesOpeninLast12M "
        "NumInqLast6M NumInqLast6Mexcl7days NetFractionRevolvingBurden NetFractionInstallBurden "
        "NumBank2NatlTradesWHighUtilization",
        "ExternalRiskEstimate MSinceOldestTradeOpen MSinceMostRecentTradeOpen AverageMInFile "
        "NumSatisfactoryTrades PercentTradesNeverDelq MSinceMostRecentDelq "
        "MSinceMostRecentInqexcl7days",
        (-9, -8, -7),
    ),
    "card_default": CreditTask(
        1,
        "PAY_0 PAY_2 PAY_3 PAY_4 PAY_5 PAY_6",
        "LIMIT_BAL PAY_AMT1 PAY_AMT2 PAY_AMT3 PAY_AMT4 PAY_AMT5 PAY_AMT6",
    ),
    "lending_club": CreditTask(
        "bad",
        "int_rate delinq_2yrs inq_last_6mths inq_last_12m revol_util all_util delinq_amnt",
        "annual_inc",
    ),
    "telco_churn": CreditTask("Yes", "monthly_charges", "tenure"),
}


def prepare_boosting_inputs(x: pd.DataFrame, task: CreditTask) -> pd.DataFrame:
    """Move special values to unconstrained columns of their own, and mark text as categorical."""
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    if not task.special_values:
        return x
    is_special = x.isin(task.special_values)
    return x.mask(is_special).join(x.where(is_special, 0).add_suffix("_code"))


def fit_monotonic_lightgbm(
    train: LabeledFrame, test: LabeledFrame, task: CreditTask, seed: int
) -> float:
    """Return the test log loss of the leaf count with the best early-stopping loss."""
    x = prepare_boosting_inputs(pd.concat([train.x, test.x], ignore_index=True), task)
    y = train.y == task.adverse_class
    x_fit, x_stop, y_fit, y_stop = train_test_split(
        x[: len(y)], y, test_size=0.15, random_state=seed, stratify=y
    )
    parameters = {
        "objective": "binary",
        "learning_rate": 0.03,
        "lambda_l2": 5,
        "feature_fraction": 0.6,
        "monotone_constraints": [task.directions.get(name, 0) for name in x],
        "seed": seed,
        "verbosity": -1,
    }
    boosters = [
        lightgbm.train(
            parameters | {"num_leaves": leaf_count},
            lightgbm.Dataset(x_fit, y_fit),
            3000,
            [lightgbm.Dataset(x_stop, y_stop)],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        for leaf_count in (4, 15, 63)
    ]
    best = min(boosters, key=lambda booster: booster.best_score["valid_0"]["binary_logloss"])
    return log_loss(test.y == task.adverse_class, best.predict(x[len(y) :]))


def measure_reason_agreement(
    classifiers: Sequence[Any], x: pd.DataFrame, adverse_class: Any
) -> float:
    """Return the mean percentage of two fits' shared declines that have the same top reason."""
    results = [
        (
            classifier.predict(x) == adverse_class,
            classifier.contributions(x, adverse_class).iloc[:, :-1].to_numpy().argmax(1),
        )
        for classifier in classifiers
    ]
    rates = [
        (first[1] == second[1])[is_shared].mean()
        for first, second in combinations(results, 2)
        if (is_shared := first[0] & second[0]).any()
    ]
    return 100 * float(np.mean(rates)) if rates else np.nan


def benchmark_dataset(
    train: LabeledFrame, test: LabeledFrame, task: CreditTask, seeds: range
) -> Iterator[tuple[str, float]]:
    losses = [fit_monotonic_lightgbm(train, test, task, seed) for seed in seeds]
    yield "LightGBM", float(np.mean(losses))
    rows = test.x.sample(_PREDICTION_ROW_COUNT, replace=True, random_state=0)
    # The two models alternate, so that a change in the machine's load affects both.
    pairs = [
        [
            create_classifier("slp_lvc", seed).set_params(
                monotonic_cst=directions,
                positive=task.adverse_class,
                special_values=task.special_values,
            )
            for directions in (None, task.directions)
        ]
        for seed in seeds
    ]
    fit_seconds = [[time_call(partial(c.fit, *train)) for c in pair] for pair in pairs]
    predict_seconds = [
        [time_fastest_call(partial(c.predict_proba, rows)) for c in pair] for pair in pairs
    ]
    for name, classifiers in zip(("free", "monotonic"), zip(*pairs, strict=True), strict=True):
        yield name, float(np.mean([log_loss(test.y, c.predict_proba(test.x)) for c in classifiers]))
        yield f"{name} reasons", measure_reason_agreement(classifiers, test.x, task.adverse_class)
    for name, seconds in ("fit", fit_seconds), ("predict", predict_seconds):
        free_seconds, monotonic_seconds = np.sum(seconds, axis=0)
        yield f"{name} ratio", monotonic_seconds / free_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help=DIRECTORY_HELP)
    parser.add_argument("--sets", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--validation", action="store_true", help="score a quarter of each training file instead"
    )
    options = parser.parse_args()
    suppress_data_warnings()
    create_classifier("slp_lvc", 0).set_params(steps=20).fit(*generate_mixed_table(100))
    results = {}
    for name, train, test in iter_datasets(options.directories, options.sets):
        if options.validation:
            splits = train_test_split(np.arange(len(train.y)), random_state=0, stratify=train.y)
            train, test = map(train.take_rows, splits)
        results[name] = dict(benchmark_dataset(train, test, TASKS[name], range(options.seeds)))
    table = pd.DataFrame(results).T
    title = "Log loss, agreement of seeds on the top reason (%), and monotonic over free time"
    print_table(title, append_summary_row(table, "mean", table.mean()), 4)


if __name__ == "__main__":
    main()
