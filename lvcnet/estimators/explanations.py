"""Attributions and counterfactuals as data frames with the index and columns of the input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lvcnet.inspection.attributions import BASELINE_COLUMN, compute_attributions
from lvcnet.inspection.counterfactuals import EditLimits, find_counterfactuals
from lvcnet.model import Model
from lvcnet.parsing.records import Rows, as_frame
from lvcnet.parsing.table import find_column, match_names
from lvcnet.uncertainty.decision_rule import find_class_index


def build_attribution_frame(model: Model, X: Any, rows: Rows, target_class: Any) -> pd.DataFrame:
    """Attribute the predictions of `rows`, the validated `X`. An unused column gets zeros."""
    frame = as_frame(rows, model.encoder.inputs)
    class_index = find_class_index(target_class, model.classes, "target_class")
    attributions = compute_attributions(model, model.encoder.parse_table(rows), class_index)
    input_names = _match_encoder_columns(model, frame)
    values_by_name = dict(zip(input_names, attributions.values.T, strict=True))
    columns = [values_by_name.get(str(name), np.zeros(len(frame))) for name in frame.columns]
    labels = [*_get_column_labels(X, frame), BASELINE_COLUMN]
    return pd.DataFrame(np.column_stack([*columns, attributions.baseline]), frame.index, labels)


def build_counterfactual_frame(
    model: Model, X: Any, rows: Rows, **limits: Sequence[str | int]
) -> pd.DataFrame:
    """Find counterfactuals for `rows`, the validated `X`. `limits` are those of `EditLimits`."""
    frame = as_frame(rows, model.encoder.inputs)
    frame_names, input_names = list(map(str, frame.columns)), _match_encoder_columns(model, frame)

    def find_encoder_columns(parameter: str) -> np.ndarray:
        keys: Any = limits[parameter]
        keys = [keys] if isinstance(keys, str) else keys
        names = {find_column(key, frame_names, parameter) for key in keys}
        return np.array([name in names for name in input_names])

    edit_limits = EditLimits(*map(find_encoder_columns, EditLimits._fields))
    counterfactuals = find_counterfactuals(model, frame, edit_limits)
    return counterfactuals.set_axis(_get_column_labels(X, frame), axis=1)


def _match_encoder_columns(model: Model, frame: pd.DataFrame) -> list[str | None]:
    """Return the name that each encoder column has in `frame`, where its spelling may differ."""
    encoder_names = [column.name for column in model.encoder.columns]
    return match_names(encoder_names, list(map(str, frame.columns)))


def _get_column_labels(X: Any, frame: pd.DataFrame) -> list[Any]:
    """Return the column labels of `X`, or those of the training table if `X` is an array."""
    if isinstance(X, pd.DataFrame) and len(X.columns):
        return X.columns.tolist()
    names, positions = frame.columns.tolist(), list(range(frame.shape[1]))
    return positions if names == list(map(str, positions)) else names
