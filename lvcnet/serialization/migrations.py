"""Migrations between model file formats. No other module depends on an old format's keys."""

import math

import numpy as np
import torch

from lvcnet.inspection.marginals import find_support_intervals
from lvcnet.serialization.keys import Document, Tensors

# Format 1 was released in 2027, and read two-digit years as at most 49 years in the future.
_FORMAT_1_LAST_YEAR = 2076
# Format 1 set every coordinate of a class's centroids above this value until the class had rows.
_FORMAT_1_INACTIVE_COORDINATE = 1000
_FORMAT_1_MAX_CATEGORIES = 200
# The order of the list "feature_counts" in format 2.
_FORMAT_2_TRANSFORMS = ("soft_clip", "hard_clip", "indicator", "missing", "sine", "lookup")


def migrate_document(document: Document, tensors: Tensors) -> tuple[Document, Tensors]:
    """Apply each migration from the document's format version to the current one."""
    for migrate in (_migrate_format_1, _migrate_format_2)[document["format_version"] - 1 :]:
        document, tensors = migrate(document, tensors)
    return document, tensors


def _migrate_format_2(document: Document, tensors: Tensors) -> tuple[Document, Tensors]:
    """Format 3 stores the feature counts by transform name, and any monotonic constraints."""
    counts = dict(zip(_FORMAT_2_TRANSFORMS, document["feature_counts"], strict=True))
    # A format 1 model that was saved again in format 2 has no "taught" key.
    statistics = {"taught": False} | document["facts"]
    if document["spread"] is not None:
        tensors = tensors | _migrate_format_2_histograms(tensors)
    if document["marginals"] is not None:
        tensors = tensors | {"marginals.support": _estimate_format_2_support(document, tensors)}
    return document | {"feature_counts": counts, "facts": statistics, "monotonic": None}, tensors


def _migrate_format_2_histograms(tensors: Tensors) -> Tensors:
    """Format 2 has the same number of bins in every column, and no design effects."""
    column_count, edge_count = tensors["spread.marks"].shape
    return {
        "spread.marks": tensors["spread.marks"].flatten(),
        "spread.shares": tensors["spread.shares"].flatten(),
        "spread.edge_counts": torch.from_numpy(np.full(column_count, edge_count, np.int32)),
        "spread.design_effects": torch.from_numpy(np.ones(column_count, np.float16)),
    }


def _estimate_format_2_support(document: Document, tensors: Tensors) -> torch.Tensor:
    """Treat the stored quantiles and range of each numeric column as a discrete distribution."""
    levels, is_missing, ranges = (
        tensors[f"marginals.{key}"].numpy() for key in ("levels", "blank", "ends")
    )
    support = []
    for index, column in enumerate(document["columns"]):
        if column["kind"] != "category":
            values = np.append(levels[~is_missing[:, index], index], ranges[:, index])
            intervals = find_support_intervals(np.sort(values).repeat(2))
            support += [(index, *interval) for interval in intervals]
    return torch.from_numpy(np.array(support, float).reshape(-1, 4))


def _migrate_format_1(document: Document, tensors: Tensors) -> tuple[Document, Tensors]:
    """Fill in the keys that format 2 added, with the values that format 1 assumed."""
    tensors, network, statistics = dict(tensors), dict(document["network"]), document["facts"]
    source, centers = tensors["features.source"], tensors["features.centre"]
    columns = [
        _migrate_format_1_column(column, centers[source == index].abs().tolist())
        for index, column in enumerate(document["columns"])
    ]
    layout = document["layout"]
    # Format 1 has no class counts, so the classes are taken to be balanced.
    class_counts = [statistics["rows_seen"] // network["n_classes"] + 1] * network["n_classes"]
    if "network.centroids" in tensors:
        is_inactive = (tensors["network.centroids"] > _FORMAT_1_INACTIVE_COORDINATE).all(1)
        if inactive_classes := tensors["network.labels"][is_inactive].unique().tolist():
            tensors["network.centroids"][is_inactive] = 0
            network["inactive_classes"] = inactive_classes
            for label in inactive_classes:
                class_counts[label] = 0
    # It has no lookup features.
    tensors["features.table_size"] = torch.zeros(len(source), dtype=torch.int32)
    tensors["features.tables"] = torch.zeros(0)
    # Its error rates are point estimates, and take the place of the risk bound.
    for name in "thresholds", "errors":
        tensors[f"promise.{name}"] = tensors.pop(f"calibration.{name}").double()
    return document | {
        "columns": columns,
        "layout": layout and {key: value for key, value in layout.items() if key != "encoding"},
        "network": network,
        "feature_counts": [*document["feature_counts"], 0],
        "facts": statistics | {"class_rows": class_counts, "commonest_class": None},
        "promise": {"n_rows": statistics["validation_rows"]},
        "policy": {"target_error": document["target_error"]},
        "identifiers": [],
        "exact_labels": False,
        **dict.fromkeys(["class_weight", "weight_column"]),
        **dict.fromkeys(["familiar", "spread", "marginals", "profiles"]),
    }, tensors


def _migrate_format_1_column(old: Document, center_magnitudes: list[float]) -> Document:
    column = {key: old[key] for key in ("name", "kind", "missing") if key in old}
    if old["kind"] == "category":
        categories = old.get("categories", [])
        is_open_set = len(categories) >= _FORMAT_1_MAX_CATEGORIES
        return column | {"categories": categories, "open_ended": is_open_set}
    if old["kind"] == "date":
        return column | {"dayfirst": old.get("dayfirst"), "last_year": _FORMAT_1_LAST_YEAR}
    max_magnitude = 10.0 ** math.ceil(math.log10(max([10.0, *center_magnitudes])))
    decimal = old.get("decimal", ".")
    separators = ".," if "decimal" in old and max_magnitude > 100 else decimal
    return column | {
        "decimal": decimal,
        "marks": separators,
        "unit": None,
        "largest": max_magnitude,
    }
