"""The calibration and risk bound of a model that `partial_fit` has trained on another batch."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lvcnet.datasets.encoding import EncodedTable
from lvcnet.inspection.attributions import build_reference_rows
from lvcnet.model import Model
from lvcnet.model_selection.splits import Grouping
from lvcnet.model_state import MeasuredModel, RecentRows, Uncertainty
from lvcnet.nn import LVC, Network
from lvcnet.training.replay import lacks_classes
from lvcnet.uncertainty.calibration import Calibration
from lvcnet.uncertainty.holdout import HoldoutPredictions
from lvcnet.uncertainty.risk_control import SelectiveRiskBound

_MIN_CALIBRATION_ROWS, _MAX_CALIBRATION_ROWS = 500, 2000
# The total variation distance from the class priors up to which rows may recalibrate the model.
_MAX_PRIOR_SHIFT = 0.25
# With fewer new rows, they are not representative, or their logits predate too much training.
_MIN_NEW_FRACTION = 0.5
_SYNTHETIC_ROW_COUNT = 512


def get_calibration_row_count(model: Model) -> int:
    """With fewer rows than the current risk bound used, the new bound would accept fewer rows."""
    n_rows = model.uncertainty.risk_bound.n_rows
    return int(np.clip(n_rows, _MIN_CALIBRATION_ROWS, _MAX_CALIBRATION_ROWS))


def is_representative(y: np.ndarray, is_new: np.ndarray, class_counts: np.ndarray) -> bool:
    """Whether most rows are new, and the labels `y` of those match the training `class_counts`."""
    sample_counts = np.bincount(y[is_new], minlength=len(class_counts))
    frequencies = sample_counts / max(int(sample_counts.sum()), 1)
    prior_shift = float(np.abs(frequencies - class_counts / class_counts.sum()).sum() / 2)
    return (
        _is_mostly_new(is_new)
        and prior_shift <= _MAX_PRIOR_SHIFT
        and int(np.count_nonzero(sample_counts)) > 1
        and not lacks_classes(sample_counts, class_counts)
    )


def append_recent_rows(
    previous: Model, network: LVC, batch: EncodedTable, row_keys: np.ndarray, is_new: np.ndarray
) -> RecentRows:
    """Add `batch` to the window of recent rows. `network` has not yet trained on it."""
    data, (x, y, training_weights) = batch.data, batch.task.rows
    keys = row_keys.astype(float) if data.grouping.keys is None else data.grouping.keys
    arrays = (torch.from_numpy(array[batch.order]) for array in (data.weights, keys, is_new))
    # Rows of a class that was inactive say nothing about the calibration.
    is_active = ~torch.isin(y, torch.tensor(network.inactive_classes, dtype=torch.long))
    recent = RecentRows(network(x), y, training_weights, is_active, *arrays)
    if (earlier := previous.transient.recent_rows) is not None:
        recent = RecentRows._make(map(torch.cat, zip(earlier, recent, strict=True)))
    # A model that has seen few rows changes quickly, so its older logits become stale.
    window = max(_MIN_CALIBRATION_ROWS, previous.training.source_row_count // 2)
    window = min(window, _MAX_CALIBRATION_ROWS)
    return RecentRows._make(tensor[-window:].clone() for tensor in recent)


def recalibrate_model(
    previous: Model,
    old_network: Network,
    new_network: Network,
    x: Tensor,
    recent: RecentRows,
    class_counts: np.ndarray,
) -> tuple[Uncertainty, MeasuredModel | None]:
    """Return the uncertainty of `new_network`, and its `TransientState.measured_model`.

    `old_network` is that of `previous`, on the CPU. Only new rows can sharpen the probabilities or
    tighten the bound. `x` has the encoded rows of the batch, with which `recent` ends.
    """
    uncertainty = previous.uncertainty
    rows = recent.take_rows(recent.is_active)
    min_rows = min(get_calibration_row_count(previous), previous.training.source_row_count // 2)
    y, is_new = rows.y.numpy(), rows.is_new.numpy()
    is_batch_new = _is_mostly_new(recent.is_new[-len(x) :].numpy())
    if is_batch_new and is_new.sum() >= min_rows and is_representative(y, is_new, class_counts):
        return _refit_uncertainty(uncertainty, rows.take_rows(rows.is_new)), None
    measured = previous.transient.measured_model or MeasuredModel(
        old_network, uncertainty.calibration, uncertainty.risk_bound
    )
    x = x[:: len(x) // _MAX_CALIBRATION_ROWS + 1]
    if previous.inspection.marginals is not None:  # a batch may be tiny, or lack classes
        x = torch.cat([x, build_reference_rows(previous, _SYNTHETIC_ROW_COUNT)])
    measured_logits, logits = measured.network(x), new_network(x)
    calibration = measured.calibration
    if not (is_batch_new and _is_mostly_new(recent.is_new.numpy())):
        # Further passes over known rows raise the confidence, but not the accuracy.
        candidates = [calibration, calibration.match_mean_confidence(measured_logits, logits)]
        if len(y) >= min_rows and is_representative(y, np.ones(len(y), bool), class_counts):
            candidates.append(Calibration.fit(rows.logits, rows.y, rows.training_weights))
        calibration = min(candidates, key=lambda candidate: candidate.inverse_temperature)
    risk_bound = measured.risk_bound.transfer_to_model(
        measured.calibration.compute_probabilities(measured_logits).numpy(),
        calibration.compute_probabilities(logits).numpy(),
    )
    return replace(uncertainty, calibration=calibration, risk_bound=risk_bound), measured


def _is_mostly_new(is_new: np.ndarray) -> bool:
    return bool(is_new.sum() >= _MIN_NEW_FRACTION * len(is_new))


def _refit_uncertainty(uncertainty: Uncertainty, rows: RecentRows) -> Uncertainty:
    """Fit the calibration and the risk bound on the test-then-train predictions of `rows`."""
    calibration = Calibration.fit(rows.logits, rows.y, rows.training_weights)
    predictions = HoldoutPredictions(
        calibration.compute_probabilities(rows.logits).numpy(),
        rows.y.numpy(),
        rows.sample_weights.numpy(),
        Grouping.from_keys(rows.group_keys.numpy()).groups,
    )
    risk_bound = SelectiveRiskBound.fit([predictions], [predictions.probabilities.max(1)])
    return replace(uncertainty, calibration=calibration, risk_bound=risk_bound)
