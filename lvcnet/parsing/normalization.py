"""Normalization and matching of spelling variants, for categories and class labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from unicodedata import normalize

import numpy as np

from lvcnet.parsing.quoting import quote_value, quote_values, truncate_text

_YES_NO_TOKENS = {"yes": 1, "y": 1, "true": 1, "1": 1, "no": 0, "n": 0, "false": 0, "0": 0}
BOOLEAN_TOKENS = _YES_NO_TOKENS | {"t": 1, "on": 1, "f": 0, "off": 0}
_TWO_LETTER_WORDS = {"no", "on", "ok", "up"}
_MAX_SUMMARY_LENGTH = 300


def normalize_category(text: str) -> str:
    """Remove differences that never distinguish categories.

    These are whitespace, a midnight time, a trailing period, and the forms +1 and 1.0 of 1.
    """
    text = " ".join(normalize("NFKC", text).split())
    text = re.sub(r"^(\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?$", r"\1", text)
    text = re.sub(r"(?<=\w)\.$", "", text)
    return re.sub(r"^(?:\+|(-))?(\d+)(?:\.0+)?$", r"\1\2", text)


def _is_case_sensitive(text: str) -> bool:
    """Detect a possible code: up to two letters, a genotype (AaBb), or short mixed case (hId)."""
    letters = "".join(filter(str.isalpha, text))
    if text.casefold() in _TWO_LETTER_WORDS:
        return False
    has_standard_case = text in (text.lower(), text.upper(), text.capitalize())
    is_genotype = bool(re.fullmatch(r"(?:(.)\1+)+", letters[:12].casefold()))
    return len(letters) <= 2 or is_genotype or (len(text) <= 4 and not has_standard_case)


def merge_variants(spellings: Sequence[str], row_counts: Iterable[int]) -> list[str]:
    """Map each spelling to the best of `spellings` that unambiguously denotes the same value.

    A normalized spelling is preferred, then a more frequent one, then the alphabetically first.
    """
    normalized = [normalize_category(spelling) for spelling in spellings]
    keys: list[object]
    if all(text.casefold() in _YES_NO_TOKENS for text in normalized):
        keys = [_YES_NO_TOKENS[text.casefold()] for text in normalized]
    else:
        codes = {text.casefold() for text in normalized if _is_case_sensitive(text)}
        keys = [text if text.casefold() in codes else text.casefold() for text in normalized]
    if len(set(keys)) == len(keys):
        return list(spellings)
    totals = Counter[str]()
    for text, row_count in zip(spellings, row_counts, strict=True):
        totals[text] += row_count
    best: dict[object, tuple[bool, int, str]] = {}
    for key, text, normalized_text in zip(keys, spellings, normalized, strict=True):
        rank = text != normalized_text, -totals[text], text
        best[key] = min(rank, best.get(key, rank))
    return [best[key][-1] for key in keys]


def describe_merges(spellings: Sequence[str], canonical: Sequence[str]) -> str:
    """Return a summary such as `'Yes', 'YES' as 'yes'`, or "" if nothing was merged."""
    variants_by_name = defaultdict(set)
    for spelling, name in zip(spellings, canonical, strict=True):
        if spelling != name:
            variants_by_name[name].add(spelling)
    merges = (
        f"{quote_values(sorted(variants), 3)} as {quote_value(name)}"
        for name, variants in sorted(variants_by_name.items())
    )
    return truncate_text("; ".join(merges), _MAX_SUMMARY_LENGTH)


def _to_casefolded_key(text: str) -> str:
    return normalize_category(text).casefold()


def _to_boolean_key(text: str) -> int | None:
    return BOOLEAN_TOKENS.get(_to_casefolded_key(text))


def _to_strict_boolean_key(text: str) -> int | None:
    """Exclude single letters: next to non-boolean categories, N or F may be another category."""
    return None if len(text) == 1 and text.isalpha() else _to_boolean_key(text)


def _to_numeric_key(text: str) -> object:
    """Return a key that is unchanged by conversion in a spreadsheet or to float32.

    For example, 04101 matches 4101, 1,50 matches 1.5, and 0.10000000149 matches 0.1.
    """
    text = normalize_category(text)
    if not re.fullmatch(r"[-+]?\d{1,300}(?:\.\d*|,\d\d?)?", text):
        return None
    integer_part = text.partition(".")[0]
    if integer_part.lstrip("+-").isdigit() and float(text) == float(integer_part):
        return int(integer_part)
    return np.float32(min(max(float(text.replace(",", ".")), -1e38), 1e38))


class CategoryMatcher:
    """Matches text to known categories: exactly, or else by a normalized key that is unique."""

    def __init__(self, categories: Sequence[str]) -> None:
        self.categories = categories
        self.exact_indices = {category: index for index, category in enumerate(categories)}
        self.key_functions: list[Callable[[str], object]] = [
            normalize_category,
            _to_casefolded_key,
            _to_numeric_key,
        ]
        boolean_keys = list(map(_to_boolean_key, categories))
        if None not in boolean_keys:
            self.key_functions.append(_to_boolean_key)
        elif {0, 1} <= set(boolean_keys):
            self.key_functions.append(_to_strict_boolean_key)
        self.lookup_tables: list[dict[object, int]] = []  # one per key function, built on demand

    def find_index(self, text: str) -> int:
        """Return the index of the matching category, or -1 if there is none or more than one."""
        if text in self.exact_indices:
            return self.exact_indices[text]
        if not self.lookup_tables:
            self.lookup_tables = list(map(self._build_lookup_table, self.key_functions))
        for key_function, lookup_table in zip(self.key_functions, self.lookup_tables, strict=True):
            if (index := lookup_table.get(key_function(text))) is not None:
                return index
        # A format 1 or 2 model that was trained on bytes has categories such as "b'red'".
        return self.exact_indices.get(repr(text.encode(errors="replace")), -1)

    def _build_lookup_table(self, key_function: Callable[[str], object]) -> dict[object, int]:
        lookup_table: dict[object, int] = {}
        for index, key in enumerate(map(key_function, self.categories)):
            if key is not None:
                lookup_table[key] = -1 if key in lookup_table else index
        return lookup_table
