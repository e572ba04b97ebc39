"""Target encoding of bins, where a bin is a category, a word or a narrow range of values.

A bin's score for a class is log(P(class | bin) / P(class)). Additive smoothing shrinks it toward
zero if the bin has few rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage, sparse

_SMOOTHING_GRID = (1.0, 2.0, 4.0, 8.0, 16.0, 40.0, 100.0, 300.0)
_MAX_SCORES = 8
TARGET_ENCODING_FOLD_COUNT = 10
# The maximum number of rows whose bins are in memory at once, apart from those of one fold.
_BLOCK_ROWS = 2**20

# Maps a column's values to a (rows, bins) matrix, which is 1 where a row is in a bin. It must be
# picklable, because a spawned training process encodes shards.
type Binning = Callable[[np.ndarray], sparse.csr_array]


class Labels(NamedTuple):
    """The labels that the encoder is fitted with. All selection uses the first `n_train` rows."""

    y: np.ndarray
    n_classes: int
    n_train: int
    folds: list[np.ndarray]  # a partition of the training row indices
    groups: np.ndarray | None = None  # the training rows' group IDs from 0, or None if independent
    sources: np.ndarray | None = None  # of all rows; see `lvcnet.preprocessing.disclosure`

    def get_sources(self, index: slice | np.ndarray) -> np.ndarray | None:
        return None if self.sources is None else self.sources[index]


def one_hot_bins(bin_indices: np.ndarray, n_bins: int) -> sparse.csr_array:
    """Return the (rows, bins) indicator matrix of `bin_indices`. A row with NaN is in no bin."""
    is_present = ~np.isnan(bin_indices)
    row_pointers = np.append(0, is_present.cumsum()).astype(np.int32)
    ones = np.ones(row_pointers[-1], np.float32)
    column_indices = bin_indices[is_present].astype(np.int32)
    return sparse.csr_array((ones, column_indices, row_pointers), (len(bin_indices), n_bins))


@dataclass(frozen=True, eq=False)
class FoldTables:
    """The score tables that encode the rows of a fit. Their size is independent of the row count.

    In-sample scores leak the label, so a model trained on them would overfit to them.
    """

    binning: Binning
    # (folds + 1, bins, scores). Table i counts the training rows outside fold i. The last one
    # counts all training rows, and encodes the validation rows.
    tables: np.ndarray

    def compute_scores(self, values: np.ndarray, fold_ids: np.ndarray) -> np.ndarray:
        """Return (rows, scores) from the tables at `fold_ids`, with NaN for a row in no bin."""
        bins, scores = self.binning(values), np.empty((len(values), self.tables.shape[2]), "f4")
        for fold_id, table in enumerate(self.tables):
            rows = np.flatnonzero(fold_ids == fold_id)
            scores[rows] = bins[rows] @ table
        scores[bins.sum(1) == 0] = np.nan
        return scores


@dataclass(frozen=True)
class TargetEncoding:
    """A column's class counts by bin, and the hyperparameters that convert them to scores."""

    binning: Binning
    values: np.ndarray  # of the rows of `labels`
    labels: Labels
    counts: np.ndarray  # (bins, classes), of the training rows
    prior: np.ndarray  # (classes,)
    smoothing: float  # the pseudocount of each bin, distributed over the classes by `prior`
    bandwidth: float  # in bins, of the kernel that adds a row's count to neighboring bins
    projection: np.ndarray  # (classes, scores)
    # The leave-one-group-out log-likelihood of the training rows, minus that of `prior`.
    log_likelihood_gain: float

    @classmethod
    def fit(
        cls,
        binning: Binning,
        values: np.ndarray,
        labels: Labels,
        bandwidths: tuple[float, ...] = (0,),
    ) -> Self:
        """Select the `smoothing` and `bandwidth` that maximize `log_likelihood_gain`."""
        y = labels.y[: labels.n_train]
        prior = (np.bincount(y, minlength=labels.n_classes) + 0.5) / (len(y) + labels.n_classes / 2)
        counts = _count_classes(binning, values[: len(y)], y, labels.n_classes)
        gains = {
            (smoothing, bandwidth): 0.0 for smoothing in _SMOOTHING_GRID for bandwidth in bandwidths
        }
        for terms in _generate_leave_out_terms(binning, values, labels, counts):
            bin_indices, class_indices = terms.bin_indices, terms.class_indices
            priors = prior[class_indices]
            for bandwidth in bandwidths:
                smoothed = _convolve_counts(counts, bandwidth)
                class_counts = smoothed[bin_indices, class_indices] - terms.excluded_in_class
                total_counts = smoothed.sum(1)[bin_indices] - terms.excluded_in_bin
                for smoothing in _SMOOTHING_GRID:
                    posteriors = (class_counts + smoothing * priors) / (total_counts + smoothing)
                    gain = float(terms.row_counts @ np.log(posteriors / priors))
                    gains[smoothing, bandwidth] += gain
        gain, (smoothing, bandwidth) = max((gain, key) for key, gain in gains.items())
        log_ratios = _compute_log_ratios(_convolve_counts(counts, bandwidth), prior, smoothing)
        projection = _fit_projection(log_ratios, counts.sum(1))
        return cls(binning, values, labels, counts, prior, smoothing, bandwidth, projection, gain)

    def compute_table(self, n_rows: int) -> np.ndarray:
        """Compute the (bins, scores) table from the first `n_rows` rows, at least `n_train`."""
        return self._convert_counts(
            self.counts + self._count_rows(slice(self.labels.n_train, n_rows))
        )

    def compute_fold_tables(self) -> FoldTables:
        """Compute scores that depend neither on a row's label nor on validation labels."""
        tables = [
            self._convert_counts(self.counts - self._count_rows(fold)) for fold in self.labels.folds
        ]
        return FoldTables(self.binning, np.stack([*tables, self._convert_counts(self.counts)]))

    def sample_training_scores(self) -> np.ndarray:
        """Return the in-sample (rows, scores) of at most `_BLOCK_ROWS` evenly spaced rows."""
        n_train = self.labels.n_train
        bins = self.binning(self.values[: n_train : n_train // _BLOCK_ROWS + 1])
        return bins @ self._convert_counts(self.counts)

    def _count_rows(self, index: slice | np.ndarray) -> np.ndarray:
        y, n_classes = self.labels.y[index], self.labels.n_classes
        return _count_classes(self.binning, self.values[index], y, n_classes)

    def _convert_counts(self, counts: np.ndarray) -> np.ndarray:
        """Convert (bins, classes) counts to a (bins, scores) table."""
        smoothed = _convolve_counts(counts, self.bandwidth)
        log_ratios = _compute_log_ratios(smoothed, self.prior, self.smoothing)
        return (log_ratios @ self.projection).astype(np.float32)


class _LeaveOutTerms(NamedTuple):
    """The terms of the leave-one-group-out log-likelihood, each for a set of equivalent rows."""

    bin_indices: np.ndarray
    class_indices: np.ndarray
    row_counts: np.ndarray
    # The number of rows that leaving out one row's group removes from the bin: of the row's class,
    # and of all classes.
    excluded_in_class: np.ndarray
    excluded_in_bin: np.ndarray


def _count_classes(
    binning: Binning, values: np.ndarray, y: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return the (bins, classes) counts of the rows with `values` and class indices `y`."""
    counts = np.zeros((binning(values[:0]).shape[1], n_classes))
    for start in range(0, len(y), _BLOCK_ROWS):
        entries = binning(values[start : start + _BLOCK_ROWS]).tocoo()
        keys = entries.col.astype(np.int64) * n_classes + y[start:][entries.row]
        counts += np.bincount(keys, minlength=counts.size).reshape(counts.shape)
    return counts


def _generate_leave_out_terms(
    binning: Binning, values: np.ndarray, labels: Labels, counts: np.ndarray
) -> Iterator[_LeaveOutTerms]:
    """Aggregate the training rows by bin and class, and also by group if `labels` has groups."""
    if labels.groups is None:
        bin_indices, class_indices = counts.nonzero()
        row_counts = counts[bin_indices, class_indices]
        yield _LeaveOutTerms(bin_indices, class_indices, row_counts, np.ones(1), np.ones(1))
        return
    for fold in labels.folds:  # a fold contains entire groups
        entries, n_bins = binning(values[fold]).tocoo(), len(counts)
        rows = fold[entries.row]
        # A pair is one combination of a group and a bin.
        entry_keys = labels.groups[rows] * n_bins + entries.col
        pair_keys, entry_pairs = np.unique(entry_keys, return_inverse=True)
        term_keys, row_counts = np.unique(
            entry_pairs * labels.n_classes + labels.y[rows], return_counts=True
        )
        term_pairs, class_indices = np.divmod(term_keys, labels.n_classes)
        bin_indices = pair_keys[term_pairs] % n_bins
        pair_sizes = np.bincount(entry_pairs)[term_pairs]
        yield _LeaveOutTerms(bin_indices, class_indices, row_counts, row_counts, pair_sizes)


def _convolve_counts(counts: np.ndarray, bandwidth: float) -> np.ndarray:
    """Smooth `counts` across bins with an exponential kernel whose center weight is 1."""
    if not bandwidth:
        return counts
    offsets = np.arange(-int(4 * bandwidth), int(4 * bandwidth) + 1)
    return ndimage.convolve1d(counts, np.exp(-np.abs(offsets) / bandwidth), 0, mode="constant")


def _compute_log_ratios(counts: np.ndarray, prior: np.ndarray, smoothing: float) -> np.ndarray:
    posteriors = (counts + smoothing * prior) / (counts.sum(1, keepdims=True) + smoothing)
    return np.log(posteriors / prior)


def _fit_projection(log_ratios: np.ndarray, bin_sizes: np.ndarray) -> np.ndarray:
    """Project to log-odds for two classes, and to principal axes for more than `_MAX_SCORES`."""
    n_classes = log_ratios.shape[1]
    if n_classes == 2:
        return np.array([[-1.0], [1.0]])
    if n_classes <= _MAX_SCORES:
        return np.eye(n_classes)
    _, eigenvectors = np.linalg.eigh(log_ratios.T @ (log_ratios * bin_sizes[:, None]))
    return eigenvectors[:, : -_MAX_SCORES - 1 : -1]
