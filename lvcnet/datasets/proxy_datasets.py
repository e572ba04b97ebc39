"""Public datasets subsampled to the shapes of the two ETL sets, which are not freely available."""

from dataclasses import replace
from typing import Any

import numpy as np

from lvcnet.datasets import sources
from lvcnet.datasets.dataset import Dataset
from lvcnet.errors import InputError
from lvcnet.model_selection.splits import sample_per_class, split_holdout

# The vowels of Peterson and Barney that are closest to the Japanese a, i, u, e and o.
VOWELS = ("A", "i", "u", "E", "O")
ROWS_PER_CLASS = 100


def load_letter(seed: int, path: str | None, **file: Any) -> sources.DataSource:
    """Sample 100 training and 100 test rows per letter. `file` is passed to `load_file`."""
    if path is None:
        raise InputError("experiment=letter requires the UCI letter data. Set data.path=FILE")
    source, sample_size = sources.load_file(path, **file), 2 * ROWS_PER_CLASS
    if (min_class_count := np.bincount(source.data.y).min()) < sample_size:
        raise InputError(
            f"experiment=letter requires {sample_size} rows of every class, got {min_class_count}"
        )
    rows = sample_per_class(source.data.y, sample_size, seed)
    train, test = split_holdout(source.data.y[rows], 0.5, seed)
    return sources.DataSource(*source.split_by_indices(rows[train], rows[test]))


def load_vowels(
    seed: int, path: str | None, test_path: str | None, **file: Any
) -> sources.DataSource:
    """Sample 100 training rows of each of `VOWELS`, and use all their rows from the test speakers.

    `file` is passed to `load_file`.
    """
    if path is None:
        raise InputError(
            "experiment=vowels requires Peterson and Barney's data. Set data.path=FILE"
        )
    test_path = test_path or ".test.".join(path.rsplit(".train.", 1))
    if test_path == path:
        raise InputError(
            "experiment=vowels requires a test file with other speakers. Set data.test_path=FILE, "
            "or vowels_test=FILE when reproducing a paper"
        )
    source = sources.load_file(path, test_path, **file)
    data, test = source.data, source.test
    vowel_indices = np.flatnonzero(np.isin(data.classes, VOWELS))
    if len(vowel_indices) < len(VOWELS) or test is None:
        raise InputError(
            f"experiment=vowels requires the labels {', '.join(VOWELS)}, got {data.classes}"
        )
    data, test = _select_classes(data, vowel_indices), _select_classes(test, vowel_indices)
    return sources.DataSource(data.take_rows(sample_per_class(data.y, ROWS_PER_CLASS, seed)), test)


def _select_classes(data: Dataset, class_indices: np.ndarray) -> Dataset:
    data = data.take_rows(np.flatnonzero(np.isin(data.y, class_indices)))
    return replace(data, classes=data.classes[class_indices], y=class_indices.searchsorted(data.y))
