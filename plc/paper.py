"""The recipes of the paper's method and of its baseline, Park and Sklansky's method."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.training.recipes.base import Recipe
from plc.builders import (
    THRESHOLDS,
    BoundedErrorBuilder,
    GreedyBuilder,
    HyperplaneBuilder,
    TomekGraph,
)

if TYPE_CHECKING:
    from lvcnet.training.lightning.recipe_module import LitFit

PrototypesPerClass = Annotated[
    int, Field(description="Number of k-means prototypes per class.", ge=1)
]
MaxLocalError = Annotated[
    float | None,
    Field(
        description="Upper bound on a hyperplane's local error rate. Automatic: selected from "
        "several thresholds.",
        ge=0,
        lt=1,
    ),
]


@dataclass(frozen=True, kw_only=True)
class LinkRecipe(Recipe):
    """A recipe that adds planes until they cut every Tomek link (section 2.1)."""

    kind, scaling = "plc", "linear"

    prototypes_per_class: PrototypesPerClass = 10

    def create_builder(
        self, rows: LabeledTensors, graph: TomekGraph, selected_threshold: float | None
    ) -> HyperplaneBuilder:
        """Return a builder that reuses an earlier construction's `selected_threshold`, if any."""
        raise NotImplementedError

    def module(self, task: TrainingData) -> "LitFit":
        from plc.link_module import LitLinks

        return LitLinks(self, task)


@dataclass(frozen=True, kw_only=True)
class PaperPLC(LinkRecipe):
    """The method of section 2.2. If `max_local_error` is None, the MDL criterion selects it."""

    name = "paper"

    max_local_error: MaxLocalError = None

    def create_builder(
        self, rows: LabeledTensors, graph: TomekGraph, selected_threshold: float | None
    ) -> HyperplaneBuilder:
        threshold = self.max_local_error if selected_threshold is None else selected_threshold
        return BoundedErrorBuilder(rows, graph, THRESHOLDS if threshold is None else [threshold])


@dataclass(frozen=True, kw_only=True)
class ParkSklansky(LinkRecipe):
    """Park and Sklansky's method, in which each plane cuts as many links as possible."""

    name = "park_sklansky"

    def create_builder(
        self, rows: LabeledTensors, graph: TomekGraph, selected_threshold: float | None
    ) -> HyperplaneBuilder:
        return GreedyBuilder(rows, graph)
