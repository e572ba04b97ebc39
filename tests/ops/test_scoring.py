"""The fused scoring kernels against the torch modules in float64."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from numba import njit

from lvcnet import KNNLVC, SLPLVC
from lvcnet.ops import features
from lvcnet.ops.dispatch import MIN_KERNEL_ROWS
from lvcnet.ops.numba.fast_math import fast_exp, fast_log, fast_sin, fast_tanh
from lvcnet.ops.numba.simd import LANES, load, store
from lvcnet.ops.scoring import FoldingCache, OutputMode, score_cells
from lvcnet.preprocessing.feature import make_linear_feature, stack_features
from plc import PiecewiseLinear
from tests.ramps import randomize_bins

INVERSE_TEMPERATURE = 0.7
IDENTITY_FEATURES = stack_features(
    [(column, make_linear_feature(0, 1, 2**20)) for column in range(7)]
)
NETWORK_FACTORIES = {
    "knn": lambda x: KNNLVC(7, 3, [1, 6, 3], k=1),
    "unsorted": lambda x: KNNLVC.from_centroids(x[:11] + 0.5, torch.arange(11) % 3, k=1),
    "slp": lambda x: SLPLVC(7, 3, 9, k=1),
    "combined": lambda x: SLPLVC(7, 3, 5, "combined", activation="linear", k=1),
    "bins": lambda x: randomize_bins(SLPLVC(7, 3, 40, bins_per_feature=5, k=1)),
    "inactive": lambda x: SLPLVC(7, 3, 5, k=1, inactive_classes=[0]),
    "regions": lambda x: PiecewiseLinear.from_planes(
        torch.randn(9, 8), x[:60], torch.arange(60) % 2, 3
    ),
}


def run_kernel(network, cells, mode=OutputMode.ALL):
    cache, head = FoldingCache(IDENTITY_FEATURES.to_arrays()), network.get_head_spec()
    return score_cells(cells, cache, head, 3, INVERSE_TEMPERATURE, mode)[0]


@pytest.mark.parametrize("name", NETWORK_FACTORIES)
@torch.no_grad()
def test_kernel_matches_torch_module(name):
    x = torch.randn(203, 7)
    network = NETWORK_FACTORIES[name](x)
    output, logits = run_kernel(network, x.numpy()), deepcopy(network).double()(x.double())
    expected_probabilities = (INVERSE_TEMPERATURE * logits).softmax(1)
    expected_distances = network.compute_nearest_distance(logits)
    np.testing.assert_allclose(output.probabilities, expected_probabilities, rtol=1e-4, atol=1e-40)
    np.testing.assert_allclose(output.nearest_distances, expected_distances, atol=1e-5)
    np.testing.assert_allclose(output.l2_norms, x.norm(dim=1), rtol=1e-5)
    assert output.argmax_classes.tolist() == logits.argmax(1).tolist()
    assert output.get_accept_mask(network.get_head_spec()).tolist() == network.accepts(x).tolist()


def test_kernel_is_accurate_for_small_distances_far_from_origin():
    x = 1000 + 0.01 * torch.randn(100, 7)
    network = KNNLVC.from_centroids(x[:9], torch.arange(9) % 3, k=1)
    expected = (INVERSE_TEMPERATURE * deepcopy(network).double()(x.double())).softmax(1).detach()
    np.testing.assert_allclose(run_kernel(network, x.numpy()).probabilities, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["slp", "bins", "regions"])
def test_kernel_output_is_bit_identical_across_batches_layouts_and_threads(name, monkeypatch):
    x = torch.randn(40_000, 7)
    network, cells = NETWORK_FACTORIES[name](x), x.numpy().astype(float)
    full_output = run_kernel(network, cells)
    monkeypatch.setattr(features, "_BLOCK_CELLS", 1)
    monkeypatch.setattr("lvcnet.ops.threads.get_kernel_thread_count", lambda: 3)
    monkeypatch.setattr("lvcnet.ops.threads._MIN_CHUNK_WORK", 1_000_000)
    for rows in slice(None), slice(5, 6), slice(3, None, 7):
        for batch in cells[rows], np.asfortranarray(cells[rows]), x.numpy()[rows]:
            for actual, expected in zip(run_kernel(network, batch), full_output, strict=True):
                np.testing.assert_array_equal(actual, expected[rows])
    argmax_output = run_kernel(network, cells, OutputMode.ARGMAX)
    assert (argmax_output.argmax_classes == full_output.argmax_classes).all()


@pytest.mark.parametrize("order", ["C", "F"])
def test_kernel_reads_only_the_source_columns_and_reports_infinite_cells(order):
    columns = [1, 2, 3, 4, 5, 7, 8, 9, 11]
    arrays = stack_features([(column, make_linear_feature(0, 1, 2**20)) for column in columns])
    cells = np.random.default_rng(0).normal(size=(MIN_KERNEL_ROWS + 3, 12)).copy(order)
    cells[:, [0, 6, 10]] = np.inf
    x, has_infinite_cell = features.featurize_cells(cells, arrays)
    np.testing.assert_array_equal(x, cells[:, columns].astype(np.float32))
    assert not has_infinite_cell
    for row, column in (70, 3), (5, 11), (-1, 1):
        edited_cells = cells.copy(order)
        edited_cells[row, column] = -np.inf
        assert features.featurize_cells(edited_cells, arrays)[1]


@njit
def apply_fast_tanh(tile):
    for index in range(len(tile)):
        store(tile, index, fast_tanh(load(tile, index)))


def test_fast_tanh_matches_numpy():
    tile = np.linspace(-12, 12, 1000 * LANES, dtype=np.float32).reshape(-1, LANES)
    expected = np.tanh(tile.astype(float))
    apply_fast_tanh(tile)
    np.testing.assert_allclose(tile, expected, atol=5e-7, rtol=0)


@njit
def evaluate_fast_math(x):
    return [(fast_log(np.exp(value)), fast_exp(-abs(value)), fast_sin(value)) for value in x]


def test_fast_math_matches_numpy():
    x = np.random.default_rng(0).uniform(-60, 60, 2000)
    logarithms, exponentials, sines = np.array(evaluate_fast_math(x)).T
    np.testing.assert_allclose(logarithms, x, rtol=2e-7, atol=2e-7)
    np.testing.assert_allclose(exponentials, np.exp(-abs(x)), rtol=2e-11)
    np.testing.assert_allclose(sines, np.sin(x), atol=3e-7)
