"""Schema inference: which training columns are numbers, dates or categories, or are dropped."""

import re
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lvcnet.errors import UnsupportedCellError, check_parameter
from lvcnet.io.table import format_cell
from lvcnet.parsing import downcasting, normalization, type_detection, units
from lvcnet.parsing.categories import CategoryColumn, is_open_set
from lvcnet.parsing.cells import (
    DistinctValues,
    is_numeric_object_column,
    normalize_dtype,
)
from lvcnet.parsing.contact_details import are_contact_details, has_phone_name
from lvcnet.parsing.dates import DateColumn
from lvcnet.parsing.format_resolution import ParsedColumn
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.parsing.numeric_fast_path import add_separator_evidence
from lvcnet.parsing.table import (
    Column,
    FormatOverrides,
    flag_infinite_values,
    parallel_map,
    resolve_formats,
)
from lvcnet.parsing.tokenization import is_free_text

_ROW_ID_NAME = re.compile(
    r"Unnamed: \d+|(?i:index|row_?(names?|number)?|(.*[ _.-])?id)|.*[a-z]I[Dd]"
)
_PATTERN_SAMPLE_SIZE, _TEXT_SAMPLE_SIZE = 200, 5000
# With more distinct values per row, too few of them recur to learn from.
_MAX_DISTINCT_FRACTION = 0.8
# Reasons for dropping a column.
IDENTIFIER, ROW_NAMES, NESTED_VALUES = "text identifier", "row names", "lists or dicts"
CONTACT_DETAILS = "email addresses or phone numbers, and not listed in categorical"
IDENTIFIER_REASONS = IDENTIFIER, ROW_NAMES, CONTACT_DETAILS
_INVALID_VALUE_REMEDY = (
    "Fix the cell, add its value to missing, or add the column to categorical or drop"
)


