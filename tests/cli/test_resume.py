"""`resume=` on runs of an older release, and on runs whose data has changed."""

import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest

from lvcnet.cli.resume import _MOVED_TARGETS, read_final_score
from tests.cli.conftest import snapshot_directory
from tests.conftest import FORMAT_2, make_mixed_table

STOPPED_RUN_OPTIONS = "model=slp_lvc_paper", "model.max_epochs=8", "seed=5", "report=false"
RESTART_MESSAGE = "restarting it from its saved settings"


@pytest.fixture
def stopped_run(tmp_path):
    """Return the directory of a copy of a run that an older release stopped."""
    return shutil.copytree(FORMAT_2 / "stopped_run", tmp_path / "stopped")


def test_resume_restarts_older_stopped_run_once(cli, stopped_run):
    cli("train", *STOPPED_RUN_OPTIONS, "hydra.run.dir=new")
    expected_model = Path("new/model.safetensors").read_bytes()

    assert RESTART_MESSAGE in cli("train", f"resume={stopped_run}")
    assert (stopped_run / "model.safetensors").read_bytes() == expected_model

    stdout = cli("train", f"resume={stopped_run}")
    assert RESTART_MESSAGE not in stdout and "older release" not in stdout
    assert (stopped_run / "model.safetensors").read_bytes() == expected_model


def test_resume_leaves_older_completed_run_unchanged(cli, stopped_run):
    # A completed run differs from a stopped one by these two files.
    shutil.copy(FORMAT_2 / "slp_lvc.safetensors", stopped_run / "model.safetensors")
    run_metrics = {"metric": "accuracy", "validation_accuracy": 0.875}
    (stopped_run / "metrics.json").write_text(json.dumps(run_metrics))
    expected = snapshot_directory(stopped_run)

    stdout = cli("train", f"resume={stopped_run}")
    assert "completed this run" in stdout and RESTART_MESSAGE not in stdout
    assert snapshot_directory(stopped_run) == expected
    assert read_final_score(stopped_run) == 0.875


@pytest.mark.parametrize("target", _MOVED_TARGETS.values())
def test_moved_target_resolves_to_callable(target):
    assert callable(resolve_name(target))


@pytest.mark.parametrize(
    "modify_table",
    [
        lambda table: table.assign(y=table["y"].map({"a": "b", "b": "a"})),
        lambda table: table.assign(y=table["y"].map({"a": "c", "b": "d"})),
        lambda table: table.assign(size=table["size"].to_numpy()[::-1]),
        lambda table: table.assign(size=2 * table["size"]),
        lambda table: table.replace("red", "rose"),
    ],
    ids=["swap_labels", "rename_labels", "reverse_column", "scale_column", "rename_category"],
)
def test_resume_rejects_changed_data(cli, modify_table):
    table = make_mixed_table(60)[0].assign(y=["a", "b"] * 30)
    table.to_csv("table.csv", index=False)
    fast_options = "report=false", "model.steps=40", "model.teacher=none"
    data_options = "data=file", "data.path=table.csv", "data.test_fraction=0"
    cli("train", *fast_options, *data_options, "hydra.run.dir=run")
    # The same values with another separator are not a change.
    pd.read_csv("table.csv").to_csv("table.csv", index=False, sep=";")
    cli("train", "resume=run")
    expected_model = Path("run/model.safetensors").read_bytes()
    modify_table(table).to_csv("table.csv", index=False)
    with pytest.raises(SystemExit, match="data has changed"):
        cli("train", "resume=run")
    assert Path("run/model.safetensors").read_bytes() == expected_model
