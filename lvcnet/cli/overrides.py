"""Conversion of command-line arguments to Hydra's override grammar, and validation of keys."""

import difflib
import re
from collections.abc import Iterable
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from lvcnet.cli import text_options
from lvcnet.errors import InputError
from lvcnet.registry import RECIPES
from lvcnet.settings import get_parameter_specs

# An escaped character, a string whose quote starts an item, or an innermost pair of brackets.
_ESCAPED_OR_QUOTED = re.compile(r"""\\.|(?<![^\[{(,:])\s*(['"])(?:\\.|(?!\1)[^\\])*\1""")
_BRACKETED = re.compile(r"\([^()]*\)|\[[^][]*\]|\{[^{}]*\}")
_PADDING = re.compile(r"^\s+|(?<!\\)\s+$")
_CHOICE_FUNCTION = re.compile(r"(?:choice|shuffle)\((.*,.*)\)")
_INVALID = object()


def to_hydra_override(argument: str, config_name: str, *, is_multirun: bool = False) -> str:
    """Quote the parts of the value of `argument` that Hydra would reject or misinterpret.

    Hydra's grammar rejects accents and brackets, which are common in file and column names, and
    converts names such as 1.10 to numbers.
    """
    prefixed_key, _, value = argument.partition("=")
    if argument.startswith("-") or not value:
        return argument
    key = prefixed_key.lstrip("+~")
    if text_options.is_path_key(key):
        path = text_options.expand_home_directory(key, value)
        # In a path, ${x} is literal text unless x is a setting or a resolver.
        interpolated_keys = set(re.findall(r"\$\{(\w+)\}", value))
        is_literal = interpolated_keys and interpolated_keys.isdisjoint(
            _load_root_keys(config_name)
        )
        if is_literal or Path(path).exists():
            return f"{prefixed_key}={_quote_string(escape_interpolations(path))}"
    has_text = text_options.is_text_key(key) or text_options.is_label_mapping_key(key)
    if has_text and (function := _CHOICE_FUNCTION.fullmatch(value)):
        value = function[1]  # these functions remove the quotes of their arguments
    choices = _split_items(value)
    if not (all(choices) and (is_multirun or _parse_value(value) is not _INVALID)):
        choices = [value]
    return f"{prefixed_key}={','.join(_convert_value(key, choice) for choice in choices)}"


def parse_label_mapping(text: str) -> Any:
    """Parse {label:value,...} with its labels as typed. Return any other `text` unchanged."""
    if (entries := _split_entries(text)) is None:
        return text
    mapping = {}
    for *label_parts, item in entries:
        label = ":".join(label_parts)
        parsed_label, value = _parse_value(label), _parse_value(item)
        if isinstance(parsed_label, str) or text_options.is_canonical_integer(label):
            label = parsed_label
        is_parsed = isinstance(value, int | float | list)
        mapping[label] = value if is_parsed else parse_label_mapping(item)
    return mapping


def _convert_value(key: str, text: str) -> str:
    """Return `text`, a value of `key` or one choice of a sweep, in Hydra's grammar."""
    value = _parse_value(text)
    if text_options.is_label_mapping_key(key) and text.startswith("{"):
        # Hydra cannot quote a mapping's keys, so `resolve_config` parses the quoted mapping.
        return text if value == parse_label_mapping(text) else _quote_string(text)
    if text_options.is_path_key(key) and text.startswith(("[", "{")):
        return _quote_string(text)
    if text.startswith("[") and text.endswith("]"):
        items = enumerate(filter(None, _split_items(text[1:-1])))
        return f"[{','.join(_convert_value(f'{key}.{index}', item) for index, item in items)}]"
    if not text_options.is_text_key(key) and (entries := _split_entries(text)):
        pairs = ((name, ":".join(parts)) for name, *parts in entries)
        converted = (f"{name}:{_convert_value(f'{key}.{name}', item)}" for name, item in pairs)
        return f"{{{','.join(converted)}}}"
    is_literal = isinstance(value, int | float | None) and text_options.is_literal_text(key, text)
    if value is _INVALID or is_literal:
        return _quote_string(text_options.expand_home_directory(key, text))
    if isinstance(value, str) and value.startswith("~"):
        return _quote_string(text_options.expand_home_directory(key, value))
    return text


