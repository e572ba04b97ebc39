"""Round-trip tests: numbers are formatted with Python's format strings and then parsed."""

from datetime import time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lvcnet import InputError
from lvcnet.parsing.cells import DistinctValues
from lvcnet.parsing.inference import CellOptions, infer_schema
from lvcnet.parsing.numbers import NumberColumn
from tests.parsing.conftest import fit_column, parse_cells, to_series

RNG = np.random.default_rng(0)
VALUES = (RNG.normal(size=60) * 10.0 ** RNG.integers(7, size=60)).round(2)
SWAP_SEPARATORS = str.maketrans(".,", ",.")
STYLES = {
    "unformatted": "{}".format,
    "signed": "{:+.2f}".format,
    "exponent": "{:.10E}".format,
    "thousands": "{:,.2f}".format,
    "decimal comma": lambda value: f"{value}".translate(SWAP_SEPARATORS),
    "thousands points": lambda value: f"{value:,.2f}".translate(SWAP_SEPARATORS),
    "no-break spaces": lambda value: f"{value:,.2f}".replace(",", "\u202f").replace(".", ","),
    "swiss": lambda value: f"CHF {value:,.2f}".replace(",", "'"),
    "dollars": lambda value: f"{'-' * int(value < 0)}${abs(value):,.2f}",
    "trailing euro sign": lambda value: f"{value:,.2f}\u00a0\u20ac".translate(SWAP_SEPARATORS),
    "parentheses": lambda value: f"(${-value:,.2f})" if value < 0 else f" ${value:,.2f} ",
    "trailing minus": lambda value: f"{-value:.2f}-" if value < 0 else f"{value:.2f}",
    "typographic minus": lambda value: f"{value}".replace("-", "\u2212"),
    "en dash": lambda value: f"{value:.2f}".replace("-", "\u2013"),
    "em dash": lambda value: f"{value:,.2f}".replace("-", "\u2014 "),
    "no-break hyphen": lambda value: f"{value:.10e}".replace("-", "\u2011"),
    "direction mark": lambda value: f"{value}".replace("-", "\u200e-"),
    "fullwidth": lambda value: f"\uffe5{value}".replace("-", "\uff0d"),
    "baht": lambda value: f"\u0e3f{value:,.2f}",
}


@pytest.mark.parametrize("style", STYLES)
def test_number_styles_round_trip_regardless_of_training_style(style):
    cells = [*map(STYLES[style], VALUES), "", "n/a", "-", None]
    expected = [*VALUES, *[np.nan] * 4]
    np.testing.assert_array_equal(fit_column(cells)[1], expected)
    for training_cells in pd.Series(VALUES), list(map(STYLES["thousands points"], VALUES)):
        np.testing.assert_array_equal(parse_cells(fit_column(training_cells)[0], cells), expected)


@pytest.mark.parametrize("seed", range(20))
def test_fast_path_matches_pattern_parser(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=40) * 10.0 ** rng.integers(-1, 5, size=40)
    templates = rng.choice(["{:.0f}", "{:.1f}", "{:.3f}", "{:+.3f}", "{:07.3f}", "{:.1e}", "NA"], 3)
    decimal = ".,"[seed % 2]
    cells = to_series(
        [rng.choice(templates).format(number).replace(".", decimal) for number in numbers]
    )
    column, distinct = NumberColumn.infer_schema("x", []), DistinctValues.from_series(cells)
    fast = column.parse_numeric_strings(cells)
    reference = column.build_parsed_column(cells, distinct, column.parse_patterns(distinct))
    np.testing.assert_equal(vars(fast), vars(reference))


