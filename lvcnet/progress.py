"""Progress reporting for the stages of a fit."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from lvcnet.deadline import NO_DEADLINE, Deadline

# The typical fractions of a default fit that are complete at the start and the end of each stage.
_STAGE_SPANS = {
    "teacher": (0.0, 0.6),
    "model size": (0.6, 0.7),
    "epochs": (0.7, 0.82),
    "fine-tuning": (0.82, 1.0),
}


class ProgressState(NamedTuple):
    """The completed and total units of work in one stage."""

    stage: str
    done: int
    total: int


ProgressCallback = Callable[[ProgressState], None]


class TimeLeftEstimator:
    """Extrapolates the time since the first reported state to the end of the fit."""

    def __init__(self, deadline: Deadline = NO_DEADLINE) -> None:
        self.deadline, self.start_time, self.start_fraction = deadline, 0.0, math.inf

    def estimate_seconds_left(self, state: ProgressState) -> float | None:
        """Return None if there is neither a deadline nor any progress to extrapolate."""
        start, stop = _STAGE_SPANS.get(state.stage, (0.0, 1.0))
        fraction = start + (stop - start) * state.done / max(state.total, 1)
        if fraction <= self.start_fraction:  # the first state, or that of a further fit
            self.start_time, self.start_fraction, seconds = time.monotonic(), fraction, math.inf
        else:
            elapsed = time.monotonic() - self.start_time
            seconds = elapsed * (1 - fraction) / (fraction - self.start_fraction)
        seconds = min(seconds, self.deadline.remaining_seconds)
        return seconds if math.isfinite(seconds) else None
