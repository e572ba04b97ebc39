"""Features of a categorical column: indicators, and target encodings of categories and words."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing import tokenization
from lvcnet.parsing.categories import CategoryColumn, is_open_set
from lvcnet.parsing.redaction import has_contact_details
from lvcnet.preprocessing.disclosure import find_shared_codes, find_shared_words
from lvcnet.preprocessing.feature import (
    HARD_CLIP_LIMIT,
    Feature,
    compute_score_statistics,
    make_linear_feature,
    make_lookup_features,
)
from lvcnet.preprocessing.target_encoding import Labels, TargetEncoding, one_hot_bins

# A column with at most this many categories is one-hot encoded, without target encoding.
_MAX_ONE_HOT_CATEGORIES = 8
# The maximum number of indicators in all high-cardinality columns combined.
_INDICATOR_BUDGET = 256
# A category with this many rows gets an indicator in a table of any size, if the budget allows.
_SUFFICIENT_CATEGORY_COUNT = 20
# In nats. A pure noise column reaches this gain in about 1% of tables.
_MIN_LOG_LIKELIHOOD_GAIN = 3.0
_MIN_UNIQUE_TEXTS = 20
# A column's (categories, classes) counts are limited to this size, or to _MIN_CATEGORY_LIMIT rows.
_MAX_COUNT_CELLS, _MIN_CATEGORY_LIMIT = 2**23, 400_000


class CategoryFeatures(NamedTuple):
    """A fitted categorical column and its features."""

    column: CategoryColumn  # has only the categories and words that the features use
    features: list[Feature]
    word_features: list[Feature]  # one for each score in `column.words`


def compute_min_indicator_count(
    category_counts: list[np.ndarray], n_rows: int, *, is_incremental: bool
) -> int:
    """Return the row count at which a category of a high-cardinality column gets an indicator.

    `category_counts` has the result of `count_categories` for each categorical column.
    """
    high_cardinality = [counts for counts in category_counts if _has_high_cardinality(counts)]
    sorted_counts = np.sort(np.concatenate([np.zeros(_INDICATOR_BUDGET + 1), *high_cardinality]))
    default_count = 1 if is_incremental else min(max(n_rows // 100, 2), _SUFFICIENT_CATEGORY_COUNT)
    return max(default_count, int(sorted_counts[-_INDICATOR_BUDGET - 1]) + 1)


def count_categories(column: CategoryColumn, codes: np.ndarray) -> np.ndarray:
    """Count the rows of each category, ignoring missing and unseen values."""
    return np.bincount(codes[codes >= 0].astype(int), minlength=len(column.categories))


def fit_categorical_features(
    column: CategoryColumn,
    codes: np.ndarray,
    labels: Labels,
    min_indicator_count: int,
    n_counted_rows: int,
    *,
    use_target_encoding: bool,
    is_declared: bool,
    is_incremental: bool,
) -> CategoryFeatures:
    """Fit indicators and, with `use_target_encoding`, the scores of categories and words.

    The score tables count the first `n_counted_rows` rows, which may include validation rows. A
    category of only one source is encoded as an unseen one, and so is one with contact details
    unless the column `is_declared` categorical.
    """
    counts = count_categories(column, codes[: labels.n_train])
    is_free_text = _is_free_text(column, counts)
    counted_codes, sources = codes[:n_counted_rows], labels.get_sources(slice(n_counted_rows))
    is_storable = find_shared_codes(counted_codes, len(counts), sources)
    if not is_declared:
        is_storable[is_storable] = [
            not has_contact_details(column.categories[code], is_free_text=is_free_text)
            for code in np.flatnonzero(is_storable)
        ]
    has_high_cardinality = _has_high_cardinality(counts)
    is_frequent = counts >= (min_indicator_count if has_high_cardinality else 1)
    has_indicator = is_frequent & is_storable
    # `assign_reserved_indicators` assigns the codes after the last category in a later batch.
    reserved_count = int((is_frequent & ~is_storable).sum()) if is_incremental else 0

    is_retained, features = has_indicator, list[Feature]()
    if has_high_cardinality and use_target_encoding:
        is_encoded = has_indicator | (is_storable & _find_most_frequent(counts, labels.n_classes))
        features = _fit_category_scores(codes, is_encoded, labels, n_counted_rows, reserved_count)
        is_retained = is_encoded if features else has_indicator
    new_codes, frequencies = is_retained.cumsum() - 1, counts / labels.n_train
    features += [
        Feature(FeatureTransform.INDICATOR, new_codes[code], output_offset=frequencies[code])
        for code in np.flatnonzero(has_indicator)
    ]
    reserved_codes = is_retained.sum() + np.arange(reserved_count)
    features += [Feature(FeatureTransform.INDICATOR, code) for code in reserved_codes]
    word_scores, word_features = dict[str, list[float]](), list[Feature]()
    if use_target_encoding and is_free_text:
        word_scores, word_features = _fit_word_scores(column, codes, counts, labels, n_counted_rows)
    fitted_column = replace(
        column,
        categories=[column.categories[code] for code in np.flatnonzero(is_retained)],
        is_open_set=bool(word_scores)
        or is_open_set(counts[is_retained], counts.sum())
        or is_incremental,
        words=word_scores,
    )
    return CategoryFeatures(fitted_column, features, word_features)


def _has_high_cardinality(counts: np.ndarray) -> bool:
    return bool(np.count_nonzero(counts) > _MAX_ONE_HOT_CATEGORIES)


def _is_free_text(column: CategoryColumn, counts: np.ndarray) -> bool:
    """Return False for a closed set of categories, which are encoded without tokenizing."""
    codes = np.flatnonzero(counts)
    if len(codes) < _MIN_UNIQUE_TEXTS or (counts == 1).sum() < len(codes) / 10:
        return False
    return tokenization.is_free_text([column.categories[code] for code in codes])


def _find_most_frequent(counts: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a mask of the categories whose class counts fit in the memory limit."""
    max_count = max(_MAX_COUNT_CELLS // n_classes, _MIN_CATEGORY_LIMIT)
    mask = np.zeros(len(counts), bool)
    mask[np.argsort(-counts, kind="stable")[:max_count]] = True
    return mask


def _bin_codes(category_bins: sparse.csr_array, codes: np.ndarray) -> sparse.csr_array:
    """Return each row's entry of the (categories, bins) matrix `category_bins`."""
    return one_hot_bins(codes, category_bins.shape[0]) @ category_bins


def _fit_category_scores(
    codes: np.ndarray,
    is_encoded: np.ndarray,
    labels: Labels,
    n_counted_rows: int,
    reserved_count: int,
) -> list[Feature]:
    """Return the lookup features of the categories in `is_encoded`, if they predict the labels.

    The other categories share bin 0 with unseen ones. The reserved codes get that bin's scores.
    """
    category_bins = one_hot_bins(is_encoded * is_encoded.cumsum(), int(is_encoded.sum()) + 1)
    encoding = TargetEncoding.fit(partial(_bin_codes, category_bins), codes, labels)
    if encoding.log_likelihood_gain <= _MIN_LOG_LIKELIHOOD_GAIN:
        return []
    return [
        feature._replace(table=np.append(feature.table, feature.table[:1].repeat(reserved_count)))
        for feature in make_lookup_features(encoding, -1, 1, n_counted_rows)
    ]


def _fit_word_scores(
    column: CategoryColumn,
    codes: np.ndarray,
    counts: np.ndarray,
    labels: Labels,
    n_counted_rows: int,
) -> tuple[dict[str, list[float]], list[Feature]]:
    """Return each word's scores, and the features that read their sums over a cell's words."""
    vocabulary = tokenization.build_vocabulary(column.categories, counts)
    word_matrix = tokenization.build_word_matrix(column.categories, vocabulary)
    if (sources := labels.get_sources(slice(labels.n_train))) is not None:
        shared = np.flatnonzero(find_shared_words(codes[: labels.n_train], word_matrix, sources))
        vocabulary, word_matrix = [vocabulary[index] for index in shared], word_matrix[:, shared]
    encoding = TargetEncoding.fit(partial(_bin_codes, word_matrix), codes, labels)
    if encoding.log_likelihood_gain <= _MIN_LOG_LIKELIHOOD_GAIN:
        return {}, []
    table = encoding.compute_table(n_counted_rows).astype(float).round(3).tolist()
    features, fold_tables = [], encoding.compute_fold_tables()
    for score_index, (mean, scale) in enumerate(compute_score_statistics(encoding)):
        feature = make_linear_feature(mean, scale, HARD_CLIP_LIMIT)
        features.append(feature._replace(target_encoding=(fold_tables, score_index)))
    return dict(sorted(zip(vocabulary, table, strict=True))), features
