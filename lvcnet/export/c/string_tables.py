"""The constant tables with which the generated C code parses text inputs."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from lvcnet.export.model_spec import TextInput
from lvcnet.export.normalization import MISSING_CODE, compute_skeleton_keys

AMBIGUOUS_CODE = MISSING_CODE - 1


class StringTable(NamedTuple):
    """A map from strings to integers, sorted bytewise for binary search.

    It stores offsets, because pointers need load-time relocation and so could not stay in
    read-only memory.
    """

    data: np.ndarray  # the concatenated UTF-8 bytes of the strings
    offsets: np.ndarray
    values: np.ndarray
    max_length: int  # in bytes

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, int]) -> Self:
        entries = sorted((text.encode(), value) for text, value in mapping.items())
        lengths = [len(text) for text, _ in entries]
        return cls(
            data=np.frombuffer(b"".join(text for text, _ in entries), np.uint8),
            offsets=np.array([0, *accumulate(lengths)]),
            values=np.array([value for _, value in entries], int),
            max_length=max(lengths, default=0),
        )


class ColumnTables(NamedTuple):
    """The tables of one text input."""

    exact_codes: StringTable
    key_codes: StringTable
    skeleton_keys: StringTable  # a set: those that are not in `key_codes`
    word_indices: StringTable  # maps a word to its row of `word_scores`
    word_scores: np.ndarray

    @classmethod
    def from_input(cls, column: TextInput) -> Self:
        key_codes = {
            key: AMBIGUOUS_CODE if code is None else code
            for key, code in column.lookup.key_codes.items()
        }
        skeleton_keys = compute_skeleton_keys(key_codes) - key_codes.keys()
        word_indices = {word: index for index, word in enumerate(column.word_scores)}
        return cls(
            exact_codes=StringTable.from_mapping(column.lookup.exact_codes),
            key_codes=StringTable.from_mapping(key_codes),
            skeleton_keys=StringTable.from_mapping(dict.fromkeys(skeleton_keys, 0)),
            word_indices=StringTable.from_mapping(word_indices),
            word_scores=np.array(list(column.word_scores.values()), np.float32),
        )
