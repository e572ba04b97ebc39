"""Fixtures that run scripts/benchmarks in this process, on tiny datasets."""

import runpy
import sys
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from io import StringIO
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests.conftest import make_blobs, make_mixed_table

BENCHMARK_DIRECTORY = Path(__file__).parents[2] / "scripts/benchmarks"
LIBRARY_MODULES = {"boosters", "commands", "common", "firmware", "forests"}
TRAIN_ROW_COUNT, TEST_ROW_COUNT = 150, 60


@pytest.fixture(autouse=True)
def benchmark_imports(monkeypatch):
    """Make the scripts' library modules importable, and discard them with their patches."""
    monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)
    with np.errstate():  # importing emlearn calls np.seterr(all="raise")
        yield
    for name in LIBRARY_MODULES:
        sys.modules.pop(name, None)


@pytest.fixture
def common(benchmark_imports):
    """Patch `common` so that fits are short and every timed function is called only twice."""
    pytest.importorskip("lightgbm")
    module = import_module("common")
    for name, create in module.CLASSIFIERS.items():
        limits = {"max_rules": 4} if name == "plc_rules" else {"steps": 30, "max_epochs": 2}
        module.CLASSIFIERS[name] = partial(create, teacher="none", **limits)
    time_fastest_call = module.time_fastest_call
    module.time_fastest_call = lambda function, *_: time_fastest_call(function, 0)
    module.COOLDOWN_SECONDS = 0
    return module


@pytest.fixture
def short_catboost(monkeypatch):
    catboost = pytest.importorskip("catboost")
    pytest.importorskip("xgboost")
    # A subclass or a replaced class could not be pickled, so the constructor is patched.
    initialize = catboost.CatBoostClassifier.__init__
    monkeypatch.setattr(
        catboost.CatBoostClassifier,
        "__init__",
        lambda self, **settings: initialize(self, iterations=10, **settings),
    )


@pytest.fixture
def in_process_commands(benchmark_imports):
    """Run lvcnet's commands in this process, which saves seconds of imports per command."""
    commands = import_module("commands")

    def run_command(script, *arguments):
        if script != "-c":
            run_script(script, *arguments)
        return commands.ResourceUsage(1.0, 1.0)

    commands.measure_python_process = run_command


@pytest.fixture
def numeric_directory(tmp_path):
    x, y = make_blobs(TRAIN_ROW_COUNT + TEST_ROW_COUNT, spread=1.0)
    return write_dataset(tmp_path / "numeric", pd.DataFrame(x).add_prefix("x"), y)


@pytest.fixture
def mixed_directory(tmp_path):
    return write_dataset(tmp_path / "mixed", *make_mixed_table(TRAIN_ROW_COUNT + TEST_ROW_COUNT))


def write_dataset(directory, x, y):
    """Write one train/test pair, named after `directory`."""
    directory.mkdir()
    table = x.assign(label=y)
    table[:TRAIN_ROW_COUNT].to_csv(directory / f"{directory.name}.train.csv.gz", index=False)
    table[TRAIN_ROW_COUNT:].to_csv(directory / f"{directory.name}.test.csv.gz", index=False)
    return directory


def run_script(path, *arguments):
    """Run a script as `__main__` in this process, and return its standard output."""
    argv = [str(path), *map(str, arguments)]
    with mock.patch("sys.argv", argv), redirect_stdout(StringIO()) as output:
        runpy.run_path(str(path), run_name="__main__")
    return output.getvalue()


def run_benchmark(name, *arguments):
    return run_script(BENCHMARK_DIRECTORY / f"{name}.py", *arguments)
