"""A reference table, and helpers for the tests that read it from files."""

import numpy as np

from lvcnet.datasets import sources
from lvcnet.datasets.files import read_inference_table
from lvcnet.io.reading import read_table
from lvcnet.io.table import FileOptions, TableHints
from lvcnet.parsing.table import parse_table
from tests.conftest import make_mixed_table

FEATURES, LABELS = make_mixed_table(60)
TABLE = FEATURES.assign(label=LABELS)
REFERENCE_CSV = TABLE.to_csv(index=False)


def load_content(tmp_path, content, name="table.csv", **options):
    """Write `content` to `tmp_path / name`, and load it as a training file."""
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return sources.load_file(str(tmp_path / name), **options)


def read_frame(path, **options):
    """Return the unparsed cells of `path`."""
    return read_table(path, FileOptions(**options), TableHints()).frame


def read_for_inference(path, source):
    """Read `path` with the columns and layout of the training file `source`."""
    schema, columns = source.data.schema, source.data.columns
    return read_inference_table(
        path, schema.inputs, schema.target, source.layout, FileOptions(), columns
    )


def assert_matches_table(data):
    """Assert that the dataset `data` has the columns, values and labels of `TABLE`."""
    kinds = ["number", "category", "category", "date", "number"]
    expected_columns = list(zip(FEATURES, kinds, strict=True))
    assert [(column.name, column.kind) for column in data.columns] == expected_columns
    frame = data.to_frame()
    np.testing.assert_array_equal(frame[["size", "noise"]], FEATURES[["size", "noise"]])
    assert frame["color"].tolist() == FEATURES["color"].tolist()
    assert (frame["member"] == "True").tolist() == FEATURES["member"].tolist()
    assert frame["since"].tolist() == FEATURES["since"].tolist()
    assert data.classes[data.y].tolist() == LABELS.tolist()


def assert_inference_matches_table(path, reference):
    """Assert that inference parses `path` to the cells of `reference`, a source of `TABLE`."""
    frame, labels, *_ = read_for_inference(path, reference)
    cells = parse_table(reference.data.columns, frame, {})
    np.testing.assert_array_equal(cells.T, reference.data.cells)
    assert labels.tolist() == LABELS.tolist()
