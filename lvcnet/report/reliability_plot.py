"""The reliability plot of the positive class's probability."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from lvcnet.estimators import Classifier
from lvcnet.report.inputs import encode_groups, validate_weights
from lvcnet.report.plots import predict_binary
from lvcnet.report.style import LITERAL_TEXT, get_axes
from lvcnet.uncertainty.intervals import compute_proportion_interval

_MAX_BIN_COUNT, _MIN_ROWS_PER_BIN = 10, 30


def plot_reliability(
    classifier: Classifier,
    X: Any,
    y: Any,
    ax: Axes | None = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
) -> Axes:
    """Plot the positive class's observed rate against its mean predicted probability.

    The rows are binned by up to ten quantiles of the probability. The bars are 95% intervals.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator with two classes.
    X : array-like or DataFrame of shape (n_samples, n_columns)
        The rows to evaluate on.
    y : array-like of shape (n_samples,)
        The true labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row.
    groups : array-like of shape (n_samples,), optional
        The group of each row, such as a customer, for the intervals.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `classifier` does not have exactly two classes.
    """
    is_positive, probabilities, _, positive_name = predict_binary(classifier, X, y)
    weights, group_ids = validate_weights(sample_weight, len(y)), encode_groups(groups, len(y))
    bin_count = min(max(len(y) // _MIN_ROWS_PER_BIN, 1), _MAX_BIN_COUNT)
    edges = np.quantile(probabilities, np.arange(1, bin_count) / bin_count)
    bin_indices, points = np.searchsorted(edges, probabilities), []
    for bin_index in np.unique(bin_indices[weights > 0]):
        mask = (bin_indices == bin_index) & (weights > 0)
        bin_groups = None if group_ids is None else group_ids[mask]
        interval = compute_proportion_interval(is_positive[mask], weights[mask], bin_groups)
        mean = np.average(probabilities[mask], weights=weights[mask])
        points.append((mean, np.average(is_positive[mask], weights=weights[mask]), *interval))
    means, rates, lows, highs = np.transpose(points)

    ax, limit = get_axes(ax), max(means.max(), highs.max())
    ax.plot([0, limit], [0, limit], color="gray", ls=":", label="perfect calibration")
    (line,) = ax.plot(means, rates, marker="o", label="this model, with 95% intervals")
    ax.vlines(means, lows, highs, color=line.get_color(), lw=1)
    ax.set(xlabel="mean predicted probability", ylabel="observed rate")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    ax.set_title(f"Reliability, for {positive_name}", **LITERAL_TEXT)
    ax.legend()
    return ax
