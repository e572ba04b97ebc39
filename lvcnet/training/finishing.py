"""Postprocessing of trained networks: calibration, the risk bound and inspection statistics."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lvcnet.datasets.encoding import MAX_VALIDATION_ROWS, EncodedTable
from lvcnet.errors import InputError
from lvcnet.inspection.importances import compute_permutation_importances
from lvcnet.inspection.marginals import Marginals
from lvcnet.model import Model
from lvcnet.model_state import (
    InputSchema,
    InspectionData,
    TrainingRecord,
    TransientState,
    Uncertainty,
)
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.quantization.modules import QuantizedNetwork
from lvcnet.random_streams import RandomStream
from lvcnet.settings import serialize_settings
from lvcnet.training.recipes.base import Recipe
from lvcnet.training.result import FitResult
from lvcnet.training.training_sample import TrainingSample, find_source_rows
from lvcnet.uncertainty.calibration import Calibration
from lvcnet.uncertainty.decision_rule import ARGMAX_RULE, DecisionRule
from lvcnet.uncertainty.drift import DriftDetector
from lvcnet.uncertainty.holdout import HoldoutPredictions
from lvcnet.uncertainty.risk_control import SelectiveRiskBound

_CONFIDENCE_SAMPLE_ROWS = 2000
_MIN_ROWS_FOR_DISTANCE_THRESHOLD = 10


class HoldoutEvaluation(NamedTuple):
    """A validation model's outputs on its validation rows."""

    logits: Tensor
    calibration: Calibration
    predictions: HoldoutPredictions
    row_indices: np.ndarray  # in `EncodedTable.data`


@disable_grad_on_cpu()
def evaluate_holdout(table: EncodedTable, result: FitResult) -> HoldoutEvaluation:
    """Calibrate and predict on the validation rows, or a training sample if there are none."""
    data, _, task, order = table
    training_sample = slice(None, None, math.ceil(task.n_rows / MAX_VALIDATION_ROWS))
    index = slice(task.n_train, None) if task.n_train < task.n_rows else training_sample
    rows, row_indices = task.rows.take_rows(index), order[index]
    logits = result.validation_model(rows.x)
    is_calibrated = task.transfer_set is not None and task.transfer_set.is_calibrated
    calibration = Calibration.fit(logits, rows.y, rows.weights, shrink_to_one=is_calibrated)
    predictions = HoldoutPredictions(
        calibration.compute_probabilities(logits).numpy(),
        data.y[row_indices],
        data.weights[row_indices],
        data.grouping.take_rows(row_indices).groups,
    )
    return HoldoutEvaluation(logits, calibration, predictions, row_indices)


