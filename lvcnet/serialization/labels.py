"""JSON serialization of class labels that preserves their types."""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lvcnet.errors import InputError


class _Codec(NamedTuple):
    """Converts labels of one type to and from a list of JSON values."""

    label_type: type
    encode: Callable[[Any], list[Any]]
    decode: Callable[..., Any]


def _encode_endpoint(value: Any) -> Any:
    """Encode infinity, which often ends the last bin of `pd.cut`, as a Decimal: JSON lacks it."""
    is_infinite = isinstance(value, float) and np.isinf(value)
    return _encode_label(Decimal(value) if is_infinite else value)


def _encode_interval(interval: pd.Interval) -> list[Any]:
    return [_encode_endpoint(interval.left), _encode_endpoint(interval.right), interval.closed]


def _decode_interval(left: Any, right: Any, closed: Any) -> pd.Interval:
    values = map(_decode_label, (left, right))
    endpoints = (float(value) if isinstance(value, Decimal) else value for value in values)
    return pd.Interval(*endpoints, closed)


_CODECS = {
    "interval": _Codec(pd.Interval, _encode_interval, _decode_interval),
    "period": _Codec(pd.Period, lambda label: [str(label), label.freqstr], pd.Period),
    "timestamp": _Codec(datetime, lambda label: [label.isoformat()], pd.Timestamp),
    "date": _Codec(date, lambda label: [label.isoformat()], date.fromisoformat),
    "decimal": _Codec(Decimal, lambda label: [str(label)], Decimal),
}


def serialize_labels(classes: np.ndarray) -> tuple[list[Any], str]:
    """Return the labels as JSON values, and their NumPy dtype as a string."""
    labels = (classes.astype(str) if classes.dtype.kind in "MmS" else classes).tolist()
    dtype = "U" if classes.dtype.kind == "U" else classes.dtype.str
    return list(map(_encode_label, labels)), dtype


def are_serializable_labels(classes: np.ndarray) -> bool:
    """Return whether `serialize_labels` supports the type of every label."""
    try:
        serialize_labels(classes)
    except InputError:
        return False
    return True


def deserialize_labels(labels: list[Any], dtype: str) -> np.ndarray:
    """Invert `serialize_labels`."""
    return np.array(list(map(_decode_label, labels)), dtype)


def _encode_label(label: Any) -> Any:
    if isinstance(label, str | int | float | np.number | np.bool_):
        return label
    for name, codec in _CODECS.items():
        if isinstance(label, codec.label_type):
            return [name, *codec.encode(label)]
    raise InputError(
        f"class labels in a model file must be strings, numbers, dates or intervals, got {label!r}"
    )


def _decode_label(label: Any) -> Any:
    return _CODECS[label[0]].decode(*label[1:]) if isinstance(label, list) else label
