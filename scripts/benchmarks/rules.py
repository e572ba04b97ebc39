"""Compare `plc_rules` with decision trees that have as many leaves as it has rules."""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
from common import (
    DIRECTORY_HELP,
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
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

_TREE_SETTINGS = {"tree": {}, "regularized tree": {"criterion": "log_loss", "min_samples_leaf": 20}}
# Added to a tree's probabilities, so that one error in a pure leaf does not dominate its log loss.
_PROBABILITY_SMOOTHING = 1e-3


def compare_with_trees(train: LabeledFrame, test: LabeledFrame, seed: int) -> dict[str, float]:
    model = create_classifier("plc_rules", seed)
    fit_seconds = time_call(partial(model.fit, *train))
    rule_count = model.n_hyperplanes_ + 1
    loss = log_loss(test.y, model.predict_proba(test.x), labels=model.classes_)
    accuracy = 100 * model.score(*test)
    metrics = {
        "log loss": loss,
        "accuracy": accuracy,
        "rules": rule_count,
        "fit, s": fit_seconds,
        "words": len(model.rules().split()),
    }

    date_columns = [column.name for column in model.model_.encoder.columns if column.kind == "date"]
    x_train, x_test = (
        x.assign(**{name: pd.to_datetime(x[name]).astype("int64") for name in date_columns})
        for x in (train.x, test.x)
    )
    leaf_count = max(rule_count, 2)
    for name, settings in _TREE_SETTINGS.items():
        tree = DecisionTreeClassifier(max_leaf_nodes=leaf_count, random_state=seed, **settings)
        pipeline = make_pipeline(create_baseline_encoder(), tree).fit(x_train, train.y)
        smoothed = pipeline.predict_proba(x_test) + _PROBABILITY_SMOOTHING
        probabilities = smoothed / smoothed.sum(1, keepdims=True)
        metrics[f"loss / {name}"] = loss / log_loss(test.y, probabilities, labels=model.classes_)
        metrics[f"accuracy - {name}"] = accuracy - 100 * pipeline.score(x_test, test.y)
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--seeds", type=int, default=2, help="fits per dataset")
    options = parser.parse_args()
    suppress_data_warnings()
    results = {}
    for dataset, train, test in iter_datasets([options.directory]):
        runs = [compare_with_trees(train, test, seed) for seed in range(options.seeds)]
        results[dataset] = pd.DataFrame(runs).mean()
    table = pd.DataFrame(results).T
    summary = table.mean()
    summary.update(compute_geometric_mean(table.filter(like="loss /")))
    summary["words"] = table["words"].median()
    title = "By dataset (all: geometric mean of ratios, median of words, mean of the others)"
    print_table(title, append_summary_row(table, "all", summary), 3)


if __name__ == "__main__":
    main()
