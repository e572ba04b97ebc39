"""Builders of the tables and transfer samples that teachers take."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lvcnet import KNNLVCClassifier, SLPLVCClassifier
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.encoding import encode_table, split_validation
from lvcnet.distillation import TransferSamples
from lvcnet.distillation.augmentation import sample_feature_swaps
from plc import PiecewiseLinearClassifier

STUDENT_CLASSES = [SLPLVCClassifier, KNNLVCClassifier, PiecewiseLinearClassifier]


def build_labeled_dataset(rows, y):
    return build_dataset(split_frame_columns(pd.DataFrame(rows)), y, "y")


def build_encoded_table(rows, y, validation_fraction, *, has_original_table=False):
    """Encode `rows`. With `has_original_table`, a custom teacher also gets them unencoded."""
    data = build_labeled_dataset(rows, y)
    if has_original_table:
        data = replace(data, original_table=rows)
    return encode_table(data, split_validation(data, validation_fraction, 0), "compact", 0)


def build_transfer_samples(table, *, all_rows):
    swaps = sample_feature_swaps(table.task, table.encoder, all_rows=all_rows)
    x = swaps.apply_to_features(table.task.rows.x, table.encoder)
    return TransferSamples(x, swaps, table.source_row_indices)


def make_noisy_data(n_rows, seed):
    """Return rows, binary labels, and each row's true probability of class 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 12))
    probabilities = 1 / (1 + np.exp(1 - x[:, 0] - 1.5 * (x[:, 1] > 0.5) * (x[:, 2] > 0)))
    return x, (rng.random(n_rows) < probabilities).astype(int), probabilities
