"""Special values that several columns have in the same rows, such as a code for "no record"."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import isclose

import numpy as np

from lvcnet.model import Model
from lvcnet.ops.features import FeatureTransform
from lvcnet.parsing.numbers import add_float32_roundings
from lvcnet.parsing.special_values import get_special_numbers

_FREQUENCY_DECIMALS = 6
# A column joins a group if the frequency of its code differs by at most this fraction.
_FREQUENCY_TOLERANCE = 0.05


def pool_shared_codes(model: Model, cells: np.ndarray, attributions: np.ndarray) -> None:
    """In a row of `cells` that has a shared code in all its columns, average their attributions.

    Those columns have equal indicators in training, so their effect is identified only as a sum,
    and the model's own division of it changes with the seed.
    """
    if not any(map(get_special_numbers, model.encoder.columns)):
        return
    for code, columns in _iter_shared_codes(model):
        has_code = np.isin(cells[:, columns], add_float32_roundings([code])).all(1)
        block = np.ix_(has_code, columns)
        attributions[block] = attributions[block].mean(1, keepdims=True)


def _iter_shared_codes(model: Model) -> Iterator[tuple[float, list[int]]]:
    """Yield a code that is equally frequent in several columns, and the indices of its group."""
    for code, frequencies in _get_code_frequencies(model).items():
        for shared_frequency, column_count in Counter(frequencies.values()).items():
            if column_count > 1:
                columns = [
                    index
                    for index, frequency in frequencies.items()
                    if isclose(frequency, shared_frequency, rel_tol=_FREQUENCY_TOLERANCE)
                ]
                yield code, columns


def _get_code_frequencies(model: Model) -> dict[float, dict[int, float]]:
    """Return the training frequency of the codes that the network uses, by code and column."""
    encoder, features = model.encoder, model.encoder.features
    is_selected = (
        (features.transforms == FeatureTransform.INDICATOR)
        & (features.output_offset > 0)
        & model.network.get_used_feature_mask().cpu()
    )
    frequencies = features.output_offset / features.output_scale  # an indicator is centered
    result = defaultdict[float, dict[int, float]](dict)
    for index in is_selected.nonzero()[:, 0].tolist():
        column = encoder.columns[column_index := int(encoder.feature_columns[index])]
        if (code := features.center[index].item()) in get_special_numbers(column):
            result[code][column_index] = round(float(frequencies[index]), _FREQUENCY_DECIMALS)
    return result
