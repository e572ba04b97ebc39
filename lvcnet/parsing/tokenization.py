"""Bag-of-words tokenization of short free text, such as a job title."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from lvcnet.parsing.redaction import remove_contact_details

# A word that occurs in fewer rows carries little information, and may be a person's name.
_MIN_WORD_ROWS = 5
_MAX_VOCABULARY_SIZE = 2000
_SAMPLE_SIZE = 5000
WORD_REGEX = re.compile(r"\w+")
DOTTED_I = "\u0130"  # `str.lower` expands it to two characters, which would split its word


def tokenize_text(text: str) -> list[str]:
    """Return the distinct lowercase words of `text`, in order of first occurrence."""
    return list(dict.fromkeys(WORD_REGEX.findall(text.replace(DOTTED_I, "i").lower())))


def build_vocabulary(texts: Sequence[str], row_counts: np.ndarray) -> list[str]:
    """Return the words that occur in several of the distinct `texts`, most frequent first.

    `row_counts` is the number of rows that have each text. Occurrences within an email address or a
    phone number are not counted.
    """
    row_frequencies, text_frequencies = Counter[str](), Counter[str]()
    for text, row_count in zip(texts, row_counts.tolist(), strict=True):
        for word in tokenize_text(remove_contact_details(text)) if row_count else ():
            row_frequencies[word] += row_count
            text_frequencies[word] += 1
    # A word in nearly every row, such as "customer" in "customer 17", is not discriminative.
    max_frequency = 0.95 * row_counts.sum()
    vocabulary = [
        word
        for word, frequency in row_frequencies.most_common()
        if _MIN_WORD_ROWS <= frequency <= max_frequency
        and text_frequencies[word] > 1
        and not word.isdecimal()
    ]
    return vocabulary[:_MAX_VOCABULARY_SIZE]


def build_word_matrix(
    texts: Sequence[str], vocabulary: Sequence[str] | dict[str, int]
) -> sparse.csr_array:
    """Return the binary document-term matrix, of shape (texts, vocabulary)."""
    if not isinstance(vocabulary, dict):
        vocabulary = {word: index for index, word in enumerate(vocabulary)}
    rows = [
        [vocabulary[word] for word in tokenize_text(text) if word in vocabulary] for text in texts
    ]
    row_offsets = np.cumsum([0, *map(len, rows)])
    column_indices = np.fromiter((index for row in rows for index in row), np.int32)
    data = np.ones(len(column_indices), np.float32)
    return sparse.csr_array((data, column_indices, row_offsets), (len(texts), len(vocabulary)))


def is_free_text(texts: Sequence[str]) -> bool:
    """Return whether 25% of the distinct `texts` have several words, and 25% a recurring word."""
    sample = texts[:: len(texts) // _SAMPLE_SIZE + 1]
    phrases = [text for text in sample if len(text.split()) > 1]
    if 4 * len(phrases) < len(sample):
        return False
    vocabulary = set(build_vocabulary(sample, np.ones(len(sample), int)))
    covered_count = sum(not vocabulary.isdisjoint(tokenize_text(text)) for text in sample)
    return 4 * covered_count >= len(sample)
