"""A user's classifier as the teacher: its input formats, sample weights and errors."""

from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from lvcnet import InputError, InputWarning, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.distillation.custom_teacher import CustomTeacher
from tests.conftest import make_blobs, make_mixed_table
from tests.distillation.conftest import STUDENT_CLASSES, build_encoded_table, build_transfer_samples


class ColumnRuleClassifier(ClassifierMixin, BaseEstimator):
    """Predicts from one column, which it selects by name, and ignores the labels."""

    fit_row_counts: ClassVar[list[int]] = []  # shared by all copies

    def fit(self, X, y):
        self.classes_ = np.array(["mid", "low"])
        self.fit_row_counts.append(len(X))
        return self

    def predict_proba(self, X):
        return np.where((X["color"] == "green").to_numpy()[:, None], [0.1, 0.9], [0.8, 0.2])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


class TrainingRowsOnlyClassifier(LogisticRegression):
    """Raises for any row that it was not fitted on."""

    def fit(self, X, y):
        self.training_rows_ = set(map(tuple, X))
        return super().fit(X, y)

    def predict_proba(self, X):
        if not self.training_rows_.issuperset(map(tuple, X)):
            raise LookupError("X has an unknown row")
        return super().predict_proba(X)


@pytest.mark.parametrize("estimator_class", STUDENT_CLASSES)
def test_teacher_receives_original_table(estimator_class, tmp_path):
    (frame, y), teacher = make_mixed_table(), ColumnRuleClassifier()
    ColumnRuleClassifier.fit_row_counts.clear()
    model = estimator_class(teacher=teacher, steps=200, random_state=0).fit(frame, y)
    assert ColumnRuleClassifier.fit_row_counts == [204, 240]
    assert not hasattr(teacher, "classes_")
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.predict(frame) == ColumnRuleClassifier().fit(frame, y).predict(frame)).all()
    assert loaded.model_.training.settings["teacher"] == "ColumnRuleClassifier"
    assert loaded.teacher is None


@pytest.mark.parametrize("teacher", [LogisticRegression(), RidgeClassifier()], ids=str)
def test_teacher_that_cannot_fit_text_falls_back_to_encoded_features(teacher):
    frame, y = make_mixed_table()
    assert SLPLVCClassifier(teacher=teacher, steps=100).fit(frame, y).score(frame, y) > 0.85


def test_teacher_that_cannot_predict_original_table_falls_back_to_encoded_features():
    frame, y = make_mixed_table()
    table = build_encoded_table(frame, y, 0.2, has_original_table=True)
    classifier = LogisticRegression().fit(table.task.rows.x.numpy(), y[table.order])
    # The `fit` of a FrozenEstimator accepts any input, so only a prediction detects the mismatch.
    with pytest.warns(InputWarning, match="already fitted"):  # any other warning is an error
        teacher = CustomTeacher(FrozenEstimator(classifier)).fit(table, all_rows=True)
    samples = build_transfer_samples(table, all_rows=True)
    expected = classifier.predict_proba(samples.x.numpy())
    np.testing.assert_allclose(teacher.predict_proba(samples).all_data, expected, atol=1e-6)


def test_teacher_that_fails_only_on_synthetic_samples_raises_input_error():
    x, y = make_blobs()
    table = build_encoded_table(x, y, 0.2, has_original_table=True)
    teacher = CustomTeacher(TrainingRowsOnlyClassifier()).fit(table, all_rows=True)
    pattern = "the teacher, TrainingRowsOnlyClassifier, failed: X has an unknown row"
    with pytest.raises(InputError, match=pattern) as error:
        teacher.predict_proba(build_transfer_samples(table, all_rows=True))
    assert isinstance(error.value.__cause__, LookupError)
    with pytest.raises(InputError, match=pattern):
        SLPLVCClassifier(teacher=TrainingRowsOnlyClassifier(), steps=20).fit(x, y)


