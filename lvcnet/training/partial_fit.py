"""Incremental training of a fitted LVC model on another batch of rows."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from lightning import Trainer
from torch import Tensor

from lvcnet.datasets.dataset import Dataset, LoadReport
from lvcnet.datasets.encoding import EncodedTable, encode_table, split_validation
from lvcnet.datasets.evaluation_data import (
    find_optional_column,
    group_rows,
    parse_with_new_categories,
    read_group_keys,
)
from lvcnet.datasets.group_keys import hash_cells
from lvcnet.datasets.roles import NO_GROUPS, ColumnRole
from lvcnet.datasets.seen_rows import compute_row_keys
from lvcnet.datasets.training_data import TrainingData
from lvcnet.errors import InputError
from lvcnet.model import Model
from lvcnet.model_state import TrainingRecord
from lvcnet.nn import LVC, Network
from lvcnet.parsing.labels import NO_LABEL, find_known_class_indices
from lvcnet.parsing.records import Rows, as_frame
from lvcnet.parsing.schema import TableSchema
from lvcnet.parsing.table import find_column
from lvcnet.settings import serialize_settings
from lvcnet.training.finishing import calibrated_model
from lvcnet.training.learner import compute_accuracy
from lvcnet.training.lightning.trainers import isolate_torch_state, run_trainer
from lvcnet.training.monotonic import MonotonicProjection, apply_monotonic_constraints
from lvcnet.training.recalibration import (
    append_recent_rows,
    get_calibration_row_count,
    is_representative,
    recalibrate_model,
)
from lvcnet.training.recipes.centroids import initialize_centroids
from lvcnet.training.recipes.paper import PaperKNNLVC
from lvcnet.training.replay import add_replay_samples, lacks_classes
from lvcnet.training.result import FitResult
from lvcnet.training.training_sample import TrainingSample, find_source_rows
from lvcnet.training.tuned import TunedLVC
from lvcnet.uncertainty.decision_rule import DecisionRule
from lvcnet.uncertainty.ood import OODDetector

LVCRecipe = TunedLVC | PaperKNNLVC
# A batch gets one step per row up to _BASE_STEPS, plus the steps of _PASSES passes over it.
_BASE_STEPS, _PASSES = 40, 8
_RELATIVE_NOISE = 0.3
# Fewer rows give no usable estimate of an accuracy or a class distribution.
_MIN_ESTIMATE_ROWS = 32


def build_update_batch(
    model: Model, rows: Rows, labels: np.ndarray, weights: np.ndarray, groups: ColumnRole
) -> Dataset:
    """Parse a batch with the model's columns. Its row indices continue those of earlier batches."""
    encoder, weighted_indices = model.encoder, np.flatnonzero(weights > 0)
    y = find_known_class_indices(labels[weighted_indices], model.classes)
    indices, y = weighted_indices[y != NO_LABEL], y[y != NO_LABEL]
    frame, rows_seen = as_frame(rows, encoder.inputs), model.training.source_row_count
    columns, cells = parse_with_new_categories(encoder.columns, frame, {})
    keys: np.ndarray | None
    if isinstance(groups, pd.Series):
        group_column, keys = None, hash_cells(groups)
    else:
        group_column = _select_group_column(model, frame, groups)
        keys = read_group_keys(group_column, frame, columns, cells)
    cells = [values[indices] for values in cells]
    schema = model.schema
    return Dataset(
        cells=cells,
        columns=columns,
        classes=model.classes,
        y=y,
        weights=weights[indices],
        row_indices=rows_seen + indices,
        schema=TableSchema(
            encoder.inputs, schema.target, schema.identifiers, group_column=group_column
        ),
        report=LoadReport(rows_seen + len(labels), len(weighted_indices) - len(indices)),
        grouping=group_rows(None if keys is None else keys[indices], cells, y),
    )


def _select_group_column(model: Model, frame: pd.DataFrame, key: str | int | None) -> str | None:
    """Return the column `key`, else that of earlier batches, else an identifier that repeats."""
    if key is not None:
        return None if key == NO_GROUPS else find_column(key, list(map(str, frame)), "groups")
    if (seen_rows := model.transient.seen_rows) is None:
        return None
    if seen_rows.is_grouped or seen_rows.group_column:
        return seen_rows.group_column
    for name in model.schema.identifiers:
        cells = find_optional_column(name, frame)
        if cells is not None and not cells.dropna().is_unique:
            return name
    return None


