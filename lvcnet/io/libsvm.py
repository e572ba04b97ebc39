"""Reader for the sparse LIBSVM format. The table is dense, with feature indices as column names."""

import io
import re
from pathlib import Path

import pandas as pd

from lvcnet.io.streams import iter_lines, open_text, read_sample_lines, scan_lines
from lvcnet.io.table import TEXT, FileOptions, Table, TableHints, check_size


def read_libsvm(path: Path, options: FileOptions, hints: TableHints) -> Table:
    """Read a LIBSVM file. The labels are the last column, named "label"."""
    from sklearn.datasets import load_svmlight_file

    sample = "".join(line.partition("#")[0] for line in read_sample_lines(path, options.encoding))
    sample_width = max(map(int, re.findall(r"(?<!\S)(\d+):", sample)), default=1)
    scan_lines(path, sample_width)  # enforces the size limits before the rows are loaded
    # Labels bypass scikit-learn's parser, so that they keep their spelling and may be absent.
    labels, lines = [], []
    with open_text(path, options.encoding) as file:
        for line in iter_lines(file):
            if tokens := line.partition("#")[0].split():
                labels.append("" if ":" in tokens[0] else tokens.pop(0))
                lines.append(" ".join(["0", *tokens]))
    matrix = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)[0]
    width = max([matrix.shape[1], *(int(name) + 1 for name in hints.names if name.isdigit())])
    check_size(len(lines), width)
    matrix.resize(len(lines), width)
    frame = pd.DataFrame(matrix.toarray(), copy=False).rename(columns=str)
    if "0" not in hints.names and 0 not in matrix.indices:
        del frame["0"]  # the file's indices are 1-based
    return Table(pd.concat([frame, pd.Series(labels, dtype=TEXT, name="label")], axis=1))
