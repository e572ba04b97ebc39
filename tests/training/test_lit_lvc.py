"""`LitLVC`, `TableDataModule` and `Reposition`, as a Lightning user would use them."""

from copy import deepcopy

import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from lvcnet import KNNLVC, SLPLVC, InputError
from lvcnet.training import LitLVC, Reposition, TableDataModule
from tests.conftest import make_blobs, make_mixed_table
from tests.training.conftest import build_trainer

X, Y = map(torch.tensor, make_blobs())  # X is float64, NumPy's default
LOADER = DataLoader(TensorDataset(X, Y), 32)


class StreamingDataset(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


class CustomModule(LightningModule):
    """A user's module with an LVC head. Its learning rate is 0, so only callbacks change it."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(4, 6), KNNLVC(6, 3, 2))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.network(batch[0].float()), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


@pytest.mark.parametrize(
    "loader", [LOADER, DataLoader(StreamingDataset(), 32)], ids=["map_style", "iterable"]
)
@pytest.mark.parametrize("loss", ["cross_entropy", "discriminant"])
@pytest.mark.parametrize("network_class", [SLPLVC, KNNLVC])
def test_lit_lvc_fits_loads_predicts_and_tests(network_class, loss, loader, tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, monitor="validation_loss")
    trainer = build_trainer(max_epochs=8, callbacks=[checkpoint])
    network = SLPLVC(4, 3) if network_class is SLPLVC else KNNLVC(4, 3).initialize(X.float(), Y)
    trainer.fit(LitLVC(network, loss=loss, reposition=network_class is KNNLVC), loader, loader)
    expected_metrics = {"training_loss", "validation_loss", "validation_accuracy"}
    assert set(trainer.callback_metrics) == expected_metrics

    module = LitLVC.load_from_checkpoint(checkpoint.best_model_path, weights_only=True)
    assert (type(module.network), module.loss) == (network_class, loss)
    accuracy = (torch.cat(trainer.predict(module, loader)) == Y).float().mean()
    test_metrics = trainer.test(module, loader, verbose=False)[0]
    assert test_metrics["test_accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.95


def test_discriminant_loss_has_paper_gradients():
    module = LitLVC(SLPLVC(4, 3, 5, k=3), loss="discriminant")
    reference, gradients = deepcopy(module.network), []
    (-reference.discriminant(X[:32].float(), Y[:32]).mean()).backward()

    def record_gradients(*_):
        gradients.extend(parameter.grad.clone() for parameter in module.parameters())

    callback = LambdaCallback(on_after_backward=record_gradients)
    build_trainer(max_steps=1, callbacks=[callback]).fit(module, LOADER, LOADER)
    torch.testing.assert_close(gradients, [parameter.grad for parameter in reference.parameters()])


def test_resumed_fit_equals_uninterrupted_fit(tmp_path):
    uninterrupted = LitLVC(SLPLVC(4, 3, 8), reposition=True)
    interrupted, resumed = deepcopy(uninterrupted), LitLVC(SLPLVC(4, 3, 8), reposition=True)
    checkpoint = ModelCheckpoint(tmp_path)
    build_trainer(max_epochs=4).fit(uninterrupted, LOADER, LOADER)
    build_trainer(max_epochs=2, callbacks=[checkpoint]).fit(interrupted, LOADER, LOADER)
    # Lightning expects the checkpoint's callbacks in the resuming trainer.
    trainer = build_trainer(max_epochs=4, callbacks=[ModelCheckpoint(tmp_path, save_top_k=0)])
    trainer.fit(resumed, LOADER, LOADER, ckpt_path=checkpoint.best_model_path)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("strays_only", [False, True])
def test_reposition_moves_centroids_of_custom_module(strays_only):
    module = CustomModule()
    backbone, head = module.network
    with torch.no_grad():
        head.centroids[0] = 50
    initial_centroids, z = head.centroids.detach().clone(), backbone(X.float()).detach()
    distances = torch.cdist(initial_centroids, z).masked_fill(head.labels[:, None] != Y, torch.inf)
    expected = z[distances.topk(2, largest=False).indices].mean(1)
    if strays_only:
        is_used = torch.isin(torch.arange(6), distances.argmin(0))
        expected[is_used] = initial_centroids[is_used]
    build_trainer(max_epochs=2, callbacks=[Reposition(strays_only=strays_only)]).fit(module, LOADER)
    torch.testing.assert_close(head.centroids.detach(), expected)
    assert not head._forward_pre_hooks


def test_reposition_requires_lvc_submodule():
    module = CustomModule()
    module.network = nn.Linear(4, 3)
    with pytest.raises(InputError, match="one KNNLVC or SLPLVC, not 0"):
        build_trainer(max_epochs=1, callbacks=[Reposition()]).fit(module, LOADER)


def test_table_data_module_reads_file_or_frame(tmp_path):
    (frame, y), path = make_mixed_table(400), tmp_path / "table.csv"
    frame.assign(kind=y).to_csv(path, index=False)
    data_modules = (
        TableDataModule(path),
        TableDataModule(frame.assign(kind=y), "kind"),
        TableDataModule(frame, y),
    )
    for data in data_modules:
        torch.testing.assert_close(data.table.task.rows, data_modules[0].table.task.rows)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [sum(len(labels) for _, labels in loader) for loader in loaders] == [272, 48, 80]
    assert data.classes.tolist() == ["high", "low", "mid"]

    data, trainer = TableDataModule(path, batch_size=32), build_trainer(max_epochs=10)
    module = LitLVC(SLPLVC(data.n_features, data.n_classes))
    trainer.fit(module, data)
    assert trainer.test(module, data, verbose=False)[0]["test_accuracy"] > 0.85
