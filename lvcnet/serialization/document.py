"""Conversion between a `Model` and the JSON document and tensors of the current file format."""

from pkgutil import resolve_name

import numpy as np
import torch

from lvcnet.model import Model
from lvcnet.model_state import InputSchema, InspectionData, TrainingRecord, Uncertainty
from lvcnet.nn import SLPLVC, Network, PiecewiseLinearEncoding
from lvcnet.ops.features import Features, FeatureTransform
from lvcnet.ops.layer import validate_ramps
from lvcnet.parsing.labels import MAX_CLASSES
from lvcnet.parsing.table import Column, get_source_column_indices
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.quantization.modules import QuantizedNetwork
from lvcnet.registry import MODELS
from lvcnet.serialization import keys
from lvcnet.serialization.keys import Document, Tensors
from lvcnet.serialization.labels import deserialize_labels, serialize_labels
from lvcnet.serialization.quantization import read_integer_sections, write_integer_sections
from lvcnet.uncertainty.calibration import Calibration

_NETWORK_PREFIX = "network."


def model_to_document(model: Model) -> tuple[Document, Tensors]:
    """Return the document, without its version and checksum, and contiguous CPU tensors."""
    schema, training, features = model.schema, model.training, model.encoder.features
    classes, classes_dtype = serialize_labels(model.classes)
    statistics = {key: getattr(training, name) for key, name in keys.TRAINING_STATISTICS.items()}
    document = {
        "kind": model.kind,
        "recipe": training.recipe,
        "settings": training.settings,
        "facts": statistics | training.metadata,
        "class_weight": training.class_weight,
        "target": schema.target,
        "identifiers": schema.identifiers,
        "weight_column": schema.weight_column,
        "named_inputs": schema.has_column_names,
        "exact_labels": schema.exact_labels,
        "network": model.network.get_config(),
        "classes": classes,
        "classes_dtype": classes_dtype,
        "inputs": model.encoder.inputs,
        "columns": list(map(_serialize_column, model.encoder.columns)),
        "feature_counts": {
            name: features.counts[transform] for name, transform in keys.TRANSFORMS.items()
        },
        "sharpness": model.uncertainty.calibration.inverse_temperature,
        "policy": keys.DECISION_RULE.to_json(model.decision_rule),
    }
    tensors = {
        **model.network.state_dict(prefix=_NETWORK_PREFIX),
        **{key: getattr(features, name) for key, name in keys.FEATURE_TENSORS.items()},
        "importances": model.inspection.importances,
        "source_rows": model.inspection.source_rows,
    }
    for section, instance in (
        (keys.LAYOUT, schema.layout),
        (keys.MONOTONIC, model.encoder.constraints),
        (keys.RISK_BOUND, model.uncertainty.risk_bound),
        (keys.OOD_DETECTOR, model.uncertainty.ood_detector),
        (keys.DRIFT_DETECTOR, model.uncertainty.drift_detector),
        (keys.MARGINALS, model.inspection.marginals),
        (keys.PROTOTYPES, model.inspection.prototypes),
    ):
        section.write_section(instance, document, tensors)
    if isinstance(model.network, QuantizedNetwork):
        write_integer_sections(model.network, document, tensors)
    return document, {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}


def document_to_model(document: Document, tensors: Tensors) -> Model:
    """Invert `model_to_document`. Raise ValueError if the parts are inconsistent."""
    columns = [
        keys.COLUMNS[entries.pop("kind")].from_json(entries) for entries in document["columns"]
    ]
    constraints = keys.MONOTONIC.read_section(document, tensors)
    encoder = Encoder(document["inputs"], columns, _read_features(document, tensors), constraints)
    network = _read_network(document["kind"], document["network"], tensors)
    classes = deserialize_labels(document["classes"], document["classes_dtype"])
    _validate_shapes(encoder, network, classes)
    if keys.INTEGER_HEAD.name in document:
        encoder, network = read_integer_sections(encoder, network, document, tensors)
    metadata = dict(document["facts"])
    statistics = {name: metadata.pop(key) for key, name in keys.TRAINING_STATISTICS.items()}
    return Model(
        kind=document["kind"],
        classes=classes,
        encoder=encoder,
        network=network,
        decision_rule=keys.DECISION_RULE.from_json(document["policy"]),
        schema=InputSchema(
            target=document["target"],
            identifiers=document["identifiers"],
            weight_column=document["weight_column"],
            has_column_names=document["named_inputs"],
            exact_labels=document["exact_labels"],
            layout=keys.LAYOUT.read_section(document, tensors),
        ),
        uncertainty=Uncertainty(
            calibration=Calibration(float(document["sharpness"])),
            risk_bound=keys.RISK_BOUND.read_section(document, tensors),
            ood_detector=keys.OOD_DETECTOR.read_section(document, tensors),
            drift_detector=keys.DRIFT_DETECTOR.read_section(document, tensors),
        ),
        inspection=InspectionData(
            importances=tensors["importances"],
            source_rows=tensors["source_rows"],
            marginals=keys.MARGINALS.read_section(document, tensors),
            prototypes=keys.PROTOTYPES.read_section(document, tensors),
        ),
        training=TrainingRecord(
            recipe=document["recipe"],
            settings=document["settings"],
            class_weight=document["class_weight"],
            metadata=metadata,
            **statistics,
        ),
    )


