"""The C export agrees with `predict` where the compiler evaluates in x87 extended precision."""

import platform

import numpy as np
import pandas as pd
import pytest

from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.preprocessing.feature import Feature
from tests.export.conftest import CRunner, assert_matches_python, build_classifier


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs x87"
)
@pytest.mark.parametrize("mode", ["standard", "fast"])
def test_missing_codes_and_indicators_match_under_x87(tmp_path, mode):
    column = NumberColumn.infer_schema("x", ["-99.9", "1e-7"])
    features = [
        (0, Feature(FeatureTransform.INDICATOR, 0.1)),
        (0, Feature(FeatureTransform.MISSING, 0)),
    ]
    classifier = build_classifier(column, features)
    runner = CRunner(classifier, tmp_path, "-O2", "-mfpmath=387", f"-fexcess-precision={mode}")
    rows = pd.DataFrame({"x": [np.nan, -99.9, 1e-7, 0.1, float(np.float32(0.1)), -99.8]})
    probabilities = assert_matches_python(runner, classifier, rows).probabilities
    assert np.unique(probabilities, axis=0, return_counts=True)[1].max() == 3
