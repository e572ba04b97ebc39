"""The report's slices, reliability plot and column names."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.textpath import TextPath
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from lvcnet import InputError, KNNLVCClassifier, report
from tests.conftest import make_blobs, make_rare_event_table
from tests.report.test_report import FAST_SETTINGS, find_plot_failures, render_report


@pytest.fixture(scope="module")
def binary_problem():
    x, y = make_rare_event_table(600)
    return KNNLVCClassifier(steps=50, **FAST_SETTINGS).fit(x, y), x, y


@pytest.fixture
def without_plots(monkeypatch):
    for name in "feature", "evaluation", "model":
        monkeypatch.setattr(f"lvcnet.report.page.render_{name}_plots", lambda *_: [])


@pytest.mark.usefixtures("without_plots")
@pytest.mark.parametrize("is_in_table", [True, False])
def test_slices_are_weighted_and_escaped(binary_problem, tmp_path, is_in_table):
    classifier, x, y = binary_problem
    values = np.resize(["<b>a", "<b>b"], len(y))
    columns = pd.DataFrame({"<i>": values}, index=np.arange(len(y))[::-1])
    weights = np.resize([1, 1, 0, 2, 5], len(y))
    rows, slices = (x.assign(**{"<i>": values}), ["<i>"]) if is_in_table else (x, columns)
    page = render_report(classifier, rows, y, tmp_path, slices=slices, sample_weight=weights)
    assert not re.search("<b>|<i>", page)
    accuracy = np.average(classifier.predict(x) == y, weights=weights * (values == "<b>a"))
    assert f"<td>&lt;b&gt;a<td>240<td>{accuracy:.1%}<small>" in page


@pytest.mark.usefixtures("without_plots")
def test_slice_of_one_group_is_not_named(binary_problem, tmp_path):
    slices = pd.Series(["rare"] * 10 + ["common"] * 590, name="region")
    groups = [f"customer {index // 10}" for index in range(600)]
    page = render_report(*binary_problem, tmp_path, slices=slices, groups=groups)
    assert "<td>(other)<td>10<td>" in page
    assert "<td>rare" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slices": ["sex"]}, "slices: there is no column 'sex'"),
        ({"slices": {"sex": ["f", "m"]}}, r"slices must have shape \(600,\)"),
        ({"groups": [1]}, "groups must have shape"),
        ({"sample_weight": -np.ones(600)}, "sample_weight must be finite, nonnegative"),
    ],
)
def test_invalid_row_arguments_raise(binary_problem, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        render_report(*binary_problem, tmp_path, **options)


@pytest.mark.usefixtures("without_plots")
def test_wide_multiclass_report_has_all_columns_and_slices_by_class(tmp_path):
    x, y = make_blobs(90, n_features=120)
    classifier = KNNLVCClassifier(steps=20, **FAST_SETTINGS).fit(x, y)
    page = render_report(classifier, x, y, tmp_path, slices=[0])
    assert re.findall("<td>(.*?)<td>number", page) == classifier.model_.encoder.inputs
    assert page.partition("<details>")[2].count('<tr class="range">') == 5 * 3


def test_reliability_plot_matches_sklearn(binary_problem):
    classifier, x, y = binary_problem
    is_bad, probabilities = np.asarray(y == "bad"), classifier.predict_proba(x)[:, 0]
    rates, means = calibration_curve(is_bad, probabilities, n_bins=10, strategy="quantile")
    ax = report.plot_reliability(classifier, x, y, Figure().subplots())
    np.testing.assert_allclose(ax.lines[1].get_data(), [means, rates], atol=1e-6)
    expected = binomtest(round(rates[-1] * 60), 60).proportion_ci()
    np.testing.assert_allclose(ax.collections[0].get_segments()[-1][:, 1], expected)
    weights = np.where(is_bad, 3, 1)
    ax = report.plot_reliability(classifier, x, y, Figure().subplots(), sample_weight=weights)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 3 * rates / (1 + 2 * rates))


def test_long_column_name_is_shown_in_full(tmp_path):
    name = "debt-to-income ratio as reported by the credit bureau at the time of the application"
    x, y = make_rare_event_table(300)
    x = x.rename(columns={"debt": name})
    page = render_report(KNNLVCClassifier(steps=50, **FAST_SETTINGS).fit(x, y), x, y, tmp_path)
    assert find_plot_failures(page) == []
    assert f'<span class="name">{name}</span>: ' in page
    images = dict(re.findall('alt="([^"]+)" src="[^,]+,([^"]+)', page))
    assert "Reliability" in images
    for title, font_size in ("Feature importances", 8), (f"Partial dependence on {name}", 12):
        image = ElementTree.fromstring(base64.b64decode(images[title]))
        assert name in image.itertext()
        text_width = TextPath((0, 0), name, font_size).get_extents().width
        assert float(image.get("width").removesuffix("pt")) > text_width


def test_effect_plot_shows_special_values_apart_from_the_curve():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(0, 100, (400, 2)).round(), columns=["debt", "age"])
    x.loc[:39, "debt"], x.loc[40:79, "debt"] = -8, 9876543
    y = x["debt"].between(50, 100) | (x["debt"] == -8)
    classifier = KNNLVCClassifier(steps=100, special_values=[-8, 9876543], **FAST_SETTINGS)
    classifier.fit(x[:300], y[:300])
    ax = report.plot_effect(classifier, x[:300], "debt", ax=Figure().subplots())
    (curve,) = (line.get_xdata() for line in ax.lines if line.get_linestyle() == "-")
    assert 0 <= curve.min() < curve.max() <= 100
    positions, means = ax.collections[0].get_offsets().T
    labels = {tick.get_position()[0]: tick.get_text() for tick in ax.get_xticklabels()}
    assert [labels[position] for position in positions] == ["-8", "9876543"]
    assert positions.min() > curve.max()
    positive = classifier.model_.positive_class
    expected = [
        classifier.predict_proba(x[:300].assign(debt=code))[:, positive].mean()
        for code in (-8, 9876543)
    ]
    assert means.tolist() == pytest.approx(expected, abs=1e-5)
