"""A run writes only to a directory that is empty and that no other run uses."""

from pathlib import Path

import pytest
from filelock import FileLock

from lvcnet.cli.output_directory import lock_output_directory
from tests.cli.conftest import snapshot_directory, start_script

FAST_OPTIONS = "report=false", "model.steps=40", "model.teacher=none"


def assert_train_fails_without_writing(cli, directory, *arguments, match):
    expected = snapshot_directory(directory)
    with pytest.raises(SystemExit, match=match):
        cli("train", *arguments)
    assert snapshot_directory(directory) == expected


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "rules.txt", ".env", "a/b.csv"])
@pytest.mark.parametrize("options", ["hydra.run.dir=existing", "-m hydra.sweep.dir=existing"])
def test_train_rejects_nonempty_directory(cli, name, options):
    Path("existing", name).parent.mkdir(parents=True)
    Path("existing", name).write_text("x,y\n1,a\n2,b\n")
    arguments = *options.split(), "data=file", f"data.path=existing/{name}"
    message = f"not empty: it contains {name[:1]}"
    assert_train_fails_without_writing(cli, "existing", *arguments, match=message)


def test_rejected_run_preserves_previous_run(cli):
    cli("train", *FAST_OPTIONS, "hydra.run.dir=run")
    assert "model.steps=40" in Path("run/.hydra/overrides.yaml").read_text()
    for arguments, message in [
        (("seed=1", "hydra.run.dir=run"), "previous run"),
        (("resume=run", "model.k=3"), "cannot be passed"),
        (("resume=run", "+trainer.max_steps=9"), "cannot be passed"),
    ]:
        assert_train_fails_without_writing(cli, "run", *arguments, match=message)
    with FileLock("run/.lock"):
        assert_train_fails_without_writing(cli, "run", "resume=run", match="run is in progress")


def test_sweep_and_job_directories_are_exclusive(cli):
    cli("train", "-m", *FAST_OPTIONS, "seed=0,1", "hydra.sweep.dir=sweep")
    second_sweep = "-m", "seed=2,3", "hydra.sweep.dir=sweep"
    assert_train_fails_without_writing(cli, "sweep", *second_sweep, match="previous sweep")
    shared_job_directory = "hydra.sweep.dir=shared", "hydra.sweep.subdir=job"
    with pytest.raises(SystemExit, match="in use by another run"):
        cli("train", "-m", *FAST_OPTIONS, "seed=0,1", *shared_job_directory)
    assert "seed=0" in Path("shared/job/.hydra/overrides.yaml").read_text()
    assert not Path("shared/job/error.txt").exists()


@pytest.mark.parametrize(
    "invalid_options", ["model.k=999", "data=file data.path=absent.csv", "+sed=1"]
)
def test_directory_is_reusable_after_invalid_command(cli, invalid_options):
    with pytest.raises(SystemExit):
        cli("train", *invalid_options.split(), "hydra.run.dir=run")
    assert not snapshot_directory("run")
    cli("train", *FAST_OPTIONS, "hydra.run.dir=run")


def test_only_one_concurrent_run_acquires_directory(tmp_path):
    processes = [
        start_script("train", *FAST_OPTIONS, f"seed={seed}", "hydra.run.dir=run", cwd=tmp_path)
        for seed in (0, 1)
    ]
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    return_codes = [process.returncode for process in processes]
    assert sorted(return_codes) == [0, 1] and "Traceback" not in str(outputs)
    successful_seed = return_codes.index(0)
    assert f"seed: {successful_seed}" in (tmp_path / "run/config.yaml").read_text()
    assert f"seed={successful_seed}" in (tmp_path / "run/.hydra/overrides.yaml").read_text()


def test_reproduce_rejects_nonempty_directory(tmp_path):
    (tmp_path / "results.md").write_text("existing")
    process = start_script("reproduce", "paper=plc", "out=.", cwd=tmp_path)
    assert "not empty" in process.communicate(timeout=300)[0]
    assert snapshot_directory(tmp_path) == {tmp_path / "results.md": b"existing"}


@pytest.mark.parametrize("had_logs", [False, True])
def test_failed_run_deletes_logs_only_if_it_created_them(tmp_path, had_logs):
    if had_logs:
        (tmp_path / "logs").mkdir()
    with pytest.raises(KeyError), lock_output_directory(tmp_path, new=True):
        (tmp_path / "logs").mkdir(exist_ok=True)
        raise KeyError
    assert (tmp_path / "logs").exists() == had_logs
