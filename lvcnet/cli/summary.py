"""The summary that `lvcnet-train` prints at the end of a run."""

from typing import Any

from lvcnet.cli.results import RunResults
from lvcnet.metrics import METRICS, ClassificationMetrics
from lvcnet.parsing.quoting import quote_value, truncate_text
from lvcnet.registry import get_report_hooks

# With more classes than this, only half this many are listed: those with the lowest recall.
_MAX_LISTED_CLASSES = 12


def format_summary(results: RunResults) -> list[str]:
    """Return the lines of a single run's summary."""
    model, (data, test), metrics = results.model, results.split, results.metrics
    secondary_scores = [
        f"{display_name} {value:.3f}"
        for name, display_name in METRICS.items()
        if name != "accuracy" and (value := getattr(results.primary, name)) is not None
    ]
    lines = [*_format_main_scores(results), ", ".join(secondary_scores)]
    lines += _format_class_metrics(results.primary)
    lines += model.describe_decision_rule() + model.describe_constraints()
    if "slices" in metrics:
        lines += _format_slices(metrics["slices"])
    if metrics.get("test_accepted", 1) < 1:
        coverage = f"accepted: {metrics['test_accepted']:.1%} of test rows"
        accuracy = metrics.get("test_accepted_accuracy")
        lines.append(coverage if accuracy is None else f"{coverage}, with accuracy {accuracy:.2%}")
    if model.is_quantized:
        lines.append(
            f"int8 export: at most {metrics['flash_bytes']:,} bytes of flash, using "
            f"{len(model.encoder.columns)} of {len(model.encoder.inputs)} columns"
        )
    lines += get_report_hooks(model.kind).summary(metrics)
    if test is not None and (unseen_count := int((test.y < 0).sum())):
        lines.append(f"test rows of a class unseen in training, counted as errors: {unseen_count}")
    unused_columns = data.get_unused_columns(model.encoder.columns)
    lines += [f"dropped {name}: {reason}" for name, reason in unused_columns.items()]
    return lines + _format_warnings(results)


def format_brief_summary(results: RunResults) -> list[str]:
    """Return only the main scores and the warnings, for a job of a sweep."""
    return _format_main_scores(results) + _format_warnings(results)


def _format_main_scores(results: RunResults) -> list[str]:
    """Format the validation score, the accuracy with its confidence interval, and the baseline."""
    validation, primary, metrics = results.validation, results.primary, results.metrics
    metric, (lower, upper) = metrics["metric"], primary.interval
    score_text = f"{results.score:.2%}" if metric.endswith("accuracy") else f"{results.score:.4f}"
    if metric == "accuracy" and "cv_accuracy_std" in metrics:
        score_text += f" +- {metrics['cv_accuracy_std']:.2%}"
    lines = [f"{validation.split_name} {METRICS[metric]}: {score_text}"]
    if primary is not validation or metric != "accuracy":
        lines.append(f"{primary.split_name} accuracy: {primary.accuracy:.2%}")
    lines[-1] += f" (95% interval {lower:.1%} to {upper:.1%})"
    if validation.split_name == "training":
        lines[0] = f"no validation rows; {lines[0]}"
    baseline_accuracy = primary.baseline_accuracy
    baseline_class = quote_value(primary.most_frequent_class)
    return [*lines, f"baseline: {baseline_accuracy:.2%}, by always guessing {baseline_class}"]


def _format_class_metrics(scores: ClassificationMetrics) -> list[str]:
    entries, lines = [entry for entry in scores.by_class if entry.rows], []
    if len(entries) > _MAX_LISTED_CLASSES:
        entries = sorted(entries, key=lambda entry: entry.recall or 0)[: _MAX_LISTED_CLASSES // 2]
        lines.append("the classes with the lowest recall:")
    return lines + [
        f"  {truncate_text(str(label))}: "
        f"recall {_format_percent(recall)}, precision {_format_percent(precision)} "
        f"({row_count:,} rows)"
        for label, row_count, recall, precision in entries
    ]


def _format_slices(slices: dict[str, Any]) -> list[str]:
    """Return a line for each column, with the range of the accuracy and the selection rate."""
    metric_names = {"accuracy": "accuracy"}
    if slices["positive"] is not None:
        metric_names["selection_rate"] = f"selection rate of {quote_value(slices['positive'])}"
    lines = []
    for name, entries in slices["columns"].items():
        ranges = [
            f"{display_name} {_format_slice_range(entries, key)}"
            for key, display_name in metric_names.items()
        ]
        lines.append(f"slices by {name}, on {slices['split']} rows: {', '.join(ranges)}")
    return lines


def _format_slice_range(entries: list[dict[str, Any]], key: str) -> str:
    ordered = sorted(entries, key=lambda entry: entry[key])
    extremes = [ordered[0], ordered[-1]] if len(ordered) > 1 else ordered
    return " to ".join(f"{entry[key]:.1%} for {quote_value(entry['value'])}" for entry in extremes)


def _format_warnings(results: RunResults) -> list[str]:
    return [f"warning: {message}" for message in results.metrics["warnings"]]


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"
