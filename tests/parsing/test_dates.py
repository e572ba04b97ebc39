"""Round-trip tests: dates are formatted with `strftime` and then parsed."""

from datetime import date, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date, format_datetime

from lvcnet import InputError
from lvcnet.parsing import dates
from tests.parsing.conftest import fit_column, parse_cells

SECONDS = np.random.default_rng(0).integers(30 * 365 * 86_400, size=200)
TIMESTAMPS = pd.Series(pd.Timestamp("1992-01-01") + pd.to_timedelta(SECONDS, "s"))
# Keyed by the resolution of the formats.
FORMATS = {
    "s": "%Y-%m-%dT%H:%M:%SZ|%Y-%m-%d-%H:%M:%S|%Y-%m-%d_%H-%M-%S|%Y%m%dT%H%M%S|%c|%m/%d/%y %r"
    "|%d/%b/%Y:%H:%M:%S +0000|%a, %d %b %Y %H:%M:%S GMT|%d%b%Y:%H:%M:%S|%Y-%m-%d-%H.%M.%S.%f",
    "min": "%d.%m.%Y, %H:%M|%B %d, %Y at %I:%M %p|%H:%M %d/%m/%Y|%Y/%m/%d %H:%M",
    "h": "%Y-%m-%d %H",
    "D": "%Y-%m-%d|%-m/%-d/%Y|%d-%m-%y|%d. %m. %Y|%d-%b-%y|%A, %B %-dth, %Y|%Y.%m.%d|%b. %d %Y",
    "M": "%b-%y|%B %Y|%m/%Y|%Y-%m|%b '%y|%Y %b|%m/%y|%b%Y|%YM%m|%m.%Y",
}


