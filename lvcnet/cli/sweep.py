"""The sweeper's settings and the summary table of a sweep (a Hydra multirun)."""

import json
import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from lvcnet.cli import output_directory as files
from lvcnet.cli.command import exit_on_user_error
from lvcnet.cli.overrides import escape_interpolations, to_hydra_override
from lvcnet.errors import InputError
from lvcnet.io.writing import write_table

_MINIMIZED_METRICS = ("log_loss",)
# The direction options of the Optuna and Nevergrad sweepers: the values to maximize and minimize.
_DIRECTION_OPTIONS = {
    "hydra.sweeper.direction": ("maximize", "minimize"),
    "hydra.sweeper.optim.maximize": (True, False),
}


class _JobResult(NamedTuple):
    overrides: list[str]  # excluding the seed
    metrics: dict[str, Any]  # empty if the job failed


class SweeperSetup(Callback):
    """A Hydra callback that sets the sweeper's direction from `metric`, and quotes its `params`."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        overrides = config.hydra.overrides.hydra
        overridden_keys = {override.partition("=")[0].lstrip("+") for override in overrides}
        with exit_on_user_error(), read_write(config.hydra):
            for key, direction in _get_directions(config, config.metric).items():
                if key not in overridden_keys:
                    OmegaConf.update(config, key, direction)
                    overrides.append(f"{key}={direction}")  # every job composes its own config
            validate_sweep_direction(config, config.metric)
            params = config.hydra.sweeper.get("params") or {}
            for key, value in params.items():
                if isinstance(value, str):
                    override = to_hydra_override(f"{key}={value}", "train", is_multirun=True)
                    params[key] = escape_interpolations(override.partition("=")[2])


def validate_sweep_direction(config: DictConfig, metric: str) -> None:
    """Raise `InputError` if the sweeper of `config` would select the worst value of `metric`."""
    for key, expected in _get_directions(config, metric).items():
        if (direction := OmegaConf.select(config, key)) not in (expected, [expected]):
            raise InputError(
                f"metric={metric} requires {key}={expected}, got {direction}. Use one metric for "
                f"the whole sweep, and omit {key}, which follows it"
            )


def get_worst_score(config: DictConfig) -> float:
    """Return the score of a job that has none. NaN would abort Optuna's sweep."""
    for key, (maximize, _) in _DIRECTION_OPTIONS.items():
        if (direction := OmegaConf.select(config, key)) is not None:
            return -math.inf if direction in (maximize, [maximize]) else math.inf
    return math.nan


def _get_directions(config: DictConfig, metric: str) -> dict[str, object]:
    """Map the sweeper's direction option, if it has one, to the value that `metric` requires."""
    return {
        key: minimize if metric in _MINIMIZED_METRICS else maximize
        for key, (maximize, minimize) in _DIRECTION_OPTIONS.items()
        if OmegaConf.select(config, key) is not None
    }


def summarize_sweep(directory: Path) -> pd.DataFrame:
    """Return one row per configuration, with the mean and standard deviation over its seeds.

    Rows are sorted best first, by the validation value of the first successful job's `metric`.
    Accuracy is always included.
    """
    override_files = sorted(directory.glob(f"**/{files.HYDRA}/overrides.yaml"))
    jobs = [_read_job_result(path.parents[1]) for path in override_files]
    metric = next((job.metrics["metric"] for job in jobs if job.metrics), "accuracy")
    metric_names = dict.fromkeys([metric, "accuracy"])
    score_names = [f"{split}_{name}" for name in metric_names for split in ("validation", "test")]
    common_overrides = set.intersection(*(set(job.overrides) for job in jobs))
    rows = []
    for job in jobs:
        swept_overrides = [item for item in job.overrides if item not in common_overrides]
        scores = {name: job.metrics.get(name) for name in score_names}
        settings = " ".join(swept_overrides) or "all"
        rows.append({"settings": settings, "failed": not job.metrics, **scores})
    table = pd.DataFrame(rows).astype(dict.fromkeys(score_names, float))
    aggregations = {"runs": ("validation_accuracy", "count"), "failed": ("failed", "sum")}
    aggregations |= {
        f"{name}_{statistic}": (name, statistic)
        for name in score_names
        for statistic in ("mean", "std")
    }
    summary = table.groupby("settings", as_index=False).agg(**aggregations)
    is_lower_better = metric in _MINIMIZED_METRICS
    return summary.sort_values(f"{score_names[0]}_mean", ascending=is_lower_better, kind="stable")


def _read_job_result(directory: Path) -> _JobResult:
    overrides: Any = OmegaConf.to_container(
        OmegaConf.load(directory / files.HYDRA / "overrides.yaml")
    )
    metrics_path = directory / files.METRICS
    has_failed = (directory / files.ERROR).exists() or not metrics_path.exists()
    metrics = {} if has_failed else json.loads(metrics_path.read_text(encoding="utf-8"))
    return _JobResult([item for item in overrides if not item.startswith("seed=")], metrics)


class SweepSummary(Callback):
    """A Hydra callback that writes and prints the summary, and exits nonzero if a job failed."""

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        directory = Path(config.hydra.sweep.dir)
        summary = summarize_sweep(directory)
        write_table(summary, directory / "summary.csv")
        print(summary.to_string(index=False, float_format="{:.4f}".format, na_rep="-"))
        print(f"summary: {directory.absolute() / 'summary.csv'}")
        if failed_count := summary["failed"].sum():
            sys.exit(
                f"error: {failed_count} of the jobs failed; see {files.ERROR} in their directories"
            )
