"""The representation of a single feature while the encoder is fitted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from lvcnet.ops.features import Features, FeatureTransform
from lvcnet.preprocessing.target_encoding import FoldTables, TargetEncoding

HARD_CLIP_LIMIT = 6.0  # in units of the feature's scale


class Feature(NamedTuple):
    """The parameters of one feature. `Features` defines their meaning."""

    transform: FeatureTransform
    center: float
    slope: float = 1.0
    output_scale: float = 1.0
    output_offset: float = 0.0
    table: np.ndarray = np.zeros(0, np.float32)
    # For a target-encoded feature, its out-of-fold tables and the index of its score.
    target_encoding: tuple[FoldTables, int] | None = None


def make_linear_feature(center: float, scale: float, limit: float) -> Feature:
    """Create the feature `clip((value - center) / scale, -limit, limit)`."""
    return Feature(FeatureTransform.HARD_CLIP, center, 1 / (limit * scale), limit)


def compute_score_statistics(encoding: TargetEncoding) -> Iterator[tuple[float, float]]:
    """Return the mean and the scale of each score over the training rows.

    The scale is the square root of the pooled standard deviation, so that a weak score remains
    smaller than a strong one after scaling.
    """
    scores = encoding.sample_training_scores()
    scale = max(float(np.sqrt(scores.var(0).mean())), 0.01) ** 0.5
    return ((float(mean), scale) for mean in scores.mean(0))


def make_lookup_features(
    encoding: TargetEncoding, first_bin_value: float, slope: float, n_counted_rows: int
) -> list[Feature]:
    """Create a lookup feature for each score, with bin i at `first_bin_value + i / slope`.

    The tables count the first `n_counted_rows` rows.
    """
    tables = encoding.compute_table(n_counted_rows).T
    statistics, fold_tables = compute_score_statistics(encoding), encoding.compute_fold_tables()
    return [
        Feature(
            FeatureTransform.LOOKUP,
            center=first_bin_value,
            slope=slope,
            output_scale=1 / scale,
            output_offset=mean / scale,
            table=table,
            target_encoding=(fold_tables, score_index),
        )
        for score_index, (table, (mean, scale)) in enumerate(zip(tables, statistics, strict=True))
    ]


def stack_features(indexed_features: list[tuple[int, Feature]]) -> Features:
    """Stack (source column index, feature) pairs, which must be sorted by transform."""
    features = [feature for _, feature in indexed_features]
    transforms, *parameters = np.array([feature[:5] for feature in features]).T
    center, slope, output_scale, output_offset = map(torch.tensor, parameters)
    return Features(
        tuple(int((transforms == transform).sum()) for transform in FeatureTransform),
        torch.tensor([source for source, _ in indexed_features]),
        center,
        slope,
        output_scale.float(),
        output_offset.float(),
        torch.tensor([len(feature.table) for feature in features], dtype=torch.int32),
        torch.from_numpy(np.concatenate([feature.table for feature in features])).float(),
    )
