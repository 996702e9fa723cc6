"""The gateway's only source of time. Tests hand in one that they move themselves."""

import time


class Clock:
    now = staticmethod(time.monotonic)
    wall = staticmethod(time.time)

    def epoch(self) -> float:
        """The time of day at which `now` stood at zero."""
        return self.wall() - self.now()
