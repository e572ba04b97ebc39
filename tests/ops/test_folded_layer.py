"""The table lookups that replace ramps and indicators, against the dense computation."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
import torch

from lvcnet import KNNLVC, SLPLVC, ops
from lvcnet.ops.dispatch import MIN_KERNEL_ROWS, force_cpu_kernels
from lvcnet.ops.features import FeatureTransform
from lvcnet.ops.numba import folded_layer
from lvcnet.ops.scoring import FoldingCache, OutputMode, score_cells
from lvcnet.preprocessing.feature import Feature, stack_features
from tests.ramps import encode_with_interp, randomize_bins

BIN_COUNTS = [0, 32, 1, 0, 7]
# Column 1 has codes with gaps and a duplicate. The indicators of columns 0 and 3 cannot be folded.
INDICATORS = {0: [1], 1: [5, 0, 2, 2], 2: [1, 3, 4], 3: [-1, 0.5, 2**20, 2]}
FEATURES = stack_features(
    [(column, Feature(FeatureTransform.SOFT_CLIP, 1, 0.3, 6)) for column in (0, 3)]
    + [
        (column, Feature(FeatureTransform.INDICATOR, code, 1, 1 + index, 0.1 * index))
        for column, codes in INDICATORS.items()
        for index, code in enumerate(codes)
    ]
    + [(1, Feature(FeatureTransform.MISSING, 0))]
    + [
        (column, Feature(FeatureTransform.LOOKUP, -1, table=np.arange(4.0) * column))
        for column in (1, 2)
    ]
)


def build_layer(perceptrons, *options, **settings):
    network = SLPLVC(5, 2, perceptrons, *options, bins_per_feature=BIN_COUNTS, **settings)
    return randomize_bins(network).requires_grad_(False).get_layer()


def build_network(mode="global", *, has_bins=True):
    bin_counts = [0] * len(FEATURES.source)
    if has_bins:  # feature 7 is an indicator, and the last one follows the folded indicators
        bin_counts[0], bin_counts[7], bin_counts[-1] = 9, 2, 3
    network = SLPLVC(len(bin_counts), 3, 40, mode, bins_per_feature=bin_counts, k=1)
    return (randomize_bins(network) if has_bins else network).requires_grad_(False)


def make_cells():
    values = [np.nan, -1e30, -2, -1, 0, 0.5, 1, 2, 2.5, 3, 4, 5, 6, 2**20, 2**32 + 2, 1e30]
    return np.random.default_rng(0).choice(values, (300, 4))


def assert_matches_torch(cache, network, mode=OutputMode.PROBABILITIES):
    cells = make_cells()
    x = FEATURES(torch.from_numpy(cells)).double()
    output, _ = score_cells(cells, cache, network.get_head_spec(), 3, 1.0, mode)
    expected = deepcopy(network).double()(x).softmax(1)
    np.testing.assert_allclose(output.probabilities, expected, atol=1e-5)
    if mode is OutputMode.ALL:
        np.testing.assert_allclose(output.l2_norms, x.norm(dim=1), rtol=1e-5)


@pytest.mark.parametrize("perceptrons", [1, 32, 75])
@pytest.mark.parametrize("activation", ["tanh", "linear"])
def test_layer_kernel_matches_interp_without_dense_ramps(perceptrons, activation, monkeypatch):
    layer = build_layer(perceptrons, "combined", activation=activation)
    edges = layer.ramps.edges
    points = torch.cat([edges.flatten(), edges.mean(1)])[:, None].expand(-1, 5)
    x = torch.cat([points, 2 * torch.randn(MIN_KERNEL_ROWS, 5)])
    expected = encode_with_interp(x, *layer.ramps) @ layer.weight.numpy().T + layer.bias.numpy()
    expected = np.hstack([np.tanh(expected) if layer.tanh else expected, x])
    monkeypatch.delattr(ops.Ramps, "__call__")
    np.testing.assert_allclose(layer(x), expected, atol=5e-6)


def test_layer_kernel_is_bit_identical_across_batches_layouts_and_threads(monkeypatch):
    layer, x = build_layer(40), torch.randn(5000, 5)
    x[7, 1], x[8, 1] = torch.nan, torch.inf
    expected = layer(x)
    assert expected.isnan().any(1).nonzero().tolist() == [[7]]
    monkeypatch.setattr("lvcnet.ops.threads.get_kernel_thread_count", lambda: 3)
    monkeypatch.setattr("lvcnet.ops.threads._MIN_CHUNK_WORK", 100_000)
    with force_cpu_kernels():
        for rows in slice(None), slice(5, 6), slice(3, None, 7):
            for batch in x[rows], x[rows].T.contiguous().T:
                np.testing.assert_array_equal(layer(batch), expected[rows])


def test_layer_uses_torch_where_the_kernel_does_not_apply():
    layer, x = build_layer(3), torch.randn(MIN_KERNEL_ROWS, 5)
    expected = layer(x)
    torch.testing.assert_close(layer(x[:, None])[:, 0], expected)
    torch.testing.assert_close(layer.apply_in_float64(x), expected)
    torch.testing.assert_close(torch.func.vmap(layer)(x[None])[0], expected)
    assert layer(x.clone().requires_grad_()).requires_grad
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        layer(torch.randn(MIN_KERNEL_ROWS, 6))
    with pytest.raises(RuntimeError, match="size"):
        layer._replace(bias=layer.bias[:2])(x)


def test_kernels_reject_invalid_ramps():
    layer, network = build_layer(3), build_network()
    layer.ramps.sources[-1] = network.encoding.sources[-1] = 99
    with pytest.raises(ValueError, match="sources must be from 0 to 4, got source 99"):
        layer(torch.randn(MIN_KERNEL_ROWS, 5))
    with pytest.raises(ValueError, match="sources must be from 0 to 16, got source 99"):
        assert_matches_torch(FoldingCache(FEATURES.to_arrays()), network)


def test_scoring_rejects_a_network_with_other_features():
    with pytest.raises(ValueError, match="in_features=17, got 20"):
        assert_matches_torch(FoldingCache(FEATURES.to_arrays()), SLPLVC(20, 3, k=1))


@pytest.mark.parametrize("mode", ["global", "combined"])
@pytest.mark.parametrize("has_bins", [False, True])
@pytest.mark.parametrize("output_mode", [OutputMode.PROBABILITIES, OutputMode.ALL])
def test_scoring_kernel_matches_torch(mode, has_bins, output_mode):
    network = build_network(mode, has_bins=has_bins)
    assert_matches_torch(FoldingCache(FEATURES.to_arrays()), network, output_mode)


def test_folding_removes_codes_and_bounded_features_from_the_dense_weights():
    _, layer = folded_layer.fold_features(FEATURES.to_arrays(), build_network().get_head_spec())
    assert layer.coded_columns.tolist() == [1, 2]
    assert layer.weight.shape[1] == len(FEATURES.source) - 8
    assert len(layer.bin_offsets) - 1 == len(FEATURES.source) - 6


@pytest.mark.parametrize(("scale", "first_edge"), [(0.5, -4), (2.0**20, -4), (6, -1e6)])
def test_scoring_kernel_matches_torch_for_any_range_of_features_and_edges(scale, first_edge):
    features = stack_features([(0, Feature(FeatureTransform.HARD_CLIP, 0, 1 / scale, scale))])
    network = randomize_bins(SLPLVC(1, 3, 8, bins_per_feature=12, k=1)).requires_grad_(False)
    network.encoding.edges[0, 0] = first_edge
    cells = np.linspace(-5, 5, 300)[:, None]
    cache, head = FoldingCache(features.to_arrays()), network.get_head_spec()
    output, _ = score_cells(cells, cache, head, 3, 1.0, OutputMode.PROBABILITIES)
    expected = network(features(torch.from_numpy(cells))).softmax(1)
    np.testing.assert_allclose(output.probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["linear.weight", "linear.bias", "encoding.edges", "encoding.sources", "centroids"]
)
def test_cached_tables_follow_writes_that_bypass_torch(name):
    cache, network = FoldingCache(FEATURES.to_arrays()), build_network()
    assert_matches_torch(cache, network)
    first_result = cache.get_folded_arrays(network.get_head_spec())
    assert cache.get_folded_arrays(network.get_head_spec()) is first_result
    values = network.state_dict()[name].numpy()
    if name == "encoding.sources":
        values[:9] = 1
    else:
        values[-1] += 0.5
    assert_matches_torch(cache, network)


def test_cache_is_reused_without_a_layer():
    cache, network = FoldingCache(FEATURES.to_arrays()), KNNLVC(len(FEATURES.source), 3, k=1)
    first_result = cache.get_folded_arrays(network.get_head_spec())
    assert cache.get_folded_arrays(network.get_head_spec()) is first_result


@pytest.mark.parametrize("change", ["replace", "share", "transpose", "deepcopy", "pickle"])
def test_head_spec_follows_replaced_memory(change):
    network = SLPLVC(4, 2, 4)
    assert network.get_head_spec().weight is network.get_head_spec().weight
    weight = network.linear.weight
    if change == "replace":
        weight.data = weight.data.clone()
    elif change == "share":
        network.share_memory()
    elif change == "transpose":
        weight.data = weight.data.T
    else:
        network = deepcopy(network) if change == "deepcopy" else pickle.loads(pickle.dumps(network))
        assert not network._array_views._entries
    network.linear.weight.data += 1
    np.testing.assert_array_equal(network.get_head_spec().weight, network.linear.weight.data)
