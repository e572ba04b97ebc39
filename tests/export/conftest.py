"""Runners that apply an exported model to a data frame, as docs/export.md describes."""

import ctypes
import json
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from lvcnet import KNNLVC, KNNLVCClassifier
from lvcnet.estimators import wrap
from lvcnet.export import write_c, write_onnx
from lvcnet.ops.features import FeatureTransform
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.preprocessing.feature import Feature, stack_features
from tests.conftest import import_onnxruntime, make_blobs

STRICT_C_FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]


class InvalidInputError(Exception):
    """The exported model reported an input error."""


def build_inputs(rows, number_names, text_names):
    """Return the `numbers` and `text` arrays of the data frame `rows`."""

    def convert_dates(column):
        if column.dtype.kind != "M":
            return column
        elapsed = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        return elapsed / pd.Timedelta(days=1)

    numbers = rows[number_names].apply(convert_dates).to_numpy(float)
    return np.ascontiguousarray(numbers), rows[text_names].astype(object).fillna("").to_numpy(str)


class OnnxRunner:
    def __init__(self, classifier, directory):
        write_onnx(classifier.model_, directory / "model.onnx")
        options = import_onnxruntime().SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = import_onnxruntime().InferenceSession(directory / "model.onnx", options)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.number_names = json.loads(metadata.get("numbers", "[]"))
        self.text_names = json.loads(metadata.get("text", "[]"))

    def __call__(self, rows):
        numbers, text = build_inputs(rows, self.number_names, self.text_names)
        inputs = {"numbers": numbers, "text": text}
        inputs = {name: array for name, array in inputs.items() if array.shape[1]}
        try:
            labels, probabilities, accepted = self.session.run(None, inputs)
        except Exception as error:
            assert "lvcnet: " in str(error)
            raise InvalidInputError(str(error)) from None
        return labels.astype(str), probabilities, accepted


class CRunner:
    def __init__(self, classifier, directory, *extra_flags):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        write_c(classifier.model_, directory / "model.c")
        flags = [*STRICT_C_FLAGS, *extra_flags, "-shared", "-fPIC"]
        command = ["cc", *flags, "model.c", "-o", "model.so", "-lm"]
        subprocess.run(command, cwd=directory, check=True)
        self.library = ctypes.CDLL(str(directory / "model.so"))
        columns = classifier.model_.encoder.columns
        number_names = [column.name for column in columns if column.kind != "category"]
        text_names = [column.name for column in columns if column.kind == "category"]
        self.number_names = self.read_strings("model_number_names", number_names)
        self.text_names = self.read_strings("model_text_names", text_names)
        self.classes = np.array(self.read_strings("model_classes", classifier.classes_.astype(str)))

    def read_strings(self, symbol, expected):
        """Read a string array from the library. `expected` determines only the array's shape."""
        if not len(expected):
            return []
        buffer_size = 1 + max(len(text.encode()) for text in expected)
        array_type = ctypes.c_char * buffer_size * len(expected)
        return [text.value.decode() for text in array_type.in_dll(self.library, symbol)]

    def __call__(self, rows):
        struct_fields = [
            ("label", "i"),
            ("probabilities", np.float32, len(self.classes)),
            ("accepted", "i"),
            ("reason", "i"),
        ]
        results = np.zeros(len(rows), struct_fields)
        inputs = build_inputs(rows, self.number_names, self.text_names)
        for index, (numbers, text) in enumerate(zip(*inputs, strict=True)):
            strings = (ctypes.c_char_p * len(text))(*(cell.encode() or None for cell in text))
            status = self.library.model_predict(numbers.ctypes, strings, results[index:].ctypes)
            if status:
                assert results["label"][index] == -1
                raise InvalidInputError(status)
        self.reasons = results["reason"]
        return self.classes[results["label"]], results["probabilities"], results["accepted"] == 1


@pytest.fixture(params=[OnnxRunner, CRunner], ids=["onnx", "c"])
def export_model(request, tmp_path_factory):
    """Return a function that exports a classifier and returns its runner."""
    return lambda classifier: request.param(classifier, tmp_path_factory.mktemp("export"))


def replace_ood_detector(model, ood_detector):
    return replace(model, uncertainty=replace(model.uncertainty, ood_detector=ood_detector))


@cache
def fit_base_model():
    return KNNLVCClassifier(steps=20, teacher="none").fit(*make_blobs()).model_


def build_classifier(column, features=None):
    """Return a classifier of `column`, from (cell index, feature) pairs.

    By default its probabilities differ for every category code and for every sum of word scores.
    """
    if features is None:
        table = np.random.default_rng(0).normal(size=len(column.categories) + 1).astype(np.float32)
        features = [(1, Feature(FeatureTransform.SOFT_CLIP, 0))] * bool(column.words) + [
            (0, Feature(FeatureTransform.MISSING, 0)),
            (0, Feature(FeatureTransform.LOOKUP, -1, table=table)),
        ]
    encoder = Encoder(["x"], [column], stack_features(features))
    network = KNNLVC(len(features), 3, 1, k=1, scale=1)
    model = replace_ood_detector(fit_base_model(), None)
    schema = replace(model.schema, has_column_names=True)
    return wrap(replace(model, encoder=encoder, network=network, schema=schema))


def assert_matches_python(runner, classifier, rows):
    """Assert that `runner` agrees with `classifier` on `rows`, and return the `Predictions`."""
    labels, probabilities, accepted = runner(rows)
    expected = classifier.model_.without_schema_check().predict_with_rejection(rows)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=5e-5)
    assert labels.tolist() == classifier.classes_[expected.class_indices].astype(str).tolist()
    assert accepted.tolist() == expected.accepted.tolist()
    if isinstance(runner, CRunner):
        assert runner.reasons.tolist() == expected.reasons.tolist()
    return expected
