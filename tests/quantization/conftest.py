"""Fitted models and C toolchains for the int8 tests."""

import shutil
import subprocess
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from lvcnet import KNNLVCClassifier, SLPLVCClassifier
from lvcnet.export import write_c
from lvcnet.quantization.features import MAX_INPUT, MISSING_INPUT
from plc import PiecewiseLinearClassifier
from tests.conftest import make_mixed_table, make_rare_event_table
from tests.export.conftest import STRICT_C_FLAGS

ESTIMATORS = {
    "slp_lvc": SLPLVCClassifier,
    "knn_lvc": KNNLVCClassifier,
    "plc": PiecewiseLinearClassifier,
}
FAST_SETTINGS = {"teacher": "none", "steps": 120, "random_state": 0}
SECTION_FLAGS = ["-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
ARM_COMMAND = ["arm-none-eabi-gcc", "-mcpu=cortex-m0", "-mthumb", "-nostartfiles", *SECTION_FLAGS]
HOST_MAIN = """
#include <stdio.h>
#include "model.h"
int main(void)
{
    int32_t inputs[MODEL_N_INPUTS];
    while (fread(inputs, sizeof inputs, 1, stdin)) {
        printf("%d %ld %d\\n", model_classify(inputs), (long)model_compute_confidence(inputs),
               model_is_accepted(inputs));
    }
    return 0;
}
"""


def make_store_table(n_rows=900, seed=0):
    """Add to the mixed table what needs an integer table: many categories, and a weekly cycle."""
    frame, y = make_mixed_table(n_rows, seed)
    stores = np.random.default_rng(seed + 1).integers(40, size=n_rows)
    y = np.where(stores % 5 == 0, "mid", np.where(frame["since"].dt.day_of_week > 4, "high", y))
    return frame.assign(store=[f"s{store}" for store in stores]), y


@cache
def get_table(name, *, is_test=False):
    if name == "numeric":
        x, y = load_digits(return_X_y=True)
        rows = slice(1200, None) if is_test else slice(1200)
        return pd.DataFrame(x[rows]).add_prefix("pixel"), y[rows]
    return {"mixed": make_store_table, "binary": make_rare_event_table}[name](900, int(is_test))


@cache
def fit_classifier(kind, table, **settings):
    """The result is shared between tests, so copy it before changing a parameter."""
    return ESTIMATORS[kind](**FAST_SETTINGS | settings).fit(*get_table(table))


def make_difficult_rows(table):
    """Return test rows, and rows with missing cells, unseen categories and extreme numbers."""
    rows, rng = get_table(table, is_test=True)[0], np.random.default_rng(0)
    changed = rows.copy()
    for name, column in rows.items():
        is_changed = rng.random(len(rows)) < min(1.5 / rows.shape[1], 0.4)
        if column.dtype.kind == "f":
            factors = rng.choice([np.nan, -1, 3, 30, 1e6, -1e200], len(rows))
            changed[name] = column.where(~is_changed, column * factors)
        elif column.dtype.kind == "M":
            offsets = pd.to_timedelta(rng.integers(-9000, 9000, len(rows)) * is_changed, "D")
            changed[name] = column + offsets
        else:
            changed[name] = column.astype(object).mask(is_changed, "other")
    return pd.concat([rows, changed], ignore_index=True)


def make_extreme_inputs(inputs):
    """Replace random entries of the int32 `inputs` by the limits of their type, or by noise."""
    rng = np.random.default_rng(0)
    limits = rng.choice([MISSING_INPUT, -MAX_INPUT, MAX_INPUT, -1, 0], inputs.shape)
    noise = rng.integers(-MAX_INPUT, MAX_INPUT, inputs.shape) >> rng.integers(31, size=inputs.shape)
    return np.choose(rng.integers(3, size=inputs.shape), [inputs, limits, noise]).astype(np.int32)


def require_program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")


class HostOutputs(NamedTuple):
    class_indices: np.ndarray
    confidences: np.ndarray
    accepted: np.ndarray


class HostProgram:
    """The int8 export of `classifier`, compiled with the undefined-behavior sanitizer."""

    def __init__(self, classifier, directory):
        require_program("cc")
        write_c(classifier.model_, directory / "model.c", precision="int8")
        (directory / "main.c").write_text(HOST_MAIN)
        sanitizers = "-fsanitize=undefined,bounds-strict", "-fno-sanitize-recover=all"
        command = ["cc", *STRICT_C_FLAGS, "-Wconversion", *sanitizers, "main.c", "model.c"]
        subprocess.run(command, cwd=directory, check=True)
        self.path = directory / "a.out"

    def __call__(self, inputs):
        output = subprocess.check_output(self.path, input=np.ascontiguousarray(inputs).tobytes())
        class_indices, confidences, accepted = np.array(output.split(), int).reshape(-1, 3).T
        return HostOutputs(class_indices, confidences / 2**15, accepted == 1)


def link_for_cortex_m0(directory, entry="model_classify"):
    """Return the flash bytes and the symbol names of `entry`, with everything that it calls."""
    require_program("arm-none-eabi-gcc")
    command = [*ARM_COMMAND, *STRICT_C_FLAGS, f"-Wl,-e,{entry}", "model.c", "-o", "program"]
    subprocess.run(command, cwd=directory, check=True)
    sizes, symbols = (
        subprocess.check_output([f"arm-none-eabi-{tool}", "program"], cwd=directory, text=True)
        for tool in ("size", "nm")
    )
    text_bytes, data_bytes = map(int, sizes.splitlines()[1].split()[:2])
    entries = (line.split() for line in symbols.splitlines())
    return text_bytes + data_bytes, {name for *_, kind, name in entries if kind in "TtRr"}
