"""Selection of a class from probabilities: by argmax, by a threshold, or by expected cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from lvcnet.errors import InputError, check_parameter
from lvcnet.parsing.labels import describe_unknown_label, find_class_indices
from lvcnet.uncertainty.risk_control import check_target_error

_COSTS_FORMAT = (
    "a matrix with a row for each true class and a column for each predicted class, "
    "or a dict {true: {predicted: cost}}"
)


@dataclass(frozen=True)
class DecisionRule:
    """The prediction settings that can change without refitting. Classes are stored as indices."""

    target_error: float | None = None
    threshold: float | None = None  # on the probability of the positive class
    positive: int | None = None  # None selects the minority class of a binary problem
    costs: list[list[float]] | None = None  # [true class][predicted class]

    @classmethod
    def from_settings(
        cls,
        classes: np.ndarray,
        *,
        target_error: float | None = None,
        threshold: float | None = None,
        positive: Any = None,
        costs: Any = None,
    ) -> Self:
        """Validate the settings, and convert their class labels to indices into `classes`."""
        check_target_error(target_error)
        if threshold is not None:
            is_valid = isinstance(threshold, Real) and 0 < threshold < 1
            check_parameter(is_valid, "threshold", "between 0 and 1, such as 0.1", threshold)
            if costs is not None:
                raise InputError("threshold and costs are mutually exclusive: set only one")
        if len(classes) != 2 and (threshold is not None or positive is not None):
            raise InputError(
                f"threshold and positive require exactly 2 classes, got {len(classes)}. "
                "Use costs or class_weight"
            )
        return cls(
            None if target_error is None else float(target_error),
            None if threshold is None else float(threshold),
            find_class_index(positive, classes, "positive"),
            None if costs is None else _build_cost_matrix(costs, classes).tolist(),
        )

    def to_settings(self, classes: np.ndarray) -> dict[str, Any]:
        """Return the keyword arguments of `from_settings` that reproduce this rule."""
        positive_label = None if self.positive is None else classes.tolist()[self.positive]
        return vars(self) | {"positive": positive_label}

    @property
    def is_argmax(self) -> bool:
        """Whether the rule always selects the most probable class."""
        return self.threshold is None and self.costs is None

    def get_positive_class(self, class_counts: list[int]) -> int:
        """Return `positive`, or else the index of the minority class, which is 1 for a tie."""
        return int(class_counts[1] <= class_counts[0]) if self.positive is None else self.positive

    def decide_classes(self, probabilities: Tensor, class_counts: list[int]) -> Tensor:
        """Return the (rows,) predicted class indices for (rows, classes) `probabilities`."""
        if self.costs is not None:
            return (probabilities @ probabilities.new_tensor(self.costs)).argmin(1)
        if self.threshold is None:
            return probabilities.argmax(1)
        positive = self.get_positive_class(class_counts)
        is_positive = (probabilities[:, positive] >= self.threshold).long()
        return is_positive if positive else 1 - is_positive

    def compute_max_overridden_confidence(self) -> float:
        """Return the confidence above which the rule always selects the argmax class."""
        if self.costs is None:
            return 0.0 if self.threshold is None else max(self.threshold, 1 - self.threshold)
        costs, max_confidence = np.array(self.costs), 0.0
        for argmax_class, argmax_costs in enumerate(costs.T):
            # For each alternative prediction: the maximum cost reduction if the argmax class is
            # wrong, and the cost increase if it is correct.
            gains = np.delete(argmax_costs[:, None] - costs, argmax_class, 0).max(0).clip(0)
            losses = costs[argmax_class] - argmax_costs[argmax_class]
            break_even_confidences = gains / (gains + losses).clip(1e-300)
            max_confidence = max(max_confidence, float(break_even_confidences.max()))
        return max_confidence


ARGMAX_RULE = DecisionRule()


def find_class_index(label: Any, classes: np.ndarray, parameter: str) -> int | None:
    """Return the index of `label` in `classes`, or None for None. An error names `parameter`."""
    return None if label is None else int(_resolve_labels([label], classes, parameter)[0])


def _resolve_labels(labels: list[Any], classes: np.ndarray, parameter: str) -> np.ndarray:
    """Return the indices of `labels` in `classes`. `parameter` is named in the error message."""
    indices = find_class_indices(np.fromiter(labels, object), classes)
    if (indices < 0).any():
        label = labels[int(indices.argmin())]
        raise InputError(f"{parameter}: {describe_unknown_label(label, classes)}")
    return indices


def _build_cost_matrix(costs: Any, classes: np.ndarray) -> np.ndarray:
    """Validate and convert `costs`. A dict's omitted entries are 1 for errors, and otherwise 0."""
    matrix = 1 - np.eye(len(classes))
    entries = costs.to_dict("index") if isinstance(costs, pd.DataFrame) else costs
    try:
        if isinstance(entries, Mapping):
            true_indices = _resolve_labels(list(entries), classes, "costs")
            for true_index, row in zip(true_indices, entries.values(), strict=True):
                predicted_indices = _resolve_labels(list(row.keys()), classes, "costs")
                matrix[true_index, predicted_indices] = list(row.values())
        else:
            matrix = np.array(entries, float)
    except InputError:
        raise
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"costs must be {_COSTS_FORMAT}, got {costs!r}") from None
    is_complete = matrix.shape == (len(classes),) * 2 and bool(np.isfinite(matrix).all())
    shape_rule = f"{_COSTS_FORMAT}, for the classes {classes.tolist()}"
    check_parameter(is_complete, "costs", shape_rule, costs)
    diagonal = matrix.diagonal()[:, None]
    is_diagonal_lowest = bool((matrix >= diagonal).all() and (matrix > diagonal).any())
    diagonal_rule = "lowest for the correct prediction in each row"
    check_parameter(is_diagonal_lowest, "costs", diagonal_rule, costs)
    return matrix
