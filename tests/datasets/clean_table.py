"""A table with two separable classes, from which the tests derive ambiguous files."""

import numpy as np
import pandas as pd

ROW_COUNT = 80
IS_BIG = np.arange(ROW_COUNT) % 2 == 1
_RNG = np.random.default_rng(0)
NOISE = _RNG.uniform(0, 9, ROW_COUNT).round(2)
SIZES = (_RNG.uniform(1, 4, ROW_COUNT) + 5 * IS_BIG).round(3)
LABELS = np.where(IS_BIG, "big", "small")
CLEAN_TABLE = pd.DataFrame({"x": SIZES, "noise": NOISE, "y": LABELS})
HEADER, *LINES = CLEAN_TABLE.to_csv(index=False).splitlines(keepends=True)
