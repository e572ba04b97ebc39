"""Permutation importances, measured on the predicted probabilities instead of a score."""

from collections.abc import Callable

import torch
from torch import Tensor

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_SAMPLES_PER_ROW = 8, 2048, 16
_MAX_TOTAL_CELLS, _BLOCK_CELLS = 2**27, 2**21  # encoded values in total, and in one forward pass
# Divided among the used columns, so that one with no effect on the sample is still above 0.
_IMPORTANCE_FLOOR = 1e-4


def compute_permutation_importances(
    predict_proba: Callable[[Tensor], Tensor],
    x: Tensor,
    feature_columns: Tensor,
    used_feature_mask: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Return the mean L1 change in probabilities from permuting each column, normalized to sum 1.

    `x` holds encoded training rows, `feature_columns` has the column index of each feature, and
    `used_feature_mask` selects the features that the network uses.
    """
    used_columns = feature_columns[used_feature_mask].unique()
    changes = torch.zeros(int(feature_columns.max()) + 1)
    if not len(used_columns):
        return changes
    row_budget = max(_MAX_TOTAL_CELLS // (len(used_columns) * x.shape[1]), _MIN_SAMPLE_SIZE)
    sample_size = min(_MAX_SAMPLE_SIZE, _MAX_SAMPLES_PER_ROW * len(x), row_budget)
    sample, replacements = x[torch.randint(len(x), (2, sample_size), generator=generator)]
    base_probabilities = predict_proba(sample)
    for column_batch in used_columns.split(_BLOCK_CELLS // sample.numel() + 1):
        is_permuted = (feature_columns == column_batch[:, None])[:, None]
        permuted_rows = replacements.where(is_permuted, sample).flatten(0, 1)
        probabilities = predict_proba(permuted_rows).unflatten(0, (len(column_batch), sample_size))
        changes[column_batch] = (probabilities - base_probabilities).abs().sum(2).mean(1).float()
    importances = changes / changes.sum().clamp_min(1e-30)
    importances[used_columns] += _IMPORTANCE_FLOOR / len(used_columns)
    return importances / importances.sum()
