"""NumPy views of Arrow string buffers, on which some operations are ten times faster."""

import numpy as np
import pyarrow as pa


def get_string_buffers(strings: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return 0-based offsets and UTF-8 data. String i is `data[offsets[i] : offsets[i + 1]]`."""
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    data = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), data


def build_string_array(offsets: np.ndarray, data: np.ndarray) -> pa.LargeStringArray:
    """Build a string array from buffers. This is the inverse of `get_string_buffers`."""
    buffers = pa.py_buffer(offsets), pa.py_buffer(data)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
