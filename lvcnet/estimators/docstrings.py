"""Generation of the estimators' numpydoc docstrings from their recipes' settings."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields
from inspect import cleandoc
from textwrap import fill, indent
from typing import Literal, get_args, get_origin

from lvcnet.settings import ClassifierInstance, ParameterSpec, get_parameter_specs

_SECTION_HEADER = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+).*(?:\n+ .*)*", re.MULTILINE)  # "name : type" and its indented lines
_INDENT, _TEXT_WIDTH = "    ", 88
_SETTINGS_NOTE = (
    "The parameters after `device` are recipe settings. None selects the recipe's default, and any "
    "other value requires a recipe that has the setting. An automatic default is computed from the "
    "training data."
)


def build_docstring(estimator_class: type, base_class: type, recipes: Mapping[str, type]) -> str:
    """Add the Parameters and Attributes sections to the docstring of `estimator_class`.

    The entries come from the docstring of `base_class` and from the settings of `recipes`. An entry
    in the docstring of `estimator_class` replaces one with the same name. Parameters are listed in
    the order of the dataclass fields, which is that of the constructor.
    """
    summary, sections = _split_sections(estimator_class.__doc__)
    _, base_sections = _split_sections(base_class.__doc__)
    defaults = {field.name: field.default for field in fields(estimator_class)}
    parameters = (
        _split_entries(base_sections.get("Parameters", ""))
        | {"recipe": _format_recipe_entry(recipes, defaults["recipe"])}
        | _format_setting_entries(recipes)
        | _split_entries(sections.pop("Parameters", ""))
    )
    attributes = _split_entries(base_sections.get("Attributes", ""))
    attributes |= _split_entries(sections.pop("Attributes", ""))
    sections = {
        "Parameters": "\n".join(parameters[name] for name in defaults if name in parameters),
        "Attributes": "\n".join(attributes.values()),
    } | sections
    paragraphs = [summary, fill(_SETTINGS_NOTE, _TEXT_WIDTH)]
    paragraphs += [f"{title}\n{'-' * len(title)}\n{body}" for title, body in sections.items()]
    return "\n\n".join(paragraphs) + "\n"


def _split_sections(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Return the text before the first section, and each section's body by title."""
    summary, *parts = (part.strip() for part in _SECTION_HEADER.split(cleandoc(docstring or "")))
    return summary, dict(zip(parts[::2], parts[1::2], strict=True))


def _split_entries(section_body: str) -> dict[str, str]:
    """Return the entries of a Parameters or Attributes section by name."""
    return {match[1]: match[0] for match in _ENTRY.finditer(section_body)}


def _format_recipe_entry(recipe_names: Iterable[str], default: object) -> str:
    return (
        f"recipe : {_format_choices(recipe_names)}, default={_format_value(default)}\n"
        f"{_INDENT}The training procedure, which determines the settings and their defaults."
    )


def _format_setting_entries(recipes: Mapping[str, type]) -> dict[str, str]:
    """Return the Parameters entry of each setting that at least one of `recipes` declares."""
    specs_by_setting: dict[str, dict[str, ParameterSpec]] = defaultdict(dict)
    for recipe_name, recipe_class in recipes.items():
        for name, spec in get_parameter_specs(recipe_class).items():
            specs_by_setting[name][recipe_name] = spec
    return {name: _format_setting_entry(name, specs) for name, specs in specs_by_setting.items()}


def _format_setting_entry(name: str, specs_by_recipe: Mapping[str, ParameterSpec]) -> str:
    """Format one paragraph for each distinct declaration, with the defaults of its recipes."""
    defaults_by_declaration: dict[tuple[str, str], list[str]] = defaultdict(list)
    for recipe_name, spec in specs_by_recipe.items():
        # For a bool or a choice, the type already lists the allowed values.
        constraint = f"Must be {spec.allowed_values}. " if spec.value_type in (int, float) else ""
        default = "automatic" if spec.default is None else _format_value(spec.default)
        defaults_by_declaration[spec.description, constraint].append(
            f"{default} for {_format_value(recipe_name)}"
        )
    paragraphs = []
    for (description, constraint), defaults in defaults_by_declaration.items():
        values = f"{constraint}Default: {', '.join(defaults)}."
        paragraphs.append(f"{_wrap_text(description)}\n{_wrap_text(values)}".strip())
    type_names = dict.fromkeys(map(_format_type, specs_by_recipe.values()))
    body = indent("\n\n".join(paragraphs), _INDENT)
    return f"{name} : {' or '.join(type_names)}, default=None\n{body}"


def _format_type(spec: ParameterSpec) -> str:
    if get_origin(spec.value_type) is not Literal:
        return str(spec.value_type.__name__)
    choices = _format_choices(get_args(spec.value_type))
    union_members = get_args(get_args(spec.annotation)[0])
    return f"{choices} or classifier" if ClassifierInstance in union_members else choices


def _format_choices(choices: Iterable[str]) -> str:
    return "{" + ", ".join(map(_format_value, choices)) + "}"


def _format_value(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else repr(value)


def _wrap_text(text: str) -> str:
    # reStructuredText would render a line break after a hyphen as a space.
    return fill(text, _TEXT_WIDTH - len(_INDENT), break_on_hyphens=False)
