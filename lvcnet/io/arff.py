"""Reader for Weka's ARFF format, dense or sparse. Column types come from the header."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lvcnet.errors import InputError
from lvcnet.io.header import validate_unique_names
from lvcnet.io.streams import iter_lines, open_text, read_sample_lines, scan_lines
from lvcnet.io.table import TEXT, FileOptions, Table, TableHints

# As in Weka, any run of commas and ASCII whitespace separates values, and % starts a comment.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?|%.*|[{}]|[^\0- ,{}%]+""")
_SPECIAL_CHARACTER = re.compile(r"""['"%{}]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# A nominal attribute has no type keyword: its list of values starts with a brace.
_NOMINAL = "{"
_ATTRIBUTE_TYPES = (_NOMINAL, "numeric", "real", "integer", "string", "date")
# Maps Java's date patterns to strptime directives. The first match wins, so longer ones are first.
_DATE_DIRECTIVES = {
    **{"yyyy": "%Y", "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d"},
    **{"EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f"},
    **{"a": "%p", "Z": "%z", "X": "%z", "z": "%Z", "D": "%j"},
}
_JAVA_DATE_TOKEN = re.compile(r"'([^']*)'|([A-Za-z])\2*")


class _Attribute(NamedTuple):
    name: str
    type: str  # one of _ATTRIBUTE_TYPES
    arguments: list[str]  # the values of a nominal attribute, or the format of a date


def read_arff(path: Path, options: FileOptions, _: TableHints) -> Table:
    """Read an ARFF file, including its row weights."""
    read_sample_lines(path, options.encoding)  # raises an error for a binary file
    with open_text(path, options.encoding) as file:
        lines = enumerate(iter_lines(file), 1)
        attributes = list(_parse_attributes(lines))
        validate_unique_names([attribute.name for attribute in attributes])
        scan_lines(path, len(attributes))  # enforces the size limits before the rows are loaded
        rows = list(_parse_rows(lines, attributes))
    cells = np.array([row for row, _ in rows], object).reshape(len(rows), len(attributes))
    columns = {
        attribute.name: _convert_column(pd.Series(column, dtype=TEXT).replace("?", None), attribute)
        for attribute, column in zip(attributes, cells.T, strict=True)
    }
    return Table(pd.DataFrame(columns), weights=np.array([weight for _, weight in rows]))


def _tokenize_line(line: str) -> list[str]:
    if line.isascii() and not _SPECIAL_CHARACTER.search(line):
        return line.replace(",", " ").split()
    return [token for token in _TOKEN.findall(line.strip()) if not token.startswith("%")]


def _unquote_token(token: str) -> str:
    """Remove the quotes, except from a question mark, which would become a missing value."""
    if not token.startswith(("'", '"')):
        return token
    if (text := token[1:].removesuffix(token[0])) == "?":
        return "'?'"
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text)


def _parse_attributes(lines: Iterable[tuple[int, str]]) -> Iterator[_Attribute]:
    """Yield the declared attributes, consuming `lines` up to and including the @data line."""
    for line_number, line in lines:
        keyword, *operands = map(_unquote_token, _tokenize_line(line) or [""])
        if keyword.lower() == "@data":
            if operands:
                raise InputError(f"line {line_number} must have no values after @data")
            return
        if keyword.lower() == "@attribute":
            if len(operands) < 2 or operands[1].lower() not in _ATTRIBUTE_TYPES:
                raise InputError(
                    f"line {line_number} declares no supported attribute type: {line.strip()!r}"
                )
            name, attribute_type, *arguments = operands
            if attribute_type == _NOMINAL and "}" not in arguments:
                raise InputError(
                    f"line {line_number} has no closing brace. A value that contains % must be "
                    f"quoted: {line.strip()[:100]!r}"
                )
            if attribute_type == _NOMINAL:
                arguments = arguments[: arguments.index("}")]
            yield _Attribute(name, attribute_type.lower(), arguments)
    raise ValueError("the file has no @data line")


def _parse_rows(
    lines: Iterable[tuple[int, str]], attributes: list[_Attribute]
) -> Iterator[tuple[list[str], float]]:
    """Yield the cells and the weight of each data row."""
    sparse_defaults = [
        next(iter(attribute.arguments), "?") if attribute.type == _NOMINAL else "0"
        for attribute in attributes
    ]
    for line_number, line in lines:
        if not (tokens := _tokenize_line(line)):
            continue
        weight, cells = 1.0, tokens
        try:
            if tokens[-3::2] == ["{", "}"] and len(tokens) > 3:
                weight, cells = float(tokens[-2]), tokens[:-3]
            if cells[0] == "{":
                cells = _expand_sparse_row(cells, sparse_defaults)
        except (ValueError, IndexError):
            cells = []
        if len(cells) != len(attributes) or not 0 <= weight < np.inf:
            raise InputError(
                f"line {line_number} is not a valid row for {len(attributes)} attributes: "
                f"{line.strip()[:100]!r}"
            )
        yield (list(map(_unquote_token, cells)) if "'" in line or '"' in line else cells), weight


def _expand_sparse_row(tokens: list[str], defaults: list[str]) -> list[str]:
    """Return the cells of a row such as {0 1.5, 3 yes}, or none if it is malformed."""
    cells, previous_index = defaults.copy(), -1
    for index, value in zip(map(int, tokens[1:-1:2]), tokens[2:-1:2], strict=True):
        if index <= previous_index:
            return []
        cells[index], previous_index = value, index
    return cells if tokens[-1] == "}" else []


def _convert_column(cells: pd.Series, attribute: _Attribute) -> pd.Series:
    """Convert string `cells` to the type that `attribute` declares."""
    if attribute.type == _NOMINAL:
        cells = cells.astype("category")
        if undeclared := set(cells.cat.categories) - set(attribute.arguments):
            raise InputError(
                f"attribute {attribute.name!r} does not declare the value {min(undeclared)[:60]!r}"
            )
        return cells
    if attribute.type == "string" or (attribute.type == "date" and not attribute.arguments):
        return cells
    try:
        if attribute.type != "date":
            return cells.replace("", None).astype("Float64").astype(float)
        date_format = _JAVA_DATE_TOKEN.sub(_translate_date_token, " ".join(attribute.arguments))
        dates = pd.to_datetime(cells, format=date_format, utc=True)
    except ValueError as error:
        reason = str(error).partition(". You might")[0]
        raise InputError(
            f"attribute {attribute.name!r} does not match its declared type: {reason}"
        ) from error
    # Two-digit years stay strings, so that their century is resolved as for other file formats.
    return dates.dt.strftime("%d %b %y %H:%M:%S.%f") if "%y" in date_format else dates


def _translate_date_token(match: re.Match[str]) -> str:
    """Translate a quoted literal or a run of Java pattern letters to strptime syntax."""
    if match[1] is not None:
        return match[1]
    directives = (
        directive for pattern, directive in _DATE_DIRECTIVES.items() if match[0].startswith(pattern)
    )
    return next(directives, match[0])