@pytest.mark.parametrize(
    ("format_count", "unit", "scale"),
    [
        (lambda n: f"{n / 8} kg", "kg", 1 / 8),
        (lambda n: f"{n / 8} KG" if n > 7 else f"{n * 125}g", "kg", 1 / 8),
        (lambda n: f"${n / 10}M" if n > 9 else f"${n * 100}K", "$", 1e5),
        (lambda n: f"{n / 10}k" if n > 9 else f"{n * 100}", "", 100),
        (lambda n: f"{n / 4} bn \u20ac".replace(".", ","), "\u20ac", 2.5e8),
        (lambda n: f"{n}m", "m", 1),
        (lambda n: f"{n / 10}M", "", 1e5),
        (lambda n: f"{n / 10}m" if n > 9 else f"{n}00000", "", 1e5),
        (lambda n: f"{n // 12}y {n % 12}m" if n > 30 else f"{n}M", "month", 1),
        (lambda n: f"{n * 40 // 60}:{n * 40 % 60:02}", "times, in days", 40 / 86_400),
        (lambda n: f"{n / 2}%", "%", 0.5),
        (lambda n: f"{n}.5 \u00b0C".replace(".5", ".0"), "\u00b0c", 1),
        (lambda n: f"{n} mg/dL", "mg/dl", 1),
        (lambda n: f"{n} m\u00b2", "m\u00b2", 1),
        (lambda n: f"{n} m2", "m\u00b2", 1),
        (lambda n: f"{n} sq ft", "sq ft", 1),
        (lambda n: f"${n}/hr", "$/hr", 1),
        (lambda n: f"{n} room{'s' * (n > 1)}", "rooms", 1),
        (lambda n: f"{n // 12}'{n % 12}\"", "ft", 1 / 12),
        (lambda n: f"{n} min" if n < 50 else f"{7 * n // 420}h {n % 60}m", "min", 1),
        (lambda n: f"{n // 4:02}:{15 * (n % 4):02}", "times, in days", 1 / 96),
        (lambda n: time(n // 4, 15 * (n % 4)).strftime("%I:%M %p"), "times, in days", 1 / 96),
        (lambda n: str(timedelta(minutes=95 * n)), "times, in days", 95 / 1440),
        (lambda n: str(pd.Timedelta(seconds=-1000.5 * n)), "times, in days", -1000.5 / 86_400),
        (lambda n: str(timedelta(minutes=n)).removeprefix("0:"), "times, in days", 1 / 1440),
        (lambda n: pd.Timedelta(minutes=n).isoformat(), "d", 1 / 1440),
    ],
)
def test_amounts_and_times_convert_to_column_unit(format_count, unit, scale):
    counts = np.arange(1, 81)
    column, values = fit_column([format_count(n) for n in counts.tolist()])
    assert (column.kind, column.unit_name) == ("number", unit)
    np.testing.assert_allclose(values, counts * scale)
    assert [parse_cells(column, [format_count(n)])[0] for n in (3, 70)] == [values[2], values[69]]


def test_censored_values_are_imputed_from_detection_limit():
    cells = ["<0.5", "< 0.5", ">100", "\u22640.5", "100+", *(f"{n}.25" for n in range(1, 20))]
    assert fit_column(cells)[1][:6].tolist() == [0.25, 0.25, 100, 0.5, 100, 1.25]


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3+"],
        ["<100", "500", ">=1000"],
        ["3G", "4G", "5G"],
        ["1st", "2nd", "3rd"],
        ["1", "2", "more"],
        ["1 year", "2 years", "monthly"],
        [f"{row}{letter}" for row in range(1, 4) for letter in "ABCDEF"],
        ["0-9", "10-19", "20-29"],
        ["<=2.5", ">2.5"],
        [*["1st", "2nd", "3rd"], *(f"{n}th" for n in range(4, 20))],
        [f"{n}{sign}" for n in range(1, 7) for sign in ("+", "", "-")],
        [f"60:{n}" for n in range(45, 64)],
        [f"{n}/10" for n in (9, 10, 11, 12, 13)],
        ["10/20", "11/20", "12/20"],
        [f"{n}/{n - 1999:02}" for n in range(2000, 2013)],
        [f"{month:02}/{day:02}" for month in range(1, 9) for day in (1, 30)],
    ],
    ids=str,
)
def test_number_like_codes_are_inferred_as_categories(levels):
    assert sorted(fit_column(levels * 5)[0].categories) == sorted(levels)


