"""Sharding and downcasting of very large tables, with their size thresholds lowered."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from lvcnet import SLPLVCClassifier
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.encoding import encode_table, split_validation
from lvcnet.datasets.roles import ColumnRoles
from lvcnet.datasets.sharding import Shards
from lvcnet.ops.features import FeatureTransform
from lvcnet.training.mini_batch_learner import MiniBatchLearner
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs


@pytest.mark.parametrize("estimator_class", [SLPLVCClassifier, PiecewiseLinearClassifier])
def test_shards_cover_all_rows_and_preserve_class_priors(estimator_class, monkeypatch):
    x, y = make_blobs(3000, n_classes=2)
    x[:20], y[:20] = x[:20] + 9, 2
    training_sets, sample_epoch_batches = [], MiniBatchLearner._sample_epoch_batches

    def record_training_set(learner, *args, **kwargs):
        training_sets.append(learner.training_set)
        sample_epoch_batches(learner, *args, **kwargs)

    monkeypatch.setattr(MiniBatchLearner, "_sample_epoch_batches", record_training_set)
    monkeypatch.setattr("lvcnet.datasets.sharding.SHARD_ROWS", 500)
    model = estimator_class(teacher="none", steps=240, max_epochs=6, random_state=0).fit(x, y)
    shards = training_sets[:6]  # the rest are from fine-tuning
    n_train = 3000 - model.model_.training.validation_row_count
    assert len({row.numpy().tobytes() for shard in shards for row in shard.x}) == n_train
    for shard in shards:
        is_rare = shard.target_indices == 2
        assert len(shard.x) < 600
        assert is_rare.sum() > 15
        assert 0.004 < shard.weights[is_rare].sum() / shard.weights.sum() < 0.01
    assert model.score(x, y) > 0.99
    assert model.score(x[:20], y[:20]) > 0.9


def make_shop_table(n_rows, seed, n_shops=1000):
    """Each shop has a fixed label, which is flipped in 5% of the rows."""
    rng = np.random.default_rng(seed)
    shops = rng.integers(n_shops, size=n_rows)
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": rng.normal(size=n_rows)})
    return frame, (shops % 2 == 0) ^ (rng.random(n_rows) < 0.05)


def test_sharded_fit_counts_the_categories_of_all_rows(monkeypatch):
    monkeypatch.setattr("lvcnet.datasets.sharding.SHARD_ROWS", 1000)
    model = SLPLVCClassifier(teacher="none", steps=120, max_epochs=8, random_state=0)
    assert model.fit(*make_shop_table(8000, 0)).score(*make_shop_table(2000, 1)) > 0.92


@pytest.mark.parametrize("group_size", [1, 3])
def test_shards_equal_the_unsharded_out_of_fold_encoding(group_size, monkeypatch):
    rng, (frame, y) = np.random.default_rng(0), make_shop_table(3000, 0, 300)
    frame["note"] = [f"{('late', 'paid')[int(y[row])]} order n{row}" for row in range(3000)]
    days = 2 * rng.integers(100, size=3000) + y
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    frame.loc[:4, "shop"], frame.loc[5, "x"] = "", np.nan
    roles = ColumnRoles(group=pd.Series(np.arange(3000) // group_size, name="group"))
    data = build_dataset(split_frame_columns(frame), y, "y", roles=roles)
    split = split_validation(data, 0.1, 0)
    whole = encode_table(data, split, "soft", 0, all_rows=True)
    assert whole.encoder.features.counts[FeatureTransform.LOOKUP] == 2
    assert whole.encoder.columns[2].words
    expected = whole.task.rows.x[whole.order.argsort()]

    monkeypatch.setattr("lvcnet.datasets.sharding.SHARD_ROWS", 700)
    table = encode_table(data, split, "soft", 0, all_rows=True, max_shards=9)
    assert torch.equal(table.encoder(frame), whole.encoder(frame))
    torch.testing.assert_close(table.task.rows.x, expected[table.order])
    shards = pickle.loads(pickle.dumps(table.task.origin.shards))
    assert len(shards.row_indices) == 3
    for index, indices in enumerate(shards.row_indices):
        torch.testing.assert_close(shards.load_shard(index).x, expected[indices])


@pytest.mark.parametrize("estimator_class", [SLPLVCClassifier, PiecewiseLinearClassifier])
@pytest.mark.parametrize("teacher", ["committee", LogisticRegression()], ids=str)
def test_teacher_labels_a_sharded_table_shard_by_shard(teacher, estimator_class, monkeypatch):
    x, y = make_blobs(3000, n_classes=2, spread=3)
    datasets, load_dataset = [], Shards.load_dataset

    def record_dataset(shards, epoch, **options):
        datasets.append((load_dataset(shards, epoch, **options), shards))
        return datasets[-1][0]

    monkeypatch.setattr(Shards, "load_dataset", record_dataset)
    monkeypatch.setattr("lvcnet.datasets.sharding.SHARD_ROWS", 500)
    model = estimator_class(teacher=teacher, steps=120, max_epochs=6, random_state=0).fit(x, y)
    assert model.model_.training.is_distilled
    reference = LogisticRegression().fit(x, y)
    assert model.score(x, y) > reference.score(x, y) - 0.02
    for index, (dataset, shards) in enumerate(datasets[1:6]):
        rows, targets = shards.row_indices[index], dataset.gather_targets()[:, 1].numpy()
        # The first three are labeled. The teacher's weight is its fraction of the rows.
        weight = 1 - shards.n_rows / len(x) if index < 3 else 0
        expected = weight * reference.predict_proba(x[rows])[:, 1] + (1 - weight) * y[rows]
        assert np.abs(targets - expected).mean() < 0.025
        assert np.isin(targets, [0, 1]).all() == (index >= 3)


def test_point_masses_are_found_in_a_table_sorted_by_class(monkeypatch):
    monkeypatch.setattr("lvcnet.preprocessing.numeric._MAX_SAMPLE_SIZE", 1000)
    rng, y = np.random.default_rng(0), np.arange(3000) // 1500
    prices = np.where(y * rng.random(3000) > 0.5, 50.5, rng.integers(100, size=3000))
    data = build_dataset({"price": pd.Series(prices, name="price")}, y, "y")
    features = encode_table(data, (np.arange(3000), np.arange(0)), "soft", 0).encoder.features
    assert 50.5 in features.center[features.transforms == FeatureTransform.INDICATOR]


def test_large_table_is_downcast_only_where_float32_suffices(monkeypatch):
    rng = np.random.default_rng(0)
    noise, codes = rng.normal(size=200), rng.integers(9, size=200)
    words = codes.astype(str).astype(object) + "w"
    float32_columns = {"noise": noise, "count": codes, "word": words}
    float64_columns = {
        "offset": 1e6 + noise,
        "long": codes * (2**30 + 1),
        "huge": 1e50 * noise,
        "timestamp": pd.to_datetime(noise * 1e18),
    }
    frame = pd.DataFrame(float32_columns | float64_columns | {"zero": 0.0})
    reference = build_dataset(split_frame_columns(frame), codes % 2, "y")
    monkeypatch.setattr("lvcnet.parsing.downcasting.LARGE_TABLE_CELLS", 100)
    data = build_dataset(split_frame_columns(frame), codes % 2, "y")
    assert [values.itemsize for values in data.cells] == [4, 4, 4, 8, 8, 8, 8]
    assert data.columns == reference.columns
    row_indices = np.array([5, 3])
    expected = np.array(reference.cells)[:, row_indices]
    np.testing.assert_allclose(list(data.take_rows(row_indices).cells), expected, rtol=1e-7)
