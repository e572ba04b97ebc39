"""Keys that identify a value across tables, such as a patient ID in a training and a test file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from lvcnet.io.table import format_cell
from lvcnet.parsing.cells import DistinctValues, normalize_dtype

_DISCARDED_BITS = np.uint64(12)  # the remaining 52 are exact in a float64


def hash_cells(cells: pd.Series, missing_tokens: Sequence[object] = ()) -> np.ndarray:
    """Return a float64 key for each cell, and NaN for a missing value.

    The key ignores the dtype, the letter case, and the format of integers such as 007 or 1,000.
    """
    distinct = DistinctValues.from_series(normalize_dtype(cells))
    text = pc.utf8_lower(distinct.text)
    has_separators = pc.match_substring_regex(text, r"^\d{1,3}(,\d{3})+$")
    text = pc.if_else(has_separators, pc.replace_substring(text, ",", ""), text)
    text = pc.replace_substring_regex(text, r"^0*(\d+)(\.0+)?$", r"\1")
    hashes = pd.util.hash_array(text.to_numpy(zero_copy_only=False), categorize=False)
    tokens = list(map(format_cell, missing_tokens))
    is_missing = distinct.match_category_missing(tokens)
    return np.where(is_missing, np.nan, hashes >> _DISCARDED_BITS)[distinct.codes]
