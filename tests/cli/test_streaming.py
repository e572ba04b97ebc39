"""Chunked input and multi-file Parquet input produce the same results as a single table."""

import os
import signal
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError, SLPLVCClassifier
from lvcnet.cli import predict
from lvcnet.datasets import sources
from lvcnet.io import delimited
from lvcnet.io.reading import read_table
from lvcnet.io.table import FileOptions, TableHints
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.dates import DateColumn
from lvcnet.parsing.table import parse_table
from tests.conftest import make_mixed_table

MODEL_OPTION = "model_path=model.safetensors"
CSV_BLOCK_BYTES = 300


@cache
def fit_classifier():
    frame, y = make_mixed_table()
    frame["since"] = frame["since"].dt.strftime("%m/%d/%Y")
    classifier = SLPLVCClassifier(steps=50, teacher="none", random_state=0)
    return classifier.fit(frame, pd.Series(y, name="y"))


@pytest.fixture
def table(cli):
    """Save a model in the working directory, and return a table to predict."""
    fit_classifier().save("model.safetensors")
    frame, y = make_mixed_table(300, seed=1)
    return frame.assign(y=y, code=[f"{i:04}" for i in range(300)])


@pytest.fixture
def predict_in_chunks(cli, monkeypatch):
    """Return a function that predicts in chunks of about `chunk_rows` rows.

    The function returns (stdout, the number of chunks that were parsed).
    """
    parse_chunk, body_class = predict.ChunkReader.parse_chunk, delimited._Body

    def make_small_block_body(*args):
        return body_class(*args[:-1], CSV_BLOCK_BYTES)

    def run_predict(chunk_rows, *arguments):
        chunk_count = 0

        def count_and_parse_chunk(self, frame):
            nonlocal chunk_count
            chunk_count += 1
            return parse_chunk(self, frame)

        with monkeypatch.context() as patch:
            patch.setattr(predict.ChunkReader, "parse_chunk", count_and_parse_chunk)
            patch.setattr("lvcnet.io.table.CHUNK_CELLS", 7 * chunk_rows)
            patch.setattr(delimited, "_Body", make_small_block_body)
            stdout = cli("predict", MODEL_OPTION, *arguments)
        return stdout, chunk_count

    return run_predict


def assert_chunking_invariant(cli, predict_in_chunks, chunk_rows, *arguments, output="out.csv"):
    """Compare a chunked run with an unchunked one, and return (predictions, chunked stdout)."""
    expected_lines = cli("predict", MODEL_OPTION, f"output={output}", *arguments).splitlines()
    read_output = pd.read_csv if "csv" in output else pd.read_parquet
    expected = read_output(output)
    Path(output).unlink()
    stdout, chunk_count = predict_in_chunks(chunk_rows, f"output={output}", *arguments)
    assert chunk_count > 3
    assert sorted(stdout.splitlines()[-len(expected_lines) :]) == sorted(expected_lines)
    pd.testing.assert_frame_equal(read_output(output), expected, atol=2e-4)
    return expected, stdout


@pytest.mark.parametrize("separator", [",", ', "'])
@pytest.mark.parametrize("chunk_rows", [5, 40])
def test_chunked_csv_skips_non_data_rows(cli, predict_in_chunks, table, separator, chunk_rows):
    table.loc[200:, "y"], table["size"] = "other", table["size"] + 500
    header, *lines = table.to_csv(index=False).splitlines()
    if separator != ",":
        header, *lines = ('"' + '", "'.join(line.split(",")) + '"' for line in (header, *lines))
    non_data_blocks = [["", ",,,,,,"], ["# a note"], ["Next page,,,,,,", "", header]]
    for index in range(285, 0, -19):
        lines[index:index] = non_data_blocks[index % 3]
    Path("in.csv").write_text("\n".join(["A title", header, *lines, "Total,,,,12,,", "", ""]))
    arguments = "input=in.csv", "keep=[code]"
    predictions, stdout = assert_chunking_invariant(cli, predict_in_chunks, chunk_rows, *arguments)
    assert predictions["code"].tolist() == list(range(300))
    for fragment in "title rows", "totals", "labels unseen in training", "'size' has drifted":
        assert fragment in stdout


