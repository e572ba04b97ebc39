"""Currency prefixes and case-sensitive units, and the codes that resemble them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.datasets.sources import load_file
from lvcnet.estimators.inputs import to_rows
from lvcnet.parsing.formatting import format_values
from lvcnet.parsing.inference import IDENTIFIER
from lvcnet.parsing.numbers import NumberColumn
from tests.parsing.conftest import fit_column, get_drop_reason, parse_cells

AMOUNTS = np.random.default_rng(0).choice(50_000, 40, replace=False) + 1
COUNTS = range(1, 41)
PREFIX_TEMPLATES = (
    "Rs. {:,}|Rs.{}|Rs {}|Rp {}|RM{:.2f}|R {:,}|R{:.2f}|kr. {}|KES {}|NGN{:,}|Tk {:,}|Dhs. {:,.2f}"
    "|zł {}|S/ {:.2f}|NT${}|GH₵{}|CN¥{}|US${}|Rs. {:,} /kg"
)
CODE_TEMPLATES = (
    "{:04}.jpg|{}.PNG|{}.m|{}.mp4|{}.tar.gz|{:04}A|{:05}jpg|rs{}|R{}|SR {}|KES-{}|Lot {}"
)


@pytest.mark.parametrize("template", PREFIX_TEMPLATES.split("|"))
def test_currency_prefix_parses_as_number(template):
    cells = [*map(template.format, AMOUNTS), template.format(-1200), "-" + template.format(7)]
    column, values = fit_column([*cells, template.format(1_000_000), "n/a"])
    expected = [*AMOUNTS, -1200, -7]
    assert values[:-2].tolist() == expected == parse_cells(column, cells)
    assert parse_cells(column, [template.format(7), "8"]) == [7, 8]
    assert parse_cells(column, format_values(column, values[:3])) == expected[:3]
    for other_currency in "€7", "MXN 7":
        with pytest.raises(InputError, match=f"row 1 has '{other_currency}'"):
            parse_cells(column, [other_currency])


def test_major_currency_prefix_equals_its_sign():
    assert parse_cells(fit_column([f"USD {n:,}.00" for n in AMOUNTS])[0], ["$3"]) == [3]


@pytest.mark.parametrize("cell", ["Q1", "K12", "rs123", "CR 1,200"])
def test_letter_prefix_is_invalid_in_column_without_it(cell):
    with pytest.raises(InputError, match=f"row 1 has '{cell}'"):
        parse_cells(fit_column(pd.Series(AMOUNTS))[0], [cell])


@pytest.mark.parametrize("template", CODE_TEMPLATES.split("|"))
def test_file_names_and_codes_are_identifiers(template):
    assert get_drop_reason([template.format(n) for n in range(101, 201)]) == IDENTIFIER


@pytest.mark.parametrize(
    "levels",
    [
        [f"E{n}.9" for n in range(10, 40)],
        [f"{letter}{n}.65" for letter in "EKR" for n in range(10, 20)],
        ["MK 1", "MK 2", "SR 1"],
        ["1,200", "1,300", "CR 1,200", "CR 1,400"],
    ],
    ids=lambda levels: levels[-1],
)
def test_prefixed_codes_are_categories(levels):
    assert sorted(fit_column(levels * 5)[0].categories) == sorted(levels)


@pytest.mark.parametrize(
    ("unit", "other_unit", "factor"),
    [
        ("mW", "MW", 1e9),
        ("MW", "mW", 1e-9),
        ("MW", "kW", 1e-3),
        ("MWh", "mWh", 1e-9),
        ("mPa", "MPa", 1e9),
        ("MHz", "mHz", 1e-9),
        ("mhz", "mHz", 1e-9),
        ("kHz", "mHz", 1e-6),
        ("MHz", "mhz", 1),
        ("MHZ", "Mhz", 1),
        ("mW", "mw", 1),
        ("MB", "mb", 1),
        ("MB", "kB", 1e-3),
        ("Mb", "Gb", 1e3),
        ("Mbps", "mbps", 1),
        ("Mbps", "MBPS", 1),
        ("ml", "ML", 1),
        ("mph", "MPH", 1),
        ("MB", "Mb", None),
        ("Mb", "MB", None),
        ("GB", "Gb", None),
        ("Mbps", "MBps", None),
        ("MB/s", "Mb/s", None),
        ("mV", "MV", None),
        ("MJ", "mJ", None),
        ("MΩ", "mΩ", None),
        ("mW/cm²", "MW/cm²", None),
        ("MW", "mw", None),
    ],
)
def test_unit_case_is_converted_or_rejected(unit, other_unit, factor):
    cells, other_cells = ([f"{n} {suffix}" for n in COUNTS] for suffix in (unit, other_unit))
    column = fit_column(cells)[0]
    if factor:
        expected = np.array(COUNTS) * factor
        np.testing.assert_allclose(parse_cells(column, other_cells), expected)
        np.testing.assert_allclose(fit_column(cells * 2 + other_cells)[1][80:], expected)
        return
    with pytest.raises(InputError, match="must contain numbers"):
        parse_cells(column, other_cells[:1])
    for training_cells in cells + other_cells, [cells[0], other_cells[0]] * 10:
        with pytest.raises(InputError, match="must contain numbers"):
            fit_column(training_cells)


def test_lowercase_unit_accepts_one_case_per_table():
    """Model files before format 3 store every unit in lowercase."""
    column = NumberColumn("x", unit="mw")
    assert parse_cells(column, ["80 MW"]) == parse_cells(column, ["80 mW"]) == [80]
    with pytest.raises(InputError, match="mixes units: row 2 has '80 MW', but row 1 has '80 mW'"):
        parse_cells(column, ["80 mW", "80 MW"])
    assert parse_cells(NumberColumn("x", unit="mb"), ["80 Mb", "1 GB"]) == [80, 1000]
    assert parse_cells(NumberColumn("x", unit="/mwh", currency="$"), ["$8/MWh", "$2k"]) == [8, 2000]


LARGE_CODES = [2**60, 2**60 + 1, 2**61] * 10


@pytest.mark.parametrize(
    "cells",
    [
        *(pd.Series(LARGE_CODES, dtype=dtype) for dtype in ("int64", "uint64", object)),
        *(pd.Series([*LARGE_CODES, None], dtype=dtype) for dtype in ("Int64", "int64[pyarrow]")),
        pd.Series([-code for code in LARGE_CODES]),
        pd.Series([Decimal(code) for code in LARGE_CODES]),
        pd.Series([f"{code}" for code in LARGE_CODES]),
        pd.Series([f"{code + 10**30:,}" for code in LARGE_CODES]),
    ],
    ids=lambda cells: str(cells.dtype),
)
def test_integers_that_float64_merges_are_categories(cells):
    column, values = fit_column(cells)
    assert len(set(values[:3])) == len(column.categories) == 3
    assert parse_cells(column, cells[:3].astype(str)) == values[:3].tolist()
    assert parse_cells(column, cells[:3]) == values[:3].tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_large_integer_codes_stay_distinct_in_files(suffix, tmp_path):
    frame, path = pd.DataFrame({"product": LARGE_CODES, "y": ["a", "b"] * 15}), tmp_path / "table"
    getattr(frame, f"to_{suffix}")(path.with_suffix(f".{suffix}"), index=False)
    (column,) = load_file(path.with_suffix(f".{suffix}")).data.columns
    assert column.categories == list(map(str, LARGE_CODES[:3]))


def test_large_measurements_stay_numbers():
    nanoseconds = 1_700_000_000 * 10**9 + np.append(np.arange(5000) * 10**9, 1)
    for cells in pd.Series(nanoseconds), ["1e20", "1.0e20", "2e20"], ["1", "2", str(2**63 - 1)]:
        assert fit_column(cells)[0].kind == "number"


def test_large_integers_stay_distinct_beside_empty_cells_and_floats(tmp_path):
    codes = [5] * 150 + [2**53, 2**53 + 1] * 25
    lines = [f"{code},{index % 2}" for index, code in enumerate([*codes, "", ""])]
    (tmp_path / "codes.csv").write_text("\n".join(["code,y", *lines]))
    (column,) = load_file(str(tmp_path / "codes.csv")).data.columns
    assert set(column.categories) == set(map(str, codes))
    assert to_rows([[0.5, code] for code in codes])[:, 1].tolist() == codes
