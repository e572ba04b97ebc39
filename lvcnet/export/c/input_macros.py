"""The int8 header's description of each input: its index, and its scale or category codes."""

import math
import re
from typing import NamedTuple

import numpy as np

from lvcnet.export.c.literals import format_double, format_string
from lvcnet.parsing.table import Column, format_column_name
from lvcnet.preprocessing.encoder import Encoder

# With a prefix, a name then stays within the 63 characters that C99 compilers must distinguish.
_MAX_NAME_LENGTH = 18


class InputDescription(NamedTuple):
    name: str
    description: str  # safe inside a C comment
    macros: dict[str, str]  # values by name, without the export's prefix


class _MacroNames:
    """Converts users' names to identifiers. A name that is taken gets a number."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def create_name(self, prefix: str, text: str) -> str:
        words = re.findall("[A-Z0-9]+", text.upper())
        name = stem = prefix + ("_".join(words)[:_MAX_NAME_LENGTH].rstrip("_") or "X")
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name


def describe_inputs(encoder: Encoder, scales: np.ndarray) -> list[InputDescription]:
    """Describe each of `encoder.inputs`, whose entry of `scales` is 0 if it is unused."""
    columns = dict(zip(encoder.input_indices, encoder.columns, strict=True))
    input_names, category_names, inputs = _MacroNames(), _MacroNames(), []
    for index, (text, scale) in enumerate(zip(encoder.inputs, scales, strict=True)):
        name = input_names.create_name("", text)
        macros = {f"INPUT_{name}": str(index)}
        if not scale:
            description = "unused, so it may have any value"
            macros |= {f"UNUSED_{name}": "1", f"SCALE_{name}": "0"}
        elif (column := columns[index]).kind == "category":
            description = "a category"
            for code, category in enumerate(column.categories):
                macro = category_names.create_name(f"CATEGORY_{name}_", category)
                macros[macro] = f"{code} /* {format_string(category)} */"
        else:
            description, macros[f"SCALE_{name}"] = _describe_number(column), _format_scale(scale)
        inputs.append(InputDescription(text, description, macros))
    return inputs


def _describe_number(column: Column) -> str:
    assert column.kind != "category"
    description = "a date, in days since 1970" if column.kind == "date" else "a number"
    if (name_with_unit := format_column_name(column)) != column.name:
        description += f", as {format_string(name_with_unit)}"
    if column.missing_numbers:
        description += f". Pass these as missing: {', '.join(map(repr, column.missing_numbers))}"
    if column.kind == "number" and column.special_values:
        description += (
            f". Special values, scaled too: {', '.join(map(repr, column.special_values))}"
        )
    return description


def _format_scale(scale: float) -> str:
    """Return an integer constant if one fits. The comment allows a conversion by shifting."""
    constant = f"{int(scale)}L" if 1 <= scale < 2**31 else format_double(scale)
    return f"{constant} /* 2^{round(math.log2(scale))} */"
