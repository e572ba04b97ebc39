"""A Lightning data module for tabular data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from lvcnet.datasets import sources
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.encoding import encode_table, split_validation
from lvcnet.datasets.roles import ColumnRoles
from lvcnet.errors import check_integer, check_parameter
from lvcnet.parsing.inference import CellOptions
from lvcnet.parsing.records import fill_masked
from lvcnet.parsing.table import find_column
from lvcnet.preprocessing.numeric import Scaling
from lvcnet.random_streams import RandomStream


class TableDataModule(LightningDataModule):
    """Parse, split and encode a table, and load it as batches of ``(x, y)`` tensors.

    The table may contain numbers, text, dates and missing values. The encoder is fitted on the
    training rows only. In a batch, ``x`` is float32 with shape (batch_size, n_features), and ``y``
    contains indices into ``classes``.

    Parameters
    ----------
    table : str, Path, DataFrame or ndarray
        The path of a data file, or the table itself.
    target : str, int or array-like of shape (n_rows,), optional
        The name or position of the label column. The default is the last column. If ``table`` is a
        data frame or an array, this may also be the labels themselves.
    batch_size : int, default=256
        The number of rows in a batch.
    validation_fraction : float, default=0.15
        The fraction of the non-test rows to hold out for validation, in [0, 1). At most about
        10,000 rows are held out. It is ignored if ``validation_path`` is passed.
    test_fraction : float, default=0.2
        The fraction of the rows to hold out for testing, in [0, 1). It is ignored if ``test_path``
        is passed.
    scaling : {"soft", "compact", "linear", "range", "plain"}, default="soft"
        How numeric columns are encoded. To train a recipe's module, pass ``recipe.scaling``.

        - ``"soft"`` standardizes and soft-clips, and adds a ramp for each piecewise-linear bin.
        - ``"compact"`` omits the ramps, which SLP-LVC's recipe puts in the network instead.
        - ``"linear"`` standardizes and clips at 6 standard deviations.
        - ``"range"`` maps the training range to [-1, 1].
        - ``"plain"`` standardizes without clipping, and disables target encoding.
    seed : int, default=0
        The seed of the splits and of the batch order.
    **options
        For a file, the options of ``data=file``. For a data frame or an array, ``drop``, ``group``,
        ``time``, ``decimal``, ``dayfirst``, ``missing``, ``categorical`` and ``exact_labels``.

    Attributes
    ----------
    table : EncodedTable
        The encoded training and validation rows. Pass ``table.task`` to ``recipe.module``.
    encoder : Encoder
        The fitted encoder. ``encoder(frame)`` encodes new rows.
    classes : ndarray of shape (n_classes,)
        The class labels.
    n_features : int
        The number of encoded features.
    n_classes : int
        The number of classes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from lvcnet.training import TableDataModule
    >>> frame = load_iris(as_frame=True).frame
    >>> data = TableDataModule(frame, "target", batch_size=32, scaling="linear")
    >>> data.n_features, data.n_classes
    (4, 3)
    >>> x, y = next(iter(data.train_dataloader()))
    >>> x.shape, y.shape
    (torch.Size([32, 4]), torch.Size([32]))
    """

    def __init__(
        self,
        table: str | Path | pd.DataFrame | np.ndarray,
        target: Any = None,
        *,
        batch_size: int = 256,
        validation_fraction: float = 0.15,
        test_fraction: float = 0.2,
        scaling: Scaling = "soft",
        seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        check_integer("batch_size", batch_size)
        fractions = {"validation_fraction": validation_fraction, "test_fraction": test_fraction}
        for name, fraction in fractions.items():
            check_parameter(0 <= fraction < 1, name, "in [0, 1)", fraction)
        if isinstance(table, str | Path):
            path = str(table)
            source = sources.load_file(path, target=target, test_fraction=test_fraction, **options)
        else:
            dataset = _build_in_memory_dataset(table, target, **options)
            source = sources.DataSource(dataset, test_fraction=test_fraction)
        data, self.test_dataset = source.split_train_test(seed)
        split = split_validation(data, validation_fraction, seed)
        self.table = encode_table(data, split, scaling, seed)
        self.encoder, self.classes, self.batch_size = self.table.encoder, data.classes, batch_size
        self.n_features, self.n_classes = self.encoder.n_features, len(data.classes)

    def train_dataloader(self) -> DataLoader[Any]:
        """Return a loader that shuffles the training rows."""
        rows = self.table.task.training
        return self._build_loader(rows.x, rows.y, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        """Return a loader of the validation rows, or of the training rows if there are none."""
        rows = self.table.task.validation
        return self._build_loader(rows.x, rows.y)

    def test_dataloader(self) -> DataLoader[Any]:
        """Return a loader of the test rows, except those of an unseen class, which have no loss."""
        x, y = self._encode_test_rows()
        return self._build_loader(x[y >= 0], y[y >= 0])

    def predict_dataloader(self) -> DataLoader[Any]:
        """Return a loader of all test rows. To predict other rows, encode them with ``encoder``."""
        return self._build_loader(*self._encode_test_rows())

    def _encode_test_rows(self) -> tuple[Tensor, Tensor]:
        test = self.test_dataset
        check_parameter(test is not None, "test_fraction", "positive to load test rows", 0)
        assert test is not None
        return self.encoder.unchecked(test.to_frame()), torch.from_numpy(test.y)

    def _build_loader(self, x: Tensor, y: Tensor, *, shuffle: bool = False) -> DataLoader[Any]:
        generator = self.table.task.make_generator(RandomStream.DATA_LOADER)
        return DataLoader(
            _BatchIndexedDataset(x, y),
            batch_size=self.batch_size,
            shuffle=shuffle,
            collate_fn=tuple,
            generator=generator,
        )


class _BatchIndexedDataset(TensorDataset):
    """Gathers a batch in one indexing operation, which is many times faster than collating rows."""

    def __getitems__(self, indices: list[int]) -> Iterator[Tensor]:
        batch_indices = torch.tensor(indices)
        return (tensor[batch_indices] for tensor in self.tensors)


def _build_in_memory_dataset(
    table: Any, target: Any, drop: Any = (), group: Any = None, time: Any = None, **options: Any
) -> Dataset:
    columns = split_frame_columns(pd.DataFrame(table))
    dropped = [find_column(key, list(columns), "drop") for key in drop]
    roles = ColumnRoles(group, time).resolve_names(list(columns))
    target_name = str(getattr(target, "name", None) or "label")
    if target is None or isinstance(target, str | int):
        target_name = find_column(-1 if target is None else target, list(columns), "target")
        target = columns.pop(target_name)
    labels, expected_shape = np.asarray(fill_masked(target)), (len(table),)
    rule = f"of shape {expected_shape}, with one label for each row"
    check_parameter(labels.shape == expected_shape, "target", rule, labels.shape)
    return build_dataset(
        columns,
        labels,
        target_name,
        drop=dropped,
        roles=roles,
        options=CellOptions(**options),
        has_column_names=isinstance(table, pd.DataFrame),
    )
