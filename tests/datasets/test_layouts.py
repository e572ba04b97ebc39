"""Tests of training files with an ambiguous layout or ambiguous values."""

import gzip

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.io.reading import read_chunks
from lvcnet.io.table import FileOptions, TableHints
from tests.datasets.clean_table import (
    CLEAN_TABLE,
    HEADER,
    IS_BIG,
    LABELS,
    LINES,
    NOISE,
    ROW_COUNT,
    SIZES,
)
from tests.io.conftest import load_content

DATES = pd.Series(
    [pd.Timestamp(2024, 1 + 6 * is_big + i % 5, 1 + i % 28) for i, is_big in enumerate(IS_BIG)]
)
BODY = "".join(LINES)
BODY_WITH_IDS = "".join(f"{7 * i},{line}" for i, line in enumerate(LINES))

LAYOUTS = {
    "header with a trailing comma": '"id","x","noise","y",\n' + BODY_WITH_IDS,
    "second header": "ID,x,noise,y\n,Response,Response,Response\n" + BODY_WITH_IDS,
    "codes above the names": ",X1,X2,Y\nID,x,noise,y\n" + BODY_WITH_IDS,
    "units": HEADER + "cm,dB,\n" + BODY,
    "title of full width": "Sales report, for March, final\n" + HEADER + BODY,
    "comments of full width": "# from: a, b, c\n" + HEADER + BODY + "# checked by A, B, C\n",
    "horizontal rule": HEADER + "---,---,---\n" + BODY,
    "two tables": HEADER + "".join(LINES[:40]) + ",,\nSecond,,\n" + HEADER + "".join(LINES[40:]),
    "concatenated files": "".join(["\ufeff", HEADER, *LINES[:9], "\ufeff", HEADER, *LINES[9:]]),
    "totals": HEADER + BODY + "Total,361.5,\n",
    "line break in the header": '"x",noise,"y","see\nnotes"\n' + BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("suffix", [".csv", ".CSV.GZ"])
def test_layout_yields_only_data_rows(layout, suffix, tmp_path):
    content = LAYOUTS[layout].encode()
    content = gzip.compress(content) if "GZ" in suffix else content
    # The default target is the last column, which is not "y" in the line break layout.
    for target in ["y"] if "line break" in layout else ["y", None]:
        data = load_content(tmp_path, content, f"t{suffix}", target=target).data
        assert (len(data), data.report.unlabeled_row_count) == (ROW_COUNT, 0)
        assert data.classes.tolist() == ["big", "small"]
        pd.testing.assert_frame_equal(data.to_frame(), CLEAN_TABLE[["x", "noise"]])


def test_second_header_is_detected_above_categorical_columns(tmp_path):
    towns = np.where(IS_BIG, "Orl\u00e9ans", "C\u00f3rdoba")
    body = "".join(f"{town},{label}\n" for town, label in zip(towns, LABELS, strict=True))
    for second_header in "Response,Response\n", "Where do you live now?,How big is it?\n":
        data = load_content(tmp_path, "town,y\n" + second_header + body).data
        assert (len(data), data.schema.inputs) == (ROW_COUNT, ["town"])
        assert data.report.notes == ["skipped 1 row of a multi-row header"]


def test_column_name_retains_line_break(tmp_path):
    data = load_content(tmp_path, '"size\n(cm)",noise,y\n' + BODY).data
    assert (len(data), data.schema.inputs) == (ROW_COUNT, ["size\n(cm)", "noise"])


def build_csv_with_notes(notes_by_row, separator=",", row_count=400):
    """Return a CSV whose "note" column has the unescaped text of `notes_by_row`."""
    rows = [f"{i % 7}.5|{notes_by_row.get(i, 'plain')}|{LABELS[i % 2]}\n" for i in range(row_count)]
    return ("x|note|y\n" + "".join(rows)).replace("|", separator)


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    "notes",
    [
        {40: '"big', 120: '"big'},
        {0: '"big', 1: '"big'},
        {310: '"big', 320: '5"'},
        {350: '"', 351: '"'},
        {390: '"never closed'},
    ],
    ids=str,
)
def test_literal_quote_raises_instead_of_merging_rows(notes, separator, tmp_path):
    content = build_csv_with_notes(notes, separator)
    with pytest.raises(InputError, match=f"line {min(notes) + 2} .*quotes=false"):
        load_content(tmp_path, content)
    assert len(load_content(tmp_path, content, quotes=False).data) == 400