@pytest.mark.parametrize("teacher", [DummyClassifier(), make_pipeline(DummyClassifier())], ids=str)
def test_teacher_respects_class_weights(teacher):
    x, y = make_blobs(n_classes=2, spread=50)
    model = KNNLVCClassifier(teacher=teacher, class_weight={0: 1, 1: 9}, steps=400, random_state=0)
    assert model.fit(x, y).predict_proba(x)[:, 1].mean() == pytest.approx(0.9, abs=0.08)


def test_teacher_may_reject_cloning_and_string_labels():
    class RestrictedClassifier(LogisticRegression):
        """Cannot be cloned, like CatBoost, and requires numeric labels, like XGBoost."""

        def __sklearn_clone__(self):
            raise RuntimeError("cannot clone")

        def fit(self, X, y):
            return super().fit(X, y + 0)  # raises for strings

    x, y = make_blobs()
    labels = np.array(["c", "a", "b"])[y]
    model = KNNLVCClassifier(teacher=RestrictedClassifier(), steps=40)
    assert model.fit(x, labels).score(x, labels) > 0.95


def test_unknown_teacher_name_raises_input_error():
    with pytest.raises(InputError, match="committee or none or a scikit-learn classifier"):
        SLPLVCClassifier(teacher="catboost").fit(*make_blobs())


def test_teacher_that_fails_to_fit_raises_input_error():
    with pytest.raises(InputError, match="the teacher, LogisticRegression, failed: .*'alpha'"):
        SLPLVCClassifier(teacher=LogisticRegression(alpha=-1)).fit(*make_blobs())


@pytest.mark.parametrize("error_type", [ValueError, TypeError, KeyError, RuntimeError, MemoryError])
def test_teacher_error_is_raised_without_retry(error_type):
    fitted_inputs = []

    class FailingClassifier(LogisticRegression):
        """Fails on the user's table, and would succeed on encoded features."""

        def fit(self, X, y):
            fitted_inputs.append(X)
            if hasattr(X, "columns"):
                raise error_type("invalid setting")
            return super().fit(X, y)

    table = build_encoded_table(*make_mixed_table(), 0.2, has_original_table=True)
    with pytest.raises(InputError, match=f"invalid setting.*{error_type.__name__}") as error:
        CustomTeacher(FailingClassifier()).fit(table, all_rows=True)
    assert isinstance(error.value.__cause__, error_type)
    assert len(fitted_inputs) == 1


def test_teacher_error_on_encoded_features_is_shown():
    table = build_encoded_table(*make_mixed_table(), 0.2, has_original_table=True)
    with pytest.raises(InputError, match="could not convert.*encoded features.*Negative values"):
        CustomTeacher(MultinomialNB()).fit(table, all_rows=True)


@pytest.mark.parametrize(
    "class_path",
    [
        "sklearn.naive_bayes.GaussianNB",
        "xgboost.XGBClassifier",
        "lightgbm.LGBMClassifier",
        "catboost.CatBoostClassifier",
    ],
)
def test_library_format_errors_are_recognized(class_path):
    module_name, class_name = class_path.rsplit(".", 1)
    settings = {
        "XGBClassifier": {"n_estimators": 1, "n_jobs": 1},
        "LGBMClassifier": {"n_estimators": 1, "n_jobs": 1, "verbose": -1},
        "CatBoostClassifier": {"n_estimators": 1, "verbose": 0, "allow_writing_files": False},
    }.get(class_name, {})
    classifier = getattr(pytest.importorskip(module_name), class_name)(**settings)
    frame, y = make_mixed_table(60)
    categorical = frame[["size", "color"]].astype({"color": "category"})
    for rows in frame, categorical, frame[["size", "since"]], frame[["size", "noise"]]:
        table = build_encoded_table(rows, y, 0.2, has_original_table=True)
        teacher = CustomTeacher(classifier).fit(table, all_rows=False)
        assert rows is not frame or teacher.source_table is None


def test_frozen_teacher_warns_of_biased_validation_score():
    x, y = make_blobs()
    teacher = FrozenEstimator(LogisticRegression().fit(x, y))
    with pytest.warns(InputWarning, match="already fitted"):
        SLPLVCClassifier(teacher=teacher, steps=20).fit(x, y)
