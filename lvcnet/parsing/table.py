"""Parsing of all columns of a table together, so that one error lists every invalid column."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from lvcnet.errors import InputError
from lvcnet.io.header import normalize_column_name, validate_unique_names
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.cells import decode_bytes, normalize_dtype, quote_cell
from lvcnet.parsing.dates import DateColumn
from lvcnet.parsing.format_resolution import (
    FormatEvidence,
    FormatVariant,
    ParsedColumn,
    collect_table_evidence,
    resolve_format,
)
from lvcnet.parsing.numbers import NumberColumn

type Column = NumberColumn | DateColumn | CategoryColumn
type FormatOverrides = Mapping[str, FormatVariant | None]  # the `decimal` and `dayfirst` options
_MIN_PARALLEL_ROWS = 20_000
_MAX_THREADS = 8
_MAX_REPORTED_ERRORS = 50


def format_column_name(column: Column) -> str:
    """Return the column's name, followed by its unit in parentheses if it has one."""
    unit = column.unit_name if column.kind == "number" else ""
    return f"{column.name} ({unit})" if unit else column.name


def match_names(requested: Sequence[str], available: Sequence[str]) -> list[str | None]:
    """Match each name exactly, or else uniquely up to case and spacing. None marks no match."""
    exact_names, names_by_key = set(available), dict[str, str | None]()
    for name in exact_names - set(requested):
        key = normalize_column_name(name)
        names_by_key[key] = None if key in names_by_key else name
    return [
        name if name in exact_names else names_by_key.get(normalize_column_name(name))
        for name in requested
    ]


def format_list(items: Sequence[str], max_count: int = 30) -> str:
    return ", ".join(items[:max_count]) + (", ..." if len(items) > max_count else "")


def find_column(selector: str | int, names: Sequence[str], setting: str) -> str:
    """Resolve `selector` as a column name, or else as a zero-based or negative position."""
    if (
        isinstance(selector, int)
        and not isinstance(selector, bool)
        and str(selector) not in names
        and -len(names) <= selector < len(names)
    ):
        return names[selector]
    if (name := match_names([str(selector)], names)[0]) is None:
        raise InputError(
            f"{setting}: there is no column {selector!r}. Available columns: {format_list(names)}"
        )
    return name


def select_columns(requested: Sequence[str], frame: pd.DataFrame) -> list[pd.Series]:
    """Return the `requested` columns of `frame`, which may have other columns and any order."""
    column_labels = frame.columns.tolist()
    available = [str(decode_bytes(label)) for label in column_labels]
    matches = match_names(requested, available)
    unmatched = [name for name, match in zip(requested, matches, strict=True) if match is None]
    if unmatched:
        raise InputError(f"the table has no column {', '.join(map(repr, unmatched[:10]))}")
    matched = set(matches)
    validate_unique_names([name for name in available if name in matched])
    frame = frame if available == column_labels else frame.set_axis(available, axis=1)
    return [frame[name] for name in matches]


@dataclass(frozen=True)
class ParsedTable:
    """A table's parsed columns. Slicing it returns those rows as a float64 matrix.

    A kernel can therefore process a long frame in chunks, without copying all of it.
    """

    columns: list[ParsedColumn]  # the input columns, followed by the word scores of free text
    n_rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.columns)

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, rows: slice) -> np.ndarray:
        arrays = [
            parsed.values[rows] if parsed.codes is None else parsed.values.take(parsed.codes[rows])
            for parsed in self.columns
        ]
        return np.concatenate(arrays, dtype=float).reshape(len(arrays), len(arrays[0])).T


def parse_table(
    columns: Sequence[Column],
    frame: pd.DataFrame,
    format_overrides: FormatOverrides,
    *,
    check_schema: bool = True,
) -> np.ndarray:
    """Parse `columns`, selected by name, into shape (rows, columns + word scores of free text).

    With `check_schema=False`, a column is parsed even if its format seems to differ from training.
    """
    table = parse_columns(columns, frame)
    resolve_column_formats(columns, table.columns, format_overrides, check_schema=check_schema)
    return table[:]


