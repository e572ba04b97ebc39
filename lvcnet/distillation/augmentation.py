"""Data augmentation for distillation: synthetic samples made by swapping features between rows."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lvcnet import ops
from lvcnet.datasets.training_data import TrainingData
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.random_streams import RandomStream

_SAMPLES_PER_ROW, _MIN_SAMPLES, _MAX_SAMPLES = 2, 15_000, 30_000
# More variants of each row would add little information on a small table.
_MAX_SAMPLES_PER_ROW = 50
_MAX_CELLS = 30_000_000
_NEIGHBORS, _MAX_SEARCH_OPERATIONS = 8, 6e9
_NEIGHBOR_DONOR_FRACTION = 0.5
# The probability that a column is taken from the donor, for a neighbor and for a random donor.
_NEIGHBOR_SWAP_RATE, _RANDOM_SWAP_RATE = 0.5, 0.2
_BLOCK_ROWS = 4096


class FeatureSwaps(NamedTuple):
    """Samples that combine a base row with columns of a donor row. A real row is its own donor.

    The first `train_only_row_count` samples use no validation row.
    """

    bases: Tensor  # indices into `TrainingData.rows`, as are `donors`
    donors: Tensor
    swap_mask: Tensor  # (rows, `input_indices`) True where the donor's value is used
    input_indices: list[int]  # of the encoded columns. Any other column has the base row's value.
    train_only_row_count: int

    @classmethod
    def from_real_rows(cls, n_rows: int, encoder: Encoder) -> Self:
        """Return the samples that are `n_rows` training rows themselves."""
        rows, swap_mask = (
            torch.arange(n_rows),
            torch.zeros(n_rows, len(encoder.columns), dtype=torch.bool),
        )
        return cls(rows, rows, swap_mask, encoder.input_indices, n_rows)

    def apply_to_features(self, x: Tensor, encoder: Encoder) -> Tensor:
        """Build the samples from `x`, the rows that `encoder` has encoded."""
        feature_inputs = torch.tensor(encoder.input_indices)[encoder.feature_columns]
        samples = x[self.bases]
        for rows in torch.arange(len(samples)).split(_BLOCK_ROWS):
            is_swapped = self._expand_mask(rows, len(encoder.inputs))[:, feature_inputs]
            samples[rows] = x[self.donors[rows]].where(is_swapped, samples[rows])
        return samples

    def apply_to_table(
        self, table: pd.DataFrame | np.ndarray, row_indices: np.ndarray
    ) -> pd.DataFrame | np.ndarray:
        """Build the samples from `table`. `row_indices` locates each encoded row in it."""
        mask = self._expand_mask(slice(None), table.shape[1])
        sources = np.where(mask, row_indices[self.donors, None], row_indices[self.bases, None])
        if isinstance(table, np.ndarray):
            return np.take_along_axis(table, sources, 0)
        columns = [table.iloc[rows, i].reset_index(drop=True) for i, rows in enumerate(sources.T)]
        return pd.concat(columns, axis=1)

    def _expand_mask(self, rows: Tensor | slice, n_inputs: int) -> Tensor:
        """Return `swap_mask[rows]` with one column for each input, dropped ones included."""
        mask = self.swap_mask[rows]
        expanded = mask.new_zeros(len(mask), n_inputs)
        expanded[:, self.input_indices] = mask
        return expanded


def sample_feature_swaps(task: TrainingData, encoder: Encoder, *, all_rows: bool) -> FeatureSwaps:
    """Return the real rows and synthetic samples, with rare classes oversampled as bases.

    Only `encoder.columns` are swapped, so a dropped column does not change the random draws.
    """
    generator, (x, y, _) = task.make_generator(RandomStream.AUGMENTATION), task.rows
    n_real, n_columns = task.n_rows if all_rows else task.n_train, len(encoder.columns)
    count = min(max(_SAMPLES_PER_ROW * n_real, _MIN_SAMPLES), _MAX_SAMPLES_PER_ROW * n_real)
    count = min(count, _MAX_SAMPLES, _MAX_CELLS // task.n_features)
    sampling_weights = torch.bincount(y[: task.n_train]).double()[y[:n_real]] ** -0.25

    parts = []
    for rows in (torch.arange(task.n_train), torch.arange(task.n_train, n_real)):
        if not len(rows):
            continue
        size = count * len(rows) // n_real + 1
        bases = rows[torch.multinomial(sampling_weights[rows], size, True, generator=generator)]
        donors = torch.randint(task.n_train, (size,), generator=generator)
        uses_neighbor = torch.rand(size, generator=generator) < _NEIGHBOR_DONOR_FRACTION
        donors[uses_neighbor] = _sample_neighbors(x, bases[uses_neighbor], task.n_train, generator)
        draws = torch.rand(size, n_columns, generator=generator)
        swap_mask = (
            draws < torch.where(uses_neighbor, _NEIGHBOR_SWAP_RATE, _RANDOM_SWAP_RATE)[:, None]
        )
        swap_mask |= draws == draws.amin(1, keepdim=True)  # at least one column
        parts += [
            (rows, rows, swap_mask.new_zeros(len(rows), n_columns)),
            (bases, donors, swap_mask),
        ]
    bases, donors, swap_mask = map(torch.cat, zip(*parts, strict=True))
    train_only_row_count = len(parts[0][0]) + len(parts[1][0])
    return FeatureSwaps(bases, donors, swap_mask, encoder.input_indices, train_only_row_count)


def _sample_neighbors(x: Tensor, rows: Tensor, n_train: int, generator: torch.Generator) -> Tensor:
    """Sample a near neighbor of each of `rows`, from a size-limited subset of training rows."""
    rows, inverse = rows.unique(return_inverse=True)
    max_candidates = max(int(_MAX_SEARCH_OPERATIONS / max(len(rows), 1) / x.shape[1]), 256)
    candidates = torch.randperm(n_train, generator=generator)[:max_candidates]
    nearest = ops.nearest(x[rows], x[candidates], min(_NEIGHBORS + 1, len(candidates))).indices
    # Rank 0 may be the row itself.
    ranks = torch.randint(1, nearest.shape[1], inverse.shape, generator=generator)
    return candidates[nearest[inverse, ranks]]
