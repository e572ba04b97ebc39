"""Fitting an encoder. Each column's features are selected on the training rows only."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lvcnet import ops
from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.schema import TableSchema
from lvcnet.parsing.special_values import mask_special_values
from lvcnet.parsing.table import Column
from lvcnet.preprocessing.categorical import (
    compute_min_indicator_count,
    count_categories,
    fit_categorical_features,
)
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.preprocessing.feature import Feature, stack_features
from lvcnet.preprocessing.numeric import (
    Scaling,
    fit_date_target_encoding,
    fit_numeric_features,
    harden_clip,
    make_ramp_feature,
    make_special_indicators,
)
from lvcnet.preprocessing.point_masses import find_point_masses
from lvcnet.preprocessing.target_encoding import FoldTables, Labels

# These limits apply to the entire table.
_MAX_POINT_MASSES, _MAX_DATE_ENCODINGS = 48, 6
_MIN_MODE_FRACTION = 0.3
# A column without any other feature gets this one, which is always 0.
_ZERO_FEATURE = Feature(FeatureTransform.MISSING, 0.0, output_scale=0)


class FittedEncoder(NamedTuple):
    """An encoder, and the `Feature` objects that it was built from."""

    encoder: Encoder
    features: list[Feature]  # in the encoder's order
    input_indices: list[int]  # of each of `encoder.columns` in `input_columns`

    def add_ramp_features(self, ramps: ops.Ramps, *, harden: bool) -> "FittedEncoder":
        """Return this encoder with one more feature for each bin of its soft-clip features.

        With `harden`, those features themselves become hard clips.
        """
        sources = self.encoder.features.source.tolist()
        features = map(harden_clip, self.features) if harden else self.features
        indexed_features = list(zip(sources, features, strict=True))
        for index, edges in zip(ramps.sources.tolist(), ramps.edges.tolist(), strict=True):
            indexed_features.append(
                (sources[index], make_ramp_feature(self.features[index], *edges))
            )
        indexed_features.sort(key=lambda pair: pair[1].transform)
        encoder = replace(self.encoder, features=stack_features(indexed_features))
        return self._replace(encoder=encoder, features=[feature for _, feature in indexed_features])

    def center_on_modes(self, x: Tensor) -> "FittedEncoder":
        """Shift each hard clip so that its mode in the encoded rows `x` is 0, if that is frequent.

        An integer model skips the features that are 0.
        """
        modes = x.mode(0).values
        is_frequent = (x == modes).float().mean(0) >= _MIN_MODE_FRACTION
        is_shifted = is_frequent & (self.encoder.features.transforms == FeatureTransform.HARD_CLIP)
        features = [
            feature._replace(output_offset=feature.output_offset + shift)
            for feature, shift in zip(self.features, (modes * is_shifted).tolist(), strict=True)
        ]
        stacked = stack_features(
            list(zip(self.encoder.features.source.tolist(), features, strict=True))
        )
        return self._replace(encoder=replace(self.encoder, features=stacked), features=features)

    def apply_out_of_fold_encoding(
        self, x: Tensor, column_values: Sequence[np.ndarray], fold_ids: np.ndarray
    ) -> None:
        """Overwrite the target-encoded features of `x` with out-of-fold scores.

        `x` is the encoding of `column_values`, any subset of the rows passed to `fit_encoder`.
        `fold_ids` has each row's index into `FoldTables.tables`.
        """
        features_by_tables = defaultdict[FoldTables, list[tuple[int, Feature, int]]](list)
        for feature_index, feature in enumerate(self.features):
            if feature.target_encoding:
                tables, score_index = feature.target_encoding
                features_by_tables[tables].append((feature_index, feature, score_index))
        for tables, features in features_by_tables.items():
            input_index = self.input_indices[self.encoder.feature_columns[features[0][0]]]
            scores = tables.compute_scores(column_values[input_index], fold_ids)
            for feature_index, feature, score_index in features:
                values = scores[:, score_index]
                if feature.transform == FeatureTransform.HARD_CLIP:
                    values = ((values - feature.center) * feature.slope).clip(-1, 1)
                encoded = torch.from_numpy(values * feature.output_scale - feature.output_offset)
                x[:, feature_index] = x[:, feature_index].where(encoded.isnan(), encoded.float())


class _FeatureCandidate(NamedTuple):
    """Optional features of one column, which are ranked against those of all other columns."""

    log_likelihood_gain: float
    column_index: int
    features: list[Feature]


def fit_encoder(
    schema: TableSchema,
    input_columns: Sequence[Column],
    column_values: Sequence[np.ndarray],
    labels: Labels,
    scaling: Scaling,
    *,
    all_rows: bool = False,
) -> FittedEncoder:
    """Fit on the first `labels.n_train` rows. The remaining rows are validation rows.

    With `all_rows`, the target encoding tables also count the validation rows.
    """
    n_train, is_incremental = labels.n_train, schema.is_incremental
    n_counted_rows = len(labels.y) if all_rows else n_train
    category_counts = {
        column.name: count_categories(column, column_values[index][:n_train])
        for index, column in enumerate(input_columns)
        if column.kind == "category"
    }
    # A candidate identifier may be discarded, so it does not use the budget of the other columns.
    candidates = schema.candidate_identifiers
    other_counts = [counts for name, counts in category_counts.items() if name not in candidates]
    min_indicator_count, min_candidate_count = (
        compute_min_indicator_count(counts, n_train, is_incremental=is_incremental)
        for counts in (other_counts, list(category_counts.values()))
    )

    columns: list[Column] = []
    input_indices: list[int] = []
    indexed_features: list[tuple[int, Feature]] = []
    all_word_features: list[Feature] = []
    point_masses: list[_FeatureCandidate] = []
    date_encodings: list[_FeatureCandidate] = []
    for input_index, (column, values) in enumerate(zip(input_columns, column_values, strict=True)):
        column_index = len(columns)
        is_missing = np.isnan(values[:n_train])
        if column.kind == "category":
            column, features, word_features = fit_categorical_features(
                column,
                values,
                labels,
                min_candidate_count if column.name in candidates else min_indicator_count,
                n_counted_rows,
                use_target_encoding=scaling != "plain",
                is_declared=column.name in schema.declared_categorical,
                is_incremental=is_incremental,
            )
            is_only_remaining_column = not columns and input_index == len(column_values) - 1
            is_needed = features or word_features or is_only_remaining_column
            if column.name in schema.candidate_identifiers and not is_needed:
                continue
            all_word_features += word_features
        else:
            is_ordinary = ~np.isnan(mask_special_values(column, values[:n_train]))
            rows = slice(n_train) if is_ordinary.all() else np.flatnonzero(is_ordinary)
            present, sources = values[rows], labels.get_sources(rows)
            features = fit_numeric_features(column, present, sources, scaling, is_incremental)
            is_monotonic = bool(schema.constraints and column.name in schema.constraints.directions)
            if is_monotonic:
                features = [item for item in features if item.transform != FeatureTransform.SINE]
            features += make_special_indicators(column, values[:n_train], is_incremental)
            if scaling in ("compact", "soft", "hard") and not is_monotonic:
                for gain, feature in find_point_masses(present, labels.y[rows], sources):
                    point_masses.append(_FeatureCandidate(gain, column_index, [feature]))
                if column.kind == "date" and (
                    date_encoding := fit_date_target_encoding(values, labels, n_counted_rows)
                ):
                    gain, lookup_features = date_encoding
                    date_encodings.append(_FeatureCandidate(gain, column_index, lookup_features))
        if is_missing.any():
            features.append(Feature(FeatureTransform.MISSING, 0.0, output_offset=is_missing.mean()))
        columns.append(column)
        input_indices.append(input_index)
        indexed_features += [(column_index, feature) for feature in features or [_ZERO_FEATURE]]

    indexed_features += _select_best_features(point_masses, _MAX_POINT_MASSES)
    indexed_features += _select_best_features(date_encodings, _MAX_DATE_ENCODINGS)
    # The parser appends the word scores after the last column.
    indexed_features += enumerate(all_word_features, len(columns))
    indexed_features.sort(key=lambda pair: pair[1].transform)
    encoder = Encoder(schema.inputs, columns, stack_features(indexed_features), schema.constraints)
    return FittedEncoder(encoder, [feature for _, feature in indexed_features], input_indices)


def _select_best_features(
    candidates: list[_FeatureCandidate], max_count: int
) -> list[tuple[int, Feature]]:
    """Return the (column index, feature) pairs of the `max_count` highest-gain candidates."""
    best = sorted(candidates, key=lambda candidate: -candidate.log_likelihood_gain)[:max_count]
    return [(column_index, feature) for _, column_index, features in best for feature in features]
