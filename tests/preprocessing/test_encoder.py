"""Fitting and applying the encoder."""

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.encoding import encode_table
from lvcnet.ops.features import featurize_cells
from tests.conftest import make_mixed_table


def fit_on_first_rows(frame, y, n_train, scaling):
    data = build_dataset(split_frame_columns(frame), y, "y")
    split = np.arange(n_train), np.arange(n_train, len(data))
    return encode_table(data, split, scaling, seed=0).encoder


@pytest.mark.parametrize("scaling", ["range", "linear", "soft"])
@pytest.mark.parametrize(("order", "dtype"), [("C", np.float32), ("F", np.float64)])
def test_feature_kernel_matches_torch_reference(scaling, order, dtype):
    frame, y = make_mixed_table(2500)
    frame["tail"] = np.exp(4 * frame["noise"])
    encoder = fit_on_first_rows(frame, y, 2000, scaling)
    cells = encoder.parse_table(frame).astype(dtype, order)
    cells[0], cells[1] = np.nan, 1e30
    actual, has_infinite_cell = featurize_cells(cells, encoder.features)
    expected = encoder.features(torch.from_numpy(cells).double())
    torch.testing.assert_close(actual[2:], expected[2:])
    assert torch.equal(actual[0], expected[0])
    clipped_count = sum(encoder.features.counts[:2])
    assert torch.equal(actual[:, :clipped_count], expected[:, :clipped_count])
    assert actual.isfinite().all() and not has_infinite_cell


def test_encoder_is_fitted_on_training_rows_only():
    words = ["a", "b", "a", "b", "secret", "secret"]
    frame = pd.DataFrame({"x": [2.0, 4, 6, 5, 100, 101], "word": words})
    encoder = fit_on_first_rows(frame, np.arange(6) % 2, 4, "range")
    assert encoder(frame)[:, 0].tolist() == [-1, 0, 1, 0.5, 48, 48.5]
    assert encoder.columns[1].categories == ["a", "b"]


def test_masked_feature_map_is_cached_by_mask():
    frame = pd.DataFrame({"a": [1.0, 2, 4, 8], "b": [3.0, 1, 2, 7]})
    encoder, mask = fit_on_first_rows(frame, np.arange(4) % 2, 3, "range"), np.array([True, False])
    assert encoder.get_masked_feature_map(mask) is encoder.get_masked_feature_map(mask.copy())
    for column_mask in mask, ~mask:
        scales = encoder.get_masked_feature_map(column_mask).arrays.output_scale
        assert (scales == 0).tolist() == column_mask.tolist()
