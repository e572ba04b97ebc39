"""Training of the selected size, and its conversion to a quantized encoder and network."""

import math
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from lvcnet.datasets.encoding import EncodedTable
from lvcnet.distillation.cache import DistillationCache
from lvcnet.distillation.transfer_set import oversample_real_rows
from lvcnet.nn import Network
from lvcnet.quantization.features import IntegerFeatures
from lvcnet.quantization.head_quantizer import get_layer_parameters, quantize_head, validate_head
from lvcnet.quantization.modules import QuantizedEncoder, QuantizedNetwork
from lvcnet.registry import MODELS
from lvcnet.training.budget.byte_budget import ByteBudget
from lvcnet.training.budget.pruning import add_budget_constraint
from lvcnet.training.budget.search import Candidate, search_sizes
from lvcnet.training.lightning.callbacks import get_progress_callback
from lvcnet.training.lightning.trainers import get_setup_device, run_trainer
from lvcnet.training.result import FitResult


def train_within_budget(
    budget: ByteBudget,
    table: EncodedTable,
    trainer: Trainer,
    checkpoint: Path | None,
    cache: DistillationCache,
) -> tuple[EncodedTable, FitResult, list[dict[str, float]]]:
    """Return `table` with only the selected features, the quantized networks and the history."""
    task, student = oversample_real_rows(table.task), budget.student
    if (rows := cache.read_tensors().get("size_candidates")) is None:
        device, progress = get_setup_device(trainer), get_progress_callback(trainer)
        candidates = search_sizes(budget, task, device, progress)
        rows = torch.tensor([candidate.to_row() for candidate in candidates], dtype=torch.float64)
        cache.add_tensors({"size_candidates": rows})
    candidates = list(map(Candidate.from_row, rows.tolist()))
    budget, size = budget.with_limit(candidates[0].max_bytes), candidates[0].size
    recipe = student.configure_recipe(size)
    steps = recipe.steps or round(student.step_factor * recipe.resolve_options(task).steps)
    module = replace(recipe, steps=steps).module(task)
    add_budget_constraint(module.learner, budget, size)
    run_trainer(trainer, module, checkpoint)
    table, result = _quantize_result(budget, table, module.outcome())
    if not module.learner.fine_tunes:
        table = _encode_validation_exactly(table)
    trials = [
        {"flash_bytes": flash_bytes, "loss": loss, "validation_accuracy": accuracy}
        for *_, flash_bytes, loss, accuracy in candidates
        if not math.isnan(loss)
    ]
    result = replace(result, metadata=result.metadata | {"size_candidates": trials})
    return table, result, module.history


def _quantize_result(
    budget: ByteBudget, table: EncodedTable, result: FitResult
) -> tuple[EncodedTable, FitResult]:
    student, task = budget.student, table.task
    final_scales = result.feature_scales
    final_scales = torch.ones(task.n_features) if final_scales is None else final_scales
    validation_model, validation_scales = student.fold_scales(result.validation_model)
    mask = student.find_used_features(result.final_model)
    mask[int(budget.single_feature_bytes.argmin())] |= not mask.any()  # C has no empty arrays
    features = budget.features.select_features(mask.numpy())
    quantized_class = resolve_name(MODELS[student.recipe.kind].quantized_network or "")

    def quantize_network(network: Network, scales: Tensor) -> QuantizedNetwork:
        network = student.select_features(network, mask)
        return _quantize_network(quantized_class, network, features.scale_features(scales[mask]))

    final_model = quantize_network(result.final_model, final_scales)
    validation_model = quantize_network(validation_model, validation_scales)
    validation_model.integer_features = features  # it takes the rows of `task`, which are unscaled
    float_encoder = table.encoder.select_features(mask.nonzero()[:, 0])
    encoder = QuantizedEncoder.from_encoder(float_encoder, features)
    task = replace(task, rows=task.rows._replace(x=task.rows.x[:, mask]))
    result = replace(
        result,
        final_model=final_model,
        validation_model=validation_model,
        feature_scales=final_scales[mask],
        plot_data={},  # it is in the space of all features
    )
    return table._replace(encoder=encoder, task=task), result


def _quantize_network(quantized_class: Any, network: Network, features: IntegerFeatures) -> Any:
    head = validate_head(network.get_head_spec())
    weights, biases = get_layer_parameters(head, network.in_features)
    integer_head = quantize_head(
        head, weights, biases, features, network.n_classes, has_budget=True
    )
    return quantized_class.from_network(network, features, integer_head)


def _encode_validation_exactly(table: EncodedTable) -> EncodedTable:
    """The validation score is then that of `predict`. Rounded float features can differ by 1."""
    data, encoder, task, order = table
    data.take_rows(order[task.n_train :]).encode_into(task.rows.x[task.n_train :], encoder)
    return table
