"""Lookup tables that match a cell to a category without Python's string functions.

Every code in a table is obtained from `CategoryColumn.parse_cell`, so an export agrees with
`predict`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self
from unicodedata import normalize

import numpy as np

from lvcnet.export.characters import compute_skeleton, fold_case
from lvcnet.io.table import CATEGORY_MISSING_TOKENS
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.normalization import BOOLEAN_TOKENS, normalize_category

MISSING_CODE, UNSEEN_CODE = -2, -1  # category codes start at 0
# Captures the minus sign, the integer part and the fractional part, without redundant zeros.
NUMBER_PATTERN = re.compile(r"(?:\+|(-))?0*([0-9]+)(?:\.([0-9]*?)0*)?")
# A longer key could exceed the size limit of a regular expression, so it is treated as ambiguous.
MAX_KEY_LENGTH = 10_000
_CASE_CONVERSIONS = str, str.lower, str.upper, str.title, str.capitalize, str.casefold


def compute_lookup_key(cell: str) -> str:
    """Collapse whitespace, fold case, strip a trailing period, and canonicalize a number."""
    key = fold_case(" ".join(cell.split()))
    key = key[:-1] if key.endswith(".") and allows_trailing_period(key[:-1]) else key
    if match := NUMBER_PATTERN.fullmatch(key):
        sign, integer_part, fractional_part = match.groups("")
        return f"{sign}{integer_part}.{fractional_part}".removesuffix(".")
    return key


def compute_skeleton_keys(keys: Iterable[str]) -> set[str]:
    """Return the lookup key of each key's skeleton, which its Unicode variants share."""
    return {compute_lookup_key(compute_skeleton(key)) for key in keys}


def allows_trailing_period(key: str) -> bool:
    """Return whether `key` followed by a period normalizes to `key`."""
    last_character = key[-1:]
    return last_character.isalnum() or last_character == "_" or not last_character.isascii()


class CategoryLookup(NamedTuple):
    """The category codes of one column.

    A stripped cell is looked up in `exact_codes`, and then its lookup key in `key_codes`. A cell
    that is in neither is an unseen category, unless `lvcnet.export.characters` makes it an error.
    """

    exact_codes: dict[str, int]
    # None marks an ambiguous key, such as "a" when "a" and "A" are distinct categories. A cell
    # with that key and no exact match is an input error.
    key_codes: dict[str, int | None]
    categories: list[str]

    @classmethod
    def from_column(cls, column: CategoryColumn) -> Self:
        known_tokens = (
            *column.categories,
            *column.missing_tokens,
            *CATEGORY_MISSING_TOKENS,
            "NaN",
            "NaT",
            *BOOLEAN_TOKENS,
        )
        variants_by_key = defaultdict[str, set[str]](set)
        for token in known_tokens:
            for variant in _iter_token_variants(token):
                variants_by_key[compute_lookup_key(variant)].add(variant)
        exact_codes, key_codes = dict[str, int](), dict[str, int | None]()
        for key, variants in sorted(variants_by_key.items()):
            cells = sorted({*variants, *_iter_key_variants(key)})
            codes = {cell: _parse_code(column, cell) for cell in cells}
            if len(distinct_codes := set(codes.values())) > 1 or len(key) > MAX_KEY_LENGTH:
                exact_codes |= codes
                key_codes[key] = None
            elif distinct_codes != {UNSEEN_CODE}:
                key_codes[key] = distinct_codes.pop()
        return cls(exact_codes, key_codes, column.categories)


def _parse_code(column: CategoryColumn, cell: str) -> int:
    code = column.parse_cell(cell)
    assert code is not None
    return MISSING_CODE if np.isnan(code) else int(code)


def _iter_token_variants(token: str) -> Iterator[str]:
    """Yield spelling variants of `token`, including those that may have a different lookup key."""
    token, normalized = token.strip(), normalize_category(token)
    for text in {token, normalized, normalize("NFD", token)}:
        yield from (convert_case(text) for convert_case in _CASE_CONVERSIONS)
    if compute_lookup_key(normalized) == "0":
        yield "-0"
    if re.fullmatch(r"\d{4}-\d\d-\d\d", normalized):
        for zero_count in range(10):
            midnight = f"00:00:00.{'0' * zero_count}".rstrip(".")
            yield from (f"{normalized}{separator}{midnight}" for separator in " T")
    if re.fullmatch(r"[-+]?[0-9]{1,15}[.,][0-9]+", normalized):
        with_decimal_point = normalized.replace(",", ".")
        number = float(with_decimal_point)
        yield from (with_decimal_point, str(float(np.float32(number))))
        formatted = str(number), f"{number:.2f}", f"{number:+}", f"{number:+.2f}"
        yield from (text.replace(".", ",") for text in formatted)


def _iter_key_variants(key: str) -> Iterator[str]:
    """Yield one cell with the lookup key `key` for each step of `compute_lookup_key`."""
    yield from (convert_case(key) for convert_case in _CASE_CONVERSIONS)
    yield key.replace(" ", "  ")
    if allows_trailing_period(key):
        yield f"{key}."
    if NUMBER_PATTERN.fullmatch(key):
        yield re.sub(r"(?=[0-9])", "0", key, count=1)
        yield key + ("0" if "." in key else ".0")
