"""Format resolution for ambiguous cells, such as 4,321 and 01/02/2024.

A column is parsed with its training format. Unambiguous cells override that format only if enough
of them require the other variant and none requires the training variant. Intermediate cases raise
InputError, so adding a row can turn a prediction into an error, but never into another prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from lvcnet.errors import InputError
from lvcnet.parsing.cells import quote_cell

type FormatVariant = str | bool  # a value of `decimal` or of `dayfirst`
# Evidence is sufficient from this many cells, and this fraction of the ambiguous cell count.
_MIN_EVIDENCE_CELLS, _MIN_EVIDENCE_FRACTION = 3, 0.2
# This many cells are unlikely to be typing errors, so a lower fraction suffices.
_STRONG_EVIDENCE_CELLS, _STRONG_EVIDENCE_FRACTION = 20, 0.02


class FormatOption(NamedTuple):
    """An option that selects one of two format variants, with phrases for its error messages."""

    name: str
    variants: tuple[FormatVariant, FormatVariant]
    description: str
    ambiguity: str
    usage: str


DECIMAL_SEPARATOR = FormatOption(
    name="decimal",
    variants=(".", ","),
    description="decimal separator",
    ambiguity="whose separator could denote decimals or thousands",
    usage="""decimal=. for a decimal point or decimal="','" for a decimal comma""",
)
DATE_ORDER = FormatOption(
    name="dayfirst",
    variants=(False, True),
    description="order of day and month",
    ambiguity="whose first field could be the day or the month",
    usage="dayfirst=true or dayfirst=false",
)


class FormatEvidence(NamedTuple):
    """The number of cells with some property, and a description of the first one."""

    row_count: int
    example: str


@dataclass
class ParsedColumn:
    """A column's numeric values, and the evidence for choosing between two format variants."""

    name: str
    values: np.ndarray  # NaN if missing; ambiguous cells use the first variant until resolved
    error: str | None = None  # the message for invalid values
    inconsistency: str | None = None  # the message for valid values that contradict each other
    schema_mismatch: str | None = None  # the message for valid values that differ from training
    cell_groups: dict[str, FormatEvidence] = field(default_factory=dict)  # see `consistency`
    format_option: FormatOption | None = None
    training_variant: FormatVariant | None = None
    # For each variant, the cells that are valid only in that variant.
    evidence: dict[FormatVariant, FormatEvidence] = field(default_factory=dict)
    is_evidence_conclusive: bool = False  # whether `evidence` suffices regardless of its count
    ambiguous: FormatEvidence | None = None  # the cells whose value depends on the variant
    ambiguous_indices: np.ndarray | None = None
    alternate_values: np.ndarray | None = None  # of the ambiguous cells, in the second variant
    # The variants of the ambiguous cells without evidence. None marks a format new since training.
    prior_variants: set[FormatVariant | None] = field(default_factory=set)
    implausible_variants: set[FormatVariant] = field(default_factory=set)
    separators: str = ""  # which of "." and "," occur in the cells
    # If set, `values` has one entry per distinct category, and this is each row's index into it.
    codes: np.ndarray | None = None
    unseen: FormatEvidence | None = None  # the cells whose category was not in training
    seen_count: int = 0  # cells of known categories; may be left at 0 if `unseen` is None

    @classmethod
    def from_variant_values(
        cls, cells: pd.Series, option: FormatOption, first: np.ndarray, second: np.ndarray
    ) -> "ParsedColumn":
        """Construct from each cell's value in the two variants, with NaN where it is invalid."""

        def build_evidence(mask: np.ndarray) -> FormatEvidence:
            example = quote_cell(cells, int(mask.argmax()))
            return FormatEvidence(int(np.count_nonzero(mask)), example)

        is_first_valid, is_second_valid = first == first, second == second
        parsed = cls(str(cells.name), first, format_option=option)
        exclusive_masks = is_first_valid > is_second_valid, is_second_valid > is_first_valid
        for variant, mask in zip(option.variants, exclusive_masks, strict=True):
            if mask.any():
                parsed.evidence[variant] = build_evidence(mask)
        is_ambiguous = is_first_valid & is_second_valid & (first != second)
        if is_ambiguous.any():
            parsed.ambiguous = build_evidence(is_ambiguous)
            parsed.ambiguous_indices = np.flatnonzero(is_ambiguous)
            parsed.alternate_values = second[parsed.ambiguous_indices]
        if option.variants[1] in parsed.evidence:
            parsed.values = np.where(is_first_valid, first, second)
        return parsed

    @property
    def problem(self) -> str | None:
        """The message of the column's most serious problem, or None if it has none."""
        return self.error or self.inconsistency or self.schema_mismatch

    def apply_variant(self, variant: FormatVariant | None) -> None:
        """Set the ambiguous cells to their values in `variant`, in place."""
        option = self.format_option
        if option and self.alternate_values is not None and variant == option.variants[1]:
            self.values[self.ambiguous_indices] = self.alternate_values

    def merge_evidence(self, chunk: "ParsedColumn") -> "ParsedColumn":
        """Return the combined evidence of these rows and the next `chunk`, without the values."""
        training_variant = self.training_variant
        if training_variant is None:
            training_variant = chunk.training_variant
        return ParsedColumn(
            self.name,
            np.zeros(0),
            error=self.error or chunk.error,
            cell_groups=_merge_counts(self.cell_groups, chunk.cell_groups),
            format_option=self.format_option or chunk.format_option,
            training_variant=training_variant,
            evidence=_merge_counts(self.evidence, chunk.evidence),
            ambiguous=_add_evidence(self.ambiguous, chunk.ambiguous),
            prior_variants=self.prior_variants | chunk.prior_variants,
            implausible_variants=self.implausible_variants | chunk.implausible_variants,
            unseen=_add_evidence(self.unseen, chunk.unseen),
            seen_count=self.seen_count + chunk.seen_count,
        )


