"""The columns of the predictions file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lvcnet.datasets.files import InferenceTable
from lvcnet.errors import InputError
from lvcnet.inspection.attributions import compute_attributions
from lvcnet.io.writing import read_written_column_names
from lvcnet.model import Model, Predictions
from lvcnet.parsing.table import find_column, match_names, select_columns


def validate_replaceable_output(path: Path) -> None:
    """Raise `InputError` if `path` is a nonempty file that `lvcnet-predict` did not write."""
    if not path.is_file() or path.stat().st_size == 0:
        return
    names = read_written_column_names(path)
    if names[:3] != ["prediction", "confidence", "accepted"] or "row" not in names:
        raise InputError(
            f"output={path} exists and is not a predictions file, so it is not overwritten: "
            "choose another path, or delete it"
        )


def build_prediction_frame(
    model: Model,
    chunk: InferenceTable,
    cells: np.ndarray,
    predictions: Predictions,
    keep: list[str | int],
    reason_count: int,
    target_class: int | None,
) -> pd.DataFrame:
    """Return the output rows for `chunk`, whose parsed values are `cells`."""
    frame, probabilities = chunk.frame, predictions.probabilities.round(6)
    columns: dict[str, Any] = {
        "prediction": model.classes[predictions.class_indices],
        "confidence": probabilities[np.arange(len(frame)), predictions.class_indices],
        "accepted": predictions.accepted,
        **{f"probability_{label}": probabilities[:, i] for i, label in enumerate(model.classes)},
        **model.describe_rejections(predictions),
        "row": frame.index.to_numpy() + 1,
    }
    if reason_count:
        columns |= _build_reason_columns(model, frame, cells, reason_count, target_class)
    passthrough = _select_passthrough_columns(frame, chunk.labels, model.schema.identifiers, keep)
    for name, values in passthrough.items():
        while name in columns:
            name = f"input_{name}"
        columns[name] = values.array
    return pd.DataFrame(columns, copy=False)


def _select_passthrough_columns(
    frame: pd.DataFrame, labels: pd.Series | None, identifiers: list[str], keep: list[str | int]
) -> dict[str, pd.Series]:
    """Return the input columns to copy to the output: any `identifiers` present, then `keep`."""
    columns = dict(frame.items()) | ({} if labels is None else {str(labels.name): labels})
    names = [name for name in match_names(identifiers, list(columns)) if name is not None]
    names += [find_column(name_or_index, list(columns), "keep") for name_or_index in keep]
    return {name: columns[name] for name in names}


def _build_reason_columns(
    model: Model,
    frame: pd.DataFrame,
    cells: np.ndarray,
    reason_count: int,
    target_class: int | None,
) -> dict[str, Any]:
    """Return the name, unparsed value and attribution of every row's top `reason_count` columns.

    A column whose attribution is not positive does not raise `target_class`, or else the
    predicted class, and is omitted.
    """
    names, row_indices = [column.name for column in model.encoder.columns], np.arange(len(frame))
    attributions = compute_attributions(model, cells, target_class).values
    raw_columns = select_columns(names, frame)
    top_indices = np.argsort(-attributions, kind="stable")[:, :reason_count]
    columns: dict[str, Any] = {}
    for rank, column_indices in enumerate(top_indices.T, 1):
        log_odds = attributions[row_indices, column_indices]
        is_positive = log_odds > 0
        values = np.full(len(frame), None, object)
        for column_index in np.unique(column_indices[is_positive]):
            row_mask = is_positive & (column_indices == column_index)
            values[row_mask] = raw_columns[column_index][row_mask].to_numpy(object, na_value=None)
        name_codes = np.where(is_positive, column_indices, -1)
        columns[f"reason_{rank}"] = pd.Categorical.from_codes(name_codes, names)
        columns[f"reason_{rank}_value"] = pd.Series(values, dtype=object)
        columns[f"reason_{rank}_log_odds"] = np.where(is_positive, log_odds, 0).round(4)
    return columns
