"""Table 1 of Mora-Jimenez et al., with the reproduced and the published test accuracies."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from reproduction.markdown import format_table

DATASET_TITLES = {
    "ripley": "Ripley",
    "kwok_like": "Kwok (stand-in)",
    "diabetes": "Diabetes",
    "sonar": "Sonar",
}
PERCEPTRON_COUNTS = (2, 4, 6)  # the paper's M
TABLE_INDEX = pd.MultiIndex.from_product(
    [DATASET_TITLES, PERCEPTRON_COUNTS], names=["experiment", "M"]
)
PUBLISHED_ACCURACIES = pd.DataFrame(
    {
        "MLP": [88.3, 87.8, 88.0, 84.3, 86.6, 84.1, 77.6, 76.3, 76.1, 80.7, 81.6, 78.4],
        "MNN": [87.8, 88.0, 88.4, 87.7, 87.4, 87.8, 75.9, 75.8, 76.7, 82.0, 84.7, 85.4],
        "SLP-LVC": [89.7, 89.9, 89.5, 87.9, 87.6, 87.7, 76.2, 76.7, 77.0, 77.8, 82.1, 80.1],
    },
    TABLE_INDEX,
)
METHODS = [*PUBLISHED_ACCURACIES, "combined", "kNN-LVC", "tuned"]


def compute_run_accuracies(fits: pd.DataFrame) -> pd.Series:
    """Return each run's test accuracy in % at its best grid point by validation accuracy.

    Tied grid points are averaged. M is 0 for a method whose grid does not vary `perceptrons`.
    """
    run_keys = ["method", "experiment", "M", "seed"]
    fits = fits.assign(M=fits["model.perceptrons"].fillna(0).astype(int))
    best_accuracies = fits.groupby(run_keys)["validation_accuracy"].transform("max")
    selected_fits = fits[fits["validation_accuracy"] == best_accuracies]
    return 100 * selected_fits.groupby(run_keys)["test_accuracy"].mean()


def compute_shared_grid_point_accuracy(fits: pd.DataFrame) -> float:
    """Return SLP-LVC's mean test accuracy in % without Kwok, with one grid point per table cell.

    All runs of a cell use the grid point with the best mean validation accuracy.
    """
    is_included = (fits["method"] == "SLP-LVC") & (fits["experiment"] != "kwok_like")
    fits = fits[is_included].dropna(axis=1, how="all")
    cell_keys = ["experiment", "model.perceptrons"]
    grid_keys = [name for name in fits if name.startswith("model.") and name not in cell_keys]
    means = fits.groupby(cell_keys + grid_keys)[["validation_accuracy", "test_accuracy"]].mean()
    best_points = means.groupby(cell_keys)["validation_accuracy"].idxmax()
    return 100 * float(means.loc[best_points, "test_accuracy"].mean())


def write(fits: pd.DataFrame, output_directory: Path, is_full_grid: bool) -> str:
    """Write table1.csv and table1.png, and return the Markdown report."""
    run_accuracies = compute_run_accuracies(fits)
    index = TABLE_INDEX[TABLE_INDEX.isin(set(fits["experiment"]), level="experiment")]
    accuracies = _aggregate_runs(run_accuracies, "mean", index)
    standard_errors = _aggregate_runs(run_accuracies, "sem", index)
    published = PUBLISHED_ACCURACIES.loc[index]
    accuracies.join(published, rsuffix=" (paper)").round(2).to_csv(output_directory / "table1.csv")
    _plot_accuracies(accuracies, standard_errors, published, output_directory / "table1.png")

    rows = []
    for cell in index:
        experiment, perceptron_count = cell
        values = _format_accuracies(accuracies.loc[cell], published.loc[cell])
        rows.append([DATASET_TITLES[experiment], str(perceptron_count), *values])
    real_cells = [cell for cell in index if cell[0] != "kwok_like"]
    means = _format_accuracies(accuracies.loc[real_cells].mean(), published.loc[real_cells].mean())
    rows.append(["mean, without Kwok", "", *means])

    point_count = (fits["method"] == "SLP-LVC").sum() // len(run_accuracies["SLP-LVC"])
    grid = "Full grid" if is_full_grid else f"Reduced to {point_count} of SLP-LVC's 240 grid points"
    return (
        f"Table 1: test accuracy in %, with the published value in parentheses. {grid}; "
        f"{fits['seed'].nunique()} runs. "
        f"The largest standard error is {standard_errors.max().max():.1f}. "
        f"{fits['validation_accuracy'].isna().sum()} of {len(fits):,} fits diverged.\n\n"
        + format_table(["set", "M", *METHODS], rows)
        + "\nWith one grid point for all runs of a cell, SLP-LVC's mean is "
        f"{compute_shared_grid_point_accuracy(fits):.1f}.\n"
    )


def _aggregate_runs(run_accuracies: pd.Series, statistic: str, index: pd.Index) -> pd.DataFrame:
    """Return `statistic` over the seeds, with the rows of `index` and one column per method."""
    values = run_accuracies.groupby(["method", "experiment", "M"]).agg(statistic)
    columns = {}
    for method in METHODS:
        # A method that does not depend on M repeats its value in all rows of a dataset.
        keys = [
            (method, experiment, count if (method, experiment, count) in values.index else 0)
            for experiment, count in index
        ]
        columns[method] = values.loc[keys].to_numpy()
    return pd.DataFrame(columns, index)


def _format_accuracies(reproduced: pd.Series, published: pd.Series) -> list[str]:
    return [
        f"{reproduced[method]:.1f}" + (f" ({published[method]:.1f})" if method in published else "")
        for method in METHODS
    ]


def _plot_accuracies(
    accuracies: pd.DataFrame, standard_errors: pd.DataFrame, published: pd.DataFrame, path: Path
) -> None:
    experiments = accuracies.index.unique("experiment")
    figure = Figure((3 * len(experiments) + 1.5, 3.4), layout="constrained")
    axes = np.atleast_1d(figure.subplots(1, len(experiments)))
    for ax, experiment in zip(axes, experiments, strict=True):
        for method_index, method in enumerate(published):
            key, color = (experiment, method), f"C{method_index}"
            means, errors = accuracies.loc[key], standard_errors.loc[key]
            ax.errorbar(PERCEPTRON_COUNTS, means, errors, color=color, marker="o", label=method)
            ax.plot(published.loc[key], color=color, ls=":", label=f"{method}, paper")
        ax.set(title=DATASET_TITLES[experiment], xlabel="M", xticks=PERCEPTRON_COUNTS)
    axes[0].set_ylabel("test accuracy, %")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=110)
