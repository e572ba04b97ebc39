"""Readers for Stata and SAS files."""

from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from lvcnet.errors import InputError
from lvcnet.io.streams import open_seekable
from lvcnet.io.table import FileOptions, Table, TableHints, check_size

# pandas converts an IBM floating-point zero to this value.
_XPORT_ZERO = 2.0**-260
_XPORT_MEMBER_HEADER = b"HEADER RECORD*******MEMBER"


def read_stata(path: Path, *_: object) -> Table:
    """Read a .dta file, with its value labels as categories."""
    with open_seekable(path) as file, pd.read_stata(file, iterator=True) as reader:
        column_count = len(reader.variable_labels())
        check_size(reader._nobs, column_count)  # pandas has no public row count
        frame = reader.read()
    for name, cells in frame.select_dtypes("category").items():
        # Labeling only some values, such as 99 as "refused", does not make a column categorical.
        if infer_dtype(cells.cat.categories) != "string":
            frame[name] = cells.astype(object)
    return Table(frame)


def read_sas7bdat(path: Path, options: FileOptions, _: TableHints) -> Table:
    """Read a SAS data set. Its header's encoding applies unless `options` has another."""
    encoding = "infer" if options.encoding == FileOptions.encoding else options.encoding
    with open_seekable(path) as file:
        reader: Any = pd.read_sas(file, format="sas7bdat", encoding=encoding, iterator=True)
        check_size(reader.row_count, reader.column_count)
        return Table(reader.read())


def read_xport(path: Path, options: FileOptions, _: TableHints) -> Table:
    """Read a SAS transport file of version 5."""
    with open_seekable(path) as file:
        reader: Any = pd.read_sas(file, format="xport", encoding=options.encoding, iterator=True)
        check_size(reader.nobs, len(reader.columns))
        if _XPORT_MEMBER_HEADER in (content := file.read()):
            raise InputError("the file must contain one data set, but has several")
        # pandas counts blank cells among the last 80 bytes as padding, which loses the last rows.
        reader.nobs = -(-len(content.rstrip(b" ")) // reader.record_length)
        file.seek(reader.record_start)
        return Table(reader.read().replace(_XPORT_ZERO, 0.0) if reader.nobs else pd.DataFrame())
