"""Categorical columns. A cell is parsed to its category's index, or to -1 if it is unseen."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from lvcnet.io.table import CATEGORY_MISSING_TOKENS
from lvcnet.parsing.cells import (
    MISSING_TOKEN_HOMOGRAPHS,
    DistinctValues,
    cell_to_string,
    quote_cell,
)
from lvcnet.parsing.format_resolution import FormatEvidence, ParsedColumn
from lvcnet.parsing.normalization import CategoryMatcher, normalize_category
from lvcnet.parsing.quoting import quote_values
from lvcnet.parsing.tokenization import build_word_matrix, tokenize_text

# A small batch may consist of one new category. A batch with at least this count and fraction of
# unseen cells more likely spells the known categories differently.
MIN_MISMATCH_ROWS, _MIN_MISMATCH_FRACTION = 20, 0.9


def is_open_set(counts: np.ndarray, n_rows: int) -> bool:
    """Return whether at least half of new rows are expected to have an unseen category.

    The estimate is the fraction of training rows whose category is unique or not in `counts`.
    """
    return bool(2 * counts[counts > 1].sum() <= n_rows)


@dataclass(frozen=True)
class CategoryColumn:
    """The schema and parser of a categorical or free-text column."""

    kind: ClassVar[Literal["category"]] = "category"

    name: str
    missing_tokens: list[str] = field(default_factory=list)  # the `missing` option
    categories: list[str] = field(default_factory=list)
    is_open_set: bool = False  # whether most new rows are expected to have an unseen category
    words: dict[str, list[float]] = field(default_factory=dict)  # free text: each word's scores

    def get_code(self, text: str) -> float:
        """Return the category index of `text`, -1 if it is unseen, or NaN if it is missing."""
        return np.nan if self._is_missing(text) else self._matcher.find_index(text)

    def parse_cell(self, cell: object) -> float | None:
        """Parse one cell as `parse_cells` does, or return None if it needs that method."""
        if isinstance(cell, str) and cell in self._matcher.exact_indices:
            return self._matcher.exact_indices[cell]
        text = cell_to_string(cell)
        return None if text is None else self.get_code(text)

    def parse_cells(self, cells: pd.Series) -> ParsedColumn:
        """Return the dictionary-encoded category indices, with the count of unseen cells."""
        dtype = cells.dtype
        if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) < len(cells):
            distinct = DistinctValues.from_series(pd.Series(dtype.categories))
            # pandas encodes a null as -1, which selects the appended NaN.
            values = np.append(self._encode_values(distinct)[distinct.codes], np.nan)
            parsed = ParsedColumn(self.name, values, codes=cells.array.codes)
        else:
            distinct = DistinctValues.from_series(cells)
            parsed = ParsedColumn(self.name, self._encode_values(distinct), codes=distinct.codes)
        if not self.is_open_set and (parsed.values < 0).any():
            row_values = parsed.values[parsed.codes]
            is_unseen = row_values < 0
            if unseen_count := int(np.count_nonzero(is_unseen)):
                example = quote_cell(cells, int(is_unseen.argmax()))
                parsed.unseen = FormatEvidence(unseen_count, example)
                parsed.seen_count = int(np.count_nonzero(row_values >= 0))
        return parsed

    def describe_schema_mismatch(self, parsed: ParsedColumn) -> str | None:
        """Return an error message if nearly all non-missing cells are unseen categories."""
        if parsed.unseen is None:
            return None
        unseen_count = parsed.unseen.row_count
        non_missing_count = unseen_count + parsed.seen_count
        if unseen_count < max(MIN_MISMATCH_ROWS, _MIN_MISMATCH_FRACTION * non_missing_count):
            return None
        return (
            f"column {self.name!r}: {unseen_count:,} of {non_missing_count:,} cells are categories "
            f"not seen in training: {parsed.unseen.example}, but the training categories include "
            f"{quote_values(self.categories[:5])}. Use the training spellings, or set the "
            "column to missing values to predict without it"
        )

    @property
    def n_word_scores(self) -> int:
        return len(next(iter(self.words.values()), ()))

    def compute_word_scores(self, cells: pd.Series) -> np.ndarray:
        """Sum the scores of each cell's words into shape (rows, scores), with NaN if missing."""
        distinct = DistinctValues.from_series(cells)
        word_indices, score_table = self._word_table
        scores = build_word_matrix(distinct.strings, word_indices) @ score_table
        scores[[self._is_missing(text) for text in distinct.strings]] = np.nan
        return scores[distinct.codes]

    def compute_cell_word_scores(self, cell: object) -> list[float]:
        """Return one row of `compute_word_scores`, for a cell that `parse_cell` supports."""
        text = cell_to_string(cell) or ""
        word_indices, score_table = self._word_table
        if self._is_missing(text):
            return [np.nan] * self.n_word_scores
        indices = [word_indices[word] for word in tokenize_text(text) if word in word_indices]
        return score_table[indices].sum(0).tolist()

    def _encode_values(self, distinct: DistinctValues) -> np.ndarray:
        return np.array([self.get_code(text) for text in distinct.strings], float)

    def _is_missing(self, text: str) -> bool:
        if text in self._matcher.exact_indices:
            return False
        is_variant = text in MISSING_TOKEN_HOMOGRAPHS and self._matcher.find_index(text) >= 0
        if text.casefold() in CATEGORY_MISSING_TOKENS and not is_variant:
            return True
        return bool(
            self.missing_tokens and {text, normalize_category(text)} & set(self.missing_tokens)
        )

    @cached_property
    def _word_table(self) -> tuple[dict[str, int], np.ndarray]:
        word_indices = {word: index for index, word in enumerate(self.words)}
        return word_indices, np.array(list(self.words.values()))

    @cached_property
    def _matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories)
