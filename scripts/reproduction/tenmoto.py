"""Figure 2 and Table 1 of Tenmoto et al., with the reproduced and the published results."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import norm

from reproduction.markdown import format_table

METHOD_TITLES = {"MDL": "MDL", "fixed": "fixed 0.1", "previous": "Park and Sklansky"}
METRIC_TITLES = {"n_hyperplanes": "planes", "description_length": "bits", "R1": "R1", "R2": "R2"}
# In the order of METRIC_TITLES. The available copy of the paper omits the recognition rates of
# Park and Sklansky's method on ETL-3.
PUBLISHED_METRICS = {
    ("letter", "MDL"): (33, 2519, 75.04, 93.27),
    ("letter", "fixed"): (35, 2643, 74.23, 93.04),
    ("letter", "previous"): (44, 3157, "-", "-"),
    ("vowels", "MDL"): (10, 470.7, 77.88, 82.44),
    ("vowels", "fixed"): (11, 505.4, 77.12, 81.52),
    ("vowels", "previous"): (19, 721.3, 57.08, 82.20),
}
# Maps a panel of Figure 2 to its experiment, the setting on its x-axis, and the axis label.
PANELS = {
    "a": ("ring_gap", "data.r2", "r2"),
    "b": ("ring_rows", "data.rows_per_class", "rows a class"),
}


def compute_bayes_accuracy(r2: float) -> float:
    """Return the Bayes accuracy in % for rings of radii 10 and `r2` with unit radial variance."""
    return 100 * float(norm.cdf(abs(r2 - 10) / 2))


def write(fits: pd.DataFrame, output_directory: Path, is_full_grid: bool) -> str:
    """Write Figure 2 and Table 1 as CSV and PNG files, and return the Markdown report."""
    fits = fits.assign(R1=100 * fits["R1"], R2=100 * fits["R2"])
    grid = "Full grid" if is_full_grid else "Reduced to 9 of the 25 training sizes of Figure 2 (b)"
    title = f"{grid}; means of {fits['seed'].nunique()} runs.\n\n"
    return title + _write_figure_2(fits, output_directory) + _write_table_1(fits, output_directory)


def _write_figure_2(fits: pd.DataFrame, output_directory: Path) -> str:
    figure, report = Figure((9.5, 3.6), layout="constrained"), ""
    for ax, panel in zip(figure.subplots(1, 2), PANELS, strict=True):
        experiment, setting, axis_label = PANELS[panel]
        if setting not in fits:
            continue
        means = fits[fits["experiment"] == experiment].pivot_table("R2", setting, "method")
        curves = means[list(METHOD_TITLES)].rename(columns=METHOD_TITLES)
        radii = curves.index if panel == "a" else [12] * len(curves)
        curves["Bayes limit"] = [compute_bayes_accuracy(r2) for r2 in radii]
        curves.rename_axis(axis_label).round(2).to_csv(output_directory / f"figure2{panel}.csv")
        for (method, rates), style in zip(curves.items(), ("o-", "s--", "^-", "k:"), strict=True):
            ax.plot(rates, style, label=method, markersize=4)
        ax.set(title=f"({panel})", xlabel=axis_label, ylabel="recognition rate, %")
        ax.set_xscale("linear" if panel == "a" else "log")
        ax.legend()
        rows = [[method, *map("{:.1f}".format, rates)] for method, rates in curves.items()]
        report += f"Figure 2 ({panel}): recognition rate in %, without rejection.\n\n"
        report += format_table([axis_label, *map("{:g}".format, curves.index)], rows) + "\n"
    figure.savefig(output_directory / "figure2.png", dpi=110)
    return report


def _write_table_1(fits: pd.DataFrame, output_directory: Path) -> str:
    means = fits.groupby(["experiment", "method"])[[*METRIC_TITLES, "max_local_error"]].mean()
    keys = [key for key in PUBLISHED_METRICS if key in means.index]
    missing_datasets = sorted({name for name, _ in PUBLISHED_METRICS} - {name for name, _ in keys})
    note = "".join(
        f"\nTable 1 has no {name} rows: pass {name}=FILE.\n" for name in missing_datasets
    )
    if not keys:
        return note
    header, rows = ["stand-in", "method", "bound", *METRIC_TITLES.values()], []
    for dataset, method in keys:
        *metrics, max_local_error = means.loc[dataset, method]
        bound = "" if pd.isna(max_local_error) else f"{max_local_error:.2f}"
        pairs = zip(metrics, PUBLISHED_METRICS[dataset, method], strict=True)
        cells = [f"{reproduced:.1f} ({published})" for reproduced, published in pairs]
        rows.append([dataset, METHOD_TITLES[method], bound, *cells])
    pd.DataFrame(rows, columns=header).to_csv(output_directory / "table1.csv", index=False)
    title = "Table 1 on proxy datasets, with the published ETL results in parentheses.\n\n"
    return title + format_table(header, rows) + note
