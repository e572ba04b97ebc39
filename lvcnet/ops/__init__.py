"""Tensor operations: nearest-centroid search, k-means and the feature transforms."""

from lvcnet.ops.kmeans import fit_kmeans, fit_kmeans_per_class
from lvcnet.ops.layer import Layer, Ramps
from lvcnet.ops.search import Neighbors, nearest, search_neighbors

__all__ = [
    "Layer",
    "Neighbors",
    "Ramps",
    "fit_kmeans",
    "fit_kmeans_per_class",
    "nearest",
    "search_neighbors",
]
