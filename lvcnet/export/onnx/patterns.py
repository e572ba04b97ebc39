"""Regular expressions for categories and words, in RE2 syntax and within RE2's size limit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from lvcnet.export import characters
from lvcnet.export.normalization import (
    MAX_KEY_LENGTH,
    NUMBER_PATTERN,
    allows_trailing_period,
    compute_skeleton_keys,
)

# RE2 lacks the memory to build the DFA of a larger expression, or to compile a much larger one.
_MAX_REGEX_BYTES = 10_000
_MAX_SKELETON_LENGTH = 64  # only this prefix is compared
_WHITESPACE = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
_NON_WORD_CHARACTER = r"[^\pL\pN_]"
_ANY_TEXT = "(?s:.*)"


class Pattern(NamedTuple):
    """The regular expression `template % body`.

    Bodies with the same template are joined into one alternation, which RE2 compiles compactly.
    """

    body: str
    template: str = "(?:%s)"


def join_patterns(patterns: Iterable[Pattern]) -> Iterator[str]:
    """Yield regular expressions that together match `patterns`, with any surrounding whitespace."""
    batches, byte_count = list[defaultdict[str, list[str]]](), 0
    for body, template in sorted(patterns):
        size = len(body.encode()) + 1
        if not batches or byte_count + size > _MAX_REGEX_BYTES:
            batches.append(defaultdict(list))
            byte_count = 0
        batches[-1][template].append(body)
        byte_count += size
    for batch in batches:
        alternation = "|".join(template % "|".join(bodies) for template, bodies in batch.items())
        yield f"{_WHITESPACE}*(?:{alternation}){_WHITESPACE}*"


def escape_literal(text: str) -> str:
    return re.sub(r"\W", lambda match: f"\\x{{{ord(match[0]):x}}}", text)


def _format_class(ranges: characters.Ranges) -> str:
    parts = ("-".join(map(escape_literal, dict.fromkeys(bounds))) for bounds in ranges)
    return f"[{''.join(parts)}]"


def build_key_pattern(key: str) -> Pattern:
    """Return a pattern for the cells whose lookup key is `key`, or starts like a longer one."""
    key, suffix = key[:MAX_KEY_LENGTH], _ANY_TEXT * (len(key) > MAX_KEY_LENGTH)
    if match := NUMBER_PATTERN.fullmatch(key):
        sign, integer_part, fractional_part = match.groups("")
        if fractional_part:
            body, trailing_zeros = rf"{integer_part}\.{fractional_part}", "0*"
        else:
            body, trailing_zeros = integer_part, r"(?:\.0+)?"
        return Pattern(body + suffix, rf"{sign or '[+]?'}0*(?:%s){trailing_zeros}\.?")
    body = f"{_WHITESPACE}+".join(map(escape_literal, key.split(" "))) + suffix
    return Pattern(body, r"(?i:%s)\.?" if allows_trailing_period(key) else "(?i:%s)")


def build_irregular_text_regexes(alphabet: characters.VariantAlphabet) -> list[str]:
    """Return expressions that all match a text of `alphabet` that has an irregular character."""
    return [
        f"{_format_class(characters.find_ranges(alphabet.skeletons))}*",
        _ANY_TEXT + _format_class(alphabet.find_irregular_ranges()) + _ANY_TEXT,
    ]


def build_skeleton_patterns(
    keys: Iterable[str], alphabet: characters.VariantAlphabet
) -> list[Pattern]:
    """Return patterns that match at least each text of `alphabet` with the skeleton of a key."""
    characters_by_skeleton = defaultdict[str, list[str]](list)
    for character, skeleton in alphabet.skeletons.items():
        characters_by_skeleton[skeleton].append(character)
    lengths = sorted({len(skeleton) for skeleton in characters_by_skeleton if skeleton})
    # To keep a class short, each of its ranges may span other irregular characters.
    runs = groupby(alphabet.skeletons, lambda c: characters.is_irregular(c) or c)
    run_indices = {c: index for index, (_, run) in enumerate(runs) for c in run}

    @cache
    def format_variants(*skeletons: str) -> str:
        members = sorted(c for skeleton in skeletons for c in characters_by_skeleton[skeleton])
        groups = [list(group) for _, group in groupby(members, run_indices.get)]
        return _format_class([(group[0], group[-1]) for group in groups])

    marks = f"{format_variants('')}*" if "" in characters_by_skeleton else ""

    def build_body(key: str) -> str:
        text, parts, covered_stop = f"{key}.", [marks], 0
        for index in range(min(len(text), _MAX_SKELETON_LENGTH)):
            substrings = dict.fromkeys(text[index : index + length] for length in lengths)
            skeletons = [
                substring for substring in substrings if substring in characters_by_skeleton
            ]
            # One character, such as a ligature, may have matched this position with earlier ones.
            is_optional = index < covered_stop or index == len(key)
            quantifier = ("+", "*") if text[index] == " " else ("", "?")
            parts += format_variants(*skeletons), quantifier[is_optional], marks
            covered_stop = max(covered_stop, index + len(skeletons[-1]))
        return "".join(parts) + _ANY_TEXT * (len(text) > _MAX_SKELETON_LENGTH)

    numeric_skeletons = [s for s in characters_by_skeleton if not s.strip("0123456789+-.")]
    numeric_class = _format_class(
        characters.find_ranges(c for s in numeric_skeletons for c in characters_by_skeleton[s])
    )
    bodies = {
        f"{numeric_class}+" if NUMBER_PATTERN.fullmatch(key) else build_body(key)
        for key in compute_skeleton_keys(keys)
    }
    return list(map(Pattern, bodies))


def build_unnormalized_text_regex() -> str:
    """Return an expression that matches a text whose words NFC could change."""
    unstable, bases, marks = map(_format_class, characters.find_normalization_hazards())
    return rf"{_ANY_TEXT}(?:{unstable}|{bases}\pM*{marks}){_ANY_TEXT}"


def build_word_regexes(words: Sequence[str]) -> list[str]:
    """Return for each word an expression for the texts that have it, or a prefix of a long one."""
    variants = defaultdict[str, str](str)
    for character, lowercase in characters.build_lowercase_map(words).items():
        variants[lowercase] += character
    variants[characters.FINAL_SIGMA] = characters.CAPITAL_SIGMA
    regexes = []
    for word in words:
        body = "".join(f"[{c}{variants[c]}]" for c in word[:MAX_KEY_LENGTH])
        suffix = ".*" if len(word) > MAX_KEY_LENGTH else f"({_NON_WORD_CHARACTER}.*)?"
        regexes.append(f"(?s)(.*{_NON_WORD_CHARACTER})?{body}{suffix}")
    return regexes
