"""The keys of the model file, mapped explicitly so that a rename in the code cannot change them."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from lvcnet.datasets.files import FileLayout
from lvcnet.inspection.marginals import Marginals
from lvcnet.inspection.prototypes import PrototypeProfiles
from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.dates import DateColumn
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.parsing.schema import MonotonicConstraints
from lvcnet.quantization.features import IntegerFeatures
from lvcnet.quantization.head import IntegerHead
from lvcnet.uncertainty.decision_rule import DecisionRule
from lvcnet.uncertainty.drift import DriftDetector
from lvcnet.uncertainty.ood import OODDetector
from lvcnet.uncertainty.risk_control import SelectiveRiskBound

Document = dict[str, Any]
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class ObjectKeys:
    """Maps the keys of one JSON object to the attributes of `cls`."""

    cls: type
    attributes: dict[str, str]

    def to_json(self, instance: object) -> Document:
        return {key: getattr(instance, name) for key, name in self.attributes.items()}

    def from_json(self, entries: Document, **arguments: Any) -> Any:
        """Construct `cls`. An absent key takes its default, and an unknown one raises KeyError."""
        attributes = {self.attributes[key]: value for key, value in entries.items()}
        return self.cls(**attributes, **arguments)


@dataclass(frozen=True)
class SectionKeys:
    """An optional dataclass, stored as the JSON object `name` and the tensors `name.KEY`."""

    name: str
    values: ObjectKeys
    arrays: dict[str, str] = field(default_factory=dict)  # tensor key: NumPy array attribute

    def write_section(self, instance: object, document: Document, tensors: Tensors) -> None:
        document[self.name] = None if instance is None else self.values.to_json(instance)
        if instance is not None:
            for key, name in self.arrays.items():
                tensors[f"{self.name}.{key}"] = torch.tensor(getattr(instance, name), device="cpu")

    def read_section(self, document: Document, tensors: Tensors) -> Any:
        if document[self.name] is None:
            return None
        arrays = {name: tensors[f"{self.name}.{key}"].numpy() for key, name in self.arrays.items()}
        return self.values.from_json(document[self.name], **arrays)


DECISION_RULE = ObjectKeys(
    DecisionRule,
    {
        "target_error": "target_error",
        "threshold": "threshold",
        "positive": "positive",
        "costs": "costs",
    },
)
LAYOUT = SectionKeys(
    "layout",
    ObjectKeys(
        FileLayout,
        {
            "target_position": "target_position",
            "format": "format",
            "header": "header",
            "second_header": "second_header",
            "missing": "missing",
            "separator": "separator",
            "sheet": "sheet",
        },
    ),
)
MONOTONIC = SectionKeys(
    "monotonic",
    ObjectKeys(MonotonicConstraints, {"class": "class_index", "directions": "directions"}),
)
RISK_BOUND = SectionKeys(
    "promise",
    ObjectKeys(SelectiveRiskBound, {"n_rows": "n_rows"}),
    {"thresholds": "thresholds", "errors": "errors"},
)
OOD_DETECTOR = SectionKeys(
    "familiar",
    ObjectKeys(
        OODDetector,
        {
            "most_blanks": "max_missing_count",
            "most_length": "max_l2_norm",
            "most_remoteness": "max_nearest_distance",
        },
    ),
    {"low": "low", "high": "high"},
)
DRIFT_DETECTOR = SectionKeys(
    "spread",
    ObjectKeys(DriftDetector, {"n_rows": "n_rows"}),
    {
        "marks": "bin_edges",
        "shares": "bin_fractions",
        "edge_counts": "edge_counts",
        "design_effects": "design_effects",
    },
)
MARGINALS = SectionKeys(
    "marginals",
    ObjectKeys(Marginals, {}),
    {
        "levels": "levels",
        "blank": "is_missing",
        "ends": "ranges",
        "decimals": "decimals",
        "support": "support",
    },
)
PROTOTYPES = SectionKeys(
    "profiles",
    ObjectKeys(PrototypeProfiles, {}),
    {
        "shares": "row_fractions",
        "accuracies": "accuracies",
        "typical": "typical_values",
        "blank": "is_missing",
    },
)
INTEGER_FEATURES = SectionKeys(
    "integer_features",
    ObjectKeys(IntegerFeatures, {}),
    {
        "input_scales": "input_scales",
        "ramps": "ramps",
        "indicators": "indicators",
        "tables": "tables",
        "table_values": "table_values",
        "specials": "specials",
        "steps": "steps",
        "offsets": "offsets",
    },
)
INTEGER_HEAD = SectionKeys(
    "integer_head",
    ObjectKeys(
        IntegerHead,
        {
            "kind": "kind",
            "tanh_count": "tanh_count",
            "limit": "limit",
            "logit_step": "logit_step",
            "penalty_offset": "penalty_offset",
        },
    ),
    {
        "weights": "weights",
        "biases": "biases",
        "shifts": "shifts",
        "multipliers": "multipliers",
        "tanh_table": "tanh_table",
        "prototypes": "prototypes",
        "class_sizes": "class_sizes",
        "vote_bonuses": "vote_bonuses",
        "rule_penalties": "rule_penalties",
    },
)

_COLUMN = {"name": "name", "missing": "missing_tokens"}
# By the value of a column's "kind" key.
COLUMNS = {
    "number": ObjectKeys(
        NumberColumn,
        _COLUMN
        | {
            "decimal": "decimal",
            "marks": "separators",
            "unit": "unit",
            "currency": "currency",
            "clock": "clock",
            "largest": "max_magnitude",
            "binary": "is_binary",
            "shares": "is_fraction",
            "special_values": "special_values",
        },
    ),
    "date": ObjectKeys(
        DateColumn,
        _COLUMN | {"dayfirst": "dayfirst", "marks": "separators", "last_year": "last_year"},
    ),
    "category": ObjectKeys(
        CategoryColumn,
        _COLUMN | {"categories": "categories", "open_ended": "is_open_set", "words": "words"},
    ),
}

# The keys of "feature_counts".
TRANSFORMS = {
    "soft_clip": FeatureTransform.SOFT_CLIP,
    "hard_clip": FeatureTransform.HARD_CLIP,
    "indicator": FeatureTransform.INDICATOR,
    "missing": FeatureTransform.MISSING,
    "sine": FeatureTransform.SINE,
    "lookup": FeatureTransform.LOOKUP,
}
# Tensor key: attribute of `Features`.
FEATURE_TENSORS = {
    "features.source": "source",
    "features.centre": "center",
    "features.slope": "slope",
    "features.gain": "output_scale",
    "features.shift": "output_offset",
    "features.table_size": "table_size",
    "features.tables": "tables",
}
# Key of "facts": attribute of `TrainingRecord`. The remaining keys are its `metadata`.
TRAINING_STATISTICS = {
    "validation_accuracy": "validation_accuracy",
    "validation_rows": "validation_row_count",
    "taught": "is_distilled",
    "rows_seen": "source_row_count",
    "class_rows": "class_counts",
    "commonest_class": "most_frequent_class",
}
