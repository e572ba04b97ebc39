"""The piecewise linear classifier with an integer head."""

from lvcnet.quantization.modules import QuantizedNetwork
from plc.module import PiecewiseLinear


class QuantizedPiecewiseLinear(QuantizedNetwork, PiecewiseLinear):
    """A `PiecewiseLinear` that was fitted with `max_bytes`."""
