"""The two methods of cutting Tomek links, run incrementally so that a fit can stop and resume."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from lvcnet.datasets.tensors import LabeledTensors
from plc import mdl
from plc.links import Prototypes, compute_signed_distances, find_prototypes, find_tomek_links
from plc.park_sklansky import find_next_plane
from plc.regions import find_regions

# Candidates for `max_local_error`: roughly log-spaced, and including the values in the paper.
THRESHOLDS = (0.005, 0.01, 0.02, 0.03, 0.045, 0.06, 0.08, 0.1, 0.12, 0.16, 0.22, 0.3)
ROUNDS_PER_STEP = 50


class TomekGraph(NamedTuple):
    """The prototypes and the Tomek links between them."""

    prototypes: Prototypes
    links: Tensor  # (links, 2) prototype indices, longest link first

    @classmethod
    def from_rows(
        cls, rows: LabeledTensors, prototypes_per_class: int, generator: torch.Generator
    ) -> Self:
        prototypes = find_prototypes(rows.x, rows.y, prototypes_per_class, generator)
        return cls(prototypes, find_tomek_links(prototypes.points, prototypes.labels))

    def to_plot_data(self) -> dict[str, Tensor]:
        points, labels, _ = self.prototypes
        return {
            "prototypes": points.cpu().float(),
            "labels": labels.cpu(),
            "links": self.links.cpu(),
        }


def compute_description_length(planes: Tensor, rows: LabeledTensors, n_classes: int) -> float:
    """Return the description length of `rows` and `planes` in bits (section 2.3)."""
    distances = compute_signed_distances(rows.x, planes)
    votes = find_regions(distances, rows.y, rows.weights, n_classes).votes
    return mdl.compute_total_length(votes.cpu(), rows.x.shape[1], len(planes), len(rows.y))


def compute_mdl_curve(
    planes_by_threshold: dict[float, Tensor], rows: LabeledTensors, n_classes: int
) -> list[dict[str, float]]:
    """Return the plane count and the description length for each threshold."""
    return [
        {
            "max_local_error": threshold,
            "n_hyperplanes": len(planes),
            "description_length": compute_description_length(planes, rows, n_classes),
        }
        for threshold, planes in planes_by_threshold.items()
    ]


class BuildResult(NamedTuple):
    """The output of a `HyperplaneBuilder`."""

    planes: Tensor
    max_local_error: float | None  # the selected threshold, if the method has one
    metadata: dict[str, Any]  # stored in the model file


class HyperplaneBuilder(Protocol):
    """Finds planes that cut all Tomek links (step 3 of section 2.1)."""

    @property
    def is_done(self) -> bool: ...

    @property
    def cut_link_count(self) -> int: ...

    def run_step(self) -> None: ...

    def get_result(self, n_classes: int) -> BuildResult:
        """Return the planes that are complete so far."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any) -> None: ...


class BoundedErrorBuilder:
    """Runs section 2.2 for each of `thresholds`, and selects one by the MDL criterion."""

    def __init__(
        self, rows: LabeledTensors, graph: TomekGraph, thresholds: Sequence[float], **options: Any
    ) -> None:
        from plc.construction import Construction  # deferred, because it imports Numba

        self.rows = rows
        self.construction = Construction(rows.x, *graph, thresholds, **options)

    @property
    def is_done(self) -> bool:
        return self.construction.is_done

    @property
    def cut_link_count(self) -> int:
        return self.construction.cut_link_count

    def run_step(self) -> None:
        self.construction.run_rounds(ROUNDS_PER_STEP)

    def get_result(self, n_classes: int) -> BuildResult:
        planes_by_threshold = self.construction.get_planes()
        curve = compute_mdl_curve(planes_by_threshold, self.rows, n_classes)
        threshold = min(curve, key=lambda point: point["description_length"])["max_local_error"]
        metadata = {"max_local_error": threshold, "mdl_curve": curve}
        return BuildResult(planes_by_threshold[threshold], threshold, metadata)

    def state_dict(self) -> Any:
        return self.construction.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self.construction.load_state_dict(state)


class GreedyBuilder:
    """Park and Sklansky's method, which adds one plane per step."""

    def __init__(self, rows: LabeledTensors, graph: TomekGraph) -> None:
        self.x, self.graph = rows.x, graph
        self.planes = rows.x.new_empty(0, rows.x.shape[1] + 1)
        self.uncut_links = graph.links

    @property
    def is_done(self) -> bool:
        return not len(self.uncut_links)

    @property
    def cut_link_count(self) -> int:
        return len(self.graph.links) - len(self.uncut_links)

    def run_step(self) -> None:
        if not self.is_done:
            plane, is_cut = find_next_plane(self.x, self.graph.prototypes, self.uncut_links)
            self.planes = torch.cat([self.planes, plane[None]])
            self.uncut_links = self.uncut_links[~is_cut]

    def get_result(self, n_classes: int) -> BuildResult:
        return BuildResult(self.planes, max_local_error=None, metadata={})

    def state_dict(self) -> Any:
        return self.planes.cpu(), self.uncut_links.cpu()

    def load_state_dict(self, state: Any) -> None:
        planes, uncut_links = state
        self.planes, self.uncut_links = planes.to(self.x), uncut_links.to(self.x.device)
