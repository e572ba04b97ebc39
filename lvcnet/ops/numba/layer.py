"""The torch interface of the folded layer. Importing this module loads Numba."""

import numpy as np
import torch
from torch import Tensor

from lvcnet.ops.head_spec import as_array
from lvcnet.ops.numba.folded_layer import fold_ramps
from lvcnet.ops.numba.layer_kernels import apply_to_rows
from lvcnet.ops.threads import parallel_for_rows


def apply_perceptrons(
    x: Tensor, weight: Tensor, bias: Tensor, sources: Tensor, edges: Tensor, tanh: bool
) -> Tensor:
    """Apply a `Layer` with ramps to a float32 CPU batch, without gradients.

    The result is column-major, which is the fastest layout for the search kernel.
    """
    layer = fold_ramps(*map(as_array, (weight, bias, sources, edges)))
    x_transposed = as_array(x.T)
    out = np.empty((len(weight), len(x)), np.float32)

    def process_chunk(start: int, stop: int) -> None:
        apply_to_rows(x_transposed, start, stop, layer, tanh, out)

    work_per_row = len(out) * (x.shape[1] + 4 * len(layer.ramp_features) + 24)
    parallel_for_rows(process_chunk, len(x), work_per_row)
    return torch.from_numpy(out.T)