@disable_grad_on_cpu()
def calibrated_model(
    recipe: Recipe,
    table: EncodedTable,
    outcome: FitResult,
    decision_rule: DecisionRule = ARGMAX_RULE,
    out_of_fold: Sequence[HoldoutEvaluation] = (),
    holdout: HoldoutEvaluation | None = None,
) -> Model:
    """Build a calibrated model from the networks that a recipe's module has trained.

    Parameters
    ----------
    recipe : Recipe
        The recipe that created the module.
    table : EncodedTable
        The data that the module trained on, such as `TableDataModule.table`.
    outcome : FitResult
        The result of ``module.outcome()``.
    decision_rule : DecisionRule, optional
        How classes are chosen from probabilities. The default is the argmax class.
    out_of_fold : sequence of HoldoutEvaluation, optional
        Predictions from further fits, which tighten the `target_error` bound.
    holdout : HoldoutEvaluation, optional
        The result of ``evaluate_holdout(table, outcome)``, if the caller already has it.

    Returns
    -------
    Model
        Pass it to `lvcnet.estimators.wrap` to get an estimator.
    """
    data, _, task, _ = table
    network, validation_model = outcome.final_model, outcome.validation_model
    if getattr(recipe, "max_bytes", None) and not isinstance(network, QuantizedNetwork):
        raise InputError(
            "max_bytes needs a size search and pruning, which recipe.module does not run. Fit an "
            "estimator, or run lvcnet-train"
        )
    holdout = holdout or evaluate_holdout(table, outcome)
    calibration = holdout.calibration
    sample_x = task.training.subsample_rows(_CONFIDENCE_SAMPLE_ROWS).x
    sample_logits = network(_scale_features(sample_x, outcome))
    # Distilled models need no correction: both follow their teachers' confidence.
    if validation_model is not network and task.transfer_set is None:
        calibration = calibration.match_mean_confidence(validation_model(sample_x), sample_logits)

    training = _build_training_record(recipe, table, outcome, decision_rule, holdout.predictions)
    risk_bound = SelectiveRiskBound()
    if training.validation_row_count:
        risk_bound = _fit_risk_bound(table, outcome, calibration, [holdout, *out_of_fold])
    # Centroids can coincide with training rows, so the distance threshold needs held-out rows.
    distances = []
    if training.validation_row_count >= _MIN_ROWS_FOR_DISTANCE_THRESHOLD:
        distances = [
            network.compute_nearest_distance(sample_logits).numpy(),
            validation_model.compute_nearest_distance(holdout.logits).numpy(),
        ]

    scales = outcome.feature_scales
    encoder = table.encoder if scales is None else table.encoder.scale_features(scales)
    rows = task.trainable._replace(x=_scale_features(task.trainable.x, outcome))
    sample = TrainingSample.from_dataset(data, encoder)
    marginals = Marginals.fit(encoder.columns, sample.cells_with_word_scores)
    importances = compute_permutation_importances(
        lambda x: calibration.compute_probabilities(network(x)),
        rows.x,
        encoder.feature_columns,
        network.get_used_feature_mask(),
        task.make_generator(RandomStream.PERMUTATION_IMPORTANCE),
    )
    return Model(
        kind=recipe.kind,
        classes=data.classes,
        encoder=encoder,
        network=network,
        decision_rule=decision_rule,
        schema=InputSchema(
            target=data.schema.target,
            identifiers=data.schema.identifiers + list(data.get_unused_columns(encoder.columns)),
            weight_column=data.schema.weight_column,
        ),
        uncertainty=Uncertainty(
            calibration=calibration,
            risk_bound=risk_bound,
            ood_detector=sample.fit_ood_detector(distances),
            drift_detector=DriftDetector.fit(encoder.columns, sample.cells, sample.rows.grouping),
        ),
        inspection=InspectionData(
            importances=importances,
            source_rows=find_source_rows(network, rows, table.source_row_indices),
            marginals=marginals,
            prototypes=sample.fit_prototypes(network, marginals),
        ),
        training=training,
        transient=TransientState(outcome.plot_data),
    )


def _scale_features(x: Tensor, result: FitResult) -> Tensor:
    """Convert encoded rows to the input of `result.final_model`."""
    return x if result.feature_scales is None else x * result.feature_scales


def _build_training_record(
    recipe: Recipe,
    table: EncodedTable,
    result: FitResult,
    decision_rule: DecisionRule,
    validation: HoldoutPredictions,
) -> TrainingRecord:
    data, task, class_counts = table.data, table.task, table.data.class_counts.tolist()
    probabilities = torch.from_numpy(validation.probabilities)
    is_correct = decision_rule.decide_classes(probabilities, class_counts).numpy() == validation.y
    return TrainingRecord(
        recipe=recipe.name,
        settings=serialize_settings(recipe) | {"seed": task.seed},
        class_weight=data.class_weight,
        class_counts=class_counts,
        most_frequent_class=int(data.class_weight_sums.argmax()),
        source_row_count=data.report.source_row_count,
        validation_row_count=task.n_rows - task.n_train if result.has_holdout else 0,
        validation_accuracy=float(np.average(is_correct, weights=validation.weights)),
        is_distilled=task.transfer_set is not None,
        metadata=result.metadata,
    )


def _fit_risk_bound(
    table: EncodedTable,
    result: FitResult,
    calibration: Calibration,
    evaluations: Sequence[HoldoutEvaluation],
) -> SelectiveRiskBound:
    order, confidences = pd.Index(table.order), []
    for evaluation in evaluations:
        x = table.task.rows.x[order.get_indexer(evaluation.row_indices)]
        logits = result.final_model(_scale_features(x, result))
        confidences.append(calibration.compute_probabilities(logits).amax(1).numpy())
    predictions = [evaluation.predictions for evaluation in evaluations]
    return SelectiveRiskBound.fit(predictions, confidences)
