"""Supervised bins, and their form as encoder features."""

import numpy as np
import pytest
import torch

from lvcnet import SLPLVCClassifier
from lvcnet.datasets.encoding import encode_table
from lvcnet.ops.features import FeatureTransform
from lvcnet.ops.layer import validate_ramps
from lvcnet.preprocessing.binning import get_ramp_feature_count
from tests.distillation.conftest import build_labeled_dataset


def encode_rows(x, y, scaling="compact"):
    return encode_table(build_labeled_dataset(x, y), (np.arange(len(y)), np.arange(0)), scaling, 0)


def make_threshold_data(n_rows, seed):
    x = np.random.default_rng(seed).normal(size=(n_rows, 4))
    return x, (x[:, 1] > 0.37) & (x[:, 2] < 0.8)


def test_threshold_gets_a_narrow_bin_and_irrelevant_columns_get_few():
    table = encode_rows(*make_threshold_data(3000, 0))
    sources, edges = table.task.origin.bin_density.select_ramps(60)
    threshold = table.encoder(np.full((1, 4), 0.37))[0, 1]
    assert (edges[sources == 1] - threshold).abs().amax(1).min() < 0.02
    counts = torch.bincount(sources)
    assert counts[[1, 2]].min() > 2 * counts[[0, 3]].max()


def test_threshold_is_found_in_a_table_sorted_by_class(monkeypatch):
    monkeypatch.setattr("lvcnet.datasets.encoding._MAX_BINNING_ROWS", 1000)
    x = np.sort(np.random.default_rng(0).normal(size=3000))[:, None]
    table = encode_rows(x, x[:, 0] > 0.5)
    _, edges = table.task.origin.bin_density.select_ramps(10)
    assert (edges - table.encoder(np.array([[0.5]]))).abs().amax(1).min() < 0.02


@pytest.mark.parametrize("seed", range(8))
def test_bins_are_valid_for_any_distribution_and_count(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(5, 400)
    columns = rng.standard_cauchy(n_rows), rng.integers(3, size=n_rows), rng.poisson(0.2, n_rows)
    x = np.stack([*columns, 1e9 + rng.random(n_rows)], 1)
    table = encode_rows(x, np.arange(n_rows) % rng.integers(2, 5))
    for count in 0, 7, 1000:
        sources, edges = table.task.origin.bin_density.select_ramps(count)
        validate_ramps(sources.numpy(), edges.numpy(), table.task.n_features)
        assert torch.equal(edges * 1024, (edges * 1024).round())
        assert bool(len(sources)) == bool(count) or count == 7


def test_soft_features_are_the_compact_ones_and_their_ramps():
    x, y = make_threshold_data(600, 0)
    compact, soft = encode_rows(x, y), encode_rows(x, y, "soft")
    ramps = compact.task.origin.bin_density.select_ramps(get_ramp_feature_count(600))
    assert soft.encoder.features.counts[FeatureTransform.HARD_CLIP] == len(ramps.sources) > 10
    # Inside a bin, one ramp is linear in the cell and the other in its soft-clipped value.
    torch.testing.assert_close(soft.task.rows.x, ramps(compact.task.rows.x), atol=0.1, rtol=0)


def test_bins_reduce_the_error_at_sharp_thresholds():
    training, test = make_threshold_data(1500, 0), make_threshold_data(20_000, 1)
    binned, plain = (
        SLPLVCClassifier(teacher="none", bins=bins, random_state=0).fit(*training)
        for bins in (None, 0)
    )
    assert plain.module_.encoding is None
    assert 1 - binned.score(*test) < 0.5 * (1 - plain.score(*test))
