"""Formula escaping in the predictions file, and the files that `output` may replace."""

import csv
import gzip
import random
from pathlib import Path

import pandas as pd
import pytest
from openpyxl.formula import Tokenizer

from lvcnet import InputError
from lvcnet.cli.predictions import validate_replaceable_output
from lvcnet.io.writing import escape_formula, write_table
from tests.conftest import FORMAT_2

INERT_CELLS = [
    *("+", "-", "++", "--", "+/-", "=", "@", "+44 20 7946 0001", "+1 (555) 010-0001", "-5%"),
    *("-1,234.50", "-$5", "-1e-3", " -1", "a=b", "\tname", "'=1"),
]
FORMULA_CELLS = [
    *("=1+1", "=A1", "+A1", "-A1", "@SUM(A1)", "-2+3+cmd|' /C calc'!A0", "+1+SUM(1)", "-name"),
    *("+1:1", "-$1:$3", "+_1", "+\u540d", '+"a"&1', "+[1]", "+e1", "-1+E3", "+1\n+A1", "-\\1"),
    *(" =A1", "\t=A1", "\r-A1", "\n@A1", "\x00=A1", "\uff1dA1"),
]
SUFFIXES = [".csv", ".tsv", ".csv.gz", ".tsv.zst", ".parquet"]
PREDICT_OPTIONS = f"model_path={FORMAT_2}/slp_lvc.safetensors", f"input={FORMAT_2}/rows.csv"


def test_only_possible_formulas_are_escaped_in_cells_and_header(tmp_path):
    cells = INERT_CELLS + FORMULA_CELLS
    write_table(pd.DataFrame([cells], columns=cells), tmp_path / "out.csv")
    expected = INERT_CELLS + [f"'{cell}" for cell in FORMULA_CELLS]
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [expected, expected]


def test_unescaped_cell_has_no_function_or_reference_token():
    rng, unescaped_count = random.Random(0), 0
    parts = ["1", "20", "+", "-", " ", "*", "/", "A1", "e", "1:2", "SUM(1)", "(3)", "_x", "B!C2"]
    for _ in range(3000):
        cell = rng.choice("=+-@") + "".join(rng.choices(parts, k=rng.randint(1, 3)))
        if escape_formula(cell) == cell:
            unescaped_count += 1
            for token in Tokenizer(f"={cell.lstrip('=@')}").items:
                assert token.subtype != "RANGE" and not token.value[0].isalpha(), cell
    assert unescaped_count > 300


def test_predictions_join_on_signed_classes_and_phone_numbers(cli):
    phones = [f"+44 20 7946 {index:04}" for index in range(60)]
    table = pd.DataFrame({"phone": phones, "x": [-1.5, 1.5, -1, 1] * 15, "y": ["-", "+"] * 30})
    table.to_csv("table.csv", index=False)
    options = "data=file", "data.path=table.csv", "data.drop=[phone]", "data.group=none"
    cli("train", "model=knn_lvc_paper", "report=false", *options, "hydra.run.dir=run")
    cli("predict", "model_path=run/model.safetensors", "input=table.csv", "keep=[phone]")
    joined = table.merge(pd.read_csv("predictions.csv"), on="phone")
    assert joined["prediction"].tolist() == table["y"].tolist()


def test_predict_replaces_only_predictions_file(cli):
    Path("train.csv").write_text("x,y\n1,a\n")
    with pytest.raises(SystemExit, match="train.csv exists and is not a predictions file"):
        cli("predict", *PREDICT_OPTIONS, "output=train.csv")
    assert Path("train.csv").read_text() == "x,y\n1,a\n"

    Path("predictions.csv").touch()
    cli("predict", *PREDICT_OPTIONS)
    predictions = pd.read_csv("predictions.csv")
    for suffix in SUFFIXES:
        path, link = Path(f"table{suffix}"), Path(f"link{suffix}")
        link.symlink_to(path)
        write_table(predictions, path)
        validate_replaceable_output(link)
        write_table(predictions.drop(columns="accepted"), path)
        for output in path, link:
            with pytest.raises(InputError, match="not a predictions file"):
                validate_replaceable_output(output)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".xlsx", ""])
@pytest.mark.parametrize(
    "content",
    [b"\xff\xfe\x00a", b'"' + b"a" * 200_000, gzip.compress(b"a")],
    ids=["binary", "long_field", "gzip"],
)
def test_unreadable_file_is_not_replaceable(tmp_path, suffix, content):
    (path := tmp_path / f"file{suffix}").write_bytes(content)
    with pytest.raises(InputError, match="not a predictions file"):
        validate_replaceable_output(path)


def test_predictions_file_with_line_break_in_label_is_replaceable(tmp_path):
    header = '"prediction","confidence","accepted","probability_a\nb","probability_c","row"\n'
    (tmp_path / "out.csv").write_text(header)
    validate_replaceable_output(tmp_path / "out.csv")
