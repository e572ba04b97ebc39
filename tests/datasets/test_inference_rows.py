"""An inference file is read by what the model uses: its columns, and the rows that they parse."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from lvcnet import InputError, SLPLVCClassifier
from tests.datasets.clean_table import CLEAN_TABLE, LABELS, ROW_COUNT, SIZES
from tests.io.conftest import load_content, read_for_inference

FEATURES = pd.DataFrame(
    {"plan": np.resize(["Basic", "Total", "# 1", "Plus"], ROW_COUNT), "x": SIZES}
)


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    ("row", "is_data"),
    [
        ("Total,3.5", True),
        ("TOTAL,3.5", True),
        ("# 1,3.5", True),
        ("# 1,", True),
        ("# 2,3.5", True),
        ("Sum,12", False),
        ("# note,", False),
        ("# checked, by me", False),
    ],
)
def test_row_is_data_if_schema_parses_it(row, is_data, has_header, tmp_path):
    content = FEATURES.assign(y=LABELS).to_csv(index=False, header=has_header)
    source = load_content(tmp_path, content)
    content = "plan,x\n" * has_header + "Basic,1.5\nPlus,2.5\n" * 2 + row
    (tmp_path / "new.csv").write_text(content)
    assert len(read_for_inference(tmp_path / "new.csv", source).frame) == 4 + is_data


def test_hash_prefix_is_comment_in_numeric_column_but_not_in_unused_column(tmp_path):
    source = load_content(tmp_path, CLEAN_TABLE.to_csv(index=False))
    (path := tmp_path / "new.csv").write_text("ticket,x,noise\n# 1,2.5,3\n# note,,\n")
    assert read_for_inference(path, source).frame["ticket"].tolist() == ["# 1"]
    path.write_text("x,noise\n# 1.5,3\n2.5,3\n")
    assert read_for_inference(path, source).frame["x"].tolist() == ["2.5"]


def write_rows(path, names, rows):
    frame = pd.DataFrame(rows, columns=names)
    table = pa.table(list(zip(*rows, strict=True)), names)
    if path.suffix == ".parquet":
        parquet.write_table(table, path)
    elif path.suffix == ".feather":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write(table)
    else:
        (frame.to_csv if path.suffix == ".csv" else frame.to_excel)(path, index=False)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".feather"])
def test_duplicate_names_are_rejected_only_if_used(suffix, tmp_path):
    source = load_content(tmp_path, CLEAN_TABLE.to_csv(index=False), drop=["noise"])
    path, rows = tmp_path / f"new{suffix}", [[1, 2, 3], [4, 5, 6]]
    for name in "note", "noise":
        write_rows(path, [name, name, "x"], rows)
        assert read_for_inference(path, source).frame["x"].astype(int).tolist() == [3, 6]
    for names in ["x", "note", "x"], ["X", "note", "X"], ["y", "x", "y"]:
        write_rows(path, names, rows)
        with pytest.raises(InputError, match=f"more than one column is named '{names[0]}'"):
            read_for_inference(path, source)


def test_command_and_estimator_predict_every_row_despite_duplicate_names(cli):
    classifier = SLPLVCClassifier(steps=5, teacher="none", random_state=0).fit(FEATURES, LABELS)
    classifier.save("model.safetensors")
    frame = FEATURES.iloc[[2, 0, 3, 1]].assign(a="p", b="q")
    expected = classifier.predict(frame).tolist()
    frame.columns = ["plan", "x", "note", "note"]
    frame.to_csv("new.csv", index=False)
    cli("predict", "model_path=model.safetensors", "input=new.csv")
    assert pd.read_csv("predictions.csv")["prediction"].tolist() == expected
    assert classifier.predict(frame).tolist() == expected
    assert classifier.predict(frame[:1]).tolist() == expected[:1]
