"""The Hydra targets of `data=`: a user's file and the built-in datasets. All work offline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.checksums import describe_data_file
from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.evaluation_data import (
    append_validation_rows,
    build_evaluation_dataset,
    exclude_training_groups,
    find_optional_column,
)
from lvcnet.datasets.files import FileLayout, read_dataset, read_inference_table
from lvcnet.datasets.roles import ColumnRoles, read_weights
from lvcnet.datasets.slice_columns import SliceTable, build_slice_table, read_slice_cells
from lvcnet.errors import InputError, check_integer, check_parameter
from lvcnet.io.table import FileOptions
from lvcnet.model_selection.splits import NO_GROUPING, split_holdout
from lvcnet.parsing.inference import CellOptions
from lvcnet.parsing.labels import NO_LABEL, UNKNOWN, describe_unknown_labels, find_class_indices

_DATA_DIRECTORY = Path(__file__).parent / "sets"
_KWOK_MEANS = np.array([[-0.3, 0.7], [0.4, 0.7], [1, 1], [-0.7, 0.3], [0.3, 0.3]])
_KWOK_CLASSES = np.array([0, 0, 1, 1, 1])
# With this variance, the Bayes accuracy is the 88.7% that the paper reports for Kwok's problem.
_KWOK_VARIANCE = 0.0387


class TrainTestSplit(NamedTuple):
    """The rows to fit on and the rows to test on."""

    data: Dataset  # includes any user-provided validation rows
    test: Dataset | None  # `y` is -1 for a class that is absent from the training rows


@dataclass(frozen=True)
class DataSource:
    """Labeled rows, with either a separate test set or a fraction to hold out for testing."""

    data: Dataset
    test: Dataset | None = None
    test_fraction: float = 0.0
    layout: FileLayout | None = None
    validation: Dataset | None = None
    slices: SliceTable = field(default_factory=SliceTable)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # `describe_data_file` by split

    @property
    def n_rows(self) -> int:
        return sum(len(dataset) for dataset in (self.data, self.test, self.validation) if dataset)

    def split_train_test(self, seed: int) -> TrainTestSplit:
        """Hold out `test_fraction` of the rows, unless there is a separate test set."""
        if self.test is None:
            train_indices, test_indices = split_holdout(
                self.data.y, self.test_fraction, seed, self.data.grouping
            )
            if len(test_indices):
                return self.split_by_indices(train_indices, test_indices)
        return self.use_all_rows()

    def use_all_rows(self) -> TrainTestSplit:
        """Train on all of `data`, and test on the separate test set if there is one."""
        return TrainTestSplit(self._append_validation(self.data), self.test)

    def split_by_indices(
        self, train_indices: np.ndarray, test_indices: np.ndarray
    ) -> TrainTestSplit:
        """Split `data` by row index, ignoring any separate test set."""
        train = self._append_validation(self.data.take_rows(train_indices))
        return TrainTestSplit(train, self.data.take_rows(test_indices))

    def _append_validation(self, data: Dataset) -> Dataset:
        return data if self.validation is None else append_validation_rows(data, self.validation)


def load_file(
    path: str,
    test_path: str | None = None,
    target: str | int | None = None,
    drop: Sequence[str | int] = (),
    test_fraction: float = 0.2,
    format: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    encoding: str = FileOptions.encoding,
    quotes: bool = True,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[str] = (),
    categorical: Sequence[str | int] = (),
    exact_labels: bool = False,
    validation_path: str | None = None,
    group: str | int | None = None,
    time: str | int | None = None,
    weight: str | int | None = None,
    slices: Sequence[str | int] = (),
    special_values: Any = None,
) -> DataSource:
    """Load a training file, and any test and validation files. docs/data.md lists the options."""
    is_fraction = isinstance(test_fraction, int | float) and 0 <= test_fraction < 1
    check_parameter(is_fraction, "test_fraction", "in [0, 1)", test_fraction)
    lists = {"drop": drop, "missing": missing, "categorical": categorical, "slices": slices}
    for name, value in lists.items():
        check_parameter(isinstance(value, list | tuple), name, "a list, such as [a,b]", value)
    file_options = FileOptions(format, separator, header, sheet, encoding, quotes)
    cell_options = CellOptions(
        decimal, dayfirst, missing, categorical, exact_labels, special_values
    )
    for name, column in ("group", group), ("time", time), ("weight", weight):
        is_single_column = column is None or type(column) in (str, int)
        check_parameter(is_single_column, name, "one column's name or position", column)
    roles = ColumnRoles(group, time, weight)
    data, layout = read_dataset(path, target, drop, file_options, cell_options, roles)
    slice_cells = {"training": read_slice_cells(path, slices, target, data, layout, file_options)}
    slice_names, files = list(slice_cells["training"]), {"training": describe_data_file(path)}
    # The remaining file options are detected in each evaluation file, with `layout` as a hint.
    datasets = {}
    for split_name, split_path in ("test", test_path), ("validation", validation_path):
        if split_path is None:
            continue
        split_format = format if Path(split_path).suffix == Path(path).suffix else None
        evaluation_options = FileOptions(split_format, encoding=encoding, quotes=quotes)
        dataset, notes, slice_cells[split_name] = _load_evaluation_file(
            split_path, split_name, data, layout, evaluation_options, cell_options, slice_names
        )
        files[split_name] = describe_data_file(split_path)
        if roles.is_grouping_disabled:
            dataset = replace(dataset, grouping=NO_GROUPING)
        datasets[split_name] = dataset
        notes = [f"in the {split_name} file, {note}" for note in notes]
        data = data.with_notes(data.report.notes + notes)
    slice_table = build_slice_table(slice_cells, data, layout, cell_options)
    test, validation = datasets.get("test"), datasets.get("validation")
    return DataSource(data, test, test_fraction, layout, validation, slice_table, files)


def _load_evaluation_file(
    path: str,
    split_name: str,
    data: Dataset,
    layout: FileLayout,
    file_options: FileOptions,
    cell_options: CellOptions,
    slice_names: list[str],
) -> tuple[Dataset, list[str], dict[str, pd.Series]]:
    """Parse a test or validation file now, so that errors precede training.

    Also return notes, and the cells of the columns `slice_names`.
    """
    schema, file_description = data.schema, f"the {split_name} file {path}"
    frame, labels, notes, *_ = read_inference_table(
        path, schema.inputs, schema.target, layout, file_options, data.columns
    )
    if labels is None:
        raise InputError(f"{file_description} has no column {schema.target!r}, which is the target")
    y, weights = find_class_indices(labels, data.classes), np.ones(len(labels))
    if not (y >= 0).any():
        raise InputError(
            f"no label in {file_description} is a class of the training file: "
            f"it has {describe_unknown_labels(labels, y, data.classes)}"
        )
    try:
        if split_name == "validation" and (y == UNKNOWN).any():
            unknown = describe_unknown_labels(labels, y, data.classes)
            raise InputError(f"these labels are not classes of the training file: {unknown}")
        if (weight_cells := find_optional_column(schema.weight_column, frame)) is not None:
            weights = read_weights(weight_cells, labels, cell_options)
        if not (is_usable := (y != NO_LABEL) & (weights > 0)).all():
            frame, y, weights = frame[is_usable], y[is_usable], weights[is_usable]
            reason = "no label or a weight of 0" if schema.weight_column else "no label"
            labels = labels[is_usable]
            notes.append(f"excluded {np.sum(~is_usable):,} rows with {reason}")
        overrides = cell_options.format_overrides
        dataset = build_evaluation_dataset(data, frame, y, weights, overrides)
        dataset, group_notes = exclude_training_groups(data, dataset)
        slice_cells = {}
        for name in slice_names:
            cells = labels if name == schema.target else find_optional_column(name, frame)
            if cells is None:
                raise InputError(f"there is no column {name!r}, which is listed in slices")
            slice_cells[name] = cells
        return dataset, notes + group_notes, slice_cells
    except InputError as error:
        raise InputError(f"in {file_description}, {error}") from error


def load_ripley() -> DataSource:
    """Load Ripley's synthetic problem: 250 training and 1,000 test rows, Bayes accuracy 92%."""
    return _load_bundled_split("ripley")


