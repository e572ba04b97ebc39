"""Recipe names, and builders of short recipes, trainers and training data."""

from pkgutil import resolve_name

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData, ValidationSplit
from lvcnet.registry import RECIPES
from lvcnet.settings import get_parameter_specs
from lvcnet.training.lightning.trainers import suppress_lightning_logs

EPOCH_RECIPES = [
    name for name in RECIPES if "max_epochs" in get_parameter_specs(resolve_name(RECIPES[name]))
]
TUNED_RECIPES = ["slp_lvc", "knn_lvc", "plc"]
# These construct hyperplanes from Tomek links, and have no epochs.
TOMEK_LINK_RECIPES = [name for name in RECIPES if name not in (*EPOCH_RECIPES, "plc_rules")]


def build_short_recipe(name, **settings):
    """Build recipe `name` with 6 epochs of 10 steps and no teacher, if it has those settings."""
    recipe_class = resolve_name(RECIPES[name])
    specs = get_parameter_specs(recipe_class)
    defaults = {"max_epochs": 6, "steps": 60, "teacher": "none"}
    supported_defaults = {key: value for key, value in defaults.items() if key in specs}
    return recipe_class(**supported_defaults | settings)


def build_trainer(**options):
    """Build a standard `Trainer` that writes no output unless `options` request it."""
    callbacks = options.get("callbacks", ())
    defaults = {
        "accelerator": "cpu",
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_model_summary": False,
        "enable_progress_bar": False,
        "logger": False,
    }
    with suppress_lightning_logs():
        return Trainer(**defaults | options)


def build_task(x, y, n_train=None):
    """Build `TrainingData` whose rows after `n_train` are validation rows (by default none)."""
    rows = LabeledTensors(torch.tensor(x).float(), torch.tensor(y), torch.ones(len(y)))
    return TrainingData(rows, ValidationSplit(n_train or len(y)), int(y.max()) + 1, 0)


class InterruptAfter(Callback):
    """Raises `KeyboardInterrupt` after `epoch_count` complete epochs."""

    def __init__(self, epoch_count):
        self.remaining_epochs = epoch_count

    def on_train_epoch_start(self, *_):
        self.remaining_epochs -= 1
        if self.remaining_epochs < 0:
            raise KeyboardInterrupt
