"""Test and validation rows whose group also occurs in the training rows."""

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError, InputWarning, KNNLVCClassifier
from lvcnet.datasets.sources import load_file
from tests.conftest import make_patient_visits

# The spelling of a patient in the training file and in the evaluation file, and the column's name.
SPELLINGS = {
    "integers": (int, int, "patient_id"),
    "zero padding": ("{:05}".format, float, "patient_id"),
    "separators": (lambda index: 1000 + index, lambda index: f"{1000 + index:,}", "patient_id"),
    "letter case": ("P{}x".format, " p{}X".format, "ref"),
    "long integers": (lambda index: 10**18 + index, lambda index: 10**18 + index, "patient_id"),
    "serial numbers": (int, int, "ref"),
    "feature": (lambda index: index**2, lambda index: f"{index**2}.0", "ref"),
}


def write_visits(path, patients, format_id=int, name="patient_id"):
    frame, y, patient_ids = make_patient_visits(160, 4)
    frame = frame.assign(**{name: [format_id(int(index)) for index in patient_ids], "y": y})
    frame[np.isin(patient_ids, patients)].to_csv(path, index=False)
    return str(path)


@pytest.mark.parametrize("split_name", ["test", "validation"])
@pytest.mark.parametrize("is_specified", [True, False])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_evaluation_file_excludes_training_groups(tmp_path, spelling, is_specified, split_name):
    format_training_id, format_evaluation_id, name = SPELLINGS[spelling]
    path = write_visits(tmp_path / "train.csv", range(100), format_training_id, name)
    other_path = write_visits(tmp_path / "other.csv", range(80, 160), format_evaluation_id, name)
    group = name if is_specified else None
    source = load_file(path, group=group, **{f"{split_name}_path": other_path})
    frame, _, patient_ids = make_patient_visits(160, 4)
    np.testing.assert_allclose(getattr(source, split_name).cells[0], frame["a"][patient_ids >= 100])
    assert any("excluded 80 of 320 rows" in line for line in source.data.format_summary())


def test_evaluation_file_with_only_training_groups_is_refused(tmp_path):
    path = write_visits(tmp_path / "train.csv", range(100))
    test_path = write_visits(tmp_path / "test.csv", range(50))
    with pytest.raises(InputError, match=r"test file .* every row belongs to a group"):
        load_file(path, test_path)
    assert len(load_file(path, test_path, group="none").test) == 200


@pytest.mark.parametrize("is_same_patient", [True, False])
def test_identifier_that_is_unique_in_training_is_compared_if_labels_agree(
    tmp_path, is_same_patient
):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"patient_id": np.arange(300), "x": 0.0, "y": rng.integers(2, size=300)})
    test = frame[100:] if is_same_patient else frame[100:].assign(y=rng.integers(2, size=200))
    for name, rows in ("train", frame[:200]), ("test", test):
        rows.assign(x=rng.normal(size=200)).to_csv(tmp_path / f"{name}.csv", index=False)
    source = load_file(str(tmp_path / "train.csv"), str(tmp_path / "test.csv"))
    assert len(source.test) == (100 if is_same_patient else 200)


def test_evaluation_file_without_group_column_is_reported(tmp_path):
    path = write_visits(tmp_path / "train.csv", range(100))
    pd.read_csv(path).drop(columns="patient_id").to_csv(tmp_path / "test.csv", index=False)
    (note,) = load_file(path, str(tmp_path / "test.csv")).data.report.notes
    assert "in the test file, the groups are unknown" in note


@pytest.mark.parametrize("by_name", [True, False])
def test_validation_set_excludes_training_groups(by_name):
    frame, y, ids = make_patient_visits(160, 4)
    is_train, is_validation = ids < 100, ids >= 80
    groups = {"groups": ids[is_train], "groups_val": ids[is_validation]}
    if by_name:
        frame, groups = frame.assign(ward=ids), {"groups": "ward"}
    model = KNNLVCClassifier(teacher="none", steps=20, random_state=0)
    validation = {"X_val": frame[is_validation], "y_val": y[is_validation]}
    with pytest.warns(InputWarning, match="excluded 80 of 320 rows"):
        model.fit(frame[is_train], y[is_train], **validation, **groups)
    assert model.model_.training.validation_row_count == 240
