"""Default CatBoost and XGBoost, and a tuned LightGBM, with text as categories and dates as days.

They require the `peers` extra. `OMP_NUM_THREADS` sets their thread count, as it does for lvcnet.
The conversion to oneDAL requires scikit-learn-intelex, which is available on x86-64 only.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split

BOOSTERS = "catboost", "xgboost"
EARLY_STOPPED_LIGHTGBM = "lightgbm_early_stopping"


class Booster:
    """A gradient boosting classifier that accepts the same data frames as lvcnet's estimators."""

    def __init__(self, name: str, seed: int) -> None:
        self.name, self.seed = name, seed

    def fit(self, x: pd.DataFrame, y: np.ndarray) -> Self:
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        text_columns = x.select_dtypes(exclude=["number", "bool"]).columns
        self.date_columns = [
            name for name in text_columns if _parse_epoch_days(x[name]).count() == x[name].count()
        ]
        self.category_dtypes = {
            name: pd.CategoricalDtype(sorted({*x[name].dropna().astype(str), ""}))
            for name in text_columns.difference(self.date_columns)
        }
        x = self.convert_dtypes(x)
        if self.name == EARLY_STOPPED_LIGHTGBM:
            self.estimator = _fit_early_stopped_lightgbm(x, class_indices, self.seed)
        else:
            self.estimator = self._create_estimator().fit(x, class_indices)
        return self

    def predict_proba(self, x: pd.DataFrame) -> np.ndarray:
        return self.get_predictor()(self.convert_dtypes(x))

    def get_predictor(self) -> Callable[[Any], np.ndarray]:
        """Return `predict_proba` for the output of `convert_dtypes`."""
        if self.name != "catboost":
            return self.estimator.predict_proba
        # CatBoost otherwise predicts on all cores, whatever its thread count in training.
        return partial(self.estimator.predict_proba, thread_count=torch.get_num_threads())

    def convert_to_onedal(self) -> Callable[[Any], np.ndarray] | None:
        """Return `predict_proba` of the oneDAL conversion, which supports no categorical splits."""
        if self.category_dtypes or not find_spec("daal4py"):
            return None
        import daal4py

        daal4py.daalinit(torch.get_num_threads())
        return daal4py.mb.convert_model(self.estimator).predict_proba

    def predict(self, x: pd.DataFrame) -> np.ndarray:
        return self.classes_[self.predict_proba(x).argmax(1)]

    def convert_dtypes(self, x: pd.DataFrame) -> pd.DataFrame:
        """Convert dates to days and text to categories. A missing or unseen category becomes ""."""
        x = x.assign(**{name: _parse_epoch_days(x[name]) for name in self.date_columns})
        for name, dtype in self.category_dtypes.items():
            text = x[name].astype(str)
            x[name] = text.where(text.isin(dtype.categories), "").astype(dtype)
        return x

    def _create_estimator(self) -> Any:
        if self.name == "xgboost":
            from xgboost import XGBClassifier

            return XGBClassifier(enable_categorical=True, random_state=self.seed)
        from catboost import CatBoostClassifier

        return CatBoostClassifier(
            cat_features=list(self.category_dtypes),
            random_seed=self.seed,
            thread_count=torch.get_num_threads(),
            verbose=False,
            allow_writing_files=False,
        )


def _fit_early_stopped_lightgbm(x: pd.DataFrame, y: np.ndarray, seed: int) -> Any:
    """Stop after 50 rounds without improvement on a tenth of the rows."""
    x_train, x_val, y_train, y_val = train_test_split(x, y, test_size=0.1, random_state=seed)
    classifier = lightgbm.LGBMClassifier(
        n_estimators=10_000,
        learning_rate=0.05,
        num_leaves=63,
        reg_lambda=5,
        colsample_bytree=0.6,
        random_state=seed,
        n_jobs=torch.get_num_threads(),
        verbose=-1,
    )
    callbacks: list[Any] = [lightgbm.early_stopping(50, verbose=False)]
    return classifier.fit(x_train, y_train, eval_X=x_val, eval_y=y_val, callbacks=callbacks)


def _parse_epoch_days(column: pd.Series) -> pd.Series:
    """Return the days since 1970-01-01, or NaN for a value that is not an ISO 8601 date."""
    timestamps = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
    return (timestamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
