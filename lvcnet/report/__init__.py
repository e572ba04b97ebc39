"""Matplotlib plots of a fitted classifier, and the HTML report that combines them."""

from pkgutil import resolve_name
from typing import Any

from lvcnet.registry import MODELS
from lvcnet.report.explanations import plot_effect
from lvcnet.report.model_view import plot_model
from lvcnet.report.page import write_report
from lvcnet.report.plots import (
    plot_abstention,
    plot_calibration,
    plot_confusion,
    plot_importances,
    plot_learning_curves,
    plot_precision_recall,
    plot_roc,
)
from lvcnet.report.reliability_plot import plot_reliability
from lvcnet.report.size_plot import plot_size_candidates

__all__ = [
    "plot_abstention",
    "plot_calibration",
    "plot_confusion",
    "plot_effect",
    "plot_importances",
    "plot_learning_curves",
    "plot_model",
    "plot_precision_recall",
    "plot_reliability",
    "plot_roc",
    "plot_size_candidates",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Import a model-specific plot from the registry, such as `plot_mdl_curve`."""
    for entry in MODELS.values():
        for import_path in entry.plots:
            if import_path.endswith(f":{name}"):
                return resolve_name(import_path)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
