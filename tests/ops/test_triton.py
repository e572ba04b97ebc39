"""The Triton kernel against the torch back end, on CUDA if available or in Triton's interpreter.

Triton selects the interpreter at import time, so each check runs in a separate subprocess.
"""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from unittest import mock

import pytest
import torch

from lvcnet import KNNLVC, SLPLVC, ops
from lvcnet.ops import torch_search
from lvcnet.ops.triton import search as triton_search

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="requires Triton")
# n_rows, n_centroids, n_features, k, offset from the origin
CASES = [
    (70, 100, 3, 3, 1e3),
    (5, 16, 100, 16, 0),
    (3, 1, 768, 1, 0),
    (130, 65, 64, 5, 0),
    (0, 4, 2, 2, 0),
]
# n_rows, n_centroids, n_features, k, n_classes, offset from the origin
CLASS_CASES = [
    (70, 150, 3, 0, 5, 1e3),
    (9, 131, 70, 3, 37, 0),
    (1, 2, 1, 1, 2, 0),
    (0, 4, 2, 0, 2, 0),
]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def call_with_triton(function, *args, **kwargs):
    """Call `function` with its tensors on `DEVICE`, and fail if it uses the torch back end."""

    def move_tensor(value):
        return value.to(DEVICE) if isinstance(value, torch.Tensor) else value

    kwargs = {name: move_tensor(value) for name, value in kwargs.items()}
    with (
        mock.patch.object(triton_search, "has_kernel", return_value=True),
        mock.patch.object(torch_search, "find_neighbor_indices", side_effect=AssertionError),
    ):
        return function(*map(move_tensor, args), **kwargs)


def assert_search_matches_float64(x, centroids, k, **options):
    expected = ops.search_neighbors(x.double(), centroids.double(), k, **options)
    distances, indices = call_with_triton(ops.search_neighbors, x, centroids, k, **options)
    assert torch.equal(indices.cpu(), expected.indices)
    torch.testing.assert_close(distances.cpu(), expected.distances.float())


def check_nearest_matches_torch():
    for n_rows, n_centroids, n_features, k, offset in CASES:
        x = torch.randn(n_features, 2 * n_rows) + offset
        assert_search_matches_float64(x.T[::2], torch.randn(n_centroids, n_features) + offset, k)


def check_labels_and_keep_mask_match_torch():
    for n_rows, n_centroids, n_features, k, n_classes, offset in CLASS_CASES:
        x, centroids = (torch.randn(count, n_features) + offset for count in (n_rows, n_centroids))
        labels = torch.arange(n_centroids) * n_classes // n_centroids
        assert_search_matches_float64(x, centroids, k, labels=labels, n_classes=n_classes)
        # Both are strided. Class 0 has no kept centroid, and class `n_classes` has none at all.
        labels = labels[torch.randperm(n_centroids)].repeat_interleave(2)[::2]
        keep_mask = (torch.rand(n_centroids) < 0.7) & (labels > 0) | (labels == 1)
        keep_mask = keep_mask.repeat_interleave(2)[::2]
        options = {"labels": labels, "n_classes": n_classes + 1, "keep_mask": keep_mask}
        assert_search_matches_float64(x, centroids, k, **options)
        assert_search_matches_float64(x, centroids, 1, keep_mask=keep_mask)


def check_ties_and_nan():
    x, centroids = torch.tensor([[0.0], [torch.nan]]), torch.ones(140, 1)
    centroids[0], centroids[130] = torch.nan, 0
    options = {"labels": torch.arange(140) % 2, "n_classes": 2}
    distances, indices = call_with_triton(ops.search_neighbors, x, centroids, 3, **options)
    assert indices[0].tolist() == [130, 1, 2, 130, 1]
    assert distances[0].tolist() == [0, 1, 1, 0, 1]
    assert indices[1, :3].unique().numel() == 3 and (indices[1, 3:] % 2).tolist() == [0, 1]
    assert distances[1].isnan().all()


def check_forward_and_gradients_match_torch():
    x, keep_mask = torch.randn(20, 5), torch.arange(12) % 4 > 0
    for network in KNNLVC(5, 3, 4, k=2), SLPLVC(5, 3, perceptrons=6, centroids_per_class=4, k=1):
        expected = network(x, keep_mask)
        expected_gradients = torch.autograd.grad(expected.sum(), list(network.parameters()))
        logits = call_with_triton(network.to(DEVICE), x, keep_mask)
        gradients = torch.autograd.grad(logits.sum(), list(network.parameters()))
        with torch.no_grad():
            inference_logits = call_with_triton(network, x, keep_mask)
        assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4, check_device=False)
        assert_close((logits, inference_logits), (expected, expected))
        assert_close(gradients, expected_gradients)


def check_kernels_compile_for_gpu():
    """Replace each launch by a compilation for an H100, with the same argument specialization."""
    import triton
    from triton.backends.compiler import GPUTarget

    from lvcnet.ops.triton.search_kernel import launch_search

    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    compiled = []

    def get_launcher(kernel, grid):
        return lambda *args, **kwargs: compiled.append(
            kernel.run(*args, grid=grid, warmup=True, **kwargs)
        )

    x, labels, keep_masks = torch.zeros(65, 100), torch.arange(65), torch.ones(2, 65) > 0
    with mock.patch.object(triton.JITFunction, "__getitem__", get_launcher):
        launch_search(x[:1], x[:1], 1, None, 0, None)
        launch_search(x, x, 3, labels, 65, keep_masks[0])
        launch_search(x[:64], x, 3, labels, 65, keep_masks[1])
    assert len(compiled) == 5 and all("mma" in kernel.asm["ptx"] for kernel in compiled)
    # An unaligned mask and another row count reuse the kernels.
    assert compiled[1] is compiled[3] and compiled[2] is compiled[4]


def check_kernel_results():
    torch.manual_seed(0)
    check_nearest_matches_torch()
    check_labels_and_keep_mask_match_torch()
    check_ties_and_nan()
    check_forward_and_gradients_match_torch()


@pytest.mark.parametrize("check", [check_kernel_results, check_kernels_compile_for_gpu])
def test_triton_kernel_passes_check_in_subprocess(check, pytestconfig):
    use_interpreter = check is check_kernel_results and not torch.cuda.is_available()
    code = f"from {__name__} import {check.__name__} as check; check()"
    env = os.environ | {"TRITON_INTERPRET": str(int(use_interpreter))}
    subprocess.run(
        [sys.executable, "-W", "error", "-c", code], env=env, cwd=pytestconfig.rootpath, check=True
    )
