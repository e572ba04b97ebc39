"""A sample of training rows, from which a model's summary statistics are computed."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.encoding import get_row_sources
from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.inspection.marginals import Marginals
from lvcnet.inspection.prototypes import PrototypeProfiles
from lvcnet.model_selection.splits import sample_per_class
from lvcnet.nn import LVC, Network
from lvcnet.parsing.special_values import mask_special_values
from lvcnet.preprocessing.disclosure import round_unshared_values
from lvcnet.preprocessing.encoder import Encoder
from lvcnet.uncertainty.ood import OODDetector, compute_l2_norm

_MAX_ROWS, _MAX_CELLS, _MIN_ROWS_PER_CLASS = 20_000, 10_000_000, 20
_MAX_DISCRETE_VALUES = 16


def find_source_rows(network: Network, rows: LabeledTensors, row_indices: np.ndarray) -> Tensor:
    """Return the `row_indices` entry of each centroid's nearest row of its class, or -1."""
    if not isinstance(network, LVC):
        return torch.empty(0, dtype=torch.long)
    nearest = network.find_nearest_rows(rows.x, 1, rows.y)[:, 0]
    return torch.where(nearest >= 0, torch.from_numpy(row_indices)[nearest], -1)


def _round_identifying_values(values: np.ndarray, sources: np.ndarray | None) -> np.ndarray:
    """Round the numbers of only one source that the summary statistics would store exactly.

    The statistics round quantiles relative to the spread, except those that several rows have. So
    a unique number in a continuous column is unchanged: rounding it would create false ties.
    """
    if len(pd.unique(values)) <= _MAX_DISCRETE_VALUES:
        return round_unshared_values(values, sources)
    if sources is None:
        return values
    is_repeated = pd.Index(values).duplicated(keep=False)
    return np.where(is_repeated, round_unshared_values(values, sources), values)


class TrainingSample(NamedTuple):
    """Training rows of every class, both parsed and encoded."""

    rows: Dataset
    encoder: Encoder
    # The output of `Encoder.parse_table`, after `_round_identifying_values`.
    cells_with_word_scores: np.ndarray
    x: Tensor
    sources: np.ndarray | None  # the output of `get_row_sources`
    exact_cells: np.ndarray  # `cells` without that rounding

    @classmethod
    def from_dataset(cls, data: Dataset, encoder: Encoder) -> Self:
        y, width = data.y[data.non_validation_rows], max(encoder.n_features, len(data.classes))
        size = min(_MAX_ROWS, max(_MAX_CELLS // width, 1000))
        indices = np.random.default_rng(0).permutation(len(y))[:size]
        rows = data.take_rows(np.union1d(indices, sample_per_class(y, _MIN_ROWS_PER_CLASS, 0)))
        cells = encoder.unchecked.parse_table(rows.to_frame())
        x = torch.cat(list(encoder.featurize_blocks(cells)))
        rounded, sources = cells.astype(float, order="F"), get_row_sources(rows)
        for index in np.flatnonzero(encoder.column_kinds != "category"):
            values = mask_special_values(encoder.columns[index], rounded[:, index])
            np.copyto(
                rounded[:, index],
                _round_identifying_values(values, sources),
                where=~np.isnan(values),
            )
        return cls(rows, encoder, rounded, x, sources, cells[:, : len(encoder.columns)])

    @property
    def cells(self) -> np.ndarray:
        return self.cells_with_word_scores[:, : len(self.encoder.columns)]

    def fit_ood_detector(self, nearest_distances: list[np.ndarray]) -> OODDetector:
        norms = compute_l2_norm(self.x).numpy()
        # A rare class can lie beyond the overall quantile, so each class's median counts too.
        max_class_median = pd.Series(norms).groupby(self.rows.y).median().max()
        # The detector rounds a range outward, unless it consists of one value.
        has_range = np.fmin.reduce(self.exact_cells) < np.fmax.reduce(self.exact_cells)
        return OODDetector.fit(
            self.encoder.columns,
            np.where(has_range, self.exact_cells, self.cells),
            self.rows.grouping.groups,
            [norms, np.array([max_class_median])],
            nearest_distances,
        )

    def fit_prototypes(self, network: Network, marginals: Marginals) -> PrototypeProfiles | None:
        """Summarize the rows of each centroid. Return None if `network` has no centroids."""
        if not isinstance(network, LVC):
            return None
        classes = torch.stack([network.predict(self.x), torch.from_numpy(self.rows.y)], 1)
        deciding, true_class = (
            network.count_votes(self.x).centroid_indices.gather(1, classes).T.numpy()
        )
        columns, sources = self.encoder.columns, self.sources
        return PrototypeProfiles.fit(
            columns, self.cells, sources, deciding, true_class, marginals, len(network.labels)
        )
