"""A parser for formatted amounts, such as (1,234.50), $56.7M, <0.5, 1h 30m and 7:53 pm."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lvcnet.parsing.cells import DigitPattern
from lvcnet.parsing.units import normalize_case

_CURRENCY_SYMBOLS = {
    "usd": "$",
    "us$": "$",
    "eur": "\u20ac",
    "gbp": "\u00a3",
    "jpy": "\u00a5",
    "inr": "\u20b9",
}
_CURRENCY_SIGN = "[$\u00a3\u00a5\u058f\u09f3\u0e3f\u17db\u20a0-\u20cf]"
# The major currencies, which any column accepts before or after the number.
_CURRENCY = re.compile(
    rf"(?:\b(?:us|[rca]|au|ca|nz|hk))?\$|{_CURRENCY_SIGN}"
    r"|(?<![a-z])(?:usd|eur|gbp|jpy|inr|chf|cad|aud|cny|sek|nok|dkk|pln|brl)(?![a-z])"
)
# Letters before a number may be a currency (Rs. 12, NT$12) or part of a code (rs12).
_PREFIX = re.compile(
    rf"[-+(<>=\u2264\u2265 ]*(?P<text>(?P<name>[^\W\d_]{{1,4}}{_CURRENCY_SIGN}?|[sb]/)\.?)"
    r"(?=[-+( ]*9)"
)
_TYPOGRAPHIC_CHARACTERS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d", "-")
    | dict.fromkeys("\u061c\u200e\u200f", "")  # text direction marks
    | {sign: unicodedata.normalize("NFKC", sign) for sign in "\uff04\uff05\uffe1\uffe5\uffe6"}
    | {"\u2019": "'"}
)
_SIGNED_AMOUNT = re.compile(
    r"(?P<bound>[<>]=?|[\u2264\u2265])? ?(?P<sign>[-+]?) ?(?P<body>.*?) ?(?P<trailing_sign>[-+]?)"
)
_CLOCK_TIME = re.compile(
    r"(?:(9+) days?,? (\+?))?(9+):99(:99)?([.,]9+|(?<=:99:99):999)? ?(?:([ap])\.?m\.?|h|z|utc)?"
)
_MERIDIEM_HOUR = re.compile(r"(99?)(\.99)? ?([ap])\.?m\.?")
_UNIT_CHARACTER = r"(?:[^\W\d_]|[%/\u00b0\u2030'\"\u00b2\u00b3])"
# Only the last term's unit may have two words.
_TERM = re.compile(
    r"([.,]?9(?:[9.,]|[ '](?=999))*(?:e[-+]?9+)?) ?"
    rf"({_UNIT_CHARACTER}*(?: {_UNIT_CHARACTER}+(?=\.?$))?)(?:\.$|,? ?)"
)
_MAX_PATTERN_LENGTH = 400


class Term(NamedTuple):
    """One number of an amount, with its unit suffix."""

    digits: str  # such as 9,999.99
    suffix: str


class Amount(NamedTuple):
    """The syntax of a digit pattern. Its value is the sum of its terms."""

    terms: tuple[Term, ...]
    is_negative: bool = False
    currency: str = ""
    bound: str = ""  # the inequality of a censored value, as in <0.5 and 100+
    clock: str = ""  # "h:m", "h:m:s", "am" or "pm"
    # pandas and Python format minus one hour as "-1 days +23:00:00".
    sign_applies_to_days: bool = False

    @property
    def suffixes(self) -> set[str]:
        return {term.suffix for term in self.terms}


def find_letter_prefix(pattern_text: str) -> str:
    """Return the lowercase letters that precede the number, as in Rs. 9,999.

    Return "" if there are none, or if they are a major currency.
    """
    match = _PREFIX.match(pattern_text.translate(_TYPOGRAPHIC_CHARACTERS).lower())
    return match["name"] if match and not _CURRENCY.fullmatch(match["name"]) else ""


@lru_cache(4096)
def parse_amount(pattern_text: str, column_currency: str = "") -> Amount | None:
    """Parse the text of a `DigitPattern`, or return None if it is not an amount.

    A letter prefix other than a major currency is accepted only if it is `column_currency`.
    """
    if "9" not in pattern_text or len(pattern_text) > _MAX_PATTERN_LENGTH:
        return None
    text, currencies = normalize_case(pattern_text.translate(_TYPOGRAPHIC_CHARACTERS)), set()
    if (prefix := _PREFIX.match(text)) and prefix["name"] == column_currency:
        currencies.add(column_currency)
        text = text[: prefix.start("text")] + text[prefix.end() :]
    currencies |= {_CURRENCY_SYMBOLS.get(code, code) for code in _CURRENCY.findall(text)}
    text = _CURRENCY.sub("", text).strip()
    text = re.sub(r"(?<=9[.,])--?$", "", text)  # 12.- is a price without cents
    text = re.sub(r"^\((.+)\)( ?%)?$", r"-\1\2", text)  # accounting notation for negatives
    if re.fullmatch(r"-?p(?:9+[dw])?(?:t(?:[9.]+[hmMs])+)?", text):  # an ISO 8601 duration
        text = re.sub("[pt]", "", text.lower()).replace("m", "min")
    match = _SIGNED_AMOUNT.fullmatch(text)
    if match is None or len(currencies) > 1 or (match["sign"] and match["trailing_sign"]):
        return None
    amount = _parse_clock_time(match["body"]) or _parse_quantity(match["body"])
    return amount and amount._replace(
        is_negative="-" in (match["sign"], match["trailing_sign"]),
        currency="".join(currencies),
        bound=match["bound"] or match["trailing_sign"].strip("-"),
    )


def _parse_clock_time(body: str) -> Amount | None:
    if match := _MERIDIEM_HOUR.fullmatch(body):
        terms = [Term(match[1], "h"), Term("99", "min")][: 1 + bool(match[2])]
        return Amount(tuple(terms), clock=f"{match[3]}m")
    if not (match := _CLOCK_TIME.fullmatch(body)):
        return None
    days, _, hours, seconds, fraction, meridiem = match.groups("")
    terms = [Term(days, "d")] * bool(days) + [Term(hours, "h"), Term("99", "min")]
    terms += [Term("99", "s")] * bool(seconds)
    terms[-1] = Term(terms[-1].digits + re.sub("[,:]", ".", fraction), terms[-1].suffix)
    clock = f"{meridiem}m" if meridiem else "h:m:s" if seconds or days else "h:m"
    return Amount(tuple(terms), clock=clock, sign_applies_to_days=bool(days))


def _parse_quantity(body: str) -> Amount | None:
    terms, end = [], 0
    while end < len(body) and (match := _TERM.match(body, end)):
        terms.append(Term(match[1], match[2].replace("per ", "/")))
        end = match.end()
    suffixes = [term.suffix for term in terms]
    if end < len(body) or not terms or (len(terms) > 1 and len(set(suffixes) - {""}) < len(terms)):
        return None
    if any(re.match(r"(st|nd|rd|th)\b", suffix) for suffix in suffixes):
        return None  # an ordinal such as 4th is a category
    is_valid = all(
        _build_float_template(term.digits, ".") or _build_float_template(term.digits, ",")
        for term in terms
    )
    return Amount(tuple(terms)) if is_valid else None


@lru_cache(4096)
def _build_float_template(digits: str, decimal: str) -> str | None:
    """Convert 9,999.99 to 9999.99, or return None if `decimal` cannot be its decimal separator."""
    thousands_separator = "[.' ]" if decimal == "," else "[,' ]"
    grouped = rf"9{{1,3}}(?:{thousands_separator}99)*(?:{thousands_separator}999)+"
    ungrouped = rf"9*(?:[{decimal}]9*)?(?:e[-+]?9+)?"
    if not re.fullmatch(rf"{ungrouped}|{grouped}(?:[{decimal}]9*)?", digits):
        return None
    return re.sub(thousands_separator, "", digits).replace(",", ".")


def evaluate_amount(
    pattern: DigitPattern, amount: Amount, decimal: str, factors: dict[str, float]
) -> np.ndarray:
    """Return the values of `pattern` with the separator `decimal`, and NaN for invalid ones.

    `factors` maps each suffix to its conversion factor. A value below a detection limit is imputed
    as half the limit, and a value above a limit as the limit.
    """
    term_values, start = list[np.ndarray](), 0
    for digits, suffix in amount.terms:
        template = _build_float_template(digits, "." if amount.clock else decimal)
        if template is None or suffix not in factors:
            return np.full(len(pattern.indices), np.nan)
        values = pattern.parse_floats(start, template)
        if len(template) < len(digits):  # a leading zero, as in 0,123, excludes thousands grouping
            values = np.where(pattern.parse_integers(start, 1) == 0, np.nan, values)
        if amount.clock and suffix in ("min", "s"):
            values = np.where(values < 60, values, np.nan)
        if amount.clock in ("am", "pm") and suffix == "h":
            values = np.where(values <= 12, values % 12 + 12 * (amount.clock == "pm"), np.nan)
        is_negative = amount.is_negative and not (amount.sign_applies_to_days and term_values)
        term_values.append(values * (-factors[suffix] if is_negative else factors[suffix]))
        start += digits.count("9")
    total = sum(term_values[1:], term_values[0])
    return np.where(total > 0, total / 2, total) if amount.bound == "<" else total
