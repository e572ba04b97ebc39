"""Generation of an estimator's constructor parameters from its recipes' settings."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TypeVar

from lvcnet.estimators.base import Classifier
from lvcnet.estimators.docstrings import build_docstring
from lvcnet.registry import MODELS
from lvcnet.settings import get_parameter_specs

_Estimator = TypeVar("_Estimator", bound=Classifier)


def with_settings(*kinds: str) -> Callable[[type[_Estimator]], type[_Estimator]]:
    """Return a class decorator that adds the recipes of `kinds`, keys of `registry.MODELS`.

    Each setting of those recipes becomes a constructor parameter that defaults to None. The class's
    docstring gets the Parameters and Attributes sections, merged with any that it already has.
    """

    def decorator(cls: type[_Estimator]) -> type[_Estimator]:
        recipes = [resolve_name(path) for kind in kinds for path in MODELS[kind].recipes.values()]
        cls._recipes = {recipe.name: recipe for recipe in recipes}
        for recipe in recipes:
            for name, spec in get_parameter_specs(recipe).items():
                cls.__annotations__[name] = spec.value_type | None
                setattr(cls, name, None)
        # `dataclass` would replace a missing docstring with the constructor's signature.
        cls.__doc__ = cls.__doc__ or f"{cls.__name__}."
        cls = dataclass(eq=False, repr=False, kw_only=True)(cls)
        cls.__doc__ = build_docstring(cls, Classifier, cls._recipes)
        return cls

    return decorator
