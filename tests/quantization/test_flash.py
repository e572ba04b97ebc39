"""The int8 export on microcontrollers: its size, its dependencies and its header."""

import re
import subprocess
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputWarning, SLPLVCClassifier
from lvcnet.export import write_c
from tests.export.conftest import STRICT_C_FLAGS
from tests.quantization.conftest import (
    ESTIMATORS,
    FAST_SETTINGS,
    SECTION_FLAGS,
    HostProgram,
    fit_classifier,
    get_table,
    link_for_cortex_m0,
    make_extreme_inputs,
    require_program,
)

COSTS = (0, 1, 9), (0.3, 0, 1), (2, 25, 0)
AVR_MAIN = """
#include <avr/io.h>
#include <avr/sleep.h>
#include "model.h"
typedef char assert_int_has_16_bits[sizeof(int) == 2 ? 1 : -1];
static const int32_t rows[][MODEL_N_INPUTS] = {ROWS};
static void print_number(int32_t value)
{
    for (int shift = 16; shift >= -4; shift -= 4) {
        loop_until_bit_is_set(UCSR0A, UDRE0);
        UDR0 = shift < 0 ? ';' : "0123456789abcdef"[value >> shift & 15];
    }
}
int main(void)
{
    UCSR0B = 1 << TXEN0;
    for (unsigned i = 0; i < sizeof rows / sizeof *rows; i++) {
        print_number(model_classify(rows[i]));
        print_number(model_compute_confidence(rows[i]));
        print_number(model_is_accepted(rows[i]));
        loop_until_bit_is_set(UCSR0A, UDRE0);
        UDR0 = '\\n';
    }
    sleep_mode(); /* with interrupts disabled, this ends the simulation */
}
"""


