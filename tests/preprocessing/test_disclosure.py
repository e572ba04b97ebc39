"""No artifact of a model holds contact details, or a value that only one source has."""

import base64
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load as load_tensors

from lvcnet import KNNLVCClassifier, SLPLVCClassifier
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.encoding import encode_table
from lvcnet.datasets.roles import ColumnRoles
from lvcnet.export import write_c, write_onnx
from lvcnet.parsing.inference import CellOptions
from lvcnet.parsing.redaction import has_contact_details
from lvcnet.preprocessing.disclosure import round_unshared_values
from lvcnet.report import write_report
from lvcnet.serialization.model_file import serialize_model
from plc import PiecewiseLinearClassifier

FAST = {"teacher": "none", "steps": 40, "random_state": 0}
PATIENT_ROWS = 10


def make_private_table(n_rows=300):
    """Return rows, labels and groups. Text that must not be stored contains "secret" or 7946."""
    rng = np.random.default_rng(0)
    y, groups = rng.integers(2, size=n_rows), np.arange(n_rows).clip(PATIENT_ROWS - 1)
    frame = pd.DataFrame(
        {
            "salary": (2e4 * np.exp(y + 1.5 * rng.normal(size=n_rows))).round(2) + 0.001,
            "bonus": 0.0,
            "debt": np.nan,
            "color": rng.choice(["red", "green"], n_rows),
            "shop": [f"shop {2 * rng.integers(10) + label}" for label in y],
            "note": [
                f"{('late', 'paid')[label]} order {rng.integers(999)}, ask secret{row % 3}@mail.org"
                if row % 2
                else f"{('late', 'paid')[label]} invoice {row % 50} tel7946-000{row % 3}"
                for row, label in enumerate(y)
            ],
        }
    )
    frame.loc[20, ["color", "shop", "note"]] = "secret color", "secret shop", "a secret note"
    frame.loc[21, ["bonus", "debt"]] = 183457.21, 77123.45
    patient = slice(PATIENT_ROWS - 1)
    frame.loc[patient, ["color", "shop"]] = "secret patient color", "secret patient shop"
    frame.loc[patient, "note"] = [f"paid by mr secretname {row}" for row in range(PATIENT_ROWS)]
    frame.loc[patient, "salary"] = 9876543.21
    return frame, y, groups


def encode_all_rows(frame, y, scaling="soft", **options):
    data = build_dataset(split_frame_columns(frame), y, "y", **options)
    return encode_table(data, (np.arange(len(data)), np.arange(0)), scaling, 0).encoder


def find_disclosed_numbers(stored, frame):
    """Return the private numbers of `frame` that are within float32 precision of a stored one."""
    private = np.append(frame["salary"].unique(), [183457.21, 77123.45])
    return private[np.isclose(private[:, None], stored, rtol=2e-7, atol=0).any(1)].tolist()


@pytest.mark.parametrize(
    "classifier",
    [SLPLVCClassifier(**FAST), PiecewiseLinearClassifier(**FAST)],
    ids=["slp_lvc", "plc"],
)
def test_artifacts_hold_no_private_value(classifier, tmp_path):
    frame, y, groups = make_private_table()
    model = classifier.fit(frame, y, groups=groups).model_
    assert {"late", "paid"} <= model.encoder.columns[-1].words.keys()
    assert classifier.score(frame, y) > 0.95

    write_onnx(model, tmp_path / "model.onnx")
    write_c(model, tmp_path / "model.c")
    artifacts = [serialize_model(model), pickle.dumps(classifier)]
    artifacts += [path.read_bytes() for path in tmp_path.iterdir()]
    if isinstance(classifier, PiecewiseLinearClassifier):
        artifacts.append(classifier.rules().encode())
    for content in artifacts:
        assert not re.search(rb"secret|tel7946|7946-|mail\.org|\"mail\"", content)
    stored = np.concatenate([array.ravel() for array in load_tensors(artifacts[0]).values()])
    stored = np.append(stored, 1 / model.encoder.features.slope.numpy() / [[1], [6]])
    assert find_disclosed_numbers(stored, frame) == []


