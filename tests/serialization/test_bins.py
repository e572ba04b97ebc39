"""Saving, pickling and validating an SLP-LVC with bins."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet import InputError, load
from tests.conftest import FORMAT_2
from tests.ramps import add_network_with_bins

ROWS = pd.concat([pd.read_csv(FORMAT_2 / "rows.csv")] * 4)


@pytest.fixture
def classifier():
    return add_network_with_bins(load(FORMAT_2 / "slp_lvc.safetensors"), ROWS)


def test_saved_and_pickled_models_keep_their_bins(classifier, tmp_path):
    expected = classifier.predict_proba(ROWS)
    classifier.save(tmp_path / "model")
    for restored in load(tmp_path / "model"), pickle.loads(pickle.dumps(classifier)):
        np.testing.assert_array_equal(restored.predict_proba(ROWS), expected)


def test_loaded_model_predicts_with_updated_weights(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    network, x, before = loaded.module_, loaded.model_.encoder(ROWS), loaded.predict_proba(ROWS)
    network(x)[:, 0].mean().backward()
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    expected = loaded.model_.calibrate_logits(network(x).detach())
    assert not np.allclose(before, expected, atol=1e-3)
    np.testing.assert_allclose(loaded.predict_proba(ROWS), expected, atol=1e-5)


# Feature 0 has the bins 0 to 8, and feature 2 has bin 9.
@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("edges", (3, 1), -99, r"lower < upper, got source 0 and edges \(.*, -99.0\) for bin 3"),
        ("edges", 9, 0.5, "lower < upper"),
        ("edges", (3, 1), 99, "without overlap, .* for bin 4"),
        ("sources", 0, -1, "sources must be from 0 to"),
        ("sources", -1, 10**6, "sources must be from 0 to"),
        ("sources", 3, 1, "sources must be sorted"),
        ("sources", 9, 1, "does not match network.bins_per_feature"),
    ],
)
def test_invalid_bins_are_rejected(classifier, name, index, value, message, tmp_path):
    getattr(classifier.module_.encoding, name)[index] = value
    classifier.save(tmp_path / "model")
    with pytest.raises(InputError, match=f"is corrupt .*{message}"):
        load(tmp_path / "model")


def test_floating_point_sources_are_rejected(classifier, tmp_path):
    classifier.module_.encoding.sources = classifier.module_.encoding.sources.float()
    classifier.save(tmp_path / "model")
    with pytest.raises(InputError, match="sources must be int64"):
        load(tmp_path / "model")
