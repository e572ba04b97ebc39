"""The HTML report: one self-contained file."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from lvcnet.atomic import write_atomically
from lvcnet.estimators import Classifier
from lvcnet.metrics import METRICS, ClassificationMetrics
from lvcnet.model import Model
from lvcnet.parsing.special_values import get_special_numbers
from lvcnet.report.explanations import explain_example_rows
from lvcnet.report.figures import render_evaluation_plots, render_feature_plots, render_model_plots
from lvcnet.report.inputs import encode_groups, parse_slices, validate_weights
from lvcnet.report.style import get_class_indices
from lvcnet.report.tables import (
    build_text_sections,
    describe_columns,
    get_model_settings,
    select_prototypes,
)
from lvcnet.slice_metrics import compute_slice_metrics
from lvcnet.uncertainty.holdout import HoldoutPredictions
from lvcnet.version import get_version


def write_report(
    classifier: Classifier,
    X: Any,
    y: Any,
    path: str | Path,
    *,
    metrics: dict[str, Any] | None = None,
    held_out: bool = True,
    scores: ClassificationMetrics | None = None,
    slices: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Evaluate a fitted classifier on labeled rows, and write a self-contained HTML report.

    A plot that raises an exception is replaced by its error message. Six rows of `X` are
    explained by three columns each, with rounded numbers and only categories that the model stores.

    Parameters
    ----------
    classifier : estimator
        A fitted lvcnet estimator.
    X : array-like or DataFrame of shape (n_samples, n_columns)
        The rows to evaluate on.
    y : array-like of shape (n_samples,)
        The true labels.
    path : str or pathlib.Path
        The output file. An existing file is replaced atomically.
    metrics : dict, optional
        A run's metrics, as in ``metrics.json``. The report shows the numeric entries,
        ``"warnings"``, ``"dropped"``, ``"slices"``, ``"data_files"`` and ``"date"``.
    held_out : bool, default=True
        Whether the rows were excluded from training. If False, the report warns that the plots
        are optimistically biased.
    scores : ClassificationMetrics, optional
        The scores to show. By default they are computed from `X` and `y`.
    slices : list of str or int, DataFrame, Series or dict, optional
        Columns for each of whose values the report shows metrics, selection rates and calibration.
        Either names or positions of columns of `X`, or other columns in the row order of `X`.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row in the scores, the slices and the reliability plot.
    groups : array-like of shape (n_samples,), optional
        The group of each row, such as a customer. Groups widen the intervals, and a value that only
        one group has is not named as a slice.
    settings : dict of dict, optional
        Tables of settings by title, to show after those that the model stores.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import train_test_split
    >>> from lvcnet import KNNLVCClassifier
    >>> from lvcnet.report import write_report
    >>> X, X_test, y, y_test = train_test_split(*load_iris(return_X_y=True), random_state=0)
    >>> classifier = KNNLVCClassifier(teacher="none", steps=20, random_state=0).fit(X, y)
    >>> with TemporaryDirectory() as directory:
    ...     write_report(classifier, X_test, y_test, Path(directory, "report.html"))
    """
    model, metrics = classifier.model_, metrics or {}
    weights, group_ids = validate_weights(sample_weight, len(y)), encode_groups(groups, len(y))
    slice_metrics = metrics.get("slices")
    if scores is None or slices is not None:
        rows, split_name = weights > 0, "test" if held_out else "training"
        predictions = HoldoutPredictions(
            classifier.predict_proba(X)[rows],
            get_class_indices(classifier, y)[rows],
            weights[rows],
            None if group_ids is None else group_ids[rows],
        )
        scores = scores or ClassificationMetrics.from_predictions(model, predictions, split_name)
        if slices is not None and (columns := parse_slices(classifier, X, slices, len(y))):
            columns = [column._replace(values=column.values[rows]) for column in columns]
            slice_metrics = compute_slice_metrics(
                model, predictions, columns, predictions.groups, split_name
            )
    dropped_columns = metrics.get("dropped", getattr(classifier, "dropped_columns_", {}))
    page = _load_template(model).render(
        model=model,
        scores=scores,
        metric_names=METRICS | {"ks": "KS", "gini": "Gini"},
        slices=slice_metrics,
        data_files=metrics.get("data_files", {}),
        date=datetime.fromisoformat(metrics["date"]) if "date" in metrics else datetime.now(UTC),
        version=get_version(),
        settings=get_model_settings(model) | dict(settings or {}),
        warnings=metrics.get("warnings", []),
        held_out=held_out,
        plotted_row_count=len(y),
        has_special_values=any(map(get_special_numbers, model.encoder.columns)),
        feature_plots=render_feature_plots(classifier, X),
        prototypes=select_prototypes(classifier),
        text_sections=build_text_sections(classifier),
        explained_rows=explain_example_rows(classifier, X, y),
        evaluation_plots=render_evaluation_plots(classifier, X, y, weights, group_ids),
        model_plots=render_model_plots(classifier, X, y),
        metrics={name: value for name, value in metrics.items() if isinstance(value, int | float)},
        columns=describe_columns(model, dropped_columns),
    )
    write_atomically(path, page)


def _load_template(model: Model) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lvcnet.report", ""),
        autoescape=True,
        # By default, jinja renders a misspelled variable or attribute as an empty string.
        undefined=jinja2.StrictUndefined,
    )
    names = [model.schema.target, *model.encoder.inputs]
    environment.filters["split_at_names"] = partial(_split_at_names, names)
    return environment.get_template("page.html")


def _split_at_names(names: list[str], value: object) -> list[str]:
    """Split `value` at those of `names` that a browser could wrap, which get the odd indices."""
    text = str(value)
    breakable = [name for name in names if name in text and re.search(r"\W", name)]
    pattern = "|".join(map(re.escape, sorted(breakable, key=len, reverse=True)))
    return re.split(f"({pattern})", text) if breakable else [text]
