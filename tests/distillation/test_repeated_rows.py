"""Tables whose rows repeat: naturally, or because they were copied."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss

from lvcnet import SLPLVCClassifier
from lvcnet.distillation.repeated_rows import RepeatedRows
from tests.distillation.conftest import build_encoded_table, make_noisy_data


def test_student_learns_the_labels_of_naturally_repeating_rows():
    rng = np.random.default_rng(0)
    profiles, probabilities = rng.normal(size=(120, 6)).round(1), expit(4 * rng.normal(size=120))
    rows = rng.integers(120, size=4000)
    x, y = profiles[rows], rng.random(4000) < probabilities[rows]
    model = SLPLVCClassifier(random_state=0).fit(x[:900], y[:900])
    optimal_loss = log_loss(y[900:], probabilities[rows[900:]])
    assert log_loss(y[900:], model.predict_proba(x[900:])) < 1.4 * optimal_loss


def test_copied_rows_do_not_make_the_model_overconfident_on_new_rows():
    (x, y, _), (x_test, y_test, _) = make_noisy_data(400, 0), make_noisy_data(4000, 1)
    model = SLPLVCClassifier(random_state=0).fit(np.tile(x, (3, 1)), np.tile(y, 3))
    probabilities = model.predict_proba(x_test)
    assert log_loss(y_test, probabilities) < log_loss(y_test, np.full(4000, y.mean()))
    assert probabilities.max(1).mean() < model.score(x_test, y_test) + 0.06


@pytest.mark.parametrize(("copy_count", "expected_rate"), [(0, 0), (100, 0.4), (400, 1)])
def test_label_weight_follows_the_repeat_rate(copy_count, expected_rate):
    x, y, _ = make_noisy_data(400, 0)
    rows = np.arange(400 + copy_count) % 400
    task = build_encoded_table(x[rows], y[rows], 0).task
    repeats = RepeatedRows.from_task(task, torch.full((len(rows), 2), 0.5))
    assert repeats.real_fraction == min(expected_rate, 0.3)
    np.testing.assert_allclose(repeats.label_weights, expected_rate, atol=0.02)
