"""For a case or Unicode normalization variant, an export agrees with `predict` or fails."""

import random
from contextlib import suppress
from unicodedata import normalize

import pandas as pd
import pytest

from lvcnet.parsing.categories import CategoryColumn
from tests.export.conftest import (
    CRunner,
    InvalidInputError,
    assert_matches_python,
    build_classifier,
)

CATEGORIES = [
    *("Москва", "Йошкар-Ола", "Οδός Αθηνάς", "Großstraße", "Strasse", "Việt Nam", "İzmir"),
    *("office", "50 µg per m²", "서울", "ガラス", "你好\uff0c世界", "Straße № 5", "4101", "1.5"),
]
WORDS = ["москва", "мегафон", "οδος", "ς", "straße", "élève", "izmir", "µg", "서울", "ガラス", "नई"]
# Each replacement is equivalent under NFKC and case folding, except for the Arabic-Indic digit.
REPLACEMENTS = [
    *(("ss", "ß"), ("ß", "ss"), ("ß", "\u1e9e"), ("ffi", "\ufb03"), ("st", "\ufb06")),
    *(("e", "\U0001d41e"), ("o", "º"), ("²", "2"), ("µ", "\u03bc"), ("ガ", "\uff76\uff9e")),
    *(("ệ", "ê\u0323"), ("№", "No"), ("1", "\uff11"), ("4", "\u0664"), ("\uff0c", ",")),
    *((" ", "\u3000"), ("n", "\uff4e")),
]


def mix_case(text, rng):
    return "".join(rng.choice([str.upper, str.lower])(character) for character in text)


def mutate_text(text, rng):
    for old, new in rng.sample(REPLACEMENTS, 6):
        text = text.replace(old, new, 1)
    forms = rng.choices(["NFC", "NFD", "NFKC", "NFKD"], [6, 2, 1, 1], k=len(text))
    text = "".join(map(normalize, forms, text))
    return rng.choice([str, lambda cell: mix_case(cell, rng)])(text) + rng.choice(["", "", "."])


def assert_matches_or_fails(runner, classifier, cells):
    for cell in cells:
        with suppress(InvalidInputError):
            assert_matches_python(runner, classifier, pd.DataFrame({"x": [cell]}))


def test_category_variants_match_or_fail(export_model):
    classifier = build_classifier(CategoryColumn("x", ["unknown"], CATEGORIES))
    runner, rng = export_model(classifier), random.Random(0)
    matched = ["мОСКВА", "йОШКАР-оЛА", "οΔΌΣ αθΗΝΆσ", "vIỆT nAM", "GROSSSTRASSE"]
    predictions = assert_matches_python(runner, classifier, pd.DataFrame({"x": matched}))
    expected = classifier.predict_proba(pd.DataFrame({"x": ["Москва"]}))
    assert predictions.probabilities[0] == pytest.approx(expected[0])
    unseen = ["Казань", "Gießen", "Viet Nam", "Straße № 7", "世界\uff0c你好", "好\uff01", "부산"]
    assert_matches_python(runner, classifier, pd.DataFrame({"x": unseen}))
    cells = {mutate_text(text, rng) for text in [*CATEGORIES, "unknown"] for _ in range(12)}
    assert_matches_or_fails(runner, classifier, sorted(cells))


def test_word_variants_match_or_fail(export_model):
    scores = {word: [0.1 + index / 7] for index, word in enumerate(WORDS)}
    classifier = build_classifier(CategoryColumn("x", [], ["other"], True, scores))
    runner, rng = export_model(classifier), random.Random(0)
    matched = [f"{mix_case(word, rng)} — zero…" for word in WORDS if word != "ς" for _ in range(4)]
    matched += ["мОСКВА", "МегаФон", "οδοσ", "ΟΔΟΣ.", "Δ.Σ.", "İZMİR", "\u03bcg", "ज\u093c नई"]
    if isinstance(runner, CRunner):
        matched += ["ΟΔΟΣ.Δ", "Σ"]
    assert_matches_python(runner, classifier, pd.DataFrame({"x": matched}))
    cells = {mutate_text(word, rng) for word in WORDS if word != "ς" for _ in range(8)}
    assert_matches_or_fails(runner, classifier, sorted(cells))
    for cell in normalize("NFD", "서울"), normalize("NFD", "ガラス"), "न\u093cई", "5 \u212b":
        with pytest.raises(InvalidInputError):
            runner(pd.DataFrame({"x": [cell]}))
