"""`lvcnet-train`: selects a run's output directory, and handles a failed job."""

import math
import sys
import traceback
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lvcnet.cli import output_directory as files
from lvcnet.cli import resume
from lvcnet.cli.command import USER_ERRORS, format_error, hydra_command, resolve_config
from lvcnet.cli.models import register_models
from lvcnet.cli.sweep import get_worst_score, validate_sweep_direction

register_models()
# A resumed run continues in its own directory, so Hydra must not create another.
OmegaConf.register_new_resolver(
    "if_resuming", lambda path, resumed, new: new if path is None else resumed, replace=True
)


@hydra_command("train")
def main(config: DictConfig) -> float:
    """Return the validation score by `metric`, for sweepers, or the worst for a failed job."""
    from lvcnet.cli.run import run_training

    files.reset_single_process_rank(config.trainer)
    # Not resolved, because a path may contain ${...}.
    hydra: Any = OmegaConf.to_container(HydraConfig.get())
    directory, overrides = Path(hydra["runtime"]["output_dir"]), hydra["overrides"]["task"]
    if config.resume is not None:
        return _resume_run(Path(str(config.resume)).expanduser().resolve(), config, overrides)

    with files.lock_output_directory(directory, new=True):
        if files.is_rank_zero():
            _save_hydra_configs(
                directory, config=config, hydra={"hydra": hydra}, overrides=overrides
            )

        if hydra["mode"] != RunMode.MULTIRUN:
            return run_training(resolve_config(config, "train"), directory)
        job_name, sweep_config = " ".join(overrides), OmegaConf.create({"hydra": hydra})
        try:
            validate_sweep_direction(sweep_config, config.metric)
            score = run_training(resolve_config(config, "train"), directory, job_name=job_name)
        except Exception as error:  # the other jobs continue, and the summary reports this one
            message = format_error(error)
            detail = "" if isinstance(error, USER_ERRORS) else traceback.format_exc()
            (directory / files.ERROR).write_text(f"{message}\n{detail}", encoding="utf-8")
            print(f"{job_name}: error: {message}", file=sys.stderr)
            score = math.nan
        return get_worst_score(sweep_config) if math.isnan(score) else score


def _resume_run(directory: Path, config: DictConfig, overrides: list[str]) -> float:
    from lvcnet.cli.run import run_training

    restored, is_compatible = resume.load_saved_run(directory, config, overrides)
    with files.lock_output_directory(directory, new=False):
        if not is_compatible:
            if (score := resume.read_final_score(directory)) is not None:
                print(f"an older release of lvcnet completed this run; {directory} is unchanged")
                return score
            if files.is_rank_zero():
                print(
                    "this run was stopped by an older release of lvcnet, whose checkpoints cannot "
                    "be continued: restarting it from its saved settings"
                )
                resume.discard_checkpoints(directory)
        else:
            resume.validate_checkpoints(directory)
        score = run_training(restored, directory, resume=is_compatible)
        (directory / files.ERROR).unlink(missing_ok=True)
        return score


def _save_hydra_configs(directory: Path, **configs: Any) -> None:
    """Hydra would write these files before the directory is locked, so it is configured not to."""
    (directory / files.HYDRA).mkdir(exist_ok=True)
    for name, config in configs.items():
        OmegaConf.save(config, directory / files.HYDRA / f"{name}.yaml")