def parse_columns(
    columns: Sequence[Column], frame: pd.DataFrame, *, check_finite: bool = True
) -> ParsedTable:
    """Run the first step of `parse_table`, which leaves ambiguous cells unresolved.

    With `check_finite=False`, columns that need no conversion are not checked for infinite values.
    """
    series = select_columns([column.name for column in columns], frame)

    def parse_column_at(index: int) -> ParsedColumn:
        column, cells = columns[index], series[index]
        accepts_raw_numbers = column.kind == "number" and column.accepts_raw_numbers
        if accepts_raw_numbers and isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
            parsed = ParsedColumn(column.name, np.asarray(cells.values))
            return flag_infinite_values(parsed, cells) if check_finite else parsed
        return parse_column(column, cells)

    has_text = any(cells.dtype.kind in "OU" and cells.dtype != "category" for cells in series)
    text_row_count = len(frame) if has_text else 0
    parsed_columns = parallel_map(parse_column_at, range(len(columns)), text_row_count)
    for column, cells in zip(columns, series, strict=True):
        if column.kind == "category" and column.words:
            word_scores = column.compute_word_scores(normalize_dtype(cells))
            parsed_columns += [ParsedColumn(column.name, scores) for scores in word_scores.T]
    return ParsedTable(parsed_columns, len(frame))


def parse_column(column: Column, cells: pd.Series) -> ParsedColumn:
    return flag_infinite_values(column.parse_cells(normalize_dtype(cells)), cells)


def resolve_column_formats(
    columns: Sequence[Column],
    parsed_columns: Sequence[ParsedColumn],
    format_overrides: FormatOverrides,
    *,
    check_schema: bool,
) -> list[FormatVariant | None]:
    """Run the second step of `parse_table`, and return each parsed column's format variant."""
    for column, parsed in zip(columns, parsed_columns, strict=False):
        if column.kind == "category":
            parsed.schema_mismatch = column.describe_schema_mismatch(parsed)
        if not check_schema:
            parsed.schema_mismatch = None
    return resolve_formats(parsed_columns, format_overrides, "Fix the cell or leave it empty")


def get_source_column_indices(columns: Sequence[Column]) -> list[int]:
    """Return the index into `columns` of each column in the result of `parse_table`."""
    counts = [column.n_word_scores if column.kind == "category" else 0 for column in columns]
    return [*range(len(columns)), *np.repeat(range(len(columns)), counts).tolist()]


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_rows: int
) -> list[Result]:
    """Map `function` over `items`, in threads if `n_rows` is large: Arrow and NumPy drop the GIL.

    joblib is not used, because it polls for results, which adds 10 ms to every prediction.
    """
    if n_rows < _MIN_PARALLEL_ROWS or pa.cpu_count() == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as executor:
        return list(executor.map(function, items))


def flag_infinite_values(parsed: ParsedColumn, cells: pd.Series) -> ParsedColumn:
    """Set `parsed.error` if a value is infinite, and return `parsed`."""
    if (is_infinite := np.isinf(parsed.values)).any():
        example = quote_cell(cells, int(is_infinite.argmax()))
        parsed.error = f"column {parsed.name!r} contains an infinite value: {example}"
    return parsed


def resolve_formats(
    parsed_columns: Sequence[ParsedColumn], format_overrides: FormatOverrides, remedy: str
) -> list[FormatVariant | None]:
    """Apply and return each column's format variant, or raise one InputError for all columns.

    `remedy` is appended to the message if any column has an invalid value.
    """
    errors, variants = [], list[FormatVariant | None]()
    evidence_cache: dict[object, dict[FormatVariant, FormatEvidence]] = {}
    for parsed in parsed_columns:
        variant = None
        try:
            if parsed.format_option and not parsed.error:
                if (key := (parsed.format_option, parsed.training_variant)) not in evidence_cache:
                    evidence_cache[key] = collect_table_evidence(parsed_columns, parsed)
                override = format_overrides.get(parsed.format_option.name)
                variant = resolve_format(parsed, evidence_cache[key], override)
        except InputError as error:
            errors.append(str(error))
        errors += filter(None, [parsed.problem])
        variants.append(variant)
    if errors:
        lines = errors[:_MAX_REPORTED_ERRORS]
        if (omitted_count := len(errors) - _MAX_REPORTED_ERRORS) > 0:
            lines.append(f"{omitted_count:,} more columns have errors")
        if any(parsed.error for parsed in parsed_columns):
            lines.append(remedy)
        raise InputError(".\n".join(lines))
    return variants
