"""Classification metrics of a fitted model, with the most frequent class as the baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score, roc_curve

from lvcnet.datasets.dataset import Dataset
from lvcnet.model import Model, Predictions
from lvcnet.registry import get_report_hooks
from lvcnet.uncertainty.holdout import HoldoutPredictions
from lvcnet.uncertainty.intervals import compute_proportion_interval

# The display name of each value of the `metric=` option.
METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
}


class ClassMetrics(NamedTuple):
    """The metrics of one class. The field names are keys of metrics.json."""

    label: Any
    rows: int  # the number of rows with this true class
    recall: float | None  # None if the class has no rows
    precision: float | None  # None if the class is never predicted


@dataclass(frozen=True)
class ClassificationMetrics:
    """Sample-weighted metrics. A row whose class is not in the model counts as an error."""

    split_name: str  # such as "test"
    n_rows: int
    accuracy: float
    interval: tuple[float, float]  # the 95% confidence interval of `accuracy`
    most_frequent_class: Any  # a label, from the training data
    baseline_accuracy: float  # of always predicting `most_frequent_class`
    balanced_accuracy: float
    log_loss: float
    # For two classes, these are the scores of the positive class. For more, they are one-vs-rest
    # macro averages. They are None if all rows have the same class.
    roc_auc: float | None
    average_precision: float | None
    # The Kolmogorov-Smirnov statistic of the positive class's probability, and 2 * roc_auc - 1.
    # They are None unless the model has two classes and `roc_auc` is defined.
    ks: float | None
    gini: float | None
    by_class: list[ClassMetrics]

    @classmethod
    def from_predictions(
        cls, model: Model, predictions: HoldoutPredictions, split_name: str
    ) -> Self:
        """Apply the decision rule of `model` to `predictions`, and compute the metrics."""
        probabilities, y, weights, groups = predictions
        labels, n_classes = model.classes.tolist(), len(model.classes)
        predicted = model.decide_classes(torch.from_numpy(probabilities)).numpy()
        # Index -1 stands for all classes that are not in the model.
        confusion = confusion_matrix(
            y, predicted, labels=[*range(n_classes), -1], sample_weight=weights
        )
        recalls = _divide_or_none(confusion.diagonal(), confusion.sum(1))
        precisions = _divide_or_none(confusion.diagonal(), confusion.sum(0))
        class_counts = np.bincount(y[y >= 0], minlength=n_classes).tolist()
        scored_classes = select_ranked_classes(model, y)

        def compute_macro_average(metric: Callable[..., float]) -> float | None:
            scores = [
                metric(y == index, probabilities[:, index], sample_weight=weights)
                for index in scored_classes
            ]
            return float(np.mean(scores)) if scores else None

        roc_auc = compute_macro_average(roc_auc_score)
        baseline_class = model.training.most_frequent_class
        if baseline_class is None:  # a format 1 model file does not store it
            baseline_class = int(np.argmax(class_counts))
        return cls(
            split_name=split_name,
            n_rows=len(y),
            accuracy=float(np.average(predicted == y, weights=weights)),
            interval=compute_proportion_interval(predicted == y, weights, groups),
            most_frequent_class=labels[baseline_class],
            baseline_accuracy=float(np.average(y == baseline_class, weights=weights)),
            balanced_accuracy=float(np.mean([recall for recall in recalls if recall is not None])),
            log_loss=float(np.average(compute_log_losses(probabilities, y), weights=weights)),
            roc_auc=roc_auc,
            average_precision=compute_macro_average(average_precision_score),
            ks=compute_macro_average(_compute_ks_statistic) if n_classes == 2 else None,
            gini=2 * roc_auc - 1 if n_classes == 2 and roc_auc is not None else None,
            by_class=list(map(ClassMetrics, labels, class_counts, recalls, precisions)),
        )

    def to_dict(self, prefix: str) -> dict[str, Any]:
        """Return the entries of metrics.json, such as "test_accuracy" for `prefix="test"`."""
        metrics = {name: getattr(self, name) for name in METRICS}
        if len(self.by_class) == 2:
            metrics |= {"ks": self.ks, "gini": self.gini}
        metrics["accuracy_interval"] = list(self.interval)
        metrics["by_class"] = [class_metrics._asdict() for class_metrics in self.by_class]
        return {f"{prefix}_{name}": value for name, value in metrics.items()}


def compute_log_losses(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each row's log loss, which is finite even for a class that is not in the model."""
    true_class_probabilities = np.where(y < 0, 0, probabilities[np.arange(len(y)), y])
    return -np.log(true_class_probabilities.clip(np.finfo(float).eps))


def select_ranked_classes(model: Model, y: np.ndarray) -> list[int]:
    """Return the classes that ROC-AUC averages over: those that some but not all of `y` have."""
    n_classes = len(model.classes)
    class_counts = np.bincount(y[y >= 0], minlength=n_classes)
    candidates = [model.positive_class] if n_classes == 2 else range(n_classes)
    return [index for index in candidates if 0 < class_counts[index] < len(y)]


def _compute_ks_statistic(
    is_positive: np.ndarray, scores: np.ndarray, sample_weight: np.ndarray
) -> float:
    false_positive_rates, recalls, _ = roc_curve(is_positive, scores, sample_weight=sample_weight)
    return float(np.abs(recalls - false_positive_rates).max())


def _divide_or_none(numerators: np.ndarray, denominators: np.ndarray) -> list[float | None]:
    return [
        float(numerator / denominator) if denominator else None
        for numerator, denominator in zip(numerators, denominators, strict=True)
    ]


class EvaluationResult(NamedTuple):
    """The output of `evaluate_model`."""

    predictions: HoldoutPredictions
    metrics: dict[str, float]  # abstention metrics, and those of the model's `ReportHooks`


def evaluate_model(model: Model, data: Dataset) -> EvaluationResult:
    """Predict the test rows `data` in chunks, and compute abstention and model-specific metrics."""
    predict_chunk = model.without_schema_check().predict_with_rejection
    predictions = Predictions.concatenate(map(predict_chunk, data.iter_frames()))
    is_correct, is_accepted = predictions.class_indices == data.y, predictions.accepted
    weights = data.weights
    metrics = {"test_accepted": np.average(is_accepted, weights=weights)}
    if is_accepted.any():
        metrics["test_accepted_accuracy"] = np.average(is_correct, weights=weights * is_accepted)
    metrics |= get_report_hooks(model.kind).metrics(model, data, is_correct)
    return EvaluationResult(
        HoldoutPredictions(predictions.probabilities, data.y, weights, data.grouping.groups),
        {name: float(value) for name, value in metrics.items()},
    )
