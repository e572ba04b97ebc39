"""The decision region plot, with a model-specific overlay from the report hooks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from torch import Tensor

from lvcnet.estimators import Classifier
from lvcnet.model import Model
from lvcnet.parsing.special_values import get_special_numbers
from lvcnet.registry import get_report_hooks
from lvcnet.report.style import (
    LITERAL_TEXT,
    get_axes,
    get_class_colors,
    get_class_indices,
    truncate_labels,
)

_MAX_PLOTTED_ROWS = 2000
_MAX_LEGEND_CLASSES = 30


class View(NamedTuple):
    """The two-dimensional plane that the plot shows."""

    coordinates: np.ndarray  # (rows, 2), the position of each plotted row
    to_features: Callable[[np.ndarray], Tensor]  # maps points of the plane to network inputs
    # Maps network inputs to points of the plane. None if the plane is the entire input space.
    project: Callable[[Tensor], np.ndarray] | None
    axis_labels: list[str]


class Canvas(NamedTuple):
    """The argument of `ReportHooks.draw`, which draws an overlay on the decision regions."""

    ax: Axes
    model: Model
    view: View
    x: Tensor  # the plotted rows, encoded
    y: Tensor  # the class indices of the plotted rows
    points: np.ndarray  # (size * size, 2), a square grid over the view
    grid: Tensor  # `points` as network inputs
    colors: np.ndarray  # (classes, 4), RGBA

    def draw_markers(self, positions: np.ndarray, labels: np.ndarray) -> Line2D:
        """Draw diamonds at `positions` in the class colors, and return a legend handle."""
        self.ax.scatter(
            positions[:, 0],
            positions[:, 1],
            s=55 if len(positions) < 100 else 16,
            c=self.colors[labels],
            marker="D",
            zorder=3,
            edgecolors="black",
            lw=0.7,
        )
        return Line2D([], [], marker="D", ls="", color="white", markeredgecolor="black")


@torch.no_grad()
def plot_model(classifier: Classifier, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Plot the decision regions, with the model's centroids or hyperplanes.

    A model of exactly two numeric columns, without special values, is drawn in their original
    units. Any other table is projected onto a plane, and the colors show the model's decisions
    within that plane. The prototypes and Tomek links of a piecewise linear model are not saved, so
    they are absent for a loaded model.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator.
    X : array-like or DataFrame of shape (n_samples, n_columns)
        The rows to plot. At most 2,000 are sampled.
    y : array-like of shape (n_samples,)
        The true labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_moons
    >>> from lvcnet import KNNLVCClassifier
    >>> from lvcnet.report import plot_model
    >>> X, y = make_moons(200, noise=0.1, random_state=0)
    >>> classifier = KNNLVCClassifier(teacher="none", steps=20, random_state=0).fit(X, y)
    >>> plot_model(classifier, X, y, ax=Figure().subplots()).get_title()
    'Decision regions'
    """
    ax, network, model = get_axes(ax), classifier.module_, classifier.model_
    y = torch.from_numpy(get_class_indices(classifier, y))
    sample_indices = np.random.default_rng(0).permutation(len(y))[:_MAX_PLOTTED_ROWS]
    X = X.iloc[sample_indices] if isinstance(X, pd.DataFrame) else np.asanyarray(X)[sample_indices]
    x, y = classifier.encode(X), y[sample_indices]
    colors = get_class_colors(len(classifier.classes_))
    view = _build_view(classifier, X, x, y)

    low, high = np.nanquantile(view.coordinates, [0.002, 0.998], axis=0)
    margin = np.where(high > low, 0.08 * (high - low), 1)
    grid_size = 240 if x.shape[1] < 500 else 60
    horizontal, vertical = np.linspace(low - margin, high + margin, grid_size).T
    points = np.stack(np.meshgrid(horizontal, vertical), -1).reshape(-1, 2)
    grid = view.to_features(points)

    image = colors[model.predict_encoded(grid).numpy()] * [1, 1, 1, 0.25]
    image[~network.accepts(grid).numpy()] = 0.5, 0.5, 0.5, 0.25
    extent = horizontal[0], horizontal[-1], vertical[0], vertical[-1]
    ax.imshow(image.reshape(grid_size, grid_size, 4), extent=extent, origin="lower", aspect="auto")
    ax.scatter(
        view.coordinates[:, 0],
        view.coordinates[:, 1],
        s=7,
        c=colors[y],
        linewidths=0,
        alpha=0.7,
        rasterized=True,
    )

    canvas = Canvas(ax, model, view, x, y, points, grid, colors)
    overlay_handles = get_report_hooks(model.kind).draw(canvas)
    _add_legend(ax, classifier.classes_, colors, overlay_handles)
    title = "Decision regions" if view.project is None else "Projection: decisions within one plane"
    ax.set(xlim=extent[:2], ylim=extent[2:], title=title)
    ax.set_xlabel(view.axis_labels[0], **LITERAL_TEXT)
    ax.set_ylabel(view.axis_labels[1], **LITERAL_TEXT)
    return ax


def _build_view(classifier: Classifier, X: Any, x: Tensor, y: Tensor) -> View:
    encoder = classifier.model_.encoder
    is_numeric_pair = [column.kind for column in encoder.columns] == ["number", "number"]
    if not is_numeric_pair or any(map(get_special_numbers, encoder.columns)):
        return _build_projected_view(x, y)
    names = [column.name for column in encoder.columns]
    cells = encoder.parse_table(classifier.validate_rows(X))
    return View(cells, lambda points: encoder(pd.DataFrame(points, columns=names)), None, names)


def _build_projected_view(x: Tensor, y: Tensor) -> View:
    """Project onto the two principal directions of the class means.

    Two class means span only one direction. The rows, at a small weight, determine the second.
    """
    center = x.mean(0)
    class_means = torch.stack([x[y == label].mean(0) for label in y.unique()]) - center
    sample = x[:_MAX_PLOTTED_ROWS]
    weighted_rows = 0.05 * (sample - center) / len(sample) ** 0.5
    basis = torch.linalg.svd(torch.cat([class_means, weighted_rows]), full_matrices=False).Vh[:2]
    basis = torch.nn.functional.pad(basis, (0, 0, 0, 2 - len(basis)))

    def project_features(features: Tensor) -> np.ndarray:
        return ((features - center) @ basis.T).numpy()

    def to_features(points: np.ndarray) -> Tensor:
        return torch.from_numpy(points).float() @ basis + center

    return View(project_features(x), to_features, project_features, ["direction 1", "direction 2"])


def _add_legend(
    ax: Axes, classes: np.ndarray, colors: np.ndarray, overlay_handles: dict[str, Artist]
) -> None:
    class_count = len(classes) if len(classes) <= _MAX_LEGEND_CLASSES else 0
    handles = [Line2D([], [], marker="o", ls="", color=color) for color in colors[:class_count]]
    legend = ax.legend(
        [*handles, *overlay_handles.values()],
        [*truncate_labels(classes[:class_count]), *overlay_handles],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + class_count // 16,
        fontsize=8,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)
