"""Post-training quantization of a floating-point encoder and head."""

from typing import NamedTuple

import numpy as np
import torch

from lvcnet import ops
from lvcnet.ops.head_spec import CentroidHead, HeadSpec
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.quantization.feature_quantizer import quantize_features
from lvcnet.quantization.features import IntegerFeatures
from lvcnet.quantization.head import IntegerHead
from lvcnet.quantization.head_quantizer import get_layer_parameters, quantize_head, validate_head


class IntegerModel(NamedTuple):
    """The whole computation of the int8 export, from fixed-point inputs to class penalties."""

    features: IntegerFeatures
    head: IntegerHead

    def quantize_inputs(self, encoder: Encoder, cells: np.ndarray) -> np.ndarray:
        """Return the int32 (rows, inputs) for the output of `encoder.parse_table`."""
        inputs = np.zeros((len(cells), len(encoder.inputs)), np.int32)
        indices = encoder.input_indices
        inputs[:, indices] = self.features.quantize_cells(cells, indices)
        return inputs * (self.features.input_scales > 0)

    def compute_logits(self, inputs: np.ndarray) -> np.ndarray:
        """Return the uncalibrated logits for the output of `quantize_inputs`."""
        levels = self.features.compute_levels(inputs, list(range(inputs.shape[1])))
        return self.head.compute_logits(levels)


def quantize_model(
    encoder: Encoder, head: HeadSpec, n_classes: int, bounds: np.ndarray | None = None
) -> IntegerModel:
    """Quantize the features that `head` uses, and `head`. `bounds` is as in `quantize_features`."""
    head, bins = validate_head(head), None
    if isinstance(head, CentroidHead):
        bins = ops.Ramps(torch.tensor(head.ramp_sources), torch.tensor(head.ramp_edges))
    weights, biases = get_layer_parameters(head, encoder.n_features)
    sensitivities = np.abs(weights).max(0, initial=0)
    features, order = quantize_features(encoder, bins, sensitivities, bounds)
    is_used = sensitivities[order] * features.steps != 0
    is_used[0] |= not is_used.any()  # C has no empty arrays
    features = features.select_features(is_used)
    weights = weights[:, order[is_used]]
    return IntegerModel(
        features, quantize_head(head, weights, biases, features, n_classes, has_budget=False)
    )