@pytest.mark.parametrize("max_bytes", [1100, 3000])
@pytest.mark.parametrize("table", ["numeric", "mixed", "binary"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_linked_program_fits_the_budget(kind, table, max_bytes, tmp_path):
    classifier = deepcopy(fit_classifier(kind, table, max_bytes=max_bytes))
    for threshold in [None, 0.123][: 1 + (table == "binary")]:
        bound = write_c(classifier.set_params(threshold=threshold).model_, tmp_path / "model.c")
        flash_bytes, symbols = link_for_cortex_m0(tmp_path)
        assert bound - 250 < flash_bytes <= bound <= max_bytes
        assert not symbols & {"model_compute_confidence", "model_is_accepted", "decays", "ranges"}


def test_costs_count_toward_the_budget_if_set_before_the_fit(tmp_path):
    settings = {"max_bytes": 1300, "steps": 20}  # too few steps for trials, so the budget is used
    write_c(
        fit_classifier("slp_lvc", "mixed", costs=COSTS, **settings).model_, tmp_path / "model.c"
    )
    assert link_for_cortex_m0(tmp_path)[0] <= 1300
    classifier = deepcopy(fit_classifier("slp_lvc", "mixed", **settings)).set_params(costs=COSTS)
    with pytest.warns(InputWarning, match="more than max_bytes=1300"):
        write_c(classifier.model_, tmp_path / "model.c")


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("entry", ["classify", "compute_confidence", "is_accepted"])
def test_export_calls_no_library_routine(kind, entry, tmp_path):
    """A Cortex-M0 needs one for every division and floating-point operation."""
    classifier = deepcopy(fit_classifier(kind, "mixed")).set_params(costs=COSTS, target_error=0.3)
    write_c(classifier.model_, tmp_path / "model.c", precision="int8")
    source = (tmp_path / "model.c").read_text()
    symbols = link_for_cortex_m0(tmp_path, f"model_{entry}")[1]
    undefined = {name for name in symbols if name.split(".")[0] not in source}
    assert undefined <= {
        "__bss_start",
        "__bss_start__",
        "__bss_end__",
        "_bss_end__",
        "__data_start",
        "__end__",
        "_edata",
        "_end",
        "_stack",
    }
    code = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
    assert not re.search(r"[/%]|\b(float|double|malloc)\b|<math", code)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("slp_lvc", {"max_bytes": 3000}),
        ("slp_lvc", {"k": 3, "perceptrons": 8, "mode": "combined"}),
        ("knn_lvc", {"max_bytes": 3000, "costs": COSTS}),
        ("plc", {}),
    ],
)
def test_export_computes_the_same_where_int_has_16_bits(kind, settings, tmp_path):
    require_program("avr-gcc"), require_program("simavr")
    classifier = fit_classifier(kind, "mixed", **settings)
    inputs = classifier.quantize_inputs(get_table("mixed", is_test=True)[0][:25])
    inputs = np.vstack([inputs, make_extreme_inputs(inputs)])
    expected = HostProgram(classifier, tmp_path)(inputs)
    rows = ",".join(f"{{{','.join(map(str, row))}}}" for row in inputs)
    (tmp_path / "avr.c").write_text(AVR_MAIN.replace("ROWS", rows))
    flags = ["-mmcu=atmega1284p", *SECTION_FLAGS, *STRICT_C_FLAGS]
    subprocess.run(
        ["avr-gcc", *flags, "avr.c", "model.c", "-o", "avr.elf"], cwd=tmp_path, check=True
    )
    command = ["simavr", "-m", "atmega1284p", "-f", "16000000", "avr.elf"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    numbers = [int(text, 16) for text in re.findall("([0-9a-f]{5});", log.stdout + log.stderr)]
    class_indices, confidences, accepted = np.reshape(numbers, (-1, 3)).T
    assert class_indices.tolist() == expected.class_indices.tolist()
    assert (confidences == expected.confidences * 2**15).all()
    assert (accepted == expected.accepted).all()


def test_header_macros_reproduce_quantize_inputs(tmp_path):
    require_program("cc")
    rng = np.random.default_rng(0)
    categories = ["a b", "*/ x??/", "a-b", "\u4e2d"]
    rows = pd.DataFrame(
        {
            "mass (g)": rng.normal(5e6, 1e6, 400),
            "constant": 1,
            "mass, g": rng.normal(0, 1e-4, 400),
            "*/ kind": rng.choice(categories, 400),
        }
    )
    y = (rows["mass (g)"] > 5e6) ^ (rows["mass, g"] > 0) ^ (rows["*/ kind"] == "a-b")
    classifier = SLPLVCClassifier(exact_labels=True, **FAST_SETTINGS).fit(rows, y)
    write_c(classifier.model_, tmp_path / "sensor.c", precision="int8")
    header = (tmp_path / "sensor.h").read_text()
    category_macro = re.search(r'(\w+) \d /\* "a-b"', header)[1]
    (tmp_path / "main.c").write_text(f"""
        #include <math.h>
        #include <stdio.h>
        #include "sensor.h"
        int main(void) {{
            long inputs[SENSOR_N_INPUTS] = {{0}};
            inputs[SENSOR_INPUT_MASS_G] = lround(4321987.0 * SENSOR_SCALE_MASS_G);
            inputs[SENSOR_INPUT_MASS_G_2] = lround(-0.00007 * SENSOR_SCALE_MASS_G_2);
            inputs[SENSOR_INPUT_KIND] = {category_macro};
            for (int i = 0; i < SENSOR_N_INPUTS; i++) printf("%ld ", inputs[i]);
            printf("%ld 0 %ld %d", (long)SENSOR_MISSING, 2147483647L, SENSOR_UNSEEN);
            return !SENSOR_UNUSED_CONSTANT;
        }}
    """)
    subprocess.run(["cc", *STRICT_C_FLAGS, "main.c", "-lm"], cwd=tmp_path, check=True)
    printed = np.array(subprocess.check_output(tmp_path / "a.out").split(), int).reshape(2, 4)
    new_rows = pd.DataFrame(
        [[4321987, 1, -7e-5, "a-b"], [None, 1, 1e9, "new"]], columns=rows.columns
    )
    assert classifier.quantize_inputs(new_rows).tolist() == printed.tolist()
