"""Tests of drift detection, against an independent computation of the PSI."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

from lvcnet import load
from lvcnet.cli.prediction_stats import RowSampler
from lvcnet.model_selection.splits import NO_GROUPING, Grouping
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.dates import DateColumn
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.uncertainty.drift import DriftDetector
from tests.conftest import FORMAT_1, FORMAT_2

NUMBER, DATE = NumberColumn("x"), DateColumn("x")
CATEGORY = CategoryColumn("x", categories=[f"c{code}" for code in range(300)])


def describe_drift(column, reference, current, grouping=NO_GROUPING):
    detector = DriftDetector.fit([column], reference.astype(float)[:, None], grouping)
    return detector.detect_drift([column], current.astype(float)[:, None]).get("x")


def parse_psi(description):
    return float(re.search(r"\(PSI ([\d.]+)", description)[1])


def compute_reference_psi(reference, current, *, is_discrete=False):
    """Bin by value or by training decile, with one bin for missing values."""
    if not is_discrete:
        edges = pd.qcut(reference, 10, retbins=True)[1][1:-1]
        bins = [-np.inf, *edges, np.inf]
        reference, current = (pd.cut(x, bins, labels=False) for x in (reference, current))
    p, q = (pd.Series(x).value_counts(normalize=True, dropna=False) for x in (reference, current))
    return ((p - q) * np.log(p / q)).sum(skipna=False)


def sample_scores(rng, severity):
    return np.where(rng.random(5000) < 0.05, -9, rng.normal(72 - 8 * severity, 10, 5000).round())


def sample_categories(rng, severity):
    """Only the less frequent half of 20 categories changes."""
    weights = np.r_[[3] * 10, [1 + severity] * 5, [1 - 0.98 * severity] * 5]
    return rng.choice(20, 5000, p=weights / weights.sum())


def sample_with_missing(rng, severity):
    return np.where(rng.random(5000) < 0.02 + 0.2 * severity, np.nan, rng.normal(size=5000))


CASES = {
    "integer with sentinel": (NUMBER, sample_scores, False, "its median is 6"),
    "scale": (NUMBER, lambda rng, s: rng.normal(0, 1 + 1.2 * s, 5000), False, "are at most"),
    "skewed": (NUMBER, lambda rng, s: rng.lognormal(3 * s, 4, 5000), False, "median"),
    "mostly ones": (NUMBER, lambda rng, s: rng.random(5000) > 0.02 + 0.2 * s, True, "at most 0,"),
    "category": (CATEGORY, sample_categories, True, "are 'c1"),
    "missing": (NUMBER, sample_with_missing, False, "are missing, against 2%"),
}


@pytest.mark.parametrize(("column", "sample", "is_discrete", "text"), CASES.values(), ids=CASES)
def test_drift_is_reported_from_psi_of_a_quarter(column, sample, is_discrete, text):
    rng = np.random.default_rng(0)
    reference = sample(rng, 0)
    for severity in np.linspace(0, 1, 11):
        current = sample(rng, severity)
        expected_psi = compute_reference_psi(reference, current, is_discrete=is_discrete)
        description = describe_drift(column, reference, current)
        if abs(expected_psi - 0.25) > 0.005:
            assert (description is not None) == (expected_psi > 0.25)
        if description:
            assert parse_psi(description) == pytest.approx(expected_psi, abs=0.011)
    assert text in description


def test_dates_drift_only_by_missing_values():
    days = np.random.default_rng(0).normal(19000, 100, 500)
    assert describe_drift(DATE, days, days + 1000) is None
    assert "are missing" in describe_drift(DATE, days, np.where(days > 19000, np.nan, days))


def test_drift_covers_unseen_categories_sparse_columns_and_constants():
    rng = np.random.default_rng(0)
    codes, is_selected = rng.integers(300, size=9000), rng.random(9000) < 0.2
    assert "rare or unseen" in describe_drift(CATEGORY, codes, np.where(is_selected, -1, codes))
    assert "'c299'" in describe_drift(CATEGORY, codes, np.where(is_selected, 299, codes))
    sparse = np.where(is_selected, rng.normal(size=9000), np.nan)
    assert "without missing values" in describe_drift(NUMBER, sparse, sparse + 0.7)
    assert "0% of its values are missing" in describe_drift(NUMBER, sparse * np.nan, codes)
    for value in -1, 1:
        assert describe_drift(NUMBER, np.zeros(100), np.full(20, value))


@pytest.mark.parametrize("training_row_count", [30, 150, 3000])
def test_sampling_noise_is_not_drift(training_row_count):
    rng, columns = np.random.default_rng(0), [NUMBER, NUMBER, NUMBER, CATEGORY, CATEGORY]

    def sample_rows(size):
        sparse = np.where(rng.random(size) < 0.7, np.nan, rng.normal(size=size))
        codes = rng.integers([12, 300], size=(size, 2))
        return np.column_stack([rng.normal(size=size), rng.poisson(0.3, size), sparse, codes])

    alarm_count = 0
    for _ in range(50):
        detector = DriftDetector.fit(columns, sample_rows(training_row_count), NO_GROUPING)
        batches = map(sample_rows, (20, 40, 100, 1000))
        alarm_count += sum(bool(detector.detect_drift(columns, rows)) for rows in batches)
    assert alarm_count <= 1


def test_sampling_noise_of_groups_is_not_drift():
    rng, grouping = np.random.default_rng(0), Grouping(np.arange(4000) // 40, None, "by patient")
    reference = rng.normal(size=100).repeat(40)
    describe = partial(describe_drift, NUMBER, reference)
    batches = rng.normal(size=(20, 30)).repeat(40, axis=1)
    assert sum(bool(describe(batch)) for batch in batches) > 10
    assert not any(describe(batch, grouping) for batch in batches)
    assert describe(batches[0] + 3, grouping)


@pytest.mark.parametrize("row_count", [1, 7, 300])
def test_bin_edges_disclose_no_unique_value(row_count):
    cells = np.random.default_rng(0).lognormal(9, 1, (row_count, 2))
    cells[:, 1] = np.argsort(cells[:, 1])
    edges = DriftDetector.fit([NUMBER, NUMBER], cells, NO_GROUPING).bin_edges
    assert not np.isclose(edges[:, None], cells.ravel(), rtol=2e-7, atol=0).any()


def test_drift_sample_is_uniform_and_independent_of_chunk_size():
    rows, samples = np.arange(20_000)[:, None], []
    for chunk_rows in 37, 4096, 20_000:
        sampler = RowSampler(max_rows=1000)
        for start in range(0, len(rows), chunk_rows):
            sampler.add_rows(rows[start : start + chunk_rows])
            assert len(sampler.get_rows()) <= 1000
        samples.append(sampler.get_rows().ravel().tolist())
    assert samples[0] == samples[1] == samples[2]
    assert len(samples[0]) > 450 and np.mean(samples[0]) == pytest.approx(10_000, rel=0.1)


def test_released_formats_support_drift_detection():
    rows = pd.read_csv(FORMAT_2 / "rows.csv")
    drift = load(FORMAT_2 / "knn_lvc.safetensors").moved_columns(rows.assign(size=1, color="red"))
    assert parse_psi(drift["size"]) > 1 and "100% of its values are 'red'" in drift["color"]
    rows = pd.read_csv(FORMAT_1 / "rows.csv")
    assert load(FORMAT_1 / "knn_lvc.safetensors").moved_columns(pd.concat([rows] * 3)) == {}
