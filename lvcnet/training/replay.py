"""Replay samples, which keep `partial_fit` from forgetting the classes that a batch lacks."""

from dataclasses import replace

import numpy as np
import torch

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.nn import KNNLVC, LVC
from lvcnet.random_streams import RandomStream

# Over sqrt(rows), a few standard deviations of the probability mass that a random sample misses.
_MISSING_MASS_TOLERANCE = 0.75
_MAX_REPLAY_ROWS = 4096


def lacks_classes(sample_counts: np.ndarray, class_counts: np.ndarray) -> bool:
    """Whether a sample misses more of the class distribution than sampling error explains."""
    priors, n_rows = class_counts / class_counts.sum(), max(sample_counts.sum(), 1)
    expected_missing_mass = priors @ (1 - priors) ** n_rows
    excess = priors[sample_counts == 0].sum() - expected_missing_mass
    return bool(excess > _MISSING_MASS_TOLERANCE / n_rows**0.5)


def add_replay_samples(
    network: LVC, task: TrainingData, missing_classes: list[int]
) -> tuple[LVC, TrainingData]:
    """Return the centroid head, and the embedded rows of `task` plus samples of `missing_classes`.

    The model stores no training row, so a replay sample is a centroid plus the offset of a real row
    from its own centroid. The samples exist only in the embedding, so the perceptrons are frozen.
    """
    x, y, weights = task.rows
    z, generator = network.embed_rows(x), task.make_generator(RandomStream.REPLAY_SAMPLES)
    nearest = network.search_centroids(x, 0).indices.gather(1, y[:, None])[:, 0]
    offsets = z - network.centroids[nearest]
    candidates = torch.isin(network.labels, torch.tensor(missing_classes)).nonzero()[:, 0]
    balanced_count = len(y) * len(missing_classes) // len(y.unique())
    count = min(balanced_count, max(_MAX_REPLAY_ROWS, len(y))) + 1
    centroid_indices = candidates[torch.randint(len(candidates), (count,), generator=generator)]
    offset_indices = torch.randint(len(y), (count,), generator=generator)
    rows = LabeledTensors(
        torch.cat([z, network.centroids[centroid_indices] + offsets[offset_indices]]),
        torch.cat([y, network.labels[centroid_indices]]),
        torch.cat([weights, torch.ones(count)]),
    )
    head = KNNLVC.from_centroids(network.centroids, network.labels, network.k, scale=network.scale)
    head.set_inactive_classes(network.inactive_classes)
    return head, replace(task, rows=rows, split=replace(task.split, n_train=len(rows.y)))
