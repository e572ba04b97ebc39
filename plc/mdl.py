"""The description length of section 2.3, in bits."""

import math

import torch
from torch import Tensor


def compute_data_length(votes: Tensor) -> float:
    """Return the first term, the binomial code length of whether a row has its region's label.

    `votes` has shape (regions, classes).
    """
    total, majority = votes.double().sum(1), votes.double().amax(1)
    minority = total - majority
    nats = torch.xlogy(majority, majority / total) + torch.xlogy(minority, minority / total)
    return -float(nats.sum()) / math.log(2)


def compute_parameter_length(n_features: int, n_planes: int, n_rows: int) -> float:
    """Return the second term, (D + 1) H (log2 N + log2 e) / 2."""
    return (n_features + 1) * n_planes * (math.log2(n_rows) + math.log2(math.e)) / 2


def compute_model_length(n_planes: int) -> float:
    """Return the third term, log2* H, which is Rissanen's universal code length for an integer."""
    total, term = 1.519, float(n_planes)
    while term > 1:
        term = math.log2(term)
        total += term
    return total


def compute_total_length(votes: Tensor, n_features: int, n_planes: int, n_rows: int) -> float:
    """Return L_MDL, the sum of the three terms."""
    return (
        compute_data_length(votes)
        + compute_parameter_length(n_features, n_planes, n_rows)
        + compute_model_length(n_planes)
    )
