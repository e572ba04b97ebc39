"""The Numba search with int16 pruning, against float64 distances from SciPy."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from lvcnet import ops
from lvcnet.ops import dispatch
from lvcnet.ops.numba import pruned_search, quantized_bounds
from lvcnet.ops.numba.compiling import LANES
from lvcnet.ops.numba.tiles import transpose_rows

ALL_LANES = 2**LANES - 1
NO_LABELS = np.empty(0, np.int64)


def generate_points(distribution, n_rows, n_centroids, n_features, seed=0):
    """Return float32 rows and centroids."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(n_rows + n_centroids, n_features))
    match distribution:
        case "far_from_origin":
            points += 1e4
        case "near_duplicates":  # their differences are below the resolution of int16
            points = points[rng.integers(len(points) // 4, size=len(points))] + 1e-4 * points
        case "distant_clusters":
            points += rng.choice([-1e4, 1e4], size=(len(points), 1))
        case "mixed_norms":
            points *= 10 ** rng.uniform(-3, 3, size=(len(points), 1))
        case "one_large_feature":
            points[:, 0] *= 300
        case "integers":
            points = np.sign(points)
        case "tiny" | "huge":
            points *= 1e-16 if distribution == "tiny" else 1e17
        case _:
            assert distribution == "normal"
    points = points.astype(np.float32)
    return points[:n_rows], points[n_rows:]


DISTRIBUTIONS = ["normal", "far_from_origin", "near_duplicates", "distant_clusters", "mixed_norms"]
DISTRIBUTIONS += ["one_large_feature", "integers", "tiny", "huge"]


def search_with_kernel(x, centroids, k, **options):
    with dispatch.force_cpu_kernels():
        neighbors = ops.search_neighbors(torch.as_tensor(x), torch.tensor(centroids), k, **options)
    return neighbors.distances.numpy(), neighbors.indices.numpy()


def search_first_tile(x, centroids, k):
    """Return the searched lanes and the distances of `search_tile_with_pruning`, and its pairs."""
    candidates, best = np.arange(len(centroids)), np.full((2, k, LANES), np.inf, np.float32)
    workspace = pruned_search.create_workspace(centroids, candidates, k, k)
    arguments = x[:LANES].T.copy(), np.uint64(ALL_LANES), centroids, candidates, NO_LABELS, k
    lanes = pruned_search.search_tile_with_pruning(*arguments, workspace, *best)
    return lanes, best[0].T, workspace.scores < workspace.thresholds[-1]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("seed", range(6))
def test_search_matches_scipy(distribution, seed):
    rng = np.random.default_rng(seed)
    k, n_classes = [(1, 0), (3, 0), (11, 0), (0, 2), (0, 7), (2, 3)][seed]
    n_centroids, n_features = rng.integers(1300, 1400), rng.permutation([16, 17, 30, 67, 120])[0]
    x, centroids = generate_points(distribution, 131, n_centroids, n_features, seed)
    labels, keep_mask = (
        rng.integers(n_classes or 1, size=n_centroids),
        rng.random(n_centroids) < 0.8,
    )
    assert pruned_search.is_pruning_faster(keep_mask.sum(), n_features, k + n_classes)
    options = {"labels": torch.tensor(labels), "n_classes": n_classes} if n_classes else {}
    distances, indices = search_with_kernel(
        x, centroids, k, keep_mask=torch.tensor(keep_mask), **options
    )

    reference = np.where(keep_mask, cdist(x, centroids, "sqeuclidean"), np.inf)
    class_indices = [np.where(labels == c, reference, np.inf).argmin(1) for c in range(n_classes)]
    expected_indices = np.column_stack([reference.argsort(stable=True)[:, :k], *class_indices])
    expected = np.take_along_axis(reference, expected_indices, 1)
    np.testing.assert_allclose(distances, expected, rtol=2e-6)
    np.testing.assert_allclose(np.take_along_axis(reference, indices, 1), expected, rtol=2e-6)
    if distribution == "integers":  # distances are exact, and the lowest index wins the many ties
        np.testing.assert_array_equal(indices, expected_indices)


@pytest.mark.parametrize("n_features", [16, 19, 121])
def test_scores_bound_distances_under_worst_case_rounding(n_features):
    # After scaling, the elements are all on the same side of a half-integer, so their errors add.
    half_integer = np.floor(16_000 / np.sqrt(n_features)) - 0.5
    points = half_integer + np.linspace(-0.02, 0.02, LANES)[:, None] * np.ones(n_features)
    points[:, 0] = np.sqrt(16_000**2 - np.square(points[:, 1:]).sum(1))
    x = points.astype(np.float32)
    centroids = np.concatenate([x, -x])
    candidates = np.arange(len(centroids))
    workspace = pruned_search.create_workspace(centroids, candidates, 1, 1)
    center, _, tolerance, _ = workspace.quantized
    quantized_bounds.quantize_tile(x.T.copy(), center, tolerance, workspace.quantized_rows)
    pruned_search._compute_thresholds(workspace, candidates, NO_LABELS, 1)

    squared_norm = 16_000**2
    lower_bounds = 2 * workspace.scores.astype(float) + (1 - tolerance) * squared_norm
    slack = cdist(centroids, x, "sqeuclidean") - lower_bounds
    relative_slack = slack / (4 * tolerance * squared_norm)
    assert 0 < relative_slack.min() < 0.2 and 0.8 < relative_slack.max() < 1
    # The threshold is above the upper bound of the centroid with the lowest score.
    margins = workspace.thresholds[0] - workspace.scores.min(0)
    assert (margins > 2 * tolerance * squared_norm).all()


@pytest.mark.parametrize("distribution", ["normal", "far_from_origin"])
def test_pruning_excludes_most_centroids_and_is_used_by_search(distribution):
    x, centroids = generate_points(distribution, LANES, 1001, 50)
    lanes, distances, is_pair = search_first_tile(x, centroids, 3)
    assert lanes == ALL_LANES and is_pair.sum(0).mean() < 4
    # The exhaustive search sums in another order, so it would differ in the last digit.
    np.testing.assert_array_equal(search_with_kernel(x, centroids, 3)[0], distances)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [("normal", True), ("near_duplicates", True), ("distant_clusters", False), ("huge", False)],
)
def test_has_selective_bounds_rejects_tight_clusters_and_huge_norms(distribution, expected):
    _, centroids = generate_points(distribution, 0, 500, 32)
    quantized = quantized_bounds.quantize_centroids(centroids, np.arange(500))
    assert pruned_search.has_selective_bounds(quantized, 500) == expected


def test_pruning_omits_rows_that_are_nan_out_of_range_or_ambiguous():
    x, centroids = generate_points("normal", LANES, 600, 32)
    centroids[::2] = x[5]
    x[:, 0], centroids[1::2, 0] = 30, 30
    x[1, 7], x[2, 0], x[5] = np.nan, 1e16, centroids[0]
    assert search_first_tile(x, centroids, 1)[0] == ALL_LANES - 0b100110


def test_row_result_does_not_depend_on_other_rows_or_memory_layout():
    x, centroids = generate_points("normal", 150, 600, 37)
    centroids[::4] = x[70]  # rows near these duplicates use the exhaustive search
    x[3, 0], x[20, 36], x[40] = np.nan, np.inf, 1e17
    options = {"labels": torch.arange(600) // 200, "n_classes": 3}
    expected = search_with_kernel(x, centroids, 2, **options)
    assert np.isnan(expected[0][3]).all() and np.isposinf(expected[0][20]).all()
    assert np.isfinite(np.delete(expected[0], [3, 20], 0)).all()
    row_results = [search_with_kernel(row[None], centroids, 2, **options) for row in x]
    np.testing.assert_array_equal(np.concatenate(row_results, 1), expected)
    column_major = np.asfortranarray(x)
    np.testing.assert_array_equal(
        search_with_kernel(column_major, centroids, 2, **options), expected
    )


@pytest.mark.parametrize("values", [(np.nan, np.nan), (np.inf, np.inf), (2.0**70, -(2.0**70))])
def test_search_skips_centroids_at_non_finite_distance(values):
    x, centroids = generate_points("normal", 20, 512, 24)
    centroids[:2, 5], x[0] = values, centroids[2]
    expected = cdist(x, centroids[2:]).argsort()[:, :3] + 2
    np.testing.assert_array_equal(search_with_kernel(x, centroids, 3)[1], expected)


@pytest.mark.parametrize("with_input", [False, True])
def test_search_applies_layer_before_pruning(with_input):
    layer = ops.Layer(torch.randn(21, 5), torch.randn(21), True, with_input)
    x, centroids = torch.randn(70, 5), torch.randn(600, 21 + 5 * with_input).numpy()
    expected = np.sort(cdist(layer(x), centroids, "sqeuclidean"))[:, :2]
    distances, _ = search_with_kernel(x, centroids, 2, layer=layer)
    np.testing.assert_allclose(distances, expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (8, 4), (7, 9), (19, 8), (17, 7)])
def test_transpose_rows_writes_only_top_left(shape):
    rng = np.random.default_rng(0)
    source, rows = rng.random((30, shape[1]), np.float32), rng.integers(30, size=shape[0])
    out, expected = np.zeros((2, 12, 24), np.float32)
    expected[: shape[1], : shape[0]] = source[rows].T
    transpose_rows(source, rows, out)
    np.testing.assert_array_equal(out, expected)


def check_search_properties():
    test_search_matches_scipy("near_duplicates", 1)
    test_search_matches_scipy("integers", 5)
    test_row_result_does_not_depend_on_other_rows_or_memory_layout()
    test_pruning_excludes_most_centroids_and_is_used_by_search("normal")


def test_search_is_correct_with_other_simd_width(pytestconfig):
    code = (
        f"from lvcnet.ops.numba import compiling; compiling.LANES = {16 if LANES == 64 else 64};"
        f"from {__name__} import check_search_properties; check_search_properties()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)
