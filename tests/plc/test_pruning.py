"""Tests of region pruning in the tuned recipe."""

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from lvcnet.datasets.tensors import LabeledTensors, SoftTargetDataset
from plc import PiecewiseLinear, PiecewiseLinearClassifier
from plc.pruning import prune_regions
from tests.conftest import make_blobs


def test_pruning_removes_regions_with_small_loss_increase(monkeypatch):
    (x, y), (test_x, test_y) = make_blobs(900, spread=1.3), make_blobs(5000, spread=1.3, seed=1)
    settings = {"teacher": "none", "steps": 300, "random_state": 0}
    pruned = PiecewiseLinearClassifier(**settings).fit(x, y)
    monkeypatch.setattr("plc.tuned.prune_regions", lambda network, *_: network)
    unpruned = PiecewiseLinearClassifier(**settings).fit(x, y)
    assert len(pruned.module_.codes) < 0.8 * len(unpruned.module_.codes)
    pruned_loss = log_loss(test_y, pruned.predict_proba(test_x))
    assert pruned_loss < 1.03 * log_loss(test_y, unpruned.predict_proba(test_x))


@pytest.mark.parametrize(("n_distant_rows", "expected_region_count"), [(0, 2), (3, 3)])
def test_pruning_retains_region_that_rare_class_needs(n_distant_rows, expected_region_count):
    """Class 1 has 5 rows below 0, and `n_distant_rows` rows above 10."""
    values = np.r_[np.linspace(1, 9, 500), [-2] * 5, [12] * n_distant_rows]
    x = torch.tensor(values).float()[:, None]
    y = torch.tensor([0] * 500 + [1] * (5 + n_distant_rows))
    planes = torch.tensor([[1.0, 0], [1, -10]])
    codes = torch.tensor([[-1, -1], [1, -1], [1, 1]], dtype=torch.int8)
    network = PiecewiseLinear.from_regions(planes, codes, torch.tensor([1, 0, 1]), 2)
    rows = LabeledTensors(x, y, torch.ones(len(y)))
    evaluation_set = SoftTargetDataset.from_labels(rows, 2)
    with torch.no_grad():
        pruned = prune_regions(network, evaluation_set, rows, loss_tolerance=10.0)
    assert len(pruned.codes) == expected_region_count
    assert pruned.n_planes == expected_region_count - 1
    assert torch.equal(pruned.predict(x), y)
