"""Takes out a worker that passes its probes but fails real requests.

closed -> open, after failures of several different requests in a row
open -> trial, after a pause that doubles each time
trial -> closed after a few successes, one request at a time; any failure opens it again

A breaker that has just closed starts slowly, so that a cold worker is not handed the whole queue.
"""

import math
from typing import Literal

FAILURES_TO_OPEN = 5
TRIALS_TO_CLOSE = 2
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 60.0
SLOW_START = 10.0
BURST_GAP = 5.0  # Failures that are further apart belong to different bursts.


class CircuitBreaker:
    def __init__(self) -> None:
        self.failing_since: float | None = None  # When the present burst of failures began.
        self._last_failure = -math.inf
        self._failed: set[int] = set()
        self._opened_at: float | None = None
        self._closed_at = -math.inf
        self._pause = FIRST_PAUSE
        self._trials = 0

    def state(self, now: float) -> Literal["closed", "open", "trial"]:
        if self._opened_at is None:
            return "closed"
        return "open" if now < self._opened_at + self._pause else "trial"

    def allows(self, slots: int, now: float) -> int:
        if self._opened_at is not None:
            return int(self.state(now) == "trial")
        warmth = (now - self._closed_at) / SLOW_START
        return slots if warmth >= 1 else max(1, math.ceil(slots * max(0.1, warmth)))

    def count_success(self, began: float, now: float) -> None:
        self.failing_since = None
        self._failed.clear()
        if self._is_trial(began):
            self._trials += 1
            if self._trials >= TRIALS_TO_CLOSE:
                self._opened_at, self._closed_at = None, now

    def note_failure(self, now: float) -> None:
        """A request has failed here, through whoever's fault."""
        if self.failing_since is None or now - self._last_failure > BURST_GAP:
            self.failing_since = now
        self._last_failure = now

    def count_failure(self, request: int, began: float, now: float) -> None:
        """The failure was the worker's. `request` identifies the body: one sent many times counts once."""
        if self._is_trial(began):
            self._open(now, self._pause * 2)
        elif self._opened_at is None:
            self._failed.add(request)
            if len(self._failed) >= FAILURES_TO_OPEN:
                relapse = now - self._closed_at < LONGEST_PAUSE
                self._open(now, self._pause * 2 if relapse else FIRST_PAUSE)

    def _is_trial(self, began: float) -> bool:
        return self._opened_at is not None and began >= self._opened_at + self._pause

    def _open(self, now: float, pause: float) -> None:
        self._opened_at, self._pause, self._trials = now, min(pause, LONGEST_PAUSE), 0
        self._failed.clear()
