"""Partitioning rows by a column into a bounded number of slices, whose names identify no source.

`sources` is defined in `lvcnet.preprocessing.disclosure`.
"""

from itertools import islice, pairwise
from typing import Literal, NamedTuple

import numpy as np

from lvcnet.datasets.slice_columns import SliceColumn
from lvcnet.parsing.contact_details import are_contact_details
from lvcnet.parsing.formatting import format_values
from lvcnet.parsing.redaction import has_contact_details
from lvcnet.parsing.table import Column
from lvcnet.parsing.tokenization import is_free_text
from lvcnet.preprocessing.disclosure import find_shared_codes, round_unshared_values

_MAX_NAMED_VALUES = 20
_MAX_DISTINCT_NUMBERS = 12  # a column with more is cut into ranges
_RANGE_COUNT = 5
_TEXT_SAMPLE_SIZE = 1000


class Slice(NamedTuple):
    """A subset of the rows. `kind` distinguishes "(other)" from a category with that text."""

    value: str
    kind: Literal["value", "range", "other", "missing"]
    mask: np.ndarray


def partition_rows(column: SliceColumn, sources: np.ndarray | None) -> list[Slice]:
    """Return the nonempty slices of `column`. Every row is in exactly one."""
    schema, values = column
    is_missing = np.isnan(values)
    if schema.kind != "category" and len(np.unique(values[~is_missing])) > _MAX_DISTINCT_NUMBERS:
        slices = _slice_by_range(schema, values, sources)
    else:
        slices = _slice_by_value(schema, values, sources)
    is_named = np.any([is_missing, *(entry.mask for entry in slices)], axis=0)
    slices += [Slice("(other)", "other", ~is_named), Slice("(missing)", "missing", is_missing)]
    return [entry for entry in slices if entry.mask.any()]


def _slice_by_range(schema: Column, values: np.ndarray, sources: np.ndarray | None) -> list[Slice]:
    """Cut at quantiles. The outer ranges are unbounded, so that the extremes are not disclosed."""
    rounded = round_unshared_values(values, sources)
    rounded = rounded[~np.isnan(rounded)]
    edges = np.quantile(rounded, np.arange(1, _RANGE_COUNT) / _RANGE_COUNT, method="lower")
    # A frequent maximum gets its own range, as a frequent minimum does.
    max_edge = rounded[rounded < rounded.max()].max(initial=rounded.min())
    edges = np.unique(edges.clip(max=max_edge))
    texts = format_values(schema, edges)
    inner_names = [f"> {low} and <= {high}" for low, high in pairwise(texts)]
    names = [f"<= {texts[0]}", *inner_names, f"> {texts[-1]}"]
    return [
        Slice(name, "range", (values > low) & (values <= high))
        for name, (low, high) in zip(names, pairwise([-np.inf, *edges, np.inf]), strict=True)
    ]


def _slice_by_value(schema: Column, values: np.ndarray, sources: np.ndarray | None) -> list[Slice]:
    """Return slices for the most frequent values that may be disclosed, in sorted order."""
    is_category = schema.kind == "category"
    is_present = values >= 0 if is_category else ~np.isnan(values)
    distinct, codes, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    present_sources = None if sources is None else sources[is_present]
    is_shared = find_shared_codes(codes, len(distinct), present_sources)
    candidates = distinct[is_shared][np.argsort(-counts[is_shared], kind="stable")]
    named = dict(zip(candidates, format_values(schema, candidates), strict=True))
    if schema.kind == "category":
        sample = schema.categories[:: len(schema.categories) // _TEXT_SAMPLE_SIZE + 1]
        if not sample or are_contact_details(sample, schema.name):
            return []
        is_text = is_free_text(sample)
        named = {
            value: text
            for value, text in named.items()
            if not has_contact_details(text, is_free_text=is_text)
        }
    selected = sorted(islice(named, _MAX_NAMED_VALUES))
    return [Slice(named[value], "value", values == value) for value in selected]
