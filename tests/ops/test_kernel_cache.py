"""A cached kernel is reused only for the same sources and lane count."""

import ast
import importlib
import sys
from importlib.util import find_spec
from pathlib import Path

import numba
import pytest

import lvcnet
import plc
from lvcnet.ops.numba import compiling

KERNEL_SOURCE = """
from cached_constants import OFFSET
from lvcnet.ops.numba.compiling import LANES, cached_njit

@cached_njit()
def get_value():
    return LANES + OFFSET
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Return a function that imports and calls a kernel as a new process would."""
    shared_directory = tmp_path / "shared"
    shared_directory.mkdir()
    (tmp_path / "cached_kernel.py").write_text(KERNEL_SOURCE)
    monkeypatch.setattr(compiling, "SHARED_SOURCE_DIRECTORY", shared_directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for directory in tmp_path, shared_directory:
        monkeypatch.syspath_prepend(directory)

    def run_kernel(offset, lane_count):
        (shared_directory / "cached_constants.py").write_text(f"OFFSET = {offset}")
        monkeypatch.setattr(compiling, "LANES", lane_count)
        compiling._hash_sources.cache_clear()
        importlib.invalidate_caches()
        kernel = importlib.import_module("cached_kernel").get_value
        value, stats = kernel(), kernel.stats
        del sys.modules["cached_kernel"], sys.modules["cached_constants"]
        return value, bool(stats.cache_hits), len(list(Path(stats.cache_path).glob("*.nb?")))

    return run_kernel


def test_cache_depends_on_shared_sources_and_lane_count(run_kernel):
    """Each result is the kernel's value, whether it was cached, and the number of cache files."""
    configured_locators = numba.config.CACHE_LOCATOR_CLASSES
    assert run_kernel(offset=1, lane_count=16) == (17, False, 2)
    assert run_kernel(offset=1, lane_count=64) == (65, False, 4)
    assert run_kernel(offset=1, lane_count=16) == (17, True, 4)
    assert run_kernel(offset=2, lane_count=16) == (18, False, 2)
    assert configured_locators == numba.config.CACHE_LOCATOR_CLASSES


def list_project_imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return {name for name in names if name.partition(".")[0] in ("lvcnet", "plc")}


def test_cache_key_covers_every_module_that_a_kernel_imports():
    paths = [path for package in (lvcnet, plc) for path in Path(package.__path__[0]).rglob("*.py")]
    sources = {path: path.read_text(encoding="utf-8") for path in paths}
    uses_numba_cache = [path for path, source in sources.items() if "njit(cache=" in source]
    assert uses_numba_cache == [Path(compiling.__file__)]
    pending = [path for path, source in sources.items() if compiling.__name__ in source]
    assert {"link_queue.py", "online_kernels.py", "step_kernel.py"} <= {p.name for p in pending}
    visited = set(pending)
    while pending:
        for name in list_project_imports(importer := pending.pop()):
            path = Path(find_spec(name).origin)
            assert path.is_relative_to(compiling.SHARED_SOURCE_DIRECTORY), f"{importer}: {name}"
            pending += {path} - visited
            visited.add(path)
