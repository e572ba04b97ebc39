"""The affine map from input units to the features of a piecewise linear model."""

from typing import NamedTuple, Self

import numpy as np

from lvcnet.ops.features import FeatureTransform
from lvcnet.preprocessing.encoder import Encoder


class FeatureScale(NamedTuple):
    """Feature `i` equals `factors[i] * value - offsets[i]`, for a value in input units."""

    factors: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_encoder(cls, encoder: Encoder) -> Self:
        features = encoder.features
        is_numeric = features.transforms.numpy() == FeatureTransform.HARD_CLIP
        slopes = np.where(is_numeric, features.slope.numpy(), 1)
        centers = np.where(is_numeric, features.center.numpy(), 0)
        factors = features.output_scale.double().numpy() * slopes
        return cls(factors, features.output_offset.double().numpy() + factors * centers)
