"""Standard `torch.nn.Module` behavior: state, dtypes, devices, transforms and compilation."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

from lvcnet import KNNLVC, MLP, SLPLVC, InputError, ModularNetwork
from plc import PiecewiseLinear
from tests.conftest import make_blobs

LVC_FACTORIES = {
    "knn": partial(KNNLVC, 4, 3, 4, k=3),
    "nearest": partial(KNNLVC, 4, 3, [1, 2, 5], k=1),
    "global": partial(SLPLVC, 4, 3, 6),
    "local": partial(SLPLVC, 4, 3, 6, "local"),
    "combined": partial(SLPLVC, 4, 3, 6, "combined", activation="linear", k=5),
    "bins": partial(SLPLVC, 4, 3, 6, bins_per_feature=[3, 0, 1, 8]),
}
NETWORK_FACTORIES = LVC_FACTORIES | {
    cls.__name__: partial(cls, 4, 3) for cls in (MLP, ModularNetwork, PiecewiseLinear)
}


@pytest.fixture(params=NETWORK_FACTORIES)
def build_network(request):
    return NETWORK_FACTORIES[request.param]


def test_state_dict_and_deepcopy_preserve_logits(build_network):
    network, other_network, x = build_network(), build_network(), torch.randn(9, 4)
    assert not torch.equal(other_network(x), network(x))
    other_network.load_state_dict(network.state_dict())
    assert torch.equal(other_network(x), network(x))
    assert torch.equal(deepcopy(network)(x), network(x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_logits_are_finite_in_module_dtype(build_network, dtype):
    logits = build_network().to(dtype)(torch.randn(9, 4, dtype=dtype))
    assert logits.dtype == dtype and logits.isfinite().all()


def test_forward_runs_on_module_device(build_network):
    assert build_network().to("meta")(torch.empty(9, 4, device="meta")).shape == (9, 3)


@pytest.mark.parametrize("n_rows", [0, 1, 3000])
def test_forward_and_predict_accept_any_batch_size(build_network, n_rows):
    network, x = build_network(), torch.randn(n_rows, 4)
    assert network(x).shape == (n_rows, 3)
    assert torch.equal(network.predict(x), network(x).argmax(1))


@pytest.mark.parametrize("n_rows", [9, 3000])
def test_gradients_are_finite_under_autocast(build_network, n_rows):
    network = nn.Sequential(nn.Linear(4, 4), build_network())
    x, y = torch.randn(n_rows, 4), torch.arange(n_rows) % 3
    with torch.autocast("cpu"):
        loss = nn.functional.cross_entropy(network(x), y)
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_forward_supports_func_grad_and_vmap(build_network):
    network, x = build_network(), torch.randn(9, 4, requires_grad=True)
    expected = torch.autograd.grad(network(x).sum(), x)[0]
    torch.testing.assert_close(torch.func.grad(lambda x: network(x).sum())(x), expected)
    torch.testing.assert_close(torch.func.vmap(lambda row: network(row[None])[0])(x), network(x))


@pytest.mark.parametrize("name", ["knn", "bins", "PiecewiseLinear"])
def test_forward_compiles_without_graph_breaks(name):
    network, x = NETWORK_FACTORIES[name](), torch.randn(9, 4)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), network(x))


@torch.no_grad()
def test_network_with_bins_exports_with_a_dynamic_batch():
    network, x = LVC_FACTORIES["bins"](), torch.randn(3000, 4)
    program = torch.export.export(network, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    torch.testing.assert_close(program.module()(x[:9]), network(x[:9]), atol=1e-4, rtol=0)


def test_discriminant_gradient_is_unchanged_by_vmap_and_compile():
    network = LVC_FACTORIES["combined"]()
    x, y = torch.randn(9, 4, requires_grad=True), torch.arange(9) % 3
    expected = torch.autograd.grad(network.discriminant(x, y).sum(), x)[0]
    compute_row_gradient = torch.func.grad(
        lambda row, label: network.discriminant(row[None], label[None])[0]
    )
    torch.testing.assert_close(torch.func.vmap(compute_row_gradient)(x, y), expected)
    compiled = torch.compile(network.discriminant, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x, y).sum(), x)[0], expected)


@pytest.mark.parametrize("name", ["knn", "nearest"])
def test_logits_and_gradients_are_finite_at_zero_distance(name):
    network = LVC_FACTORIES[name]()
    x = network.centroids.detach().clone().requires_grad_()
    logits = network(x)
    loss = nn.functional.cross_entropy(logits, network.labels.flip(0))
    (loss + network.discriminant(x, network.labels).sum()).backward()
    assert all(tensor.isfinite().all() for tensor in (logits, x.grad, network.centroids.grad))


@pytest.mark.parametrize(
    "build_optimizer", [partial(torch.optim.Adam, lr=0.01), partial(torch.optim.SGD, lr=0.1)]
)
def test_knn_lvc_head_trains_without_initialize(build_optimizer):
    x, y = map(torch.tensor, make_blobs(n_classes=5))
    network = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), KNNLVC(16, 5)).double()
    optimizer = build_optimizer(network.parameters())
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x), y).backward()
        optimizer.step()
    assert (network(x).argmax(1) == y).double().mean() > 0.93


@pytest.mark.parametrize("name", ["knn", "global", "bins"])
def test_initialize_classifies_without_training(name):
    x, y = map(torch.tensor, make_blobs())
    network = LVC_FACTORIES[name]().initialize(x.float(), y)
    assert (network.predict(x.float()) == y).float().mean() > 0.9


@pytest.mark.parametrize(
    ("build_invalid_network", "message"),
    [
        (partial(KNNLVC, 4, 2, 2, k=5), "number of centroids, 4, got 5"),
        (partial(KNNLVC, 4, 1), "n_classes"),
        (partial(SLPLVC, 4, 2, mode="both"), "mode"),
        (partial(KNNLVC.from_centroids, torch.zeros(2, 1), torch.tensor([0, 2])), "consecutive"),
    ],
)
def test_constructors_reject_invalid_arguments(build_invalid_network, message):
    with pytest.raises(InputError, match=message):
        build_invalid_network()
