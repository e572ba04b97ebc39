"""The interface between the fit pipeline and a teacher."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from torch import Tensor

from lvcnet.datasets.encoding import EncodedTable
from lvcnet.datasets.tensors import SoftTargets
from lvcnet.distillation.augmentation import FeatureSwaps


class TransferSamples(NamedTuple):
    """The real and synthetic rows that a teacher labels."""

    x: Tensor  # encoded by the encoder of the table that the teacher was fitted on
    swaps: FeatureSwaps  # rebuilds the same rows from the user's table
    source_row_indices: np.ndarray  # in the user's table, of each row that `swaps` refers to


@runtime_checkable
class Teacher(Protocol):
    """A classifier whose probabilities a student is trained to match.

    `TeacherEnsemble` is the built-in implementation. `CustomTeacher` adapts any classifier with
    scikit-learn's `fit` and `predict_proba`.
    """

    is_calibrated: bool  # whether the student's temperature may be shrunk toward 1
    hard_label_weight: float  # of a real row's own label in its soft target, without label noise

    def fit(self, table: EncodedTable, *, all_rows: bool) -> Self:
        """Fit on the training rows and, if `all_rows`, a second time with the validation rows.

        Parameters
        ----------
        table : EncodedTable
            The encoded rows in ``table.task``, and the parsed table in ``table.data``. With a
            `time_limit`, the fit should end by ``table.task.deadline``.
        all_rows : bool
            Whether the student is fine-tuned on the validation rows, and needs targets for them.

        Returns
        -------
        self
        """
        ...

    def predict_proba(self, samples: TransferSamples) -> SoftTargets:
        """Label `samples`. The `train_only` targets must not depend on validation labels.

        For a sharded table, this is also called for further shards.

        Parameters
        ----------
        samples : TransferSamples
            The real and synthetic rows.

        Returns
        -------
        SoftTargets
            Class probabilities from the teacher without, and with, the validation rows.
        """
        ...
