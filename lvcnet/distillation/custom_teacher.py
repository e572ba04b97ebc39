"""The `Teacher` adapter for a user's classifier."""

import re
import warnings
from copy import deepcopy
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from lvcnet.datasets.encoding import EncodedTable
from lvcnet.distillation.teacher import SoftTargets, TransferSamples
from lvcnet.errors import InputError, warn_about_input
from lvcnet.parsing.labels import find_class_indices
from lvcnet.parsing.quoting import quote_values
from lvcnet.parsing.records import Rows
from lvcnet.random_streams import RandomStream

# Rows to predict after a fit, to test whether the classifier accepts their format.
_PROBE_ROWS = 256
# The messages with which NumPy, scikit-learn, XGBoost, LightGBM and CatBoost reject text, dates,
# missing values, column names or labels. Their exception types do not distinguish these from a bug.
_UNSUPPORTED_FORMAT = re.compile(
    r"([Cc]ould not|Cannot) convert .*to (float|numeric)|float\(\) argument must be"
    r"|could not be promoted|did not contain a loop|array element with a sequence"
    r"|cannot use operands with types|unsupported operand type.*: '(str|Timestamp|Period)' and"
    r"|Unicode-\d+ is not supported"
    r"|Input (X )?contains NaN|is expecting \d+ features|not compatible with arrays of bytes"
    r"|dtypes (for data )?must be|but is not in +cat_features"
    r"|feature_names must be string|special JSON characters|all input features have string names"
    r"|Invalid classes inferred|Unknown label type"
)


class CustomTeacher:
    """Fits copies of a scikit-learn classifier, which is not modified.

    The classifier gets the user's table and labels. If it rejects their format, as a random forest
    does for text and XGBoost for string labels, it gets encoded features, class indices, or both.
    Any other error ends the fit.
    """

    is_calibrated = False
    hard_label_weight = 0.0

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    def fit(self, table: EncodedTable, *, all_rows: bool) -> Self:
        """Fit on the first input format that the classifier accepts. See `Teacher.fit`."""
        if isinstance(self.classifier, FrozenEstimator):
            message = (
                "the teacher is already fitted: if it has trained on these rows, the validation "
                "score is optimistically biased"
            )
            warn_about_input(message)
        self.table, data, task = table, table.data, table.task
        source_tables = [None] if data.original_table is None else [data.original_table, None]
        label_sets = [np.array(data.classes.tolist())]
        if label_sets[0].tolist() != list(range(task.n_classes)):
            label_sets.append(np.arange(task.n_classes))
        errors = []
        for source_table, classes in product(source_tables, label_sets):
            self.source_table, self.classes = source_table, classes
            try:
                self.train_only_model = self._fit_copy(task.n_train)
                self.all_data_model = self._fit_copy(task.n_rows) if all_rows else None
                return self
            except Exception as error:  # every library has its own exception types
                errors.append(error)
                if not _UNSUPPORTED_FORMAT.search(str(error)):
                    break
        raise self._wrap_error(errors[0], errors[-1]) from errors[-1]

    def predict_proba(self, samples: TransferSamples) -> SoftTargets:
        """Label `samples`, in the input format that `fit` selected."""
        rows: Rows = samples.x.numpy()
        if self.source_table is not None:
            rows = samples.swaps.apply_to_table(self.source_table, samples.source_row_indices)
        train_only_rows = _take_rows(rows, np.arange(samples.swaps.train_only_row_count))
        try:
            train_only = self._predict_rows(self.train_only_model, train_only_rows)
            if self.all_data_model is None:
                return SoftTargets(train_only, train_only)
            return SoftTargets(train_only, self._predict_rows(self.all_data_model, rows))
        except Exception as error:
            raise self._wrap_error(error) from error

    def _fit_copy(self, n_rows: int) -> Any:
        """Fit on the first `n_rows`, resampled by weight if `sample_weight` is not supported."""
        task = self.table.task
        x, y, weights = task.rows.take_rows(slice(n_rows))
        # scikit-learn's `clone` fails for a CatBoost model that lists its categorical columns.
        model, indices, options = deepcopy(self.classifier), np.arange(n_rows), {}
        if (weights != weights[0]).any():
            if has_fit_parameter(model, "sample_weight"):
                options["sample_weight"] = weights.double().numpy()
            else:
                generator = task.make_generator(RandomStream.TEACHER_RESAMPLING)
                indices = torch.multinomial(weights, n_rows, True, generator=generator).numpy()
        if self.source_table is None:
            rows = x.numpy()[indices]
        else:
            rows = _take_rows(self.source_table, self.table.source_row_indices[indices])
        model.fit(rows, self.classes[y.numpy()[indices]], **options)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
            self._predict_rows(model, _take_rows(rows, np.arange(min(n_rows, _PROBE_ROWS))))
        return model

    def _predict_rows(self, model: Any, rows: Rows) -> Tensor:
        """Return probabilities in the order of `classes`, one-hot without `predict_proba`."""
        if hasattr(model, "predict_proba"):
            predicted, labels = np.asarray(model.predict_proba(rows)), np.asarray(model.classes_)
        else:
            labels, label_indices = np.unique(np.ravel(model.predict(rows)), return_inverse=True)
            predicted = np.eye(len(labels))[label_indices]
        class_indices = find_class_indices(labels, self.classes)
        if (class_indices < 0).any() or not np.isfinite(predicted).all():
            raise InputError(
                "teacher.predict_proba must return finite probabilities for classes "
                f"[{quote_values(self.classes.tolist())}], "
                f"got teacher.classes_=[{quote_values(labels.tolist())}]"
            )
        probabilities = np.zeros((len(predicted), len(self.classes)), np.float32)
        probabilities[:, class_indices] = predicted
        return torch.from_numpy(probabilities)

    def _wrap_error(self, *errors: Exception) -> InputError:
        """Quote the error on the user's table and, if it differs, that on the encoded input."""
        messages = dict.fromkeys(f"{error} ({type(error).__name__})" for error in errors)
        details = ". With encoded features or class indices, it failed: ".join(messages)
        return InputError(f"the teacher, {type(self.classifier).__name__}, failed: {details}")


def _take_rows(rows: Rows, indices: np.ndarray) -> Rows:
    return rows.iloc[indices] if isinstance(rows, pd.DataFrame) else rows[indices]
