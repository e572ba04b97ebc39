"""The synthetic samples of the transfer set."""

import torch

from lvcnet.distillation.augmentation import sample_feature_swaps
from tests.conftest import make_mixed_table
from tests.distillation.conftest import build_encoded_table


def test_feature_swaps_agree_on_raw_and_encoded_rows():
    frame, y = make_mixed_table()
    frame.insert(0, "constant", 1)
    frame.index = frame.index[::-1]
    _, encoder, task, row_indices = build_encoded_table(frame, y, 0.2)
    swaps = sample_feature_swaps(task, encoder, all_rows=True)
    samples = swaps.apply_to_table(frame, row_indices)
    torch.testing.assert_close(encoder(samples), swaps.apply_to_features(task.rows.x, encoder))
    assert (samples.dtypes == frame.dtypes).all()
    assert len(samples.drop_duplicates()) > 10 * len(frame)
    train_only = slice(swaps.train_only_row_count)
    assert max(swaps.bases[train_only].max(), swaps.donors[train_only].max()) < task.n_train
