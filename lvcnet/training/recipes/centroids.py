"""The settings and the centroid initialization that the LVC recipes share."""

from typing import Annotated

import torch
from pydantic import Field

from lvcnet import ops
from lvcnet.datasets.training_data import TrainingData
from lvcnet.model_selection.splits import sample_per_class
from lvcnet.nn import LVC
from lvcnet.nn.slp_lvc import Activation, Mode
from lvcnet.random_streams import RandomStream

K = Annotated[int, Field(description="Number of nearest centroids that vote.", ge=1)]
ModeSetting = Annotated[
    Mode,
    Field(description="Input of the centroids: the perceptrons' outputs, the features, or both."),
]
ActivationSetting = Annotated[
    Activation, Field(description="Activation function of the perceptrons.")
]
# Relative to the median distance of the embedded rows from their coordinate-wise median.
_COINCIDENCE_DISTANCE, _PERTURBATION = 1e-5, 1e-3


def initialize_centroids(network: LVC, task: TrainingData, *, reset: bool) -> LVC:
    """Initialize by k-means the centroids of inactive classes, or with `reset` of all classes.

    A class with no training row is left inactive.
    """
    x, y, _ = task.training
    uninitialized = set(range(task.n_classes) if reset else network.inactive_classes)
    present = sorted(uninitialized.intersection(y.unique().tolist()))
    if reset:
        network.centroids.zero_()
    if present:
        max_rows_per_class = 256 * max(network.centroids_per_class)
        sample = torch.from_numpy(sample_per_class(y.numpy(), max_rows_per_class, task.seed))
        is_initialized = torch.isin(network.labels, torch.tensor(present))
        network.centroids[is_initialized] = ops.fit_kmeans_per_class(
            network.embed_rows(x[sample]),
            y[sample],
            network.labels[is_initialized],
            iterations=5,
            generator=task.make_generator(RandomStream.CENTROID_INITIALIZATION),
        )
    network.set_inactive_classes(sorted(uninitialized.difference(present)))
    return network


@torch.no_grad()
def perturb_coincident_centroids(network: LVC, task: TrainingData) -> LVC:
    """Move each centroid that coincides with a training row slightly away from it.

    With categorical features, centroids of several classes can converge to one row. Rounding errors
    would then decide its class, differently in each batch and export. The class with more
    duplicates of the row stays nearer.
    """
    x, y, _ = task.training
    z, centroids = network.embed_rows(x), network.centroids
    radii = (z - z.median(0).values).norm(dim=1)
    scale = float(radii[radii > 0].median().nan_to_num())
    distances = ops.nearest(centroids, z).distances[:, 0].sqrt()
    is_coincident = (distances < _COINCIDENCE_DISTANCE * scale) & network.get_active_centroid_mask()
    for index in is_coincident.nonzero()[:, 0].tolist():
        is_at_centroid = (z - centroids[index]).norm(dim=1) < 2 * _COINCIDENCE_DISTANCE * scale
        class_fraction = (y[is_at_centroid] == network.labels[index]).float().mean()
        centroids[index, 0] += (
            _PERTURBATION * scale * (5 - 4 * class_fraction + index / len(centroids))
        )
    return network
