"""The floating-point C export, which takes numbers and text."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lvcnet.export.c import literals
from lvcnet.export.c.character_tables import CharacterTables
from lvcnet.export.c.rendering import CFiles, render_templates
from lvcnet.export.c.string_tables import AMBIGUOUS_CODE, ColumnTables
from lvcnet.export.model_spec import ModelSpec
from lvcnet.export.normalization import MISSING_CODE, UNSEEN_CODE
from lvcnet.ops.features import CLIP_LIMIT, FeatureTransform
from lvcnet.ops.head_spec import (
    MAX_SQUARED_DISTANCE,
    MIN_SQUARED_DISTANCE,
    CentroidHead,
    HeadSpec,
    RegionHead,
    RuleHead,
    has_reject_mode,
)
from lvcnet.quantization.head_quantizer import validate_head
from lvcnet.uncertainty.ood import RejectReason

if TYPE_CHECKING:
    from lvcnet.ops.numba.folded_layer import FoldedLayer

# The C expression for feature j, in terms of `cell`, `U` and the functions in features.c.jinja.
TRANSFORM_EXPRESSIONS = {
    FeatureTransform.SOFT_CLIP: f"apply_soft_clip(clip_value(U, {CLIP_LIMIT:.1f}f))",
    FeatureTransform.HARD_CLIP: "clip_value(U, 1.0f)",
    FeatureTransform.INDICATOR: "compute_indicator(cell, center[j])",
    FeatureTransform.MISSING: "(isnan(cell) ? 1.0f : 0.0f)",
    FeatureTransform.SINE: "sinf((float)fmod(U, 6.283185307179586))",
    FeatureTransform.LOOKUP: (
        "interpolate_table("
        "U, tables + table_offsets[j], table_offsets[j + 1] - table_offsets[j] - 1)"
    ),
}
HEAD_TEMPLATES = {
    CentroidHead: "centroid_head.c.jinja",
    RegionHead: "region_head.c.jinja",
    RuleHead: "rule_head.c.jinja",
}
# The suffixes of the header's enum constants, which are part of the public C interface.
_REASON_SUFFIXES = {
    RejectReason.NONE: "NONE",
    RejectReason.MOSTLY_MISSING: "BLANK",
    RejectReason.OUT_OF_RANGE: "OUT_OF_RANGE",
    RejectReason.UNSEEN_CATEGORIES: "UNSEEN",
    RejectReason.TOO_DISTANT: "REMOTE",
    RejectReason.EMPTY_REGION: "EMPTY_REGION",
    RejectReason.LOW_CONFIDENCE: "UNSURE",
}


def render_float_files(spec: ModelSpec, header_name: str) -> CFiles:
    """Render the source file and header. Their `byte_count` is that of the constant arrays."""
    validate_head(spec.head)
    array_sizes: list[int] = []

    def format_array(name: str, values: Any, c_type: str = "") -> str:
        array_sizes.append(literals.count_array_bytes(values, c_type))
        return literals.format_array(name, values, c_type)

    context = _build_context(spec) | {"format_array": format_array}
    source, header = render_templates("model", header_name, spec.classes, context)
    return CFiles(source, header, sum(array_sizes))


def _fold_layer(head: HeadSpec) -> "FoldedLayer | None":
    """Return the layer of a head with bins. Its `ramp_table` has no padding or unused rows."""
    if not isinstance(head, CentroidHead) or not len(head.ramp_sources):
        return None
    from lvcnet.ops.numba.folded_layer import fold_ramps

    layer = fold_ramps(head.weight, head.bias, head.ramp_sources, head.ramp_edges)
    bin_counts = np.diff(layer.bin_offsets)
    is_used = np.repeat(bin_counts > 0, bin_counts + 1)
    return layer._replace(
        ramp_table=layer.ramp_table[is_used, : len(head.weight)],
        bin_offsets=np.unique(layer.bin_offsets),
    )


def _build_context(spec: ModelSpec) -> dict[str, Any]:
    """Return the template variables: the fields of `spec` and values derived from them."""
    # Features are sorted by transform, so each group is (expression, start index, stop index).
    transforms, transform_groups = spec.features.transforms, {}
    for transform in map(FeatureTransform, np.unique(transforms)):
        start, stop = transforms.searchsorted([transform, transform + 1])
        transform_groups[transform] = TRANSFORM_EXPRESSIONS[transform], start, stop
    checks_occupancy = has_reject_mode(spec.head) and spec.confidence_threshold is None
    return vars(spec) | {
        "FeatureTransform": FeatureTransform,
        "reason_suffixes": _REASON_SUFFIXES,
        "special_codes": {
            "MISSING_CODE": MISSING_CODE,
            "UNSEEN_CODE": UNSEEN_CODE,
            "AMBIGUOUS_CODE": AMBIGUOUS_CODE,
        },
        "min_squared_distance": MIN_SQUARED_DISTANCE,
        "max_squared_distance": MAX_SQUARED_DISTANCE,
        "feature_cell_indices": spec.feature_cell_indices,
        "transform_groups": transform_groups,
        "table_offsets": np.cumsum([0, *spec.features.table_size]),
        "head_template": HEAD_TEMPLATES[type(spec.head)],
        "layer": _fold_layer(spec.head),
        "checks_occupancy": checks_occupancy,
        "column_tables": list(map(ColumnTables.from_input, spec.text_inputs)),
        "characters": CharacterTables.from_inputs(spec.text_inputs) if spec.text_inputs else None,
    }
