"""The base class of the estimators."""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from lvcnet.conversion import to_integer_model
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.class_weights import apply_class_weight
from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.roles import ColumnRoles
from lvcnet.errors import InputError, check_parameter, warn_about_input
from lvcnet.estimators.explanations import build_attribution_frame, build_counterfactual_frame
from lvcnet.estimators.inputs import (
    add_validation_set,
    align_columns,
    to_column_role,
    to_labels,
    to_list,
    to_records,
    to_rows,
    to_sample_weights,
    warn_dropped_columns,
    warn_load_report,
)
from lvcnet.model import Model, Predictions
from lvcnet.nn import Network
from lvcnet.parsing.inference import CellOptions
from lvcnet.parsing.labels import NO_LABEL, find_class_indices
from lvcnet.parsing.records import Records, Rows
from lvcnet.serialization.model_file import write_model
from lvcnet.serialization.pickling import from_pickle_state, to_pickle_state
from lvcnet.settings import get_parameter_specs
from lvcnet.training.recipes.base import Recipe
from lvcnet.uncertainty.decision_rule import DecisionRule


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, BaseEstimator):
    """Base class of the estimators.

    The estimators accept arrays, data frames and dicts, and encode text, dates and missing values
    themselves. `with_settings` copies the parameters and attributes below to a subclass's
    docstring.

    Parameters
    ----------
    recipe : str, default="tuned"
        The training procedure, which determines the settings and their defaults.
    target_error : float, default=None
        The maximum error rate among the rows that `accepts` accepts, between 0 and 1. The bound is
        computed from held-out rows. It can be changed after `fit`, but if it is set before, `fit`
        trains up to four more models to collect out-of-fold rows, and more rows are accepted.
    threshold : float, default=None
        For two classes, the minimum probability at which `predict` returns the `positive` class.
        It cannot be combined with `costs`, and can be changed after `fit`.
    positive : class label, default=None
        The class that `threshold` applies to. None selects the less frequent class. It can be
        changed after `fit`.
    costs : array-like of shape (n_classes, n_classes) or dict, default=None
        Misclassification costs, with which `predict` returns the class of minimum expected cost.
        A matrix is indexed ``[true_class][predicted_class]``, in the order of `classes_`. A dict
        has the form ``{true_class: {predicted_class: cost}}``, and an error that it omits costs 1.
        It can be changed after `fit`.
    class_weight : dict or "balanced", default=None
        The weight of each class in training, as ``{class_label: factor}``. "balanced" gives all
        classes the same total weight. Unlike `threshold` and `costs`, it changes the probabilities.
    exact_labels : bool, default=False
        Whether spelling variants of a class or category, such as "yes" and "Yes", stay distinct,
        and "NA", "N/A" and "null" are classes or categories instead of missing values.
    categorical : sequence of str or int, default=None
        The names or positions of columns to treat as categorical, in addition to those of dtype
        "category". Email addresses and phone numbers are used, and stored, only if listed here.
    missing : sequence of str or number, default=None
        Further cell values that mean missing in any column of `X`, such as -999 or "unknown".
    special_values : sequence of number or dict, default=None
        Codes, such as -9, in all numeric columns, or by column as ``{column: codes}``. Each code is
        a state of its own, outside the column's order, range and monotonic constraint.
    random_state : int or RandomState instance, default=None
        The seed for data splits, initialization and training. Pass an int for reproducible results.
        None draws a new seed for each fit from NumPy's global random state.
    device : str, default="cpu"
        The training device: "cpu", "cuda", "cuda:N" or "mps". The fitted model predicts on the CPU
        until `module_` is moved to another device.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in the order of the columns of `predict_proba`.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the input columns. Defined only if all column names of `X` are strings.
    feature_importances_ : ndarray of shape (n_features,)
        The permutation importance of each input column.
    dropped_columns_ : dict of str to str
        The reason for each column that `fit` dropped, by column name. Not set by `lvcnet.load`.
    history_ : DataFrame
        The metrics of each epoch of the last training call. Not set by `lvcnet.load`.
    lowest_target_error_ : float
        The lowest `target_error` at which any row is accepted.
    model_ : lvcnet.model.Model
        The fitted model.
    module_ : torch.nn.Module
        The fitted network.
    """

    _recipes: ClassVar[dict[str, type[Recipe]]]
    # With metadata routing enabled, `fit` receives these without a call of `set_fit_request`.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "times": True}

    recipe: str = "tuned"
    target_error: float | None = None
    threshold: float | None = None
    positive: Any = None
    costs: Any = None
    class_weight: dict[Any, float] | str | None = None
    exact_labels: bool = False
    categorical: Sequence[str | int] | None = None
    missing: Sequence[str | float] | None = None
    special_values: Any = None
    random_state: int | np.random.RandomState | None = None
    device: str = "cpu"

    if TYPE_CHECKING:  # `with_settings` adds the recipes' settings

        def __init__(self, **settings: Any) -> None: ...

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups_val: Any = None,
    ) -> Self:
        """Fit the column encoding and the network, and calibrate the probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The training rows, which may contain text, dates and missing values. A list with one
            dict for each row, or a dict of columns, is also accepted.
        y : array-like of shape (n_samples,)
            The class labels. Rows with a missing label are dropped.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are dropped.
        groups : array-like of shape (n_samples,) or str, default=None
            The group of each row, or the name of a column of `X`. No split separates the rows of a
            group. With None, duplicate rows form a group, and a column such as a patient number is
            detected and used as the group. "none" disables both.
        times : array-like of shape (n_samples,) or str, default=None
            The time of each row, or the name of a column of `X`. The latest rows are held out.
        X_val : {array-like, sparse matrix, DataFrame} of shape (n_val, n_features), default=None
            Validation rows to use instead of a split of `X`. They are never trained on.
        y_val : array-like of shape (n_val,), default=None
            The class labels of `X_val`. Required if and only if `X_val` is passed.
        sample_weight_val : array-like of shape (n_val,), default=None
            The row weights of `X_val`.
        groups_val : array-like of shape (n_val,), default=None
            The groups of `X_val`, if `groups` is an array. Validation rows whose group also has
            training rows are excluded.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data is invalid.

        Warns
        -----
        InputWarning
            If unlabeled rows or identifier columns are dropped, label variants are merged, or
            `target_error` is infeasible.
        """
        start_time = time.monotonic()
        data, has_column_names = self._build_dataset(
            X, y, sample_weight, groups=groups, times=times
        )
        if (X_val is None) != (y_val is None):
            provided = "y_val" if X_val is None else "X_val"
            raise InputError(f"pass both X_val and y_val or neither, got only {provided}")
        if X_val is not None:
            validation_rows = align_columns(
                to_rows(X_val), data.schema.inputs, has_column_names, type(self).__name__
            )
            data = add_validation_set(data, validation_rows, y_val, sample_weight_val, groups_val)
        return self._fit_dataset(data, has_column_names, start_time)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each row.

        This is the most probable class, unless `threshold` or `costs` is set. Every row gets a
        class, including those that `accepts` rejects.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows. A dict of one row, a list of such dicts, or a dict of columns is also
            accepted. If the training columns had names, the columns of a data frame or dict are
            matched by name and extra ones are ignored. Those of an array are matched by position.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted class labels.
        """
        model = self.model_
        return model.classes[model.predict(self._validate_rows_or_records(X))]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities, calibrated on the validation rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probability of each class, in the order of `classes_`.
        """
        return self._fitted_model.predict_proba(self._validate_rows_or_records(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict` on the rows that have a label.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.
        y : array-like of shape (n_samples,)
            The true labels. A spelling variant matches its class, a missing label is ignored, and a
            label that is not in `classes_` counts as an error.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights.

        Returns
        -------
        float
            The weighted fraction of correct predictions.
        """
        predicted_indices = self.model_.predict(rows := self.validate_rows(X))
        true_indices = find_class_indices(to_labels(y, rows), self.classes_)
        weights = to_sample_weights(sample_weight, len(rows)) * (true_indices != NO_LABEL)
        if not weights.any():
            raise InputError("y must have a label for at least one row with a positive weight")
        return float(np.average(predicted_indices == true_indices, weights=weights))

    def accepts(self, X: Any) -> np.ndarray:
        """Return the mask of the rows on which the model does not abstain.

        A row is rejected if it is out of distribution, or if its confidence is too low for
        `target_error`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.

        Returns
        -------
        ndarray of shape (n_samples,)
            True for an accepted row, and False for a rejected one.

        Warns
        -----
        InputWarning
            If `target_error` is infeasible, in which case all rows are rejected.

        See Also
        --------
        reject_reasons : The reason for each rejection.
        """
        return self._predict_with_rejection(X).accepted

    def reject_reasons(self, X: Any) -> pd.DataFrame:
        """Report why `accepts` rejects each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.

        Returns
        -------
        DataFrame of shape (n_samples, 2)
            The categorical columns ``reject_reason`` and ``reject_column``, which names the input
            column that caused the rejection, if any. Both are "" for an accepted row. The index is
            that of `X`, if `X` is a data frame.
        """
        columns = self._fitted_model.describe_rejections(self._predict_with_rejection(X))
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def moved_columns(self, X: Any) -> dict[str, str]:
        """Detect the columns whose distribution has drifted from that of the training data.

        Drift does not affect `accepts`, which tests each row separately.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts. Detection needs at least 20 rows.

        Returns
        -------
        dict of str to str
            A description of the drift, by column name. It is empty if no column has drifted.
        """
        model = self._fitted_model
        return model.detect_drift(model.encoder.unchecked.parse_table(self.validate_rows(X)))

    def contributions(self, X: Any, target_class: Any = None) -> pd.DataFrame:
        """Attribute each prediction to the input columns, with estimated Shapley values.

        By default, the attributed quantity is the log-odds of the predicted class against the
        runner-up, which is the most probable other class. The result for a row is deterministic,
        and independent of the other rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.
        target_class : class label, default=None
            Attribute the log-odds of this class against all others instead, in every row. A row's
            largest values are then its reason codes for that class.

        Returns
        -------
        DataFrame of shape (n_samples, n_features + 1)
            The attribution of each column of `X`. It is positive if the column raises the
            log-odds, and 0 if the model does not use the column. The last column,
            ``"(baseline)"``, is the mean log-odds of the reference rows. Each row sums to its
            log-odds.
        """
        return build_attribution_frame(self.model_, X, self.validate_rows(X), target_class)

    def counterfactuals(
        self,
        X: Any,
        fixed: Sequence[str | int] = (),
        *,
        increase_only: Sequence[str | int] = (),
        decrease_only: Sequence[str | int] = (),
    ) -> pd.DataFrame:
        """Find a small change to each row that makes `predict` return a different class.

        New values are within the training range or among the training categories. Free text is
        never changed, and only the 64 most important of the other columns are candidates. No
        special value is proposed, and a column with a monotonic constraint moves only toward the
        other class.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.
        fixed : sequence of str or int, default=()
            The names or positions of the columns that must not change.
        increase_only, decrease_only : sequence of str or int, default=()
            The numeric or date columns that may only rise, such as an age, or only fall. A missing
            or special value in one has no order, so it is not changed.

        Returns
        -------
        DataFrame of shape (n_samples, n_features)
            A copy of `X` with the changed values, each in the format of its column. All values of a
            row are missing if the search found no counterfactual for it.

        Raises
        ------
        InputError
            If the model was loaded from a format 1 file, which has no column statistics, or if
            `increase_only` or `decrease_only` has a categorical column.
        """
        return build_counterfactual_frame(
            self.model_,
            X,
            self.validate_rows(X),
            fixed=fixed,
            increase_only=increase_only,
            decrease_only=decrease_only,
        )

    def encode(self, X: Any) -> Any:
        """Encode rows as the input features of `module_`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.

        Returns
        -------
        torch.Tensor of shape (n_samples, n_encoded_features)
            The encoded rows. One input column can produce several features.
        """
        return self._fitted_model.encoder(self.validate_rows(X))

    def quantize_inputs(self, X: Any) -> np.ndarray:
        """Convert rows to the fixed-point inputs of the int8 C export.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The int32 inputs, in the order of the training columns: a number times its scale, a
            category's code, or the header's missing value. A column that is unused has 0.

        Raises
        ------
        InputError
            If the model has no int8 export, for example because a column is free text.
        """
        model = self._fitted_model
        cells = model.encoder.parse_table(self.validate_rows(X))
        return to_integer_model(model).quantize_inputs(model.encoder, cells)

    def save(self, path: str | Path) -> None:
        """Write the fitted model to a file that `lvcnet.load` and the command line read.

        Parameters
        ----------
        path : str or pathlib.Path
            The output file, in safetensors format. It includes the current values of
            `target_error`, `threshold`, `positive` and `costs`.
        """
        write_model(self.model_, path)

    def validate_rows(self, X: Any) -> Rows:
        """Convert `X` to a data frame or array that matches the fitted model's input columns."""
        model = self._fitted_model
        return align_columns(
            to_rows(X), model.encoder.inputs, model.schema.has_column_names, type(self).__name__
        )

    @property
    def model_(self) -> Model:
        """The fitted `lvcnet.model.Model`.

        Its decision rule has the current values of `target_error`, `threshold`, `positive` and
        `costs`.
        """
        return self._fitted_model.with_decision_rule(**self._get_decision_settings())

    @property
    def module_(self) -> Network:
        """The fitted torch module, which maps the output of `encode` to logits.

        It is not a copy: training it, or moving it to another device, affects later predictions.
        """
        return self._fitted_model.network

    @property
    def feature_importances_(self) -> np.ndarray:
        """The permutation importance of each input column.

        It is the mean absolute change in the predicted probabilities when the column is permuted
        among training rows, normalized to sum to 1. A column that the model does not use has 0.
        """
        model = self._fitted_model
        names = [column.name for column in model.encoder.columns]
        importances = pd.Series(model.inspection.importances.double().numpy(), names)
        return importances.reindex(model.encoder.inputs, fill_value=0.0).to_numpy()

    @property
    def lowest_target_error_(self) -> float:
        """The lowest `target_error` at which any row is accepted.

        It is the lowest error bound that the held-out rows support, rounded up to 0.001.
        """
        return self._fitted_model.uncertainty.risk_bound.lowest_error

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_model" in state:
            state["_model"] = to_pickle_state(self._model)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in state:
            state = state | {"_model": from_pickle_state(state["_model"], state["classes_"])}
        super().__setstate__(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the record of the training rows too, which `__getstate__` omits after `fit`."""
        memo[id(self)] = copy = object.__new__(type(self))
        copy.__dict__.update(deepcopy(vars(self), memo))
        return copy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    @property
    def _fitted_model(self) -> Model:
        if not hasattr(self, "_model"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._model

    def _set_model(self, model: Model) -> Self:
        self._model: Model = model
        self.classes_, self.n_features_in_ = model.classes, len(model.encoder.inputs)
        if model.schema.has_column_names:
            self.feature_names_in_ = np.array(model.encoder.inputs, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _validate_rows_or_records(self, X: Any) -> Rows | Records:
        """Pass dicts through if possible: building a data frame takes longer than predicting."""
        if isinstance(X, np.ndarray) or not self._fitted_model.schema.has_column_names:
            return self.validate_rows(X)
        return to_records(X) or self.validate_rows(X)

    def _get_decision_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _DECISION_PARAMETERS}

    def _predict_with_rejection(self, X: Any) -> Predictions:
        model = self.model_
        if model.infeasible_target_message:
            warn_about_input(model.infeasible_target_message)
        cells = model.encoder.unchecked.parse_table(self._validate_rows_or_records(X))
        return model.predict_cells_with_rejection(cells)

    def _build_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        classes: np.ndarray | None = None,
        groups: Any = None,
        times: Any = None,
    ) -> tuple[Dataset, bool]:
        """Return the training dataset, and whether the columns of `X` have names."""
        rows = to_rows(X)
        labels, weights = to_labels(y, rows), to_sample_weights(sample_weight, len(rows))
        frame = pd.DataFrame(rows, copy=False)
        has_column_names = all(isinstance(name, str) for name in frame.columns)
        target = "label" if getattr(y, "name", None) is None else str(y.name)
        options = CellOptions(
            missing=to_list(self.missing),
            categorical=to_list(self.categorical),
            exact_labels=self.exact_labels,
            special_values=self.special_values,
        )
        data = build_dataset(
            split_frame_columns(frame),
            labels,
            target,
            weights=weights,
            roles=ColumnRoles(
                to_column_role(groups, "groups", len(rows)),
                to_column_role(times, "times", len(rows)),
            ),
            options=options,
            has_column_names=has_column_names,
            classes=classes,
        )
        return replace(data, original_table=rows), has_column_names

    def _fit_dataset(
        self, data: Dataset, has_column_names: bool, start_time: float | None = None
    ) -> Self:
        from lvcnet.training.fit import fit_model  # Lightning is slow to import

        self._run_training(partial(fit_model, start_time=start_time), data, has_column_names)
        unused_columns = data.get_unused_columns(self.model_.encoder.columns)
        self.dropped_columns_ = data.report.dropped | unused_columns
        return self

    def _run_training(
        self, fit_function: Callable[..., tuple[Any, ...]], data: Dataset, has_column_names: bool
    ) -> None:
        """Call `fit_function`, which has the signature of `fit_model`, and store its model."""
        from lvcnet.training.lightning.trainers import create_silent_trainer

        recipe, data = self._build_recipe(), apply_class_weight(data, self.class_weight)
        rule = DecisionRule.from_settings(data.classes, **self._get_decision_settings())
        warn_load_report(data)
        with create_silent_trainer(self.device) as trainer:
            seed = self._resolve_seed()
            model, history, *_ = fit_function(recipe, data, trainer, seed, decision_rule=rule)
        warn_dropped_columns(data.get_unused_columns(model.encoder.columns))
        if model.infeasible_target_message:
            warn_about_input(model.infeasible_target_message)
        self.history_ = pd.DataFrame(history)
        schema = replace(
            model.schema, has_column_names=has_column_names, exact_labels=self.exact_labels
        )
        self._set_model(replace(model, schema=schema))

    def _build_recipe(self) -> Any:
        """Instantiate the selected recipe with the settings that are not None."""
        check_parameter(
            self.recipe in self._recipes, "recipe", " or ".join(self._recipes), self.recipe
        )
        recipe_class: type = self._recipes[self.recipe]
        settings = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if value is not None and name not in SHARED_PARAMETERS
        }
        if unsupported := sorted(settings.keys() - get_parameter_specs(recipe_class).keys()):
            raise InputError(f"recipe={self.recipe!r} has no setting {', '.join(unsupported)}")
        return recipe_class(**settings)

    def _resolve_seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            return int(check_random_state(self.random_state).randint(2**31))
        return self.random_state


# The constructor parameters that are not recipe settings.
SHARED_PARAMETERS = {field.name for field in fields(Classifier)}
_DECISION_PARAMETERS = [field.name for field in fields(DecisionRule)]
