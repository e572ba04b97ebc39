"""The flash size of a student with a given set of weights."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from lvcnet.datasets.encoding import EncodedTable
from lvcnet.errors import InputError
from lvcnet.quantization.feature_quantizer import quantize_features
from lvcnet.quantization.features import IntegerFeatures
from lvcnet.quantization.flash import count_feature_bytes, count_rule_bytes
from lvcnet.registry import MODELS
from lvcnet.training.budget.student import Student, StudentSize
from lvcnet.training.recipes.mini_batch import MiniBatchRecipe


@dataclass(frozen=True)
class ByteBudget:
    """A limit on the size of the int8 export, and the features that may be used within it."""

    max_bytes: int
    student: Student[Any, Any]
    features: IntegerFeatures  # all of the encoder's, in its order
    single_feature_bytes: np.ndarray  # the size of each as the only feature, code included
    rule_bytes: int

    @classmethod
    def from_table(cls, recipe: MiniBatchRecipe, table: EncodedTable, *, has_costs: bool) -> Self:
        """Raise `InputError` if no model of `table` fits in `recipe.max_bytes`."""
        task, entry = table.task, MODELS[recipe.kind]
        assert recipe.max_bytes is not None and entry.budget_student is not None
        student = resolve_name(entry.budget_student)(recipe, task)
        features, indices = quantize_features(table.encoder)
        sizes = [count_feature_bytes(features.select_features(indices == i)) for i in indices]
        kind = student.get_shape(next(student.iter_sizes(0)), 1, 1).kind
        # A two-class model leaves room for a threshold, which can be set after the fit.
        rule_bytes = count_rule_bytes(
            kind, task.n_classes, has_rule=has_costs or task.n_classes == 2
        )
        budget = cls(recipe.max_bytes, student, features, np.array(sizes), rule_bytes)
        if budget.max_bytes < budget.min_bytes:
            raise InputError(
                f"max_bytes={budget.max_bytes} is too small: the smallest {recipe.kind} model with "
                f"{task.n_classes} classes and these settings needs max_bytes={budget.min_bytes}"
            )
        return budget

    @property
    def min_bytes(self) -> int:
        return int(self._count_single_feature_bytes(next(self.student.iter_sizes(0))).min())

    def with_limit(self, max_bytes: int) -> Self:
        return replace(self, max_bytes=max_bytes)

    def list_sizes(self) -> list[StudentSize]:
        """Return the distinct sizes that leave room for a feature, or else the smallest size."""
        sizes = dict.fromkeys(self.student.iter_sizes(self.max_bytes - self.min_bytes))
        feasible = [size for size in sizes if self.find_affordable_features(size).any()]
        return feasible or [next(self.student.iter_sizes(0))]

    def find_affordable_features(self, size: StudentSize) -> np.ndarray:
        """Return the mask of the features that fit, if they are the only one."""
        return self._count_single_feature_bytes(size) <= self.max_bytes

    def count_bytes(self, size: StudentSize, weight_mask: np.ndarray) -> int:
        """Return the flash size with the (units, features) weights in `weight_mask`."""
        feature_mask = weight_mask.any(0)
        shape = self.student.get_shape(size, int(feature_mask.sum()), int(weight_mask.sum()))
        feature_bytes = count_feature_bytes(self.features.select_features(feature_mask))
        return feature_bytes + shape.count_bytes() + self.rule_bytes

    def _count_single_feature_bytes(self, size: StudentSize) -> np.ndarray:
        head_bytes = self.student.get_shape(size, 1, 1).count_bytes()
        return self.single_feature_bytes + head_bytes + self.rule_bytes
