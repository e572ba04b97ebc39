"""Cross-compilation of a classifier for a Cortex-M0, and its execution in QEMU."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

_COMPILER_COMMAND = [
    *("arm-none-eabi-gcc", "-Os", "-mcpu=cortex-m0", "-mthumb", "-std=gnu99"),
    *("-ffunction-sections", "-fdata-sections", "-nostartfiles", "-Wl,--gc-sections"),
]
_EMULATOR_COMMAND = [
    *("qemu-system-arm", "-machine", "mps2-an386", "-nographic", "-semihosting"),
    *("-icount", "shift=0", "-kernel", "program"),
]


class Execution(NamedTuple):
    instructions_per_row: float
    stack_bytes: int
    class_indices: list[int]


def measure_flash(directory: Path, *flags: str) -> int:
    """Compile model.c, and return the bytes of `model_classify` with everything that it calls."""
    subprocess.run([*_COMPILER_COMMAND, *flags, "-c", "model.c"], cwd=directory, check=True)
    _link_program(directory, "-Wl,-e,model_classify")
    size_table = subprocess.check_output(["arm-none-eabi-size", "program"], cwd=directory)
    text_bytes, data_bytes, *_ = size_table.splitlines()[1].split()
    return int(text_bytes) + int(data_bytes)


def run_firmware(directory: Path, rows: np.ndarray) -> Execution:
    """Call the `model_classify` that `measure_flash` has compiled on each of `rows`."""
    template = jinja2.Template(Path(__file__).with_name("firmware.c.jinja").read_text())
    c_type = "double" if rows.dtype.kind == "f" else f"{rows.dtype}_t"
    (directory / "main.c").write_text(template.render(rows=rows.tolist(), c_type=c_type))
    _link_program(directory, "-Wl,--section-start=.vectors=0,-Ttext=0x400,-e,start", "main.c")
    process = subprocess.run(
        _EMULATOR_COMMAND, cwd=directory, check=True, capture_output=True, timeout=120
    )
    instruction_count, stack_bytes, *indices = (int(line, 16) for line in process.stderr.split())
    return Execution(instruction_count / len(rows), stack_bytes, indices)


def _link_program(directory: Path, *arguments: str) -> None:
    command = [*_COMPILER_COMMAND, *arguments, "model.o", "-lm", "-o", "program"]
    subprocess.run(command, cwd=directory, check=True)
