"""Building a `Dataset` from a table's raw columns and labels."""

from collections.abc import Collection, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from lvcnet.datasets.dataset import Dataset, LoadReport
from lvcnet.datasets.group_detection import (
    DETECTED_GROUP_REASON,
    DETECTED_GROUP_WITH_TIME_REASON,
    RawColumn,
    detect_grouping,
)
from lvcnet.datasets.roles import ColumnRoles, build_grouping, read_weights
from lvcnet.errors import InputError
from lvcnet.io.header import validate_unique_names
from lvcnet.io.table import ROW_IN_FILE
from lvcnet.model_selection.column_names import (
    has_entity_name,
    has_identifier_name,
    has_serial_number_name,
)
from lvcnet.model_selection.duplicates import hash_rows
from lvcnet.parsing.cells import decode_bytes, factorize_cells
from lvcnet.parsing.continuous_target import describe_continuous_target
from lvcnet.parsing.inference import (
    IDENTIFIER_REASONS,
    ROW_NAMES,
    CellOptions,
    InferredSchema,
    infer_schema,
    is_row_counter,
)
from lvcnet.parsing.labels import (
    NO_LABEL,
    EncodedLabels,
    describe_ambiguous_labels,
    encode_labels,
    find_known_class_indices,
)
from lvcnet.parsing.schema import TableSchema
from lvcnet.parsing.special_values import assign_special_values
from lvcnet.parsing.table import find_column, format_list

# A serial number column has at least this many unique values, in total and per unique row.
_MIN_SERIAL_COUNT, _MIN_SERIAL_FRACTION = 9, 0.9


