"""The pickled form of an estimator's model, which refers to no class of this package."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from lvcnet.datasets.seen_rows import SeenRows
from lvcnet.model import Model
from lvcnet.model_state import MeasuredModel, RecentRows, TransientState
from lvcnet.serialization.labels import are_serializable_labels
from lvcnet.serialization.model_file import deserialize_model, serialize_model


def to_pickle_state(model: Model) -> dict[str, Any]:
    """Return the model file's bytes, and any state of `partial_fit` as plain values.

    Only that state has hashes of training rows. `plot_data` is omitted, because a prototype in it
    can be a training row.
    """
    if not are_serializable_labels(model.classes):  # the estimator pickles `classes_` itself
        model = replace(model, classes=np.arange(len(model.classes)))
    transient = model.transient
    state: dict[str, Any] = {"model_file": serialize_model(model)}
    if not transient.is_incremental:
        return state
    if seen := transient.seen_rows:
        state["seen_rows"] = zlib.compress(seen.bits.data, 1), seen.is_grouped, seen.group_column
    if transient.recent_rows:
        state["recent_rows"] = tuple(transient.recent_rows)
    if measured := transient.measured_model:
        uncertainty = replace(
            model.uncertainty, calibration=measured.calibration, risk_bound=measured.risk_bound
        )
        measured_model = replace(model, network=measured.network, uncertainty=uncertainty)
        state["measured_model_file"] = serialize_model(measured_model)
    return state | {"is_incremental": True}


def from_pickle_state(state: dict[str, Any], classes: np.ndarray) -> Model:
    """Invert `to_pickle_state`, given the estimator's `classes_`."""
    model = deserialize_model(state["model_file"], "the pickled model")
    transient = TransientState(is_incremental=state.get("is_incremental", False))
    if "seen_rows" in state:
        compressed_bits, is_grouped, group_column = state["seen_rows"]
        bits = np.frombuffer(zlib.decompress(compressed_bits), np.uint8)
        transient = replace(transient, seen_rows=SeenRows(bits, is_grouped, group_column))
    if "recent_rows" in state:
        transient = replace(transient, recent_rows=RecentRows(*state["recent_rows"]))
    if "measured_model_file" in state:
        stored = deserialize_model(state["measured_model_file"], "the pickled model")
        measured = MeasuredModel(
            stored.network, stored.uncertainty.calibration, stored.uncertainty.risk_bound
        )
        transient = replace(transient, measured_model=measured)
    return replace(model, classes=classes, transient=transient)