def test_date_order_in_later_chunk_triggers_reparse(cli, predict_in_chunks, table):
    table = table.iloc[table["since"].dt.day.argsort()]  # ambiguous dates first
    expected = fit_classifier().predict_proba(table)
    table.assign(since=table["since"].dt.strftime("%d/%m/%Y")).to_csv("in.csv", index=False)
    predictions, stdout = assert_chunking_invariant(cli, predict_in_chunks, 30, "input=in.csv")
    assert "restarting from the first row" in stdout
    np.testing.assert_allclose(predictions.filter(like="probability"), expected, atol=1e-5)


def test_unseen_category_check_spans_all_chunks(cli, predict_in_chunks, table):
    table.loc[:99, "color"] = "rot"
    table.to_csv("in.csv", index=False)
    assert_chunking_invariant(cli, predict_in_chunks, 30, "input=in.csv")
    table.assign(color="rot").to_csv("in.csv", index=False)
    with pytest.raises(SystemExit, match="300 of 300 cells are categories not seen in training"):
        predict_in_chunks(10, "input=in.csv")


@pytest.mark.parametrize(
    ("first_line", "last_line", "message"),
    [
        ("1,red,True,01/13/2020,1", "1,red,True,13/01/2020,1", "not consistent in its order"),
        ("1,red,True,,1", "big,red,True,,1", "row 302 has 'big'"),
        ("1,red,True,,1", "1,red", "line 303 has the wrong column count"),
        ('1, "red",True,,1', "1,red,True,,1,2", "line 303 has the wrong column count"),
    ],
)
def test_error_in_last_chunk_preserves_existing_output(
    predict_in_chunks, table, first_line, last_line, message
):
    header, *lines = table.iloc[:, :5].to_csv(index=False).splitlines()
    Path("in.csv").write_text("\n".join([header, first_line, *lines, last_line]))
    Path("out.csv").write_text(previous_output := "prediction,confidence,accepted,row\n")
    with pytest.raises(SystemExit, match=message):
        predict_in_chunks(20, "input=in.csv", "output=out.csv")
    assert Path("out.csv").read_text() == previous_output
    assert {path.name for path in Path().iterdir()} == {"in.csv", "out.csv", "model.safetensors"}


def test_currency_check_spans_all_parquet_files(predict_in_chunks, table):
    Path("table").mkdir()
    for index, sign in enumerate("$\u00a5"):
        sizes = table["size"].map(f"{sign}{{:.2f}}".format)
        table.assign(size=sizes).to_parquet(f"table/{index}.parquet")
    with pytest.raises(SystemExit, match=r"'size' mixes currencies: row 1 .* but row 301 "):
        predict_in_chunks(100, "input=table")


def test_column_alignment_check_spans_all_chunks(cli, predict_in_chunks):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    frame = pd.DataFrame({"a": rng.normal(size=300) + y, "b": rng.integers(0, 9, 300)})
    classifier = SLPLVCClassifier(steps=4, teacher="none", random_state=0)
    classifier.fit(frame, pd.Series(y, name="y")).save("model.safetensors")
    # In the first chunk, the sorted column b has only the values of the classes.
    frame.sort_values("b").to_csv("in.csv", index=False, header=False)
    assert_chunking_invariant(cli, predict_in_chunks, 10, "input=in.csv", "header=false")
    frame.assign(b=y).to_csv("in.csv", index=False, header=False)
    with pytest.raises(SystemExit, match="another column is probably missing"):
        predict_in_chunks(10, "input=in.csv", "header=false")


