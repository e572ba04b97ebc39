"""The model file's sections for the integer parameters of a model fitted with `max_bytes`."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from lvcnet.nn import Network
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.quantization.modules import QuantizedEncoder, QuantizedNetwork
from lvcnet.registry import MODELS
from lvcnet.serialization import keys
from lvcnet.serialization.keys import Document, Tensors


def write_integer_sections(network: QuantizedNetwork, document: Document, tensors: Tensors) -> None:
    head = network.integer_head
    head = replace(head, weights=head.weights.astype("i1"), prototypes=head.prototypes.astype("i1"))
    features = network.integer_features
    features = replace(features, table_values=features.table_values.astype("i2"))
    keys.INTEGER_FEATURES.write_section(features, document, tensors)
    keys.INTEGER_HEAD.write_section(head, document, tensors)


def read_integer_sections(
    encoder: Encoder, network: Network, document: Document, tensors: Tensors
) -> tuple[Encoder, Network]:
    """Return the quantized form of `encoder` and `network`. Raise ValueError if shapes differ."""
    features, head = (
        _widen_integers(section.read_section(document, tensors))
        for section in (keys.INTEGER_FEATURES, keys.INTEGER_HEAD)
    )
    unit_count = len(head.biases)
    is_consistent = (
        features.max_levels.shape == features.steps.shape == (encoder.n_features,)
        and np.flatnonzero(features.input_scales).tolist() == encoder.input_indices
        and head.weights.shape == (unit_count, encoder.n_features)
        and head.prototypes.shape == (head.class_sizes.sum(), unit_count)
        and head.class_sizes.shape == (network.n_classes,)
    )
    if not is_consistent:
        raise ValueError("the integer features and head do not match the encoder and network")
    quantized_class = resolve_name(MODELS[document["kind"]].quantized_network or "")
    return (
        QuantizedEncoder.from_encoder(encoder, features),
        quantized_class.from_network(network, features, head),
    )


def _widen_integers(section: Any) -> Any:
    arrays = {
        name: value.astype(np.int64)
        for name, value in vars(section).items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "i"
    }
    return replace(section, **arrays)
