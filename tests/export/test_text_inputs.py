"""An exported model parses a text cell as `predict` does, or reports an input error."""

from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest

from lvcnet import KNNLVCClassifier, load
from lvcnet.parsing.categories import CategoryColumn
from tests.export.conftest import InvalidInputError, assert_matches_python, build_classifier

CATEGORY_SETS = {
    "words": ["dark blue", "Red", "U.S.", "a+b (c)", "École", "naïve", "x" * 70, "none"],
    "codes": ["04101", "0", "-3", "1.50", "0.1", "2024-01-31", "A1"],
    "case_sensitive": ["a", "A", "Aa", "AA", "NA"],
    "booleans": ["no", "yes"],
    "high_cardinality": [f"v{index}" for index in range(1100)],
}
CASE_AND_PADDING_MUTATIONS = [
    str.upper,
    str.lower,
    str.title,
    " {} ".format,
    "\t\x85{}\x0b\u00a0\u2028".format,
]
MUTATIONS = [
    *CASE_AND_PADDING_MUTATIONS,
    "{}.".format,
    "{}.0".format,
    "0{}".format,
    "+{}".format,
    "{}x".format,
    lambda cell: cell.lstrip("0"),
    lambda cell: cell.replace(" ", "  "),
    lambda cell: normalize("NFD", cell),
]
EXTRA_CELLS = [
    *("", " ", "?", " ?", "nan", "N/A", "null", "unknown", "Unknown", "-999", "-999.0"),
    *("new", "-0.0", "0..", "True", "FALSE", "1", "0.0", "y"),
    *("+1,5", "1.5", "0.10000000149011612", "2024-01-31 00:00:00"),
]


@pytest.mark.parametrize("name", CATEGORY_SETS)
def test_export_matches_python_on_spelling_variants(export_model, name):
    categories = CATEGORY_SETS[name]
    classifier = build_classifier(CategoryColumn("x", ["unknown", "-999"], categories))
    runner, rng = export_model(classifier), np.random.default_rng(0)
    base_cells = categories[-8:] + EXTRA_CELLS
    valid_cells = [mutate(cell) for cell in base_cells for mutate in (str, " {} ".format)]
    if name != "case_sensitive":
        valid_cells += [
            mutate(cell) for cell in categories[-8:] for mutate in CASE_AND_PADDING_MUTATIONS
        ]
    assert_matches_python(runner, classifier, pd.DataFrame({"x": categories + valid_cells}))

    error_count = 0
    for cell in rng.choice(base_cells, 150):
        for mutate in rng.choice(MUTATIONS, 2):
            cell = mutate(str(cell))
        try:
            assert_matches_python(runner, classifier, pd.DataFrame({"x": [cell]}))
        except InvalidInputError:
            error_count += 1
    assert error_count < 15


def test_export_fails_on_ambiguous_category(export_model):
    runner = export_model(build_classifier(CategoryColumn("x", [], ["ab c", "AB C"])))
    with pytest.raises(InvalidInputError):
        runner(pd.DataFrame({"x": ["aB  c."]}))


def test_export_handles_padded_csv_with_missing_tokens(export_model, cli, tmp_path):
    rng = np.random.default_rng(0)
    jobs, ages = rng.choice(["clerk", "farm hand", "?", "refused"], 300), rng.integers(18, 70, 300)
    ages[::7] = -1
    lines = [f"{age}, {job}, {age > 40 or job == '?'}" for age, job in zip(ages, jobs, strict=True)]
    (tmp_path / "people.csv").write_text("\n".join(lines))
    data_options = "data=file", "data.path=people.csv", "data.missing=[-1,refused]"
    model_options = "model.teacher=none", "model.steps=50"
    cli("train", *data_options, *model_options, "report=false", "hydra.run.dir=run")
    classifier = load("run/model.safetensors")
    rows = pd.read_csv("people.csv", names=["0", "1", "2"])
    assert " ?" in set(rows["1"])
    assert_matches_python(export_model(classifier), classifier, rows)


def test_export_tokenizes_free_text(export_model):
    rng = np.random.default_rng(0)
    ranks = rng.choice(["chief", "junior", "élève", "İlk"], 400)
    jobs = rng.choice(["cook", "İzmir"], 400)
    titles = [f"{rank} {job} at {n}" for n, (rank, job) in enumerate(zip(ranks, jobs, strict=True))]
    rows = pd.DataFrame({"title": titles, "x": rng.normal(size=400)})
    classifier = KNNLVCClassifier(steps=20, teacher="none", random_state=0).fit(rows, ranks)
    assert "élève" in classifier.model_.encoder.columns[0].words
    rows.loc[:7, "title"] = [
        "ÉLÈVE/cook (chief)",
        "chief chief",
        "mischief\nsenior_",
        "“Élève”—junior",
        "",
        "NA",
        "élèveé",
        "chief" * 200,
    ]
    runner = export_model(classifier)
    assert_matches_python(runner, classifier, rows[:50])
    with pytest.raises(InvalidInputError):
        runner(rows.assign(title=normalize("NFD", "un élève")))
