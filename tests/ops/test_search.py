"""The torch and Numba search back ends against SciPy, and k-means."""

import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from lvcnet import InputError, ops
from lvcnet.ops import dispatch, threads


@pytest.fixture(params=["torch", "numba"])
def use_backend(request, monkeypatch):
    """Return a context manager that selects the back end for small batches."""
    monkeypatch.setattr(dispatch, "_MIN_LOADED_KERNEL_ROWS", dispatch.MIN_KERNEL_ROWS)
    return nullcontext if request.param == "torch" else dispatch.force_cpu_kernels


def compute_reference_distances(x, centroids):
    return cdist(x.double().detach(), centroids.double().detach(), "sqeuclidean")


@pytest.mark.parametrize("seed", range(12))
def test_nearest_matches_scipy_for_any_shape_offset_and_stride(use_backend, seed):
    rng = np.random.default_rng(seed)
    n_rows, n_centroids = rng.choice([1, 65, 700]), rng.choice([1, 5, 130])
    n_features = rng.choice([1, 3, 100])
    k, offset = int(rng.integers(1, min(n_centroids, 16) + 1)), float(rng.choice([0, 1e4]))
    x = torch.randn(n_features, n_rows).T + offset
    centroids = torch.randn(n_centroids, n_features) + offset
    with use_backend():
        distances, indices = ops.nearest(x, centroids, k)
    reference = compute_reference_distances(x, centroids)
    reference_at_indices = np.take_along_axis(reference, indices.numpy(), 1)
    np.testing.assert_allclose(distances, np.sort(reference)[:, :k], rtol=1e-5)
    np.testing.assert_allclose(distances, reference_at_indices, rtol=1e-5)
    assert all(len(set(row)) == k for row in indices.tolist())


def test_nearest_is_exact_for_distant_clusters(use_backend):
    offsets = torch.tensor([-1e4, 1e4]).repeat(500)[:, None]
    x, centroids = torch.randn(1000, 8) + offsets, torch.randn(100, 8) + offsets[:100]
    with use_backend():
        indices = ops.nearest(x, centroids).indices[:, 0]
    assert indices.tolist() == compute_reference_distances(x, centroids).argmin(1).tolist()


@pytest.mark.parametrize(("tanh", "with_input"), [(True, False), (False, False), (True, True)])
def test_search_neighbors_combines_labels_keep_mask_and_layer(use_backend, tanh, with_input):
    layer = ops.Layer(3 * torch.randn(7, 5), torch.randn(7), tanh, with_input)
    x, labels, keep_mask = torch.randn(99, 5), torch.arange(30) % 3, torch.arange(30) % 4 > 0
    centroids = torch.randn(30, 7 + 5 * with_input)
    with use_backend():
        neighbors = ops.search_neighbors(
            x, centroids, 2, labels=labels, n_classes=3, keep_mask=keep_mask, layer=layer
        )
    reference = np.where(keep_mask, compute_reference_distances(layer(x), centroids), np.inf)
    class_minima = [reference[:, labels == label].min(1) for label in range(3)]
    expected = np.column_stack([np.sort(reference)[:, :2], *class_minima])
    np.testing.assert_allclose(neighbors.distances, expected, rtol=2e-5)


def test_nearest_gradients_match_dense_distances(use_backend):
    x, centroids = (torch.randn(n_rows, 6, requires_grad=True) for n_rows in (70, 9))
    weights = torch.randn(70, 3)
    with use_backend():
        distances = ops.nearest(x, centroids, 3).distances
        gradients = torch.autograd.grad((distances * weights).sum(), (x, centroids))
    dense_distances = (x[:, None] - centroids).square().sum(2).sort().values[:, :3]
    expected = torch.autograd.grad((dense_distances * weights).sum(), (x, centroids))
    torch.testing.assert_close(gradients, expected)


def test_nearest_propagates_nan_only_to_its_row(use_backend):
    x, centroids = torch.randn(5, 3), torch.randn(4, 3)
    x[2, 1] = torch.nan
    with use_backend():
        distances, indices = ops.nearest(x, centroids, 2)
    assert distances.isnan().all(1).tolist() == [False, False, True, False, False]
    assert 0 <= indices.min() <= indices.max() < 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nearest_covers_all_rows_across_blocks_and_threads(dtype):
    x, centroids = torch.randn(9001, 32, dtype=dtype), torch.randn(400, 32, dtype=dtype)
    expected = compute_reference_distances(x, centroids).min(1)
    np.testing.assert_allclose(ops.nearest(x, centroids).distances[:, 0], expected, rtol=1e-5)


def test_parallel_for_rows_uses_one_chunk_with_one_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    chunks = []
    threads.parallel_for_rows(lambda *chunk: chunks.append(chunk), 10**6, 10**6)
    assert chunks == [(0, 10**6)]


@pytest.mark.parametrize(
    ("shape", "k", "message"),
    [((3, 2), 5, "at most"), ((3, 9), 1, "shape"), ((3, 2), 0, "at least")],
)
def test_nearest_rejects_invalid_arguments(shape, k, message):
    with pytest.raises(InputError, match=message):
        ops.nearest(torch.zeros(shape), torch.zeros(4, 2), k)


@pytest.mark.parametrize("name", ["labels", "keep_mask"])
def test_search_neighbors_rejects_option_of_wrong_length(name):
    option = {name: torch.ones(5, dtype=torch.bool)}
    with pytest.raises(InputError, match=f"{name} must have one element for each of the 4"):
        ops.search_neighbors(torch.zeros(3, 2), torch.zeros(4, 2), 1, **option)


def test_kmeans_recovers_clusters_far_from_origin():
    expected = torch.tensor([[0.0, 0], [9, 0]]) + 1e5
    x = expected.repeat(200, 1) + 0.3 * torch.randn(400, 2)
    centers = ops.fit_kmeans(x, 2)
    torch.testing.assert_close(centers[centers[:, 0].argsort()], expected, atol=0.1, rtol=0)


def test_small_batch_prediction_imports_no_heavy_dependencies():
    code = (
        "import sys, torch; from lvcnet import SLPLVC; from plc import PiecewiseLinear;"
        "SLPLVC(4, 3).predict(torch.randn(100, 4));"
        "print(*{'numba', 'lightning', 'hydra', 'pandas', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_distances_are_identical_for_single_rows_and_small_batch():
    x, centroids = torch.randn(40, 90), torch.randn(12, 32)
    layer = ops.Layer(torch.randn(32, 90) / 9, torch.randn(32), tanh=True)
    options = {"labels": torch.arange(12) % 3, "n_classes": 3, "layer": layer}
    row_distances = [
        ops.search_neighbors(row, centroids, 0, **options).distances for row in x.split(1)
    ]
    batch_distances = ops.search_neighbors(x, centroids, 0, **options).distances
    assert torch.equal(torch.cat(row_distances), batch_distances)
