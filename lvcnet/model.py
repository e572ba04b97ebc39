"""A fitted model and its prediction paths. Neither Lightning nor scikit-learn is imported."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lvcnet.errors import InputError
from lvcnet.model_state import (
    InputSchema,
    InspectionData,
    TrainingRecord,
    TransientState,
    Uncertainty,
)
from lvcnet.nn import Network
from lvcnet.ops.dispatch import use_cpu_default_device
from lvcnet.ops.head_spec import HeadSpec
from lvcnet.ops.scoring import KernelOutput, OutputMode, has_kernel, score_cells
from lvcnet.parsing.quoting import quote_value, quote_values
from lvcnet.parsing.records import Records, Rows
from lvcnet.preprocessing.encoder import Encoder, FeatureMap
from lvcnet.quantization.decision import IntegerDecision
from lvcnet.quantization.head import IntegerHead
from lvcnet.quantization.modules import QuantizedNetwork
from lvcnet.uncertainty.decision_rule import DecisionRule
from lvcnet.uncertainty.ood import REASON_TEXTS, OODThresholds, RejectReason, compute_l2_norm

# The confidence threshold is raised by _TIE_EPSILON * (1 - threshold), so that rows tied with it,
# such as all rows of one rule, are rejected regardless of floating-point error.
_TIE_EPSILON = 1e-5


class Predictions(NamedTuple):
    """Predicted classes, calibrated probabilities and rejection reasons, one entry for each row."""

    class_indices: np.ndarray
    probabilities: np.ndarray
    reasons: np.ndarray  # `RejectReason` values
    rejected_column_indices: np.ndarray  # the encoder column that caused the rejection, or -1

    @classmethod
    def concatenate(cls, chunks: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))

    @property
    def accepted(self) -> np.ndarray:
        return self.reasons == RejectReason.NONE


@dataclass
class Model:
    """A fitted classifier: the content of a model file, and an estimator's `model_`.

    Parameters
    ----------
    kind : str
        The key of this model in `lvcnet.registry.MODELS`, such as "slp_lvc".
    classes : ndarray of shape (n_classes,)
        The class labels, in the order of the logits.
    encoder : Encoder
        Maps a table to the network's input features.
    network : torch.nn.Module
        Maps features to logits.
    decision_rule : DecisionRule
        The `target_error`, `threshold`, `positive` and `costs` settings.
    schema : InputSchema
        The target, identifier columns and file layout of the training table.
    uncertainty : Uncertainty
        The calibration, the risk bound, and the out-of-distribution and drift detectors.
    inspection : InspectionData
        Feature importances, marginals and prototypes.
    training : TrainingRecord
        The recipe, settings and statistics of the fit.
    transient : TransientState
        Row-level state that is not saved.
    use_kernels : bool
        False predicts with torch alone, which avoids loading Numba for a few rows.
    """

    kind: str
    classes: np.ndarray
    encoder: Encoder
    network: Network
    decision_rule: DecisionRule
    schema: InputSchema
    uncertainty: Uncertainty
    inspection: InspectionData
    training: TrainingRecord
    transient: TransientState = field(default_factory=TransientState)
    use_kernels: bool = True

    def with_decision_rule(self, **settings: Any) -> Self:
        """Return this model with the rule that `DecisionRule.from_settings` builds."""
        rule = DecisionRule.from_settings(self.classes, **settings)
        if rule.threshold and rule.positive is None and self.training.most_frequent_class is None:
            raise InputError(
                f"threshold={rule.threshold:g} requires positive, because a format 1 model file "
                "has no class counts. Set positive to one of "
                f"[{quote_values(self.classes.tolist())}]"
            )
        return self if rule == self.decision_rule else replace(self, decision_rule=rule)

    def without_schema_check(self) -> Self:
        """Return this model with `Encoder.unchecked`, for rows that were already parsed once."""
        return replace(self, encoder=self.encoder.unchecked)

    def map_encoded(self, function: Callable[[Tensor], Tensor], rows: Rows | Records) -> Tensor:
        """Apply `function` to blocks of encoded `rows` on the network's device."""
        parameter = next(self.network.parameters())
        with torch.inference_mode(), use_cpu_default_device():
            blocks = self.encoder.encode_blocks(rows)
            outputs = [function(block.to(parameter)).cpu() for block in blocks]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def predict(self, rows: Rows | Records) -> np.ndarray:
        """Return each row's index into `classes`."""
        if not self.decision_rule.is_argmax:
            return self.decide_classes(torch.from_numpy(self.predict_proba(rows))).numpy()
        if (output := self._run_kernel(rows, OutputMode.ARGMAX)) is not None:
            return output.argmax_classes
        return self.map_encoded(self.network.predict, rows).numpy()

    def predict_proba(self, rows: Rows | Records) -> np.ndarray:
        """Return calibrated probabilities of shape (rows, classes)."""
        if (output := self._run_kernel(rows, OutputMode.PROBABILITIES)) is not None:
            return output.probabilities
        return self.map_encoded(lambda x: self.calibrate_logits(self.network(x)), rows).numpy()

    def predict_encoded(self, x: Tensor) -> Tensor:
        """Return class indices for the encoded rows `x`, on the device of `x`."""
        if self.decision_rule.is_argmax:
            return self.network.predict(x)
        return self.decide_classes(self.calibrate_logits(self.network(x))).to(x.device)

    def calibrate_logits(self, logits: Tensor) -> Tensor:
        """Convert the network's `logits` to calibrated float64 probabilities."""
        return self.uncertainty.calibration.compute_probabilities(logits)

    def decide_classes(self, probabilities: Tensor) -> Tensor:
        """Apply the decision rule to `probabilities`, and return class indices."""
        if (decision := self._integer_decision) is not None:
            return torch.from_numpy(decision.decide_classes(probabilities.cpu().numpy()))
        return self.decision_rule.decide_classes(probabilities, self.training.class_counts)

    @property
    def is_quantized(self) -> bool:
        """Whether the model was fitted with `max_bytes`, and so predicts in integer arithmetic."""
        return isinstance(self.network, QuantizedNetwork)

    def build_integer_decision(self, head: IntegerHead) -> IntegerDecision:
        """Convert the calibration and the decision rule for the penalties of `head`."""
        rule = self.decision_rule
        return IntegerDecision.from_rule(
            head.logit_step * self.uncertainty.calibration.inverse_temperature,
            rule.costs,
            rule.threshold,
            0 if rule.threshold is None else self.positive_class,
            self.confidence_threshold,
        )

    @property
    def positive_class(self) -> int:
        """The index of the class that `threshold` applies to, in a two-class model."""
        return self.decision_rule.get_positive_class(self.training.class_counts)

    def describe_decision_rule(self) -> list[str]:
        """Return one line that states the decision rule, or no line for argmax."""
        if self.decision_rule.costs is not None:
            return ["a row gets the class with the least expected cost"]
        if (threshold := self.decision_rule.threshold) is None:
            return []
        label = self.classes.tolist()[self.positive_class]
        return [f"a row gets {quote_value(label)} if its probability is at least {threshold:g}"]

    def describe_constraints(self) -> list[str]:
        """Return one line that states each monotonic constraint."""
        if (constraints := self.encoder.constraints) is None:
            return []
        label = quote_value(self.classes.tolist()[constraints.class_index])
        return [
            f"a higher {name} never {'lowers' if sign > 0 else 'raises'} the probability of {label}"
            for name, sign in constraints.directions.items()
        ]

    @property
    def infeasible_target_message(self) -> str | None:
        """The warning to show if no confidence threshold meets `target_error`, else None."""
        target_error = self.decision_rule.target_error
        return self.uncertainty.risk_bound.describe_infeasible_target(target_error)

    @property
    def confidence_threshold(self) -> float | None:
        """The confidence that an accepted row exceeds, or None without `target_error`.

        The risk bound holds for the argmax class only, so the threshold also excludes every row
        whose argmax class the decision rule could override.
        """
        if (target_error := self.decision_rule.target_error) is None:
            return None
        threshold = max(
            self.uncertainty.risk_bound.get_threshold(target_error),
            self.decision_rule.compute_max_overridden_confidence(),
        )
        return threshold + _TIE_EPSILON * (1 - threshold)

    @cached_property
    def ood_thresholds(self) -> OODThresholds | None:
        """The out-of-distribution thresholds, or None for a format 1 model file."""
        detector = self.uncertainty.ood_detector
        if detector is None:
            return None
        thresholds = detector.compute_thresholds(self.encoder.column_kinds)
        return thresholds.for_integer_model() if self.is_quantized else thresholds

    def predict_with_rejection(self, rows: Rows | Records) -> Predictions:
        """Return classes, probabilities and rejection reasons, parsing `rows` once."""
        return self.predict_cells_with_rejection(self.encoder.parse_table(rows))

    def predict_cells_with_rejection(self, cells: np.ndarray) -> Predictions:
        """Run `predict_with_rejection` on the output of `Encoder.parse_table`."""
        output, accept_mask = self._compute_all_outputs(cells, self.encoder.feature_map)
        class_indices, probabilities = output.argmax_classes, output.probabilities
        reasons, column_indices = self._detect_ood(cells, output)
        if (threshold := self.confidence_threshold) is None:
            is_rejected, reason = ~accept_mask, RejectReason.EMPTY_REGION
        elif (decision := self._integer_decision) is not None:
            is_rejected = decision.find_unconfident_rows(probabilities)
            reason = RejectReason.LOW_CONFIDENCE
        else:
            confidence = probabilities[np.arange(len(cells)), class_indices]
            is_rejected, reason = confidence <= threshold, RejectReason.LOW_CONFIDENCE
        reasons[is_rejected & (reasons == RejectReason.NONE)] = reason
        if not self.decision_rule.is_argmax:
            class_indices = self.decide_classes(torch.from_numpy(probabilities)).numpy()
        return Predictions(class_indices, probabilities, reasons, column_indices)

    def describe_rejections(self, predictions: Predictions) -> dict[str, pd.Categorical]:
        """Return the `reject_reason` and `reject_column` columns, with "" for an accepted row."""
        names = np.array(["", *(column.name for column in self.encoder.columns)], object)
        codes, unique_names = pd.factorize(names)  # a column may itself be named ""
        column_codes = codes[predictions.rejected_column_indices + 1]
        return {
            "reject_reason": pd.Categorical.from_codes(predictions.reasons, REASON_TEXTS),
            "reject_column": pd.Categorical.from_codes(column_codes, unique_names),
        }

    def detect_drift(self, cells: np.ndarray) -> dict[str, str]:
        """Describe each drifted column of `cells`, the output of `Encoder.parse_table`."""
        detector, columns = self.uncertainty.drift_detector, self.encoder.columns
        return {} if detector is None else detector.detect_drift(columns, cells[:, : len(columns)])

    @cached_property
    def _integer_decision(self) -> IntegerDecision | None:
        if not isinstance(self.network, QuantizedNetwork):
            return None
        return self.build_integer_decision(self.network.integer_head)

    def _get_kernel_head(self) -> HeadSpec | None:
        """Not cached, because the user may train the network or move it to another device."""
        head = self.network.get_head_spec() if self.use_kernels else None
        return head if has_kernel(head) else None

    def _run_kernel(self, rows: Rows | Records, mode: OutputMode) -> KernelOutput | None:
        """Return None if no compiled kernel supports the network."""
        if (head := self._get_kernel_head()) is None:
            return None
        cells, features = self.encoder.prepare_cells(rows)
        inverse_temperature = self.uncertainty.calibration.inverse_temperature
        output, has_infinite_cell = score_cells(
            cells, features.folding_cache, head, self.network.n_classes, inverse_temperature, mode
        )
        if has_infinite_cell:
            self.encoder.parse_table(rows)  # raises an error that names the row and column
        return output

    def _compute_all_outputs(
        self, cells: np.ndarray, features: FeatureMap
    ) -> tuple[KernelOutput, np.ndarray]:
        """Return the outputs of `OutputMode.ALL` and the mask of `Network.accepts`."""
        network = self.network
        if (head := self._get_kernel_head()) is not None:
            inverse_temperature = self.uncertainty.calibration.inverse_temperature
            cache, n_classes = features.folding_cache, network.n_classes
            extended = self.encoder.ordinary_cells.extend_lazily(cells)
            output, _ = score_cells(
                extended, cache, head, n_classes, inverse_temperature, OutputMode.ALL
            )
            return output, output.get_accept_mask(head)

        def score_block(x: Tensor) -> list[Tensor]:
            logits = network(x := x.to(next(network.parameters())))
            return [
                logits.argmax(1).cpu(),
                self.calibrate_logits(logits).cpu(),
                compute_l2_norm(x).float().cpu(),
                network.compute_nearest_distance(logits).float().cpu(),
                network.accepts(x).cpu(),
            ]

        with torch.inference_mode(), use_cpu_default_device():
            blocks = map(score_block, self.encoder.featurize_blocks(cells, features.tensors))
            *arrays, accept_mask = (torch.cat(parts).numpy() for parts in zip(*blocks, strict=True))
        return KernelOutput._make([*arrays, np.zeros(0, np.int64)]), accept_mask

    def _detect_ood(self, cells: np.ndarray, output: KernelOutput) -> tuple[np.ndarray, np.ndarray]:
        """Return `reasons` and `rejected_column_indices`: by column range, then by distance."""
        encoder, thresholds = self.encoder, self.ood_thresholds
        if thresholds is None:
            return np.zeros(len(cells), np.int8), np.full(len(cells), -1)
        reasons, column_indices = thresholds.check_column_ranges(
            np.isnan(cells[:, : len(encoder.columns)]),
            encoder.get_quantities(cells),
            self.inspection.importances.numpy(),
        )
        distance_reasons = thresholds.check_distances(output.l2_norms, output.nearest_distances)
        if not distance_reasons.any():
            return reasons, column_indices
        is_distant = (distance_reasons != RejectReason.NONE) & (reasons == RejectReason.NONE)
        if len(rows := np.flatnonzero(is_distant)):
            # Inference dates are later than training dates, so recheck without date-like columns.
            features = encoder.get_masked_feature_map(thresholds.is_date_like)
            output, _ = self._compute_all_outputs(distant_cells := cells[rows], features)
            reasons[rows] = thresholds.check_distances(output.l2_norms, output.nearest_distances)
            with use_cpu_default_device():
                blocks = encoder.featurize_blocks(distant_cells, features.tensors)
                extremes = torch.cat([encoder.find_most_extreme_column(x) for x in blocks]).numpy()
            column_indices[rows] = np.where(reasons[rows] == RejectReason.NONE, -1, extremes)
        return reasons, column_indices
