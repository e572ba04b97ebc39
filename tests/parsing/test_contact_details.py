"""Email addresses and phone numbers are identifiers, unless `categorical` lists their column."""

import numpy as np
import pandas as pd
import pytest

from lvcnet.parsing.cells import factorize_cells
from lvcnet.parsing.inference import CONTACT_DETAILS, CellOptions, infer_schema

EMAIL_TEMPLATES = [
    "user{}@example.org",
    " First.O'Last+{}@Mail.Example.CO.UK ",
    "Dr Ann Lee <ann{}@example.org>",
    "mailto:u{}@example.org",
    "a{}@example.org; b@example.org",
    "u{} [at] example [dot] org",
    "\u0438\u043c\u044f{}@\u043f\u0440\u0438\u043c\u0435\u0440.\u0440\u0444",
]
PHONE_TEMPLATES = [
    "+44 20 7946 00{}",
    "+4420794600{}",
    "+44 (0)20 7946 00{}",
    "(+34) 612 345 6{}",
    "0044 20 7946 00{}",
    "020 7946 00{}",
    "030/123456{}",
    "01.23.45.67.{}",
    "01 23 45 67 {}",
    "(202) 555-01{}",
    "202-555-01{} x12",
    "202.555.01{}",
    "202\u2013555\u201301{}",
    "1-800-555-01{}",
    "tel:+1-202-555-01{}",
    "8 (495) 123-45-{}",
    "138 0013 80{}",
    "98765 432{}",
    "202-555-01{}; 202-555-0199",
]
OTHER_TEMPLATES = [
    "20255501{}",
    "02134-12{}",
    "10000-200{}",
    "03-13-20{} 14",
    "20{}-03-13",
    "1 234 567 8{}",
    "+0.12345678{}",
    "+12.3456789{}",
    "+40.71{} -74.0060",
    "192.168.100.1{}",
    "978-3-16-1484{}-0",
    "@user{}",
    "package@1.2.{}",
    "please write to help@example.org about the order {} today",
]


def make_cells(template):
    return pd.Series([template.format(number) for number in range(10, 20)] * 3)


def infer_column(cells, name="x", **options):
    return infer_schema({name: cells.rename(name)}, len(cells), CellOptions(**options), {})


@pytest.mark.parametrize("template", EMAIL_TEMPLATES + PHONE_TEMPLATES)
def test_repeating_contact_details_are_dropped_but_can_group_rows(template):
    schema = infer_column(make_cells(template))
    assert schema.dropped == {"x": CONTACT_DETAILS}
    assert factorize_cells(schema.identifiers["x"]).tolist() == [*range(10)] * 3


@pytest.mark.parametrize("template", OTHER_TEMPLATES)
def test_similar_values_are_retained(template):
    assert not infer_column(make_cells(template)).dropped


@pytest.mark.parametrize("dtype", ["category", object, "S", "string"])
def test_only_categorical_option_retains_email_addresses(dtype):
    cells = make_cells("user{}@example.org").astype(dtype)
    assert infer_column(cells).dropped == {"x": CONTACT_DETAILS}
    column, _ = infer_column(cells, categorical=["x"]).columns["x"]
    assert column.categories[0] == "user10@example.org"


@pytest.mark.parametrize("name", ["phone", "Phone Number", "customerPhone", "tel_1", "contact_no"])
def test_column_name_identifies_unformatted_phone_numbers(name):
    integers = make_cells("20255501{}").astype(int)
    for cells in integers, integers.where(integers % 2 > 0), make_cells("555-01{}"):
        assert infer_column(cells, name).dropped == {name: CONTACT_DETAILS}
    for cells in make_cells("{}"), make_cells("20{}-03-13"), make_cells("model {}"):
        assert not infer_column(cells, name).dropped


@pytest.mark.parametrize("name", ["phone_price", "hotel", "cell_count", "last_contact"])
def test_large_numbers_with_another_name_are_retained(name):
    assert not infer_column(make_cells("20255501{}").astype(int), name).dropped


@pytest.mark.parametrize("name", ["revenue_mobile", "bytes_cell", "sales_phone", "iphone"])
def test_quantity_with_a_phone_word_in_its_name_is_retained(name):
    assert not infer_column(make_cells("30255{}").astype(int), name).dropped


def test_few_codes_in_the_format_of_a_phone_number_are_retained():
    assert not infer_column(make_cells("0169-3227-{}")[:6].repeat(5)).dropped


def test_email_addresses_among_other_values_are_dropped():
    addresses = make_cells("user{}@example.org")
    for other_cells in make_cells("a{}"), pd.Series(np.repeat(["none", "refused", ""], 100)):
        cells = pd.concat([other_cells, make_cells("b{}"), addresses])
        assert infer_column(cells).dropped == {"x": CONTACT_DETAILS}
