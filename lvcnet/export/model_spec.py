"""A backend-independent specification of the computation that an exported model performs."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lvcnet.conversion import get_float_head
from lvcnet.export.normalization import CategoryLookup
from lvcnet.io.numeric_detection import NULL_TOKENS
from lvcnet.model import Model
from lvcnet.ops.features import FeatureArrays
from lvcnet.ops.head_spec import HeadSpec
from lvcnet.parsing.categories import CategoryColumn
from lvcnet.parsing.dates import DateColumn
from lvcnet.parsing.numbers import NumberColumn
from lvcnet.parsing.table import Column
from lvcnet.preprocessing.ordinary_cells import OrdinaryCells
from lvcnet.uncertainty.ood import OODThresholds

# In days since 1970, which is past the year 9999. A larger value is a timestamp in seconds or a
# smaller unit.
_MAX_DATE_MAGNITUDE = 3e6


class NumberInput(NamedTuple):
    """One column of the `numbers` input."""

    name: str
    cell_index: int
    is_date: bool
    missing_values: list[float]  # sentinels that are replaced by NaN
    max_magnitude: float  # a larger absolute value is an input error

    @classmethod
    def from_column(cls, column: NumberColumn | DateColumn, cell_index: int) -> Self:
        is_date = column.kind == "date"
        max_magnitude = _MAX_DATE_MAGNITUDE if is_date else float(np.finfo(float).max)
        return cls(column.name, cell_index, is_date, column.missing_numbers, max_magnitude)


class TextInput(NamedTuple):
    """One column of the `text` input."""

    name: str
    cell_index: int
    lookup: CategoryLookup
    word_scores: dict[str, list[float]]  # empty unless the column is free text
    first_score_index: int  # the index of the first cell that holds a sum of word scores

    @classmethod
    def from_column(cls, column: CategoryColumn, cell_index: int, first_score_index: int) -> Self:
        lookup = CategoryLookup.from_column(column)
        return cls(column.name, cell_index, lookup, column.words, first_score_index)

    @property
    def n_scores(self) -> int:
        """The number of scores per word."""
        return len(next(iter(self.word_scores.values()), ()))


@dataclass(frozen=True)
class InputSpec:
    """The map from the `numbers` and `text` inputs to the cells of `Encoder.parse_table`."""

    number_inputs: list[NumberInput]
    text_inputs: list[TextInput]
    n_cells: int
    missing_tokens: list[str]  # for the client code that parses the numbers

    @classmethod
    def from_columns(cls, columns: list[Column]) -> Self:
        number_inputs, text_inputs, n_cells = [], [], len(columns)
        for cell_index, column in enumerate(columns):
            if column.kind == "category":
                text_inputs.append(TextInput.from_column(column, cell_index, n_cells))
                n_cells += column.n_word_scores
            else:
                number_inputs.append(NumberInput.from_column(column, cell_index))
        user_tokens = {token for column in columns for token in column.missing_tokens}
        return cls(number_inputs, text_inputs, n_cells, sorted({*NULL_TOKENS, *user_tokens}))


@dataclass(frozen=True)
class ModelSpec(InputSpec):
    """The parameters of the pipeline inputs -> cells -> features -> logits -> prediction."""

    ordinary_cells: OrdinaryCells
    features: FeatureArrays  # which also read the copies of `ordinary_cells`
    head: HeadSpec
    inverse_temperature: float
    classes: np.ndarray
    # The prediction is the argmax class, unless `costs` or a `threshold` on the probability of
    # `positive_class` is set.
    costs: np.ndarray | None
    threshold: float | None
    positive_class: int
    # A row is accepted if it is within `ood_thresholds` and its maximum probability exceeds
    # `confidence_threshold`. Without a confidence threshold, `has_reject_mode` requires the row's
    # region key to be in `occupied` instead.
    ood_thresholds: OODThresholds | None
    confidence_threshold: float | None
    # The features used to recheck a distant row. None if no feature is date-like.
    non_date_mask: np.ndarray | None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        encoder, rule = model.encoder, model.decision_rule
        return cls(
            **vars(InputSpec.from_columns(encoder.columns)),
            ordinary_cells=encoder.ordinary_cells,
            features=encoder.feature_map.arrays,
            head=get_float_head(model),
            inverse_temperature=model.uncertainty.calibration.inverse_temperature,
            classes=model.classes,
            costs=None if rule.costs is None else np.array(rule.costs, float),
            threshold=rule.threshold,
            positive_class=0 if rule.threshold is None else model.positive_class,
            ood_thresholds=model.ood_thresholds,
            confidence_threshold=model.confidence_threshold,
            non_date_mask=_compute_non_date_mask(model),
        )

    @property
    def feature_cell_indices(self) -> np.ndarray:
        """The index of the cell that each feature reads."""
        return self.features.columns[self.features.source]


def _compute_non_date_mask(model: Model) -> np.ndarray | None:
    if (thresholds := model.ood_thresholds) is None:
        return None
    is_date_like = thresholds.is_date_like[model.encoder.feature_columns.numpy()]
    return ~is_date_like if is_date_like.any() else None
