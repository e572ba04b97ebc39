"""Small, fast, inspectable classifiers: kNN-LVC and SLP-LVC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lvcnet import ops
from lvcnet.errors import InputError, InputWarning
from lvcnet.nn import KNNLVC, MLP, SLPLVC, ModularNetwork

if TYPE_CHECKING:
    from lvcnet.estimators import KNNLVCClassifier, SLPLVCClassifier, load

__all__ = [
    "KNNLVC",
    "MLP",
    "SLPLVC",
    "InputError",
    "InputWarning",
    "KNNLVCClassifier",
    "ModularNetwork",
    "SLPLVCClassifier",
    "load",
    "ops",
]


def __getattr__(name: str) -> Any:
    """Import the estimators on first use, so that the torch modules depend on torch alone."""
    if name in __all__:
        return getattr(import_module("lvcnet.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
