"""`lvcnet-predict`: streams a table through a model, and writes the predictions.

Neither Lightning nor scikit-learn is imported, to keep the startup time short.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from tqdm import tqdm

from lvcnet.cli.column_alignment import filter_target_candidates, validate_column_alignment
from lvcnet.cli.command import hydra_command, resolve_config, validate_output_path
from lvcnet.cli.prediction_stats import PredictionStats
from lvcnet.cli.predictions import build_prediction_frame, validate_replaceable_output
from lvcnet.datasets.files import InferenceTable, read_inference_chunks
from lvcnet.errors import check_integer, check_parameter
from lvcnet.io.table import CHUNK_CELLS, FileOptions
from lvcnet.io.writing import escape_control_characters, open_table_writer
from lvcnet.model import Model
from lvcnet.ops.dispatch import MIN_KERNEL_ROWS
from lvcnet.parsing.chunks import ChunkReader, ReparseRequired
from lvcnet.parsing.inference import CellOptions
from lvcnet.serialization.model_file import read_model
from lvcnet.uncertainty.decision_rule import DecisionRule, find_class_index


@dataclass(frozen=True)
class _PredictionJob:
    model: Model
    input_path: str
    file_options: FileOptions
    output_path: Path
    keep: list[str | int]
    reason_count: int
    target_class: int | None

    def write_predictions(self, reader: ChunkReader) -> PredictionStats:
        """Make one pass over the input. `output_path` is replaced only if the pass succeeds."""
        model, stats = self.model, PredictionStats(self.model)
        progress = tqdm(desc="predicting", unit=" rows", unit_scale=True, delay=1, mininterval=0.5)
        label_columns: list[str] = []
        with open_table_writer(self.output_path) as write_frame, progress:
            for chunk_index, chunk in enumerate(self._read_chunks()):
                for note in chunk.notes:
                    print(escape_control_characters(note))
                cells = reader.parse_chunk(chunk.frame)
                if chunk_index == 0:
                    label_columns = chunk.target_candidates
                label_columns = filter_target_candidates(model, chunk, label_columns)
                model.use_kernels = chunk.n_rows >= MIN_KERNEL_ROWS
                predictions = model.predict_cells_with_rejection(cells)
                write_frame(
                    build_prediction_frame(
                        model,
                        chunk,
                        cells,
                        predictions,
                        self.keep,
                        self.reason_count,
                        self.target_class,
                    )
                )
                stats.add_chunk(chunk, cells, predictions)
                progress.total = chunk.n_rows
                progress.update(int(chunk.frame.index[-1]) + 1 - progress.n)
            progress.total = progress.n  # the estimate counted lines, which can outnumber rows
            reader.finalize_formats()
            validate_column_alignment(model, label_columns, stats.drift_sampler)
        return stats

    def _read_chunks(self) -> Iterator[InferenceTable]:
        """Read the input in chunks whose output has at most about `CHUNK_CELLS` cells."""
        model, schema = self.model, self.model.schema
        output_width = len(model.classes) + 3 * self.reason_count + 16
        chunk_rows = max(CHUNK_CELLS // output_width, 1)
        return read_inference_chunks(
            self.input_path,
            model.encoder.inputs,
            schema.target,
            schema.layout,
            self.file_options,
            chunk_rows,
            model.encoder.columns,
        )


@hydra_command("predict")
def main(config: DictConfig) -> None:
    """Write the predictions for `input` to `output`, and print summary statistics."""
    options = resolve_config(config, "predict")
    model_path, input_path = str(options.pop("model_path")), str(options.pop("input"))
    output_path = validate_output_path(options.pop("output"), model_path, input_path)
    validate_replaceable_output(output_path)
    rule_settings = {field.name: options.pop(field.name) for field in fields(DecisionRule)}
    model = _override_decision_rule(read_model(model_path), rule_settings)
    keep, reason_count = options.pop("keep"), options.pop("reasons")
    check_integer("reasons", reason_count, 0)
    target_label = options.pop("target_class")
    is_valid = target_label is None or reason_count > 0
    check_parameter(is_valid, "reasons", "at least 1 with target_class", reason_count)
    target_class = find_class_index(target_label, model.classes, "target_class")
    check_parameter(isinstance(keep, list), "keep", "a list, such as [a,b]", keep)
    format_overrides = CellOptions(options.pop("decimal"), options.pop("dayfirst")).format_overrides
    file_options = FileOptions(**_drop_none_values(options))
    job = _PredictionJob(
        model, input_path, file_options, output_path, keep, reason_count, target_class
    )
    reader = ChunkReader(model.encoder.columns, format_overrides)
    with _exit_on_termination_signal():
        try:
            stats = job.write_predictions(reader)
        except ReparseRequired:
            print(
                "later rows imply a different decimal separator or day/month order: "
                "restarting from the first row"
            )
            stats = job.write_predictions(reader)
    lines = [*stats.format_lines(), f"predictions: {output_path}"]
    print("\n".join(map(escape_control_characters, lines)))


@contextmanager
def _exit_on_termination_signal() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM and SIGHUP, so that the incomplete output file is deleted.

    By default, these signals terminate Python without running any cleanup.
    """
    signals = [signum for signum in signal.Signals if signum.name in ("SIGTERM", "SIGHUP")]
    # An ignored signal, such as SIGHUP under nohup, must remain ignored.
    signals = [signum for signum in signals if signal.getsignal(signum) == signal.SIG_DFL]
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signum in signals:
                signal.signal(signum, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, signum, signal.SIG_DFL)
        yield


def _override_decision_rule(model: Model, settings: dict[str, Any]) -> Model:
    """Apply the `settings` that are not None. Passing `threshold` or `costs` clears the other."""
    overrides = _drop_none_values(settings)
    if overrides.keys() & {"threshold", "costs"}:
        overrides = {"threshold": None, "costs": None} | overrides
    return model.with_decision_rule(**model.decision_rule.to_settings(model.classes) | overrides)


def _drop_none_values(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