def _add_evidence(
    first: FormatEvidence | None, second: FormatEvidence | None
) -> FormatEvidence | None:
    if first and second:
        return first._replace(row_count=first.row_count + second.row_count)
    return first or second


def _merge_counts[Key](
    first: dict[Key, FormatEvidence], second: dict[Key, FormatEvidence]
) -> dict[Key, FormatEvidence]:
    merged = {key: _add_evidence(first.get(key), second.get(key)) for key in first | second}
    return {key: evidence for key, evidence in merged.items() if evidence}


def collect_table_evidence(
    parsed_columns: Sequence[ParsedColumn], parsed: ParsedColumn
) -> dict[FormatVariant, FormatEvidence]:
    """Return each variant's strongest evidence in a column with the training format of `parsed`."""
    strongest: dict[FormatVariant, FormatEvidence] = {}
    training_variant = parsed.training_variant
    compatible_variants = None, training_variant
    for other in parsed_columns:
        is_compatible = training_variant is None or other.training_variant in compatible_variants
        if other.format_option is parsed.format_option and is_compatible:
            for variant, evidence in other.evidence.items():
                if variant not in strongest or evidence.row_count > strongest[variant].row_count:
                    example = f"{evidence.example} in column {other.name!r}"
                    strongest[variant] = evidence._replace(example=example)
    return strongest


def resolve_format(
    parsed: ParsedColumn,
    table_evidence: dict[FormatVariant, FormatEvidence],
    override: FormatVariant | None,
) -> FormatVariant | None:
    """Apply the column's variant to `parsed.values` and return it, or None if it is undetermined.

    `override` is the user's option value. It replaces `table_evidence` and the training format.
    """
    assert parsed.format_option is not None
    if len(parsed.evidence) == 2:
        minority, majority = sorted(parsed.evidence.values(), key=attrgetter("row_count"))
        raise InputError(
            f"column {parsed.name!r} is not consistent in its {parsed.format_option.description}: "
            f"{minority.example}, but {majority.example}. Fix the cell"
        )
    if parsed.ambiguous is None:
        return next(iter(parsed.evidence), override)
    priors: set[FormatVariant | None] = parsed.prior_variants if override is None else {override}
    table_evidence = table_evidence if override is None else {}
    primary_evidence = parsed.evidence or table_evidence
    candidates = list(primary_evidence or priors)
    variant = candidates[0] if len(candidates) == 1 else None

    row_count = primary_evidence[variant].row_count if variant in primary_evidence else 0
    relative_threshold = min(
        _MIN_EVIDENCE_FRACTION * parsed.ambiguous.row_count,
        max(_STRONG_EVIDENCE_CELLS, _STRONG_EVIDENCE_FRACTION * parsed.ambiguous.row_count),
    )
    if parsed.is_evidence_conclusive and parsed.evidence and override is None:
        is_resolved = True
    elif (priors | set(table_evidence)) - {variant, None}:
        # A prior or another column supports the other variant, so both thresholds apply.
        is_resolved = row_count >= max(_MIN_EVIDENCE_CELLS, relative_threshold)
    else:
        row_count = max([row_count, *(evidence.row_count for evidence in table_evidence.values())])
        threshold = min(_MIN_EVIDENCE_CELLS, relative_threshold)
        is_resolved = priors == {variant} or row_count >= threshold
    is_implausible = override is None and variant in parsed.implausible_variants
    if variant is None or not is_resolved or is_implausible:
        all_evidence = [*parsed.evidence.items(), *table_evidence.items()]
        raise InputError(_describe_ambiguity(parsed, priors, all_evidence))
    parsed.apply_variant(variant)
    return variant


def _describe_ambiguity(
    parsed: ParsedColumn,
    priors: set[FormatVariant | None],
    all_evidence: list[tuple[FormatVariant, FormatEvidence]],
) -> str:
    assert parsed.format_option is not None and parsed.ambiguous is not None
    option = parsed.format_option
    ambiguity = f"{parsed.ambiguous.example}, {option.ambiguity}"
    remedy = f"set {option.usage}; in Python, convert the column first"
    conflicts = [
        evidence
        for variant, evidence in all_evidence
        if variant not in priors | parsed.implausible_variants
    ]
    if conflicts:
        return (
            f"column {parsed.name!r}: {conflicts[0].example}, but that is insufficient evidence "
            f"of the {option.description} where {ambiguity}. Fix the cell, or {remedy}"
        )
    return f"column {parsed.name!r}: {ambiguity}: {remedy}"


def describe_invalid_values(
    cells: pd.Series, is_invalid: np.ndarray, expected_type: str
) -> str | None:
    """Return an error message for the cells in `is_invalid`, or None if there are none."""
    if not (count := int(np.count_nonzero(is_invalid))):
        return None
    example = quote_cell(cells, int(is_invalid.argmax()))
    suffix = f" (and {count - 1:,} more cannot be parsed)" if count > 1 else ""
    return f"column {cells.name!r} must contain {expected_type}, but {example}{suffix}"
