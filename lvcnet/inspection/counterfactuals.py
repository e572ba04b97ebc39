"""Counterfactual search: for each row, a nearby row with a different predicted class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lvcnet.errors import InputError
from lvcnet.inspection.marginals import Marginals
from lvcnet.model import Model
from lvcnet.ops.dispatch import force_cpu_kernels, use_cpu_default_device
from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.formatting import format_like_input
from lvcnet.parsing.special_values import mask_special_values
from lvcnet.parsing.table import select_columns

_MAX_GREEDY_STEPS, _BISECTION_STEPS = 12, 7
# The search is limited to the most important columns, and to a few categories of each.
_MAX_COLUMNS, _MAX_CATEGORIES = 64, 12
# The evenly spaced candidates of a numeric column, in addition to its quantiles.
_GRID_SIZE = 5
# The cost of changing a category or a missing value. Crossing a column's ordinary range costs 1.
_DISCRETE_EDIT_COST = 0.5
_BLOCK_CELLS = 2**21  # encoded values in one forward pass


class EditLimits(NamedTuple):
    """Masks over the encoder's columns."""

    fixed: np.ndarray
    increase_only: np.ndarray
    decrease_only: np.ndarray


class _Edits(NamedTuple):
    """Candidate edits. Edit i sets the column `column_indices[i]` to `values[i]`."""

    column_indices: np.ndarray
    values: np.ndarray
    range_widths: np.ndarray  # of the candidate values of each edit's column


def find_counterfactuals(model: Model, frame: pd.DataFrame, limits: EditLimits) -> pd.DataFrame:
    """Return a copy of `frame` with a few values of each row edited to change its prediction.

    All values of a row are missing if the search fails for it.
    """
    encoder, marginals = model.encoder, model.inspection.marginals
    if marginals is None:
        raise InputError(
            "counterfactuals requires the training columns' marginal distributions, which a "
            "format 1 model file does not have. Retrain the model"
        )
    for index in np.flatnonzero(limits.increase_only | limits.decrease_only):
        if encoder.columns[index].kind == "category":
            raise InputError(
                f"column {encoder.columns[index].name!r} is categorical, so it cannot be in "
                "increase_only or decrease_only. Add it to fixed to keep it unchanged"
            )
    cells = encoder.parse_table(frame).astype(float)
    with torch.inference_mode(), use_cpu_default_device(), force_cpu_kernels():
        edits = _build_candidate_edits(model, marginals, limits.fixed)
        search = _GreedySearch(model, marginals, edits, limits)
        block_rows = _BLOCK_CELLS // (len(edits.values) * encoder.n_features + 1) + 1
        blocks = np.split(cells, range(block_rows, len(cells), block_rows))
        edited_cells = np.concatenate([search.search_block(block) for block in blocks])
    result = _apply_edits(model, frame, cells, edited_cells)
    # Formatting can round an edited value, so verify that the prediction still changes.
    predict = model.without_schema_check().predict_with_rejection
    is_same_class = predict(frame).class_indices == predict(result).class_indices
    return result.mask(np.broadcast_to(is_same_class[:, None], frame.shape))


def _apply_edits(
    model: Model, frame: pd.DataFrame, cells: np.ndarray, edited_cells: np.ndarray
) -> pd.DataFrame:
    """Write the `edited_cells` that differ from `cells` to a copy of `frame`, in its formats."""
    result, columns = frame.copy(), model.encoder.columns
    input_columns = select_columns([column.name for column in columns], frame)
    for index, (column, series) in enumerate(zip(columns, input_columns, strict=True)):
        if (is_edited := _is_different(edited_cells[:, index], cells[:, index])).any():
            values = series.to_numpy(object, copy=True)
            values[is_edited] = format_like_input(series, column, edited_cells[is_edited, index])
            position = list(map(str, frame.columns)).index(str(series.name))
            edited_series = pd.Series(values, frame.index, object)
            result.isetitem(position, _restore_dtype(edited_series, series.dtype))
    return result


def _restore_dtype(series: pd.Series, dtype: object) -> pd.Series:
    """Cast an object `series` to the input's `dtype` if that can represent its values."""
    if isinstance(dtype, pd.CategoricalDtype):
        new_categories = pd.Index(series.dropna().unique().tolist()).difference(dtype.categories)
        categories = [*dtype.categories, *new_categories]
        return series.astype(pd.CategoricalDtype(categories, dtype.ordered))
    inferred = series.infer_objects()
    is_float = isinstance(dtype, np.dtype) and dtype.kind == inferred.dtype.kind == "f"
    return inferred.astype(dtype) if is_float else inferred


