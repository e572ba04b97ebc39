"""Detection of duplicate rows and group columns, and their use during a fit."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.encoding import encode_table, split_validation
from lvcnet.datasets.roles import ColumnRoles
from lvcnet.distillation.folds import split_teacher_folds
from lvcnet.distillation.label_noise import estimate_label_noise
from lvcnet.model_selection.duplicates import find_duplicate_groups
from lvcnet.model_selection.label_agreement import count_label_mismatches
from lvcnet.model_selection.leakage import count_leaked_duplicates
from tests.conftest import make_patient_visits

ID_FORMATS = {
    "text": lambda ids, y: pd.Series([f"K{patient_id}x" for patient_id in ids]),
    "integers": lambda ids, y: 7919 * ids % 10007,
    "sorted by class": lambda ids, y: pd.Series(1000 * y + ids).rank(method="dense"),
    "categorical": lambda ids, y: pd.Categorical(ids),
    "dates": lambda ids, y: pd.Timestamp("2020-01-01") + pd.to_timedelta(ids, "D"),
    "missing values": lambda ids, y: np.where(ids % 10, ids, np.nan),
}


def make_dataset(frame, y, drop=(), **roles):
    columns = split_frame_columns(frame)
    return build_dataset(columns, np.asarray(y), "y", drop=drop, roles=ColumnRoles(**roles))


@pytest.mark.parametrize(
    ("cardinality", "n_columns", "n_rows", "n_repeats", "is_grouped"),
    [
        (10**6, 3, 300, 3, True),
        (10**6, 3, 100, 30, True),
        (2, 14, 500, 3, True),
        (2, 4, 1000, 1, False),
        (5, 4, 2000, 1, False),
    ],
)
def test_duplicates_are_grouped_unless_expected_by_chance(
    cardinality, n_columns, n_rows, n_repeats, is_grouped
):
    rng = np.random.default_rng(0)
    x = np.tile(rng.integers(cardinality, size=(n_rows, n_columns)) + 0.5, (n_repeats, 1))
    frame = pd.DataFrame(x)
    y = np.tile(rng.integers(2, size=n_rows), n_repeats)
    groups = make_dataset(frame, y).grouping.groups
    assert (groups is not None) == is_grouped
    if is_grouped:
        assert (groups == frame.groupby(list(range(n_columns)), sort=False).ngroup()).all()
    assert make_dataset(frame, np.arange(len(x)) % 2, group="none").grouping.groups is None


def test_duplicates_from_one_hot_columns_are_not_grouped():
    categories = np.arange(2000) % 30
    data = make_dataset(pd.DataFrame(np.eye(30)[categories]), categories % 2)
    assert data.grouping.groups is None


@pytest.mark.parametrize("id_format", ID_FORMATS)
@pytest.mark.parametrize("drop", [[], ["ref"]])
def test_group_column_is_detected_in_any_format(id_format, drop):
    frame, y, patient_ids = make_patient_visits()
    data = make_dataset(frame.assign(ref=ID_FORMATS[id_format](patient_ids, y)), y, drop)
    assert data.schema.group_column == "ref"
    # Sparse integers and dates may be an attribute of the patient, such as an income.
    is_feature = id_format in ("integers", "dates") and not drop
    assert ("ref" in [column.name for column in data.columns]) == is_feature
    assert data.schema.identifiers == ([] if is_feature else ["ref"])
    assert ("group" in data.report.dropped.get("ref", "")) != is_feature
    has_id = patient_ids % 10 > 0
    assert pd.crosstab(data.grouping.groups[has_id], patient_ids[has_id]).gt(0).sum().eq(1).all()


def test_group_column_is_detected_by_name_or_by_repeated_codes():
    rng = np.random.default_rng(0)
    ids = np.arange(600) // 5
    frame = pd.DataFrame({"x": rng.normal(size=600), "Patient No": ids})
    assert make_dataset(frame, ids < 60).grouping.description == "by Patient No"
    ids = np.r_[np.arange(540), np.arange(60)]
    frame = pd.DataFrame({"x": rng.normal(size=600), "ref": [f"K{value}x" for value in ids]})
    assert make_dataset(frame, ids % 2).grouping.description == "by ref"


@pytest.mark.parametrize("first_id", [1, 1.01, 10**18])
def test_named_group_column_tolerates_label_noise_and_fractional_or_long_ids(first_id):
    rng, ids = np.random.default_rng(0), np.arange(600) // 5
    frame = pd.DataFrame({"x": rng.normal(size=600), "patient_id": first_id + ids})
    data = make_dataset(frame, (ids % 2) ^ (rng.random(600) < 0.02))
    assert (data.grouping.groups == ids).all()


@pytest.mark.parametrize("name", ["customer_id", "MRN", "customerid", "Customer Number"])
@pytest.mark.parametrize("ids", [np.arange(300), np.arange(300) % 100, np.arange(300).clip(1)])
def test_serial_number_column_is_dropped_before_duplicate_detection(name, ids):
    x = np.tile(np.random.default_rng(0).normal(size=100), 3)
    frame = pd.DataFrame({"x": x, "z": np.sin(9 * x), name: 10_000 + ids})
    data = make_dataset(frame, x > 0)
    assert data.schema.identifiers == [name] and len(set(data.grouping.groups)) == 100
    assert not make_dataset(frame.rename(columns={name: "account"}), x > 0).report.dropped


def test_dropped_column_accepts_unsupported_values():
    columns = {"x": range(30, 0, -1), "tags": [[1], {"a": 2}] * 15, "wave": [1j, 2j] * 15}
    data = make_dataset(pd.DataFrame(columns), np.arange(30) % 2, ["tags", "wave"])
    assert list(data.report.dropped) == ["tags", "wave"] and not data.schema.identifiers


def test_predictive_feature_is_not_detected_as_group_column():
    rng = np.random.default_rng(0)
    age, noise = rng.integers(18, 90, 900), rng.normal(size=900)
    job_titles = [
        f"{prefix} {profession} {suffix}"
        for prefix in "ab"
        for profession in ("cook", "nurse")
        for suffix in "pqrstuvwxyz"
    ]
    job = np.array(job_titles)[rng.integers(len(job_titles), size=900)]
    shop = rng.integers(100, size=900)
    grade = [f"{'ABCDE'[code % 5]}{code // 5}" for code in shop % 25]
    town = ["".join(chr(97 + int(digit)) for digit in f"{code}777") for code in shop]
    for columns, y in (
        ({"age": age, "born": 2020 - age}, age > 50),
        ({"job": job}, np.char.find(job, "cook") > 0),
        ({"shop": pd.Categorical(shop)}, shop % 2),
        ({"shop_id": shop}, (shop % 2) ^ (rng.random(900) < 0.1)),
        ({"grade": grade}, shop % 25 % 2),
        ({"town": town}, shop % 2),
        ({"procedure": shop % 50}, shop % 2),
        ({"few_id": shop % 10}, shop % 2),
    ):
        data = make_dataset(pd.DataFrame(columns | {"noise": noise}), y)
        assert not data.report.dropped and data.grouping.groups is None


@pytest.mark.parametrize(("n_patients", "visits"), [(200, 2), (10_000, 2), (60, 51), (24, 600)])
@pytest.mark.parametrize("name", ["patient_id", "ref"])
def test_group_column_is_detected_at_any_group_size(name, n_patients, visits):
    frame, y, patient_ids = make_patient_visits(n_patients, visits)
    data = make_dataset(frame.assign(**{name: patient_ids}), y)
    assert list(data.report.dropped) == [name] and data.schema.group_column == name


@pytest.mark.parametrize(("n_patients", "flip_probability"), [(8, 0.0), (60, 0.2)])
def test_patient_column_is_the_group_with_few_patients_or_noisy_labels(
    n_patients, flip_probability
):
    rng, ids = np.random.default_rng(0), np.arange(1200) % n_patients
    y = (ids % 2) ^ (rng.random(1200) < flip_probability)
    frame = pd.DataFrame({"x": rng.normal(size=1200), "patient": ids})
    assert make_dataset(frame, y).schema.group_column == "patient"
    assert make_dataset(frame, rng.permutation(y)).schema.group_column is None


def test_feature_of_table_sorted_by_class_is_not_the_group():
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 1000)
    frame = pd.DataFrame({"age": rng.integers(18, 80, 2000) + 5 * y, "x": rng.normal(9 * y)})
    data = make_dataset(frame, y)
    assert not data.report.dropped and data.schema.group_column is None


def test_category_is_not_clustered_by_columns_that_only_separate_the_classes():
    rng = np.random.default_rng(0)
    codes = rng.integers(26, size=3000)
    frame = pd.DataFrame(
        {"job": [3 * chr(97 + code) for code in codes], "x": rng.normal(9 * (codes % 2))}
    )
    assert not make_dataset(frame, codes % 2).report.dropped


def test_category_with_large_groups_is_a_feature_despite_attributes_or_its_name():
    rng = np.random.default_rng(0)
    codes, noise = rng.integers(24, size=2000), rng.normal(size=2000)
    attribute, y = rng.normal(size=24)[codes], (codes > 8) & (codes < 18)
    countries = [3 * chr(97 + code) for code in codes]
    for columns in (
        {"hour": codes, "tariff": attribute},
        {"country": countries, "gdp": attribute},
        {"category_id": codes},
    ):
        data = make_dataset(pd.DataFrame({"noise": noise} | columns), y)
        assert not data.report.dropped and data.schema.group_column is None


def test_small_groups_with_constant_attributes_are_detected():
    rng, ids = np.random.default_rng(0), np.arange(130) % 26
    names, heights = [3 * chr(97 + index) for index in ids], rng.normal(size=26)[ids]
    frame = pd.DataFrame({"who": names, "height": heights, "noise": rng.normal(size=130)})
    assert make_dataset(frame, ids % 2).schema.group_column == "who"


@pytest.mark.parametrize("name", ["subj", "USUBJID", "Patient #", "pid", "device_id"])
def test_identifier_name_suffices_for_large_groups(name):
    rng, ids = np.random.default_rng(0), np.arange(3060) % 60
    frame = pd.DataFrame({"noise": rng.normal(size=3060), name: [f"S{100 + i}" for i in ids]})
    assert make_dataset(frame, rng.integers(2, size=60)[ids]).schema.group_column == name


def test_repeated_free_text_stays_a_feature_in_one_partition():
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    words = np.array([f"{first}{second}o" for first in "bcdfghjk" for second in "lmnpr"])
    messages = [" ".join(rng.choice(words[label::2], 6)) for label in y]
    frame = pd.DataFrame({"message": messages, "length": rng.normal(size=300)})
    indices = np.r_[np.arange(300), np.arange(30)]
    frame = frame.take(indices)
    frame["length"] += 0.01 * rng.normal(size=330)
    data = make_dataset(frame, y[indices])
    assert not data.report.dropped and not data.schema.identifiers
    assert (data.grouping.groups == indices).all()


def test_label_mismatches_equal_their_mean_over_row_orders():
    rng = np.random.default_rng(0)
    group_ids, y = np.array([0, 0, 0, 1, 1, 1, 1, 2]), rng.integers(3, size=8)
    expected = [
        np.mean([np.count_nonzero(np.diff(order)) for order in permutations(y[group_ids == group])])
        for group in range(3)
    ]
    np.testing.assert_allclose(count_label_mismatches(group_ids, y).observed, expected)


@pytest.mark.parametrize("seed", range(20))
def test_row_order_never_changes_the_group_column(seed):
    """The tables straddle the limits on label noise, clustering and the group count."""
    rng = np.random.default_rng(seed)
    n_groups = rng.integers(15, 80)
    ids = rng.integers(n_groups, size=n_groups * rng.integers(2, 14))
    y = rng.integers(2, size=n_groups)[ids] ^ (rng.random(len(ids)) < rng.uniform(0, 0.07))
    x = rng.normal(size=(n_groups, 2))[ids] + rng.uniform(0, 1) * rng.normal(size=(len(ids), 2))
    id_format = list(ID_FORMATS.values())[seed % len(ID_FORMATS)]
    frame = pd.DataFrame(x.round(1), columns=["a", "b"]).assign(
        age=rng.integers(18, 60, len(ids)), **{rng.choice(["ref", "ref_id"]): id_format(ids, y)}
    )
    results = set()
    for order in np.argsort(y, kind="stable"), np.argsort(ids), *rng.random((3, len(y))).argsort():
        data = make_dataset(frame.take(order), y[order])
        groups = data.grouping.groups
        partition = None if groups is None else tuple(pd.factorize(groups[order.argsort()])[0])
        results.add((data.schema.group_column, tuple(data.report.dropped.items()), partition))
    assert len(results) == 1


@pytest.mark.parametrize(("value", "has_one_label"), [(-9, False), (np.nan, False), (np.nan, True)])
def test_repeats_without_label_information_are_not_duplicates(value, has_one_label):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1000, 3)), rng.integers(2, size=1000)
    x[::5] = value
    y[::5] *= not has_one_label
    assert find_duplicate_groups(list(x.T), y) is None
    assert count_leaked_duplicates(list(x[:700].T), y[:700], list(x[700:].T), y[700:]) == 0
    # Real copies in the same table are still found.
    x[701:901:5], y[701:901:5] = x[1:201:5], y[1:201:5]
    assert len(set(find_duplicate_groups(list(x.T), y))) == 960
    assert count_leaked_duplicates(list(x[:700].T), y[:700], list(x[700:].T), y[700:]) == 40


def test_pairs_with_independent_labels_are_not_duplicates():
    rng = np.random.default_rng(0)
    columns = list(np.tile(rng.normal(size=(3, 300)), 2))
    assert find_duplicate_groups(columns, rng.integers(2, size=600)) is None


def test_teacher_folds_and_target_encoding_respect_groups():
    frame, y, patient_ids = make_patient_visits(200)
    wards = np.random.default_rng(1).integers(60, size=200)[patient_ids]
    beds = [f"b{patient_id}x" for patient_id in patient_ids]
    frame = frame.assign(bed=beds, ward=pd.Categorical(wards))
    y = np.where(patient_ids % 4, wards % 2, y)
    data = make_dataset(frame, y, group=pd.Series(patient_ids, name="groups"))
    table = encode_table(data, split_validation(data, 0.2, 0), "soft", 0)
    task, groups = table.task, patient_ids[table.source_row_indices]
    assert not set(groups[: task.n_train]) & set(groups[task.n_train :])
    folds = [fold for stage in split_teacher_folds(task, all_rows=False) for fold in stage]
    assert len(folds) == 5
    assert not any(set(groups[train]) & set(groups[holdout]) for train, holdout in folds)
    # "bed" is unique to a patient, so it has no leave-one-group-out gain and gets no lookup.
    (lookup_index,) = np.flatnonzero(table.encoder.features.table_size)
    assert table.encoder.columns[table.encoder.feature_columns[lookup_index]].name == "ward"
    assert pd.Series(task.rows.x[:, lookup_index]).groupby(groups).nunique().eq(1).all()


def test_label_noise_estimate_ignores_duplicates():
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.normal(size=(200, 4)), (3, 1)), np.tile(rng.integers(2, size=200), 3)
    data = make_dataset(pd.DataFrame(x), y)
    table = encode_table(data, split_validation(data, 0.2, 0), "soft", 0)
    assert estimate_label_noise(table.task) == 1
