"""A run's evaluation metrics, and warnings about data leakage and weak models."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np

from lvcnet.cli.scored_rows import ScoredRows
from lvcnet.conversion import count_model_bytes
from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.group_detection import DETECTED_GROUP_WITH_TIME_REASON
from lvcnet.datasets.sources import DataSource, TrainTestSplit
from lvcnet.metrics import METRICS, ClassificationMetrics, evaluate_model
from lvcnet.model import Model
from lvcnet.model_selection.leakage import (
    count_leaked_duplicates,
    find_leaking_columns,
    find_unused_group_columns,
)
from lvcnet.parsing.quoting import quote_value
from lvcnet.parsing.table import format_list
from lvcnet.version import get_version

# Real tables commonly have a smaller fraction of duplicate rows, which does not affect the scores.
_DUPLICATE_WARNING_FRACTION = 0.01
# At or above this ROC-AUC, a model ranks the rows clearly better than chance.
_MIN_INFORMATIVE_ROC_AUC = 0.65


@dataclass(frozen=True)
class RunResults:
    """A run's fitted model, data split and metrics."""

    model: Model
    split: TrainTestSplit
    validation: ClassificationMetrics
    primary: ClassificationMetrics  # the test metrics, or `validation` if there is no test set
    metrics: dict[str, Any]  # the content of metrics.json

    @classmethod
    def from_model(
        cls,
        model: Model,
        source: DataSource,
        split: TrainTestSplit,
        holdout: ScoredRows,
        folds: list[ScoredRows],
        metric: str,
    ) -> Self:
        """Evaluate `model`. The validation metrics come from `folds` if any, else `holdout`."""
        data, test = split
        compute_metrics = ClassificationMetrics.from_predictions
        metrics = dict.fromkeys(f"test_{name}" for name in METRICS) | model.training.to_metrics()
        if folds:
            fold_accuracies = [
                compute_metrics(model, fold.predictions, "fold").accuracy for fold in folds
            ]
            scored = ScoredRows.concatenate(folds)
            validation = compute_metrics(model, scored.predictions, "cross-validated")
            validation = replace(validation, accuracy=float(np.mean(fold_accuracies)))
            metrics |= {
                "cv_accuracy": validation.accuracy,
                "fold_accuracies": fold_accuracies,
                "cv_accuracy_std": float(np.std(fold_accuracies, ddof=1)),
            }
            metrics |= validation.to_dict("test")
        else:
            split_name = "validation" if metrics["validation_rows"] else "training"
            scored, validation = holdout, compute_metrics(model, holdout.predictions, split_name)
        metrics |= validation.to_dict("validation")
        primary = validation
        if test is not None:
            test_predictions, test_metrics = evaluate_model(model, test)
            primary = compute_metrics(model, test_predictions, "test")
            metrics |= primary.to_dict("test") | test_metrics
            scored = ScoredRows(test_predictions, test, np.arange(len(test)))
        metrics |= {
            "baseline_accuracy": primary.baseline_accuracy,
            "lowest_target_error": model.uncertainty.risk_bound.lowest_error,
            "warnings": list(_generate_warnings(source, model, primary)),
            "metric": metric,
            "n_rows": source.n_rows,
            "n_unlabelled": data.report.unlabeled_row_count,
            "features": [column.name for column in model.encoder.columns],
            "dropped": data.report.dropped | data.get_unused_columns(model.encoder.columns),
            "target": data.schema.target,
            "classes": data.classes.tolist(),
            "data_files": source.files,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "lvcnet_version": get_version(),
        }
        if source.slices.columns:
            metrics["slices"] = scored.evaluate_slices(model, source, primary.split_name)
        if model.is_quantized:
            metrics["flash_bytes"] = count_model_bytes(model)
        return cls(model, split, validation, primary, metrics)

    @property
    def score(self) -> float:
        """The validation value of the run's `metric`, or NaN if it is undefined on those rows."""
        value = getattr(self.validation, self.metrics["metric"])
        return math.nan if value is None else value


def _generate_warnings(
    source: DataSource, model: Model, scores: ClassificationMetrics
) -> Iterator[str]:
    yield from _generate_leakage_warnings(source)
    if message := _describe_weak_model(model, scores):
        yield message
    if model.infeasible_target_message:
        yield model.infeasible_target_message


def _generate_leakage_warnings(source: DataSource) -> Iterator[str]:
    """Yield warnings about target leakage, ignored groups and duplicates of training rows."""
    data = source.data
    leaking_columns = find_leaking_columns(data.columns, data.cells, data.y, data.grouping)
    if names := [repr(name) for name in leaking_columns]:
        is_single = len(names) == 1
        subject = f"the column {names[0]}" if is_single else f"each of {format_list(names, 10)}"
        yield (
            f"{subject} alone predicts the target, which suggests target leakage. If it is not "
            "available at prediction time, add it to data.drop"
        )
    if source.test is None and (candidates := _find_group_candidates(data)):
        yield (
            f"rows with the same {candidates[0]!r} can be on both sides of the split. To evaluate "
            "the model on unseen groups, set data.group to that column"
        )
    for split_name, dataset in ("test", source.test), ("validation", source.validation):
        if not dataset:
            continue
        duplicate_count = count_leaked_duplicates(data.cells, data.y, dataset.cells, dataset.y)
        if duplicate_count >= _DUPLICATE_WARNING_FRACTION * len(dataset):
            yield (
                f"the {split_name} file contains duplicates of training rows ({duplicate_count:,} "
                f"of its {len(dataset):,} rows), so the {split_name} score may be too high"
            )


def _find_group_candidates(data: Dataset) -> list[str]:
    """Return the columns that look like a group identifier, if the split ignores groups."""
    if data.schema.group_column is not None:
        return []
    dropped = data.report.dropped
    detected = [name for name in dropped if dropped[name] == DETECTED_GROUP_WITH_TIME_REASON]
    return detected + find_unused_group_columns(data.columns, data.cells, data.grouping)


def _describe_weak_model(model: Model, scores: ClassificationMetrics) -> str | None:
    """Return a warning if the accuracy is not significantly above the baseline, else None."""
    if scores.interval[0] > scores.baseline_accuracy:
        return None
    is_informative = (scores.roc_auc or 0) >= _MIN_INFORMATIVE_ROC_AUC
    # Class weights, costs and a threshold trade accuracy for another objective on purpose.
    maximizes_accuracy = model.decision_rule.is_argmax and model.training.class_weight is None
    if is_informative and not maximizes_accuracy:
        return None
    message = (
        f"the model is no better than the baseline: its accuracy is {scores.accuracy:.1%}, and "
        f"always predicting {quote_value(scores.most_frequent_class)} scores "
        f"{scores.baseline_accuracy:.1%}"
    )
    if is_informative and scores.balanced_accuracy < scores.accuracy:
        message += (
            f". Its ranking is informative (ROC-AUC {scores.roc_auc:.2f}), so "
            "class_weight=balanced or costs would increase the recall of the rare classes"
        )
    return message
