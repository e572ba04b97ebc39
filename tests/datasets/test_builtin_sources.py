"""The bundled and generated datasets."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from lvcnet.datasets import sources


@pytest.mark.parametrize(
    ("load_source", "n_train", "n_test", "n_columns"),
    [
        (sources.load_ripley, 250, 1000, 2),
        (sources.load_sonar, 104, 104, 60),
        (sources.load_pima, 461, 307, 8),
        (sources.make_kwok_like, 500, 10200, 2),
        (sources.make_rings, 500, 2000, 2),
        (sources.load_digits, 1258, 539, 64),
    ],
)
def test_builtin_source_has_expected_shape(load_source, n_train, n_test, n_columns):
    data, test = load_source().split_train_test(0)
    assert (len(data), len(test.y), len(data.schema.inputs)) == (n_train, n_test, n_columns)


def test_rings_has_expected_bayes_accuracy():
    test = sources.make_rings().test
    predictions = np.hypot(*test.to_frame().T.to_numpy()) > 12
    assert (predictions == test.y).mean() == pytest.approx(norm.cdf(2), abs=0.01)


def test_kwok_like_has_expected_bayes_accuracy():
    test = sources.make_kwok_like().test
    means = [(-0.3, 0.7), (0.4, 0.7), (1, 1), (-0.7, 0.3), (0.3, 0.3)]
    densities = [multivariate_normal(mean, 0.0387).pdf(test.to_frame()) for mean in means]
    predictions = sum(densities[2:]) > sum(densities[:2])
    assert (predictions == test.y).mean() == pytest.approx(0.887, abs=0.01)
