"""The options whose values are text, although they can look like numbers or booleans.

Hydra and YAML parse 1.10 as 1.1 and 2024_01 as 202401, which select another column or file.
"""

import os
import re
from pathlib import Path

# These patterns match a full dotted key. The key of a list item ends in its index.
_NAME_KEY = re.compile(
    r"(hydra\.sweeper\.params\.)?"
    r"(data\.(target|group|time|weight|sheet|drop|slices|categorical|missing)"
    r"|sheet|keep|positive|target_class)"
    r"(\.\d+)?"
)
_PATH_KEY = re.compile(
    r"(.*[._])?(path|dirpath|dir|subdir|folder)|input|output|resume|out|letter|vowels|vowels_test"
)
_LABEL_MAPPING_KEY = re.compile(
    r"class_weight|costs(\..*)?|model\.monotonic_cst|data\.special_values"
)
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def is_path_key(key: str) -> bool:
    return bool(_PATH_KEY.fullmatch(key))


def is_text_key(key: str) -> bool:
    """Return whether `key` takes a column, class, sheet, missing value token or path."""
    return bool(_NAME_KEY.fullmatch(key)) or is_path_key(key)


def is_label_mapping_key(key: str) -> bool:
    """Return whether `key` takes a mapping whose keys are class labels or column names."""
    return bool(_LABEL_MAPPING_KEY.fullmatch(key))


def is_canonical_integer(text: str) -> bool:
    """Return whether `str(int(text))` is `text`, so that the integer still matches a name."""
    return bool(_CANONICAL_INTEGER.fullmatch(text))


def is_literal_text(key: str, text: str) -> bool:
    """Return whether the unquoted `text` must be a string, as the value of `key`.

    An integer can also be a position, and null unsets an option unless it is a list item.
    """
    is_unset = text == "null" and not key.rpartition(".")[2].isdigit()
    return is_text_key(key) and not is_canonical_integer(text) and not is_unset


def expand_home_directory(key: str, text: str) -> str:
    """Expand a leading ~ or ~user if `key` takes a path. Shells do not expand `a.b=~/c`."""
    if not (is_path_key(key) and text.startswith("~")):
        return text
    # `Path.expanduser` raises for a name such as ~backup.csv, unless the path is absolute.
    return str(Path(os.path.expanduser(text)).absolute())  # noqa: PTH111
