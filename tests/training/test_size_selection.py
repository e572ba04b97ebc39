"""A distilled SLP-LVC grows only where that brings it closer to its teacher."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lvcnet.datasets.tensors import TransferSet
from lvcnet.datasets.training_data import SizeFactors
from lvcnet.training.lightning.trainers import isolate_torch_state
from lvcnet.training.size_selection import select_size_factors
from lvcnet.training.tuned import TunedSLPLVC
from tests.distillation.conftest import build_encoded_table


def build_distillation_task(compute_logits, n_columns):
    x = np.random.default_rng(0).normal(size=(600, n_columns))
    task = build_encoded_table(x, np.arange(600) % 2, 0.1).task
    torch.manual_seed(0)
    samples = torch.randn(20_000, n_columns)
    probabilities = compute_logits(samples).sigmoid()
    targets = torch.stack([1 - probabilities, probabilities], 1)
    transfer_set = TransferSet(samples, torch.ones(len(samples)), targets, targets, True)
    return replace(task, transfer_set=transfer_set)


def compute_wide_logits(x):
    return (0.4 * x @ torch.randn(x.shape[1], 100)).sin() @ torch.randn(100)


def select_factors(task, **settings):
    with isolate_torch_state(task.n_features):
        recipe = TunedSLPLVC(steps=2000, **settings)
        return select_size_factors(recipe, task, torch.device("cpu"), lambda _: None)


@pytest.mark.parametrize(
    ("compute_logits", "n_columns", "name"),
    [(compute_wide_logits, 12, "perceptrons"), (lambda x: 3 * (9 * x).sin().sum(1), 3, "bins")],
)
def test_factor_grows_for_a_teacher_that_needs_it(compute_logits, n_columns, name):
    assert getattr(select_factors(build_distillation_task(compute_logits, n_columns)), name) > 1


def test_size_is_unchanged_for_a_linear_teacher():
    assert select_factors(build_distillation_task(lambda x: x[:, 0], 12)) == SizeFactors()


def test_explicit_settings_are_not_selected():
    task = build_distillation_task(compute_wide_logits, 12)
    assert select_factors(task, perceptrons=8, bins=0, centroids_per_class=2) == SizeFactors()


def test_factors_multiply_the_automatic_sizes():
    task = build_distillation_task(compute_wide_logits, 3)
    default, grown = (
        TunedSLPLVC().create_network(replace(task, size_factors=factors))
        for factors in (SizeFactors(), SizeFactors(4, 2, 2))
    )
    assert (default.perceptrons, grown.perceptrons) == (32, 128)
    assert len(grown.labels) == 2 * len(default.labels)
    assert len(grown.encoding.sources) > 1.5 * len(default.encoding.sources)
