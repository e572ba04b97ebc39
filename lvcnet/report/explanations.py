"""Partial dependence plots, and feature attributions for example rows."""

from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lvcnet.estimators import Classifier
from lvcnet.inspection.attributions import compute_attributions
from lvcnet.model import Model
from lvcnet.parsing.formatting import format_values, to_typed_values
from lvcnet.parsing.special_values import get_special_numbers
from lvcnet.parsing.table import Column, find_column, format_column_name
from lvcnet.preprocessing.disclosure import round_unshared_values
from lvcnet.report.style import (
    LITERAL_TEXT,
    MAX_DISTINCT_COLORS,
    get_axes,
    get_class_colors,
    get_class_indices,
    truncate_labels,
)

_MAX_SAMPLE_SIZE = 300
_QUANTILE_COUNT = 25
_MAX_CATEGORIES = 10
_MAX_CURVES = 5
_MAX_MISCLASSIFIED_ROWS = 3
_MAX_CORRECT_ROWS = 3
_MAX_ATTRIBUTIONS = 3


class ExplainedRow(NamedTuple):
    true_label: Any
    predicted_label: Any
    probability: float
    attributions: list[tuple[str, str, float]]  # column name, formatted value, log-odds


def compute_partial_dependence(
    model: Model, cells: np.ndarray, column_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of column values and the mean probabilities, of shape (values, classes).

    The special values that occur in `cells` are at the end of the grid.
    """
    column = model.encoder.columns[column_index]
    observed = _round_column(model, cells, column_index)
    observed = observed[~np.isnan(observed)]
    if column.kind == "category":
        values, counts = np.unique(observed[observed >= 0], return_counts=True)
        values = values[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
    else:
        is_special = np.isin(observed, get_special_numbers(column))
        ordinary, levels = observed[~is_special], np.linspace(0.01, 0.99, _QUANTILE_COUNT)
        quantiles = np.quantile(ordinary, levels, method="nearest") if len(ordinary) else []
        values = np.concatenate([np.unique(quantiles), np.unique(observed[is_special])])
    sample_indices = np.random.default_rng(0).permutation(len(cells))[:_MAX_SAMPLE_SIZE]
    sample = cells[sample_indices].astype(float)
    grid_cells = np.tile(sample, (len(values), 1))
    grid_cells[:, column_index] = values.repeat(len(sample))
    probabilities = model.predict_cells_with_rejection(grid_cells).probabilities
    return values, probabilities.reshape(len(values), len(sample), -1).mean(1)


def plot_effect(classifier: Classifier, X: Any, column: str | int, ax: Axes | None = None) -> Axes:
    """Plot the partial dependence of the predicted probabilities on one column.

    A curve is the mean probability of a class when `column` is set to each value in every row. A
    two-class model gets one curve, for the positive class. Otherwise the five classes whose mean
    probability varies most are shown. Special values are markers beside the curves.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator.
    X : array-like or DataFrame of shape (n_samples, n_columns)
        The rows to average over. At most 300 are sampled.
    column : str or int
        The name or index of an input column that the model uses.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.
    """
    ax, model = get_axes(ax), classifier.model_
    used_names = [used_column.name for used_column in model.encoder.columns]
    input_name = find_column(column, model.encoder.inputs, "column")
    column_index = used_names.index(find_column(input_name, used_names, "column"))
    cells = model.encoder.parse_table(classifier.validate_rows(X))
    values, means = compute_partial_dependence(model, cells, column_index)

    n_classes = len(model.classes)
    if n_classes == 2:
        class_indices = np.array([model.positive_class])
    else:
        class_indices = np.argsort(-np.ptp(means, axis=0))[:_MAX_CURVES]
    colors = get_class_colors(n_classes)
    if n_classes > MAX_DISTINCT_COLORS:
        colors[class_indices] = get_class_colors(_MAX_CURVES)

    column_spec = model.encoder.columns[column_index]
    is_date = column_spec.kind == "date"
    is_special = np.isin(values, get_special_numbers(column_spec))
    max_probability = means[:, class_indices].max()
    if is_special.any():
        special_means = means[is_special][:, class_indices]
        _draw_special_values(ax, values, is_special, special_means, colors[class_indices])
        values, means = values[~is_special], means[~is_special]
    line_style: dict[str, Any]
    if column_spec.kind == "category":
        order = means[:, class_indices[0]].argsort()
        positions, means = np.arange(len(values)), means[order]
        line_style = {"marker": "o", "ls": ""}
        tick_labels = truncate_labels(format_values(column_spec, values[order]))
        ax.set_xticks(positions, tick_labels, rotation=35, ha="right", fontsize=8, **LITERAL_TEXT)
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        positions = to_typed_values(column_spec, values).to_numpy() if is_date else values
        line_style = {"marker": "."}
        if not (is_date or is_special.any()):
            ax.locator_params("x", nbins=5)
    lines = [
        ax.plot(positions, means[:, index], color=colors[index], **line_style)[0]
        for index in class_indices
    ]
    if is_date:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    legend = ax.legend(lines, truncate_labels(model.classes[class_indices], 14), fontsize=8)
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)
    ax.set(ylabel="mean probability", ylim=(0, 1.1 * max_probability))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(format_column_name(column_spec), **LITERAL_TEXT)
    return ax


def _draw_special_values(
    ax: Axes, values: np.ndarray, is_special: np.ndarray, means: np.ndarray, colors: np.ndarray
) -> None:
    """Draw the (special values, curves) `means` as markers, right of the ordinary `values`."""
    ordinary, codes = values[~is_special], values[is_special]
    low, high = (ordinary[0], ordinary[-1]) if len(ordinary) else (0, 0)
    spacing = (high - low or 1) / 6
    positions = high + spacing * np.arange(1.5, len(codes) + 1)
    for curve_means, color in zip(means.T, colors, strict=True):
        ax.scatter(positions, curve_means, color=color, marker="D", s=20)
    ax.axvline(high + 0.75 * spacing, color="gray", ls="--", lw=0.8)
    ticks = MaxNLocator(4).tick_values(low, high) if low < high else ordinary
    ticks = [tick for tick in ticks if low <= tick <= high]
    ax.set_xticks([*ticks, *positions], [f"{value:.12g}" for value in (*ticks, *codes)])
    for label in ax.get_xticklabels()[len(ticks) :]:
        label.set_rotation(90 * (len(label.get_text()) > 3))


def select_top_columns(model: Model, max_count: int) -> list[str]:
    """Return the names of the most important columns that `plot_effect` can draw."""
    importances = model.inspection.importances
    order = torch.argsort(importances, descending=True, stable=True).tolist()
    columns = [model.encoder.columns[index] for index in order if importances[index] > 0]
    return [column.name for column in columns if _has_partial_dependence(column)][:max_count]


def _has_partial_dependence(column: Column) -> bool:
    """Return False for free text and for a categorical column without categories."""
    return column.kind != "category" or bool(column.categories and not column.words)


def explain_example_rows(classifier: Classifier, X: Any, y: Any) -> list[ExplainedRow]:
    """Explain the most confident errors, and the correct rows nearest to the median confidence."""
    model, y = classifier.model_, get_class_indices(classifier, y)
    cells = model.encoder.parse_table(classifier.validate_rows(X))
    predictions = model.predict_cells_with_rejection(cells)
    confidence = predictions.probabilities[np.arange(len(y)), predictions.class_indices]
    is_correct = predictions.class_indices == y
    median_deviation = np.abs(confidence - np.median(confidence))
    row_indices = [
        *_select_rows(~is_correct, -confidence, y, _MAX_MISCLASSIFIED_ROWS),
        *_select_rows(is_correct, median_deviation, y, _MAX_CORRECT_ROWS),
    ]
    attributions = compute_attributions(model, cells[row_indices]).values
    return [
        ExplainedRow(
            true_label=model.classes[y[row]],
            predicted_label=model.classes[predictions.class_indices[row]],
            probability=confidence[row],
            attributions=_list_top_attributions(model, cells, row, row_values),
        )
        for row, row_values in zip(row_indices, attributions, strict=True)
    ]


def _select_rows(
    mask: np.ndarray, sort_keys: np.ndarray, y: np.ndarray, max_count: int
) -> list[int]:
    """Return indices of rows in `mask` by ascending `sort_keys`, with distinct classes first."""
    row_indices = np.flatnonzero(mask)
    row_indices = row_indices[np.argsort(sort_keys[row_indices], kind="stable")]
    first_per_class = row_indices[np.sort(np.unique(y[row_indices], return_index=True)[1])]
    return list(dict.fromkeys([*first_per_class, *row_indices[:max_count]]))[:max_count]


def _list_top_attributions(
    model: Model, cells: np.ndarray, row: int, attributions: np.ndarray
) -> list[tuple[str, str, float]]:
    entries = []
    for index in np.argsort(-np.abs(attributions))[:_MAX_ATTRIBUTIONS]:
        if attributions[index]:
            column, value = model.encoder.columns[index], _round_column(model, cells, index)[row]
            text = format_values(column, np.array([value]), 6)[0]
            prefix = "" if value == cells[row, index] else "about "
            entries.append((column.name, prefix + text if text else "missing", attributions[index]))
    return entries


def _round_column(model: Model, cells: np.ndarray, column_index: int) -> np.ndarray:
    """Return a column of `cells`, with each number rounded unless `model` stores it.

    The groups of the rows are unknown, so even a repeated number may belong to one person.
    """
    column, values = model.encoder.columns[column_index], cells[:, column_index].astype(float)
    if column.kind == "category":
        return values
    marginals = model.inspection.marginals
    is_stored = np.isin(values, [] if marginals is None else marginals.cells[:, column_index])
    is_stored |= np.isin(values, get_special_numbers(column))
    return np.where(is_stored, values, round_unshared_values(values, np.zeros(len(values), int)))
