"""Line-by-line parsing of a delimited file, to detect its separator and locate malformed rows.

This parser is slow, so it runs on the first lines, and on the entire file only after an anomaly.
"""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from lvcnet.errors import InputError
from lvcnet.io.header import CellType, classify_cell
from lvcnet.io.streams import MAX_LINE_LENGTH
from lvcnet.io.table import TableHints

# In order of priority for ties, because commas and spaces also occur inside values.
# " " stands for any run of spaces and tabs.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_QUOTE_HINT = "Fix the quote, or set quotes=false if the file's quotes are literal characters"


class Dialect(NamedTuple):
    """The separator of a delimited file, and whether double quotes enclose cells."""

    separator: str
    quotes: bool

    def create_reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        """Return a `csv.reader` over `lines`."""
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        # The limit is process-wide, and 131,072 characters by default.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=strict
        )


class Record(NamedTuple):
    """One parsed row with its source text."""

    cells: list[str]
    line_number: int  # of the first line, 1-based
    lines: list[str]  # more than one if a quoted cell contains a line break


def parse_records(lines: Iterable[str], dialect: Dialect) -> Iterator[Record]:
    """Yield the rows in `lines`, with their line numbers and source text."""
    consumed_lines, line_number = list[str](), 1

    def track_lines() -> Iterator[str]:
        for line in lines:
            consumed_lines.append(line)
            yield line

    try:
        for cells in dialect.create_reader(track_lines()):
            yield Record(cells, line_number, consumed_lines.copy())
            line_number += len(consumed_lines)
            consumed_lines.clear()
    except csv.Error as error:
        raise InputError(
            f"line {line_number} has a quoted cell that is unterminated or exceeds the limit of "
            f"4 MB. {_QUOTE_HINT}"
        ) from error


def detect_separator(lines: list[str], hints: TableHints) -> str:
    """Return the separator that splits `lines` most consistently, or a tab if none does."""
    nonempty_lines = [line.strip() for line in lines if line.strip()]
    # In a single-column file, a decimal comma would be mistaken for a separator.
    if hints.width == 2 and nonempty_lines and all(map(_is_number, nonempty_lines[1:])):
        is_headerless = _is_number(nonempty_lines[0]) and hints.separator != ","
        nonempty_lines = [] if is_headerless else nonempty_lines[:1]
    text = "".join(nonempty_lines)
    preferred = [hints.separator] if hints.separator not in (None, ",", " ") else []
    candidates = [
        separator for separator in [*preferred, *_SEPARATORS] if separator and separator in text
    ]
    if len(candidates) == 1 and candidates != [" "]:
        return candidates[0]
    best = max(candidates, key=lambda separator: _score_separator(lines, separator), default="\t")
    min_consistency = 0.5 if len(nonempty_lines) > 4 or best == " " else 0.0
    return best if _score_separator(lines, best)[0] > min_consistency else "\t"


def _is_number(cell: str) -> bool:
    return classify_cell(cell) == CellType.NUMBER


def _score_separator(lines: list[str], separator: str) -> tuple[float, int]:
    """Return the fraction of rows that have the most frequent column count, and a tiebreaker.

    The tiebreaker counts such rows among the first five, which include the header.
    """
    try:
        rows = Dialect(separator, quotes=True).create_reader(lines)
        widths = [len(row) for row in rows if "".join(row).strip()]
    except csv.Error:
        return 0.0, 0
    # The second half of the rows contains no titles.
    width_counts = Counter(widths[len(widths) // 2 :])
    width, count = max(width_counts.items(), key=lambda item: item[::-1], default=(1, 0))
    if width == 1:
        return 0.0, 0
    # The cap lets an isolated malformed row be reported instead of selecting another separator.
    return min(count / width_counts.total(), 0.9), widths[:5].count(width)


def is_empty_or_comment(line: str, separator: str) -> bool:
    """Return whether `line` is a comment, or has only separators, whitespace and DOS EOF bytes."""
    is_comment = line.startswith("# ") or (line.startswith("#") and separator not in line)
    return is_comment or not line.strip(separator + " \t\r\n\x1a")


def find_skipped_rows(records: Iterable[Record], separator: str, width: int) -> list[int]:
    """Return the indices of the empty and comment lines whose column count is not `width`.

    Raise InputError for any other row with a wrong column count.
    """
    indices = []
    for index, record in enumerate(records):
        if record.cells and len(record.cells) != width:
            is_multiline = len(record.lines) > 1
            if is_multiline or not is_empty_or_comment(record.lines[0], separator):
                hint = f". {_QUOTE_HINT}" if is_multiline else ""
                raise InputError(
                    f"line {record.line_number} has the wrong column count: expected {width}, "
                    f"got {len(record.cells)} in {record.lines[0].strip()[:100]!r}{hint}"
                )
            indices.append(index)
    return indices


def validate_quotes(records: Iterable[Record], dialect: Dialect, width: int) -> None:
    """Raise InputError if a literal quote at the start of a cell has merged several rows.

    Valid multiline text can resemble rows by chance, so most multiline records must resemble them.
    """
    multiline_records = list(islice((record for record in records if len(record.lines) > 1), 50))
    merged = [record for record in multiline_records if _has_merged_rows(record, dialect, width)]
    if 2 * len(merged) > len(multiline_records):
        raise InputError(
            f"a quoted cell on line {merged[0].line_number} spans the next "
            f"{len(merged[0].lines) - 1} lines, which appear to be separate rows. {_QUOTE_HINT}"
        )


def _has_merged_rows(record: Record, dialect: Dialect, width: int) -> bool:
    """Return whether `record` is probably several rows of `width` cells with literal quotes."""
    unquoted_dialect = dialect._replace(quotes=False)
    rows = [cells for cells in unquoted_dialect.create_reader(record.lines) if any(cells)]
    if len(rows) < 2 or any(len(cells) != width for cells in rows):
        return False
    try:
        list(dialect.create_reader(record.lines, strict=True))
    except csv.Error:
        return True
    has_ditto_mark = any('"' in cells for cells in rows)  # a cell that is only a quote
    has_numeric_column = any(all(map(_is_number, column)) for column in zip(*rows, strict=True))
    return has_ditto_mark or (width > 1 and len(rows) > (2 if has_numeric_column else 7))
