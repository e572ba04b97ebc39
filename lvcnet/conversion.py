"""Conversion of a fitted model's parameters to the float32 and integer forms that are exported."""

from copy import deepcopy

import numpy as np

from lvcnet.errors import InputError
from lvcnet.model import Model
from lvcnet.ops.head_spec import HeadSpec
from lvcnet.quantization.flash import count_flash_bytes
from lvcnet.quantization.modules import QuantizedNetwork
from lvcnet.quantization.post_training import IntegerModel, quantize_model


def get_float_head(model: Model) -> HeadSpec:
    """Return the network's float32 parameters, from a copy on the CPU."""
    head = deepcopy(model.network).cpu().float().get_head_spec()
    if head is None:
        raise InputError(
            f"cannot export a {type(model.network).__name__} network: "
            "its get_head_spec() returned None"
        )
    return head


def to_integer_model(model: Model) -> IntegerModel:
    """Return the model's integer parameters, after post-training quantization if needed."""
    if isinstance(network := model.network, QuantizedNetwork):
        return IntegerModel(network.integer_features, network.integer_head)
    thresholds = model.ood_thresholds
    bounds = None if thresholds is None else np.stack([thresholds.low, thresholds.high])
    return quantize_model(model.encoder, get_float_head(model), len(model.classes), bounds)


def count_model_bytes(model: Model) -> int:
    """Return an upper bound of the int8 export's size on a Cortex-M0, code included."""
    features, head = to_integer_model(model)
    return count_flash_bytes(features, head, model.build_integer_decision(head))