def _is_different(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compare elementwise, with NaN equal to NaN."""
    return (left != right) & ~(np.isnan(left) & np.isnan(right))


def _build_candidate_edits(model: Model, marginals: Marginals, is_fixed: np.ndarray) -> _Edits:
    """Pair each editable column with its ordinary values. Free text is not editable."""
    columns, quantiles = model.encoder.columns, marginals.cells
    importances = model.inspection.importances.numpy()
    editable_indices = [
        index
        for index in np.argsort(-importances, kind="stable")
        if importances[index] > 0
        and not is_fixed[index]
        and not getattr(columns[index], "words", None)
    ]
    edits: list[tuple[int, float, float]] = []
    for index in editable_indices[:_MAX_COLUMNS]:
        if columns[index].kind == "category":
            values = _select_candidate_categories(model, index, quantiles[:, index])
        else:
            ordinary = mask_special_values(columns[index], quantiles[:, index])
            values = _select_candidate_numbers(marginals, index, ordinary)
            values = values[~np.isnan(mask_special_values(columns[index], values))]
        edits += [(index, value, np.ptp(values)) for value in np.unique(values)]
    column_indices, values, range_widths = np.array(edits).reshape(-1, 3).T
    return _Edits(column_indices.astype(int), values, range_widths)


def _select_candidate_numbers(
    marginals: Marginals, column_index: int, quantiles: np.ndarray
) -> np.ndarray:
    """Return the ordinary values that are nearest to `quantiles` and to an even grid."""
    if not len(intervals := marginals.get_support_intervals(column_index)):
        return np.zeros(0)
    grid = np.linspace(intervals[0, 0], intervals[-1, 1], _GRID_SIZE)
    values = np.append(quantiles[~np.isnan(quantiles)], grid)
    return marginals.project_onto_support(values, column_index)


def _select_candidate_categories(
    model: Model, column_index: int, frequent_codes: np.ndarray
) -> np.ndarray:
    """Return the codes that are frequent, have an indicator, or have an extreme target encoding."""
    features = model.encoder.features
    is_column_feature = features.source == column_index
    is_used_indicator = (
        is_column_feature
        & (features.transforms == FeatureTransform.INDICATOR)
        & model.network.get_used_feature_mask().cpu()
    )
    indicator_codes = features.center[is_used_indicator].numpy()[: 4 * _MAX_CATEGORIES]
    tables = features.tables.split(features.table_size.tolist())
    rankings = [
        tables[feature_index][1:].argsort().numpy()
        for feature_index in is_column_feature.nonzero()[:, 0]
        if len(tables[feature_index])
    ]
    tail_size = _MAX_CATEGORIES // (2 * len(rankings) or 1) + 1
    extreme_codes = [np.append(ranking[:tail_size], ranking[-tail_size:]) for ranking in rankings]
    return np.concatenate([frequent_codes[frequent_codes >= 0], indicator_codes, *extreme_codes])


@dataclass(frozen=True)
class _GreedySearch:
    """Applies one of `edits` at a time until a row's class changes, then minimizes the edits.

    In all methods, `original` and `edited` are parsed cells of shape (rows, cells), and
    `original_classes` has the predicted class indices of `original`.
    """

    model: Model
    marginals: Marginals
    edits: _Edits
    limits: EditLimits

    def search_block(self, original: np.ndarray) -> np.ndarray:
        """Return the edited cells. A row for which the search fails is returned unchanged."""
        original_classes, edited = self._predict_classes(original), original.copy()
        active_rows = np.arange(len(original) if len(self.edits.values) else 0)
        is_flipped = np.zeros(len(original), bool)
        for _ in range(_MAX_GREEDY_STEPS):
            if not len(active_rows):
                break
            edited[active_rows], is_flipped[active_rows], has_changed = self._apply_best_edit(
                edited[active_rows], original[active_rows], original_classes[active_rows]
            )
            active_rows = active_rows[has_changed & ~is_flipped[active_rows]]
        edited[~is_flipped] = original[~is_flipped]
        self._minimize_edits(edited, original, original_classes)
        return edited

    def _apply_best_edit(
        self, edited: np.ndarray, original: np.ndarray, original_classes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Apply the lowest-cost edit that changes the class, or else the lowest-margin edit.

        Return the new rows, the mask of those whose class changed, and the mask of those that
        differ from `edited`.
        """
        column_indices, values, _ = self.edits
        n_rows, n_edits = len(edited), len(values)
        candidates = np.repeat(edited[:, None], n_edits, 1)
        candidates[:, np.arange(n_edits), column_indices] = values
        x = self._encode_cells(candidates.reshape(-1, edited.shape[1]))
        repeated_classes = original_classes.repeat(n_edits)
        margins, predicted = self.model.network.compute_margin(
            x, torch.from_numpy(repeated_classes).to(x.device), self._decide_classes
        )
        is_allowed = self._find_allowed_edits(original, original_classes)
        flips_class = (predicted.cpu().numpy() != repeated_classes).reshape(n_rows, -1) & is_allowed
        costs = self._compute_edit_costs(edited, original)
        min_cost_edits = np.where(flips_class, costs, np.inf).argmin(1)
        allowed_margins = np.where(is_allowed, margins.cpu().numpy().reshape(n_rows, -1), np.inf)
        min_margin_edits = allowed_margins.argmin(1)
        is_flipped = np.asarray(flips_class.any(1))
        best = candidates[np.arange(n_rows), np.where(is_flipped, min_cost_edits, min_margin_edits)]
        best = np.where(is_allowed.any(1, keepdims=True), best, edited)
        return best, is_flipped, np.asarray(_is_different(best, edited).any(1))

    def _find_allowed_edits(self, original: np.ndarray, original_classes: np.ndarray) -> np.ndarray:
        """Return the (rows, edits) mask of the edits within `limits` and the constraints."""
        encoder, (column_indices, values, _) = self.model.encoder, self.edits
        changes = np.sign(values - encoder.get_quantities(original)[:, column_indices])
        _, increase_only, decrease_only = (mask[column_indices] for mask in self.limits)
        is_allowed = (~increase_only | (changes > 0)) & (~decrease_only | (changes < 0))
        if (constraints := encoder.constraints) is not None:
            directions = [constraints.get_direction(column.name, 1) for column in encoder.columns]
            toward_other_class = np.outer(1 - 2 * original_classes, directions)[:, column_indices]
            is_allowed &= ~(changes * toward_other_class < 0)
        return is_allowed

    def _compute_edit_costs(self, edited: np.ndarray, original: np.ndarray) -> np.ndarray:
        """Return (rows, edits): the distance from `original`, plus 1 for an unedited column."""
        column_indices, values, range_widths = self.edits
        original_values = self.model.encoder.get_quantities(original)[:, column_indices]
        # The distance from a sentinel can be any multiple of the range, so it is limited to 1.
        range_widths = range_widths.clip(1e-300)
        distances = np.minimum(np.abs(values - original_values), range_widths) / range_widths
        is_category = self.model.encoder.column_kinds[column_indices] == "category"
        costs = np.where(is_category | np.isnan(original_values), _DISCRETE_EDIT_COST, distances)
        return costs + ~_is_different(edited[:, column_indices], original[:, column_indices])

    def _minimize_edits(
        self, edited: np.ndarray, original: np.ndarray, original_classes: np.ndarray
    ) -> None:
        """Revert unnecessary edits, shrink the numeric ones, and revert again, in place."""
        for reduce_edits in self._try_values, self._bisect_values, self._try_values:
            is_pending = _is_different(edited, original)
            while len(rows := np.flatnonzero(is_pending.any(1))):
                columns = is_pending[rows].argmax(1)
                is_pending[rows, columns] = False
                reduce_edits(edited, rows, columns, original[rows, columns], original_classes)

    def _bisect_values(
        self,
        edited: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        original_classes: np.ndarray,
    ) -> None:
        """Move `edited[rows, columns]` toward `values` while the class stays changed."""
        encoder, original = self.model.encoder, edited[rows]
        original[np.arange(len(rows)), columns] = values
        quantities = encoder.get_quantities(original)[np.arange(len(rows)), columns]
        is_numeric = (encoder.column_kinds[columns] != "category") & ~np.isnan(quantities)
        rows, columns, values = rows[is_numeric], columns[is_numeric], values[is_numeric]
        bounds = values
        for _ in range(_BISECTION_STEPS if len(rows) else 0):
            midpoints = bounds / 2 + edited[rows, columns] / 2
            for column in np.unique(columns):
                mask = columns == column
                projected = self.marginals.project_onto_support(midpoints[mask], column)
                # A value beyond the original one, or a special one, could violate a limit.
                current = edited[rows[mask], column]
                is_valid = np.sign(projected - values[mask]) == np.sign(current - values[mask])
                is_valid &= ~np.isnan(mask_special_values(encoder.columns[column], projected))
                midpoints[mask] = np.where(is_valid, projected, current)
            is_applied = self._try_values(edited, rows, columns, midpoints, original_classes)
            bounds = np.where(is_applied, bounds, midpoints)

    def _try_values(
        self,
        edited: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        original_classes: np.ndarray,
    ) -> np.ndarray:
        """Set `edited[rows, columns] = values` where the class stays changed. Return that mask."""
        candidates = edited[rows]
        candidates[np.arange(len(rows)), columns] = values
        is_flipped = self._predict_classes(candidates) != original_classes[rows]
        edited[rows[is_flipped]] = candidates[is_flipped]
        return is_flipped

    def _encode_cells(self, cells: np.ndarray) -> Tensor:
        x = self.model.encoder.featurize_cells(cells)
        return x.to(next(self.model.network.parameters()))

    def _predict_classes(self, cells: np.ndarray) -> np.ndarray:
        return self.model.predict_encoded(self._encode_cells(cells)).cpu().numpy()

    def _decide_classes(self, logits: Tensor) -> Tensor:
        if self.model.decision_rule.is_argmax:
            return logits.argmax(1)
        return self.model.decide_classes(self.model.calibrate_logits(logits)).to(logits.device)
