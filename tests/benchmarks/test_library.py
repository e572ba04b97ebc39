"""Tests of the library modules that the benchmark scripts share."""

from importlib import import_module

import pytest


def test_measure_python_process_reports_peak_memory():
    measure_python_process = import_module("commands").measure_python_process
    usage = measure_python_process("-c", "data = b'x' * 50_000_000")
    assert 0.05 < usage.peak_gigabytes < 50


def test_measure_python_process_exits_on_failure():
    with pytest.raises(SystemExit, match="failed with exit status 3"):
        import_module("commands").measure_python_process("-c", "raise SystemExit(3)")


def test_iter_datasets_exits_on_empty_directory(common, tmp_path):
    with pytest.raises(SystemExit, match="contains no NAME.train.csv.gz"):
        next(common.iter_datasets([tmp_path]))
