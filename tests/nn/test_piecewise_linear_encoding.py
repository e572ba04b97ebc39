"""The piecewise-linear encoding, alone and inside SLP-LVC, against `np.interp`."""

import numpy as np
import pytest
import torch

from lvcnet import SLPLVC, InputError
from lvcnet.nn import PiecewiseLinearEncoding
from tests.ramps import encode_with_interp, randomize_bins

BIN_COUNTS = [5, 0, 1, 12]


def build_network(*options):
    return randomize_bins(SLPLVC(4, 3, 6, *options, bins_per_feature=BIN_COUNTS, k=1))


def test_encoding_matches_interp():
    encoding = build_network().encoding
    x = torch.cat([2 * torch.randn(200, 4), encoding.edges.reshape(-1, 1).expand(-1, 4)])
    assert encoding.sources.bincount().tolist() == BIN_COUNTS
    expected = encode_with_interp(x, encoding.sources, encoding.edges)
    np.testing.assert_allclose(encoding(x), expected, atol=1e-6)
    assert not encoding(torch.zeros(1, 4)).any()


@pytest.mark.parametrize("mode", ["global", "combined"])
@pytest.mark.parametrize("n_rows", [50, 3000])
@pytest.mark.parametrize("needs_grad", [False, True])
def test_slp_lvc_logits_match_interp(mode, n_rows, needs_grad):
    network, x = build_network(mode), torch.randn(n_rows, 4)
    state = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    encoded = encode_with_interp(x, state["encoding.sources"], state["encoding.edges"])
    z = np.tanh(encoded @ state["linear.weight"].T + state["linear.bias"])
    z = np.hstack([z, x]) if mode == "combined" else z
    distances = np.square(z[:, None] - state["centroids"]).sum(2).reshape(n_rows, 3, -1).min(2)
    with torch.set_grad_enabled(needs_grad):
        np.testing.assert_allclose(network(x).detach(), -5 * np.log(distances), atol=1e-4)


def test_default_bins_divide_the_range_equally():
    encoding = PiecewiseLinearEncoding(2, [3, 1], dtype=torch.float64)
    assert encoding.edges.tolist() == [[-3, -1], [-1, 1], [1, 3], [-3, 3]]
    assert encoding.edges.dtype == torch.float64 and encoding.out_features == 6
    meta_network = SLPLVC(2, 2, bins_per_feature=3, device="meta")
    assert all(tensor.is_meta for tensor in meta_network.state_dict().values())


def test_initialize_uses_quantiles_then_distinct_values():
    x = torch.tensor([[0.0, 1, 2, 4, 9], [0, 0, 0, 2, 8], [7, 7, 7, 7, 7]]).T
    network = SLPLVC(3, 2, 4, bins_per_feature=2, centroids_per_class=1)
    edges = network.initialize(x, torch.arange(5) % 2).encoding.edges
    assert edges.tolist() == [[0, 2], [2, 9], [0, 2], [2, 8], [-3, 0], [0, 3]]


def test_collapsed_bin_is_a_step_in_half_precision():
    encoding = PiecewiseLinearEncoding(1, 1)
    encoding.edges[0] = torch.tensor([1, 1.0001])
    assert encoding.half()(torch.tensor([[0.5], [1], [2]]).half())[:, 1].tolist() == [0, 0, 1]


@pytest.mark.parametrize("bins_per_feature", [-1, 1.5, [1, 2], [1, -1, 1]])
def test_invalid_bin_counts_are_rejected(bins_per_feature):
    with pytest.raises(InputError, match="bins_per_feature must be"):
        PiecewiseLinearEncoding(3, bins_per_feature)
