"""Missing tokens among labels, continuous targets, and the length of messages."""

import numpy as np
import pandas as pd
import pytest

from lvcnet import InputError
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.class_weights import apply_class_weight
from lvcnet.parsing.labels import (
    describe_unknown_labels,
    encode_labels,
    find_class_indices,
    find_known_class_indices,
)
from lvcnet.uncertainty.decision_rule import DecisionRule
from tests.io.conftest import load_content
from tests.parsing.conftest import fit_column, parse_cells


def load_labels(tmp_path, labels, **options):
    rows = "".join(f"{index * index},2,{label}\n" for index, label in enumerate(labels * 3))
    return load_content(tmp_path, "x,w,y\n" + rows, weight="w", **options).data


@pytest.mark.parametrize("token", ["NA", "n/a", "NULL"])
@pytest.mark.parametrize("classes", [["NEG", "POS"], ["EMEA", "LATAM"], ["Ca", "K"]])
def test_missing_token_is_a_class_only_with_exact_labels(classes, token, tmp_path):
    labels = [*classes, token, "?", "", "nan"]
    data = load_labels(tmp_path, labels)
    assert data.classes.tolist() == classes
    (warning,) = (line for line in data.format_summary() if line.startswith("warning: "))
    assert "3 rows" in warning and repr(token) in warning and "exact_labels" in warning
    data = load_labels(tmp_path, labels, exact_labels=True)
    assert data.classes.tolist() == sorted([*classes, token])
    assert data.weights.tolist() == [2] * 9 and not data.report.label_warnings


def test_single_class_error_names_excluded_label(tmp_path):
    with pytest.raises(InputError, match="one class, 'EU'.* 3 rows .*'NA'.*exact_labels"):
        load_labels(tmp_path, ["EU", "NA"])


@pytest.mark.parametrize("name", ["Na", "Nan", "NAT", "Nat"])
def test_homograph_of_missing_token_is_a_class_and_a_category(name, tmp_path):
    cells = ["Ca", name, "NA", "NaN", "NaT"]
    data = load_labels(tmp_path, cells)
    assert data.classes.tolist() == ["Ca", name] and data.weights.tolist() == [2] * 6
    column, codes = fit_column(cells)
    for actual in codes, parse_cells(column, cells):
        np.testing.assert_array_equal(actual, [0, 1, np.nan, np.nan, np.nan])
    assert fit_column(cells, missing=[name])[0].categories == ["Ca"]


def test_categories_parse_alike_in_training_and_inference():
    cells = ["EU", "NA", "NAT", "NAT", "nat", ""]
    for exact, expected in (False, ["EU", "NAT"]), (True, ["EU", "NA", "NAT", "nat"]):
        column, codes = fit_column(cells, exact_labels=exact)
        assert column.categories == expected
        np.testing.assert_array_equal(parse_cells(column, cells), codes)


def get_label_warnings(x, y):
    return build_dataset(split_frame_columns(pd.DataFrame(x)), y, "y").report.label_warnings


@pytest.mark.parametrize("dtype", [int, float, str])
def test_ordered_target_is_reported_as_continuous(dtype):
    rng = np.random.default_rng(0)
    uniform, noise = np.arange(1100) % 55, rng.normal(size=(1100, 3))
    bell_shaped = rng.normal(45, 12, 1100).clip(18, 72).astype(int)
    for x, y in (40 * noise + uniform[:, None], uniform), (noise, bell_shaped):
        (warning,) = get_label_warnings(x, y.astype(dtype))
        assert f"looks continuous: its {len(set(y))} ordered values" in warning


@pytest.mark.parametrize("class_count", [10, 26, 100])
def test_class_ids_are_not_reported_as_continuous(class_count):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(class_count, 20))
    skewed = rng.choice(class_count, 3050, p=rng.dirichlet(np.full(class_count, 5)))
    for y in np.arange(3050) % class_count, rng.integers(class_count, size=3050), skewed:
        assert not get_label_warnings(centers[y] + rng.normal(size=(3050, 20)), y)


def test_messages_truncate_long_cells_and_labels():
    texts = [f"{index} {'long text ' * 100}end" for index in range(12)]
    cells = pd.Series([*texts, *map(str.upper, texts), *map(str.title, texts)] * 2)
    data = build_dataset({"x": cells.rename("x")}, cells, "y")
    messages, unknown = data.format_summary(), pd.Series(["other " * 200] * 20)
    assert any(line.startswith("merged categories in x: parsed '0 ") for line in messages)
    y = find_class_indices(unknown, data.classes)
    messages.append(describe_unknown_labels(unknown, y, data.classes))
    for raise_error in (
        lambda: encode_labels(cells[:1], "y"),
        lambda: find_known_class_indices(unknown.to_numpy(), data.classes),
        lambda: parse_cells(data.columns[0], unknown),
        lambda: apply_class_weight(data, {unknown[0]: 2}),
        lambda: DecisionRule.from_settings(data.classes[:2], threshold=0.5, positive=unknown[0]),
    ):
        with pytest.raises(InputError, match=r"\.\.\.'") as error_info:
            raise_error()
        messages.append(str(error_info.value))
    assert max(map(len, messages)) < 900
