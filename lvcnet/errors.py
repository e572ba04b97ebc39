"""Exceptions for invalid input, which the commands print as one line without a traceback."""

import os
import warnings
from pathlib import Path


class InputError(ValueError):
    """A file, column or setting is invalid. The message names the cause."""


class InputWarning(UserWarning):
    """Part of the input was dropped or merged, or a requested guarantee cannot be met."""


class UnsupportedCellError(InputError, TypeError):
    """A cell holds a list or another object. scikit-learn expects a TypeError for that."""


class DivergenceError(InputError):
    """The loss or the weights are not finite, because the learning rate is too high."""


def warn_about_input(message: str) -> None:
    """Emit an `InputWarning` that points at the first caller outside this package."""
    warnings.warn(message, InputWarning, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def check_parameter(is_valid: bool, name: str, rule: str, value: object) -> None:
    """Unless `is_valid`, raise `InputError` with the parameter's `name`, `rule` and `value`."""
    if not is_valid:
        raise InputError(f"{name} must be {rule}, got {value!r}")


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    """Raise `InputError` unless `value` is an integer of at least `minimum`."""
    is_integer = not isinstance(value, bool) and hasattr(value, "__index__")
    is_valid = is_integer and value >= minimum  # type: ignore[operator]
    check_parameter(is_valid, name, f"an integer of at least {minimum}", value)
