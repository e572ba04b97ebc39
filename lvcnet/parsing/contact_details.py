"""Detection of columns of email addresses and phone numbers, which a model must not store."""

import re
from collections.abc import Sequence
from unicodedata import normalize

# Email addresses are unambiguous, so this count and fraction of the values also suffices.
_MIN_EMAIL_COUNT, _MIN_EMAIL_FRACTION = 5, 0.1
_MIN_PHONE_COUNT = 10  # fewer distinct values in the format of a phone number are codes
_MAX_WORDS_PER_EMAIL = 4  # enough for a display name, but not for free text
_EMAIL = re.compile(r"[\w+'-](@| ?[\[(]at[\])] ?)[\w.-]+(\.| ?[\[(]dot[\])] ?)[^\W\d]{2}", re.I)

_PHONE_COLUMN_NAME = re.compile(
    r"""(?ix)
    ( .*(phone|tel[eé]fon[eo]?|msisdn|whatsapp) | (.*[ _.-])?(tel|mobile?|cell|fax|caller)
    | contact | .*contact(?=[ _.-]?n) )
    ([ _.-]*(n[or]|num(ber|mer)?s?|home|work|mobile|e164|\#|\d))*\.?"""
)
_UNPREFIXED_NAME = re.compile("(?i)tel|phone|mobil|cell|fax|caller|contact|msisdn|whatsapp")
# An optional prefix such as "tel:", the number, then an extension or further numbers.
_PHONE_CELL = re.compile(
    r"(?i)(?:[a-z]{1,9}[.:] ?)?(\(?\+?\d[\d ()./-]{5,24}?)(?:\.0)?"
    r"(?: ?(?:x|ext\.?|#) ?\d{1,6}|(?:;|, | / ) ?[+(\d].{7,})?"
)
_DECIMAL_OR_DATE = re.compile(
    r"\+?\d+\.\d+|(\d\d?[ ./-]\d\d?[ ./-]\d{4}|\d{4}[./-]\d\d?[./-]\d\d?)( .*)?"
)
# With at least ten digits, these formats identify a phone number in a column of any name.
_PHONE_FORMAT = re.compile(
    r"""(?x)
      \(?\+[1-9][\d ()/-]+ | \+[1-9]\d*(\.\d+)+               # +44 20 7946 0001
    | (\+?(00)?1[ .-]?)?\d{3}[ ./-]\d{3,4}[ .-]\d{4}          # 202-555-0101
    | (\d{1,3}[ -]?)?\(\d{2,5}\)[\d .-]+                      # (202) 555-0101
    | 00?[1-9]\d{0,3}([ /-]+\d+)+ | 0[1-9](\.\d\d){4}         # 020 7946 0001
    | \d{5}[ ]\d{5}"""
)
_DASH = re.compile("[\u2010-\u2015\u2212]")


def has_phone_name(column_name: str) -> bool:
    return bool(_PHONE_COLUMN_NAME.fullmatch(column_name))


def are_contact_details(values: Sequence[str], column_name: str) -> bool:
    """Return whether the distinct, nonmissing `values` are email addresses or phone numbers."""
    texts = [normalize("NFKC", text) for text in values]
    email_count = sum(map(_is_email_address, texts))
    if email_count >= max(_MIN_EMAIL_COUNT, _MIN_EMAIL_FRACTION * len(texts)):
        return True
    phone_count = 0
    if has_phone_name(column_name):
        # With a prefix, as in revenue_mobile, a short number is more likely a quantity.
        min_digits = 7 if _UNPREFIXED_NAME.match(column_name) else 9
        phone_count = sum(_is_phone_number(text, min_digits) for text in texts)
    elif len(texts) >= _MIN_PHONE_COUNT:
        phone_count = sum(_is_phone_number(text, None) for text in texts)
    return 2 * (email_count + phone_count) >= max(len(texts), 1)


def _is_email_address(text: str) -> bool:
    text, address_count = _EMAIL.subn("@", text)
    return address_count > 0 and len(text.split()) <= _MAX_WORDS_PER_EMAIL * address_count


def _is_phone_number(text: str, min_bare_digits: int | None) -> bool:
    """Digits alone, as in 2025550101, are a phone number only if `min_bare_digits` is set."""
    match = _PHONE_CELL.fullmatch(_DASH.sub("-", text))
    if not match or _DECIMAL_OR_DATE.fullmatch(number := match[1]):
        return False
    digit_count = sum(map(str.isdigit, number))
    if min_bare_digits:
        return (min_bare_digits if number.isdigit() else 7) <= digit_count <= 15
    return 10 <= digit_count <= 15 and bool(_PHONE_FORMAT.fullmatch(number))
