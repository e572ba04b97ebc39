"""Validation of the `class_weight` parameter."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lvcnet.datasets.dataset import Dataset
from lvcnet.errors import InputError, check_parameter
from lvcnet.parsing.labels import describe_unknown_label, find_class_indices


def apply_class_weight(data: Dataset, class_weight: Any) -> Dataset:
    """Return `data` with `class_weight`: None, "balanced", or a mapping from label to factor.

    A class that is not in the mapping has a factor of 1.
    """
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return replace(data, class_weight=class_weight)
    is_valid_mapping = isinstance(class_weight, Mapping) and all(
        isinstance(factor, Real) and 0 <= float(factor) < np.inf for factor in class_weight.values()
    )
    rule = "'balanced' or a dict from class label to a finite nonnegative number"
    check_parameter(is_valid_mapping, "class_weight", rule, class_weight)
    class_indices = find_class_indices(np.fromiter(class_weight, object), data.classes)
    factors, is_known = np.ones(len(data.classes)), class_indices >= 0
    # A cross-validation fold may lack a class, so allow unknown labels if all classes are covered.
    if not is_known.all() and len(set(class_indices[is_known])) < len(factors):
        label = list(class_weight)[is_known.argmin()]
        raise InputError(f"class_weight: {describe_unknown_label(label, data.classes)}")
    factors[class_indices[is_known]] = np.array(list(class_weight.values()), float)[is_known]
    y_train, y_validation = data.y[data.non_validation_rows], data.y[-data.n_validation_rows :]
    has_weighted_rows = factors[y_train].any() and factors[y_validation].any()
    rule = "positive for at least one training row and one validation row"
    check_parameter(has_weighted_rows, "class_weight", rule, class_weight)
    return replace(data, class_weight=factors.tolist())
