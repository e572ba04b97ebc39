"""The model registry, which is lvcnet's only reference to `plc`.

Entries are import paths, resolved on first use. A model file can cause no other import.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple


class ModelEntry(NamedTuple):
    """The import paths of one kind of model."""

    network: str
    estimator: str
    recipes: dict[str, str]  # by the value of `model=`
    report_hooks: str | None = None
    plots: tuple[str, ...] = ()  # functions that `lvcnet.report` re-exports
    # For `max_bytes`: the `Student` that prunes the network, and its `QuantizedNetwork`.
    budget_student: str | None = None
    quantized_network: str | None = None


MODELS = {
    "slp_lvc": ModelEntry(
        "lvcnet.nn:SLPLVC",
        "lvcnet.estimators:SLPLVCClassifier",
        {
            "slp_lvc": "lvcnet.training.tuned.TunedSLPLVC",
            "slp_lvc_paper": "lvcnet.training.recipes.paper.PaperSLPLVC",
        },
        "lvcnet.report_hooks:REPORT_HOOKS",
        budget_student="lvcnet.training.budget.lvc_students:SLPStudent",
        quantized_network="lvcnet.quantization.modules:QuantizedSLPLVC",
    ),
    "knn_lvc": ModelEntry(
        "lvcnet.nn:KNNLVC",
        "lvcnet.estimators:KNNLVCClassifier",
        {
            "knn_lvc": "lvcnet.training.tuned.TunedKNNLVC",
            "knn_lvc_paper": "lvcnet.training.recipes.paper.PaperKNNLVC",
        },
        "lvcnet.report_hooks:REPORT_HOOKS",
        budget_student="lvcnet.training.budget.lvc_students:KNNStudent",
        quantized_network="lvcnet.quantization.modules:QuantizedKNNLVC",
    ),
    "plc": ModelEntry(
        "plc.module:PiecewiseLinear",
        "plc.estimator:PiecewiseLinearClassifier",
        {
            "plc": "plc.tuned.TunedPLC",
            "plc_paper": "plc.paper.PaperPLC",
            "park_sklansky": "plc.paper.ParkSklansky",
        },
        "plc.report_hooks:REPORT_HOOKS",
        ("plc.plots:plot_mdl_curve",),
        budget_student="plc.budget:PlaneStudent",
        quantized_network="plc.quantized:QuantizedPiecewiseLinear",
    ),
    "plc_rules": ModelEntry(
        "plc.short_rules.module:Rules",
        "plc.estimator:PiecewiseLinearClassifier",
        {"plc_rules": "plc.short_rules.recipe.ShortRules"},
        "plc.report_hooks:RULES_REPORT_HOOKS",
    ),
    "mlp": ModelEntry(
        "lvcnet.nn:MLP",
        "lvcnet.estimators:BaselineClassifier",
        {"mlp": "lvcnet.training.recipes.baselines.PaperMLP"},
    ),
    "mnn": ModelEntry(
        "lvcnet.nn:ModularNetwork",
        "lvcnet.estimators:BaselineClassifier",
        {"mnn": "lvcnet.training.recipes.baselines.PaperModularNetwork"},
    ),
}
RECIPES = {name: target for entry in MODELS.values() for name, target in entry.recipes.items()}


@dataclass(frozen=True)
class ReportHooks:
    """Model-specific additions to a run's outputs and report."""

    # Test metrics, from the model, the test rows and the mask of correct predictions.
    metrics: Callable[..., dict[str, float]] = lambda model, rows, is_correct: {}
    # Lines of the printed summary, from the run's metrics.
    summary: Callable[[Mapping[str, Any]], list[str]] = lambda metrics: []
    # Text files by name, from the estimator, for the run directory and the report.
    files: Callable[[Any], dict[str, str]] = lambda classifier: {}
    # Plot functions by title, from the model. Each takes the estimator and axes.
    plots: Callable[[Any], dict[str, Callable[..., Any]]] = lambda model: {}
    # Draws centroids or hyperplanes on `plot_model`'s canvas, and returns the legend entries.
    draw: Callable[[Any], dict[str, Any]] = lambda canvas: {}


def get_report_hooks(kind: str) -> ReportHooks:
    name = MODELS[kind].report_hooks
    return ReportHooks() if name is None else resolve_name(name)
