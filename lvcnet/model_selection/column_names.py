"""What a column's name says about whether its values are identifiers."""

import re

_SUBJECT_WORDS = "patient|participant|subj|usubj"
_ENTITY_WORDS = (
    f"{_SUBJECT_WORDS}|subject|customer|client|person|user|account|household|case|speaker|donor"
)
# An ID of one of these is a category, which future rows will have too.
_CATEGORY_WORDS = "category|type|class|kind|status|level|country|region|state|brand|product"
_NUMBER_SUFFIX = "[ _.-]?(id|no|nr|num|number|#)"
_ANY_SUFFIX = f"({_NUMBER_SUFFIX}|[ _.-]?(code|name))?"

_SUBJECT_NAME = re.compile(rf"(?i)mrn|subject{_NUMBER_SUFFIX}|({_SUBJECT_WORDS}){_ANY_SUFFIX}")
_ENTITY_NAME = re.compile(rf"(?i)mrn|[peu]id|({_ENTITY_WORDS}){_ANY_SUFFIX}")
_SERIAL_NUMBER_NAME = re.compile(
    rf"(?i:(.*[ _.-])?(id|uuid|mrn)|({_ENTITY_WORDS}){_NUMBER_SUFFIX})|.*[a-z]I[Dd]"
)
_KEY_NAME = re.compile(r"(?i)(.*[ _.-])?key")
_CATEGORY_ID_NAME = re.compile(rf"(?i).*({_CATEGORY_WORDS})[ _.-]?(id|key)")


def has_subject_name(name: str) -> bool:
    """Whether `name` denotes the subjects of a study, such as "patient" or "subject_id"."""
    return bool(_SUBJECT_NAME.fullmatch(name))


def has_entity_name(name: str) -> bool:
    """Whether `name` denotes people or cases that can have rows in several tables."""
    return bool(_ENTITY_NAME.fullmatch(name))


def has_serial_number_name(name: str) -> bool:
    """Whether `name` suggests an identifier and, unlike "account", cannot denote a quantity."""
    return bool(_SERIAL_NUMBER_NAME.fullmatch(name))


def has_identifier_name(name: str) -> bool:
    """Whether `name` suggests an identifier of any kind."""
    return has_serial_number_name(name) or has_entity_name(name) or bool(_KEY_NAME.fullmatch(name))


def has_group_name(name: str) -> bool:
    """Whether `name` suggests an identifier, other than that of a category."""
    return has_identifier_name(name) and not _CATEGORY_ID_NAME.fullmatch(name)
