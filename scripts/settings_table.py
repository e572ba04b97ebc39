"""Regenerate the table in docs/settings.md from the recipes' settings. `make docs` runs this."""

import re
from collections import defaultdict
from pathlib import Path
from pkgutil import resolve_name

from lvcnet.registry import RECIPES
from lvcnet.settings import get_parameter_specs

SETTINGS_PAGE = Path(__file__).parents[1] / "docs/settings.md"


def format_settings_table() -> str:
    """Return a Markdown table with one row per distinct name, constraint and description."""
    settings: dict[tuple[str, str, str], dict[str, list[str]]] = {}
    for model, target in RECIPES.items():
        for spec in get_parameter_specs(resolve_name(target)).values():
            default = "automatic" if spec.default is None else str(spec.default).lower()
            key = spec.name, spec.allowed_values, spec.description
            settings.setdefault(key, defaultdict(list))[default].append(f"`{model}`")
    lines = ["| setting | default | values | meaning |", "| --- | --- | --- | --- |"]
    for (name, allowed_values, description), models_by_default in sorted(settings.items()):
        defaults = "; ".join(
            f"{default} for {', '.join(models)}" for default, models in models_by_default.items()
        )
        lines.append(f"| `{name}` | {defaults} | {allowed_values} | {description} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    page = SETTINGS_PAGE.read_text()
    # A function is passed so that backslashes in the table are not treated as escapes.
    page = re.sub(r"(?m)(^\|.*\n)+", lambda _: format_settings_table(), page, count=1)
    SETTINGS_PAGE.write_text(page)


if __name__ == "__main__":
    main()
