import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"fixtures/format{version}" for version in (1, 2))


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in-process, in an empty directory, for its stdout."""
    monkeypatch.chdir(tmp_path)

    def run_command(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        import_module(f"lvcnet.cli.{name}").main()
        return capsys.readouterr().out

    return run_command


def make_blobs(n_rows=240, n_classes=3, n_features=4, spread=0.5, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    centers = 2 * np.random.default_rng(1).normal(size=(n_classes, n_features))
    return centers[y] + spread * rng.normal(size=(n_rows, n_features)), y


def make_mixed_table(n_rows=240, seed=0):
    """The label depends on `size` and `color` alone."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(1200, 300, n_rows).round(2),
            "color": rng.choice(["red", "green", "dark blue"], n_rows),
            "member": rng.random(n_rows) < 0.5,
            "since": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "noise": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows).round(4)),
        }
    )
    is_large = frame["size"] > 1200
    return frame, np.where(frame["color"] == "red", "low", np.where(is_large, "high", "mid"))


def make_patient_visits(n_patients=100, visits=6, seed=0):
    """Return visits, labels and patient IDs. Labels are random, but constant within a patient."""
    rng = np.random.default_rng(seed)
    patient_ids = rng.permutation(np.repeat(np.arange(n_patients), visits))
    x = rng.normal(size=(n_patients, 6))[patient_ids] + 0.05 * rng.normal(
        size=(len(patient_ids), 6)
    )
    return (
        pd.DataFrame(x, columns=list("abcdef")),
        rng.integers(2, size=n_patients)[patient_ids],
        patient_ids,
    )


def make_rare_event_table(n_rows=2000, seed=0):
    """About one row in ten is bad, more often for a high `debt`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"debt": rng.normal(30, 10, n_rows), "age": rng.normal(45, 9, n_rows)})
    probability = 1 / (1 + np.exp(2.7 - (frame["debt"] - 30) / 8))
    return frame.round(3), np.where(rng.random(n_rows) < probability, "bad", "good")


def import_onnxruntime():
    """Skip the calling test on a Python version for which ONNX Runtime has no build."""
    if sys.version_info >= (3, 15):
        return pytest.importorskip("onnxruntime")
    return import_module("onnxruntime")
