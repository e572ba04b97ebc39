"""Threads, forks, read-only installs, clusters and NumPy's error state."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from lvcnet import SLPLVCClassifier
from lvcnet.ops.threads import get_kernel_thread_count
from lvcnet.training.lightning.epoch_module import LitEpochs
from tests.cli.conftest import SCRIPTS
from tests.conftest import make_blobs

FORK_SCRIPT = """
import multiprocessing, numpy as np, torch
from lvcnet import load
model, rows = load("{model_path}"), np.random.default_rng(0).normal(size=(100_000, 4))
torch.set_num_threads(2)
expected = model.predict_proba(rows)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert np.allclose(pool.apply_async(model.predict_proba, [rows]).get(60), expected)
"""
IMPORT_KERNELS_SCRIPT = """
import lvcnet.ops.numba.feature_kernel
import lvcnet.ops.numba.search
import plc.link_queue
from lvcnet.training.recipes import online_kernels
assert online_kernels.move_centroids.stats.cache_path is None
"""


def test_fit_uses_one_torch_thread_and_all_kernel_threads(monkeypatch):
    thread_counts, original_thread_count = set(), torch.get_num_threads()

    def record_thread_counts(_):
        thread_counts.add((torch.get_num_threads(), get_kernel_thread_count()))

    monkeypatch.setattr(LitEpochs, "on_train_epoch_start", record_thread_counts)
    torch.set_num_threads(3)
    try:
        SLPLVCClassifier(steps=20, teacher="none").fit(*make_blobs())
        assert thread_counts == {(1, 3)}
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(original_thread_count)


def test_results_do_not_depend_on_numpy_error_state():
    """Importing emlearn, for example, calls `np.seterr(all="raise")`."""
    x, y = make_blobs()
    x[:, 0] *= 1e-300  # its variance underflows

    def fit_and_predict():
        classifier = SLPLVCClassifier(steps=20, teacher="none", random_state=0)
        return classifier.fit(x, y).partial_fit(x, y).predict_proba(x)

    with np.errstate(all="raise"):
        probabilities = fit_and_predict()
        assert set(np.geterr().values()) == {"raise"}
    np.testing.assert_array_equal(probabilities, fit_and_predict())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_process_predicts(tmp_path):
    model_path = tmp_path / "model"
    SLPLVCClassifier(steps=20, teacher="none").fit(*make_blobs()).save(model_path)
    subprocess.run([sys.executable, "-c", FORK_SCRIPT.format(model_path=model_path)], check=True)


def test_kernels_load_without_cache_directory():
    """Numba may cache only in `NUMBA_CACHE_DIR`, which is set to an empty string."""
    env = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "",
    }
    subprocess.run([sys.executable, "-c", IMPORT_KERNELS_SCRIPT], env=env, check=True)


def test_single_device_run_writes_outputs_in_nonzero_slurm_task(tmp_path):
    job = {"NTASKS": "4", "NTASKS_PER_NODE": "4", "PROCID": "2", "LOCALID": "2", "JOB_NAME": "fit"}
    env = os.environ | {f"SLURM_{name}": value for name, value in job.items()}
    overrides = "model.steps=20", "model.teacher=none", "report=false", "hydra.run.dir=run"
    command = [sys.executable, SCRIPTS / "train.py", *overrides]
    subprocess.run(command, env=env, cwd=tmp_path, check=True)
    for name in "model.safetensors", "config.yaml", "last.ckpt", "logs/version_0/metrics.csv":
        assert (tmp_path / "run" / name).exists()
