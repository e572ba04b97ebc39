"""Tests of the paper's steps: Tomek links, window training, construction and description length."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch

from lvcnet import InputError
from lvcnet.datasets.tensors import LabeledTensors
from plc import mdl
from plc.builders import THRESHOLDS, TomekGraph
from plc.construction import Construction
from plc.links import compute_cut_mask, find_prototypes, find_tomek_links
from plc.park_sklansky import find_next_plane
from plc.window import train_planes
from tests.conftest import make_blobs
from tests.plc import oracle


def make_rows_and_graph(seed, n_classes, n_features):
    x, y = map(torch.tensor, make_blobs(150, n_classes, n_features, spread=2, seed=seed))
    rows = LabeledTensors(x, y, torch.ones(150))
    return x, TomekGraph.from_rows(rows, 5, torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("n_features", "on_grid"), [(1, False), (2, False), (7, False), (2, True)])
def test_tomek_links_match_gabriel_graph(n_features, on_grid):
    shape = 40, n_features
    points = (torch.randint(5, shape) if on_grid else torch.randn(shape)).double()
    labels, rows = torch.arange(40) % 3, points.numpy()
    expected = {
        (a, b)
        for a, b in combinations(range(40), 2)
        if labels[a] != labels[b]
        and (rows[a] != rows[b]).any()
        and not any((row - rows[a]) @ (row - rows[b]) < 0 for row in rows)
    }
    links = find_tomek_links(points, labels)
    assert set(map(tuple, links.tolist())) == expected
    lengths = (points[links[:, 0]] - points[links[:, 1]]).norm(dim=1)
    assert (lengths.diff() <= 1e-6).all()


def test_batched_window_training_matches_reference():
    x, sides = torch.randn(90, 3).double() + 50, torch.randint(-1, 2, (8, 90)).double()
    x[:, 0] += sides[0]
    normals = torch.nn.functional.normalize(torch.randn(8, 3).double())
    initial_planes = torch.column_stack([normals, -normals @ x.mean(0)])
    results = zip(initial_planes, sides, *train_planes(x, sides, initial_planes), strict=True)
    for initial_plane, row_sides, plane, local_error in results:
        is_local = row_sides != 0
        expected = oracle.train_plane(x[is_local], row_sides[is_local], initial_plane)
        torch.testing.assert_close((plane, float(local_error)), expected)


@pytest.mark.parametrize(
    ("seed", "n_classes", "n_features"), [(0, 2, 2), (1, 3, 1), (2, 4, 3), (3, 5, 5)]
)
def test_multi_threshold_construction_matches_reference(seed, n_classes, n_features):
    x, graph = make_rows_and_graph(seed, n_classes, n_features)
    construction = Construction(x, *graph, [0.0, *THRESHOLDS[1::2]])
    while not construction.is_done:
        construction.run_rounds()
    assert len(construction.branches) > 2
    for threshold, planes in construction.get_planes().items():
        torch.testing.assert_close(planes, oracle.construct_planes(x, *graph, threshold))


def test_park_sklansky_cuts_every_link():
    x, (prototypes, links) = make_rows_and_graph(0, 4, 3)
    planes, uncut_links = [], links
    while len(uncut_links):
        plane, is_cut = find_next_plane(x, prototypes, uncut_links)
        planes.append(plane)
        uncut_links = uncut_links[~is_cut]
    assert compute_cut_mask(torch.stack(planes), prototypes.points, links).any(1).all()
    assert len(planes) < len(links) / 3


def test_description_length_terms_match_known_values():
    assert mdl.compute_parameter_length(10, 33, 2600) == pytest.approx(2320.84, abs=0.005)
    assert mdl.compute_model_length(33) == pytest.approx(10.412, abs=0.0005)
    votes = torch.tensor([[5.0, 0, 0], [1, 6, 1]])
    assert mdl.compute_data_length(votes) == pytest.approx(-math.log2(0.75**6 * 0.25**2))


def test_find_prototypes_supports_1000_and_raises_above_limit():
    x, y = map(torch.tensor, make_blobs(4000, 100, 3))
    prototypes = find_prototypes(x, y, 10)
    assert len(prototypes.points) > 950
    assert len(np.unique(find_tomek_links(prototypes.points, prototypes.labels))) > 500
    with pytest.raises(InputError, match="limit is 3000"):
        find_prototypes(x, y, 40)
