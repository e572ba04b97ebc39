"""Email addresses and phone numbers inside a longer text."""

import re

# The lookbehind makes a search linear in the length of a word.
_EMAIL_ADDRESS = r"(?<![\w.%+'-])[\w.%+'-]+@[\w-]+(?:\.[\w-]+)+"
# Formats that a code, a date or a numeric range does not have.
_PHONE_NUMBER = r"""
    \+\d(?:[ ().-]{0,2}\d){7,}                          # +44 20 7946 0001
    | \(\d{2,5}\)[ -]?\d{3,5}[ .-]?\d{3,4}(?!\d)        # (020) 7946 0001
    | (?<![\w.-])(?:1[ .-])?[2-9]\d\d[ .-]\d{3}[ .-]\d{4}(?!\d)  # 415-555-0101
    | (?<![\w./-])0\d{2,4}[ /-]\d{3,4}[ -]?\d{3,4}(?!\d)     # 020 7946 0001
    | (?<![\w.-])0\d(?:[ .]\d\d){4}(?!\d)               # 01 99 00 12 34
"""
# Seven or more digits with any separators, and the letters that are attached to them.
_DIGIT_SEQUENCE = r"\b[^\W\d]*+\d(?:[ ()./\u2010-\u2015-]{0,3}\d){6,}\w*"
_CONTACT_REGEX = re.compile(f"{_EMAIL_ADDRESS}|{_PHONE_NUMBER}", re.VERBOSE)
_FREE_TEXT_REGEX = re.compile(f"{_EMAIL_ADDRESS}|{_DIGIT_SEQUENCE}")
_REQUIRED_CHARACTER = re.compile(r"[@\d]")


def has_contact_details(text: str, *, is_free_text: bool) -> bool:
    """Return whether `text` contains an email address or a phone number.

    In free text, any sequence of seven or more digits counts as a phone number.
    """
    return bool((_FREE_TEXT_REGEX if is_free_text else _CONTACT_REGEX).search(text))


def remove_contact_details(text: str) -> str:
    """Replace each email address and phone number in the free text `text` with a space."""
    return _FREE_TEXT_REGEX.sub(" ", text) if _REQUIRED_CHARACTER.search(text) else text
