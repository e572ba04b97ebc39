"""Month names, weekday names and currency symbols from Unicode CLDR.

Babel takes 0.3 s to load them, so callers first check that a pattern may contain one.
"""

from functools import cache

# No month name denotes different months in two of these languages.
_LANGUAGES = "cs da de el es fi fr hu id it nb nl pl pt ro ru sv tr uk"


@cache
def load_date_words() -> dict[str, int]:
    """Map each lowercase month name to its number, and each weekday name to 0."""
    from babel import Locale

    locales = list(map(Locale, _LANGUAGES.split()))
    return {
        name.lower().rstrip("."): number if field == "months" else 0
        for field in ("days", "months")  # a month takes precedence, as for "mar"
        for locale in locales
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for number, name in getattr(locale, field)[context][width].items()
    }


@cache
def load_currency_names() -> set[str]:
    """Return the lowercase ISO 4217 codes, and local symbols such as rs and kr."""
    from babel import Locale, localedata, numbers

    # Most local symbols in Latin letters belong to a regional variant of English or Spanish.
    regional = [name for name in localedata.locale_identifiers() if name[:3] in ("en_", "es_")]
    locales = map(Locale.parse, _LANGUAGES.split() + regional)
    symbols = {symbol for locale in locales for symbol in locale.currency_symbols.values()}
    return {name.lower().rstrip(".") for name in symbols | numbers.list_currencies()}