def update_model(
    previous: Model,
    recipe: LVCRecipe,
    data: Dataset,
    trainer: Trainer,
    seed: int,
    *,
    decision_rule: DecisionRule,
) -> tuple[Model, list[dict[str, float]]]:
    """Train a copy of `previous` on `data` for one epoch. Return it and the epoch's history."""
    recipe = _validate_constraints(previous, recipe, data)
    class_counts = data.class_counts + previous.training.class_counts
    seen_rows, row_keys = previous.transient.seen_rows, compute_row_keys(data, data.columns)
    is_new = seen_rows.find_new_rows(data, row_keys) if seen_rows else np.zeros(len(data), bool)
    # Only a large batch of new rows that matches the class priors can spare rows for calibration.
    is_large = recipe.validation_fraction * is_new.sum() >= get_calibration_row_count(previous)
    fraction = recipe.validation_fraction * (
        is_large and is_representative(data.y, is_new, class_counts)
    )
    with isolate_torch_state(len(data.columns)):
        holdout_indices = split_validation(data, fraction, seed)[1]
        holdout_indices = holdout_indices[is_new[holdout_indices]]
        split = np.delete(np.arange(len(data)), holdout_indices), holdout_indices
        table = encode_table(data, split, previous.encoder, seed)
        previous = replace(previous, encoder=table.encoder)  # it may have new categories
        old_network = deepcopy(previous.network).to("cpu", torch.float32)
        assert isinstance(old_network, LVC)
        network = initialize_centroids(deepcopy(old_network), table.task, reset=False)
        result, history = _train_on_batch(previous, network, recipe, table.task, trainer)
        if len(holdout_indices):
            model = calibrated_model(recipe, table, result, decision_rule)
        else:
            training = replace(
                previous.training,
                settings=serialize_settings(recipe) | {"seed": seed},
                class_weight=data.class_weight,
                source_row_count=data.report.source_row_count,
                metadata=previous.training.metadata | result.metadata,
            )
            recent = append_recent_rows(previous, old_network, table, row_keys, is_new)
            uncertainty, measured = recalibrate_model(
                previous,
                old_network,
                result.final_model,
                table.task.rows.x,
                recent,
                class_counts,
            )
            model = replace(
                previous,
                network=result.final_model,
                decision_rule=decision_rule,
                uncertainty=uncertainty,
                training=training,
                transient=replace(previous.transient, recent_rows=recent, measured_model=measured),
            )
        seen_rows = seen_rows and seen_rows.add_rows(data, row_keys)
        model.transient = replace(model.transient, is_incremental=True, seen_rows=seen_rows)
        model.training = replace(
            model.training,
            class_counts=class_counts.tolist(),
            most_frequent_class=previous.training.most_frequent_class,
        )
        ood_detector = _extend_ood_detector(previous, model.network, data)
        model.uncertainty = replace(model.uncertainty, ood_detector=ood_detector)
        source_rows = _update_source_rows(previous, model.network, table)
        model.inspection = replace(model.inspection, source_rows=source_rows)
    return model, history


def _validate_constraints(previous: Model, recipe: LVCRecipe, data: Dataset) -> LVCRecipe:
    """Return `recipe` with the model's constraints, which must be those that it requests."""
    fitted = previous.encoder.constraints
    requested = apply_monotonic_constraints(data, recipe.monotonic_cst, None).schema.constraints
    if (directions := fitted and fitted.directions) != (requested and requested.directions):
        raise InputError(
            f"partial_fit cannot change monotonic_cst from {directions} to "
            f"{recipe.monotonic_cst}, because it determines the encoding. Call fit"
        )
    return replace(recipe, monotonic_cst=directions)


