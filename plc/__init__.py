"""The piecewise linear classifier of Tenmoto, Kudo and Shimbo (1998)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plc.module import PiecewiseLinear

if TYPE_CHECKING:
    from plc.estimator import PiecewiseLinearClassifier

__all__ = ["PiecewiseLinear", "PiecewiseLinearClassifier"]


def __getattr__(name: str) -> Any:
    """Import the estimator lazily, so that importing the torch module requires only torch."""
    if name in __all__:
        return getattr(import_module("plc.estimator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
