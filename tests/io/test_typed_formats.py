"""Tests of compressed files, and of the JSON, Feather, Stata and SAS readers."""

import json
import math
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.datasets import sources
from lvcnet.io import streams
from lvcnet.io.reading import read_chunks
from lvcnet.io.table import FileOptions, TableHints
from tests.io.conftest import (
    REFERENCE_CSV,
    TABLE,
    assert_inference_matches_table,
    assert_matches_table,
    load_content,
    read_frame,
)

# Stata and SAS have no Boolean type.
TEXT_TABLE = TABLE.astype({"member": str})


def encode_ibm_float(value):
    """Return the 8 bytes of a nonnegative `value` in an XPORT file."""
    if not value > 0:
        return (b"\0" if value == 0 else b".").ljust(8, b"\0")
    exponent = -(-math.frexp(value)[1] // 4)
    return bytes([64 + exponent]) + int(value * 16.0 ** (14 - exponent)).to_bytes(7)


def write_xport(frame, path):
    """Write a SAS transport file of version 5, with 8 bytes per number and 16 per string."""

    def format_header(name, digits="0" * 30):
        return f"HEADER RECORD*******{name:8}HEADER RECORD!!!!!!!{digits}  "

    def pad_record(content):
        return content + b" " * (-len(content) % 80)

    created = "01JAN24:00:00:00"
    lines = [
        *(format_header("LIBRARY"), f"{'SAS     SAS     SASLIB':64}{created}", created),
        *(format_header("MEMBER", "000000000000000001600000000140"), format_header("DSCRPTR")),
        *(f"{'SAS     T       SASDATA':64}{created}", created),
        format_header("NAMESTR", f"{frame.shape[1]:010}{0:020}"),
    ]
    fields = b""
    for name, cells in frame.items():
        type_code, length = (1, 8) if cells.dtype.kind == "f" else (2, 16)
        fields += struct.pack(">hhhh8s124x", type_code, 0, length, 0, f"{name:8}".encode())
    rows = b"".join(
        f"{cell:16}".encode() if isinstance(cell, str) else encode_ibm_float(cell)
        for cell in frame.to_numpy(object).flat
    )
    header = "".join(line.ljust(80) for line in lines).encode()
    path.write_bytes(header + pad_record(fields) + format_header("OBS").encode() + pad_record(rows))


def write_json(path, **options):
    TABLE.to_json(path, date_format="iso", **options)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_zipped_workbook(path):
    TABLE.to_excel(workbook_path := path.with_suffix(".xlsx"), index=False)
    write_zip(path, {"t.xlsx": workbook_path.read_bytes()})


NON_TABLES = dict.fromkeys(["data/", "__MACOSX/._t.csv", ".DS_Store", "data/README.txt"], "")
WRITERS = {
    "t.csv.xz": lambda path: TABLE.to_csv(path, index=False),
    "t.csv.ZIP": lambda path: write_zip(path, {"t.csv": REFERENCE_CSV}),
    "directory.zip": lambda path: write_zip(path, NON_TABLES | {"data/t.data": REFERENCE_CSV}),
    "parquet.zip": lambda path: write_zip(path, {"t.parquet": TABLE.to_parquet()}),
    "workbook.zip": write_zipped_workbook,
    "t.parquet.gz": lambda path: TABLE.to_parquet(path, compression="gzip"),
    "t.jsonl": lambda path: write_json(path, orient="records", lines=True),
    "t.ndjson.gz": lambda path: write_json(path, orient="records", lines=True),
    "records.json": lambda path: write_json(path, orient="records"),
    "columns.json.xz": write_json,
    "split.json": lambda path: write_json(path, orient="split"),
    "table.json": lambda path: write_json(path, orient="table", index=False),
    "t.feather": lambda path: TABLE.set_axis(TABLE.index[::-1].tolist()).to_feather(path),
    "t.dta": lambda path: TEXT_TABLE.to_stata(path, write_index=False),
    "t.dta.bz2": lambda path: TEXT_TABLE.to_stata(path, write_index=False, version=118),
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_matches_reference_in_training_and_inference(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    source = sources.load_file(str(path), test_path=str(path))
    assert_matches_table(source.data)
    assert_matches_table(source.test)
    assert_inference_matches_table(path, load_content(tmp_path, REFERENCE_CSV))


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_raises_input_error(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    content = path.read_bytes()
    for length in 0, 9, len(content) // 2 + 1:
        with pytest.raises(InputError, match=name):
            load_content(tmp_path, content[:length], name)


@pytest.mark.parametrize("name", ["t.csv.xz", "t.csv.ZIP", "t.feather"])
def test_chunks_concatenate_to_table(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    chunks = read_chunks(path, FileOptions(), TableHints(chunk_rows=7))
    pd.testing.assert_frame_equal(pd.concat(chunk.frame for chunk in chunks), read_frame(path))


def test_archive_error_lists_tables(tmp_path):
    write_zip(path := tmp_path / "t.zip", NON_TABLES | {"train.txt": "", "codes.xlsx": ""})
    with pytest.raises(InputError, match="one table, but has 2: 'train.txt', 'codes.xlsx'"):
        read_frame(path)


@pytest.mark.parametrize("name", ["records.json", "t.ndjson.gz", "t.dta.bz2", "parquet.zip"])
def test_buffered_content_has_size_limit(name, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(streams, "_MAX_BUFFER_BYTES", 1000)
    with pytest.raises(InputError, match="exceeds the limit"):
        read_frame(tmp_path / name)


@pytest.mark.parametrize("suffix", [".xls", ".parquet", ".json", ".jsonl", ".dta", ".sas7bdat"])
def test_text_with_wrong_suffix_requires_format(suffix, tmp_path):
    with pytest.raises(InputError, match="data.format .* csv, parquet, feather, xlsx"):
        load_content(tmp_path, REFERENCE_CSV, name := f"t{suffix}")
    path = str(tmp_path / name)
    assert_matches_table(sources.load_file(path, test_path=path, format="csv").test)


def test_binary_file_with_wrong_suffix_requires_format(tmp_path):
    with pytest.raises(InputError, match="data.format .* csv, parquet, feather, xlsx"):
        load_content(tmp_path, TABLE.to_parquet(), "t.bin")


@pytest.mark.parametrize(
    ("name", "description"), [("t.sav", "SPSS"), ("t.xml", "XML"), ("t.csv.tar.gz", "tar")]
)
def test_unsupported_format_is_named(name, description, tmp_path):
    with pytest.raises(InputError, match=f"{description} files are not supported"):
        load_content(tmp_path, REFERENCE_CSV, name)


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_json_cells_are_not_coerced(suffix, tmp_path):
    records = [
        {"code": "007", "id": 2**70 + 1, "sent_at": "2024-01-02T03:04+05:30", "tags": [1], "y": 1},
        {"code": "1e3", "id": None, "sent_at": "2024-01-02", "tags": {"a": "\u2028"}, "y": 2.5},
    ]
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    content = "\r\n\r\n".join(lines) if suffix == ".jsonl" else f"[{','.join(lines)}]"
    (path := tmp_path / f"t{suffix}").write_bytes(content.encode("utf-8-sig"))
    assert repr(read_frame(path).to_dict("records")) == repr(records)


def test_json_unpaired_surrogate_is_replaced(tmp_path):
    (path := tmp_path / "t.jsonl").write_text(json.dumps({"a": "\U0001f600 \\ud83d \ud83d"}))
    assert read_frame(path)["a"].tolist() == ["\U0001f600 \\ud83d \ufffd"]


def test_json_absent_keys_do_not_change_default_target(tmp_path):
    content = '{"a": 1.234, "y": "007"}\n{"a": 2, "b": 5, "y": "7"}\n{"c": 6, "y": "7"}\n'
    data = load_content(tmp_path, content, "t.jsonl").data
    assert (data.schema.inputs, data.classes.tolist()) == (["a", "b", "c"], ["007", "7"])
    np.testing.assert_array_equal(data.cells[0], [1.234, 2, np.nan])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3 is not valid JSON"),
        ("t.jsonl", '{"a": 1}\n[1]\n', "row 2 must be a JSON object"),
        ("t.json", '{"0": {"a": 1}, "1": {"a": 2}}', "one object per row"),
        ("t.json", '{"columns": ["a", "b"], "data": [[1, 2], [3]]}', "array of 2 values"),
        ("t.json", "[]", "no rows"),
    ],
)
def test_json_error_names_cause(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_content(tmp_path, content, name)


def test_stata_column_with_few_value_labels_is_numeric(tmp_path):
    frame = pd.DataFrame({"age": [31, 99, 47, 52], "y": [0, 1, 0, 1]})
    labels = {"age": {99: "refused"}, "y": {0: "no", 1: "yes"}}
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, value_labels=labels)
    data = sources.load_file(str(path), missing=["refused"]).data
    np.testing.assert_array_equal(data.cells, [[31, np.nan, 47, 52]])
    assert data.classes[data.y].tolist() == ["no", "yes"] * 2


@pytest.mark.parametrize("row_count", range(1, 7))
def test_xport_preserves_zeros_and_last_rows(row_count, tmp_path):
    frame = pd.DataFrame({"x": [0, 0.1, np.nan, 3, 0, 17.5], "note": ["a", "", "b", "", "", ""]})
    write_xport(frame[:row_count], path := tmp_path / "t.xpt")
    pd.testing.assert_frame_equal(
        read_frame(path), frame[:row_count], check_names=False, check_exact=True
    )
