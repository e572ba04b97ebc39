"""Mini-batch sampling."""

import torch
from torch import Tensor

from lvcnet.datasets.tensors import SoftTargetDataset

# The minimum expected fraction of a batch for each class, unless there are over 64 classes.
_MIN_CLASS_FRACTION = 1 / 256


def sample_shuffled_batches(
    n_rows: int, step_count: int, batch_size: int, generator: torch.Generator
) -> Tensor:
    """Return row indices of shape (step_count, batch_size), from consecutive shuffles."""
    passes = -(-step_count * batch_size // n_rows)
    order = torch.cat([torch.randperm(n_rows, generator=generator) for _ in range(passes)])
    return order[: step_count * batch_size].view(step_count, batch_size)


def oversample_rare_classes(dataset: SoftTargetDataset) -> tuple[SoftTargetDataset, Tensor]:
    """Return (dataset, sampling_indices), in which rows of rare classes are repeated.

    Each weight is divided by its row's repeat count, so the expected loss is unchanged, but a rare
    class contributes a gradient at most steps. `sampling_indices` is on the CPU.
    """
    classes = dataset.targets.argmax(1)[dataset.target_indices]
    min_count = len(classes) * min(_MIN_CLASS_FRACTION, 0.25 / dataset.targets.shape[1])
    repeats = (min_count / torch.bincount(classes).clamp_min(1)).ceil().long()[classes]
    sampling_indices = torch.repeat_interleave(repeats.cpu())
    weights = dataset.weights / repeats * (len(sampling_indices) / len(classes))
    return dataset._replace(weights=weights), sampling_indices
