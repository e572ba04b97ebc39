"""The exports of an SLP-LVC with bins, where narrow bins amplify any rounding of the features."""

import platform

import numpy as np
import pytest
from llvmlite import binding

from tests.export.conftest import CRunner, assert_matches_python
from tests.export.test_models import fit_mixed_classifier, make_rows_with_outliers
from tests.ramps import add_network_with_bins


def build_classifier_with_bins(**options):
    """Only the clipping transforms are identical in all exports, so only they get bins."""
    classifier, rows = fit_mixed_classifier("slp_lvc"), make_rows_with_outliers()
    features = classifier.model_.encoder.features
    indices = np.arange(len(features.source))
    bin_counts = np.where(indices < sum(features.counts[:2]), indices * 7 % 10, 0).tolist()
    return add_network_with_bins(classifier, rows, bins_per_feature=bin_counts, **options), rows


@pytest.mark.parametrize(
    "options", [{}, {"mode": "combined", "activation": "linear", "k": 3}], ids=["kernel", "torch"]
)
def test_export_matches_python_inside_narrow_bins(export_model, options):
    classifier, rows = build_classifier_with_bins(**options)
    assert_matches_python(export_model(classifier), classifier, rows)


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64")
    or not binding.get_host_cpu_features().get("fma"),
    reason="needs x87 and FMA instructions",
)
@pytest.mark.parametrize(
    "flags", ["-mfma -ffp-contract=fast", "-mfpmath=387 -fexcess-precision=fast"]
)
def test_c_export_matches_python_with_excess_precision(tmp_path, flags):
    classifier, rows = build_classifier_with_bins()
    assert_matches_python(CRunner(classifier, tmp_path, "-O2", *flags.split()), classifier, rows)
