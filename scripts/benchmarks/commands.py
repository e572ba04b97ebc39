"""The wall time and peak memory of lvcnet's commands, run as subprocesses.

A subprocess's peak memory includes its parent's, so this module imports only the standard library.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

SCRIPTS_DIRECTORY = Path(__file__).resolve().parents[1]
_BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ResourceUsage(NamedTuple):
    seconds: float
    peak_gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gigabytes:.2f} GB"


def measure_python_process(*arguments: object) -> ResourceUsage:
    """Run the Python interpreter with `arguments`, and exit if it fails."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"command {command} failed with exit status {process.returncode}")
    peak_bytes = usage.ru_maxrss * _BYTES_PER_MAXRSS_UNIT
    return ResourceUsage(time.perf_counter() - start, peak_bytes / 1e9)


def measure_train_command(
    data_path: Path, run_directory: Path, overrides: Sequence[str]
) -> ResourceUsage:
    return measure_python_process(
        SCRIPTS_DIRECTORY / "train.py",
        "data=file",
        f"data.path={data_path}",
        f"hydra.run.dir={run_directory}",
        "trainer=cpu",
        "trainer.enable_progress_bar=false",
        *overrides,
    )


def measure_predict_command(input_path: Path, run_directory: Path) -> ResourceUsage:
    return measure_python_process(
        SCRIPTS_DIRECTORY / "predict.py",
        f"model_path={run_directory}/model.safetensors",
        f"input={input_path}",
        f"output={run_directory}/out.csv",
    )
