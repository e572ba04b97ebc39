"""Common variants of a file must load like the reference file, or raise a specific error."""

import gzip

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.datasets import sources
from lvcnet.datasets.encoding import encode_table
from lvcnet.io.writing import write_table
from lvcnet.parsing.table import parse_table
from tests.io.conftest import (
    FEATURES,
    REFERENCE_CSV,
    TABLE,
    assert_inference_matches_table,
    assert_matches_table,
    load_content,
    read_for_inference,
)

EUROPEAN_CSV = TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
CSV_VARIANTS = {
    "byte order mark": "\ufeff" + REFERENCE_CSV,
    "crlf": REFERENCE_CSV.replace("\n", "\r\n"),
    "european": EUROPEAN_CSV,
    "combined": "\ufeffReport for May;;;;;\n;;;;;\n" + EUROPEAN_CSV.replace("\n", "\r\n;;;;;\r\n"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "pipes": TABLE.to_csv(index=False, sep="|", na_rep="N/A"),
    "spaces": TABLE.to_csv(index=False, sep=" ", na_rep="?").replace(" True", "    True"),
    "comma and space": TABLE.to_csv(index=False, quoting=1).replace(",", ", "),
    "empty rows": "\n\n" + REFERENCE_CSV.replace("\n", "\n\n  \n,,,,,\n"),
    "title": "Customers, by size\nExported 2024-05-01\n\n" + REFERENCE_CSV,
    "title of nearly full width": "a, b, c, d, e\n" + REFERENCE_CSV,
    "title equal to a column name": "Label\n" + REFERENCE_CSV,
    "trailing separator": REFERENCE_CSV.replace("\n", ",\n"),
    "row names": TABLE.to_csv(),
    "R row names": TABLE.to_csv(index_label=False),
    "month-first dates": TABLE.to_csv(index=False, date_format="%m/%d/%Y"),
    "month names": TABLE.to_csv(index=False, date_format="%d %b %Y"),
    "currency": TABLE.assign(size=TABLE["size"].map("${:,.2f}".format)).to_csv(index=False),
    "letter case": (
        REFERENCE_CSV[:900].replace("green", "GREEN").replace("True", "true") + REFERENCE_CSV[900:]
    ),
}
INVALID_SIZES = TABLE["size"].astype(object).mask(TABLE.index == 41, "oops")
INVALID_NUMBER_CSV = TABLE.assign(size=INVALID_SIZES).to_csv(index=False)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_match_reference_in_training_and_inference(variant, tmp_path):
    reference = load_content(tmp_path, REFERENCE_CSV)
    assert_matches_table(load_content(tmp_path, CSV_VARIANTS[variant]).data)
    assert_matches_table(load_content(tmp_path, CSV_VARIANTS[variant], target="label").data)
    assert_inference_matches_table(tmp_path / "table.csv", reference)


def test_other_formats_match_reference(tmp_path):
    gzip_content = gzip.compress(REFERENCE_CSV.encode())
    utf16_content = REFERENCE_CSV.encode("utf-16")
    assert_matches_table(load_content(tmp_path, gzip_content, "table.csv.gz").data)
    assert_matches_table(load_content(tmp_path, utf16_content, encoding="utf-16").data)
    assert_matches_table(load_content(tmp_path, TABLE.to_parquet(), "table.parquet").data)

    with pd.ExcelWriter(tmp_path / "table.xlsx") as writer:
        TABLE.to_excel(writer, index=False, startrow=2, startcol=1)
        writer.sheets["Sheet1"]["A1"] = "A title"
    assert_matches_table(sources.load_file(str(tmp_path / "table.xlsx")).data)

    arff_types = {
        "size": "real",
        "color": "{red,green,'dark blue'}",
        "member": "{True,False}",
        "since": 'date "yyyy-MM-dd"',
        "noise": "numeric",
        "label": "string",
    }
    attributes = "".join(f"@attribute {name} {arff_types[name]}\n" for name in TABLE)
    rows = TABLE.to_csv(index=False, header=False, na_rep="?").replace("dark blue", "'dark blue'")
    arff_content = f"% note\n@relation r\n{attributes}@data\n{rows}"
    assert_matches_table(load_content(tmp_path, arff_content, "t.arff").data)


def test_libsvm_inference_uses_training_columns(tmp_path):
    source = load_content(tmp_path, "+1 1:0.5 3:2\n-1 2:1\n+1 1:1\n", "train", format="libsvm")
    assert source.data.classes.tolist() == ["+1", "-1"]
    (tmp_path / "new").write_text("2:7\n")
    frame = read_for_inference(tmp_path / "new", source).frame
    assert parse_table(source.data.columns, frame, {}).tolist() == [[0, 7, 0]]


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("row_index", [0, int(FEATURES["noise"].isna().argmax())])
def test_single_row_file_uses_training_layout(has_header, has_labels, row_index, tmp_path):
    csv_options = {
        "index": False,
        "header": has_header,
        "sep": ";",
        "decimal": ",",
        "date_format": "%d/%m/%Y",
    }
    table = TABLE[["label", *FEATURES]]
    source = load_content(tmp_path, table.to_csv(**csv_options), target=0)
    row = (table if has_labels else FEATURES)[row_index : row_index + 1]
    row.to_csv(tmp_path / "one.csv", **csv_options)
    frame, labels, *_ = read_for_inference(tmp_path / "one.csv", source)
    expected = np.array(source.data.cells)[:, row_index]
    np.testing.assert_array_equal(parse_table(source.data.columns, frame, {})[0], expected)
    assert (labels is not None) == has_labels


@pytest.mark.parametrize(
    ("content", "expected_names"),
    [
        ("0,1,2\n" + "0.5,1.5,1\n0.7,1.1,0\n" * 3, ["0", "1"]),
        ("2019,2020,kind\n" + "5,15,a\n7,11,b\n" * 3, ["2019", "2020"]),
        ("sky,wind,play\n" + "sun,low,yes\nrain,high,no\n" * 3, ["sky", "wind"]),
        ("sun,low,yes\nrain,high,no\n" * 3, ["0", "1"]),
        ("1,2,a\n7,1,b\n" * 3, ["0", "1"]),
        ("x;y\n" + "0,5;a\n1,25;b\n" * 3, ["x"]),
    ],
)
def test_header_presence_is_detected(content, expected_names, tmp_path):
    data = load_content(tmp_path, content).data
    assert (data.schema.inputs, len(data)) == (expected_names, 6)


def test_labels_are_verbatim_and_unlabeled_rows_are_counted(tmp_path):
    labels = ["007", "7", "None", "hid", "hId", "", "?", "NA"] * 2
    content = "x,y\n" + "".join(f"{i * i},{label}\n" for i, label in enumerate(labels))
    data = load_content(tmp_path, content).data
    assert data.classes.tolist() == ["007", "7", "None", "hId", "hid"]
    assert data.report.unlabeled_row_count == 6
    assert data.row_indices.tolist() == [0, 1, 2, 3, 4, 8, 9, 10, 11, 12]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (INVALID_NUMBER_CSV, {}, "'size' must contain numbers, but row 42 has 'oops'"),
        ("x,y\n" + "1,a\n2,b\n" * 9 + "two,b\n", {}, "'two'"),
        ('x,y\n"1,234",a\n"2,500",b\n', {}, "decimals or thousands"),
        ("x,y\n01/02/2024,a\n03/04/2024,b\n", {}, "day or the month"),
        (REFERENCE_CSV, {"target": "size"}, "looks continuous"),
        (REFERENCE_CSV, {"target": "kind"}, "no column 'kind'"),
        (REFERENCE_CSV, {"drop": [17]}, "no column 17"),
        ("x,y\n1,a\n2,a\n", {}, "only one class"),
        ("x,y\ninf,a\n2,b\n", {}, "'x' contains an infinite"),
        ("x,x,y\n1,2,a\n2,3,b\n", {}, "more than one column is named 'x'"),
        (REFERENCE_CSV + "1,2\n" + REFERENCE_CSV.partition("\n")[2], {}, "expected 6, got 2"),
        ("x,y\n1,caf\u00e9\n".encode("cp1252"), {}, "not utf-8"),
        ("x,y\n", {}, "no rows"),
        ("\n", {}, "empty"),
        ("not a workbook", {"format": "xlsx"}, "as xlsx"),
        ("1 99999999:1\n", {"format": "libsvm"}, "limits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_error_names_cause(content, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_content(tmp_path, content, **options)


def test_options_resolve_ambiguous_values(tmp_path):
    data = load_content(tmp_path, INVALID_NUMBER_CSV, missing=["oops"]).data
    assert np.isnan(data.cells[0][41])
    content = 'x,d,y\n"1,234",01/02/1970,a\n"2,500",03/01/1970,b\n'
    european = load_content(tmp_path, content, decimal=",", dayfirst=True).data
    assert np.array(european.cells).tolist() == [[1.234, 2.5], [31, 2]]
    american = load_content(tmp_path, content, decimal=".", dayfirst=False).data
    assert np.array(american.cells).tolist() == [[1234, 2500], [1, 59]]


def test_write_table_escapes_formulas_but_not_numbers(tmp_path):
    formulas, literals = ["=1+1", "+A1", "-x", "@SUM(A1)"], ["-1", "+1.5", "a,b"]
    write_table(pd.DataFrame({"=name": formulas + literals, "n": -1.5}), tmp_path / "out.csv")
    output = pd.read_csv(tmp_path / "out.csv")
    assert output["'=name"].tolist() == [f"'{formula}" for formula in formulas] + literals
    assert (output["n"] == -1.5).all()


@pytest.mark.parametrize("header", ["x;y\n", ""])
def test_single_column_is_not_split_at_decimal_commas(header, tmp_path):
    source = load_content(tmp_path, header + "0,5;a\n1,25;b\n" * 3)
    (tmp_path / "new.csv").write_text(header.replace(";y", "") + "7,5\n2,25\n")
    frame = read_for_inference(tmp_path / "new.csv", source).frame
    assert parse_table(source.data.columns, frame, {}).tolist() == [[7.5], [2.25]]


def test_list_column_error_names_column(tmp_path):
    content = pd.DataFrame({"tags": [[1], [2, 3]], "y": ["a", "b"]}).to_parquet()
    with pytest.raises(InputError, match=r"no usable feature .* tags \(lists or dicts\)"):
        load_content(tmp_path, content, "table.parquet")
    with pytest.raises(InputError, match="'tags' must contain text"):
        load_content(tmp_path, content, "table.parquet", categorical=["tags"])


def test_missing_token_applies_to_typed_columns(tmp_path):
    table = pd.DataFrame({"x": [1, -999, 3, 5], "y": list("abab")})
    for content, name in (table.to_csv(index=False), "t.csv"), (table.to_parquet(), "t.parquet"):
        data = load_content(tmp_path, content, name, missing=[-999, "unknown"]).data
        np.testing.assert_array_equal(data.cells[0], [1, np.nan, 3, 5])
        encoder = encode_table(data, (np.arange(4), np.arange(0)), "range", 0).encoder
        for rows in table[["x"]], table[["x"]].to_numpy():
            assert encoder(rows)[:, 0].tolist() == [-1, 0, 0, 1]