def test_quoted_line_breaks_are_accepted(tmp_path):
    addresses = dict.fromkeys(range(0, 400, 2), '"12 Main St, Apt 4\nSpringfield, IL"')
    shopping_list = {7: '"apples, pears\nmilk, eggs, tea\nbread, jam"'}
    for notes in addresses, shopping_list:
        assert len(load_content(tmp_path, build_csv_with_notes(notes)).data) == 400


@pytest.mark.parametrize("row_index", [30, 350])
@pytest.mark.parametrize(
    ("separator", "cell"), [(",", "soft\\, bruised"), (" ", "very soft"), (" ", "")]
)
def test_column_count_error_names_line(row_index, separator, cell, tmp_path):
    with pytest.raises(InputError, match=f"line {row_index + 2} has the wrong column count"):
        load_content(tmp_path, build_csv_with_notes({row_index: cell}, separator))


def test_parse_error_names_every_invalid_column(tmp_path):
    table = CLEAN_TABLE.assign(day=DATES.dt.strftime("%d/%m/%Y"), clean=NOISE + 1).astype(str)
    table.loc[5, "x"], table.loc[9, "noise"], table.loc[12, "day"] = "about 4", "2,5", "03/25/2024"
    with pytest.raises(InputError) as excinfo:
        load_content(tmp_path, table.to_csv(index=False), target="y")
    fragments = (
        "'x' must contain",
        "row 6 has 'about 4'",
        "row 10 has '2,5'",
        "row 13 has '03/25/2024'",
    )
    for fragment in fragments:
        assert fragment in str(excinfo.value)
    assert "clean" not in str(excinfo.value)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{7 + 11 * is_big}:{i % 60:02}" for i, is_big in enumerate(IS_BIG)], "number"),
        ([f"{date:%b}-{IS_BIG[i] * 12 + i % 9:02}" for i, date in enumerate(DATES)], "date"),
        ([f"{date:%m}.{2000 + IS_BIG[i]}" for i, date in enumerate(DATES)], "date"),
        ([f"{date:%Y-%m-%d}-05:{i % 60:02}:07" for i, date in enumerate(DATES)], "date"),
        ([f"17/03/{50 + 25 * is_big + i % 25}" for i, is_big in enumerate(IS_BIG)], "date"),
        ([f"${size * 9:.1f}M" for size in SIZES], "number"),
        ([f"{size} kg" for size in SIZES], "number"),
        (["<2" if size < 2 else size for size in SIZES], "number"),
        (pd.to_timedelta(SIZES * 7, "h"), "number"),
    ],
)
def test_parsing_preserves_value_order(cells, kind, tmp_path):
    data = load_content(tmp_path, CLEAN_TABLE.assign(x=cells).to_csv(index=False)).data
    assert (data.columns[0].name, data.columns[0].kind) == ("x", kind)
    assert data.cells[0][~IS_BIG].max() < data.cells[0][IS_BIG].min()
    assert kind == "number" or data.to_frame()["x"].max() < pd.Timestamp("2025-01-01")


def test_column_name_takes_precedence_over_index(tmp_path):
    content = CLEAN_TABLE.rename(columns={"x": "1"}).to_csv(index=False)
    assert load_content(tmp_path, content, drop=[1]).data.report.dropped == {"1": "by request"}
    assert load_content(tmp_path, content, drop=[0]).data.report.dropped == {"1": "by request"}


@pytest.mark.parametrize("last_value", ["2.5", "1.500", "oops", "007"])
def test_numeric_detection_preserves_values_beyond_sample(last_value, tmp_path):
    """A column whose first rows are integers is converted by the CSV parser itself."""
    content = "x,code,y,\n" + "".join(f"{i % 50},7,{i % 2},\n" for i in range(400))
    content += f"{last_value},007,01,\n" * 2
    if last_value == "oops":
        with pytest.raises(InputError, match="row 401 has 'oops'"):
            load_content(tmp_path, content)
        return
    data = load_content(tmp_path, content, categorical=["code"]).data
    assert data.cells[0][-1] == float(last_value) and data.columns[1].categories == ["007", "7"]
    assert data.classes.tolist() == ["0", "01", "1"]


