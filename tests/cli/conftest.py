import json
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"


def start_script(name, *arguments, cwd):
    """Start scripts/`name`.py in a subprocess, with stdout and stderr on one pipe."""
    command = [sys.executable, SCRIPTS / f"{name}.py", *arguments]
    return subprocess.Popen(
        command, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def snapshot_directory(directory):
    """Map every path under `directory` to its bytes, or to False for a subdirectory."""
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def read_metrics(directory):
    """Read the metrics.json of the run in `directory`."""
    return json.loads(Path(directory, "metrics.json").read_text())