@dataclass(frozen=True)
class CellOptions:
    """Parsing options that the cells alone may not determine."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: Sequence[str] = field(default_factory=list)
    categorical: Sequence[str | int] = field(default_factory=list)
    exact_labels: bool = False
    special_values: Any = None  # see `assign_special_values`

    def __post_init__(self) -> None:
        check_parameter(self.decimal in (None, ".", ","), "decimal", "'.' or ','", self.decimal)
        check_parameter(
            self.dayfirst in (None, True, False), "dayfirst", "true or false", self.dayfirst
        )
        check_parameter(
            self.exact_labels in (True, False), "exact_labels", "true or false", self.exact_labels
        )

    @property
    def format_overrides(self) -> FormatOverrides:
        return {"decimal": self.decimal, "dayfirst": self.dayfirst}


class InferredSchema(NamedTuple):
    """The result of `infer_schema`. All dictionaries are keyed by column name."""

    columns: dict[str, tuple[Column, np.ndarray]]  # the schema and the parsed values
    dropped: dict[str, str]  # the reason
    notes: list[str]
    candidate_identifiers: list[str]  # see `TableSchema`
    declared_categorical: set[str]  # by the `categorical` option or by dtype
    identifiers: dict[str, pd.Series]  # the cells of dropped identifiers that have duplicates


class _ProvisionalColumn(NamedTuple):
    """A column whose type is known, but whose format is not yet resolved."""

    column: Column
    parsed: ParsedColumn
    note: str = ""
    is_candidate_identifier: bool = False


def infer_schema(
    table: MutableMapping[str, pd.Series],
    n_rows: int,
    options: CellOptions,
    decimal_separators: dict[str, str],
) -> InferredSchema:
    """Infer each column's type and format and parse it, removing the columns from `table`.

    `decimal_separators` has an entry for each column that the file reader has already converted.
    """
    names, missing_tokens = list(table), [format_cell(token) for token in options.missing]
    declared_categorical, identifiers = set[str](), dict[str, pd.Series]()

    def process_column(name: str) -> _ProvisionalColumn | str:
        cells = normalize_dtype(table.pop(name))
        if name in options.categorical or isinstance(cells.dtype, pd.CategoricalDtype):
            declared_categorical.add(name)
        try:
            result = _infer_column(cells, missing_tokens, name in declared_categorical, options)
        except UnsupportedCellError:
            if name in options.categorical:
                raise
            return NESTED_VALUES
        if result in (IDENTIFIER, CONTACT_DETAILS) and not cells.is_unique:
            identifiers[name] = cells
        if isinstance(result, _ProvisionalColumn):
            if decimal := decimal_separators.get(name):
                parsed = add_separator_evidence(result.parsed, cells, decimal)
                result = result._replace(parsed=parsed)
            parsed = flag_infinite_values(result.parsed, cells)
            is_large = n_rows * len(names) > downcasting.LARGE_TABLE_CELLS
            if is_large and result.column.kind != "date" and parsed.ambiguous is None:
                parsed.values = downcasting.downcast_values(parsed.values)
        return result

    results = dict(zip(names, parallel_map(process_column, names, n_rows), strict=True))
    retained = [result for result in results.values() if isinstance(result, _ProvisionalColumn)]
    parsed_columns = [result.parsed for result in retained]
    variants = resolve_formats(parsed_columns, options.format_overrides, _INVALID_VALUE_REMEDY)
    dropped = {name: reason for name, reason in results.items() if isinstance(reason, str)}
    candidates = [result.column.name for result in retained if result.is_candidate_identifier]
    sorted_identifiers = dict(sorted(identifiers.items()))
    schema = InferredSchema({}, dropped, [], candidates, declared_categorical, sorted_identifiers)
    for (column, parsed, note, _), variant in zip(retained, variants, strict=True):
        if np.isnan(parsed.values[0]) and np.isnan(parsed.values).all():
            schema.dropped[column.name] = "empty"
        elif _is_row_id_column(column.name, parsed.values):
            schema.dropped[column.name] = ROW_NAMES
        else:
            if not isinstance(column, CategoryColumn):
                column = column.finalize_schema(parsed, variant)
            schema.columns[column.name] = column, parsed.values
            schema.notes.extend([note] if note else [])
    return schema


def is_row_counter(column: Column, values: np.ndarray, source_row_count: int) -> bool:
    """Return whether `values` are row numbers in any order, which can leak the label.

    `source_row_count` includes the excluded rows, whose numbers are absent.
    """
    # By the birthday bound, this many draws from the range would almost surely collide.
    if column.kind != "number" or len(values) ** 2 < 20 * source_row_count:
        return False
    is_in_range = values.min() >= 0 and values.max() <= source_row_count
    return bool(is_in_range and not (values % 1).any() and len(pd.unique(values)) == len(values))


def _is_row_id_column(name: str, values: np.ndarray) -> bool:
    is_candidate = _ROW_ID_NAME.fullmatch(name) and len(values) > 8
    return bool(is_candidate and (values % 1 == 0).all() and len(np.unique(values)) == len(values))


def _infer_column(
    cells: pd.Series, missing_tokens: list[str], is_categorical: bool, options: CellOptions
) -> _ProvisionalColumn | str:
    """Return the column with its parsed cells, or the reason for dropping it."""
    name, kind, exact_labels = str(cells.name), cells.dtype.kind, options.exact_labels
    date_column = DateColumn.infer_schema(name, missing_tokens)
    numbers = None if is_categorical else _parse_unformatted_numbers(cells, missing_tokens)
    if numbers and not (has_phone_name(name) or _has_plus_or_leading_zero(cells)):
        return numbers
    if kind == "M" and not is_categorical:
        return _ProvisionalColumn(date_column, date_column.parse_cells(cells))

    distinct = DistinctValues.from_series(cells)
    # Only a sample is tested, because identifiers and free text can have one pattern per row.
    sample = distinct.sample_by_hash(_PATTERN_SAMPLE_SIZE)
    sample_values = list(compress(sample.strings, ~sample.match_numeric_missing(missing_tokens)))
    # A category dtype is no exemption: Parquet writers and `astype` set it without that intent.
    if name not in options.categorical and are_contact_details(sample_values, name):
        return CONTACT_DETAILS
    if is_categorical:
        return _build_category_column(name, distinct, missing_tokens, exact_labels)
    if type_detection.are_dotted_months(sample_values):
        return _ProvisionalColumn(date_column, date_column.parse_cells(cells))
    if numbers:
        return numbers
    if type_detection.has_amount_or_date(sample) and (
        result := _infer_date_or_number_column(cells, distinct, missing_tokens)
    ):
        return result

    is_present = ~distinct.match_category_missing(missing_tokens, exact=exact_labels)
    distinct_count, row_count = is_present.sum(), distinct.counts[is_present].sum()
    if not (distinct_count == row_count > 8 or distinct_count > max(20, row_count / 2)):
        return _build_category_column(name, distinct, missing_tokens, exact_labels)
    if name.startswith("Unnamed: "):
        return ROW_NAMES
    is_mostly_unique = distinct_count > _MAX_DISTINCT_FRACTION * row_count
    if is_mostly_unique and not is_free_text(distinct.sample_by_hash(_TEXT_SAMPLE_SIZE).strings):
        return IDENTIFIER
    result = _build_category_column(name, distinct, missing_tokens, exact_labels)
    return result._replace(is_candidate_identifier=True)


def _parse_unformatted_numbers(
    cells: pd.Series, missing_tokens: list[str]
) -> _ProvisionalColumn | None:
    """Parse a numeric or duration dtype, or strings of plain numbers. Otherwise return None."""
    column = NumberColumn.infer_schema(str(cells.name), missing_tokens)
    if cells.dtype.kind == "m":
        column = replace(column, unit=units.DAYS, clock="h:m")
    is_numeric = cells.dtype.kind in "iufm" or is_numeric_object_column(cells)
    parsed = column.parse_cells(cells) if is_numeric else column.parse_numeric_strings(cells)
    if not parsed or type_detection.has_merged_integers(cells, parsed.values):
        return None
    return _ProvisionalColumn(column, parsed)


def _has_plus_or_leading_zero(cells: pd.Series) -> bool:
    """Detect strings that only resemble numbers, such as +442079460001 or the month 03.2024."""
    return isinstance(cells.dtype, pd.StringDtype) and bool(cells.str.match(r" *(\+|0\d)").any())


def _infer_date_or_number_column(
    cells: pd.Series, distinct: DistinctValues, missing_tokens: list[str]
) -> _ProvisionalColumn | None:
    """Parse formatted text as dates or as numbers, or return None if it is neither."""
    is_present = ~distinct.match_numeric_missing(missing_tokens)
    date_column = DateColumn.infer_schema(str(cells.name), missing_tokens, distinct)
    number_column = NumberColumn.infer_schema(str(cells.name), missing_tokens, distinct)
    number_values = number_column.parse_patterns(distinct)
    date_values = date_column.parse_patterns(distinct)
    is_number = ~np.isnan(number_values).all(0) & is_present
    is_date = ~np.isnan(date_values).all(0) & is_present & ~is_number
    if type_detection.is_date_column(distinct, is_date, is_present):
        parsed = date_column.build_parsed_column(cells, distinct, date_values)
        return _ProvisionalColumn(date_column, parsed)
    if type_detection.is_number_column(distinct, is_number, is_present):
        parsed = number_column.build_parsed_column(cells, distinct, number_values)
        if not type_detection.has_merged_integers(cells, parsed.values):
            return _ProvisionalColumn(number_column, parsed)
    return None


def _build_category_column(
    name: str, distinct: DistinctValues, missing_tokens: list[str], exact_labels: bool
) -> _ProvisionalColumn:
    is_present = ~distinct.match_category_missing(missing_tokens, exact=exact_labels)
    spellings, counts = list(compress(distinct.strings, is_present)), distinct.counts[is_present]
    canonical = spellings if exact_labels else normalization.merge_variants(spellings, counts)
    categories = sorted(set(canonical), key=lambda category: (category.casefold(), category))
    category_indices = {category: index for index, category in enumerate(categories)}
    codes = np.full(len(distinct), np.nan)
    codes[is_present] = [category_indices[category] for category in canonical]
    merges = normalization.describe_merges(spellings, canonical)
    note = f"merged categories in {name}: parsed {merges}" if merges else ""
    column = CategoryColumn(name, missing_tokens, categories, is_open_set(counts, counts.sum()))
    return _ProvisionalColumn(column, ParsedColumn(name, codes[distinct.codes]), note)
