"""Random bins, and an independent implementation of the piecewise-linear encoding."""

from dataclasses import replace

import numpy as np
import torch

from lvcnet import SLPLVC
from lvcnet.estimators import wrap

NARROW_WIDTH = 2.0**-14


def encode_with_interp(x, sources, edges):
    """Return `x` and its ramps in float64."""
    x = np.asarray(x, float)
    ramps = [
        np.interp(x[:, source], bin_edges, [0, 1]) - np.interp(0, bin_edges, [0, 1])
        for source, bin_edges in zip(sources.tolist(), edges.tolist(), strict=True)
    ]
    return np.column_stack([x, *ramps])


@torch.no_grad()
def randomize_bins(network, x=None):
    """Draw adjacent bins, gaps and narrow bins. With `x`, a row lies inside each narrow bin."""
    encoding, rng = network.encoding, np.random.default_rng(0)
    for feature, edges in enumerate(encoding.edges.split(encoding.bins_per_feature)):
        values = rng.normal(size=200) if x is None else x[:, feature].numpy()
        grid = np.arange(-40, 40) / 16 + 1 / 32  # for features with few distinct values
        _, indices = np.unique(np.append(values, grid) // (16 * NARROW_WIDTH), return_index=True)
        points = np.sort(rng.choice(np.append(values, grid)[indices][::2], len(edges) + 1, False))
        lower, upper = points[:-1] - NARROW_WIDTH / 3, points[1:] - NARROW_WIDTH / 3
        ends = [upper, (lower + upper) / 2, lower + NARROW_WIDTH]
        upper = np.choose(rng.integers(3, size=len(edges)), ends)
        edges.copy_(torch.tensor(np.column_stack([lower, upper])))
    return network


def add_network_with_bins(classifier, rows, perceptrons=37, **options):
    """Return `classifier` with a random SLP-LVC that has up to 9 bins on a feature."""
    model = classifier.model_
    x = model.encoder(rows)
    bin_counts = [(9, 0, 1, 4)[feature % 4] for feature in range(x.shape[1])]
    options = {"k": 1, "bins_per_feature": bin_counts} | options
    network = SLPLVC(x.shape[1], len(model.classes), perceptrons, **options)
    with torch.no_grad():
        randomize_bins(network, x).linear.weight.normal_(std=0.2)
        network.centroids.copy_(network.embed_rows(x[: len(network.labels)]) * 0.8)
    return wrap(replace(model, network=network.eval()))