def _train_on_batch(
    previous: Model, network: LVC, recipe: LVCRecipe, task: TrainingData, trainer: Trainer
) -> tuple[FitResult, list[dict[str, float]]]:
    missing_classes = _find_missing_classes(previous, task.rows.y.numpy())
    batch_accuracy = compute_accuracy(network.predict(task.rows.x), task.rows)
    accuracy_drop = _get_reference_accuracy(previous.training) - batch_accuracy
    recipe, head = _make_update_recipe(recipe, task.n_rows, accuracy_drop), network
    if missing_classes:
        head, task = add_replay_samples(network, task, missing_classes)
    module = recipe.module(task, head)
    run_trainer(trainer, module, None)
    result = module.outcome()
    if missing_classes:
        assert isinstance(result.final_model, LVC)
        is_updated = ~torch.isin(network.labels, torch.tensor(missing_classes))
        network.centroids[is_updated] = result.final_model.centroids[is_updated]
        if previous.encoder.constraints:
            MonotonicProjection(network, previous.encoder.feature_directions).project_weights()
        result = FitResult(network, network, result.metadata)
    return result, module.history


def _get_reference_accuracy(training: TrainingRecord) -> float:
    is_reliable = training.validation_row_count >= _MIN_ESTIMATE_ROWS
    return training.validation_accuracy if is_reliable else 1


def _make_update_recipe(recipe: LVCRecipe, n_rows: int, accuracy_drop: float) -> LVCRecipe:
    """`accuracy_drop` is the validation accuracy minus the accuracy on the new batch."""
    # A batch may be tiny, so centroids must not be repositioned onto it.
    recipe = replace(recipe, max_epochs=1, reposition=False)
    if not isinstance(recipe, TunedLVC):
        return recipe
    batch_size = recipe.batch_size or recipe.get_default_batch_size(n_rows)
    pass_steps = _PASSES * n_rows / min(batch_size, 4 * n_rows)
    max_steps = recipe.steps or recipe.get_default_step_count(n_rows)
    steps = round(min(max_steps, min(n_rows, _BASE_STEPS) + pass_steps))
    # AdamW's step size does not shrink with the gradient. A batch that the model already fits
    # needs a lower learning rate, or it would only cause forgetting.
    noise, learning_rate = recipe.resolve_noise_and_learning_rate(is_distilled=False)
    learning_rate *= min(0.1 + 3 * max(accuracy_drop, 0.0), 1.0)
    return replace(recipe, steps=steps, learning_rate=learning_rate, noise=_RELATIVE_NOISE * noise)


def _find_missing_classes(previous: Model, y: np.ndarray) -> list[int]:
    """Return the known classes absent from `y`, unless sampling error explains their absence.

    A tiny batch is tested together with the most recent rows.
    """
    class_counts = np.array(previous.training.class_counts)
    recent = previous.transient.recent_rows
    labels = y if recent is None else np.concatenate([recent.y.numpy(), y])
    labels = labels[-max(len(y), _MIN_ESTIMATE_ROWS) :]
    if not lacks_classes(np.bincount(labels, minlength=len(class_counts)), class_counts):
        return []
    return np.setdiff1d(np.flatnonzero(class_counts), y).tolist()


def _extend_ood_detector(previous: Model, network: Network, batch: Dataset) -> OODDetector | None:
    """Widen the thresholds, so that the rows of all batches are in distribution."""
    if (detector := previous.uncertainty.ood_detector) is None:
        return None
    sample = TrainingSample.from_dataset(batch, previous.encoder)
    distances = network.compute_nearest_distance(network(sample.x)).numpy()
    batch_detector = sample.fit_ood_detector([distances])
    return detector.merge_ranges(batch_detector, previous.encoder.column_kinds)


def _update_source_rows(previous: Model, network: Network, batch: EncodedTable) -> Tensor:
    """A centroid takes its nearest new row as its source only if it is also that row's nearest."""
    assert isinstance(network, LVC)
    rows, row_indices = batch.task.rows, batch.source_row_indices
    old_sources = previous.inspection.source_rows
    new_sources = find_source_rows(network, rows, row_indices)
    order = row_indices.argsort()
    x = rows.x[order[row_indices.searchsorted(new_sources.numpy(), sorter=order)]]
    nearest = network.search_centroids(x, 0).indices.gather(1, network.labels[:, None])[:, 0]
    is_mutual = nearest == torch.arange(len(nearest))
    is_replaced = (new_sources >= 0) & (is_mutual | (old_sources < 0))
    return torch.where(is_replaced, new_sources, old_sources)