KILOGRAMS = [f"{n}.5 kg" for n in range(30)]
PERCENTAGES, TIMES = [f"{n}%" for n in range(80)], [f"{n}:30" for n in range(24)]
DECIMALS, FRACTIONS = [f"{n / 7:.3f}" for n in range(60)], [f"0.{n}" for n in range(99)]
GROUPED = [f"{n:,}" for n in range(800, 2_000_000, 9001)]


@pytest.mark.parametrize(
    ("training_cells", "cells", "expected"),
    [
        (KILOGRAMS, ["500 g", "2", "1,5 kg", "1 tonne"], [0.5, 2, 1.5, 1000]),
        (KILOGRAMS, ["3 cm"], r"must contain numbers \(kg\), but row 1 has '3 cm'"),
        (["$1.50", "$2.25"], ["3 USD", "4"], [3, 4]),
        (["$1.50", "$2.25"], ["\u20ac3"], "row 1 has '\u20ac3'"),
        (DECIMALS, ["$3", "$4", "\u20ac5"], "row 3 has '\u20ac5'"),
        (DECIMALS, ["2m"], "row 1 has '2m'"),
        (DECIMALS, ["12:30"], "row 1 has '12:30'"),
        (DECIMALS, pd.Series(pd.to_timedelta([1], "h")), "must contain numbers"),
        (DECIMALS, ["4,321"], "decimals or thousands: set decimal"),
        (DECIMALS, ["4,321", "1.5", "2.5", "3.5"], "'4,321', whose separator could"),
        (DECIMALS, ["4,321", "0,5", "1,25", "2,5"], [4.321, 0.5, 1.25, 2.5]),
        (DECIMALS, ["4.321", "0,5"], "row 2 has '0,5'"),
        (DECIMALS, ["1.5", "2.5", "0,5"], "not consistent.*row 3 has '0,5', but row 1 has '1.5'"),
        (DECIMALS, ["15%", "40%"], "were smaller and had no % sign"),
        (
            DECIMALS,
            pd.Series([4.321, "0,5", True, Decimal("1.5"), None]),
            [4.321, 0.5, 1, 1.5, None],
        ),
        (GROUPED, ["4,321", "2.5k"], [4321, 2500]),
        (GROUPED, ["4.321"], "could denote decimals or thousands"),
        (GROUPED, ["4,321"] * 30 + ["1,5"] * 3, "row 31 has '1,5', but that is insufficient"),
        (GROUPED, ["4,321"] * 533 + ["1,5"] * 67, [4.321] * 533 + [1.5] * 67),
        (GROUPED, ["4,321"] * 2000 + ["1,5"] * 30, "but that is insufficient"),
        (GROUPED, ["4,321"] + ["1,5"] * 2, "row 2 has '1,5', but that is insufficient"),
        (GROUPED, ["4,321"] + ["1,5"] * 3, [4.321, 1.5, 1.5, 1.5]),
        (FRACTIONS, ["12%"], [0.12]),
        ([*FRACTIONS, "1.3"], ["5%"], [0.05]),
        (PERCENTAGES, ["1"], [1]),
        (PERCENTAGES, pd.Series([0.12, 0.5, 1.05]), "were percentages"),
        (list(map(str, range(1000, 9999, 99))), ["1.250", "0.5", "0.25", "0.75"], "could denote"),
        ([f"{n}:35" for n in range(20, 50)], ["46:35:00"], "were shorter times"),
        ([f"{n} sec" for n in range(30)], ["1:30"], [90]),
        (PERCENTAGES, ["12", "0.5%"], [12, 0.5]),
        (PERCENTAGES, pd.Series([0.12, 0.5]), "were percentages"),
        (TIMES, ["6 pm", "0.5", "90 min"], [0.75, 0.5, 0.0625]),
        (TIMES, ["06:00:00:864"], [0.25001]),
        (TIMES, ["1830"], "were shorter times"),
        (TIMES, ["7:75"], "row 1 has '7:75'"),
        (["0", "1"], ["yes", "FALSE"], [1, 0]),
        (["0", "1", "2"], ["yes"], "row 1 has 'yes'"),
        (pd.Series([0, 1]), pd.Series([True, None]), [1, None]),
    ],
)
def test_inference_cells_follow_training_format(training_cells, cells, expected):
    column = fit_column(training_cells)[0]
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            parse_cells(column, cells)
    else:
        np.testing.assert_allclose(parse_cells(column, cells), np.array(expected, float))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*DECIMALS, "1O"], "row 61 has '1O'"),
        ([*DECIMALS, "5k"], "row 61 has '5k'"),
        ([*KILOGRAMS, "3 cm"], "row 31 has '3 cm'"),
        ([f"{sign}{n}" for n in range(30) for sign in "$\u00a3"], "row 2 has '\u00a30'"),
        ([*FRACTIONS, "12%", "15%"], "mixes fractions and percentages"),
        ([f"{n},500" for n in range(1, 50)] + ["12,5"], "row 50 has '12,5'"),
    ],
)
def test_invalid_training_values_raise(cells, message):
    with pytest.raises(InputError, match=message):
        fit_column(cells)


