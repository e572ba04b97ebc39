"""The chunk size changes neither the parsed values of a file nor whether it is rejected."""

from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.datasets.files import read_inference_chunks
from lvcnet.io import delimited
from lvcnet.io.table import FileOptions
from lvcnet.parsing.chunks import ChunkReader, ReparseRequired
from lvcnet.parsing.inference import CellOptions, infer_schema
from lvcnet.parsing.table import parse_table
from tests.parsing.conftest import to_series

ROW_COUNT = 48
# The training format and the other formats of a column. Each takes an integer from 1 to 12.
FORMATS = {
    "currency": ("{}.5", ["${}", "\u00a5{}", "{} USD"]),
    "prefix": ("Rs. {},000.50", ["Rs {}", "{}", "${}"]),
    "unit": ("{} mW", ["{} MW", "{} W", "{} mV"]),
    "lowercase unit": ("{} mw", ["{} MW", "{} mW"]),
    "percent": ("{}5%", ["0.{}", "{}0", "0.{}%"]),
    "unitless": ("{}.5", ["{}%", "{}000%", "0.{}"]),
    "time": ("{}:30", ["{}00:30:00", "0.{}"]),
    "decimal": ("{}.25", ["{}.125", "{},125", "{},5"]),
    "integer": ("{}000", ["{}.125", "{},125", "{},5", "{}.5"]),
    "day order": ("25/{}/2020", ["{}/03/2020", "{}/25/2020", "{}.03.2020"]),
    "category": ("type {}", ["kind {}", "TYPE {}"]),
}


@cache
def fit_named_column(name):
    cells = to_series([FORMATS[name][0].format(n) for n in range(1, 13)] * 3).rename(name)
    return infer_schema({name: cells}, len(cells), CellOptions(), {}).columns[name][0]


def generate_cells(rng, name):
    """Return runs of cells in up to three formats, as in concatenated files."""
    training_format, other_formats = FORMATS[name]
    templates = rng.choice([training_format, *other_formats, ""], 3)
    runs = np.searchsorted(np.sort(rng.integers(ROW_COUNT + 1, size=2)), np.arange(ROW_COUNT))
    return [templates[run].format(rng.integers(1, 13)) for run in runs]


def parse_in_chunks(columns, path, chunk_rows):
    """Parse as `lvcnet-predict` does, in at most two passes."""
    reader, names = ChunkReader(columns, {}), [column.name for column in columns]

    def parse_file():
        chunks = list(read_inference_chunks(path, names, "y", None, FileOptions(), chunk_rows))
        assert len(chunks) > 1
        values = np.concatenate([reader.parse_chunk(chunk.frame) for chunk in chunks])
        reader.finalize_formats()
        return values

    try:
        return parse_file()
    except ReparseRequired:
        return parse_file()


def try_parse(parse, *arguments):
    try:
        return parse(*arguments)
    except InputError:
        return None


@pytest.mark.parametrize("name", FORMATS)
def test_chunk_size_changes_neither_values_nor_rejection(name, tmp_path, monkeypatch):
    body_class = delimited._Body
    monkeypatch.setattr(delimited, "_Body", lambda *args: body_class(*args[:-1], 80))
    rng, counts_by_rejection = np.random.default_rng(list(FORMATS).index(name)), Counter()
    # A second column with a decimal separator adds evidence from outside the column.
    names = [name, "integer"] if name == "decimal" else [name]
    columns = list(map(fit_named_column, names))
    for trial in range(14):
        frame = pd.DataFrame({key: to_series(generate_cells(rng, key)) for key in names})
        suffix = "parquet" if trial % 3 else "csv"
        path = tmp_path / f"table.{suffix}"
        getattr(frame.assign(index=range(ROW_COUNT)), f"to_{suffix}")(path, index=False)
        expected = try_parse(parse_table, columns, frame, {})
        counts_by_rejection[expected is None] += 1
        actual = try_parse(parse_in_chunks, columns, path, int(rng.integers(3, 17)))
        assert (actual is None) == (expected is None), frame.to_dict("list")
        np.testing.assert_array_equal(actual, expected)
    assert counts_by_rejection[False] and (counts_by_rejection[True] or name == "category")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0.5"] * 10 + ["40"] * 30, None),
        (["0.5"] * 20 + ["40%"] * 20, "mixes fractions and percentages: row 1 .* but row 21 "),
        (["0.5", "40%"] * 5 + ["40"] * 30, None),
    ],
)
def test_percentage_checks_span_all_chunks(cells, message, tmp_path):
    path, columns = tmp_path / "table.parquet", [fit_named_column("percent")]
    pd.DataFrame({"percent": cells}).to_parquet(path)
    if message:
        with pytest.raises(InputError, match=message):
            parse_in_chunks(columns, path, 10)
    else:
        expected = [float(cell.rstrip("%")) for cell in cells]
        assert parse_in_chunks(columns, path, 10)[:, 0].tolist() == expected
