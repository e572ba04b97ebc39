"""The typed parts of a fitted `Model`, apart from its encoder and network."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from lvcnet.datasets.files import FileLayout
from lvcnet.datasets.seen_rows import SeenRows
from lvcnet.inspection.marginals import Marginals
from lvcnet.inspection.prototypes import PrototypeProfiles
from lvcnet.nn import Network
from lvcnet.uncertainty.calibration import Calibration
from lvcnet.uncertainty.drift import DriftDetector
from lvcnet.uncertainty.ood import OODDetector
from lvcnet.uncertainty.risk_control import SelectiveRiskBound


@dataclass(frozen=True)
class InputSchema:
    """Properties of the training table that determine how inference data is read."""

    target: str
    identifiers: list[str]  # dropped columns that are copied to the predictions file
    weight_column: str | None = None
    has_column_names: bool = False
    exact_labels: bool = False  # whether spelling variants were kept as distinct values
    layout: FileLayout | None = None  # None if the training data did not come from a file


@dataclass(frozen=True)
class Uncertainty:
    """Calibration and the abstention criteria. Format 1 model files have no detectors."""

    calibration: Calibration
    risk_bound: SelectiveRiskBound
    ood_detector: OODDetector | None
    drift_detector: DriftDetector | None


@dataclass(frozen=True)
class InspectionData:
    """Training statistics for explanations. Format 1 model files have only the first two."""

    importances: Tensor  # permutation importance of each encoder column
    source_rows: Tensor  # the training row index nearest to each centroid; empty without centroids
    marginals: Marginals | None
    prototypes: PrototypeProfiles | None  # None without centroids


@dataclass(frozen=True)
class TrainingRecord:
    """The configuration and statistics of the fit that produced a model."""

    recipe: str
    settings: dict[str, Any]  # the recipe's settings and the seed, as JSON values
    class_weight: str | list[float] | None  # "balanced", or one factor for each class
    class_counts: list[int]
    most_frequent_class: int | None  # by total row weight; None in a format 1 model file
    source_row_count: int  # over all batches, rows without a label included
    validation_row_count: int
    validation_accuracy: float
    is_distilled: bool
    # Recipe-specific JSON values for reports, such as `best_epoch`. No prediction depends on them.
    # Keys that start with an underscore are omitted from metrics.json.
    metadata: dict[str, Any]

    def to_metrics(self) -> dict[str, Any]:
        """Return this record's entries of metrics.json."""
        return {
            "validation_accuracy": self.validation_accuracy,
            "validation_rows": self.validation_row_count,
            "taught": self.is_distilled,
        } | {name: value for name, value in self.metadata.items() if not name.startswith("_")}


class RecentRows(NamedTuple):
    """Predictions for a window of the latest `partial_fit` rows."""

    logits: Tensor  # computed before the model trained on the row's batch
    y: Tensor
    training_weights: Tensor  # sample weights times class weights
    is_active: Tensor  # whether the row's class had centroids before its batch
    sample_weights: Tensor
    group_keys: Tensor  # equal for the rows of a group, or without groups for duplicates
    is_new: Tensor  # whether the row and its group are known to be absent from earlier batches

    def take_rows(self, mask: Tensor) -> "RecentRows":
        return RecentRows._make(tensor[mask] for tensor in self)


class MeasuredModel(NamedTuple):
    """The last network whose calibration and risk bound were fitted on new rows."""

    network: Network
    calibration: Calibration
    risk_bound: SelectiveRiskBound


@dataclass(frozen=True)
class TransientState:
    """Row-level state. It is omitted from the model file, which must hold no training row."""

    plot_data: dict[str, Tensor] = field(default_factory=dict)  # for the model's report hooks
    is_incremental: bool = False  # whether `partial_fit` has been called; the rest is its state
    seen_rows: SeenRows | None = None  # None if it is unknown what the model has trained on
    recent_rows: RecentRows | None = None
    measured_model: MeasuredModel | None = None  # None if it is the current model
