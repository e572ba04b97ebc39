"""`resume=` on a run with a damaged file reports it, and changes no file."""

import io
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

from lvcnet import InputError
from lvcnet.cli.resume import read_final_score, validate_checkpoints
from tests.cli.conftest import snapshot_directory

FAST_OPTIONS = "report=false", "model.steps=20", "model.teacher=none", "trainer.max_epochs=2"


def flip_tensor_bit(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        name = next(name for name in archive.namelist() if name.endswith("data/0"))
        index = content.index(archive.read(name))
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def test_resume_reports_damaged_file_and_recovers(cli):
    cli("train", *FAST_OPTIONS, "hydra.run.dir=run")
    expected_model = Path("run/model.safetensors").read_bytes()
    for name, damage in [
        ("last.ckpt", lambda content: content[: len(content) // 2]),
        ("last.ckpt", flip_tensor_bit),
        ("config.yaml", lambda content: content[: content.index(b"run_format")]),
        ("config.yaml", lambda content: content.replace(b"  _target_", b"  target")),
        ("config.yaml", lambda content: content + b"\0\xff"),
    ]:
        content = Path("run", name).read_bytes()
        Path("run", name).write_bytes(damage(content))
        expected = snapshot_directory("run")
        with pytest.raises(SystemExit, match=f"^error: resume: .*{name} is damaged.*$"):
            cli("train", "resume=run")
        assert snapshot_directory("run") == expected
        Path("run", name).write_bytes(content)

    checkpoint = torch.load("run/last.ckpt", weights_only=True)
    checkpoint["state_dict"]["network.centroids"] = torch.ones(1, 1)
    torch.save(checkpoint, "run/last.ckpt")
    with pytest.raises(SystemExit, match="checkpoint of another model"):
        cli("train", "resume=run")

    Path("run/last.ckpt").unlink()
    Path("run/model.safetensors").write_bytes(expected_model[:99])
    cli("train", "resume=run")
    assert Path("run/model.safetensors").read_bytes() == expected_model


@pytest.mark.parametrize("name", ["last.ckpt", "lesson.ckpt", "fold_1/last.ckpt"])
def test_checkpoint_truncated_at_any_length_is_reported(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    if name == "lesson.ckpt":
        safetensors.torch.save_file({"all_data": torch.ones(9)}, path)
    else:
        torch.save({"state_dict": {"weight": torch.ones(9)}, "loops": {}}, path)
    validate_checkpoints(tmp_path)
    content = path.read_bytes()
    for length in range(0, len(content), 23):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{name} is damaged.*delete it"):
            validate_checkpoints(tmp_path)


@pytest.mark.parametrize("content", ['{"metric": "accu', "[]"])
def test_damaged_metrics_of_completed_run_are_reported(tmp_path, content):
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "metrics.json").write_text(content)
    with pytest.raises(InputError, match="metrics.json is damaged"):
        read_final_score(tmp_path)
