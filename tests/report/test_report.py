"""The HTML report and its plots."""

import base64
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import jinja2
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.inspection import partial_dependence
from sklearn.metrics import confusion_matrix, precision_score, recall_score, roc_auc_score

from lvcnet import KNNLVCClassifier, SLPLVCClassifier, report
from lvcnet.metrics import ClassificationMetrics
from lvcnet.uncertainty.holdout import HoldoutPredictions
from plc import PiecewiseLinearClassifier
from tests.conftest import make_blobs, make_mixed_table, make_rare_event_table

# HTML markup, invalid TeX, and a non-Latin name with the prefix that matplotlib legends skip.
SPECIAL_NAMES = ["<script>", "$x_{$", "_\u732b"]
PLOT_FAILURE_TEXT = "could not be drawn"
FAST_SETTINGS = {"teacher": "none", "random_state": 0}


def render_report(classifier, x, y, directory, **options):
    report.write_report(classifier, x, y, directory / "report.html", **options)
    return (directory / "report.html").read_text(encoding="utf-8")


def find_plot_failures(page):
    """Return the error messages that `write_report` substitutes for failed plots."""
    return re.findall(f"<p>(.*{PLOT_FAILURE_TEXT}.*)</p>", page)


@pytest.mark.parametrize(
    ("classifier", "n_features", "expected_texts"),
    [
        (SLPLVCClassifier(teacher="none"), 2, ["Decision regions", "Learning curves"]),
        (KNNLVCClassifier(recipe="paper"), 1, ["Projection"]),
        (
            PiecewiseLinearClassifier(recipe="paper"),
            2,
            ["Tomek link", "rejected", "Description length"],
        ),
        (
            PiecewiseLinearClassifier(teacher="none"),
            3,
            ["Projection", "prototype", "Learning curves"],
        ),
        (PiecewiseLinearClassifier(recipe="rules", teacher="none"), 3, ["mean probability"]),
    ],
)
def test_report_is_self_contained_and_escapes_names(
    classifier, n_features, expected_texts, tmp_path
):
    x, y = make_blobs(n_features=n_features)
    rows = pd.DataFrame(x, columns=SPECIAL_NAMES[:n_features])
    labels = pd.Series(np.array(SPECIAL_NAMES)[y], name="<img src=x>")
    page = render_report(classifier.fit(rows, labels), rows, labels, tmp_path)
    assert not re.search(f"<script|<img src=x|{PLOT_FAILURE_TEXT}|https?://", page)
    assert "&lt;script&gt;" in page
    images = [
        ElementTree.fromstring(base64.b64decode(encoded))
        for encoded in re.findall('base64,([^"]+)', page)
    ]
    image_text = " ".join(text for image in images for text in image.itertext())
    for text in [*SPECIAL_NAMES, *expected_texts, "Calibration", "Abstention"]:
        assert text in image_text


@pytest.mark.parametrize(
    ("classifier", "expected_titles"),
    [
        (SLPLVCClassifier(steps=100, **FAST_SETTINGS), ["Learning curves"]),
        (PiecewiseLinearClassifier(steps=100, **FAST_SETTINGS), ["Learning curves"]),
        (PiecewiseLinearClassifier(recipe="rules", **FAST_SETTINGS), []),
    ],
    ids=["slp_lvc", "plc", "plc_rules"],
)
def test_report_renders_every_plot_for_mixed_table(classifier, expected_titles, tmp_path):
    x, y = make_mixed_table(400)
    # The label depends on a number, a category and a date, so all three get a plot.
    y = (y == "high") | (x["since"] < "2020-08-01").to_numpy()
    page = render_report(classifier.fit(x, y), x, y, tmp_path)
    assert find_plot_failures(page) == []
    assert set(re.findall('<img [^>]*alt="([^"]+)"', page)) >= {
        "Feature importances",
        *(f"Partial dependence on {name}" for name in ("size", "color", "since")),
        "Confusion matrix",
        "ROC",
        "Precision and recall",
        "Calibration",
        "Abstention",
        "Decision regions",
        *expected_titles,
    }


def test_report_replaces_only_the_failed_plot(tmp_path, monkeypatch):
    monkeypatch.setattr("lvcnet.report.figures.plot_model", lambda *_, **__: 1 / 0)
    x, y = make_blobs()
    page = render_report(KNNLVCClassifier(teacher="none").fit(x, y), x, y, tmp_path)
    assert find_plot_failures(page) == [f"Decision regions {PLOT_FAILURE_TEXT}: division by zero"]
    assert page.count("<img") == 9


