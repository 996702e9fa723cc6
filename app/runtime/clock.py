"""The gateway's only source of time. Tests hand in one that they move themselves."""

import time
from collections.abc import Callable


class Clock:
    now: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time

    def epoch(self) -> float:
        """The time of day at which `now` stood at zero."""
        return self.wall() - self.now()