def _serialize_column(column: Column) -> Document:
    """Omit the entries that have their default values."""
    column_keys = keys.COLUMNS[column.kind]
    defaults, entries = column_keys.to_json(type(column)("")), column_keys.to_json(column)
    changed = {key: value for key, value in entries.items() if value != defaults[key]}
    return {"kind": column.kind, "name": column.name} | changed


def _read_features(document: Document, tensors: Tensors) -> Features:
    """A transform that the file does not list has no features."""
    counts = {keys.TRANSFORMS[name]: count for name, count in document["feature_counts"].items()}
    return Features(
        counts=tuple(counts.get(transform, 0) for transform in FeatureTransform),
        **{name: tensors[key] for key, name in keys.FEATURE_TENSORS.items()},
    )


def _read_network(kind: str, config: Document, tensors: Tensors) -> Network:
    if kind not in MODELS:
        raise ValueError(f"unknown model kind {kind!r}")
    state = {
        key.removeprefix(_NETWORK_PREFIX): tensor
        for key, tensor in tensors.items()
        if key.startswith(_NETWORK_PREFIX)
    }
    # The constructor allocates by `config`, so a small file could otherwise exhaust the memory.
    max_size = max(MAX_CLASSES, *(max(tensor.shape, default=0) for tensor in state.values()))
    sizes = [
        np.sum(config[key])
        for key in config.keys() - {"inactive_classes"}
        if isinstance(config[key], int | list)
    ]
    if max(sizes) > max_size:
        raise ValueError("the network config is larger than the stored tensors")
    with torch.random.fork_rng(devices=[]):
        network: Network = resolve_name(MODELS[kind].network)(**config)
    network.load_state_dict(state, assign=True)
    labels = state.get("labels")
    if labels is not None and not 0 <= labels.min() <= labels.max() < network.n_classes:
        raise ValueError("network.labels has a class index that is out of range")
    if isinstance(network, SLPLVC) and network.encoding is not None:
        _validate_encoding(network.encoding)
    return network.eval()


def _validate_encoding(encoding: PiecewiseLinearEncoding) -> None:
    sources = encoding.sources.numpy()
    validate_ramps(sources, encoding.edges.double().numpy(), encoding.in_features)
    if np.bincount(sources, minlength=encoding.in_features).tolist() != encoding.bins_per_feature:
        raise ValueError("network.encoding.sources does not match network.bins_per_feature")


def _validate_shapes(encoder: Encoder, network: Network, classes: np.ndarray) -> None:
    """The compiled kernels index these arrays without bounds checks."""
    features, cell_count = encoder.features, len(get_source_column_indices(encoder.columns))
    is_consistent = (
        min(features.counts) >= 0
        and {tensor.shape for tensor in features[1:-1]} == {(sum(features.counts),)}
        and features.tables.shape == (int(features.table_size.sum()),)
        and torch.equal(
            features.table_size.sign().int(), (features.transforms == FeatureTransform.LOOKUP).int()
        )
        and sum(features.counts) == network.in_features
        and 0 <= features.source.min() <= features.source.max() < cell_count
        and {column.name for column in encoder.columns} <= set(encoder.inputs)
        and classes.shape == (network.n_classes,)
    )
    if not is_consistent:
        raise ValueError("the encoder, network and classes have inconsistent shapes")
