"""Export of a fitted model to ONNX or C99. Both backends read the same `ModelSpec`."""

from lvcnet.export.c.writer import write_c
from lvcnet.export.onnx.writer import write_onnx

__all__ = ["write_c", "write_onnx"]
