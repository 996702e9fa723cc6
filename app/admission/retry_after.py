"""When to tell one model's refused requests to come back, so that they do not all return at once."""

from collections.abc import Hashable

LONGEST_HINT = 60.0  # The Node SDK ignores a longer one.
SHORTEST_HINT = 0.1
HINT_HEADROOM = 2.0  # Those who come back share the slots with those who are new.
CALM = 10.0  # After this long without a refusal, whoever was going to come back has found room.


class RetryAfterPacer:
    def __init__(self) -> None:
        self._last_hint = self._next_sweep = float("-inf")
        self._promised: dict[Hashable, float] = {}  # The latest retry time that each party was given.

    def hint(self, party: Hashable, wait: float, spacing: float, service_time: float, now: float) -> float:
        """The next free retry time. Parties split them evenly, so one's flood does not put off the others."""
        if now - self._last_hint > max(CALM, 2 * service_time):
            self._promised.clear()
        elif now >= self._next_sweep:
            self._promised = {other: retry_at for other, retry_at in self._promised.items() if retry_at > now}
            self._next_sweep = now + 1
        self._last_hint = now
        after = max(self._promised.setdefault(party, now), now + wait)
        retry_at = min(after + spacing * HINT_HEADROOM * len(self._promised), now + LONGEST_HINT)
        self._promised[party] = retry_at
        return max(SHORTEST_HINT, retry_at - now)

    def note_idle(self) -> None:
        """With nothing running, earlier promises hold nobody back."""
        self._promised.clear()
