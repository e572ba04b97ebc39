"""Detection of shifted columns in an input file that has no header.

A file that lacks one feature column has the same width as a file that lacks only the target, so
the column count cannot distinguish them.
"""

from lvcnet.cli.prediction_stats import RowSampler
from lvcnet.datasets.files import InferenceTable
from lvcnet.errors import InputError
from lvcnet.model import Model
from lvcnet.parsing.labels import find_class_indices
from lvcnet.parsing.table import Column


def filter_target_candidates(model: Model, chunk: InferenceTable, names: list[str]) -> list[str]:
    """Return those of the columns `names` that contain only class labels in `chunk`."""
    return [
        name for name in names if (find_class_indices(chunk.frame[name], model.classes) >= 0).all()
    ]


def validate_column_alignment(model: Model, names: list[str], sampler: RowSampler) -> None:
    """Raise `InputError` if a feature column appears to contain the target.

    That is one of `names`, which contain only class labels, when it or a majority of columns has
    drifted in the rows that `sampler` has drawn from all chunks.
    """
    if not names:
        return
    columns, drifted = model.encoder.columns, model.detect_drift(sampler.get_rows())
    has_majority_drifted = len(drifted) > max(len(columns) / 2, 1)
    for name in names:
        # A binary column can contain only class labels by coincidence, even after it has drifted.
        is_binary = any(column.name == name and _is_binary(column) for column in columns)
        if (name in drifted and not is_binary) or has_majority_drifted:
            raise InputError(
                f"the input file has no header, and the values at the position of column {name!r} "
                f"match the target {model.schema.target!r}, so another column is probably missing. "
                "Add a header, or include all of the training file's columns in their order"
            )


def _is_binary(column: Column) -> bool:
    if column.kind == "category":
        return len(column.categories) <= 2
    return column.kind == "number" and column.is_binary
