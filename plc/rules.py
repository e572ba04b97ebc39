"""Formatting of a fitted piecewise linear classifier in the input columns' names and units."""

import math
from collections import Counter

import numpy as np
import pandas as pd

from lvcnet.io.writing import escape_control_characters
from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.table import Column, format_column_name, get_source_column_indices
from lvcnet.preprocessing.encoder import Encoder
from plc.module import PiecewiseLinear
from plc.scale import FeatureScale


def build_plane_table(network: PiecewiseLinear, encoder: Encoder) -> pd.DataFrame:
    """Return one row per plane, whose value is the sum of coefficient x term, plus "(constant)".

    A term is a numeric column, a date in days since 1970, an indicator in brackets, or a target
    encoding whose values `format_rules` lists.
    """
    features = encoder.features
    weights, bias = np.split(network.planes.detach().cpu().double().numpy(), [-1], axis=1)
    is_used = features.output_scale.numpy() != 0
    # A lookup table is printed in feature units, so its coefficient is not rescaled.
    is_lookup = features.transforms.numpy() == FeatureTransform.LOOKUP
    scale = FeatureScale.from_encoder(encoder)
    factors, offsets = np.where(is_lookup, 1, scale.factors), np.where(is_lookup, 0, scale.offsets)
    table = np.column_stack([(weights * factors)[:, is_used], bias[:, 0] - weights @ offsets])
    term_names = [name for name, used in zip(_format_terms(encoder), is_used, strict=True) if used]
    plane_names = [f"h{index + 1}" for index in range(len(table))]
    return pd.DataFrame(table, plane_names, [*term_names, "(constant)"])


def format_planes(network: PiecewiseLinear, encoder: Encoder) -> list[str]:
    """Format each plane as a formula, such as `0.31*age - 1.2*[sex is male] + 4`."""
    table, features = build_plane_table(network, encoder), encoder.features
    # A column whose center is large relative to its range cancels against the constant, so the
    # coefficients need more significant digits.
    max_offset = float((features.center * features.slope * features.output_scale).abs().max())
    digit_count = 6 + math.ceil(math.log10(max(max_offset, 1)))
    suffixes = [f"*{name}" for name in table.columns[:-1]] + [""]
    return [
        " ".join(
            f"{'-' if coefficient < 0 else '+'} {abs(coefficient):.{digit_count}g}{suffix}"
            for coefficient, suffix in zip(coefficients, suffixes, strict=True)
        ).removeprefix("+ ")
        for coefficients in table.to_numpy()
    ]


def format_inequality(formula: str, side: int) -> str:
    return f"{formula} > 0" if side > 0 else f"{formula} <= 0"


def format_rules(network: PiecewiseLinear, encoder: Encoder, classes: np.ndarray) -> str:
    """Format the planes, one rule for each region, and the definitions of the terms."""
    formulas = format_planes(network, encoder)
    lines = [f"h{index + 1} = {formula}" for index, formula in enumerate(formulas)] + [""]
    for code, label in zip(network.codes.tolist(), network.labels.tolist(), strict=True):
        inequalities = (format_inequality(f"h{index + 1}", side) for index, side in enumerate(code))
        lines.append(f"{classes[label]} if {' and '.join(inequalities) or 'anything'}")
    lines += [
        "",
        "A row that meets no rule takes the one whose broken conditions have the least summed |h|.",
        "A bracket is 1 if true, else 0.",
        "A date counts as days since 1970.",
        "Numbers beyond these limits count as the limit, and a missing one as their midpoint:",
        *_format_clip_ranges(encoder),
        *_format_target_encodings(encoder),
    ]
    return "\n".join(map(escape_control_characters, lines))


def format_special_note(column: Column) -> str:
    """Return the text that follows the value that a missing number of `column` counts as."""
    if column.kind != "number" or not column.special_values:
        return ""
    return f" (also for the codes {', '.join(f'{code:.15g}' for code in column.special_values)})"


def _format_terms(encoder: Encoder) -> list[str]:
    """Return the display name of each feature."""
    features, names, prefix_counts = encoder.features, [], Counter[str]()
    for index, transform in enumerate(features.transforms.tolist()):
        column = encoder.columns[encoder.feature_columns[index]]
        if transform == FeatureTransform.MISSING:
            names.append(f"[{column.name} is missing]")
        elif column.kind != "category" and transform == FeatureTransform.INDICATOR:
            names.append(f"[{column.name} is {float(features.center[index]):.15g}]")
        elif column.kind != "category":
            names.append(column.name)
        elif transform == FeatureTransform.INDICATOR:
            names.append(f"[{column.name} is {column.categories[int(features.center[index])]}]")
        else:
            prefix = "score" if transform == FeatureTransform.LOOKUP else "words"
            prefix_counts[prefix + column.name] += 1
            names.append(f"{prefix}{prefix_counts[prefix + column.name]}({column.name})")
    return names


def _format_clip_ranges(encoder: Encoder) -> list[str]:
    """Format the range of each hard-clipped feature, in input units."""
    features, term_names, lines = encoder.features, _format_terms(encoder), []
    soft_clip_count, hard_clip_count = features.counts[:2]
    for index in range(soft_clip_count, soft_clip_count + hard_clip_count):
        column = encoder.columns[encoder.feature_columns[index]]
        name = term_names[index] if column.kind == "category" else format_column_name(column)
        center, half_width = float(features.center[index]), 1 / float(features.slope[index])
        limits = f"{center - half_width:.10g} to {center + half_width:.10g}"
        lines.append(f"  {name}: {limits}{format_special_note(column)}")
    return lines


def _format_target_encodings(encoder: Encoder) -> list[str]:
    """Format the value of each category or word in the target-encoded terms."""
    features, lines = encoder.features, []
    tables = features.tables.split(features.table_size.tolist())
    column_indices = get_source_column_indices(encoder.columns)
    for index, term_name in enumerate(_format_terms(encoder)):
        source = int(features.source[index])
        column = encoder.columns[column_indices[source]]
        if column.kind != "category":
            continue
        if len(tables[index]):
            table = tables[index] * features.output_scale[index] - features.output_offset[index]
            unseen_value, *values = table.tolist()
            entries = [*zip(column.categories, values, strict=True), ("any other", unseen_value)]
            lines.append(f"{term_name} is 0 for a missing cell, and else:")
        elif source >= len(encoder.columns):
            first_source = column_indices.index(column_indices[source], len(encoder.columns))
            score_index = source - first_source
            entries = [(word, scores[score_index]) for word, scores in column.words.items()]
            lines.append(f"{term_name} is the sum, over the words that the cell has, of:")
        else:
            continue
        lines += [f"  {name}: {value:.6g}" for name, value in entries]
    return lines
