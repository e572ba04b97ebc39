"""Formatting of the rules as text. Evaluating the text reproduces the model's predictions."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lvcnet.io.writing import escape_control_characters
from lvcnet.model import Model
from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.formatting import format_values
from lvcnet.parsing.rounding import format_significant_digits
from lvcnet.parsing.table import Column
from plc.rules import format_special_note
from plc.short_rules.module import Rules
from plc.short_rules.rounding import RoundedPlane

_UNQUOTED_NAME = re.compile(r"(?!(and|is|not|if|one|missing|S\d+|anything)$)[^\W\d][\w.]*")


def _quote_name(name: object) -> str:
    """Quote `name` as a JSON string, unless it is an identifier and not a keyword of the rules."""
    text = str(name)
    return text if _UNQUOTED_NAME.fullmatch(text) else json.dumps(text, ensure_ascii=False)


@dataclass(frozen=True)
class RuleFormatter:
    """Formats a model whose network is `Rules`, in the input columns' names and units."""

    model: Model

    @property
    def planes(self) -> list[RoundedPlane]:
        return [RoundedPlane(*fields) for fields in self.model.training.metadata["_planes"]]

    @property
    def network(self) -> Rules:
        assert isinstance(self.model.network, Rules)
        return self.model.network

    def format_rules(self) -> str:
        """Format the named sums, the rules with their statistics, and the notes on evaluation."""
        network, planes, labels = self.network, self.planes, self.model.classes.tolist()
        lines = [
            f"{name} = {self._format_sum(planes[index])}"
            for index, name in self._get_sum_names().items()
        ]
        if lines:
            lines.append("")
        probabilities = self.model.calibrate_logits(network.logits).cpu()
        row_fractions = (network.training_rows / network.training_rows.sum()).tolist()
        for rule, predicted in enumerate(self.model.decide_classes(probabilities).tolist()):
            conditions = " and ".join(self.format_conditions(rule)) or "anything"
            probability = f"probability {probabilities[rule, predicted]:.0%}"
            accuracy = self._format_holdout_accuracy(rule, predicted)
            lines.append(f"{rule + 1}. {_quote_name(labels[predicted])} if {conditions}")
            lines.append(f"   ({row_fractions[rule]:.1%} of rows, {probability}, {accuracy})")
        return "\n".join(map(escape_control_characters, [*lines, "", *self._format_notes()]))

    def format_conditions(self, rule: int, *, expand_sums: bool = False) -> list[str]:
        """Format the conditions of `rule`, with only the tightest bound on each side of a sum.

        With `expand_sums`, a sum appears as its formula instead of its name.
        """
        planes, sum_names = self.planes, self._get_sum_names()
        tightest: dict[tuple[str, int], int] = {}  # plane indices by (sum, side)
        for index, side in enumerate(self.network.codes[rule].tolist()):
            if side:
                plane = planes[index]
                key = str((plane.terms, plane.coefficients)), side
                previous = planes[tightest.setdefault(key, index)]
                if side * (plane.threshold - previous.threshold) > 0:
                    tightest[key] = index
        return [
            self._format_condition(
                planes[index], side, None if expand_sums else sum_names.get(index)
            )
            for (_, side), index in tightest.items()
        ]

    def build_plane_table(self) -> pd.DataFrame:
        """Return a row per plane. Its value is the sum of coefficient x term, plus "(constant)"."""
        rows = [
            dict(zip(map(self._format_term, plane.terms), plane.coefficients, strict=True))
            for plane in self.planes
        ]
        table = pd.DataFrame(rows, [f"h{index + 1}" for index in range(len(rows))]).fillna(0.0)
        return table.assign(**{"(constant)": [-plane.threshold for plane in self.planes]})

    def _get_sum_names(self) -> dict[int, str]:
        """Return the names S1, S2, ... by the index of each plane that has several terms."""
        indices = [index for index, plane in enumerate(self.planes) if len(plane.terms) > 1]
        return {index: f"S{number}" for number, index in enumerate(indices, 1)}

    def _get_column(self, feature: int) -> Column:
        return self.model.encoder.columns[self.model.encoder.feature_columns[feature]]

    def _is_numeric(self, feature: int) -> bool:
        return bool(self.model.encoder.features.transforms[feature] == FeatureTransform.HARD_CLIP)

    def _format_holdout_accuracy(self, rule: int, predicted: int) -> str:
        class_counts = self.network.held_out_rows[rule]
        correct_count, row_count = int(class_counts[predicted]), int(class_counts.sum())
        if not row_count:
            return "none held out"
        return f"right on {correct_count / row_count:.0%} of {row_count:,} held out"

    def _format_predicate(self, term: list[int], *, negate: bool = False) -> str:
        """Format a term of indicators, such as `job is one of (cook, nurse)`."""
        column, features = self._get_column(term[0]), self.model.encoder.features
        prefix = f"{_quote_name(column.name)} {'is not' if negate else 'is'}"
        if features.transforms[term[0]] == FeatureTransform.MISSING:
            return f"{prefix} missing"
        texts = format_values(column, features.center[term].numpy(), 15)
        values = ", ".join(map(_quote_name, texts) if column.kind == "category" else texts)
        return f"{prefix} {values}" if len(term) == 1 else f"{prefix} one of ({values})"

    def _format_term(self, term: list[int]) -> str:
        if self._is_numeric(term[0]):
            return _quote_name(self._get_column(term[0]).name)
        return f"[{self._format_predicate(term)}]"

    def _format_sum(self, plane: RoundedPlane) -> str:
        summands = []
        for term, coefficient in zip(plane.terms, plane.coefficients, strict=True):
            sign, magnitude = "-" if coefficient < 0 else "+", abs(coefficient)
            factor = "" if magnitude == 1 else f"{format_significant_digits(magnitude)}*"
            summands.append(f"{sign} {factor}{self._format_term(term)}")
        return " ".join(summands).removeprefix("+ ")

    def _format_value(self, feature: int, value: float) -> str:
        return format_values(self._get_column(feature), np.array([value]), 15)[0]

    def _format_condition(self, plane: RoundedPlane, side: int, sum_name: str | None) -> str:
        first_term, operator = plane.terms[0], ">" if side > 0 else "<="
        if len(plane.terms) > 1:
            threshold = format_significant_digits(plane.threshold, 15)
            return f"{sum_name or self._format_sum(plane)} {operator} {threshold}"
        if not self._is_numeric(first_term[0]):
            return self._format_predicate(first_term, negate=side < 0)
        threshold = self._format_value(first_term[0], plane.threshold)
        return f"{self._format_term(first_term)} {operator} {threshold}"

    def _format_notes(self) -> list[str]:
        planes, centers = self.planes, self.model.encoder.features.center
        features = {term[0] for plane in planes for term in plane.terms}
        imputed_values = [
            f"{self._format_term([feature])} {self._format_value(feature, float(centers[feature]))}"
            + format_special_note(self._get_column(feature))
            for feature in sorted(filter(self._is_numeric, features))
        ]
        summed_terms = [term for plane in planes if len(plane.terms) > 1 for term in plane.terms]
        notes = ["Every row meets exactly one rule."]
        if not all(self._is_numeric(term[0]) for term in summed_terms):
            notes[0] += " A bracket is 1 if true, else 0."
        if imputed_values:
            notes.append(f"A missing number counts as: {', '.join(imputed_values)}.")
        return notes + [f"Here {line}." for line in self.model.describe_decision_rule()]
