"""The Unicode tables of the generated C code, restricted to the characters that a model needs."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple, Self

import numpy as np

from lvcnet.export import characters
from lvcnet.export.characters import CAPITAL_SIGMA, FINAL_SIGMA, Ranges, find_ranges
from lvcnet.export.model_spec import TextInput
from lvcnet.parsing.tokenization import WORD_REGEX


def _to_bounds(ranges: Ranges) -> np.ndarray:
    """Return the start and stop code point of each range, as one flat array."""
    return np.array([(ord(first), ord(last) + 1) for first, last in ranges], int).ravel()


class CharacterMap(NamedTuple):
    """The replacements of non-ASCII characters. Within a range, the last byte increments."""

    bounds: np.ndarray
    data: np.ndarray  # the concatenated UTF-8 replacements of the first character of each range
    offsets: np.ndarray

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, str]) -> Self:
        replacements = {
            character: text.encode()
            for character, text in sorted(mapping.items())
            if text != character and not character.isascii()
        }
        indices = {character: index for index, character in enumerate(replacements)}

        def get_range_key(character: str) -> tuple[int, bytes, list[int]]:
            code_point, data = ord(character), replacements[character]
            return code_point - indices[character], data[:-1], [code_point - b for b in data[-1:]]

        runs = [list(run) for _, run in groupby(replacements, get_range_key)]
        entries = [replacements[run[0]] for run in runs]
        return cls(
            bounds=_to_bounds([(run[0], run[-1]) for run in runs]),
            data=np.frombuffer(b"".join(entries), np.uint8),
            offsets=np.array([0, *accumulate(map(len, entries))]),
        )


class CharacterTables(NamedTuple):
    """The maps and character sets that all text inputs share, by their C name."""

    maps: dict[str, CharacterMap]
    sets: dict[str, np.ndarray]

    @classmethod
    def from_inputs(cls, columns: Sequence[TextInput]) -> Self:
        keys = [key for column in columns for key in column.lookup.key_codes]
        alphabet = characters.VariantAlphabet.from_keys(keys)
        maps = {"case_map": characters.build_case_map(keys), "skeleton_map": alphabet.skeletons}
        sets = {"irregular": alphabet.find_irregular_ranges()}
        if words := [word for column in columns for word in column.word_scores]:
            maps["lowercase_map"] = characters.build_lowercase_map(words)
            sets["word"] = find_ranges("".join(WORD_REGEX.findall(characters.list_characters())))
            sets |= characters.find_normalization_hazards()._asdict()
            if CAPITAL_SIGMA in maps["lowercase_map"]:
                sets |= _find_sigma_context_sets()
        return cls(
            {name: CharacterMap.from_mapping(mapping) for name, mapping in maps.items()},
            {name: _to_bounds(ranges) for name, ranges in sets.items()},
        )


def _find_sigma_context_sets() -> dict[str, Ranges]:
    """Return the characters that `str.lower` takes as cased, or skips, next to a capital sigma."""

    def is_final_before(text: str) -> bool:
        return f"a{CAPITAL_SIGMA}{text}".lower()[1] == FINAL_SIGMA

    non_final = [c for c in characters.list_characters() if not is_final_before(f"{c}a")]
    return {
        "cased": find_ranges(c for c in non_final if not is_final_before(c)),
        "case_ignorable": find_ranges(filter(is_final_before, non_final)),
    }
