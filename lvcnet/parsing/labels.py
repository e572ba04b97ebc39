"""Label encoding: the classes of a target column, and the class index of a new label."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from lvcnet.errors import InputError
from lvcnet.parsing import normalization
from lvcnet.parsing.cells import DistinctValues, decode_bytes, normalize_dtype
from lvcnet.parsing.quoting import quote_value, quote_values

MAX_CLASSES = 2000
MAX_DISCRETE_CLASSES = 20  # a target with more values may be continuous or an identifier
# Sentinel class indices, for a label that matches no class and for a missing label.
UNKNOWN, NO_LABEL = -1, -2
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
# The results of `infer_dtype` that have a NumPy dtype other than object.
_NATIVE_TYPES = ("integer", "floating", "mixed-integer-float", "boolean")


class EncodedLabels(NamedTuple):
    """The result of `encode_labels`."""

    classes: np.ndarray  # sorted
    y: np.ndarray  # each row's index into `classes`, or NO_LABEL
    merge_summary: str = ""  # the result of `describe_merges`


def encode_labels(
    labels: np.ndarray | pd.Series, target: str, *, exact: bool = False
) -> EncodedLabels:
    """Encode `labels` as class indices. Spelling variants are merged unless `exact` is set.

    Labels from a file are a Series, and become integers if all of them round-trip as integers.
    Labels from Python are an array, and each class is one of its elements with its type preserved,
    except that bytes become strings.
    """
    if isinstance(labels, np.ndarray) and labels.dtype.kind not in "OUS":
        codes, values = pd.factorize(labels)
        merges, codes = "", np.where(codes < 0, NO_LABEL, codes)
    else:
        values, codes, merges = _merge_label_variants(labels, exact)
    try:
        order = np.argsort(values)
    except TypeError:  # a mix of numbers and strings
        order = np.argsort(values.astype(str))
    classes, y = values[order], np.r_[np.argsort(order), NO_LABEL, NO_LABEL][codes]
    if len(classes) < 2:
        content = (
            f"only one class, {quote_values(classes.tolist())}" if len(classes) else "no labels"
        )
        note = f" (after parsing {merges}; set exact_labels to disable merging)" if merges else ""
        message = (
            f"the target {target!r} has {content}{note}; a classifier requires at least two classes"
        )
        raise InputError(". ".join([message, *describe_ambiguous_labels(labels, y)]))
    _validate_class_counts(classes, np.bincount(y - NO_LABEL)[-NO_LABEL:], target)
    return EncodedLabels(classes, y, merges)


def describe_ambiguous_labels(labels: np.ndarray | pd.Series, y: np.ndarray) -> list[str]:
    """Return a message if rows were excluded for a label that may be a class, such as NA."""
    if not (is_unlabeled := y == NO_LABEL).any():
        return []
    distinct = _find_distinct_labels(labels[is_unlabeled])
    is_ambiguous = ~distinct.match_category_missing(exact=True)
    if not is_ambiguous.any():
        return []
    tokens = quote_values(sorted(set(distinct.text.filter(is_ambiguous).to_pylist())))
    return [
        f"{distinct.counts[is_ambiguous].sum():,} rows are excluded because their label, {tokens}, "
        "denotes a missing value. If it is a class, set exact_labels to true"
    ]


def _find_distinct_labels(labels: np.ndarray | pd.Series) -> DistinctValues:
    if isinstance(labels, np.ndarray):
        dtype = object if labels.dtype.kind in "OUS" else None
        return DistinctValues.from_series(pd.Series(labels, dtype=dtype, name="y"))
    return DistinctValues.from_series(normalize_dtype(labels))


def _merge_label_variants(
    labels: np.ndarray | pd.Series, exact: bool
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the unsorted classes, each row's index into them, and a description of the merges."""
    distinct = _find_distinct_labels(labels)
    strings, counts = distinct.strings, distinct.counts
    originals = strings if isinstance(labels, pd.Series) else distinct.originals
    assert originals is not None
    values = np.fromiter(map(decode_bytes, originals), object)
    indices = np.flatnonzero(~distinct.match_category_missing(exact=exact)).tolist()
    spellings = [strings[index] for index in indices]
    should_merge = not exact and len(indices) <= 10 * MAX_CLASSES
    canonical = (
        normalization.merge_variants(spellings, counts[indices]) if should_merge else spellings
    )

    def rank_label(index: int, name: str) -> tuple[bool, bool, int, str]:
        """Prefer the canonical spelling, then an unpadded label, then the most frequent one."""
        is_padded = isinstance(values[index], str) and values[index] != name
        return strings[index] != name, is_padded, -counts[index], repr(values[index])

    best_indices: dict[str, int] = {}
    for name, index in zip(canonical, indices, strict=True):
        best_index = best_indices.setdefault(name, index)
        if best_index != index and rank_label(index, name) < rank_label(best_index, name):
            best_indices[name] = index
    class_indices = {name: index for index, name in enumerate(best_indices)}
    codes = np.full(len(distinct), NO_LABEL)
    codes[indices] = [class_indices[name] for name in canonical]

    values = values[list(best_indices.values())]
    if isinstance(labels, pd.Series) and all(map(_CANONICAL_INTEGER.fullmatch, best_indices)):
        values = values.astype(int)
    elif isinstance(labels, np.ndarray) and labels.dtype.kind == "U":
        values = values.astype(labels.dtype)
    elif pd.api.types.infer_dtype(values) in _NATIVE_TYPES:
        values = np.array(values.tolist())
    return values, codes[distinct.codes], normalization.describe_merges(spellings, canonical)


