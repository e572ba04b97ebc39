"""Plots of a classifier's training history, feature importances and evaluation metrics."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from lvcnet.errors import InputError
from lvcnet.estimators import Classifier
from lvcnet.report.style import LITERAL_TEXT, get_axes, get_class_indices, truncate_labels

_MAX_ANNOTATED_CLASSES = 40
_MAX_IMPORTANCE_BARS = 12


def plot_learning_curves(classifier: Classifier, ax: Axes | None = None) -> Axes:
    """Plot the losses and the validation error by epoch.

    Parameters
    ----------
    classifier : estimator
        An lvcnet estimator that was fitted in epochs.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `classifier` has no ``history_``. A model file does not store it.
    """
    history: Any = getattr(classifier, "history_", ())
    if not len(history):
        raise InputError(
            "plot_learning_curves requires classifier.history_, which is missing or empty: "
            "the model was loaded from a file, or is not trained in epochs"
        )
    ax, curves = get_axes(ax), history.set_index("epoch")
    curves["validation_error"] = 1 - curves.pop("validation_accuracy")
    for name, values in curves.items():
        ax.plot(values, marker="." if len(values) < 50 else "", label=name.replace("_", " "))
    best_epoch = classifier.model_.training.metadata["best_epoch"]
    ax.axvline(best_epoch, color="gray", ls=":", label="best epoch")
    ax.set(xlabel="epoch", ylim=(0, None), title="Learning curves")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def plot_confusion(classifier: Classifier, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix, with true classes as rows and predicted classes as columns.

    Each entry is shaded by its fraction of the true class.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator.
    X : array-like or DataFrame of shape (n_samples, n_columns)
        The rows to evaluate on.
    y : array-like of shape (n_samples,)
        The true labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.
    """
    ax, n_classes = get_axes(ax), len(classifier.classes_)
    y_true = get_class_indices(classifier, y)
    y_predicted = get_class_indices(classifier, classifier.predict(X))
    counts = confusion_matrix(y_true, y_predicted, labels=range(n_classes))
    fractions = counts / counts.sum(1, keepdims=True).clip(1)
    ax.imshow(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)
    if n_classes <= _MAX_ANNOTATED_CLASSES:
        names, font_size = truncate_labels(classifier.classes_), 10 if n_classes <= 10 else 6
        needs_rotation = sum(map(len, names)) > 40
        rotation: dict[str, Any] = {"rotation": 45, "ha": "right"} if needs_rotation else {}
        ax.set_xticks(range(n_classes), names, fontsize=font_size, **rotation, **LITERAL_TEXT)
        ax.set_yticks(range(n_classes), names, fontsize=font_size, **LITERAL_TEXT)
        for i, j in zip(*counts.nonzero(), strict=True):
            color = "white" if fractions[i, j] > 0.4 else "black"
            ax.text(j, i, counts[i, j], ha="center", va="center", color=color, size=font_size - 1)
    ax.set(xlabel="predicted", ylabel="true", title="Confusion matrix")
    return ax


