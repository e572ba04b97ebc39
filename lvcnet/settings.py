"""Hyperparameter declarations, from which validation, Hydra configs, help and estimators derive.

A setting is a dataclass field annotated with a pydantic `Field`:

    noise: Annotated[float, Field(description="Relative scale of the input noise.", ge=0)] = 0.25
"""

from dataclasses import Field as DataclassField
from dataclasses import dataclass, fields
from functools import cache, cached_property
from numbers import Real
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import numpy as np
from annotated_types import Predicate
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from lvcnet.errors import InputError

_VALIDATION = ConfigDict(strict=True, allow_inf_nan=False)
_BOUND_NAMES = {"ge": "at least", "gt": "above", "lt": "below"}


def _is_classifier(value: object) -> bool:
    can_predict = hasattr(value, "predict_proba") or hasattr(value, "predict")
    return not isinstance(value, type) and hasattr(value, "fit") and can_predict


ClassifierInstance = Annotated[Any, Predicate(_is_classifier)]


def _are_directions(value: object) -> bool:
    if not isinstance(value, dict | list | tuple | np.ndarray):
        return False
    directions = value.values() if isinstance(value, dict) else value
    return all(isinstance(item, Real) and item in (-1, 0, 1) for item in directions)


Directions = Annotated[Any, Predicate(_are_directions)]


@dataclass(frozen=True)
class ParameterSpec:
    """One setting of a recipe. A `default` of None is resolved from the training data."""

    name: str
    default: Any
    annotation: Any

    @classmethod
    def from_field(cls, field: DataclassField[Any]) -> Self:
        return cls(field.name, field.default, field.type)

    @property
    def description(self) -> str:
        return self._field_info.description or ""

    @property
    def value_type(self) -> Any:
        """The first member of a union, such as `int` for `int | None`."""
        annotation = self._field_info.annotation
        if Directions in get_args(annotation):
            return dict
        is_union = get_origin(annotation) not in (None, Literal)
        return get_args(annotation)[0] if is_union else annotation

    @property
    def allowed_values(self) -> str:
        """The constraint as text, such as "an integer, at least 1"."""
        if get_origin(self.value_type) is Literal:
            takes_classifier = ClassifierInstance in get_args(self._field_info.annotation)
            choices = get_args(self.value_type) + ("a scikit-learn classifier",) * takes_classifier
            return " or ".join(choices)
        if self.value_type is dict:
            return "a dict by column, or a list for all columns, of -1, 0 or 1"
        if self.value_type is bool:
            return "true or false"
        bounds = [
            f"{text} {getattr(constraint, key):g}"
            for key, text in _BOUND_NAMES.items()
            for constraint in self._field_info.metadata
            if hasattr(constraint, key)
        ]
        return f"{'an integer' if self.value_type is int else 'a number'}, {' and '.join(bounds)}"

    def validate_value(self, value: object) -> None:
        """Raise `InputError` unless `value` is allowed. NumPy scalars count as Python scalars."""
        try:
            self._adapter.validate_python(value.item() if isinstance(value, np.generic) else value)
        except ValidationError:
            raise InputError(f"{self.name} must be {self.allowed_values}, got {value!r}") from None

    @cached_property
    def _field_info(self) -> FieldInfo:
        return FieldInfo.from_annotation(self.annotation)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation, config=_VALIDATION)


@cache
def get_parameter_specs(recipe_class: type) -> dict[str, ParameterSpec]:
    """Return the settings of `recipe_class` by name, in declaration order."""
    return {field.name: ParameterSpec.from_field(field) for field in fields(recipe_class)}


def validate_settings(recipe: object) -> None:
    """Raise `InputError` for the first setting of `recipe` that violates its declaration."""
    recipe_class: type = type(recipe)
    for name, spec in get_parameter_specs(recipe_class).items():
        spec.validate_value(getattr(recipe, name))


def serialize_settings(recipe: Any) -> dict[str, Any]:
    """Return the settings as JSON values. A custom teacher is replaced by its class name."""
    values = {field.name: getattr(recipe, field.name) for field in fields(recipe)}
    return {
        name: type(value).__name__ if _is_classifier(value) else value
        for name, value in values.items()
    }


def describe_settings(recipe_class: type) -> str:
    """Format each setting's default, allowed values and description for `--help`."""
    return "\n".join(
        f"{spec.name} = {'automatic' if spec.default is None else spec.default} "
        f"({spec.allowed_values})\n    {spec.description}"
        for spec in get_parameter_specs(recipe_class).values()
    )
