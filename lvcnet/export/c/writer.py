"""A C99 file and its header for a fitted model. The code itself is in `templates/`."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import jinja2
import numpy as np

from lvcnet.atomic import replace_atomically
from lvcnet.errors import InputError, check_parameter
from lvcnet.export.model_spec import ModelSpec, TextInput
from lvcnet.export.normalization import BLANK, UNSEEN
from lvcnet.model import Model
from lvcnet.ops.features import CLIP_LIMIT, FeatureTransform
from lvcnet.ops.head_spec import (
    MAX_SQUARED_DISTANCE,
    MIN_SQUARED_DISTANCE,
    CentroidHead,
    RegionHead,
    RuleHead,
)
from lvcnet.parsing.tokenization import WORD
from lvcnet.uncertainty.ood import RejectReason

_FIRST_LINE = "/* Written by lvcnet-export. To change it, export the model again. */"
_REFUSED = BLANK - 1
# Each is an expression for feature j, of `cell`, `U` and the functions in features.c.jinja.
SHAPES = {
    FeatureTransform.SOFT_CLIP: f"soft(held_within(U, {CLIP_LIMIT:.1f}f))",
    FeatureTransform.HARD_CLIP: "held_within(U, 1.0f)",
    FeatureTransform.INDICATOR: "equals(cell, centre[j])",
    FeatureTransform.MISSING: "(isnan(cell) ? 1.0f : 0.0f)",
    FeatureTransform.SINE: "sinf((float)fmod(U, 6.283185307179586))",
    FeatureTransform.LOOKUP: "look_up(U, tables + table_start[j], table_start[j + 1] - table_start[j] - 1)",
}
# The suffixes of the header's public macros.
_REASON_MACROS = {
    RejectReason.NONE: "NONE",
    RejectReason.MOSTLY_MISSING: "BLANK",
    RejectReason.OUT_OF_RANGE: "OUT_OF_RANGE",
    RejectReason.UNSEEN_CATEGORIES: "UNSEEN",
    RejectReason.TOO_DISTANT: "REMOTE",
    RejectReason.EMPTY_REGION: "EMPTY_REGION",
    RejectReason.LOW_CONFIDENCE: "UNSURE",
}
HEADS = {CentroidHead: "centroids.c", RegionHead: "regions.c", RuleHead: "rules.c"}
_WHOLE_TYPES = {"signed char": 2**7, "short": 2**15, "long": 2**31}


def write_c(model: Model, path: str | Path) -> None:
    """The header goes beside it. Both are named after the file, as are the names in them."""
    path = Path(path).expanduser()
    header = path.with_suffix(".h")
    is_plain = path.suffix != ".h" and re.fullmatch(r"[\w. -]+", path.name, re.ASCII)
    check_parameter(
        bool(is_plain), "a C file's name", "of plain letters and digits, such as model.c", path.name
    )
    for file in path, header:
        if file.is_file() and not file.read_bytes().startswith(_FIRST_LINE.encode()):
            raise InputError(
                f"{file} is not from an export, and would be lost: choose another name"
            )
    source, declarations = to_c(ModelSpec.from_model(model), header.name)
    with replace_atomically(path) as first, replace_atomically(header) as second:
        first.write_bytes(source.encode())
        second.write_bytes(declarations.encode())


def to_c(model: ModelSpec, header: str) -> tuple[str, str]:
    """The source file, and the header with this name."""
    if type(model.head) not in HEADS:
        raise InputError("C is for the LVC and piecewise models: export this one as .onnx")
    name = re.sub(r"\W", "_", header.removesuffix(".h"))
    name = name if name[0].isalpha() else f"model_{name}"
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lvcnet.export.c"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"double": _double, "float": _float, "string": _string}
    templates.globals |= {
        "array": _array,
        "width": _width,
        "Shape": FeatureTransform,
        "reason_macros": _REASON_MACROS,
    }
    shapes = model.features.transforms
    facts = vars(model) | {
        "first_line": _FIRST_LINE,
        "header": header,
        "name": name,
        "NAME": name.upper(),
        "labels": list(map(str, model.classes.astype(str))),
        "feature_cells": model.feature_cells,
        "groups": {
            shape: (SHAPES[shape], *shapes.searchsorted([shape, shape + 1]))
            for shape in map(FeatureTransform, np.unique(shapes))
        },
        "table_start": np.cumsum([0, *model.features.table_size]),
        "head_template": f"{HEADS[type(model.head)]}.jinja",
        "checks_key": isinstance(model.head, RegionHead) and model.least_confidence is None,
        "lists": list(map(_Lists.of, model.texts)),
        "word_edges": _word_edges() if any(column.words for column in model.texts) else None,
        "codes": {"BLANK": BLANK, "UNSEEN": UNSEEN, "REFUSED": _REFUSED},
        "bounds": (MIN_SQUARED_DISTANCE, MAX_SQUARED_DISTANCE),
    }
    source, declarations = (
        templates.get_template(f"{each}.jinja").render(facts) for each in ("model.c", "model.h")
    )
    return source, declarations


class _List(NamedTuple):
    """Texts in the order of their bytes, each with a number. It holds no pointers, which a loader
    would have to fill in, and so could not stay in read-only memory."""

    letters: np.ndarray  # one text after another
    starts: np.ndarray
    values: np.ndarray
    longest: int

    @classmethod
    def of(cls, entries: Mapping[str, int]) -> "_List":
        pairs = sorted((text.encode(), value) for text, value in entries.items())
        sizes = [len(text) for text, _ in pairs]
        letters = np.frombuffer(b"".join(text for text, _ in pairs), np.uint8)
        values = np.array([value for _, value in pairs], int)
        return cls(letters, np.array([0, *accumulate(sizes)]), values, max(sizes, default=0))


class _Lists(NamedTuple):
    exact: _List
    keys: _List
    words: _List  # with their places
    scores: np.ndarray

    @classmethod
    def of(cls, column: TextInput) -> "_Lists":
        keys = {
            key: _REFUSED if code is None else code for key, code in column.spellings.by_key.items()
        }
        # C lowers only A to Z, so other letters are listed in their usual cases.
        words = {
            case(word).encode().lower().decode(): place
            for place, word in enumerate(column.words)
            for case in (str, str.upper, str.title)
            if case(word).lower() == word
        }
        scores = np.array(list(column.words.values()), np.float32)
        return cls(_List.of(column.spellings.exact), _List.of(keys), _List.of(words), scores)


def _word_edges() -> np.ndarray:
    """The characters at which Unicode turns to those that make words, and back."""
    letters = (
        np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    )
    return np.array([edge for run in WORD.finditer(letters) for edge in run.span()])


def _double(value: Any) -> str:
    return repr(float(value)).replace("inf", "INFINITY")


def _float(value: Any) -> str:
    return f"{np.format_float_scientific(np.float32(value), trim='-')}f"


def _string(text: str) -> str:
    """All but plain characters are escaped, so no text can end the literal or make a trigraph."""
    escaped = re.sub(rb"[^\w ,.:+()=<>-]", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _width(texts: Iterable[str]) -> int:
    return 1 + max(len(text.encode()) for text in texts)


def _array(name: str, values: Sequence[Any] | np.ndarray, kind: str = "") -> str:
    """A flat constant. Its C type is `kind`, or follows the values. C allows no empty array."""
    flat = np.ravel(values) if np.size(values) else np.zeros(1, np.asarray(values).dtype)
    if flat.dtype.kind == "f" and not kind:
        kind, items = (
            ("float", map(_float, flat)) if flat.itemsize == 4 else ("double", map(_double, flat))
        )
    elif flat.dtype == np.uint64:
        kind, items = "unsigned long long", map("{}ULL".format, flat)
    else:
        size = max(int(flat.max()), -1 - int(flat.min()))
        kind = kind or next(each for each, limit in _WHOLE_TYPES.items() if size < limit)
        items = map(str, flat.astype(int))
    lines = fill(
        ", ".join(items),
        100,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
    )
    return f"static const {kind} {name}[] = {{\n{lines}\n}};"