def _validate_class_counts(classes: np.ndarray, counts: np.ndarray, target: str) -> None:
    """Raise InputError if the target is infinite, continuous, an identifier or too fine-grained."""
    sample = pd.Series(classes[:1000].astype(str)).str.replace(",", ".")
    numbers = pd.to_numeric(sample, errors="coerce").to_numpy(float, na_value=np.nan)
    if np.isinf(numbers).any() and classes.dtype.kind == "f":
        raise InputError(f"the target {target!r} contains an infinite value")
    is_numeric = np.isfinite(numbers).mean() > 0.9
    has_fractions = is_numeric and (numbers[np.isfinite(numbers)] % 1 != 0).any()
    has_many_classes = len(classes) > MAX_DISCRETE_CLASSES
    has_many_singletons = (counts == 1).mean() > 1 / 3
    if (has_fractions and (has_many_classes or has_many_singletons)) or (
        has_many_classes and has_many_singletons
    ):
        diagnosis = "continuous" if is_numeric else "like an identifier"
        raise InputError(
            f"the target {target!r} looks {diagnosis}: {len(classes):,} distinct values in "
            f"{counts.sum():,} rows. Set the target to a column of class labels"
        )
    if len(classes) > MAX_CLASSES:
        diagnosis = "looks continuous: it " if is_numeric else ""
        raise InputError(
            f"the target {target!r} {diagnosis}has {len(classes):,} classes; "
            f"the limit is {MAX_CLASSES:,}"
        )


def find_class_indices(labels: np.ndarray | pd.Series, classes: np.ndarray) -> np.ndarray:
    """Return each label's index into `classes`, in any spelling, or else UNKNOWN or NO_LABEL."""
    distinct_classes, distinct = _find_distinct_labels(classes), _find_distinct_labels(labels)
    class_names = [distinct_classes.strings[code] for code in distinct_classes.codes]
    matcher = normalization.CategoryMatcher(class_names)
    is_missing = distinct.match_category_missing()
    indices = [
        matcher.exact_indices.get(text, NO_LABEL) if missing else matcher.find_index(text)
        for text, missing in zip(distinct.strings, is_missing, strict=True)
    ]
    return np.array(indices, int)[distinct.codes]


def find_known_class_indices(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Call `find_class_indices` for training rows, whose labels must be in `classes` or missing."""
    indices = find_class_indices(labels, classes)
    if (indices == NO_LABEL).all():
        raise InputError("no row has a label")
    if (is_unknown := indices == UNKNOWN).any():
        raise InputError(
            f"the label {describe_unknown_label(labels[is_unknown].tolist()[0], classes)}"
        )
    return indices


def describe_unknown_label(label: object, classes: np.ndarray) -> str:
    return f"{quote_value(label)} is not among the classes [{quote_values(classes.tolist())}]"


def describe_unknown_labels(labels: pd.Series, y: np.ndarray, classes: np.ndarray) -> str:
    """List the labels that match no class, followed by the classes, for a message."""
    unknown_labels = quote_values(_find_distinct_labels(labels[y == UNKNOWN]).strings, 5)
    return f"{unknown_labels}, where the classes are {quote_values(classes.tolist())}"
