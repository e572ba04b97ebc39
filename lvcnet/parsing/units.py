"""Units of measurement and the conversion factors between them."""

import re
from functools import cache

SECONDS_PER_DAY = 86_400
# The pseudo-unit of a column that abbreviates large numbers, as in 1.2k and $56.7M.
ABBREVIATED = "k"
DAYS = "d"
PERCENT = "%"

# Case is significant only in the M of 2.5M, in the prefix of these symbols (mW is not MW), and in
# the b of data sizes (Mb is not MB). An all-uppercase MBPS has no significant case.
_SI_SYMBOLS = {
    symbol.lower(): symbol
    for symbol in ("W", "Wh", "Hz", "Pa", "V", "VA", "J", "N", "eV", "Bq", "\u03a9", "Ohm")
}
_CASE_SENSITIVE_UNIT = re.compile(
    rf"(?<![^\W\d_])(?:(?P<prefix>[mM])(?P<symbol>(?i:{'|'.join(_SI_SYMBOLS)}))"
    r"|(?P<size>[kKmMgGtT])(?P<bit_or_byte>[bB])(?:ps)?)(?=s?(?![^\W\d_]))"
)
_CASE_SENSITIVE_TEXT = re.compile(
    rf"(?:(?<=9)|(?<=9 ))M(?![\w/])|{_CASE_SENSITIVE_UNIT.pattern}|(?P<other>[^kKmMgGtT]+|.)"
)

_MULTIPLIER_ALIASES = {
    "k thousand": 1e3,
    "M m mm mn MN mio million": 1e6,
    "b bn billion": 1e9,
    "tn t trillion": 1e12,
}
# One dict per physical dimension. A key lists a unit's aliases, the canonical name first, and its
# value is the unit's scale. Plurals in -s are added by `_expand_aliases`.
_DIMENSIONS = (
    {
        "mm millimeter millimetre": 1e-3,
        "cm centimeter centimetre": 1e-2,
        "m M meter metre": 1.0,
        "km kilometer kilometre": 1e3,
        'in inch inches "': 0.0254,
        "ft foot feet '": 0.3048,
        "yd yard": 0.9144,
        "mi mile": 1609.344,
    },
    {
        "ns": 1e-9,
        "us \u00b5s \u03bcs": 1e-6,
        "ms": 1e-3,
        "s sec second": 1.0,
        "min m M minute": 60.0,
        "h hr hour": 3600.0,
        "d day": float(SECONDS_PER_DAY),
        "week w wk": 604_800.0,
        "month mo": 2_629_746.0,
        "year y yr": 31_556_952.0,
    },
    {
        "ug mcg \u00b5g \u03bcg": 1e-6,
        "mg": 1e-3,
        "g gram": 1.0,
        "kg kilo kilogram": 1e3,
        "tonne t": 1e6,
        "oz ounce": 28.349523125,
        "lb pound": 453.59237,
    },
    {"ml cc": 1.0, "cl": 10.0, "dl": 100.0, "l liter litre": 1e3},
    {"byte b": 1.0, "KB kb": 1e3, "MB mb": 1e6, "GB gb": 1e9, "TB tb": 1e12}
    | {"kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30, "tib": 2.0**40},
    # Mb is a common misspelling of MB, so bits are not converted to bytes.
    {"Kb kb": 1e3, "Mb mb": 1e6, "Gb gb": 1e9, "Tb tb": 1e12},
    {"mW": 1e-3, "watt w": 1.0, "kw": 1e3, "MW": 1e6, "gw": 1e9},
    {"mWh": 1e-3, "wh": 1.0, "kwh": 1e3, "MWh": 1e6, "gwh": 1e9},
    {"mHz": 1e-3, "hz": 1.0, "khz": 1e3, "MHz mhz": 1e6, "ghz": 1e9},
    {"mPa": 1e-3, "pa": 1.0, "hpa": 1e2, "kpa": 1e3, "MPa": 1e6, "gpa": 1e9},
    {"m/s": 3.6, "km/h kph kmh": 1.0, "mph": 1.609344},
    {"% percent pct": 1.0},
)


def _expand_aliases(scales_by_aliases: dict[str, float]) -> dict[str, float]:
    scales = {
        alias: scale for aliases, scale in scales_by_aliases.items() for alias in aliases.split()
    }
    return {f"{alias}s": scale for alias, scale in scales.items() if len(alias) > 1} | scales


MULTIPLIERS = _expand_aliases(_MULTIPLIER_ALIASES)


def normalize_case(text: str) -> str:
    """Convert `text` to lowercase, except for unit symbols whose meaning depends on their case."""

    def normalize_match(match: re.Match[str]) -> str:
        if match["other"] or match[0].islower():
            return match[0].lower()
        if match["prefix"]:
            return match["prefix"] + _SI_SYMBOLS.get(match["symbol"].lower(), match["symbol"])
        return match[0][0].upper() + match[0][1:]

    return _CASE_SENSITIVE_TEXT.sub(normalize_match, text)


def get_significant_case(suffix: str) -> str:
    """Return the m or M of mW and MW, or the b or B of Mb and MB. Return "" if there is none."""
    match = _CASE_SENSITIVE_UNIT.search(suffix)
    if match is None or (match["size"] and match[0].islower()):
        return ""
    return match["prefix"] or match["bit_or_byte"]


def is_case_unknown(unit: str) -> bool:
    """Detect a unit such as mw, which may stand for either mW or MW."""
    return unit.islower() and _CASE_SENSITIVE_UNIT.search(unit) is not None


@cache
def find_units(suffix: str) -> tuple[str, ...]:
    """Return the canonical names of the units that `suffix` can denote, such as m and min for m."""
    return tuple(
        aliases.split()[0]
        for dimension in _DIMENSIONS
        for aliases, scale in dimension.items()
        if suffix in _expand_aliases({aliases: scale})
    )


@cache
def get_conversion_factors(unit: str) -> dict[str, float]:
    """Map each suffix that a column in `unit` accepts to the factor that converts it to `unit`."""
    if unit in ("", ABBREVIATED):
        return {"": 1.0} | (MULTIPLIERS if unit else {})
    for dimension in _DIMENSIONS:
        names, scales = [aliases.split()[0] for aliases in dimension], _expand_aliases(dimension)
        if unit in names or (is_case_unknown(unit) and unit in scales):
            if unit in ("month", "year"):  # m denotes months here, as in 18m and 2y
                scales |= dict.fromkeys("mM", scales["month"])
            factors = {alias: scale / scales[unit] for alias, scale in scales.items()}
            break
    else:
        factors = dict.fromkeys((unit, f"{unit}s", unit.removesuffix("s")), 1.0)
    # Lowercase mw is accepted for mW and mbps for Mbps, but mw is not accepted for MW.
    is_lowercase_accepted = get_significant_case(unit) != "M"
    return dict.fromkeys(("", unit.lower() * is_lowercase_accepted), 1.0) | factors
