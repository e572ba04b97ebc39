"""Per-character Unicode tables, which replace Python's string functions in an export.

An export folds case, but cannot apply NFKC. So it fails on an unmatched cell that has an irregular
character and the skeleton of a known token, because `predict` may match that cell.
"""

import sys
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple, Self

from lvcnet.parsing.tokenization import WORD_REGEX, tokenize_text

type Ranges = list[tuple[str, str]]  # the first and last character of each range, ascending

CAPITAL_SIGMA, FINAL_SIGMA = "\u03a3", "\u03c2"  # `str.lower` converts them at the end of a word
_ACCENTS = frozenset(map(chr, range(0x300, 0x370)))
# These compose by an algorithm, so `unicodedata.decomposition` does not list them.
_HANGUL_VOWELS_AND_FINALS = frozenset(map(chr, [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]))


@cache
def list_characters() -> str:
    """Return all assigned characters outside the private use areas, in ascending order."""
    characters = map(chr, range(sys.maxunicode + 1))
    return "".join(c for c in characters if unicodedata.category(c) not in {"Cn", "Co", "Cs"})


def find_ranges(characters: Iterable[str]) -> Ranges:
    """Return the ranges of consecutive code points in `characters`."""
    runs = groupby(enumerate(sorted(characters)), lambda pair: ord(pair[1]) - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(pairs) for _, pairs in runs)]


def fold_case(text: str) -> str:
    """Apply Unicode's simple case folding, which maps each character to one character."""
    return text.lower() if text.isascii() else "".join(map(_fold_character, text))


@cache
def _fold_character(character: str) -> str:
    candidates = character.casefold(), character.lower(), character
    return next(candidate for candidate in candidates if len(candidate) == 1)


def build_case_map(keys: Iterable[str]) -> dict[str, str]:
    """Map each character that `fold_case` converts to another one in `keys` to that character."""
    alphabet = set("".join(keys))
    return {c: fold_case(c) for c in _list_cased_characters() if c != fold_case(c) in alphabet}


def build_lowercase_map(words: Iterable[str]) -> dict[str, str]:
    """Map each character that `tokenize_text` converts to another one in `words` to that one."""
    alphabet = set("".join(words).replace(FINAL_SIGMA, CAPITAL_SIGMA.lower()))
    lowercase = {c: "".join(tokenize_text(c)) for c in _list_cased_characters()}
    return {c: lower for c, lower in lowercase.items() if c != lower in alphabet}


@cache
def _list_cased_characters() -> list[str]:
    return [c for c in list_characters() if c != c.lower() or c != c.casefold()]


def _decompose_text(text: str) -> str:
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


def compute_skeleton(text: str) -> str:
    """Return a form that is equal for all case and Unicode normalization variants of `text`.

    It has no combining marks, whose order can vary, and only ASCII digits and whitespace.
    """
    return "".join(
        " " if c.isspace() else str(unicodedata.decimal(c, c))
        for c in _decompose_text(text)
        if not unicodedata.combining(c)
    )


@cache
def _list_compositions() -> list[tuple[str, str, str]]:
    """Return each character that NFC composes of a base and a second character, with those two."""
    compositions = []
    for character in list_characters():
        fields = unicodedata.decomposition(character).split()
        if len(fields) == 2 and unicodedata.is_normalized("NFKC", character):
            compositions.append((character, chr(int(fields[0], 16)), chr(int(fields[1], 16))))
    return compositions


@cache
def _list_composing_characters() -> frozenset[str]:
    return _HANGUL_VOWELS_AND_FINALS | {second for *_, second in _list_compositions()}


@cache
def is_irregular(character: str) -> bool:
    """Whether `fold_case` alone may not normalize `character` as `predict` does."""
    return not (character.isascii() or character.isspace()) and (
        not unicodedata.is_normalized("NFKC", character)
        or len(character.casefold()) > 1
        or character.isdecimal()
        or unicodedata.combining(character) > 0
        or character in _list_composing_characters()
    )


@cache
def _list_decompositions() -> dict[str, str]:
    """Map each character that differs from its skeleton to its case-folded NFKD form."""
    decompositions = ((c, _decompose_text(c)) for c in list_characters())
    return {
        c: text
        for c, text in decompositions
        if text != c or c.isspace() or c.isdecimal() or unicodedata.combining(c)
    }


class VariantAlphabet(NamedTuple):
    """The characters that can occur in a case or normalization variant of some lookup keys."""

    skeletons: dict[str, str]  # by character, in ascending order

    @classmethod
    def from_keys(cls, keys: Collection[str]) -> Self:
        text = "".join(f"{key}.\n" for key in keys)
        known, key_skeletons = set(_decompose_text(text)), compute_skeleton(text)
        known |= set(map(chr, range(128)))
        skeletons = {c: compute_skeleton(c) for c in known}
        for character, decomposition in _list_decompositions().items():
            if all(c in known or c.isspace() or c.isdecimal() for c in decomposition):
                skeleton = compute_skeleton(character)
                is_number = not skeleton.strip("0123456789.")
                if len(skeleton) == 1 or is_number or skeleton in key_skeletons:
                    skeletons[character] = skeleton
        return cls(dict(sorted(skeletons.items())))

    def find_irregular_ranges(self) -> Ranges:
        """Return few ranges that hold the irregular characters, and no other of this alphabet."""
        groups = (list(group) for match, group in groupby(self.skeletons, is_irregular) if match)
        return [(group[0], group[-1]) for group in groups]


class NormalizationHazards(NamedTuple):
    """The characters with which NFC could change the words of a text."""

    unstable: Ranges  # in any context
    bases: Ranges
    marks: Ranges  # only after one of `bases`


@cache
def find_normalization_hazards() -> NormalizationHazards:
    """Marks such as the Devanagari nukta are common in NFC text, so their context matters."""
    unstable, bases, marks = set(_ACCENTS | _HANGUL_VOWELS_AND_FINALS), set(), set()
    for character in "".join(WORD_REGEX.findall(list_characters())):
        if not unicodedata.is_normalized("NFC", character):
            unstable.add(character)
    for composite, base, second in _list_compositions():
        if WORD_REGEX.match(second):
            unstable.add(second)
        elif WORD_REGEX.match(composite) and second not in unstable:
            bases.add(base)
            marks.add(second)
    return NormalizationHazards(*map(find_ranges, (unstable, bases, marks)))