def test_report_raises_on_undefined_template_attribute(tmp_path):
    x, y = make_blobs(n_features=1)
    classifier = KNNLVCClassifier(steps=20, **FAST_SETTINGS).fit(x, y)
    predictions = HoldoutPredictions(classifier.predict_proba(x), y, np.ones(len(y)))
    scores = ClassificationMetrics.from_predictions(classifier.model_, predictions, "test")
    incomplete_scores = SimpleNamespace(**vars(scores))
    del incomplete_scores.most_frequent_class
    with pytest.raises(jinja2.UndefinedError, match="most_frequent_class"):
        render_report(classifier, x, y, tmp_path, scores=incomplete_scores)


@pytest.fixture(scope="module")
def binary_problem():
    """Return a classifier with a decision threshold, and its training rows and labels."""
    x, y = make_rare_event_table(800)
    return KNNLVCClassifier(steps=100, threshold=0.15, **FAST_SETTINGS).fit(x, y), x, y


def test_report_orders_sections_and_shows_attributions(binary_problem, tmp_path):
    classifier, x, y = binary_problem
    page = render_report(classifier, x, y, tmp_path, metrics={"warnings": ["example warning"]})
    expected_order = [
        "baseline",
        "example warning",
        "Feature importances",
        "dependence on debt",
        "dependence on age",
        "Prototypes",
        "high debt",
        "misclassified, the true class is",
        '"ROC"',
        "and recall",
        '"Decision regions"',
    ]
    offsets = [page.index(text) for text in expected_order]
    assert offsets == sorted(offsets)
    assert PLOT_FAILURE_TEXT not in page
    bad_rows = x[y == "bad"]
    most_confident_error = bad_rows.iloc[[classifier.predict_proba(bad_rows)[:, 1].argmax()]]
    attribution = classifier.contributions(most_confident_error)["debt"].item()
    (shown_debt,) = re.findall(f"debt: about (.*?)<td>{re.escape(f'{attribution:+.2f}')}", page)
    assert 0 < abs(float(shown_debt) - most_confident_error["debt"].item()) < 0.5


def test_roc_and_precision_recall_plots_match_sklearn(binary_problem):
    classifier, x, y = binary_problem
    y_true, y_predicted = y == "bad", classifier.predict(x) == "bad"
    _, curve, operating_point = report.plot_roc(classifier, x, y, Figure().subplots()).lines
    expected_auc = roc_auc_score(y_true, classifier.predict_proba(x)[:, 0])
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(expected_auc)
    assert operating_point.get_ydata() == recall_score(y_true, y_predicted)
    operating_point = report.plot_precision_recall(classifier, x, y, Figure().subplots()).lines[-1]
    assert operating_point.get_ydata() == precision_score(y_true, y_predicted)


def test_confusion_plot_matches_sklearn():
    x, y = make_blobs(spread=2)
    classifier = KNNLVCClassifier(**FAST_SETTINGS).fit(x, y)
    plotted_counts = np.zeros((3, 3))
    for text in report.plot_confusion(classifier, x, y, Figure().subplots()).texts:
        plotted_counts[text.get_position()[::-1]] = int(text.get_text())
    assert (plotted_counts == confusion_matrix(y, classifier.predict(x))).all()


def test_effect_plot_matches_sklearn_partial_dependence():
    x, y = make_mixed_table(200)
    x, y = x[["size", "color"]], y == "high"
    classifier = KNNLVCClassifier(steps=100, **FAST_SETTINGS).fit(x, y)
    ax = report.plot_effect(classifier, x, "size", Figure().subplots())
    values, means = ax.lines[0].get_data()
    expected = partial_dependence(classifier, x, ["size"], custom_values={"size": values})
    np.testing.assert_allclose(means, expected["average"][0], atol=1e-5)
    ax = report.plot_effect(classifier, x, "color", Figure().subplots())
    for label, mean in zip(ax.get_xticklabels(), ax.lines[0].get_ydata(), strict=True):
        expected_mean = classifier.predict_proba(x.assign(color=label.get_text()))[:, 1].mean()
        assert mean == pytest.approx(expected_mean, abs=1e-5)
