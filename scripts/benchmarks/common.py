"""The datasets, estimators, timers and table output that the benchmark scripts share."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from lvcnet import InputWarning, KNNLVCClassifier, SLPLVCClassifier
from plc import PiecewiseLinearClassifier

DIRECTORY_HELP = "a directory of NAME.train.csv.gz and NAME.test.csv.gz files, with the label last"
CLASSIFIERS: dict[str, Callable[..., Any]] = {
    "slp_lvc": SLPLVCClassifier,
    "knn_lvc": KNNLVCClassifier,
    "plc": PiecewiseLinearClassifier,
    "plc_rules": partial(PiecewiseLinearClassifier, recipe="rules"),
}
TUNED_MODELS = ["slp_lvc", "knn_lvc", "plc"]
BASELINES: dict[str, Callable[[int], Any]] = {
    "base_rate": lambda seed: DummyClassifier(),
    "logistic": lambda seed: LogisticRegression(max_iter=1000),
    "tree": lambda seed: DecisionTreeClassifier(random_state=seed),
    "knn": lambda seed: KNeighborsClassifier(n_jobs=-1),
    "mlp": lambda seed: MLPClassifier(random_state=seed),
    "lightgbm": lambda seed: LGBMClassifier(random_state=seed, verbose=-1),
    "forest": lambda seed: RandomForestClassifier(random_state=seed, n_jobs=-1),
    "svc": lambda seed: SVC(C=10),
}
# The delay before a measurement, in which the previous library's threads stop busy-waiting.
COOLDOWN_SECONDS = 0.05


class LabeledFrame(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray

    def take_rows(self, indices: np.ndarray | slice) -> Self:
        return self._replace(x=self.x.iloc[indices], y=self.y[indices])


def create_classifier(name: str, seed: int, *, distill: bool = True) -> Any:
    """Create an lvcnet estimator with default settings.

    `distill=False` sets `teacher="none"`, which barely changes model size or prediction time.
    """
    classifier = CLASSIFIERS[name](random_state=seed)
    return classifier if distill else classifier.set_params(teacher="none")


def create_baseline_encoder() -> Any:
    """Create a transformer that standardizes numeric columns and one-hot encodes the others."""
    numeric_encoder = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    text_encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numeric_selector = make_column_selector(dtype_include="number")
    return make_column_transformer((numeric_encoder, numeric_selector), remainder=text_encoder)


def read_labeled_csv(path: Path) -> LabeledFrame:
    """Read a CSV file whose last column is the label."""
    frame = pd.read_csv(path)
    return LabeledFrame(frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy())


def iter_datasets(
    directories: Sequence[Path], names: Sequence[str] = ()
) -> Iterator[tuple[str, LabeledFrame, LabeledFrame]]:
    """Yield (name, train, test) for every dataset in `directories`, or only those in `names`."""
    for directory in directories:
        train_paths = sorted(directory.glob("*.train.csv*"))
        if not train_paths:
            raise SystemExit(f"directory {directory} contains no NAME.train.csv.gz file")
        for train_path in train_paths:
            name, _, suffix = train_path.name.rpartition(".train.")
            if not names or name in names:
                test_path = directory / f"{name}.test.{suffix}"
                yield name, read_labeled_csv(train_path), read_labeled_csv(test_path)


def generate_mixed_table(n_rows: int) -> LabeledFrame:
    """Generate 12 numeric columns x0 to x11, 6 text columns t0 to t5, and 3 classes."""
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(n_rows, 12)).round(4), rng.integers(8, size=(n_rows, 6))
    text_columns = pd.DataFrame(codes).map("w{}".format).add_prefix("t")
    frame = pd.DataFrame(x).add_prefix("x").join(text_columns)
    score = x[:, 0] * x[:, 1] + x[:, 2] + codes[:, 0] % 2 + 0.3 * rng.normal(size=n_rows)
    return LabeledFrame(frame, np.digitize(score, [0, 1]))


def suppress_data_warnings() -> None:
    """Suppress the warnings about data and convergence that default settings cause in every fit."""
    warnings.simplefilter("ignore", InputWarning)
    warnings.simplefilter("ignore", ConvergenceWarning)


def time_call(function: Callable[[], object]) -> float:
    """Return the duration of one call in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_fastest_call(function: Callable[[], object], budget_seconds: float = 0.5) -> float:
    """Call `function` for `budget_seconds` and at least twice, and return the minimum duration."""
    time.sleep(COOLDOWN_SECONDS)
    durations: list[float] = []
    while len(durations) < 2 or sum(durations) < budget_seconds:
        durations.append(time_call(function))
    return min(durations)


def compute_geometric_mean(values: Any) -> Any:
    return np.exp(np.log(values).mean(axis=0))


def append_summary_row(table: pd.DataFrame, label: str, summary: pd.Series) -> pd.DataFrame:
    return pd.concat([table, summary.to_frame(label).T])


def print_table(title: str, table: pd.DataFrame | pd.Series, decimals: int = 1) -> None:
    print(f"\n{title}\n{table.round(decimals).to_string()}", flush=True)