def plot_roc(classifier: Classifier, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Plot the ROC curve of the positive class, and the operating point of ``predict``.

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

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `classifier` does not have exactly two classes.
    """
    ax = get_axes(ax)
    y_true, y_score, y_predicted, positive_name = predict_binary(classifier, X, y)
    ax.plot([0, 1], [0, 1], color="gray", ls=":", label="chance level")
    ax.plot(*roc_curve(y_true, y_score)[:2], label="all thresholds")
    ax.plot(y_predicted[~y_true].mean(), y_predicted[y_true].mean(), "o", label="operating point")
    ax.set(xlabel="false positive rate", ylabel="recall")
    return _format_rate_axes(ax, f"ROC, for {positive_name}")


def plot_precision_recall(classifier: Classifier, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Plot the positive class's precision-recall curve, and the operating point of ``predict``.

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

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `classifier` does not have exactly two classes.
    """
    ax = get_axes(ax)
    y_true, y_score, y_predicted, positive_name = predict_binary(classifier, X, y)
    precision, recall, _ = precision_recall_curve(y_true, y_score, drop_intermediate=True)
    ax.axhline(y_true.mean(), color="gray", ls=":", label="chance level")
    ax.plot(recall[:-1], precision[:-1], drawstyle="steps-post", label="all thresholds")
    if y_predicted.any():
        operating_point = y_predicted[y_true].mean(), y_true[y_predicted].mean()
        ax.plot(*operating_point, "o", label="operating point")
    ax.set(xlabel="recall", ylabel="precision")
    return _format_rate_axes(ax, f"Precision and recall, for {positive_name}")


def plot_calibration(classifier: Classifier, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Plot accuracy against mean confidence, in bins with equal row counts.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator.
    X : array-like or DataFrame of shape (n_samples, n_columns)
        The rows to evaluate on.
    y : array-like of shape (n_samples,)
        The true labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.
    """
    ax = get_axes(ax)
    confidence, is_correct = _sort_by_confidence(classifier, X, y)
    bin_count = min(max(len(y) // 30, 1), 15)
    bin_confidences = [values.mean() for values in np.array_split(confidence, bin_count)]
    bin_accuracies = [values.mean() for values in np.array_split(is_correct, bin_count)]
    low = min(*bin_confidences, *bin_accuracies)
    ax.plot([low, 1], [low, 1], color="gray", ls=":", label="perfect calibration")
    ax.plot(bin_confidences, bin_accuracies, marker="o", label="this model")
    ax.set(xlabel="mean confidence", ylabel="accuracy", title="Calibration")
    ax.legend()
    return ax


def plot_abstention(classifier: Classifier, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Plot accuracy against the fraction of rows accepted, and the operating point of ``accepts``.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator.
    X : array-like or DataFrame of shape (n_samples, n_columns)
        The rows to evaluate on.
    y : array-like of shape (n_samples,)
        The true labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.
    """
    ax = get_axes(ax)
    _, is_argmax_correct = _sort_by_confidence(classifier, X, y)
    n_rows = len(is_argmax_correct)
    accepted_counts = np.unique(np.linspace(1, n_rows, 300).astype(int))
    accuracies = is_argmax_correct.cumsum()[accepted_counts - 1] / accepted_counts
    ax.plot(accepted_counts / n_rows, accuracies, label="most confident first")
    if (accepted := classifier.accepts(X)).any():
        y_predicted = get_class_indices(classifier, classifier.predict(X))
        is_correct = y_predicted == get_class_indices(classifier, y)
        ax.plot(accepted.mean(), is_correct[accepted].mean(), "o", label="operating point")
    ax.set(xlabel="fraction of rows accepted", ylabel="accuracy", title="Abstention")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax


def plot_importances(classifier: Classifier, ax: Axes | None = None) -> Axes:
    """Plot the ``feature_importances_`` of the 12 most important columns.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.
    """
    ax, importances = get_axes(ax), classifier.feature_importances_
    top_indices = np.argsort(importances)[-_MAX_IMPORTANCE_BARS:]
    names = [classifier.model_.encoder.inputs[index] for index in top_indices]
    # Each name is above its bar, where it has the entire width of the axes.
    ax.barh(range(len(names)), importances[top_indices], height=-0.3, align="edge")
    ax.set_yticks(range(len(names)), names, ha="left", va="bottom", **LITERAL_TEXT)
    ax.tick_params("y", length=0, pad=-3)
    ax.set_ylim(-0.5, len(names) - 0.2)
    ax.set(xlabel="permutation importance", title="Feature importances")
    ax.tick_params(labelsize=8)
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return ax


def predict_binary(
    classifier: Classifier, X: Any, y: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    """Return the true mask, probabilities, predicted mask and name of the positive class."""
    if (n_classes := len(classifier.classes_)) != 2:
        raise InputError(f"this plot requires a classifier with 2 classes, got {n_classes}")
    model = classifier.model_
    predictions = model.predict_with_rejection(classifier.validate_rows(X))
    positive_class = model.positive_class
    return (
        get_class_indices(classifier, y) == positive_class,
        predictions.probabilities[:, positive_class],
        predictions.class_indices == positive_class,
        truncate_labels(model.classes)[positive_class],
    )


def _format_rate_axes(ax: Axes, title: str) -> Axes:
    """Show both axes from 0% to 100%, and add `title` and the legend."""
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    ax.set_title(title, **LITERAL_TEXT)
    ax.legend()
    return ax


def _sort_by_confidence(classifier: Classifier, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the confidence and correctness of the argmax class, by descending confidence."""
    probabilities = classifier.predict_proba(X)
    confidence = probabilities.max(1)
    is_correct = probabilities.argmax(1) == get_class_indices(classifier, y)
    order = np.argsort(-confidence, kind="stable")
    return confidence[order], is_correct[order]
