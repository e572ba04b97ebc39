"""Compare attributions with SHAP and importances with permutation, and size counterfactuals."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shap
from common import (
    CLASSIFIERS,
    DIRECTORY_HELP,
    LabeledFrame,
    append_summary_row,
    compute_geometric_mean,
    create_classifier,
    iter_datasets,
    print_table,
    suppress_data_warnings,
    time_fastest_call,
)
from scipy.stats import spearmanr
from sklearn.metrics import log_loss

_EXPLAINED_ROW_COUNT = 300
_SHAP_ROW_COUNT = 6
_BACKGROUND_ROW_COUNT = 100
_PERMUTED_ROW_COUNT = 4000


def compare_with_shap(
    classifier: Any, x_train: pd.DataFrame, rows: pd.DataFrame
) -> dict[str, float]:
    """Compare `contributions` with SHAP's model-agnostic explainer at its default settings.

    SHAP receives parsed columns, so its time excludes parsing.
    """
    model, shap_rows = classifier.model_, rows[:_SHAP_ROW_COUNT]
    background = model.encoder.parse_table(x_train.sample(_BACKGROUND_ROW_COUNT, random_state=0))
    cells = model.encoder.parse_table(shap_rows)
    column_names = [column.name for column in model.encoder.columns]

    def predict_log_proba(batch: np.ndarray) -> np.ndarray:
        blocks = (model.network(x).detach() for x in model.encoder.featurize_blocks(batch))
        return np.concatenate([model.calibrate_logits(logits).log() for logits in blocks])

    explainer = shap.PermutationExplainer(predict_log_proba, background, seed=0)
    explainer(cells[:1], silent=True)  # triggers JIT compilation
    start = time.perf_counter()
    shap_values = explainer(cells, silent=True).values[:, : len(column_names)]
    shap_seconds_per_row = (time.perf_counter() - start) / len(cells)

    # `contributions` explains the log-odds of the predicted class against the runner-up class.
    runner_up, predicted = np.argsort(classifier.predict_proba(shap_rows))[:, -2:].T
    row_indices = np.arange(len(cells))
    expected = shap_values[row_indices, :, predicted] - shap_values[row_indices, :, runner_up]
    seconds_per_row = time_fastest_call(lambda: classifier.contributions(rows)) / len(rows)
    attributions = classifier.contributions(rows)[column_names][: len(cells)].to_numpy()
    return {
        "ms per row": 1000 * seconds_per_row,
        "speedup over SHAP": shap_seconds_per_row / seconds_per_row,
        "r with SHAP": np.corrcoef(attributions.ravel(), expected.ravel())[0, 1],
    }


def compare_with_permutation(classifier: Any, test: LabeledFrame) -> dict[str, float]:
    """Return Spearman's rho of the importances with three effects of permuting a test column."""
    x, y = test.take_rows(slice(_PERMUTED_ROW_COUNT))
    rng, original, effects = np.random.default_rng(0), classifier.predict_proba(x), []
    for name in x:
        permuted = classifier.predict_proba(x.assign(**{name: rng.permutation(x[name])}))
        effects.append(
            {
                "rho with probability change": np.abs(permuted - original).mean(),
                "rho with class changes": (permuted.argmax(1) != original.argmax(1)).mean(),
                "rho with log loss": log_loss(y, permuted, labels=classifier.classes_),
            }
        )
    return {
        name: spearmanr(classifier.feature_importances_, values)[0]
        for name, values in pd.DataFrame(effects).items()
    }


def evaluate_counterfactuals(classifier: Any, rows: pd.DataFrame) -> dict[str, float]:
    counterfactuals = classifier.counterfactuals(rows)
    has_counterfactual = counterfactuals.notna().any(axis=1)
    is_missing_in_both = counterfactuals.isna() & rows.isna()
    is_changed = (counterfactuals.astype(object) != rows.astype(object)) & ~is_missing_in_both
    return {
        "counterfactuals, %": 100 * has_counterfactual.mean(),
        "median changed columns": is_changed[has_counterfactual].sum(axis=1).median(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--models", nargs="+", choices=CLASSIFIERS, default=list(CLASSIFIERS))
    parser.add_argument("--quick", action="store_true", help="fit with teacher=none")
    options = parser.parse_args()
    suppress_data_warnings()
    for name in options.models:
        results = {}
        for dataset, train, test in iter_datasets([options.directory]):
            classifier = create_classifier(name, 0, distill=not options.quick).fit(*train)
            rows = test.x.sample(frac=1, random_state=0)[:_EXPLAINED_ROW_COUNT]
            results[dataset] = (
                compare_with_shap(classifier, train.x, rows)
                | compare_with_permutation(classifier, test)
                | evaluate_counterfactuals(classifier, rows)
            )
        table = pd.DataFrame(results).T
        means = table.mean()
        means["speedup over SHAP"] = compute_geometric_mean(table["speedup over SHAP"])
        print_table(name, append_summary_row(table, "mean", means), 2)


if __name__ == "__main__":
    main()