def test_report_holds_no_private_value(tmp_path, monkeypatch):
    for name in (
        "render_evaluation_plots",
        "render_model_plots",
    ):  # these are slow, and hold no cell
        monkeypatch.setattr(f"lvcnet.report.page.{name}", lambda *arguments: [])
    monkeypatch.setattr("lvcnet.report.explanations._MAX_CORRECT_ROWS", 30)
    monkeypatch.setattr("lvcnet.report.explanations._MAX_ATTRIBUTIONS", 6)
    frame, y, groups = make_private_table()
    classifier = KNNLVCClassifier(**FAST).fit(frame, y, groups=groups)
    write_report(classifier, frame[:30], y[:30], tmp_path / "report.html", held_out=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    images = re.findall('base64,([^"]*)', page)
    text = re.sub('base64,[^"]*', "", page) + str([base64.b64decode(image) for image in images])
    assert not re.search(r"secret|tel7946|mail\.org|183457|77123\.|987654\d", text)
    salaries = set(re.findall(r"salary: (?:about )?([\d.]+)", page))
    assert len(salaries) > 10
    assert not salaries & {f"{salary:.6g}" for salary in frame["salary"]}


@pytest.mark.parametrize("copy_count", [2, 10])
def test_duplicates_of_one_row_are_one_source(copy_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "color": rng.choice(["red", "green"], 200)})
    frame.loc[: copy_count - 1] = 0.5, "secret"
    frame.loc[10:11, "color"] = "rare"
    encoder = encode_all_rows(frame, np.arange(200) // 100)
    assert encoder.columns[1].categories == ["green", "rare", "red"]


def test_repeats_in_a_discrete_table_are_separate_sources():
    shops = np.arange(300) % 30
    frame = pd.DataFrame({"shop": pd.Categorical(shops), "city": pd.Categorical(shops % 29)})
    assert len(encode_all_rows(frame, shops % 2).columns[0].categories) == 30


def test_contact_details_are_categories_only_if_declared():
    channels = ["web", "post", "shop", "fax", "app", "a@mail.org", "call +44 20 7946 0001"]
    frame = pd.DataFrame({"x": np.arange(70) ** 2, "channel": channels * 10})
    y, roles = np.arange(70) % 2, ColumnRoles(group="none")
    assert set(encode_all_rows(frame, y, roles=roles).columns[1].categories) == set(channels[:5])
    declared = encode_all_rows(frame, y, options=CellOptions(categorical=["channel"]))
    assert set(declared.columns[1].categories) == set(channels)


def test_contact_patterns_exclude_codes_dates_and_ranges():
    contacts = ["ask o'neil+x@a.co.uk.", "+1 (202) 555-0101", "(020) 7946 0001", "t: 202.555.0101"]
    contacts += ["1-800-555-0101", "030/1234567", "020 7946 0001", "01 99 00 12 34"]
    for text in contacts:
        assert has_contact_details(text, is_free_text=False), text
        assert has_contact_details(text, is_free_text=True), text
    for text in "2023-01-05", "01/02/2023", "10000-20000", "SKU 1234567890", "10.0.0.1", "3 @ 4.50":
        assert not has_contact_details(text, is_free_text=False), text
    assert has_contact_details("call 5550101 today", is_free_text=True)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_preserves_shared_values_range_and_ranks(seed):
    rng = np.random.default_rng(seed)
    values = np.exp(3 * rng.normal(size=1000)) * 10.0 ** rng.integers(-9, 9) * (-1) ** seed
    values[:2], values[2] = values[3], np.nan
    rounded = round_unshared_values(values, None)
    np.testing.assert_array_equal(rounded[:4], values[:4])
    assert not np.isin(rounded[4:], values).any()
    ordered = np.sort(np.delete(values, 2))
    assert ordered[0] <= np.nanmin(rounded) and np.nanmax(rounded) <= ordered[-1]
    assert np.abs(ordered.searchsorted(rounded) - ordered.searchsorted(values)).max() <= 12


def test_one_row_categories_cause_no_refusal_or_rejection():
    rng = np.random.default_rng(0)
    y = np.arange(150) % 2
    frame = pd.DataFrame({"x": y + 0.2 * rng.normal(size=150), "color": "red", "code": "none"})
    frame.loc[:6, "color"] = ["blue", "pink", "pink", "gray", "gray", "teal", "teal"]
    frame.loc[:, "code"] = pd.Categorical([f"code {row}" for row in range(150)])
    classifier = KNNLVCClassifier(**FAST).fit(frame.astype({"code": "category"}), y)
    assert classifier.score(frame, y) > 0.97
    assert classifier.accepts(frame).all()


def test_partial_fit_learns_categories_that_the_first_batch_had_once():
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(8) % 6, rng.integers(6, size=300))
    frame = pd.DataFrame({"color": [f"color {code}" for code in codes], "x": rng.normal(size=308)})
    frame.loc[8, "color"], y = "secret", codes % 2
    classifier = KNNLVCClassifier(**FAST).partial_fit(frame[:8], y[:8], classes=[0, 1])
    assert classifier.model_.encoder.columns[0].categories == ["color 0", "color 1"]
    assert classifier.predict(frame).shape == (308,)
    for _ in range(3):
        classifier.partial_fit(frame[8:], y[8:])
    assert classifier.score(frame[9:], y[9:]) > 0.95
    assert b"secret" not in serialize_model(classifier.model_)
