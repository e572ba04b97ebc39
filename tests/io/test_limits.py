"""Oversized input must be rejected before it is loaded, so this runs under a 3 GB memory limit."""

import gzip
import json
import lzma
import struct
import subprocess
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

SUBPROCESS_SCRIPT = """
import resource, sys
from scipy import sparse
from lvcnet import InputError, KNNLVCClassifier
from lvcnet.datasets import sources

resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2)
matrix, labels = sparse.eye(100_000, 20_000, format="csr"), [0, 1] * 50_000
model = KNNLVCClassifier(steps=1, teacher="none").fit([[0], [1]], [0, 1])
calls = [lambda path=path: sources.load_file(path) for path in sys.argv[1:]]
calls += [lambda: KNNLVCClassifier().fit(matrix, labels), lambda: model.predict(matrix)]
for call in calls:
    try:
        call()
    except InputError as error:
        print(error)
"""


def write_gzip(path, header, line, block_count):
    """Write `header`, then `block_count` blocks of 1,000 copies of `line`."""
    # Gzip members can be concatenated, so one block is compressed only once.
    block = gzip.compress(line.encode() * 1000)
    path.write_bytes(gzip.compress(header.encode()) + block * block_count)


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux's RLIMIT_DATA")
def test_oversized_input_is_rejected_before_loading(tmp_path):
    names, row = [f"x{i}" for i in range(1000)], ",".join("0" * 1000) + "\n"
    write_gzip(tmp_path / "long.csv.gz", ",".join(names) + "\n", row, 1001)
    write_gzip(tmp_path / "empty lines.csv.gz", ",".join(names) + "\n" + row, "\n", 1001)
    write_gzip(tmp_path / "one line.csv.gz", "", "0," * 1000, 2000)
    write_gzip(tmp_path / "wide.csv.gz", "", "0," * 60, 1)
    attributes = "".join(f"@attribute {name} real\n" for name in names)
    write_gzip(tmp_path / "sparse.arff.gz", attributes + "@data\n", "{0 1}\n", 1001)
    write_gzip(tmp_path / "sparse.svm.gz", "", "1 1000:1\n", 1001)
    schema = pa.schema(dict.fromkeys(names, pa.null()))
    with parquet.ParquetWriter(tmp_path / "t.parquet", schema) as writer:
        writer.write(pa.table(dict.fromkeys(names, pa.nulls(1_000_001))))
    with pa.ipc.new_file(tmp_path / "t.feather", schema) as writer:
        writer.write(pa.table(dict.fromkeys(names, pa.nulls(1_000_001))))
    long_csv = ",".join(names) + "\n" + row + "\n" * 1_001_000
    (tmp_path / "long.csv.xz").write_bytes(lzma.compress(long_csv.encode(), preset=0))
    with zipfile.ZipFile(tmp_path / "long.zip", "w") as archive:
        archive.writestr("long.csv", long_csv)
    records = (json.dumps({f"x{i}": 0}) for i in range(40_000))
    (tmp_path / "sparse.jsonl").write_text("\n".join(records))
    pd.DataFrame(0.0, [0], names[:2]).to_stata(stata_path := tmp_path / "t.dta")
    content = stata_path.read_bytes()  # bytes 6 to 9 are the row count
    stata_path.write_bytes(content[:6] + struct.pack("=i", 500_000_001) + content[10:])

    paths = sorted(tmp_path.iterdir())
    command = [sys.executable, "-c", SUBPROCESS_SCRIPT, *paths]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ["limit" in line for line in result.stdout.splitlines()] == [True] * (len(paths) + 2)
