"""The piecewise linear classifier under `max_bytes`."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from lvcnet.quantization.flash import HeadShape
from lvcnet.quantization.head_quantizer import UNIT_ALIGNMENT
from lvcnet.training.budget.student import Student, StudentSize, round_weights
from plc.module import PiecewiseLinear
from plc.refinement import RelaxedPiecewise
from plc.tuned import TunedPLC

_PLANE_FACTOR = 0.5  # times the square root of the bytes
_MAX_REGION_FRACTION = 0.4  # of the bytes


class PlaneStudent(Student[TunedPLC, RelaxedPiecewise]):
    """Prunes the coefficients of the hyperplanes."""

    step_factor, trial_step_factor = 1.0, 0.25

    def iter_sizes(self, byte_count: int) -> Iterator[StudentSize]:
        recipe = self.recipe
        group_count = max(round(_PLANE_FACTOR * byte_count**0.5 / UNIT_ALIGNMENT), 1)
        plane_count = min(UNIT_ALIGNMENT * group_count, recipe.get_plane_count(self.task))
        shape = self.get_shape(StudentSize(plane_count, 1), 1, 1)
        max_regions = _MAX_REGION_FRACTION * byte_count / (shape.prototype_bytes * shape.n_classes)
        region_count = min(max(int(max_regions), 1), recipe.regions_per_class)
        yield StudentSize(plane_count, region_count)

    def configure_recipe(self, size: StudentSize) -> TunedPLC:
        return replace(
            self.recipe, max_planes=size.unit_count, regions_per_class=size.prototypes_per_class
        )

    def get_shape(self, size: StudentSize, feature_count: int, weight_count: int) -> HeadShape:
        n_classes = self.task.n_classes
        region_count = n_classes * size.prototypes_per_class
        return HeadShape(
            "region", n_classes, feature_count, size.unit_count, 0, weight_count, region_count
        )

    def get_weights(self, network: RelaxedPiecewise) -> Tensor:
        return network.planes[:, :-1]

    def add_to_biases(self, network: RelaxedPiecewise, values: Tensor) -> None:
        network.planes[:, -1].add_(values)

    def scale_weights(self, network: RelaxedPiecewise, factors: Tensor) -> None:
        self.get_weights(network).mul_(factors)

    def round_parameters(
        self, network: RelaxedPiecewise, level_steps: Tensor
    ) -> dict[Tensor, Tensor]:
        rounded = round_weights(self.get_weights(network), level_steps)
        return {network.planes: torch.cat([rounded, network.planes[:, -1:]], 1)}

    def find_used_features(self, network: PiecewiseLinear) -> Tensor:
        return network.planes[:, :-1].any(0)

    def select_features(self, network: PiecewiseLinear, mask: Tensor) -> PiecewiseLinear:
        planes = torch.cat([network.planes[:, :-1][:, mask], network.planes[:, -1:]], 1)
        return PiecewiseLinear.from_regions(
            planes, network.codes, network.labels, network.n_classes, network.occupied
        )
