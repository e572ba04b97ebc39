"""Files that released versions wrote. The fixtures are never regenerated."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from lvcnet import load
from lvcnet.training import LitLVC
from tests.conftest import FORMAT_1, FORMAT_2

FORMAT_1_MODELS = ["slp_lvc", "knn_lvc", "plc", "mlp", "mnn"]
FORMAT_2_MODELS = ["slp_lvc", "knn_lvc", "plc", "plc_paper", "plc_rules", "mlp", "mnn"]


def read_document(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["lvcnet"])


def assert_expected_predictions(model, rows, expected):
    assert model.predict(rows).tolist() == expected["predict"]
    assert model.accepts(rows).tolist() == expected["accepts"]
    probabilities = model.predict_proba(rows)[:, 0]
    np.testing.assert_allclose(probabilities, expected["first_probability"], atol=1e-4)
    np.testing.assert_allclose(model.feature_importances_, expected["importances"], atol=1e-5)


@pytest.mark.parametrize("name", FORMAT_1_MODELS)
def test_format_1_loads_and_round_trips(name, tmp_path):
    model, rows = load(FORMAT_1 / f"{name}.safetensors"), pd.read_csv(FORMAT_1 / "rows.csv")
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[name]
    assert_expected_predictions(model, rows, expected)
    model.save(tmp_path / "first")
    reloaded = load(tmp_path / "first")
    assert (reloaded.predict_proba(rows) == model.predict_proba(rows)).all()
    assert reloaded.get_params() == model.get_params()
    assert reloaded.model_.training == model.model_.training
    reloaded.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


def test_format_1_keeps_its_text_parsing():
    """Covers decimal commas, thousands, percentages, two-digit years, and "red" versus "Red"."""
    model = load(FORMAT_1 / "written.safetensors")
    rows = pd.read_csv(FORMAT_1 / "written_rows.csv", sep=";", dtype=str)
    expected = json.loads((FORMAT_1 / "written_expected.json").read_text())
    np.testing.assert_allclose(model.predict_proba(rows)[:, 0], expected, atol=1e-4)
    row_by_row = [model.predict_proba(rows[i : i + 1])[0, 0] for i in range(len(rows))]
    np.testing.assert_allclose(row_by_row, expected, atol=1e-4)
    assert model.classes_.tolist() == ["Yes", "yes"]


@pytest.mark.parametrize("name", FORMAT_2_MODELS)
def test_format_2_gives_the_released_results(name):
    model, rows = load(FORMAT_2 / f"{name}.safetensors"), pd.read_csv(FORMAT_2 / "rows.csv")
    expected = json.loads((FORMAT_2 / "expected.json").read_text())[name]
    assert_expected_predictions(model, rows, expected)
    assert model.reject_reasons(rows)["reject_reason"].tolist() == expected["reject_reason"]
    assert list(model.moved_columns(rows)) == expected["moved_columns"]
    assert model.lowest_target_error_ == expected["lowest_target_error"]
    contributions = model.contributions(rows[:1]).iloc[0]
    np.testing.assert_allclose(contributions, expected["contributions"], atol=1e-3)
    if "plc" in name:
        hyperplane = model.hyperplanes_.iloc[0]
        np.testing.assert_allclose(hyperplane, expected["first_hyperplane"], atol=1e-5)
    if "lvc" in name:
        assert model.prototypes()["size"].fillna(0).tolist() == expected["prototype_sizes"]


@pytest.mark.parametrize("name", FORMAT_2_MODELS)
def test_format_2_loses_no_key_or_tensor_when_saved(name, tmp_path):
    old_path, new_path = FORMAT_2 / f"{name}.safetensors", tmp_path / "model"
    load(old_path).save(new_path)
    old, new = read_document(old_path), read_document(new_path)
    assert (old.pop("format_version"), new.pop("format_version")) == (2, 3)
    assert old.pop("feature_counts") == list(new.pop("feature_counts").values())
    assert old.pop("checksum") != new.pop("checksum")
    assert new.pop("monotonic") is None
    assert old == new
    old_tensors, new_tensors = map(safetensors.torch.load_file, (old_path, new_path))
    for key in "spread.marks", "spread.shares":
        old_tensors[key] = old_tensors[key].flatten()
    retained_tensors = {key: new_tensors[key] for key in old_tensors}
    torch.testing.assert_close(retained_tensors, old_tensors, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["slp_lvc", "knn_lvc"])
def test_released_lit_lvc_checkpoint_loads(name):
    module = LitLVC.load_from_checkpoint(FORMAT_2 / f"lit_{name}.ckpt", "cpu", weights_only=True)
    expected = json.loads((FORMAT_2 / "lit_expected.json").read_text())[name]
    np.testing.assert_allclose(module(torch.eye(4)).detach(), expected, atol=1e-4)
    assert (module.reposition, module.learning_rate) == (True, 0.01)
