"""Counterfactuals propose only ordinary values, and marginals store no single row's value."""

import numpy as np
import pandas as pd
import pytest

from lvcnet import SLPLVCClassifier, load
from lvcnet.estimators import wrap
from lvcnet.inspection.marginals import Marginals
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.serialization.document import document_to_model, model_to_document
from lvcnet.serialization.migrations import migrate_document
from tests.conftest import FORMAT_2

RNG = np.random.default_rng(0)
COUNTS, AGES = RNG.poisson(3, 1000), RNG.integers(18, 91, 1000)


def fit_marginals(values):
    return Marginals.fit([NumberColumn("x")], values.astype(float)[:, None])


def project_values(values):
    """Project the training `values` and a fine grid over their range onto the support."""
    grid = np.linspace(values.min() - 1, values.max() + 1, 2000)
    return fit_marginals(values).project_onto_support(np.append(values, grid), 0)


SENTINEL_CASES = {
    "negative run": (COUNTS, [-9, -8, -7]),
    "minus one without a gap": (COUNTS, [-1]),
    "minus one below fractions": (RNG.random(1000), [-1]),
    "both ends": (COUNTS, [-999, -1, 99, 9999]),
    "survey codes": (RNG.integers(1, 3, 1000), [97, 98, 99]),
    "binary": (RNG.integers(2, size=1000), [-9, -8, -7]),
    "single nine": (RNG.integers(1, 8, 1000), [9]),
    "near the range": (AGES, [99]),
    "adjacent to the range": (RNG.integers(99, size=1000), [99]),
    "inside the range": (RNG.integers(5000, size=1000), [999]),
    "beyond a sparse tail": (np.append(RNG.exponential(80, 1000).round(), 800), [998]),
    "signed column": (RNG.normal(0, 10, 1000), [-77.7, 888]),
    "impossible zero": (RNG.normal(120, 15, 1000), [0]),
    "huge": (RNG.normal(size=1000), [-1e308, 1e308]),
}


@pytest.mark.parametrize("sentinel_count", [60, 5000])
@pytest.mark.parametrize(("ordinary", "sentinels"), SENTINEL_CASES.values(), ids=SENTINEL_CASES)
def test_support_excludes_sentinels(ordinary, sentinels, sentinel_count):
    if sentinels == [0]:
        sentinel_count = 60  # a zero that most rows have is ordinary
    ordinary = ordinary[~np.isin(ordinary, sentinels)]
    values = np.append(ordinary, np.repeat(sentinels, sentinel_count))
    queries = np.concatenate([values, np.linspace(-1000, 10_000, 11_001)])
    projected = fit_marginals(values).project_onto_support(queries, 0)
    assert not np.isin(projected, sentinels).any()
    assert ordinary.min() <= projected.min() <= np.quantile(ordinary, 0.02)
    assert np.quantile(ordinary, 0.97) <= projected.max() <= ordinary.max()
    assert (projected % 1).any() == (ordinary % 1).any()


DISCRETE_CASES = {
    "binary": RNG.integers(2, size=200),
    "ternary": RNG.integers(-1, 2, 200),
    "symmetric scale": RNG.integers(-3, 4, 200),
    "terms": RNG.choice([12, 24, 36, 60], 200),
    "multiples of five": 5 * RNG.integers(40, size=1000),
    "thirds": RNG.integers(10, size=200) / 3,
    "float32": (RNG.integers(30, size=500) / 10).astype(np.float32),
    "mostly zero": RNG.integers(10, 20, 1000) * (RNG.random(1000) < 0.2),
    "capped percentage": RNG.integers(50, 150, 2000).clip(max=100),
}


@pytest.mark.parametrize("values", DISCRETE_CASES.values(), ids=DISCRETE_CASES)
def test_support_of_discrete_column_is_its_values(values):
    assert set(project_values(values).astype(values.dtype)) == set(values)
    assert np.abs(project_values(values)[:, None] - np.unique(values)).min(1).max() < 1e-6


@pytest.mark.parametrize("row_count", [30, 3000])
@pytest.mark.parametrize("distance", [3, 1e6])
def test_support_of_continuous_column_excludes_gaps(row_count, distance):
    values = np.random.default_rng(0).random(row_count) + np.arange(row_count) % 3 * distance
    cluster_indices, offsets = np.divmod(project_values(values), distance)
    assert set(cluster_indices) == {0, 1, 2} and offsets.max() < 1


@pytest.mark.parametrize("row_count", [1, 2, 3, 12, 300])
def test_marginals_store_no_unique_value(row_count):
    rng = np.random.default_rng(0)
    outlier = np.append(rng.integers(3, size=row_count - 1), 987_654)
    for values in rng.normal(size=row_count), rng.choice(900, row_count, replace=False), outlier:
        distinct, counts = np.unique(values, return_counts=True)
        marginals = fit_marginals(values)
        for stored in marginals.levels, marginals.ranges, marginals.support[:, 1:3]:
            assert not np.isin(stored, distinct[counts == 1]).any()


def test_counterfactuals_propose_only_values_of_ordinary_rows(tmp_path):
    rng = np.random.default_rng(0)
    ordinary = pd.DataFrame(
        {
            "inquiries": rng.poisson(3, 1200),
            "months": rng.integers(60, size=1200),
            "term": rng.choice([12, 36, 60], 1200),
        }
    )
    x = ordinary.mask(rng.random((1200, 3)) < [0.2, 0.2, 0])
    x["inquiries"] = x["inquiries"].fillna(pd.Series(rng.choice([-9, -8, -7], 1200)))
    x = x.fillna(999).astype(int)
    y = x["months"].clip(upper=90) / 20 - x["inquiries"] - x["term"] / 24 > -2
    SLPLVCClassifier(teacher="none", steps=100, random_state=0).fit(x, y).save(tmp_path / "model")
    model, rows = load(tmp_path / "model"), x[:200]
    # A format 2 file has no support, which is then estimated from its quantiles.
    document, tensors = model_to_document(model.model_)
    del tensors["marginals.support"]
    counts = list(document["feature_counts"].values())
    document |= {"format_version": 2, "feature_counts": counts, "spread": None}
    for classifier in model, wrap(document_to_model(*migrate_document(document, tensors))):
        edited = classifier.counterfactuals(rows)
        assert edited.dtypes.eq(int).all()
        assert (model.predict(edited) != model.predict(rows)).all()
        for name in x:
            assert set(edited[name][edited[name] != rows[name]]) <= set(ordinary[name])


def test_format_2_file_supports_counterfactuals():
    model, rows = load(FORMAT_2 / "slp_lvc.safetensors"), pd.read_csv(FORMAT_2 / "rows.csv")
    assert model.counterfactuals(rows).notna().any(axis=1).mean() > 0.8
