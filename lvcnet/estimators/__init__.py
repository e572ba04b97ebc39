"""scikit-learn estimators. They use the same fit pipeline as the command line."""

from lvcnet.estimators.base import Classifier
from lvcnet.estimators.baseline import BaselineClassifier
from lvcnet.estimators.loading import load, wrap
from lvcnet.estimators.lvc import KNNLVCClassifier, SLPLVCClassifier

__all__ = [
    "BaselineClassifier",
    "Classifier",
    "KNNLVCClassifier",
    "SLPLVCClassifier",
    "load",
    "wrap",
]
