"""The Hydra job that fits every method on one experiment with one seed.

Every completed fit is appended to a journal, so an interrupted sweep resumes without refitting.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from lvcnet.atomic import write_atomically
from lvcnet.cli.command import exit_on_user_error, hydra_command, instantiate_target, resolve_config
from lvcnet.cli.models import register_models
from lvcnet.cli.output_directory import validate_empty_directory
from reproduction.evaluation import Evaluator, Metrics

Config = dict[str, Any]
_JOB_RESULTS_FILE = "fits.json"
register_models()


def iter_grid_points(config: Config, experiment: str, method: str) -> Iterator[Config]:
    """Yield the overrides, such as `{"model.k": 3}`, for every fit of `method`.

    A grid's `vary` axes are reported value by value, and its `choose` axes are selected by
    validation accuracy. Unless `config["full"]` is set, its `part` axes replace those of the same
    name.
    """
    grid = config["grids"].get(experiment) or config["grids"].get(method, {})
    reduced_axes = {} if config["full"] else grid.get("part", {})
    axes = grid.get("vary", {}) | grid.get("choose", {})
    for point in product(*(reduced_axes.get(key) or values for key, values in axes.items())):
        yield dict(zip(axes, point, strict=True))


@hydra_command("reproduce")
def main(job_config: DictConfig) -> None:
    config, runtime = resolve_config(job_config), HydraConfig.get().runtime
    experiment, seed = runtime.choices["experiment"], config["seed"]
    results_path = Path(runtime.output_dir, _JOB_RESULTS_FILE)
    if config["data"].get("path", "") is None:  # no file was provided for this proxy dataset
        write_atomically(results_path, "[]")
        return
    journal_path = Path(config["out"], "journal", f"{experiment}-{seed}.jsonl")
    metrics_by_digest = _read_journal(journal_path)
    evaluators: dict[str, Evaluator] = {}
    results = []
    for method, model_config in config["methods"].items():
        for overrides in iter_grid_points(config, experiment, method):
            fit_config = _build_fit_config(config["data"], model_config, overrides)
            if (digest := _hash_config(fit_config)) not in metrics_by_digest:
                if (data_key := str(fit_config["data"])) not in evaluators:
                    split = instantiate_target(fit_config["data"]).split_train_test(seed)
                    evaluators[data_key] = Evaluator(split, seed)
                recipe = instantiate_target(fit_config["model"])
                metrics = evaluators[data_key].evaluate_recipe(recipe)
                metrics_by_digest[digest] = metrics
                with journal_path.open("a") as file:
                    # The leading newline terminates a line that a killed process left incomplete.
                    file.write(f"\n{json.dumps([digest, metrics])}")
            identifiers = {"experiment": experiment, "seed": seed, "method": method}
            results.append(identifiers | overrides | metrics_by_digest[digest])
    write_atomically(results_path, json.dumps(results))
    print(f"{experiment}, seed {seed}: {len(results)} fits", flush=True)


def _build_fit_config(data_config: Config, model_config: Config, overrides: Config) -> Config:
    fit_config = {"data": dict(data_config), "model": dict(model_config)}
    for key, value in overrides.items():
        group, name = key.split(".")
        fit_config[group][name] = value
    return fit_config


def _hash_config(config: Config) -> str:
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[:16]


def _read_journal(path: Path) -> dict[str, Metrics]:
    """Return the metrics of the completed fits, by the digest of their config."""
    metrics_by_digest: dict[str, Metrics] = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        with suppress(json.JSONDecodeError):  # the process was killed while writing this line
            digest, metrics = json.loads(line)
            metrics_by_digest[digest] = metrics
    return metrics_by_digest


class Results(Callback):
    """Collects the results of a sweep's jobs, and writes the paper's tables and plots."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        output_directory = Path(config.out)
        # A directory with a journal belongs to an earlier sweep, which is resumed.
        if not (output_directory / "journal").is_dir():
            with exit_on_user_error():
                validate_empty_directory(output_directory)
                (output_directory / "journal").mkdir(parents=True)
        for stale_path in output_directory.glob(f"jobs/*/{_JOB_RESULTS_FILE}"):
            stale_path.unlink()

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        output_directory = Path(config.out)
        paths = sorted(output_directory.glob(f"jobs/*/{_JOB_RESULTS_FILE}"))
        fits = pd.DataFrame(row for path in paths for row in json.loads(path.read_text()))
        fits.to_csv(output_directory / "fits.csv", index=False)
        report = resolve_name(config.write)(fits, output_directory, config.full)
        write_atomically(output_directory / "results.md", report)
        print(f"\n{report}\nwritten to {output_directory.absolute()}")