def _parse_value(text: str) -> Any:
    """Return the value that Hydra parses from `text`, or `_INVALID`."""
    try:
        return OverridesParser.create().parse_override(f"key={text}").value()
    except HydraException:
        return _INVALID


def _split_items(text: str, separator: str = ",") -> list[str]:
    """Split `text` at every `separator` outside quotes and brackets, and strip the items."""
    masked, match_count = _ESCAPED_OR_QUOTED.sub(lambda match: "_" * len(match[0]), text), 1
    while match_count:
        masked, match_count = _BRACKETED.subn(lambda match: "_" * len(match[0]), masked)
    indices = [-1, *(match.start() for match in re.finditer(separator, masked)), len(text)]
    return [_PADDING.sub("", text[start + 1 : stop]) for start, stop in pairwise(indices)]


def _split_entries(text: str) -> list[list[str]] | None:
    """Split the entries of {a:b,c:d} at their colons. Return None if `text` is not a mapping."""
    entries = [_split_items(entry, ":") for entry in _split_items(text[1:-1])]
    has_braces = text.startswith("{") and text.endswith("}")
    return entries if has_braces and all(len(parts) > 1 for parts in entries) else None


def _quote_string(text: str) -> str:
    """Single-quote `text`. Hydra unescapes backslashes only where they precede a quote."""
    escaped = re.sub(r"(\\*)('|$)", lambda match: 2 * match[1] + "\\'" * len(match[2]), text)
    return f"'{escaped}'"


def escape_interpolations(value: Any) -> Any:
    """Escape every ${...} in `value` and its nested containers, so that OmegaConf preserves it."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def validate_config_keys(keys: Iterable[str], config_name: str) -> None:
    """Raise `InputError`, with the closest match, if `config_name` does not declare one of `keys`.

    Hydra accepts any `+key=value`, so a misspelled key would otherwise be silently ignored.
    """
    root_keys = _load_root_keys(config_name)
    if unknown_keys := sorted(set(keys) - root_keys.keys()):
        qualified_names = {key: key for key in root_keys}
        for group in (key for key, is_group in root_keys.items() if is_group):
            group_names = {key: f"{group}.{key}" for key in _load_group_keys(group)}
            qualified_names = group_names | qualified_names
        closest_key = difflib.get_close_matches(unknown_keys[0], qualified_names, n=1, cutoff=0)[0]
        raise InputError(
            f"unknown setting {unknown_keys[0]!r}; the closest match is "
            f"{qualified_names[closest_key]}"
        )


def _load_group_keys(group: str) -> list[str]:
    """Return the keys of all options of the config group `group`."""
    if group == "model":
        recipes = map(resolve_name, RECIPES.values())
        return [key for recipe in recipes for key in get_parameter_specs(recipe)]
    options = files("lvcnet.conf").joinpath(group).iterdir()
    return [key for option in options for key in _load_config_file(f"{group}/{option.name}")]


def _load_root_keys(config_name: str) -> dict[str, bool]:
    """Map the top-level keys of a command's config to whether the key is a config group."""
    config = _load_config_file(f"{config_name}.yaml")
    defaults = (entry for entry in config.pop("defaults") if isinstance(entry, dict))
    groups = [key for entry in defaults for key, value in entry.items() if value and "/" not in key]
    del config["hydra"]
    return dict.fromkeys(config, False) | dict.fromkeys(groups, True)


def _load_config_file(name: str) -> Any:
    text = files("lvcnet.conf").joinpath(name).read_text(encoding="utf-8")
    return OmegaConf.to_container(OmegaConf.create(text))