def load_sonar() -> DataSource:
    """Load Gorman and Sejnowski's sonar returns, with their training and test split."""
    return _load_bundled_split("sonar")


def load_pima(test_fraction: float = 0.4) -> DataSource:
    """Load the Pima diabetes data. The test rows depend on the run's seed."""
    return load_file(f"{_DATA_DIRECTORY}/pima.csv.gz", test_fraction=test_fraction)


def load_digits(test_fraction: float = 0.3) -> DataSource:
    """Load the 8 x 8 digit images that are bundled with scikit-learn."""
    import sklearn.datasets

    frame, labels = sklearn.datasets.load_digits(return_X_y=True, as_frame=True)
    data = build_dataset(split_frame_columns(frame), labels.to_numpy(), "label")
    return DataSource(data, test_fraction=test_fraction)


def make_kwok_like(seed: int = 0) -> DataSource:
    """Generate a proxy for Kwok's problem, with 500 training and 10,200 test rows.

    The two classes are mixtures of five Gaussians in total.
    """
    rng = np.random.default_rng(seed)
    components = rng.integers(5, size=10_700)
    points = rng.normal(_KWOK_MEANS[components], _KWOK_VARIANCE**0.5)
    return _build_synthetic_source(points, _KWOK_CLASSES[components], n_train=500)


def make_rings(
    r1: float = 10.0, r2: float = 14.0, rows_per_class: int = 250, seed: int = 0
) -> DataSource:
    """Generate two rings with radii from N(r1, 1) and N(r2, 1), and 1,000 test rows per class."""
    check_integer("rows_per_class", rows_per_class)
    rng = np.random.default_rng(seed)
    labels = np.tile([0, 1], rows_per_class + 1000)
    radius, angle = rng.normal(np.where(labels, r2, r1)), rng.uniform(0, 2 * np.pi, len(labels))
    points = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return _build_synthetic_source(points, labels, n_train=2 * rows_per_class)


def _load_bundled_split(name: str) -> DataSource:
    stem = f"{_DATA_DIRECTORY}/{name}"
    return load_file(f"{stem}.train.csv.gz", f"{stem}.test.csv.gz")


def _build_synthetic_source(points: np.ndarray, labels: np.ndarray, n_train: int) -> DataSource:
    train_frame, test_frame = (
        pd.DataFrame(subset, columns=["x1", "x2"]) for subset in np.split(points, [n_train])
    )
    data = build_dataset(split_frame_columns(train_frame), labels[:n_train], "label")
    test_weights = np.ones(len(test_frame))
    test = build_evaluation_dataset(data, test_frame, labels[n_train:], test_weights, {})
    return DataSource(data, test)