def split_frame_columns(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Convert `frame` to the mapping from column name to cells that `build_dataset` takes."""
    names = [str(decode_bytes(name)) for name in frame.columns]
    validate_unique_names(names)
    if frame.index.name != ROW_IN_FILE:
        frame = frame.set_axis(pd.RangeIndex(len(frame), name=ROW_IN_FILE))
    return dict(frame.set_axis(names, axis=1).items())


def build_dataset(
    table: MutableMapping[str, pd.Series],
    labels: np.ndarray | pd.Series,
    target: str,
    *,
    weights: np.ndarray | None = None,
    drop: Sequence[str] = (),
    roles: ColumnRoles | None = None,
    options: CellOptions | None = None,
    decimal_separators: dict[str, str] | None = None,
    has_column_names: bool = True,
    classes: np.ndarray | None = None,
) -> Dataset:
    """Infer the schema of `table` and parse it, excluding unlabeled and zero-weight rows.

    `table` is emptied, so that each column's text is freed as soon as it is parsed. Passing
    `classes` marks the table as the first of several `partial_fit` batches.
    """
    options, inputs = options or CellOptions(), list(table)
    roles = (roles or ColumnRoles()).resolve_names(inputs)
    is_from_file, is_incremental = isinstance(labels, pd.Series), classes is not None
    weights = np.ones(len(labels)) if weights is None else weights
    group, time, weight = (roles.get_cells(role, table) for role in ("group", "time", "weight"))
    if weight is not None:
        weights = weights * read_weights(weight, labels, options)
    rows = np.flatnonzero(weights > 0)
    weighted_labels = labels if len(rows) == len(labels) else labels.take(rows)
    encoded_labels = _encode_target(weighted_labels, target, classes, options.exact_labels)
    y = encoded_labels.y
    is_labeled = y != NO_LABEL
    if not is_labeled.all():
        rows, y = rows[is_labeled], y[is_labeled]
    if len(rows) < len(labels):
        group, time = (None if cells is None else cells.iloc[rows] for cells in (group, time))
        for name in inputs:
            table[name] = table[name].iloc[rows]

    grouping = build_grouping(group, time, options)
    dropped = {name: "by request" for name in drop if name in inputs}
    raw_columns = _select_possible_identifiers(table, dropped, options)
    identifiers = {name for name in dropped.keys() & raw_columns if _is_identifier(table[name])}
    dropped |= {str(name): f"it is the {role}" for role, name in roles.get_columns().items()}
    for name in dropped:
        del table[name]
    categorical = [find_column(key, inputs, "categorical") for key in options.categorical]
    inferred = infer_schema(
        table, len(rows), replace(options, categorical=categorical), decimal_separators or {}
    )
    if not is_incremental:
        _drop_constant_columns(inferred, is_from_file)
    if has_column_names:
        _drop_row_counter(inferred, len(labels))
    _drop_serial_number_columns(inferred, raw_columns)
    dropped |= inferred.dropped
    if not inferred.columns:
        reasons = format_list([f"{name} ({dropped[name]})" for name in inputs])
        cause = f"dropped {reasons}" if reasons else "the only column is the target"
        raise InputError(f"the table has no usable feature column: {cause}")

    group_name = roles.get_columns().get("group")
    if roles.group is None:
        grouping, detected = detect_grouping(grouping, inferred, raw_columns, y, options)
        group_name = detected and detected.name
        if detected and detected.is_identifier:
            reason = DETECTED_GROUP_REASON if time is None else DETECTED_GROUP_WITH_TIME_REASON
            dropped[detected.name] = reason
    identifiers |= dropped.keys() & {group_name}
    identifiers |= {name for name, reason in dropped.items() if reason in IDENTIFIER_REASONS}
    retained = [parsed for name, parsed in inferred.columns.items() if name not in dropped]
    if is_from_file and (zero_weight_count := len(labels) - len(weighted_labels)):
        inferred.notes.append(f"excluded {zero_weight_count:,} rows with a weight of 0")
    candidates = [name for name in inferred.candidate_identifiers if name not in dropped]
    entity_names = [name for name in raw_columns if name in identifiers and has_entity_name(name)]
    entity_ids = next((raw_columns[name].cells for name in entity_names), None)
    schema = TableSchema(
        inputs=inputs,
        target=target,
        identifiers=[name for name in inputs if name in identifiers],
        candidate_identifiers=candidates,
        declared_categorical=sorted(inferred.declared_categorical),
        weight_column=roles.weight if isinstance(roles.weight, str) else None,
        group_column=None if grouping.groups is None or group_name is None else str(group_name),
        is_incremental=is_incremental,
    )
    report = LoadReport(
        source_row_count=len(labels),
        unlabeled_row_count=len(weighted_labels) - len(rows),
        dropped={name: dropped[name] for name in inputs if name in dropped},
        merged_classes=encoded_labels.merge_summary,
        notes=inferred.notes,
        label_warnings=describe_ambiguous_labels(weighted_labels, encoded_labels.y)
        + describe_continuous_target(target, encoded_labels.classes, y, retained),
    )
    return Dataset(
        cells=[cells for _, cells in retained],
        columns=assign_special_values(
            [column for column, _ in retained], inputs, options.special_values
        ),
        classes=encoded_labels.classes,
        y=y,
        weights=weights[rows],
        row_indices=rows,
        schema=schema,
        report=report,
        grouping=grouping,
        entity_ids=entity_ids if roles.group is None and grouping.keys is None else None,
    )


def _select_possible_identifiers(
    table: MutableMapping[str, pd.Series], dropped: Collection[str], options: CellOptions
) -> dict[str, RawColumn]:
    """Return the columns of scalars that are in `dropped` or have an identifier's name."""
    raw_columns = {}
    for name in table:
        if name in dropped or has_identifier_name(name):
            cells = table[name]
            with suppress(InputError):  # a dropped column may contain lists
                raw_columns[name] = RawColumn(cells, factorize_cells(cells, options.missing))
    return raw_columns


def _is_identifier(cells: pd.Series) -> bool:
    """Whether a column in `drop` is an identifier, rather than free text or a measurement."""
    if has_identifier_name(str(cells.name)):
        return True
    if cells.dtype.kind == "f" or not cells.is_unique:
        return False
    return bool(cells.astype(str).str.fullmatch(r"[^\s.,]+", na=False).all())


def _drop_row_counter(inferred: InferredSchema, source_row_count: int) -> None:
    """Drop a row counter that precedes every feature. A rank has the same values."""
    usable = inferred.columns
    name = next((name for name in usable if name not in inferred.candidate_identifiers), None)
    if name is None or len(usable) == 1 or "rank" in name.lower():
        return
    if is_row_counter(*usable[name], source_row_count):
        del usable[name]
        inferred.dropped[name] = ROW_NAMES


def _drop_constant_columns(inferred: InferredSchema, is_from_file: bool) -> None:
    """Drop constant columns. An estimator keeps them if it has no others, for sklearn's checks."""
    usable = inferred.columns
    names = [
        name
        for name, (_, cells) in usable.items()
        if cells[-1] == cells[0] and (cells == cells[0]).all()
    ]
    if len(names) == len(usable) and not is_from_file:
        return
    for name in names:
        del usable[name]
        inferred.dropped[name] = "constant"


def _drop_serial_number_columns(
    inferred: InferredSchema, raw_columns: dict[str, RawColumn]
) -> None:
    """Drop integer columns with a name such as MRN and nearly one value per unique row."""
    usable = inferred.columns
    for name in [name for name in raw_columns if name in usable and has_serial_number_name(name)]:
        column, cells = usable[name]
        if column.kind == "number" and len(usable) > 1 and not (cells % 1 > 0).any():
            codes = raw_columns[name].codes
            row_hashes = hash_rows([codes, *(values for _, values in usable.values())])
            min_count = max(_MIN_SERIAL_FRACTION * len(pd.unique(row_hashes)), _MIN_SERIAL_COUNT)
            if len(pd.unique(codes)) >= min_count:
                del usable[name]
                inferred.dropped[name] = ROW_NAMES


def _encode_target(
    labels: np.ndarray | pd.Series, target: str, classes: np.ndarray | None, exact_labels: bool
) -> EncodedLabels:
    """Encode `labels` as indices into `classes`, which is inferred from `labels` if None."""
    if classes is None:
        return encode_labels(labels, target, exact=exact_labels)
    # Without the repetition, a long list of classes would be rejected as an identifier column.
    encoded = encode_labels(np.repeat(classes, 2), target, exact=exact_labels)
    return encoded._replace(y=find_known_class_indices(np.asarray(labels), encoded.classes))
