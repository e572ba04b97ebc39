"""End-to-end tests, from file to predictions, of inputs that could be misparsed silently."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lvcnet import load
from tests.cli.conftest import read_metrics
from tests.datasets.clean_table import (
    CLEAN_TABLE,
    HEADER,
    IS_BIG,
    LABELS,
    LINES,
    ROW_COUNT,
    SIZES,
)


def write_csv(x, path, y=LABELS, **csv_options):
    CLEAN_TABLE.assign(x=x, y=y).to_csv(path, index=False, **csv_options)


@pytest.fixture
def commands(cli):
    class Commands:
        def run_train(self, *options, path="train.csv"):
            model_options = "model=knn_lvc", "model.steps=60", "model.teacher=none"
            run_options = "data=file", f"data.path={path}", "hydra.run.dir=run", "report=false"
            return cli("train", *model_options, *run_options, *options)

        def run_predict(self, *options, path="new.csv"):
            return cli("predict", "model_path=run/model.safetensors", f"input={path}", *options)

    return Commands()


DATES = pd.Series(
    [pd.Timestamp(2024, 1 + 6 * is_big + i % 5, 1 + i % 28) for i, is_big in enumerate(IS_BIG)]
)
AMBIGUOUS_DATES = pd.Series([day.replace(day=1 + day.day % 12) for day in DATES])
THOUSANDS = [f"{1000 * size:,.0f}" for size in SIZES]


@pytest.mark.parametrize("is_option_set", [False, True])
@pytest.mark.parametrize(
    ("training_cells", "inference_cells", "invalid_cell", "option"),
    [
        (THOUSANDS, THOUSANDS, "12,5", "data.decimal=."),
        (
            DATES.dt.strftime("%d/%m/%Y"),
            AMBIGUOUS_DATES.dt.strftime("%d/%m/%Y"),
            "03/13/2024",
            "data.dayfirst=true",
        ),
    ],
    ids=["thousands", "dayfirst"],
)
def test_one_inconsistent_cell_raises_and_preserves_output(
    commands, training_cells, inference_cells, invalid_cell, option, is_option_set
):
    write_csv(training_cells, "train.csv")
    commands.run_train(*[option] * is_option_set)
    write_csv(list(inference_cells), "new.csv")
    assert "accuracy: 100.00%" in commands.run_predict()
    original_output = Path("predictions.csv").read_bytes()
    write_csv([*inference_cells[:-1], invalid_cell], "new.csv")
    with pytest.raises(SystemExit, match=f"column 'x': row 80 has '{invalid_cell}'"):
        commands.run_predict()
    assert Path("predictions.csv").read_bytes() == original_output


TOWNS = np.where(IS_BIG, "Orl\u00e9ans", "C\u00f3rdoba")
POSTAL_CODES = np.where(IS_BIG, "04101", "02134")
EUROPEAN_FORMAT = {"sep": ";", "decimal": ","}


@pytest.mark.parametrize(
    ("training_cells", "training_format", "options", "inference_cells", "inference_format"),
    [
        (TOWNS, {"encoding": "cp1252"}, ["data.encoding=cp1252"], TOWNS, {}),
        (SIZES, {"sep": "\t"}, ["data.separator=\\t"], SIZES, {}),
        (POSTAL_CODES, {}, ["data.categorical=[x]"], POSTAL_CODES.astype(int), {}),
        (np.where(IS_BIG, "Yes", "No"), {}, [], np.where(IS_BIG, "TRUE", "FALSE"), {}),
        (np.where(IS_BIG, "y", "n"), {}, [], IS_BIG.astype(int), {}),
        (IS_BIG.astype(int), {}, [], np.where(IS_BIG, "yes", "no"), {}),
        (SIZES, {}, [], SIZES, EUROPEAN_FORMAT),
        (SIZES, EUROPEAN_FORMAT, [], SIZES, {}),
        (THOUSANDS, {}, [], [cell.replace(",", ".") for cell in THOUSANDS], EUROPEAN_FORMAT),
        (DATES.dt.strftime("%d/%m/%Y"), {}, [], DATES.dt.strftime("%m/%d/%y"), {}),
        (SIZES, {}, [], SIZES, {"y": np.char.add(LABELS, ".")}),
    ],
)
def test_predict_accepts_file_in_another_format(
    commands, training_cells, training_format, options, inference_cells, inference_format
):
    write_csv(training_cells, "train.csv", **training_format)
    commands.run_train(*options)
    write_csv(inference_cells, "new.csv", **inference_format)
    assert "accuracy: 100.00%" in commands.run_predict()


def test_predict_requires_decimal_option_for_ambiguous_numbers(commands):
    write_csv(SIZES, "train.csv")
    commands.run_train()
    CLEAN_TABLE.assign(noise=5).to_csv(
        "new.csv", index=False, float_format="%.3f", **EUROPEAN_FORMAT
    )
    with pytest.raises(SystemExit, match="decimals or thousands: set decimal"):
        commands.run_predict()
    assert "accuracy: 100.00%" in commands.run_predict("decimal=,")


def test_ambiguous_date_column_uses_evidence_from_another_column(commands):
    table = pd.DataFrame({"month": DATES.dt.to_period("M").dt.start_time, "day": DATES[::-1].array})
    table.assign(y=LABELS).to_csv("train.csv", index=False, date_format="%d/%m/%Y")
    commands.run_train()
    commands.run_predict("output=clean.csv", path="train.csv")
    table.to_csv("new.csv", index=False, date_format="%m/%d/%Y")
    commands.run_predict()
    assert Path("predictions.csv").read_text() == Path("clean.csv").read_text()


def test_predict_reports_unknown_labels_and_unseen_categories(commands):
    write_csv(TOWNS, "train.csv")
    commands.run_train()
    write_csv(TOWNS, "new.csv", y=np.where(IS_BIG, "large", "small"))
    stdout = commands.run_predict()
    assert "40 labels unseen in training" in stdout
    assert "'large', where the classes are 'big', 'small'" in stdout
    write_csv(np.where(IS_BIG, "FR", "ES"), "new.csv")
    with pytest.raises(SystemExit, match="column 'x'.*row 1 has 'ES'.*'C.rdoba'"):
        commands.run_predict()


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [(["no", "yes", "No", "Yes", "NO", "YES"], ["no", "yes"]), (["0", "1", "0.0", "1.0"], [0, 1])],
)
@pytest.mark.parametrize("exact", [False, True])
def test_train_reports_merged_labels(commands, spellings, classes, exact):
    write_csv(SIZES, "train.csv", y=np.resize(spellings, ROW_COUNT))
    stdout = commands.run_train(f"data.exact_labels={exact}")
    assert read_metrics("run")["classes"] == (sorted(spellings) if exact else classes)
    assert (f"as {spellings[1]!r}" in stdout) != exact
    assert load("run/model.safetensors").exact_labels == exact


def test_newline_in_label_is_escaped_in_output(cli):
    labels = np.where(IS_BIG, "big\nforged if h1 > 0", "small")
    write_csv(np.where(IS_BIG, "a\nforged", "b"), "t.csv", y=labels)
    model_options = "model=plc", "model.steps=40", "model.teacher=none"
    run_options = "data=file", "data.path=t.csv", "hydra.run.dir=run", "report=false"
    stdout = cli("train", *model_options, *run_options)
    lines = (stdout + Path("run/rules.txt").read_text()).splitlines()
    assert not any(line.startswith("forged") for line in lines)
    assert any(line.startswith("big\\nforged if h1 > 0 if") for line in lines)


def test_predict_reports_every_skipped_row(commands):
    write_csv(SIZES, "train.csv")
    commands.run_train()
    rows = [
        *LINES[:3],
        ",,\n",
        "\n",
        "  \n",
        "# note\n",
        *LINES[3:6],
        HEADER,
        LINES[6],
        "Total,9\n",
    ]
    Path("new.csv").write_text("A title\n" + HEADER + "".join(rows).replace("Total,9", "Total,9,"))
    stdout = commands.run_predict("output=OUT.TSV.GZ")
    for note in (
        "1 row above the header",
        "4 empty rows: 4, 5, 6, 7",
        "header row: 11",
        "totals row: 13",
    ):
        assert note in stdout
    predictions = pd.read_csv("OUT.TSV.GZ", sep="\t", compression="gzip")
    assert predictions["prediction"].tolist() == LABELS[:7].tolist()
    # Parquet has no empty lines, so a row of nulls is a data row.
    CLEAN_TABLE.reindex([0, -1, 1]).to_parquet("new.parquet")
    assert "rows: 3 " in commands.run_predict(path="new.parquet")


def test_predict_keeps_first_row_of_headerless_file(commands):
    categories = pd.DataFrame(
        {"a": TOWNS, "b": np.resize(list("pqr"), ROW_COUNT), "c": np.resize(list("st"), ROW_COUNT)}
    )
    categories.assign(y=LABELS).to_csv("train.csv", header=False, index=False)
    commands.run_train()
    for first_row in "new,newer,newest\n", "new,,\n":
        Path("new.csv").write_text(first_row + categories.to_csv(header=False, index=False))
        assert f"rows: {ROW_COUNT + 1} " in commands.run_predict()


BODY = "".join(LINES)


@pytest.mark.parametrize("first_row", ["ND,ND", "-,-", "ND,"])
def test_first_row_of_missing_values_is_a_data_row(commands, first_row):
    Path("train.csv").write_text(f"{HEADER}{first_row},rare\n{BODY}")
    assert "rows: 81" in commands.run_train("data.missing=[ND]")
    Path("new.csv").write_text(f"x,noise\n{first_row}\n0.2,3\n1.8,4\n")
    assert "rows: 3 " in commands.run_predict()
    with pytest.raises(SystemExit, match="reserved for the files of a run"):
        commands.run_predict("output=run/metrics.json")


def test_parquet_with_binary_nested_and_contact_columns(commands):
    addresses = pd.Categorical([f"user{index % 7}@example.org" for index in range(ROW_COUNT)])
    unused_columns = {
        "tags": [["a"] * (index % 3) for index in range(ROW_COUNT)],
        "record": [{"key": index} for index in range(ROW_COUNT)],
        "sender": addresses,
    }
    table = pd.DataFrame({"x": np.char.encode(TOWNS).tolist(), **unused_columns})
    table.assign(y=np.char.encode(LABELS).tolist()).to_parquet("train.parquet")
    stdout = commands.run_train(path="train.parquet")
    for note in "tags: lists or dicts", "record: lists or dicts", "sender: email addresses":
        assert f"dropped {note}" in stdout
    assert b"example.org" not in Path("run/model.safetensors").read_bytes()
    write_csv(TOWNS, "new.csv")
    for path in "new.csv", "train.parquet":
        stdout = commands.run_predict(path=path)
        assert "(80 accepted)" in stdout and "accuracy: 100.00%" in stdout
    assert pd.read_csv("predictions.csv")["sender"].tolist() == addresses.tolist()
