"""The encoder and the networks of a model whose predictions are computed in integers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lvcnet.nn import KNNLVC, SLPLVC, Network
from lvcnet.ops.features import Cells, Features
from lvcnet.parsing.records import Records, Rows
from lvcnet.preprocessing.encoder import Encoder, FeatureMap
from lvcnet.quantization.features import MAX_INPUT, MISSING_INPUT, IntegerFeatures
from lvcnet.quantization.head import IntegerHead

_BLOCK_ELEMENTS = 2**17  # in the largest intermediate array, so that it stays in the cache


def _iter_row_blocks(row_count: int, width: int) -> Iterator[slice]:
    """Yield at least one slice, even for no rows."""
    size = max(_BLOCK_ELEMENTS // width, 1)
    return (slice(start, start + size) for start in range(0, max(row_count, 1), size))


@dataclass(frozen=True, kw_only=True)
class QuantizedEncoder(Encoder):
    """Outputs the values of `integer_features`, which approximate `features` in the same order."""

    integer_features: IntegerFeatures

    @classmethod
    def from_encoder(cls, encoder: Encoder, integer_features: IntegerFeatures) -> Self:
        return cls(
            encoder.inputs,
            encoder.columns,
            encoder.features,
            encoder.constraints,
            integer_features=integer_features,
        )

    def prepare_cells(self, table: Rows | Records) -> tuple[Cells, FeatureMap]:
        return self.parse_table(table), self.feature_map

    def featurize_cells(self, cells: np.ndarray, features: Features | None = None) -> Tensor:
        """Encode `cells`. `features` is ignored, because integer features cannot be masked."""
        integer_features, input_indices = self.integer_features, self.input_indices
        steps, offsets = np.array([integer_features.steps, integer_features.offsets], np.float32)
        x = np.empty((len(cells), self.n_features), np.float32, "F")
        for rows in _iter_row_blocks(*x.shape):
            inputs = integer_features.quantize_cells(cells[rows], input_indices)
            x[rows] = integer_features.compute_levels(inputs, input_indices)
            x[rows] *= steps
            x[rows] += offsets
        return torch.from_numpy(x)

    def scale_features(self, scales: Tensor) -> Self:
        integer_features = self.integer_features.scale_features(scales.numpy())
        return replace(super().scale_features(scales), integer_features=integer_features)

    def get_quantities(self, cells: np.ndarray) -> np.ndarray:
        """Return the values that the fixed-point inputs stand for. A saturated one is infinite."""
        features, input_indices = self.integer_features, self.input_indices
        inputs = features.quantize_cells(cells, input_indices)
        inputs = features.mask_special_inputs(inputs, input_indices)
        values = inputs / features.input_scales[input_indices]
        values[np.abs(inputs) == MAX_INPUT] *= np.inf
        return np.where(inputs == MISSING_INPUT, np.nan, values)

    def _encode_cells(self, table: Rows | Records, cells: np.ndarray, features: Features) -> Tensor:
        return self.featurize_cells(cells)


class QuantizedNetwork(Network):
    """Computes logits with `integer_head`. The float parameters serve only for inspection."""

    integer_features: IntegerFeatures
    integer_head: IntegerHead

    @classmethod
    def from_network(cls, network: Network, features: IntegerFeatures, head: IntegerHead) -> Self:
        with torch.random.fork_rng(devices=[]):
            quantized = cls(**network.get_config())
        quantized.load_state_dict(network.state_dict())
        quantized.integer_features, quantized.integer_head = features, head
        return quantized.requires_grad_(False).eval()

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of the integer head, which have no gradient."""
        blocks = map(self.integer_head.compute_logits, self._iter_levels(x))
        return torch.from_numpy(np.concatenate(list(blocks))).to(x.device)

    def predict(self, x: Tensor) -> Tensor:
        """Return the class indices that the C export computes."""
        blocks = map(self.integer_head.find_best_classes, self._iter_levels(x))
        return torch.from_numpy(np.concatenate(list(blocks))).to(x.device)

    def get_head_spec(self) -> None:
        """Return None, because the floating-point kernels would round differently."""

    def _iter_levels(self, x: Tensor) -> Iterator[np.ndarray]:
        """Invert the last step of `QuantizedEncoder`, in blocks of rows."""
        features, head = self.integer_features, self.integer_head
        factors = 1 / np.where(features.steps == 0, np.inf, features.steps)
        offsets, factors, limits = np.array([features.offsets, factors, features.max_levels], "f4")
        values = x.detach().cpu().float().numpy()
        for rows in _iter_row_blocks(len(x), max(*head.weights.shape, len(head.prototypes))):
            levels = values[rows] - offsets
            levels *= factors
            np.minimum(np.maximum(levels, -limits, out=levels), limits, out=levels)
            yield np.rint(levels, out=levels)


class QuantizedSLPLVC(QuantizedNetwork, SLPLVC):  # type: ignore[misc]
    """An `SLPLVC` that was fitted with `max_bytes`."""


class QuantizedKNNLVC(QuantizedNetwork, KNNLVC):  # type: ignore[misc]
    """A `KNNLVC` that was fitted with `max_bytes`."""
