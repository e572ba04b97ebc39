"""The summary statistics that `lvcnet-predict` prints."""

from collections.abc import Iterator

import numpy as np

from lvcnet.datasets.files import InferenceTable
from lvcnet.model import Model, Predictions
from lvcnet.parsing.labels import NO_LABEL, UNKNOWN, describe_unknown_labels, find_class_indices
from lvcnet.uncertainty.ood import REASON_TEXTS, RejectReason

# Drift is detected on a random sample of rows, which is limited to the larger of these sizes.
_DRIFT_SAMPLE_CELLS, _DRIFT_SAMPLE_ROWS = 2_000_000, 4000


class RowSampler:
    """A uniform sample of a stream of rows that does not depend on the chunk sizes.

    Each row has a random key, and the sample has the rows with a key below `fraction`. The fraction
    is halved whenever the sample exceeds `max_rows`.
    """

    def __init__(self, max_rows: int) -> None:
        self.max_rows, self.fraction, self.rng = max_rows, 1.0, np.random.default_rng(0)
        self.chunks: list[tuple[np.ndarray, np.ndarray]] = []  # keys and rows
        self.row_count = 0

    def add_rows(self, rows: np.ndarray) -> None:
        keys = self.rng.random(len(rows))
        self.chunks.append(self._filter_chunk(keys, rows))
        self.row_count += len(self.chunks[-1][0])
        while self.row_count > self.max_rows:
            self.fraction /= 2
            self.chunks = [self._filter_chunk(*chunk) for chunk in self.chunks]
            self.row_count = sum(len(keys) for keys, _ in self.chunks)

    def get_rows(self) -> np.ndarray:
        return np.concatenate([rows for _, rows in self.chunks])

    def _filter_chunk(self, keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_sampled = keys < self.fraction
        return keys[is_sampled], rows[is_sampled]


class PredictionStats:
    """Accumulates rejection counts, accuracy and a drift sample over the chunks of one file."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.reason_counts = np.zeros(len(RejectReason), int)
        self.labeled_count = self.correct_count = self.unknown_label_count = 0
        self.unknown_label_examples = ""  # from the first chunk that has an unknown label
        max_rows = max(_DRIFT_SAMPLE_CELLS // len(model.encoder.columns), _DRIFT_SAMPLE_ROWS)
        self.drift_sampler = RowSampler(max_rows)

    def add_chunk(self, chunk: InferenceTable, cells: np.ndarray, predictions: Predictions) -> None:
        self.reason_counts += np.bincount(predictions.reasons, minlength=len(RejectReason))
        self.drift_sampler.add_rows(cells)
        if chunk.labels is None:
            return
        classes = self.model.classes
        y = find_class_indices(chunk.labels, classes)
        self.labeled_count += int((y != NO_LABEL).sum())
        self.correct_count += int((y == predictions.class_indices).sum())
        self.unknown_label_count += int((y == UNKNOWN).sum())
        if self.unknown_label_count and not self.unknown_label_examples:
            self.unknown_label_examples = describe_unknown_labels(chunk.labels, y, classes)

    def format_lines(self) -> Iterator[str]:
        model, counts = self.model, self.reason_counts
        yield f"rows: {counts.sum():,} ({counts[RejectReason.NONE]:,} accepted)"
        yield from model.describe_decision_rule()
        for reason in np.argsort(-counts, kind="stable"):
            if reason != RejectReason.NONE and counts[reason]:
                yield f"not accepted, {REASON_TEXTS[reason]}: {counts[reason]:,}"
        if self.labeled_count:
            note = " (row weights are ignored)" if model.schema.weight_column else ""
            yield f"accuracy: {self.correct_count / self.labeled_count:.2%}{note}"
        if self.unknown_label_count:
            yield (
                f"{self.unknown_label_count:,} labels unseen in training count as errors: "
                f"{self.unknown_label_examples}"
            )
        for name, description in model.detect_drift(self.drift_sampler.get_rows()).items():
            yield f"warning: the column {name!r} has drifted: {description}"
        if model.infeasible_target_message:
            yield f"warning: {model.infeasible_target_message}"