@pytest.mark.parametrize(("comma_count", "low"), [(67, 1000), (67, 100), (1, 1000)])
def test_few_decimal_commas_outweigh_default_and_other_columns(comma_count, low):
    amounts = RNG.integers(1000, 9999, 600).astype(float)
    amounts[:comma_count] = RNG.integers(low, 9 * low, comma_count) + 0.5
    cells = [f"{amount:,.2f}".removesuffix(".00").translate(SWAP_SEPARATORS) for amount in amounts]
    assert fit_column(cells)[1].tolist() == amounts.tolist()
    table = {"x": to_series(cells).rename("x"), "y": to_series(["0.5", "1.25"] * 300).rename("y")}
    assert infer_schema(table, 600, CellOptions(), {}).columns["x"][1].tolist() == amounts.tolist()


def test_dash_for_zero_cents_is_not_a_sign():
    cells = ["12,-", "12,50", "1.200,\u2013 \u20ac", "7,--", "3,25-"]
    assert fit_column(cells)[1].tolist() == [12, 12.5, 1200, 7, -3.25]


def test_decimal_option_overrides_training_format():
    assert parse_cells(fit_column(DECIMALS)[0], ["4,321"], decimal=",") == [4.321]
    assert parse_cells(fit_column(DECIMALS)[0], ["4,321"], decimal=".") == [4321]


def test_duration_and_time_dtypes_parse_to_equal_values():
    durations = pd.Series(pd.to_timedelta(np.arange(1, 30) * 47, "min"))
    times = (pd.Timestamp(0) + durations).dt.time
    representations = [
        durations,
        durations.astype(pd.ArrowDtype(pa.duration("s"))),
        pd.Series([duration.to_pytimedelta() for duration in durations], dtype=object),
        durations.astype(str),
        times,
        times.astype(pd.ArrowDtype(pa.time64("us"))),
    ]
    for training_cells in representations:
        column, values = fit_column(training_cells)
        for actual in values, *(parse_cells(column, cells) for cells in representations):
            np.testing.assert_allclose(actual, np.arange(1, 30) * 47 / 1440)


def test_missing_sentinel_matches_after_float32_rounding():
    column = fit_column(["1.5", "-999.9", "2.5"], missing=[-999.9])[0]
    assert np.isnan(parse_cells(column, pd.Series([-999.9], dtype="float32"))).all()
