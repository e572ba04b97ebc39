"""`lvcnet-export`: converts a model file to ONNX or C."""

import warnings

import numpy as np
from omegaconf import DictConfig

from lvcnet.cli.command import hydra_command, resolve_config, validate_output_path
from lvcnet.conversion import to_integer_model
from lvcnet.datasets.files import read_inference_table
from lvcnet.errors import InputWarning, check_parameter
from lvcnet.io.table import FileOptions
from lvcnet.io.writing import escape_control_characters
from lvcnet.model import Model
from lvcnet.parsing.table import format_column_name
from lvcnet.serialization.model_file import read_model


@hydra_command("export")
def main(config: DictConfig) -> None:
    """Export `model_path` in the format that the suffix of `output` selects."""
    from lvcnet.export import write_c, write_onnx
    from lvcnet.export.c.writer import resolve_precision
    from lvcnet.export.onnx.writer import MIN_RUNTIME_VERSION

    options = resolve_config(config, "export")
    output = validate_output_path(options["output"], options["model_path"])
    suffix = output.suffix.lower()
    is_supported = suffix in (".onnx", ".c")
    check_parameter(is_supported, "output", "a path that ends in .onnx or .c", str(output))
    model = read_model(str(options["model_path"]))
    precision = resolve_precision(model, options["precision"])
    is_int8 = suffix == ".c" and precision == "int8"
    is_valid = is_int8 or model.is_quantized or precision == "float"
    check_parameter(is_valid, "precision", "float for ONNX, or output must end in .c", precision)
    is_valid = is_int8 or options["input"] is None
    check_parameter(is_valid, "input", "unset, except for an int8 export", options["input"])
    lines = _format_int8_summary(model, options["input"]) if is_int8 else _format_inputs(model)
    lines += model.describe_decision_rule() + model.describe_constraints()
    if suffix == ".c":
        with warnings.catch_warnings(record=True, category=InputWarning, action="always") as caught:
            byte_count = write_c(model, output, precision)
        lines += [f"warning: {warning.message}" for warning in caught]
        lines.append(
            f"size: at most {byte_count:,} bytes of flash on a Cortex-M0, code included"
            if is_int8
            else f"size: {byte_count:,} bytes of constants, plus the code and math library"
        )
        output_line = f"C source: {output}, with {output.with_suffix('.h').name}"
    else:
        write_onnx(model, output)
        lines.append(f"size: {output.stat().st_size:,} bytes")
        output_line = f"ONNX model: {output}, for ONNX Runtime {MIN_RUNTIME_VERSION} or later"
    if message := model.infeasible_target_message:
        lines.append(f"warning: {message}")
    print("\n".join(map(escape_control_characters, [*lines, output_line])))


def _format_int8_summary(model: Model, input_path: str | None) -> list[str]:
    """Return the used inputs, and the agreement with `predict` on real or synthetic rows."""
    from lvcnet.export.agreement import count_int8_disagreements, sample_synthetic_cells

    encoder, schema, marginals = model.encoder, model.schema, model.inspection.marginals
    used_count = np.count_nonzero(to_integer_model(model).features.input_scales)
    lines = [f"inputs: {len(encoder.inputs)}, of which {used_count} are used (see the header)"]
    if input_path is not None:
        table = read_inference_table(
            input_path, encoder.inputs, schema.target, schema.layout, FileOptions(), encoder.columns
        )
        cells, source = encoder.parse_table(table.frame), f"rows of {input_path}"
    elif model.is_quantized:
        return [*lines, "agreement with predict: exact, because the model is quantized"]
    elif marginals is None:
        return [*lines, "agreement with predict: pass input=FILE to measure it"]
    else:
        cells, source = sample_synthetic_cells(marginals), "synthetic rows (input=FILE uses yours)"
    agreement = 1 - count_int8_disagreements(model, cells) / max(len(cells), 1)
    return [*lines, f"agreement with predict: {agreement:.2%} of {len(cells):,} {source}"]


def _format_inputs(model: Model) -> list[str]:
    """Return one line per input of the exported model, with its columns in order."""
    columns_by_input: dict[str, list[str]] = {"numbers": [], "text": []}
    for column in model.encoder.columns:
        unit = " (days since 1970)" if column.kind == "date" else ""
        input_name = "text" if column.kind == "category" else "numbers"
        columns_by_input[input_name].append(format_column_name(column) + unit)
    return [
        f"input {input_name}: {', '.join(column_names)}"
        for input_name, column_names in columns_by_input.items()
        if column_names
    ]
