"""The tables and text sections of the HTML report that describe the model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lvcnet.estimators import Classifier, KNNLVCClassifier, SLPLVCClassifier
from lvcnet.model import Model
from lvcnet.registry import get_report_hooks

_MAX_TEXT_LENGTH = 60_000
_OPTIONAL_LIMITS = "max_bytes", "monotonic_cst", "time_limit"  # None means that there is none
_DEFAULT_PROTOTYPE_COUNT = 12
_MAX_PROTOTYPE_COUNT = 100


def get_model_settings(model: Model) -> dict[str, Mapping[str, Any]]:
    """Return the tables of settings that `model` stores, by title."""
    training, labels = model.training, model.classes.tolist()
    rule = model.decision_rule.to_settings(model.classes)
    if len(labels) == 2:
        rule["positive"] = labels[model.positive_class]
    if rule["costs"] is not None:
        rule["costs"] = {
            label: dict(zip(labels, row, strict=True))
            for label, row in zip(labels, rule["costs"], strict=True)
        }
    class_weight: Any = training.class_weight
    if isinstance(class_weight, list):
        class_weight = dict(zip(labels, class_weight, strict=True))
    recipe = {
        name: "automatic" if value is None and name not in _OPTIONAL_LIMITS else value
        for name, value in training.settings.items()
    }
    return {"Model": recipe | {"class_weight": class_weight}, "Decision rule": rule}


def describe_columns(model: Model, dropped_columns: Mapping[str, str]) -> dict[str, str]:
    """Map every input column to its type, or to the reason that the model does not use it."""
    descriptions = dict.fromkeys(model.encoder.inputs, "not used")
    for column in model.encoder.columns:
        descriptions[column.name] = column.kind
        if column.kind == "number" and column.special_values:
            codes = ", ".join(f"{code:.12g}" for code in column.special_values)
            descriptions[column.name] += f", special values {codes}"
    return descriptions | {name: f"dropped: {reason}" for name, reason in dropped_columns.items()}


def build_text_sections(classifier: Classifier) -> dict[str, str]:
    """Return the text files of the model's report hooks by section title, truncated."""
    sections = {}
    for file_name, text in get_report_hooks(classifier.model_.kind).files(classifier).items():
        is_long = len(text) > _MAX_TEXT_LENGTH
        shown_text = text[:_MAX_TEXT_LENGTH].rpartition("\n")[0] + "\n..." if is_long else text
        sections[Path(file_name).stem.title()] = shown_text
    return sections


def select_prototypes(classifier: Classifier) -> list[tuple[Any, ...]]:
    """Return the prototypes with the most rows, taking each class's first before any second."""
    if classifier.model_.inspection.prototypes is None:
        return []
    assert isinstance(classifier, KNNLVCClassifier | SLPLVCClassifier)
    table = classifier.prototypes().iloc[:, :4]
    table = table.sort_values("(share)", ascending=False, kind="stable")
    table = table[table["(sets it apart)"] != ""]
    rank_in_class = table.groupby("(class)", sort=False).cumcount()
    count = min(max(_DEFAULT_PROTOTYPE_COUNT, len(classifier.classes_)), _MAX_PROTOTYPE_COUNT)
    selected = table[rank_in_class.rank(method="first") <= count]
    return list(selected.itertuples(index=False, name=None))
