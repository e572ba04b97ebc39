"""The agreement between a model's `predict` and its int8 export."""

import numpy as np
import torch

from lvcnet.conversion import to_integer_model
from lvcnet.inspection.marginals import Marginals
from lvcnet.model import Model

_SYNTHETIC_ROW_COUNT = 10_000
_BLOCK_ROWS = 1024


def count_int8_disagreements(model: Model, cells: np.ndarray) -> int:
    """Count the rows of `cells`, from `Encoder.parse_table`, whose class the export changes."""
    integer_model, count = to_integer_model(model), 0
    decision = model.build_integer_decision(integer_model.head)
    for block in np.array_split(cells, len(cells) // _BLOCK_ROWS + 1):
        logits = integer_model.compute_logits(integer_model.quantize_inputs(model.encoder, block))
        actual = decision.decide_classes(model.calibrate_logits(torch.from_numpy(logits)).numpy())
        count += int((actual != model.predict_cells_with_rejection(block).class_indices).sum())
    return count


def sample_synthetic_cells(marginals: Marginals) -> np.ndarray:
    """Return rows whose cells are independent draws from the stored quantiles."""
    quantiles = marginals.cells
    shape = _SYNTHETIC_ROW_COUNT, quantiles.shape[1]
    indices = np.random.default_rng(0).integers(len(quantiles), size=shape)
    return np.take_along_axis(quantiles, indices, 0)
