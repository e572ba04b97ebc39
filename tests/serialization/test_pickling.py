"""A pickled estimator holds the model file's bytes."""

import io
import pickle
from enum import Enum

import numpy as np
import pytest

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs, make_mixed_table

FAST = {"teacher": "none", "steps": 20, "random_state": 0}


class Grade(Enum):
    LOW, HIGH = range(2)


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.package_classes = set()

    def find_class(self, module, name):
        if module.partition(".")[0] in ("lvcnet", "plc"):
            self.package_classes.add(name)
        return super().find_class(module, name)


@pytest.mark.parametrize("estimator", [SLPLVCClassifier, PiecewiseLinearClassifier])
def test_pickle_holds_the_model_file_and_no_internal_class(estimator, tmp_path):
    rows, y = make_mixed_table()
    model = estimator(**FAST).fit(rows, y)
    model.save(tmp_path / "model")
    unpickler = RecordingUnpickler(content := pickle.dumps(model))
    restored = unpickler.load()
    assert (tmp_path / "model").read_bytes() in content
    assert unpickler.package_classes == {estimator.__name__}
    np.testing.assert_array_equal(restored.predict_proba(rows), model.predict_proba(rows))
    assert restored.history_.equals(model.history_)
    assert not restored.model_.transient.plot_data  # a prototype can be a training row


def test_partial_fit_continues_identically_after_pickling():
    x, y = make_blobs(900, spread=2)
    model = KNNLVCClassifier(**FAST).fit(x[:300], y[:300]).partial_fit(x[300:600], y[300:600])
    restored = pickle.loads(pickle.dumps(model))
    expected = model.partial_fit(x[600:], y[600:]).predict_proba(x)
    np.testing.assert_array_equal(restored.partial_fit(x[600:], y[600:]).predict_proba(x), expected)


def test_pickle_keeps_labels_that_the_model_file_cannot_store(tmp_path):
    x, y = make_blobs(n_classes=2)
    labels = np.array(list(Grade))[y]
    model = KNNLVCClassifier(**FAST).fit(x, labels)
    with pytest.raises(InputError):
        model.save(tmp_path / "model")
    assert (pickle.loads(pickle.dumps(model)).predict(x) == labels).all()
