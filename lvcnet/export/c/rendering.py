"""The template environment that both C exports share."""

import re
from typing import Any, NamedTuple

import jinja2
import numpy as np

from lvcnet.export.c import literals

# The first line of a generated file. Only a file that starts with it is overwritten, so a change
# would protect the exports of earlier releases as if the user had written them.
GENERATED_MARKER = "/* Written by lvcnet-export. To change it, export the model again. */"


class CFiles(NamedTuple):
    source: str
    header: str
    byte_count: int


def render_templates(
    name: str, header_name: str, classes: np.ndarray, context: dict[str, Any]
) -> tuple[str, str]:
    """Render `name`.c.jinja, which includes `header_name`, and `name`.h.jinja."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lvcnet.export.c"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "c_double": literals.format_double,
        "c_float": literals.format_float,
        "c_string": literals.format_string,
    }
    prefix = re.sub(r"\W", "_", header_name.removesuffix(".h"))
    prefix = prefix if prefix[0].isalpha() else f"model_{prefix}"
    environment.globals |= {
        "format_array": literals.format_array,
        "format_typed_array": literals.format_typed_array,
        "get_buffer_size": literals.get_buffer_size,
        "generated_marker": GENERATED_MARKER,
        "header_name": header_name,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "class_names": list(map(str, classes.astype(str))),
    }
    source = environment.get_template(f"{name}.c.jinja").render(context)
    return source, environment.get_template(f"{name}.h.jinja").render(context)
