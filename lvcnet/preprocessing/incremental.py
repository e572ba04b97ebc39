"""Extension of a fitted encoder with the categories of a later `partial_fit` batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.normalization import merge_variants
from lvcnet.parsing.redaction import has_contact_details
from lvcnet.parsing.table import Column
from lvcnet.preprocessing.categorical import count_categories
from lvcnet.preprocessing.disclosure import find_shared_codes
from lvcnet.preprocessing.encoder import Encoder


def assign_reserved_indicators(
    encoder: Encoder,
    batch_columns: Sequence[Column],
    batch_values: Sequence[np.ndarray],
    sources: np.ndarray | None,
) -> Encoder:
    """Append the most frequent new categories that several sources have to `encoder.columns`.

    A category of only one source in the first batch is not stored, but reserves an indicator for a
    code after the last category. `batch_columns` are `encoder.columns` with unseen ones appended.
    """
    features, columns = encoder.features, list(encoder.columns)
    is_indicator = features.transforms == FeatureTransform.INDICATOR
    indicator_columns = features.source[is_indicator]
    indicator_codes = features.center[is_indicator]
    for index, (column, batch_column) in enumerate(zip(columns, batch_columns, strict=True)):
        if column.kind != "category" or batch_column.kind != "category":
            continue
        known_count = len(column.categories)
        reserved_count = int((indicator_codes[indicator_columns == index] >= known_count).sum())
        if not reserved_count:
            continue
        counts = count_categories(batch_column, batch_values[index])
        is_shared = find_shared_codes(batch_values[index], len(counts), sources)
        codes = np.argsort(-counts, kind="stable")
        codes = codes[(codes >= known_count) & is_shared[codes]]
        spellings = [batch_column.categories[code] for code in codes]
        new_categories = [
            category
            for category in dict.fromkeys(merge_variants(spellings, counts[codes]))
            if not has_contact_details(category, is_free_text=bool(column.words))
        ]
        categories = column.categories + new_categories[:reserved_count]
        columns[index] = replace(column, categories=categories)
    return encoder if columns == encoder.columns else replace(encoder, columns=columns)
