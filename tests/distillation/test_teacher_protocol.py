"""The contract that every `Teacher` implementation satisfies."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from lvcnet import KNNLVCClassifier
from lvcnet.distillation import SoftTargets, Teacher
from lvcnet.distillation.custom_teacher import CustomTeacher
from lvcnet.distillation.ensemble import TeacherEnsemble
from lvcnet.training.lightning.trainers import isolate_torch_state
from lvcnet.training.teachers import select_members
from tests.conftest import make_blobs
from tests.distillation.conftest import build_encoded_table, build_transfer_samples


@pytest.mark.parametrize("all_rows", [False, True])
@pytest.mark.parametrize(
    "create_teacher",
    [
        pytest.param(lambda: TeacherEnsemble(select_members, lambda _: None), id="ensemble"),
        pytest.param(lambda: CustomTeacher(LogisticRegression()), id="custom"),
    ],
)
def test_teacher_satisfies_protocol(create_teacher, all_rows):
    teacher = create_teacher()
    assert isinstance(teacher, Teacher)
    assert isinstance(teacher.is_calibrated, bool)
    assert 0 <= teacher.hard_label_weight <= 1

    table = build_encoded_table(*make_blobs(120), 0.2, has_original_table=True)
    with isolate_torch_state(4):
        samples = build_transfer_samples(table, all_rows=all_rows)
        assert teacher.fit(table, all_rows=all_rows) is teacher
        targets = teacher.predict_proba(samples)

    assert isinstance(targets, SoftTargets)
    assert targets.train_only.shape == (samples.swaps.train_only_row_count, 3)
    assert targets.all_data.shape == (len(samples.x), 3)
    if all_rows:
        assert len(targets.train_only) < len(targets.all_data)
    else:
        assert torch.equal(targets.train_only, targets.all_data)
    labels = table.task.training.y
    for probabilities in targets:
        assert (probabilities >= 0).all()
        torch.testing.assert_close(probabilities.sum(1), torch.ones(len(probabilities)))
        # The samples start with the real training rows.
        assert (probabilities[: len(labels)].argmax(1) == labels).float().mean() > 0.95


class ConstantTeacher:
    """Implements `Teacher` directly, and always predicts the last of two classes."""

    is_calibrated, hard_label_weight = False, 0.0

    def fit(self, table, *, all_rows):
        self.probabilities = torch.tensor([0.1, 0.9])
        return self

    def predict_proba(self, samples):
        targets = self.probabilities.repeat(len(samples.x), 1)
        return SoftTargets(targets[: samples.swaps.train_only_row_count], targets)


class ConstantClassifier:
    """The same predictions through scikit-learn's `fit` and `predict_proba`, without `predict`."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.tile([0.1, 0.9], (len(X), 1))


@pytest.mark.parametrize("teacher_class", [ConstantTeacher, ConstantClassifier])
def test_estimator_distills_any_object_with_fit_and_predict_proba(teacher_class):
    (x, y), teacher = make_blobs(n_classes=2), teacher_class()
    student = KNNLVCClassifier(teacher=teacher, steps=200, random_state=0).fit(x, y)
    assert (student.predict(x) == 1).all()
    assert student.model_.training.settings["teacher"] == teacher_class.__name__
    assert not vars(teacher)  # a copy was fitted