def test_sigterm_deletes_incomplete_output(predict_in_chunks, table, monkeypatch):
    def send_sigterm(*_):
        os.kill(os.getpid(), signal.SIGTERM)

    table.to_csv("in.csv", index=False)
    monkeypatch.setattr(predict.PredictionStats, "add_chunk", send_sigterm)
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with pytest.raises(SystemExit, match="143"):
        predict_in_chunks(20, "input=in.csv")
    assert signal.signal(signal.SIGTERM, previous_handler) == signal.SIG_DFL
    assert {path.name for path in Path().iterdir()} == {"in.csv", "model.safetensors"}


def test_predict_reads_parquet_directory(cli, predict_in_chunks, table):
    table["count"] = pd.array([None if i == 250 else i for i in range(300)], "Int32")
    Path("table").mkdir()
    Path("table/_SUCCESS").touch()
    for index in range(12):
        partition = table[25 * index : 25 * index + 25].rename_axis("id")
        partition.to_parquet(f"table/part.{index}.parquet")
    arguments = "input=table", "keep=[id,count,member]", "reasons=1"
    predictions, _ = assert_chunking_invariant(
        cli, predict_in_chunks, 40, *arguments, output="out.parquet"
    )
    assert predictions["id"].tolist() == list(range(300)) == (predictions["row"] - 1).tolist()
    assert predictions["prediction"].tolist() == fit_classifier().predict(table).tolist()
    with pytest.raises(SystemExit, match="inside the input directory"):
        cli("predict", MODEL_OPTION, "input=table", "output=table/out.parquet")
    table.drop(columns="noise").rename_axis("id").to_parquet("table/part.12.parquet")
    with pytest.raises(SystemExit, match=r"part.12.parquet has the column 'noise'"):
        cli("predict", MODEL_OPTION, "input=table")


def test_partitioned_parquet_directory_loads_like_csv(table):
    table = table.drop(columns="code").sort_values("color", kind="stable")
    table.to_parquet("table", partition_cols=["color"], index=False)
    table.to_csv("table.csv", index=False)
    parquet_data, csv_data = (sources.load_file(path).data for path in ("table", "table.csv"))
    pd.testing.assert_frame_equal(parquet_data.to_frame(), csv_data.to_frame(), check_like=True)
    assert parquet_data.y.tolist() == csv_data.y.tolist()
    Path("empty").mkdir()
    with pytest.raises(InputError, match="contains no files"):
        sources.load_file("empty")


def test_parquet_partitions_with_different_dtypes_are_unified(tmp_path):
    timestamp = pd.Timestamp("2024-01-02 03:00", tz="UTC")
    first = {"amount": pd.array([1, None]), "note": np.nan, "kind": pd.Categorical(["a", "b"])}
    second = {"amount": [0.1, 2], "note": ["x", "y"], "kind": ["b", "c"]}
    for shop, columns, index, time_zone in (
        ("007", first, pd.RangeIndex(5, 7, name="id"), "UTC"),
        ("a%2Fb", second, pd.Index([9, 3], name="id"), "Asia/Tokyo"),
    ):
        directory = tmp_path / f"shop={shop}"
        directory.mkdir()
        partition = pd.DataFrame(columns, index).assign(when=timestamp.tz_convert(time_zone))
        partition.to_parquet(directory / "0.pq")
    frame = read_table(tmp_path, FileOptions(), TableHints(include_index=True)).frame
    assert frame["shop"].tolist() == ["007", "007", "a/b", "a/b"]
    assert frame["id"].tolist() == [5, 6, 9, 3] and frame["kind"].tolist() == list("abbc")
    np.testing.assert_array_equal(frame["amount"], [1, np.nan, 0.1, 2])
    cells = parse_table([DateColumn("when"), CategoryColumn("note", [], ["x", "y"])], frame, {})
    np.testing.assert_array_equal(cells.T, [[19724.125] * 4, [np.nan, np.nan, 0, 1]])
