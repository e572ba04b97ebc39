"""Metrics, selection rates and calibration for each slice of the rows, with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from lvcnet.datasets.slice_columns import SliceColumn
from lvcnet.datasets.slicing import partition_rows
from lvcnet.metrics import compute_log_losses, select_ranked_classes
from lvcnet.model import Model
from lvcnet.uncertainty import intervals
from lvcnet.uncertainty.holdout import HoldoutPredictions

type Estimate = tuple[float | None, tuple[float, float] | None]  # a value and its interval


def compute_slice_metrics(
    model: Model,
    predictions: HoldoutPredictions,
    columns: Sequence[SliceColumn],
    sources: np.ndarray | None,
    split_name: str,
) -> dict[str, Any]:
    """Return the "slices" entry of metrics.json. `columns` and `sources` are row-aligned."""

    def evaluate_rows(mask: np.ndarray) -> dict[str, Any]:
        probabilities, y, weights, groups = predictions
        groups = None if groups is None else groups[mask]
        rows = _SliceRows(model, probabilities[mask], y[mask], weights[mask], groups)
        return rows.compute_metrics()

    labels = model.classes.tolist()
    return {
        "split": split_name,
        "positive": labels[model.positive_class] if len(labels) == 2 else None,
        "overall": evaluate_rows(np.ones(len(predictions.y), bool)),
        "columns": {
            column.schema.name: [
                {"value": value, "kind": kind} | evaluate_rows(mask)
                for value, kind, mask in partition_rows(column, sources)
            ]
            for column in columns
        },
    }


@dataclass(frozen=True)
class _SliceRows:
    """The predictions for the rows of one slice."""

    model: Model
    probabilities: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None

    def compute_metrics(self) -> dict[str, Any]:
        """Return the slice's entries of metrics.json, under the model's decision rule."""
        model, probabilities, y = self.model, self.probabilities, self.y
        predicted = model.decide_classes(torch.from_numpy(probabilities)).numpy()
        metrics = {"rows": len(y)} | _flatten_estimates(
            accuracy=self._estimate_rate(predicted == y),
            log_loss=self._estimate_mean(compute_log_losses(probabilities, y), np.inf),
            roc_auc=self._estimate_roc_auc(),
        )
        if len(model.classes) == 2:
            return metrics | self._evaluate_class(predicted, model.positive_class)
        confidence = self._estimate_mean(probabilities[np.arange(len(y)), predicted], 1)
        by_class = [
            {"label": label} | self._evaluate_class(predicted, index)
            for index, label in enumerate(model.classes.tolist())
        ]
        return metrics | _flatten_estimates(mean_confidence=confidence) | {"by_class": by_class}

    def _evaluate_class(self, predicted: np.ndarray, class_index: int) -> dict[str, Any]:
        """Return the rates and the calibration of one class against the rest."""
        is_positive, is_selected = self.y == class_index, predicted == class_index
        return _flatten_estimates(
            selection_rate=self._estimate_rate(is_selected),
            true_positive_rate=self._estimate_rate(is_selected, is_positive),
            false_positive_rate=self._estimate_rate(is_selected, ~is_positive),
            positive_rate=self._estimate_rate(is_positive),
            mean_probability=self._estimate_mean(self.probabilities[:, class_index], 1),
        )

    def _estimate_rate(self, outcomes: np.ndarray, mask: np.ndarray | None = None) -> Estimate:
        rows = slice(None) if mask is None else mask
        outcomes, weights = outcomes[rows], self.weights[rows]
        if not len(outcomes):
            return None, None
        groups = None if self.groups is None else self.groups[rows]
        interval = intervals.compute_proportion_interval(outcomes, weights, groups)
        return float(np.average(outcomes, weights=weights)), interval

    def _estimate_mean(self, values: np.ndarray, max_value: float) -> Estimate:
        interval = intervals.compute_mean_interval(values, self.weights, self.groups, max_value)
        return float(np.average(values, weights=self.weights)), interval

    def _estimate_roc_auc(self) -> Estimate:
        if not (classes := select_ranked_classes(self.model, self.y)):
            return None, None
        is_positive, scores = self.y[:, None] == classes, self.probabilities[:, classes]
        area = roc_auc_score(is_positive, scores, sample_weight=self.weights)
        interval = intervals.compute_roc_auc_interval(
            is_positive, scores, self.weights, self.groups
        )
        return float(area), interval


def _flatten_estimates(**estimates: Estimate) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for name, (value, interval) in estimates.items():
        entries |= {name: value, f"{name}_interval": None if interval is None else list(interval)}
    return entries
