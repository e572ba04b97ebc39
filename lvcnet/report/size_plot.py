"""The plot of the sizes that a fit with `max_bytes` tried."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from lvcnet.conversion import count_model_bytes
from lvcnet.errors import InputError
from lvcnet.estimators import Classifier
from lvcnet.report.style import get_axes


def plot_size_candidates(classifier: Classifier, ax: Axes | None = None) -> Axes:
    """Plot validation accuracy against bytes of flash, for the trial fits and the final model.

    The trials are shorter than the final fit, and were compared by their held-out log loss.

    Parameters
    ----------
    classifier : estimator
        An lvcnet estimator that was fitted with ``max_bytes``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `classifier` was fitted without ``max_bytes``.
    """
    model = classifier.model_
    if not model.is_quantized:
        raise InputError("plot_size_candidates requires a model that was fitted with max_bytes")
    ax, training = get_axes(ax), model.training
    trials = training.metadata["size_candidates"]
    points = [(trial["flash_bytes"], trial["validation_accuracy"]) for trial in trials]
    if points:
        ax.plot(*zip(*points, strict=True), "o", label="trial fit, with its log loss")
    for trial, point in zip(trials, points, strict=True):
        ax.annotate(f"{trial['loss']:.3f}", point, (0, 6), textcoords="offset points", ha="center")
    ax.plot(count_model_bytes(model), training.validation_accuracy, "*", ms=14, label="model")
    ax.axvline(training.settings["max_bytes"], color="gray", ls=":", label="max_bytes")
    ax.margins(0.12)
    ax.set(xlabel="bytes of flash", ylabel="validation accuracy", title="Accuracy by size")
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax
