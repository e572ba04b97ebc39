"""The output of a recipe's training."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from lvcnet.nn import Network


@dataclass(frozen=True)
class FitResult:
    """The trained networks, on the CPU and not yet calibrated."""

    final_model: Network
    # Has not trained on the validation rows, so it is the one that is scored and calibrated.
    validation_model: Network
    metadata: dict[str, Any] = field(default_factory=dict)  # for `TrainingRecord.metadata`
    feature_scales: Tensor | None = None  # `final_model` takes the features times these
    plot_data: dict[str, Tensor] = field(default_factory=dict)
    # False if `validation_model` had to train on the validation rows, so none counts as held out.
    has_holdout: bool = True
