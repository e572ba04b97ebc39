"""The figures of the HTML report, rendered as SVG images."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from lvcnet.estimators import Classifier
from lvcnet.registry import get_report_hooks
from lvcnet.report import plots
from lvcnet.report.explanations import plot_effect, select_top_columns
from lvcnet.report.model_view import plot_model
from lvcnet.report.reliability_plot import plot_reliability
from lvcnet.report.size_plot import plot_size_candidates

type PlotFunction = Callable[..., Any]  # called with the keyword argument `ax`
type FigureSize = tuple[float, float]  # width and height in inches

_MAX_EFFECT_PLOTS = 5
_SMALL_FIGURE = 3.9, 3.1
_DEFAULT_FIGURE = 5.2, 4.4
_WIDE_FIGURE = 10.4, 6
_TEXT_MARGIN = 0.9  # inches beside the longest text, for an axis and its labels
_WIDE_FIGURE_MIN_WIDTH = 6  # a wider figure gets its own row


class RenderedPlot(NamedTuple):
    """An SVG image, or the exception that its plot function raised."""

    title: str
    width: float = 0  # in inches
    svg_base64: str = ""
    error: Exception | None = None

    @property
    def is_wide(self) -> bool:
        return self.width > _WIDE_FIGURE_MIN_WIDTH


def render_feature_plots(classifier: Classifier, X: Any) -> list[RenderedPlot]:
    functions = {"Feature importances": partial(plots.plot_importances, classifier)}
    for name in select_top_columns(classifier.model_, _MAX_EFFECT_PLOTS):
        functions[f"Partial dependence on {name}"] = partial(plot_effect, classifier, X, name)
    return [_render_plot(title, plot, _SMALL_FIGURE) for title, plot in functions.items()]


def render_evaluation_plots(
    classifier: Classifier, X: Any, y: Any, weights: np.ndarray, groups: np.ndarray | None
) -> list[RenderedPlot]:
    functions: dict[str, PlotFunction] = {"Confusion matrix": plots.plot_confusion}
    if len(classifier.classes_) == 2:
        functions |= {"ROC": plots.plot_roc, "Precision and recall": plots.plot_precision_recall}
        functions["Reliability"] = partial(plot_reliability, sample_weight=weights, groups=groups)
    functions |= {"Calibration": plots.plot_calibration, "Abstention": plots.plot_abstention}
    return [
        _render_plot(title, partial(plot, classifier, X, y), _DEFAULT_FIGURE)
        for title, plot in functions.items()
    ]


def render_model_plots(classifier: Classifier, X: Any, y: Any) -> list[RenderedPlot]:
    model = classifier.model_
    functions: dict[str, PlotFunction] = {}
    if len(getattr(classifier, "history_", ())):
        functions["Learning curves"] = plots.plot_learning_curves
    if model.is_quantized:
        functions["Accuracy by size"] = plot_size_candidates
    functions |= get_report_hooks(model.kind).plots(model)
    plot_regions = partial(plot_model, classifier, X, y)
    rendered = [_render_plot("Decision regions", plot_regions, _WIDE_FIGURE)]
    for title, plot in functions.items():
        rendered.append(_render_plot(title, partial(plot, classifier), _DEFAULT_FIGURE))
    return rendered


def _render_plot(title: str, plot: PlotFunction, size: FigureSize) -> RenderedPlot:
    figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
    try:
        # Text is not converted to paths, so the browser's fonts can render any writing system.
        with (
            matplotlib.rc_context({"svg.fonttype": "none"}),
            warnings.catch_warnings(action="ignore"),
        ):
            plot(ax=figure.subplots())
            _enlarge_to_fit_text(figure)
            figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    except Exception as error:
        return RenderedPlot(title, error=error)
    return RenderedPlot(title, figure.get_figwidth(), base64.b64encode(buffer.getvalue()).decode())


def _enlarge_to_fit_text(figure: Figure) -> None:
    """Resize `figure` so that a long column name in a title or label is not clipped."""
    sizes = [text.get_window_extent().size for text in figure.findobj(Text) if text.get_text()]
    min_size = np.max(sizes, axis=0) / figure.dpi + _TEXT_MARGIN
    figure.set_size_inches(*np.maximum(figure.get_size_inches(), min_size))
