"""`lvcnet-export` prints each export's size, and the agreement of an int8 export."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.quantization.conftest import HostProgram, fit_classifier, get_table


@pytest.fixture
def export(cli):
    fit_classifier("knn_lvc", "numeric").save("model.safetensors")
    return lambda *options: cli("export", "model_path=model.safetensors", *options)


def parse_number(pattern, output):
    return float(re.search(pattern, output)[1].replace(",", ""))


def test_onnx_and_float_c_exports_print_their_sizes(export):
    size = parse_number(r"size: ([\d,]+) bytes", export("output=model.onnx"))
    assert size == Path("model.onnx").stat().st_size
    size = parse_number(r"size: ([\d,]+) bytes of constants", export("output=model.c"))
    subprocess.run(["cc", "-c", "model.c"], check=True)
    sections = subprocess.check_output(["size", "-A", "model.o"], text=True)
    assert size == pytest.approx(parse_number(r"\.rodata +(\d+)", sections), rel=0.05)


def test_int8_export_prints_the_agreement_of_the_compiled_code(export, tmp_path):
    classifier, (rows, _) = fit_classifier("knn_lvc", "numeric"), get_table("numeric")
    rows = rows.apply(lambda column: column.sample(frac=1, random_state=len(column.name)).array)
    rows.to_csv("rows.csv", index=False)
    output = export("output=model.c", "precision=int8", "input=rows.csv")
    outputs = HostProgram(classifier, tmp_path)(classifier.quantize_inputs(rows))
    expected = 100 * (outputs.class_indices == classifier.predict(rows)).mean()
    assert expected < 100
    assert parse_number(r"predict: ([\d.]+)% of 1,200 rows", output) == round(expected, 2)
    output = export("output=model.c", "precision=int8")
    assert 90 < parse_number(r"predict: ([\d.]+)% of 10,000 synthetic rows", output) < 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["output=model.onnx", "precision=int8"], "precision must be float for ONNX"),
        (["output=model.c", "precision=int4"], "precision must be float or int8"),
        (["output=model.c", "input=rows.csv"], "input must be unset, except for an int8 export"),
    ],
)
def test_invalid_precision_options_are_refused(export, options, message):
    with pytest.raises(SystemExit, match=message):
        export(*options)
