"""Feature selection for the ensemble's trees, which need far fewer features than a network."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lvcnet.ops.features import FeatureTransform
from lvcnet.preprocessing.encoder import Encoder


class TreeFeatureSelector(NamedTuple):
    """Selects columns of the encoded rows."""

    feature_indices: Tensor
    directions: list[int] | None  # the monotonic constraint of each selected feature, if any

    @classmethod
    def from_encoder(cls, encoder: Encoder) -> Self:
        """Omit the indicators of target-encoded columns."""
        transforms, source = encoder.features.transforms.numpy(), encoder.features.source.numpy()
        is_target_encoded = np.isin(source, source[transforms == FeatureTransform.LOOKUP])
        is_selected = ~((transforms == FeatureTransform.INDICATOR) & is_target_encoded)
        indices = torch.from_numpy(np.flatnonzero(is_selected))
        directions = encoder.feature_directions[indices].int()
        return cls(indices, directions.tolist() if directions.any() else None)

    def __call__(self, x: Tensor) -> np.ndarray:
        return x.index_select(1, self.feature_indices).numpy()
