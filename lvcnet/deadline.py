"""The deadline of a fit with a `time_limit`, and its division among the stages."""

import math
import time
from typing import NamedTuple, Self


class Deadline(NamedTuple):
    """A time on the monotonic clock, which a spawned process shares. The default never expires."""

    time: float = math.inf

    @classmethod
    def from_time_limit(cls, seconds: float | None, start_time: float | None = None) -> Self:
        """Return the deadline `seconds` after `start_time`, which defaults to the current time."""
        start_time = time.monotonic() if start_time is None else start_time
        return cls() if seconds is None else cls(start_time + seconds)

    @property
    def remaining_seconds(self) -> float:
        return max(self.time - time.monotonic(), 0.0)

    @property
    def is_expired(self) -> bool:
        return not self.remaining_seconds

    def take_fraction(self, fraction: float) -> "Deadline":
        """Return the deadline of a stage that may use `fraction` of the remaining time."""
        return Deadline(min(time.monotonic() + fraction * self.remaining_seconds, self.time))


NO_DEADLINE = Deadline()
