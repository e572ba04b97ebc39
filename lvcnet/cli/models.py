"""Hydra's `model` config group and its help text, generated from the recipes' parameter specs."""

from pkgutil import resolve_name
from textwrap import indent

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from lvcnet.registry import RECIPES
from lvcnet.settings import describe_settings, get_parameter_specs


def register_models() -> None:
    """Register a `model` option per recipe, and the `describe_settings` resolver for --help."""
    for name, target in RECIPES.items():
        specs = get_parameter_specs(resolve_name(target))
        defaults = {key: spec.default for key, spec in specs.items()}
        ConfigStore.instance().store(name, {"_target_": target, **defaults}, group="model")
    OmegaConf.register_new_resolver(
        "describe_settings",
        lambda target: indent(describe_settings(resolve_name(target)), "  "),
        replace=True,
    )
