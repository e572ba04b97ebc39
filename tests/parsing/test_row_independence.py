"""A row's prediction is the same alone, in a batch and next to any other row, or else it raises."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError, KNNLVCClassifier

SWAP_SEPARATORS = str.maketrans(".,", ",.")
NUMBER_STYLES = [
    lambda value: f"{value:.3f}",
    lambda value: f"{value * 300:,.0f}",
    lambda value: f"{value * 300:.0f}",
    lambda value: f"{value:.1f}",
    lambda value: f"{value * 300:,.2f}",
    lambda value: f"{value:.3f} kg",
    lambda value: f"${value:.1f}M",
    lambda value: f"{value:.0f}%",
    lambda value: f"{value:.0f}:{value * 7 % 59:02.0f}",
]
DATE_FORMATS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%Y-%m-%d", "%b-%y"]
IRREGULAR_CELLS = ["", "?", "oops", "12,5", "12.5", "1,234", "1.234", "1.234,5", "<1", "5 g"]
IRREGULAR_CELLS += ["\u20ac3", "1e3", "13/01/2024", "01/13/2024", "01/02/68", "RED", "mauve"]
IRREGULAR_CELLS += ["TRUE", "007", "0.5", 3.125, None]


def generate_table(rng, styles, n_rows, last_day=28):
    *column_styles, translation = styles
    table = {"color": rng.choice(["red", "blue"], n_rows)}
    for name, style in zip("abcde", column_styles, strict=True):
        if callable(style):
            values = rng.uniform(0.2, 20, n_rows)
            table[name] = [style(value).translate(translation) for value in values]
        else:
            dates = rng.integers([1990, 1, 1], [2025, 13, last_day + 1], (n_rows, 3))
            table[name] = [pd.Timestamp(*date_fields).strftime(style) for date_fields in dates]
    # Column f determines the decimal separator if all other numbers are ambiguous, as 4,321 is.
    return pd.DataFrame(table).assign(f=rng.choice(["0.5".translate(translation), "1"], n_rows))


@pytest.mark.filterwarnings("ignore::lvcnet.InputWarning")
@pytest.mark.parametrize("seed", range(12))
def test_predictions_are_independent_of_other_rows(seed):
    rng = np.random.default_rng(seed)

    def sample_styles():
        column_styles = [*rng.choice(NUMBER_STYLES, 3), *rng.choice(DATE_FORMATS, 2)]
        return [*column_styles, rng.choice([{}, SWAP_SEPARATORS])]

    styles = [NUMBER_STYLES[seed % len(NUMBER_STYLES)], *sample_styles()[1:]]
    model = KNNLVCClassifier(steps=4, teacher="none", max_epochs=1, random_state=0)
    model.fit(generate_table(rng, styles, 200), np.arange(200) % 2)
    counts_by_raised = Counter()

    def try_predict(table):
        try:
            probabilities = model.predict_proba(table)
        except InputError:
            probabilities = None
        counts_by_raised[probabilities is None] += 1
        return probabilities

    for n_rows, last_day, has_training_format in (
        (1, 12, True),
        (6, 12, True),
        (12, 28, True),
        (5, 28, False),
    ):
        # Another format is resolved from the complete batch, so its rows are not predicted alone.
        table_styles = styles if has_training_format else sample_styles()
        table = generate_table(rng, table_styles, n_rows, last_day)
        expected = try_predict(table)
        assert expected is not None or not has_training_format
        for index in range(n_rows if has_training_format else 0):
            rows = slice(index, index + 1)
            np.testing.assert_allclose(try_predict(table[rows]), expected[rows], atol=1e-5)
        for attempt in range(40 if expected is not None else 0):
            row_styles = sample_styles() if attempt % 4 == 0 else styles
            row = generate_table(rng, row_styles, 1).astype(object)
            row.iloc[0, rng.integers(7)] = IRREGULAR_CELLS[rng.integers(len(IRREGULAR_CELLS))]
            if (extended := try_predict(pd.concat([row, table]))) is not None:
                np.testing.assert_allclose(extended[1:], expected, atol=1e-5)
    assert min(counts_by_raised[True], counts_by_raised[False]) > 20
