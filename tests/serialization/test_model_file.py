"""Reading and writing the current model file format."""

import errno
import json
import os
import pickle
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from lvcnet import InputError, load
from lvcnet.ops.features import Features, FeatureTransform
from lvcnet.serialization import keys
from lvcnet.serialization.document import document_to_model, model_to_document
from lvcnet.serialization.model_file import write_model
from tests.serialization.test_released_formats import FORMAT_1, FORMAT_2, read_document

# Format 1 has no checksum, so an edited copy reaches the checks behind that.
VALID_FILE = FORMAT_1 / "slp_lvc.safetensors"


def write_edited_file(path, tensor_edits=None, **changes):
    document, tensors = read_document(VALID_FILE), safetensors.torch.load_file(VALID_FILE)
    for key, value in changes.items():
        document[key] = document[key] | value if isinstance(value, dict) else value
    tensors |= {name: edit(tensors[name]) for name, edit in (tensor_edits or {}).items()}
    safetensors.torch.save_file(tensors, path, {"lvcnet": json.dumps(document)})


def test_key_mapping_covers_every_field():
    sections = [value for value in vars(keys).values() if isinstance(value, keys.SectionKeys)]
    mappings = [(section.values, section.arrays) for section in sections]
    mappings += [(mapping, {}) for mapping in (keys.DECISION_RULE, *keys.COLUMNS.values())]
    assert len(mappings) == 13
    for mapping, arrays in mappings:
        attributes = {*mapping.attributes.values(), *arrays.values()}
        assert attributes == {field.name for field in fields(mapping.cls)}
    assert {"counts", *keys.FEATURE_TENSORS.values()} == set(Features._fields)
    assert list(keys.TRANSFORMS.values()) == list(FeatureTransform)


def test_file_without_a_later_transform_loads():
    """A file that predates a transform has no count for it."""
    model = load(FORMAT_2 / "plc.safetensors").model_
    rows, (document, tensors) = pd.read_csv(FORMAT_2 / "rows.csv"), model_to_document(model)
    assert (
        document["feature_counts"].pop("soft_clip") == document["feature_counts"].pop("sine") == 0
    )
    loaded = document_to_model(document, tensors)
    np.testing.assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))


def test_checksum_detects_any_corruption(tmp_path):
    load(VALID_FILE).save(path := tmp_path / "model")
    content, rng = path.read_bytes(), np.random.default_rng(0)
    variants = [content[:-4096] + bytes(4096)]
    variants += [content.replace(b'version\\":3', b'version\\":%d' % number) for number in (1, 2)]
    for offset in [*range(0, 2600, 13), *rng.integers(len(content), size=100)]:
        variants.append(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(InputError):
            load(path)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: None, "no such model file"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(VALID_FILE.read_bytes()[:-5]), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps({"a": 1})), "not a model file"),
        (lambda path: safetensors.torch.save_file({"w": torch.ones(1)}, path), "not an lvcnet"),
    ],
)
def test_foreign_or_truncated_file_is_rejected(write_file, message, tmp_path):
    write_file(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("changes", "tensor_edits", "message"),
    [
        ({"format_version": 4}, {}, "newer lvcnet"),
        ({"kind": "this:s"}, {}, "unknown model kind"),
        ({"format_version": 2}, {}, "is corrupt"),
        ({"sharpness": float("nan")}, {}, "not finite"),
        ({"target_error": float("inf")}, {}, "not finite"),
        ({"classes": ["one"]}, {}, "is corrupt"),
        ({"network": {"centroids_per_class": 10**12}}, {}, "is corrupt"),
        ({}, {"features.slope": lambda tensor: tensor / 0}, "not finite"),
        ({}, {"features.source": lambda tensor: tensor + 99}, "is corrupt"),
        ({}, {"network.labels": lambda tensor: tensor + 99}, "is corrupt"),
        ({}, {"network.centroids": lambda tensor: tensor * torch.nan}, "is corrupt"),
    ],
)
def test_invalid_content_is_rejected(changes, tensor_edits, message, tmp_path):
    write_edited_file(tmp_path / "model", tensor_edits, **changes)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model")


@pytest.mark.parametrize("name", ["table_size", "tables"])
def test_inconsistent_lookup_tables_are_rejected(name, tmp_path):
    model = load(VALID_FILE).model_
    features = model.encoder.features
    features = features._replace(**{name: torch.ones_like(features.table_size)})
    write_model(replace(model, encoder=replace(model.encoder, features=features)), tmp_path / "bad")
    with pytest.raises(InputError, match="inconsistent shapes"):
        load(tmp_path / "bad")


def test_failed_save_keeps_the_previous_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model, path = load(VALID_FILE), tmp_path / "model"
    path.write_bytes(b"previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    model.module_.centroids.detach()[0] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        model.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"previous"
