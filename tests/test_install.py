"""The built wheel is complete, and the lock file is portable. .ci/test-wheel runs the wheel."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORIES = {"lvcnet": "lvcnet", "plc": "plc", "conf": "lvcnet/conf"}


def test_wheel_contains_every_package_file(tmp_path):
    source = tmp_path / "source"
    for name in PACKAGE_DIRECTORIES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"{destination}/{path.relative_to(source / name).as_posix()}"
        for name, destination in PACKAGE_DIRECTORIES.items()
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_lock_file_pins_every_dependency_without_a_url():
    text = (ROOT / "requirements.lock").read_text(encoding="utf-8")
    assert "://" not in text
    pins = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for group in project["dependencies"], *project["optional-dependencies"].values():
        for requirement in map(Requirement, group):
            if requirement.name != project["name"]:
                assert versions[canonicalize_name(requirement.name)] in requirement.specifier