@pytest.mark.parametrize(
    ("content", "expected_names"),
    [
        ("tags,x,y\n" + "Action|Comedy,0.3,a\nDrama|War,0.5,b\n" * 4, ["tags", "x"]),
        ("1st visit,y\n" + "2020-01-05,a\n2021-03-05,b\n" * 4, ["1st visit"]),
        ("Jan 2020,y\n" + "5 kg,a\n7 kg,b\n" * 4, ["Jan 2020"]),
        ("c,s,y\ngreen,XL,c\n" + "red,S,a\nblue,M,b\n" * 3 + "red,S,a\n", ["c", "s"]),
    ],
)
def test_header_and_separator_are_detected_despite_ambiguous_cells(
    content, expected_names, tmp_path
):
    data = load_content(tmp_path, "\ufeff" + content, encoding="UTF8").data
    assert (data.schema.inputs, len(data)) == (expected_names, 8)


def test_short_row_with_leading_hash_is_not_comment(tmp_path):
    with pytest.raises(InputError, match="line 82 has the wrong column count"):
        load_content(tmp_path, HEADER + BODY + "#N/A,1\n")


@pytest.mark.parametrize("header", ["1.1,1.2,1.10,y", "700,600,500,y", "-1,0,1,y", "5%,1%,9%,y"])
@pytest.mark.parametrize("labels", [LABELS, IS_BIG * 1], ids=["text", "integers"])
def test_ambiguous_numeric_header_requires_option(header, labels, tmp_path):
    body = CLEAN_TABLE.assign(y=SIZES * 2, label=labels).to_csv(index=False, header=False)
    with pytest.raises(InputError, match="may be column names or data.*data.header"):
        load_content(tmp_path, f"{header}\n{body}")
    for options in {"header": True}, {"target": "y"}:
        data = load_content(tmp_path, f"{header}\n{body}", **options).data
        assert (len(data), data.schema.inputs) == (ROW_COUNT, header.split(",")[:-1])


def test_headerless_first_row_is_data_if_its_text_recurs_or_is_missing(tmp_path):
    rare_class_content = "9,1,rare\n" + BODY * 2 + "8,2,rare\n"
    assert len(load_content(tmp_path, rare_class_content).data) == 2 * ROW_COUNT + 2
    content = "9,1,ND,1\n" + "1,5,2,0\n3,2,7,1\n" * 4
    assert len(load_content(tmp_path, content, missing=["ND"]).data) == 9


@pytest.mark.parametrize(
    ("row_index", "cell"),
    [
        (0, "a" * 140_000),
        (0, "some, more words\n" * 9_000),
        (350, 'a "b" ' * 25_000),
        (350, "a" * 2_500_000),
        (350, ("a" * 999 + "\n") * 2_500),
    ],
    ids=["first", "first multiline", "quoted", "long line", "long multiline"],
)
def test_long_cell_is_read_intact(row_index, cell, tmp_path):
    table = pd.DataFrame({"x": "1.5", "note": "plain", "y": np.resize(LABELS, 400)})
    table.loc[row_index, "note"] = cell
    # The comment requires a pass of the line-by-line parser.
    (path := tmp_path / "t.csv").write_text(table.to_csv(index=False) + "# end\n")
    for chunk_rows in None, 100:
        chunks = read_chunks(path, FileOptions(), TableHints(chunk_rows=chunk_rows))
        frame = pd.concat(chunk.frame for chunk in chunks)
        assert frame.to_numpy().tolist() == table.to_numpy().tolist()


def test_line_length_error_names_limit_beyond_sample(tmp_path):
    with pytest.raises(InputError, match="line 352 exceeds the line length limit"):
        load_content(tmp_path, build_csv_with_notes({350: "a" * 9_000_000}))
