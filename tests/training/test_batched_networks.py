"""The teacher's batched networks against separately evaluated ones."""

from dataclasses import replace

import pytest
import torch

from lvcnet.distillation.folds import split_teacher_folds
from lvcnet.training.batched_networks import BatchedLearner, NetworkOptions, fit_networks
from lvcnet.training.learner import Epoch
from lvcnet.training.lightning.trainers import isolate_torch_state
from tests.conftest import make_blobs
from tests.distillation.conftest import build_encoded_table

CPU = torch.device("cpu")
OPTIONS = NetworkOptions(0.25, 0.2), NetworkOptions(0.5, 0.3, 2, log_ramp_scale=-1.0)


@pytest.fixture
def task():
    with isolate_torch_state(4):
        yield build_encoded_table(*make_blobs(300, spread=1), 0.2).task


def list_members(task):
    (train_only, *_), (all_data, *_) = split_teacher_folds(task, all_rows=True)
    return [(options, fold) for options in OPTIONS for fold in (train_only, all_data)]


def test_batched_autograd_equals_member_kernels(task):
    learner = BatchedLearner(task, list_members(task), CPU)
    learner.begin_epoch(Epoch(0, 1))
    batch = [tensor[0] for tensor in learner.epoch_batches]
    assert len(learner.fused_steps) == 4 and learner.get_ramps() is not None
    expected = [gradient.clone() for gradient in learner.compute_gradients(*batch)]
    learner.fused_steps = []
    torch.testing.assert_close(learner.compute_gradients(*batch), expected, rtol=1e-3, atol=1e-4)


def test_members_follow_their_folds_and_options(task):
    members = list_members(task)
    learner = BatchedLearner(task, members, CPU)
    learner.begin_epoch(Epoch(0, 1))
    indices, masks = learner.epoch_batches
    for index, (_, fold) in enumerate(members):
        assert torch.equal(indices[:, index, 0].unique(), fold.train_indices.unique())
    used_counts = masks.any(0).sum(1).tolist()
    assert used_counts == [len(learner.labels)] * 2 + [2 * task.n_classes] * 2
    noise_levels = [learner.noise_bank[indices[:, index, 1]].std() for index in (0, 2)]
    assert noise_levels[1] / noise_levels[0] == pytest.approx(2, rel=0.1)
    assert [float(view.log_feature_scales[-1]) for view in learner.views] == [0, 0, -1, -1]


def test_holdout_rows_do_not_affect_the_initial_centroids(task):
    members = list_members(task)[:1]
    changed_x = task.rows.x.clone()
    changed_x[members[0][1].holdout_indices] += 5
    changed = replace(task, rows=task.rows._replace(x=changed_x))
    centroids = [BatchedLearner(data, members, CPU).views[0].centroids for data in (task, changed)]
    assert torch.equal(*centroids)


def test_every_member_is_accurate_on_its_holdout_rows(task):
    members = list_members(task)
    for compute_logits, (_, fold) in zip(fit_networks(task, members, CPU), members, strict=True):
        x, y, _ = task.rows.take_rows(fold.holdout_indices)
        assert (compute_logits(x).argmax(1) == y).float().mean() > 0.8