def to_epoch_days(timestamps):
    return ((timestamps - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


@pytest.mark.parametrize(
    ("date_format", "resolution"),
    [
        (date_format, resolution)
        for resolution, formats in FORMATS.items()
        for date_format in formats.split("|")
    ],
)
def test_date_formats_round_trip_in_training_and_inference(date_format, resolution):
    cells = TIMESTAMPS.dt.strftime(date_format)
    expected = to_epoch_days(TIMESTAMPS.dt.to_period(resolution).dt.start_time)
    column, values = fit_column(cells)
    assert column.kind == "date"
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-7)
    assert [parse_cells(column, cells[i : i + 1])[0] for i in range(20)] == values[:20].tolist()
    day_first, month_first = TIMESTAMPS.dt.strftime("%d/%m/%Y"), TIMESTAMPS.dt.strftime("%m/%d/%Y")
    for training_cells in TIMESTAMPS, day_first, month_first:
        assert parse_cells(fit_column(training_cells)[0], cells) == values.tolist()


def test_time_zones_quarters_and_dtypes_parse_to_utc_days():
    column, expected = fit_column(TIMESTAMPS)[0], to_epoch_days(TIMESTAMPS)
    zoned = TIMESTAMPS.dt.tz_localize("UTC").dt.tz_convert("America/St_Johns")
    for cells in (
        zoned,
        zoned.astype(str),
        zoned.astype(object),
        TIMESTAMPS.astype("timestamp[s][pyarrow]"),
    ):
        np.testing.assert_allclose(parse_cells(column, cells), expected, rtol=0, atol=1e-7)
    quarters = TIMESTAMPS.dt.to_period("Q")
    for cells in quarters, quarters.astype(str), quarters.dt.strftime("Q%q %Y"):
        assert fit_column(cells)[1].tolist() == to_epoch_days(quarters.dt.start_time).tolist()
    assert parse_cells(column, ["19700102", "9999-12-31"]) == [1, date.max.toordinal() - 719_163]


def assert_parses_to(cells, timestamps):
    column, values = fit_column(list(cells))
    assert column.kind == "date"
    np.testing.assert_allclose(values, to_epoch_days(timestamps), rtol=0, atol=1e-9)
    assert parse_cells(fit_column(timestamps)[0], list(cells)) == values.tolist()


@pytest.mark.parametrize(
    ("date_format", "offset_hours"),
    [
        ("%Y/%m/%d %I:%M:%S %p GMT+5:30", 5.5),
        ("%Y/%m/%d %I:%M:%S %p GMT-3", -3),
        ("%Y-%m-%d %H:%M:%S UTC\u221209:30", -9.5),
        ("%Y-%m-%d %H:%M:%S +545", 5.75),
        ("%a %b %d %Y %H:%M:%S GMT%z (India Standard Time)", 5.5),
        ("%Y-%m-%dT%H:%M:%S%:z[Asia/Tokyo]", 9),
        ("%Y-%m-%d %H:%M:%S %z EST", -5),
        ("%Y-%m-%d %H:%M:%S Etc/UTC", 0),
        ("%Y-%m-%d:%H:%M:%S", 0),
        ("%Y:%m:%d %H:%M:%S", 0),
        ("%Y%m%d-%H%M%S", 0),
        ("%Y\u2011%m\u2011%d %H:%M:%S", 0),
        ("%Y年%m月%d日 %H時%M分%S秒", 0),
        ("%Y年%-m月%-d日(月)%H:%M:%S", 0),
        ("%Y년 %-m월 %-d일 %-H시 %-M분 %-S초", 0),
    ],
)
def test_timestamp_styles_parse_with_offset(date_format, offset_hours):
    zone = timezone(timedelta(hours=offset_hours))
    local_times = TIMESTAMPS.dt.tz_localize("UTC").dt.tz_convert(zone)
    assert_parses_to([time.strftime(date_format) for time in local_times], TIMESTAMPS)


@pytest.mark.parametrize("template", ["{:%Y%m%d-%H:%M:%S}:{:03}", "{:%d/%m/%Y %H:%M:%S}:{}"])
def test_milliseconds_after_colon_are_parsed(template):
    milliseconds = np.arange(len(TIMESTAMPS)) * 5
    cells = list(map(template.format, TIMESTAMPS, milliseconds))
    assert_parses_to(cells, TIMESTAMPS + pd.to_timedelta(milliseconds, "ms"))


@pytest.mark.parametrize("locale", ["zh", "ja", "ko", "de", "fr", "es", "pt", "ru", "pl", "it"])
@pytest.mark.parametrize("width", ["medium", "long", "full"])
def test_localized_dates_are_parsed(locale, width):
    days = TIMESTAMPS[:40].dt.floor("D")
    assert_parses_to([format_date(day, width, locale) for day in days], days)


@pytest.mark.parametrize(
    ("locale", "date_format", "resolution"),
    [
        ("zh", "y/M/d ah:mm:ss", "s"),
        ("ja", "y年M月d日 ah時mm分", "min"),
        ("ko", "y. M. d. a h:mm:ss", "s"),
        ("ja", "y年M月", "M"),
        ("de", "MMMM y", "M"),
        ("nl", "dd-MMM-y HH:mm", "min"),
    ],
)
def test_localized_times_and_months_are_parsed(locale, date_format, resolution):
    cells = [format_datetime(time, date_format, locale=locale) for time in TIMESTAMPS]
    assert_parses_to(cells, TIMESTAMPS.dt.to_period(resolution).dt.start_time)


@pytest.mark.parametrize(
    "template", ["SET-{}", "PRO-20{}", "2023-02-{} 9:00-5:30", "20{}\u201311", "{} pro 1"]
)
def test_codes_and_ranges_are_not_dates(template):
    assert fit_column([template.format(n) for n in range(10, 28)] * 3)[0].kind == "category"


@pytest.mark.parametrize(
    "cell", ["2023-02-29", "31/04/2024", "2024-13-01", "2024-01-01 25:00", "45000"]
)
def test_invalid_date_raises(cell):
    with pytest.raises(InputError, match=f"must contain dates, but row 2 has '{cell}'"):
        parse_cells(fit_column(TIMESTAMPS)[0], ["2024-02-29", cell])


@pytest.mark.parametrize(
    "years",
    [
        range(1950, 2000),
        range(1930, 2015),
        range(1920, 1990),
        range(2001, 2027),
        range(2024, 2034),
        [*range(1932, 1946), *range(2010, 2021)],
    ],
    ids=lambda years: f"{years[0]}-{years[-1]}",
)
def test_two_digit_year_window_is_fixed_in_training(years, monkeypatch):
    def set_current_year(year):
        monkeypatch.setattr(dates, "date", type("date", (), {"today": lambda: date(year, 6, 1)}))

    timestamps = pd.Series([pd.Timestamp(year, 3, 17) for year in years])
    set_current_year(2027)
    column, values = fit_column(timestamps.dt.strftime("%d/%m/%y"))
    assert values.tolist() == to_epoch_days(timestamps).tolist()
    set_current_year(2090)
    future_date = pd.Timestamp(years[-1] + 2, 3, 17)
    expected = to_epoch_days(pd.Series([future_date])).tolist()
    for fitted_column in column, fit_column(timestamps)[0]:
        assert parse_cells(fitted_column, ["17/03/" + str(years[0])[2:]]) == [values[0]]
        assert parse_cells(fitted_column, [future_date.strftime("%d/%m/%y")]) == expected
