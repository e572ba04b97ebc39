"""A run's predictions with the rows that they are for, from which slice metrics are computed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.encoding import get_row_sources
from lvcnet.datasets.sources import DataSource
from lvcnet.metrics import evaluate_model
from lvcnet.model import Model
from lvcnet.slice_metrics import compute_slice_metrics
from lvcnet.uncertainty.holdout import HoldoutPredictions


class ScoredRows(NamedTuple):
    """The predictions for the rows of `data` at `indices`."""

    predictions: HoldoutPredictions
    data: Dataset
    indices: np.ndarray  # empty if `predictions` is for a sample of the training rows

    @classmethod
    def concatenate(cls, folds: Sequence["ScoredRows"]) -> "ScoredRows":
        """Concatenate `folds`, which must have the same `data`."""
        predictions = HoldoutPredictions.concatenate([fold.predictions for fold in folds])
        return cls(predictions, folds[0].data, np.concatenate([fold.indices for fold in folds]))

    def evaluate_slices(self, model: Model, source: DataSource, split_name: str) -> dict[str, Any]:
        """Return the "slices" entry of metrics.json, for the slice columns of `source`."""
        if len(self.indices):
            rows, predictions = self.data.take_rows(self.indices), self.predictions
        else:
            rows, predictions = self.data, evaluate_model(model, self.data).predictions
        has_own_file = split_name in source.slices.offsets
        file_name = split_name if has_own_file else "training"
        columns = source.slices.select_rows(file_name, rows.row_indices)
        return compute_slice_metrics(model, predictions, columns, get_row_sources(rows), split_name)
