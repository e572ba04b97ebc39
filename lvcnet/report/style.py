"""Axes, label and color utilities for the plots."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from lvcnet.estimators import Classifier
from lvcnet.parsing.labels import find_known_class_indices
from lvcnet.parsing.records import fill_masked

# Text properties for column names and class labels, which must not be parsed as TeX.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_DISTINCT_COLORS = 10  # the size of the "tab10" colormap


def get_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def truncate_labels(labels: Iterable[object], max_length: int = 22) -> list[str]:
    """Shorten class labels or categories. Column names are always shown in full."""
    return [
        text if len(text) <= max_length else text[: max_length - 1] + "\u2026"
        for text in map(str, labels)
    ]


def get_class_indices(classifier: Classifier, y: Any) -> np.ndarray:
    return find_known_class_indices(np.asarray(fill_masked(y)), classifier.classes_)


def get_class_colors(n_classes: int) -> np.ndarray:
    """Return RGBA colors of shape (n_classes, 4)."""
    if n_classes <= MAX_DISTINCT_COLORS:
        return colormaps["tab10"](np.arange(n_classes))
    # Golden-ratio steps keep the hues of adjacent classes far apart.
    return colormaps["turbo"](0.05 + 0.9 * (np.arange(n_classes) * 0.618034 % 1))
