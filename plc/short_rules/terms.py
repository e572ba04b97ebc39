"""The terms of a sparse plane, and their forward selection by least squares."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from lvcnet.ops.features import FeatureTransform
from lvcnet.preprocessing.encoder import Encoder

_MAX_CATEGORIES_PER_TERM = 10
# The penalty for each category after the first in a term, as a fraction of the term's gain.
_CATEGORY_PENALTY = 0.015
_MAX_FEATURES = 400

# The indices of the features that a term sums: one feature, or several indicators of one column.
Term = np.ndarray


class FeatureInfo(NamedTuple):
    """The source column and the type of each feature, as arrays of shape (features,)."""

    column_indices: np.ndarray
    is_numeric: np.ndarray  # a number or a date; all other features are 0 or 1
    is_temporal: np.ndarray  # a date or a duration, which must be the only term of its plane
    is_indicator: np.ndarray  # the indicator of a category or a special value

    @classmethod
    def from_encoder(cls, encoder: Encoder) -> Self:
        column_indices = encoder.feature_columns.numpy()
        transforms = encoder.features.transforms.numpy()
        is_numeric = transforms == FeatureTransform.HARD_CLIP
        is_temporal_column = [
            column.kind == "date" or bool(getattr(column, "clock", ""))
            for column in encoder.columns
        ]
        is_temporal = is_numeric & np.array(is_temporal_column)[column_indices]
        is_indicator = transforms == FeatureTransform.INDICATOR
        return cls(column_indices, is_numeric, is_temporal, is_indicator)


class ForwardSelector:
    """Forward selection of terms by weighted least squares.

    Only the `_MAX_FEATURES` features that are most correlated with `targets` are candidates.
    """

    def __init__(
        self, x: np.ndarray, weights: np.ndarray, targets: np.ndarray, feature_info: FeatureInfo
    ) -> None:
        centered = x - weights @ x / weights.sum()
        variances = weights @ np.square(centered)  # not divided by the total weight
        relevance = np.square((centered.T * weights) @ targets).sum(1) / variances.clip(1e-9)
        eligible = np.flatnonzero(~feature_info.is_temporal & (variances > 1e-6 * weights.sum()))
        self.features = np.sort(eligible[np.argsort(-relevance[eligible])[:_MAX_FEATURES]])
        self.weighted_x = centered[:, self.features].T * weights
        self.gram = (self.weighted_x @ centered[:, self.features]).astype(float)
        indicator_columns = np.where(feature_info.is_indicator, feature_info.column_indices, -1)
        columns = indicator_columns[self.features]
        self.indicator_groups = [
            np.flatnonzero(columns == column) for column in np.unique(columns[columns >= 0])
        ]

    def select_terms(
        self, response: np.ndarray, max_terms: int
    ) -> Iterator[tuple[list[Term], np.ndarray]]:
        """Yield (terms, coefficients) of the fit to `response` after each added term."""
        covariance = (self.weighted_x @ response).astype(float)
        residual_covariance, residual_gram = covariance.copy(), self.gram.copy()
        term_masks = np.zeros((0, len(covariance)))
        for _ in range(min(max_terms, len(covariance))):
            term = self._find_best_term(residual_covariance, residual_gram)
            mask = np.isin(np.arange(len(covariance)), term).astype(float)
            term_covariance = residual_gram @ mask
            term_variance = term_covariance @ mask
            if term_variance < 1e-3 * (mask @ self.gram @ mask) + 1e-9:
                return  # the term is collinear with the selected ones
            residual_covariance -= term_covariance * (mask @ residual_covariance) / term_variance
            residual_gram -= np.outer(term_covariance, term_covariance) / term_variance
            term_masks = np.vstack([term_masks, mask])
            term_gram = term_masks @ self.gram @ term_masks.T
            coefficients = np.linalg.solve(term_gram, term_masks @ covariance)
            yield [self.features[term_mask > 0] for term_mask in term_masks], coefficients

    def _find_best_term(self, covariance: np.ndarray, gram: np.ndarray) -> np.ndarray:
        """Return the best next term, as indices into `features`.

        `covariance` and `gram` are those of the residuals after regression on the selected terms.
        """
        variances = self.gram.diagonal()
        gains = np.square(covariance) / (gram.diagonal() + 0.01 * variances)
        best_term, best_gain = gains.argmax(keepdims=True), gains.max()
        for group in self.indicator_groups:
            if len(group) <= 2:
                continue
            for sign in 1, -1:
                # Sort the categories by mean residual, shrunk toward zero for the rare ones.
                sort_keys = sign * covariance[group] / (variances[group] + variances[group].mean())
                order = group[np.argsort(sort_keys)[:_MAX_CATEGORIES_PER_TERM]]
                prefix_variances = gram[np.ix_(order, order)].cumsum(0).cumsum(1).diagonal()
                ridge = 0.01 * variances[order].cumsum()
                gains = np.square(covariance[order].cumsum()) / (prefix_variances + ridge)
                gains *= 1 - _CATEGORY_PENALTY * np.arange(len(order))
                if gains.max() > best_gain:
                    best_term, best_gain = order[: gains.argmax() + 1], gains.max()
        return best_term
