"""Feature attributions: Shapley values, estimated from a few fixed permutations of the columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lvcnet.inspection.shared_codes import pool_shared_codes
from lvcnet.model import Model
from lvcnet.ops.dispatch import force_cpu_kernels, use_cpu_default_device

BASELINE_COLUMN = "(baseline)"
_PATH_COUNT, _WIDE_TABLE_PATH_COUNT = 16, 8
_MAX_NARROW_TABLE_COLUMNS = 16
_BLOCK_CELLS = 2**20  # encoded values in one forward pass


class Attributions(NamedTuple):
    """The output of `compute_attributions`, with one entry for each row."""

    values: np.ndarray  # (rows, encoder columns)
    baseline: np.ndarray  # the mean log-odds of the reference rows


def compute_attributions(
    model: Model, cells: np.ndarray, target_class: int | None = None
) -> Attributions:
    """Attribute the log-odds of the predicted class against the runner-up to the columns.

    With the class index `target_class`, attribute the log-odds of that class against all others.

    `cells` is the output of `Encoder.parse_table`. A path starts at a synthetic reference row, and
    replaces its columns one at a time with those of the input row. Each column is credited with the
    resulting change, so the attributions and the baseline sum exactly to the log-odds. All rows use
    the same paths, so a row's result does not depend on the other rows.
    """
    encoder = model.encoder
    with torch.inference_mode(), use_cpu_default_device(), force_cpu_kernels():
        used_columns = encoder.feature_columns[model.network.get_used_feature_mask().cpu()].unique()
        is_narrow = len(used_columns) <= _MAX_NARROW_TABLE_COLUMNS
        path_count = _PATH_COUNT if is_narrow else _WIDE_TABLE_PATH_COUNT
        references = build_reference_rows(model, path_count)
        permutations = used_columns[_sample_permutations(len(used_columns), path_count)]
        block_rows = max(_BLOCK_CELLS // (max(len(used_columns), 1) * encoder.n_features), 1)
        blocks = (x for block in encoder.featurize_blocks(cells) for x in block.split(block_rows))
        outputs = [
            _attribute_block(model, x.contiguous(), references, permutations, target_class)
            for x in blocks
        ]
        result = Attributions(*(torch.cat(field).numpy() for field in zip(*outputs, strict=True)))
        pool_shared_codes(model, cells, result.values)
        return result


def build_reference_rows(model: Model, row_count: int) -> Tensor:
    """Return encoded rows in which each column's quantiles are shuffled independently.

    A model without marginals gets zeros, which encode the mean row.
    """
    encoder, marginals = model.encoder, model.inspection.marginals
    if marginals is None:
        return torch.zeros(row_count, encoder.n_features)
    quantiles = encoder.featurize_cells(marginals.cells)
    rng = np.random.default_rng(0)
    # With fewer rows than quantiles, select from each adjacent pair the one nearer to the median.
    indices = np.arange(row_count) * (len(quantiles) // row_count)
    indices += (indices < len(quantiles) / 2) * (row_count < len(quantiles))
    shuffled_indices = rng.permuted(np.tile(indices, (len(encoder.columns), 1)), axis=1)
    return quantiles.gather(0, torch.from_numpy(shuffled_indices)[encoder.feature_columns].T)


def _sample_permutations(n_columns: int, path_count: int) -> Tensor:
    """Return (path_count, n_columns) permutations, of which the second half reverses the first.

    This antithetic sampling splits the interaction of two columns equally between them.
    """
    identity = np.tile(np.arange(n_columns), (path_count // 2, 1))
    forward = np.random.default_rng(1).permuted(identity, axis=1)
    return torch.from_numpy(np.concatenate([forward, forward[:, ::-1]]))


def _select_log_odds(
    model: Model, logits: Tensor, target_class: int | None
) -> Callable[[Tensor], Tensor]:
    """Return the map from (..., rows, classes) logits to the calibrated log-odds to attribute."""
    inverse_temperature = model.uncertainty.calibration.inverse_temperature
    if target_class is not None:
        others = torch.arange(logits.shape[1]) != target_class
        return lambda values: (
            (inverse_temperature * (values[..., others] - values[..., target_class, None]))
            .logsumexp(-1)
            .neg()
        )
    predicted = model.decide_classes(model.calibrate_logits(logits))[:, None]
    runner_up = logits.scatter(1, predicted, -torch.inf).argmax(1, keepdim=True)
    contrasts = torch.zeros_like(logits).scatter_(1, predicted, inverse_temperature)
    contrasts.scatter_(1, runner_up, -inverse_temperature)
    return lambda values: (values * contrasts).sum(-1)


def _attribute_block(
    model: Model, x: Tensor, references: Tensor, permutations: Tensor, target_class: int | None
) -> tuple[Tensor, ...]:
    """Return the fields of `Attributions` for the encoded rows `x`.

    Path i starts at `references[i]`, and replaces the columns in the order `permutations[i]`.
    """
    parameter = next(model.network.parameters())

    def compute_logits(rows: Tensor) -> Tensor:
        return model.network(rows.to(parameter)).cpu().double()

    logits = compute_logits(x)
    compute_log_odds = _select_log_odds(model, logits, target_class)
    reference_log_odds = compute_log_odds(compute_logits(references)[:, None]).expand(-1, len(x))
    final_log_odds = compute_log_odds(logits)

    n_columns, path_length = len(model.encoder.columns), permutations.shape[1]
    values = logits.new_zeros(n_columns, len(x))
    # The last step of a path yields `x` itself, so it needs no forward pass.
    steps = torch.arange(max(path_length - 1, 0))
    step_batches = steps.split(_BLOCK_CELLS // max(x.numel(), 1) + 1) if len(steps) else ()
    paths = zip(references, reference_log_odds, permutations, strict=True) if path_length else ()
    for reference, initial_log_odds, permutation in paths:
        replacement_steps = torch.zeros(n_columns, dtype=torch.long)
        replacement_steps[permutation] = torch.arange(path_length)
        feature_steps = replacement_steps[model.encoder.feature_columns]
        log_odds = [initial_log_odds[None]]
        for step_batch in step_batches:
            is_replaced = (feature_steps <= step_batch[:, None]).float()[:, None]
            mixed_rows = torch.addcmul(reference * (1 - is_replaced), x, is_replaced).flatten(0, 1)
            mixed_logits = compute_logits(mixed_rows).unflatten(0, (len(step_batch), len(x)))
            log_odds.append(compute_log_odds(mixed_logits))
        differences = torch.cat([*log_odds, final_log_odds[None]]).diff(dim=0)
        values[permutation] += differences / len(references)
    return values.T, reference_log_odds.mean(0)
