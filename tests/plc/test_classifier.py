"""Tests of the `PiecewiseLinear` module and the `PiecewiseLinearClassifier` estimator."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

from lvcnet import load
from lvcnet.datasets import sources
from plc import PiecewiseLinear, PiecewiseLinearClassifier
from tests.conftest import make_blobs, make_mixed_table

parametrize_recipes = pytest.mark.parametrize("recipe", ["tuned", "paper", "park_sklansky"])


@pytest.mark.parametrize("n_planes", [3, 70])
def test_network_matches_brute_force(n_planes):
    planes = torch.randn(n_planes, 3).double()
    x, y = torch.randn(200, 2).double(), torch.arange(200) % 3
    network = PiecewiseLinear.from_planes(planes, x, y)
    test_x = 2 * torch.randn(100, 2).double()

    def compute_distances(row):
        return (planes[:, :2] @ row + planes[:, 2]).numpy()

    def compute_code(row):
        return tuple(compute_distances(row) > 0)

    def compute_region_distance(row, code):
        distances = compute_distances(row)
        return np.abs(distances[(distances > 0) != code]).sum()

    votes = {}
    for row, label in zip(x, y.tolist(), strict=True):
        votes.setdefault(compute_code(row), [0, 0, 0])[label] += 1
    codes = [tuple(code) for code in (network.codes > 0).tolist()]
    assert sorted(codes) == sorted(votes)
    for code, label in zip(codes, network.labels, strict=True):
        assert votes[code][label] == max(votes[code])
    distances = np.array([[compute_region_distance(row, code) for code in codes] for row in test_x])
    assert network.find_nearest_region(test_x).tolist() == distances.argmin(1).tolist()
    assert network.predict(test_x).tolist() == network.labels[distances.argmin(1)].tolist()
    assert network.accepts(test_x).tolist() == [compute_code(row) in votes for row in test_x]
    np.testing.assert_allclose(network(test_x).detach().amax(1), -distances.min(1), atol=1e-12)

    restored = PiecewiseLinear(2, 3).double()
    restored.load_state_dict(network.state_dict())
    assert torch.equal(restored(test_x), network(test_x))

    def compute_logits(planes):
        return torch.func.functional_call(network, {"planes": planes}, test_x[:5])

    assert torch.autograd.gradcheck(compute_logits, planes.requires_grad_())


def make_degenerate_cases():
    x, y = make_blobs(60)
    cases = {
        "conflicting duplicates": (np.vstack([x, x, x]), np.r_[y, y, (y + 1) % 3], 0.55),
        "tiny classes": (np.vstack([x, x[:3] + 8]), np.r_[y, 3, 4, 4], 0.9),
        "coincident prototypes": (np.array([[0.0], [1.0]] * 12), np.arange(24) // 2 % 2, 0.5),
        "identical rows": (np.ones((9, 2)), np.arange(9) % 3 > 0, 0.66),
        "constant column": (np.column_stack([x, np.full(60, 7)]), y, 0.9),
        "one feature": (x[:, :1] + 9 * y[:, None], y, 0.9),
    }
    return [pytest.param(*case, id=name) for name, case in cases.items()]


@parametrize_recipes
@pytest.mark.parametrize(("x", "y", "min_accuracy"), make_degenerate_cases())
def test_fit_handles_degenerate_data(recipe, x, y, min_accuracy, tmp_path):
    model = PiecewiseLinearClassifier(recipe=recipe, random_state=0).fit(x, y)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").score(x, y) >= min_accuracy
    np.testing.assert_allclose(model.predict_proba(x).sum(1), 1)
    assert model.accepts(x).all()
    assert len(model.explain(x)) == len(x)
    assert model.rules()


def test_zero_threshold_terminates_with_more_than_64_planes():
    x, y = make_blobs(600, 6, 3, spread=3)
    model = PiecewiseLinearClassifier(recipe="paper", max_local_error=0, random_state=0).fit(x, y)
    assert model.n_hyperplanes_ > 64
    assert model.score(x, y) > 0.95


def test_mdl_selects_curve_minimum_and_approaches_bayes_accuracy():
    accuracies = []
    for seed in range(4):
        source = sources.make_rings(seed=seed)
        model = PiecewiseLinearClassifier(recipe="paper", random_state=seed)
        curve = model.fit(source.data.to_frame(), source.data.y).mdl_curve_
        minimum = curve.loc[curve["description_length"].idxmin()]
        assert len(curve) >= 12
        assert (model.n_hyperplanes_, model.description_length_) == tuple(minimum[1:])
        accuracies.append(model.score(source.test.to_frame(), source.test.y))
    assert np.mean(accuracies) > norm.cdf(2) - 0.03


@parametrize_recipes
def test_hyperplanes_and_explanations_use_input_units(recipe):
    frame, y = make_mixed_table()
    frame = frame[["size", "color"]].assign(stamp=1.7e9 + np.arange(len(y)) % 50)
    model = PiecewiseLinearClassifier(recipe=recipe, random_state=0).fit(frame, y)
    terms = frame.join(pd.get_dummies(frame["color"]).rename(columns="[color is {}]".format))
    planes = model.hyperplanes_
    distances = terms.assign(**{"(constant)": 1})[planes.columns].to_numpy(float) @ planes.T
    expected = model.module_.compute_signed_distances(model.encode(frame)).detach()
    np.testing.assert_allclose(distances, expected, atol=1e-4)

    explanations = model.explain(frame)
    assert explanations["prediction"].tolist() == model.predict(frame).tolist()
    for index in range(20):
        row, explanation = frame.iloc[index], explanations.iloc[index]
        for inequality in explanation["inequalities"] + explanation["crossed"]:
            expression = inequality.replace("[color is ", "(color == '").replace("]", "')")
            assert eval(expression, row.to_dict()) == (inequality in explanation["inequalities"])
