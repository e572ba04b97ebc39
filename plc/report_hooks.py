"""The metrics, files and plots that the piecewise linear classifier adds to a run."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lvcnet.datasets.dataset import Dataset
from lvcnet.model import Model
from lvcnet.registry import ReportHooks
from plc.plots import draw_planes, plot_mdl_curve

RULES_FILE = "rules.txt"


def compute_recognition_rates(
    model: Model, dataset: Dataset, is_correct: np.ndarray
) -> dict[str, float]:
    """Return the paper's R1 (with-reject mode, where a rejected row is an error) and R2."""
    model = model.without_schema_check()
    is_accepted = np.concatenate(
        [model.map_encoded(model.network.accepts, frame) for frame in dataset.iter_frames()]
    )
    return {"R1": (is_correct & is_accepted).mean(), "R2": is_correct.mean()}


def format_summary(metrics: Mapping[str, Any]) -> list[str]:
    length = f"description length {metrics['description_length']:,.0f} bits"
    lines = [f"planes: {metrics['n_hyperplanes']}, {length} (see {RULES_FILE})"]
    if "R1" in metrics:
        lines.append(f"R1 (with rejection): {metrics['R1']:.2%}, R2 (without): {metrics['R2']:.2%}")
    return lines


def get_plots(model: Model) -> dict[str, Callable[..., Any]]:
    return {"Description length": plot_mdl_curve} if "mdl_curve" in model.training.metadata else {}


REPORT_HOOKS = ReportHooks(
    metrics=compute_recognition_rates,
    summary=format_summary,
    files=lambda classifier: {RULES_FILE: classifier.rules()},
    plots=get_plots,
    draw=draw_planes,
)
RULES_REPORT_HOOKS = ReportHooks(
    summary=lambda metrics: [f"rules: {metrics['n_rules']} (see {RULES_FILE})"],
    files=REPORT_HOOKS.files,
)
