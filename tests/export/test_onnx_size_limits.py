"""ONNX Runtime loads an export with any number and length of categories, tokens and words."""

import random

import pandas as pd
import pytest

from lvcnet.export.normalization import MAX_KEY_LENGTH
from lvcnet.parsing.categories import CategoryColumn
from tests.export.conftest import (
    InvalidInputError,
    OnnxRunner,
    assert_matches_python,
    build_classifier,
)

LETTERS = "".join(map(chr, range(0x430, 0x450)))  # the Cyrillic alphabet


def make_text(rng, word_count, word_length):
    return " ".join("".join(rng.choices(LETTERS, k=word_length)) for _ in range(word_count))


def test_many_long_categories(tmp_path):
    rng = random.Random(0)
    categories = [make_text(rng, 80, 6) for _ in range(300)]
    classifier = build_classifier(CategoryColumn("x", [], categories))
    cells = [*categories, *(f" {text.title()}." for text in categories[::30]), categories[0][:-1]]
    assert_matches_python(OnnxRunner(classifier, tmp_path), classifier, pd.DataFrame({"x": cells}))


def test_category_token_and_word_beyond_the_regex_size_limit(tmp_path):
    rng = random.Random(0)
    longest_matched = make_text(rng, MAX_KEY_LENGTH // 2, 1)
    category, token = make_text(rng, 30_000, 1), make_text(rng, 30_000, 1)
    word = make_text(rng, 1, 200_000)
    scores = {"cook": [1.0], word: [2.0]}
    classifier = build_classifier(
        CategoryColumn("x", [token], [longest_matched, category], True, scores)
    )
    runner = OnnxRunner(classifier, tmp_path)
    cells = [f" {longest_matched.upper()}.", category, category.upper(), token, "a cook"]
    assert_matches_python(runner, classifier, pd.DataFrame({"x": cells}))
    for cell in f" {category}", f"a {word}":
        with pytest.raises(InvalidInputError):
            runner(pd.DataFrame({"x": [cell]}))
