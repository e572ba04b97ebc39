"""A parser for dates, such as 2024-03-17T08:30Z, 17/03/24, March 17th, 2024, Mar-24 and 2024 Q1."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lvcnet.parsing import locales
from lvcnet.parsing.cells import DigitPattern

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4 if name == "september" else 3, None)
}
_WEEKDAY = r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b[., ]*"
# Rewrites to the syntax below, which retain every digit in its order.
_REWRITES = [
    (re.compile(regex), replacement)
    for regex, replacement in {
        "[\u061c\u200e\u200f]": "",  # text direction marks
        # Typographic dashes, except for the en dash of a range of years such as 2010-11.
        r"[\u2010\u2011\u2212]|(?<!^9999)\u2013|\u2013(?!99$)": "-",
        r"^9999:99:99 ": "9999-99-99 ",  # EXIF
        r"(:99.*?) ?(?:\([^9]+\)|\[[^9]+\])$": r"\1",  # a time zone's name
        # Chinese, Japanese and Korean: weekday, date, time and meridiem.
        r"\([^9]\)|[^9]曜日|[^9]요일|(?:星期|[周週])[^9]": " ",
        r"(?<=9999) ?[年년] ?(99?) ?[月월] ?": r"年\1月",
        r"(?<=9) ?[日일号]": " ",
        r"(?<=9)[時时点시] ?(?=9)|(?<=9)[分분] ?(?=9)": ":",
        r"(?<=9)[分분秒초]": "",
        r"(?:上午|午前|오전) ?([9:]+)": r" \1 am",
        r"(?:下午|午後|오후) ?([9:]+)": r" \1 pm",
    }.items()
]
_WORD = r"[^\W\d_]{3,}"
# A word between a day and a year, or next to a four-digit year. SET-12 is more likely a code.
_MAY_HAVE_MONTH_NAME = re.compile(
    rf"9[-/. ]+(?:de )?{_WORD}[-/., ]+(?:de )?99|{_WORD}\.? (?:de )?9999(?!9)|^9999\.? {_WORD}"
)
# A time zone's name is matched and ignored. Only a numeric offset is applied.
_ZONE_NAME = r"(?:[a-z]+/[a-z_/]+|z|utc|[a-z]{1,3}t\b)"
_TIME_SUFFIX = (
    rf"(?: ?(?P<meridiem>[ap])\.?m\.?)? ?{_ZONE_NAME}? ?"
    # A one-digit offset cannot be the end of a range, as in 9:00-5:30.
    r"(?:(?P<sign>[-+])(?P<zone_hour>99|(?<![9m]-)9)(?::?(?P<zone_minute>99))?(?!9)"
    rf"(?: {_ZONE_NAME}$)?)?"
)
_TIME_REGEXES = (
    re.compile(
        # The lookbehinds exclude the day of 2024-03-17:08:30 and the year of Mar-17-24:08:30.
        r"(?:^|,? (?:at |- )?|(?<!^9999-99)(?<!^[a-z]{3}-99)-|[t_,:])(?P<hour>99?):(?P<minute>99?)"
        r"(?::(?P<second>99?)(?:(?P<fraction_separator>[.,:])(?P<fraction>9+))?)?" + _TIME_SUFFIX
    ),
    # A time without a colon must directly follow a complete date.
    re.compile(
        r"(?:(?<=9999.99.99)[-t_ ]|(?<=99999999)[t_]|(?<=99999999)[- ](?=9{6})|(?<=.99.9999) )"
        r"(?P<hour>99?)(?:[-.h]?"
        r"(?P<minute>99)(?:[-.]?(?P<second>99)(?:\.(?P<fraction>9+))?)?)?" + _TIME_SUFFIX
    ),
)
_PLACEHOLDERS = {
    "Y": "(?P<year>9999)",
    "y": "(?P<year>9999|99)",
    "M": "(?P<month>99?)",
    "N": rf"(?P<month_name>{'|'.join(_MONTH_NUMBERS)})\.?",
    "D": r"(?P<day>99?)(?:st|nd|rd|th|\.)?",
    "_": "(?:[-/,.'] *| +(?:of )?)?",
}
_DATE_REGEXES = [
    re.compile("".join(_PLACEHOLDERS.get(token, token) for token in re.split("<(.)>", template)))
    for template in (
        r"<Y>[-/.] ?<M>[-/.] ?<D>",
        r"<Y>年<M>月<D>",
        r"<Y>年<M>月",
        r"(?P<month_or_day>99?)[-/.] ?(?P<day_or_month>99?)[-/.] ?<y>",
        r"<D><_><N><_><y>",
        r"<N><_>'?<y>",
        r"<N><_><D>(?:[-/,.] *| +)'?<y>",
        r"<Y><_><N>(?:<_><D>)?",
        r"<Y>(?:[-/]|m)(?P<month>99)",
        r"<M>[-/.]<Y>",
        r"(?P<month>99)/<y>",
        r"<Y><_>q(?P<quarter>9)",
        r"q(?P<quarter>9)[-/ ']+<y>",
        r"<Y>(?P<month>99)(?P<day>99)",
    )
]
_MAX_PATTERN_LENGTH = 80
_MICROSECONDS_PER_DAY = 86_400_000_000


class _DateLayout(NamedTuple):
    """The fields of a date pattern, keyed by the name of their regex group."""

    digit_spans: dict[str, tuple[int, int]]  # (start, length) among the pattern's digits
    text_fields: dict[str, str]


def _mask_match(text: str, match: re.Match[str] | None) -> str:
    """Overwrite `match` with spaces, which preserves the offsets of the remaining text."""
    if match is None:
        return text
    return text[: match.start()].ljust(match.end()) + text[match.end() :]


def _translate_date_words(text: str) -> str:
    """Translate month names to English, and remove weekday names and connecting words."""
    month_names = ["", *_MONTH_NAMES.split()]

    def translate_word(match: re.Match[str]) -> str:
        number = locales.load_date_words().get(match[1])
        return match[0] if number is None else month_names[number]

    text = re.sub(rf"({_WORD}(?:-feira)?)\.?", translate_word, text)
    # The Russian and Ukrainian abbreviations of "year" follow the year.
    return re.sub(r" (?:de|um|\u00e0|[\u0433\u0440]\.)(?![^ ,])", "", text).lstrip(", ")


@lru_cache(4096)
def _parse_layout(pattern_text: str) -> _DateLayout | None:
    if len(pattern_text) > _MAX_PATTERN_LENGTH or pattern_text.count("9") < 2:
        return None
    text = pattern_text.lower()
    for regex, replacement in _REWRITES:
        text = regex.sub(replacement, text)
    text = " ".join(text.split())
    layout = _match_layout(text)
    if layout is None and _MAY_HAVE_MONTH_NAME.search(text):
        return _match_layout(_translate_date_words(text))
    return layout


def _match_layout(pattern_text: str) -> _DateLayout | None:
    remainder = _mask_match(pattern_text, re.match(_WEEKDAY, pattern_text))
    time_match = next(filter(None, (regex.search(remainder) for regex in _TIME_REGEXES)), None)
    remainder = _mask_match(remainder, time_match)
    span = len(remainder) - len(remainder.lstrip()), len(remainder.rstrip())
    date_matches = (regex.fullmatch(remainder, *span) for regex in _DATE_REGEXES)
    date_match = next(filter(None, date_matches), None)
    if date_match is None:
        return None
    layout = _DateLayout({}, {})
    for match in filter(None, (date_match, time_match)):
        for name, text in match.groupdict("").items():
            if "9" in text:
                layout.digit_spans[name] = pattern_text[: match.start(name)].count("9"), len(text)
            elif text:
                layout.text_fields[name] = text
    return layout


def is_date(pattern: DigitPattern) -> bool:
    return _parse_layout(pattern.text) is not None


def is_date_without_day(pattern: DigitPattern) -> bool:
    layout = _parse_layout(pattern.text)
    return layout is not None and not layout.digit_spans.keys() & {"day", "month_or_day"}


def get_two_digit_years(pattern: DigitPattern) -> np.ndarray:
    """Return the distinct years of `pattern` if they have two digits, else an empty array."""
    layout = _parse_layout(pattern.text)
    if layout is None or layout.digit_spans["year"][1] != 2:
        return np.zeros(0, int)
    return np.unique(pattern.parse_integers(*layout.digit_spans["year"]))


def parse_epoch_days(pattern: DigitPattern, last_year: int) -> np.ndarray:
    """Return days since 1970 of shape (2, values): month first, then day first. NaN is invalid.

    A two-digit year maps into the 100 years that end with `last_year`.
    """
    layout = _parse_layout(pattern.text)
    assert layout is not None
    fields = {
        name: pattern.parse_integers(start, min(length, 6))
        for name, (start, length) in layout.digit_spans.items()
    }
    year, ones = fields["year"], np.ones(len(pattern.indices), int)
    if layout.digit_spans["year"][1] == 2:
        year = last_year - (last_year - year) % 100
    if "month_or_day" in fields:
        month = np.stack([fields["month_or_day"], fields["day_or_month"]])
        day = month[::-1]
    else:
        if "quarter" in fields:
            month = 3 * fields["quarter"] - 2
        else:
            named_month = _MONTH_NUMBERS.get(layout.text_fields.get("month_name", ""), 1) * ones
            month = fields.get("month", named_month)
        day = fields.get("day", ones)
    epoch_months = 12 * (year - 1970) + month - 1
    first_month = int(epoch_months.min())
    month_range = np.arange(first_month, epoch_months.max() + 2).astype("datetime64[M]")
    month_starts = month_range.astype("datetime64[D]").astype(int)
    month_indices = epoch_months - first_month
    epoch_days = month_starts[month_indices] + day - 1
    microseconds, is_valid_time = _compute_time_of_day(fields, layout)
    is_valid_day = (day >= 1) & (epoch_days < month_starts[month_indices + 1])
    is_valid = is_valid_time & (month >= 1) & (month <= 12) & is_valid_day
    if "day" not in fields and "month_or_day" not in fields:
        is_valid &= (year >= 1600) & (year <= 2200)  # 1234-05 is more likely a code
    days = (epoch_days * _MICROSECONDS_PER_DAY + microseconds) / _MICROSECONDS_PER_DAY
    return np.broadcast_to(np.where(is_valid, days, np.nan), (2, len(pattern.indices)))


def _compute_time_of_day(
    fields: dict[str, np.ndarray], layout: _DateLayout
) -> tuple[np.ndarray, np.ndarray]:
    """Return the microseconds since midnight in UTC, and a mask of the valid times."""
    hour, minute, second, fraction, zone_hour, zone_minute = (
        fields.get(name, np.zeros((), int))
        for name in ("hour", "minute", "second", "fraction", "zone_hour", "zone_minute")
    )
    is_valid = (hour <= 24) & (minute < 60) & (second <= 60)
    if "meridiem" in layout.text_fields:
        hour = np.where(hour > 12, hour, hour % 12 + 12 * (layout.text_fields["meridiem"] == "p"))
    offset_sign = -1 if layout.text_fields.get("sign") == "-" else 1
    offset_minutes = (60 * zone_hour + zone_minute) * offset_sign
    seconds = 60 * (60 * hour + minute - offset_minutes) + second
    fraction_length = min(layout.digit_spans.get("fraction", (0, 6))[1], 6)
    if layout.text_fields.get("fraction_separator") == ":":
        fraction_length = max(fraction_length, 3)  # milliseconds, which may be unpadded
    return 1_000_000 * seconds + fraction * 10 ** (6 - fraction_length), is_valid
