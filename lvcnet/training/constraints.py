"""The interface of constraints that training enforces by projection."""

from typing import ClassVar


class WeightConstraint:
    """Modifies a network's weights in place after each optimizer step.

    A resumed fit creates a new instance, so `begin_epoch` must derive all state from the weights.
    """

    # If True, only the last epoch satisfies the constraint, so no earlier one can be selected.
    has_schedule: ClassVar[bool] = False

    def begin_epoch(self, progress: float, *, is_fine_tuning: bool) -> None:
        """`progress` is the fraction of the training cycle that is done when this epoch ends."""

    def project_weights(self) -> None:
        """This may be captured in a CUDA graph, so it must not synchronize with the device."""
        raise NotImplementedError
