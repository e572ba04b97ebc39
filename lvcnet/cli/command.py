"""Shared command infrastructure: the Hydra entry point, config resolution and error reporting."""

import argparse
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lvcnet.cli.config_sources import register_config_sources
from lvcnet.cli.overrides import parse_label_mapping, to_hydra_override, validate_config_keys
from lvcnet.cli.text_options import is_label_mapping_key
from lvcnet.errors import InputError

# These are reported in one line, without a traceback.
USER_ERRORS = (InputError, OSError, OmegaConfBaseException)
_RUN_FILE_SUFFIXES = (".safetensors", ".ckpt", ".json", ".yaml", ".html")
_MULTIRUN_ARGUMENTS = frozenset({"-m", "--multirun", "hydra.mode=MULTIRUN"})


def hydra_command(config_name: str) -> Callable[[Callable[[DictConfig], Any]], Callable[..., Any]]:
    """Return a decorator that applies `hydra.main` with the installed config `config_name`.

    When the decorated function is called with a config, it bypasses Hydra and returns its result.
    """

    def decorator(function: Callable[[DictConfig], Any]) -> Callable[..., Any]:
        @wraps(function)
        def run_job(config: DictConfig) -> Any:
            with exit_on_user_error():
                return function(config)

        @wraps(function)
        def wrapper(config: DictConfig | None = None) -> Any:
            if config is not None:
                return function(config)
            if isinstance(sys.stdout, io.TextIOWrapper):
                # A label may contain characters that the terminal's encoding cannot represent.
                sys.stdout.reconfigure(errors="backslashreplace")
            is_multirun = not _MULTIRUN_ARGUMENTS.isdisjoint(sys.argv[1:])
            sys.argv[1:] = [
                to_hydra_override(argument, config_name, is_multirun=is_multirun)
                for argument in sys.argv[1:]
            ]
            register_config_sources()
            with exit_on_user_error(), _disable_argparse_help_check():
                return hydra.main("pkg://lvcnet.conf", config_name, version_base="1.3")(run_job)()

        return wrapper

    return decorator


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Convert `USER_ERRORS` and `KeyboardInterrupt` to `SystemExit`, with a one-line message."""
    try:
        yield
    except USER_ERRORS as error:
        sys.exit(f"error: {format_error(error)}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def _disable_argparse_help_check() -> AbstractContextManager[Any]:
    """Disable Python 3.14's check of help strings, which fails on Hydra's lazy help object."""
    if not hasattr(argparse.ArgumentParser, "_check_help"):
        return nullcontext()
    from unittest.mock import patch

    return patch("argparse.ArgumentParser._check_help", lambda *_: None)


def format_error(error: BaseException) -> str:
    """Return the message of `error` on one line, without OmegaConf's `full_key` details."""
    if isinstance(error, OSError) and error.filename is None and error.strerror:
        return error.strerror
    return " ".join(str(error).split("\n    full_key")[0].split("\n"))


def resolve_config(config: DictConfig, config_name: str | None = None) -> dict[str, Any]:
    """Return `config` as built-in containers, with its interpolations resolved.

    Raise `InputError` if a required value is missing, or if `config_name` does not declare a key.
    """
    if config_name is not None:
        validate_config_keys(map(str, config), config_name)
    if missing_keys := sorted(OmegaConf.missing_keys(config)):
        overrides = " and ".join(f"{key}=..." for key in missing_keys)
        raise InputError(f"a required setting is missing: pass {overrides}; see --help")
    resolved: Any = OmegaConf.to_container(config, resolve=True)
    return {key: _parse_quoted_mappings(key, value) for key, value in resolved.items()}


def _parse_quoted_mappings(key: str, value: Any) -> Any:
    """Return `value`, the value of `key`, with the mappings that `to_hydra_override` quoted."""
    if is_label_mapping_key(key):
        return parse_label_mapping(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        return {name: _parse_quoted_mappings(f"{key}.{name}", item) for name, item in value.items()}
    return value


def instantiate_target(config: dict[str, Any]) -> Any:
    """Call the `_target_` of `config` with its other entries as keyword arguments.

    Hydra's `instantiate` is not used, because it would resolve a ${...} in a path a second time.
    """
    kwargs = {key: value for key, value in config.items() if key != "_target_"}
    try:
        target = resolve_name(config["_target_"])
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise InputError(f"cannot import _target_={config['_target_']!r}: {error}") from error
    try:
        return target(**kwargs)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise InputError(f"unknown setting {str(error).split('argument ')[1]}") from None


def validate_output_path(output: object, *inputs: object) -> Path:
    """Return `output` as a path. Raise `InputError` if writing it could damage an input or a run.

    Paths are compared by file identity, so a link to one of `inputs` is also detected.
    """
    path = Path(str(output)).expanduser()
    for input_path in (Path(str(value)).expanduser() for value in inputs):
        if path.exists() and input_path.exists() and path.samefile(input_path):
            raise InputError(f"output={path} would overwrite an input: choose another path")
        if input_path.is_dir() and path.resolve().is_relative_to(input_path.resolve()):
            raise InputError(
                f"output={path} is inside the input directory {input_path}: choose another path"
            )
    if path.suffix in _RUN_FILE_SUFFIXES:
        raise InputError(
            f"output={path} has the suffix {path.suffix}, which is reserved for the files of a "
            "run: choose another suffix"
        )
    return path
