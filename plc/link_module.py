"""The LightningModule of the recipes that construct planes by cutting Tomek links."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.progress import ProgressState
from lvcnet.random_streams import RandomStream
from lvcnet.training.result import FitResult
from plc.builders import HyperplaneBuilder, TomekGraph, compute_description_length
from plc.constructive_module import LitConstructive
from plc.module import PiecewiseLinear
from plc.paper import LinkRecipe


class Phase(StrEnum):
    """The phases of a fit, in order. The values are the progress bar's labels."""

    FINAL_MODEL = "links cut"
    VALIDATION_MODEL = "links cut, for validation"
    DONE = "done"


@dataclass
class LinkState:
    """The state that a checkpoint holds."""

    phase: Phase = Phase.FINAL_MODEL
    final_planes: Tensor | None = None
    validation_planes: Tensor | None = None  # constructed without the validation rows
    # The threshold selected for the final model, which the validation model reuses.
    max_local_error: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)  # stored in the model file
    builder_state: Any = None  # the progress within the current phase


class LitLinks(LitConstructive):
    """Constructs the final model on all rows, as in the paper, except external validation rows.

    A second model is then constructed without the validation rows, and is scored and calibrated on
    them as a proxy for the final model. If there are no validation rows, or the fit is stopped
    early, the training rows are used instead.
    """

    def __init__(self, recipe: LinkRecipe, task: TrainingData) -> None:
        super().__init__(task)
        self.recipe, self.state = recipe, LinkState()
        self.builder: HyperplaneBuilder | None = None
        self.n_links = 0

    @property
    def is_done(self) -> bool:
        return self.state.phase is Phase.DONE

    def get_progress(self) -> ProgressState:
        cut_link_count = self.n_links if self.builder is None else self.builder.cut_link_count
        return ProgressState(self.progress_stage, cut_link_count, self.n_links)

    def run_increment(self) -> None:
        builder = self._get_builder()
        builder.run_step()
        if builder.is_done:
            self._end_phase()

    def on_train_epoch_end(self) -> None:
        if not self.trainer.barebones:
            self.log("links_cut", float(self.get_progress().done))
        super().on_train_epoch_end()

    @disable_grad_on_cpu()
    def build_result(self) -> FitResult:
        state, task = self.state, self.task
        planes, metadata = state.final_planes, state.metadata
        if planes is None:
            planes, _, metadata = self._get_builder().get_result(task.n_classes)
        validation_model = final_model = self._build_network(planes, task.trainable)
        length = compute_description_length(final_model.planes, task.trainable, task.n_classes)
        metadata = metadata | {"n_hyperplanes": len(planes), "description_length": length}
        if state.validation_planes is not None:
            validation_model = self._build_network(state.validation_planes, task.training)
        return FitResult(
            final_model,
            validation_model,
            metadata,
            plot_data=self._build_graph(task.trainable).to_plot_data(),
            has_holdout=state.validation_planes is not None or task.split.is_external,
        )

    def get_state(self) -> dict[str, Any]:
        state = self.state
        builder_state = state.builder_state if self.builder is None else self.builder.state_dict()
        return asdict(state) | {"phase": str(state.phase), "builder_state": builder_state}

    def set_state(self, state: dict[str, Any]) -> None:
        self.state, self.builder = LinkState(**state), None
        self.state.phase = Phase(state["phase"])

    def _get_phase_rows(self) -> LabeledTensors:
        rows = self.task.trainable if self.state.phase is Phase.FINAL_MODEL else self.task.training
        return rows.to(self.device, self.dtype)  # type: ignore[arg-type]

    def _build_graph(self, rows: LabeledTensors) -> TomekGraph:
        generator = self.task.make_generator(RandomStream.INITIALIZATION)
        return TomekGraph.from_rows(rows, self.recipe.prototypes_per_class, generator)

    def _build_network(self, planes: Tensor, rows: LabeledTensors) -> PiecewiseLinear:
        x, y, weights = rows
        planes = planes.to("cpu", torch.float32)
        return PiecewiseLinear.from_planes(planes, x, y, self.task.n_classes, weights)

    def _get_builder(self) -> HyperplaneBuilder:
        """Return the builder of the current phase, creating or restoring it on first use."""
        if self.builder is None:
            rows, state = self._get_phase_rows(), self.state
            graph = self._build_graph(rows)
            self.builder = self.recipe.create_builder(rows, graph, state.max_local_error)
            self.progress_stage, self.n_links = str(state.phase), len(graph.links)
            if state.builder_state is not None:
                self.builder.load_state_dict(state.builder_state)
        return self.builder

    def _end_phase(self) -> None:
        state, result = self.state, self._get_builder().get_result(self.task.n_classes)
        planes = result.planes.cpu().float()
        if state.phase is Phase.FINAL_MODEL:
            state.final_planes = planes
            state.max_local_error, state.metadata = result.max_local_error, result.metadata
            used_validation_rows = self.task.n_train < len(self.task.trainable.y)
            state.phase = Phase.VALIDATION_MODEL if used_validation_rows else Phase.DONE
        else:
            state.validation_planes, state.phase = planes, Phase.DONE
        self.builder = state.builder_state = None
