"""The LightningModule of the `rules` recipe."""

from typing import Any

import numpy as np

from lvcnet.datasets.training_data import TrainingData
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.progress import ProgressState
from lvcnet.training.result import FitResult
from plc.constructive_module import LitConstructive
from plc.short_rules.recipe import RuleSet, ShortRules, build_fit_result
from plc.short_rules.rounding import RoundedPlane


class LitRules(LitConstructive):
    """Fits the rules in a single Lightning step, which takes a few seconds on the CPU."""

    def __init__(self, recipe: ShortRules, task: TrainingData) -> None:
        super().__init__(task)
        self.recipe = recipe
        self.rule_set: RuleSet | None = None

    @property
    def is_done(self) -> bool:
        return self.rule_set is not None

    def get_progress(self) -> ProgressState:
        return ProgressState("rules", int(self.is_done), 1)

    def run_increment(self) -> None:
        self.rule_set = self.rule_set or self.recipe.fit_rules(self.task)

    @disable_grad_on_cpu()
    def build_result(self) -> FitResult:
        return build_fit_result(self.rule_set or self.recipe.fit_rules(self.task), self.task)

    def get_state(self) -> dict[str, Any]:
        if self.rule_set is None:
            return {}
        codes, planes = self.rule_set
        return {"codes": codes.tolist(), "planes": [list(plane) for plane in planes]}

    def set_state(self, state: dict[str, Any]) -> None:
        if state:
            planes = [RoundedPlane(*fields) for fields in state["planes"]]
            self.rule_set = RuleSet(np.array(state["codes"], np.int8), planes)
