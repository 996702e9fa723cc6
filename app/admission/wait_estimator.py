"""How long one model's waiting work will take, and when to tell the refused to come back.

The drain rate is the slots in use divided by how long a request holds one (Little's law). Unlike a
count of completions per second, that is right straight after a quiet spell or a change of capacity.
"""

from collections.abc import Hashable

LONGEST_HINT = 60.0  # The Node SDK ignores a longer one.
SHORTEST_HINT = 0.1
HINT_HEADROOM = 2.0  # Those who come back share the slots with those who are new.
SUSTAINED = 5.0  # A queue that has stood this long is not a burst.
CALM = 10.0  # After this long without a refusal, whoever was going to come back has found room.
_MEMORY = 32
_OUTPUT_TOKENS_PER_PROMPT_TOKEN = 0.1


def effort(prompt_tokens: int, output_tokens: int) -> float:
    """Workload, weighted by the time that it takes: reading a token is far quicker than writing one."""
    return max(1.0, prompt_tokens * _OUTPUT_TOKENS_PER_PROMPT_TOKEN + output_tokens)


class WaitEstimator:
    def __init__(self) -> None:
        self.service_time = 0.0  # The recent mean, and 0 until an answer has been timed.
        self._effort = 1.0
        self._samples = 0
        self._standing_since = 0.0
        self._last_shed = float("-inf")
        self._last_hint = float("-inf")
        self._promised: dict[Hashable, float] = {}  # The latest retry time that each party was given.
        self._next_sweep = float("-inf")

    def observe(self, held: float, effort: float) -> None:
        self._samples += 1
        share = 1 / min(self._samples, _MEMORY)
        self.service_time += (held - self.service_time) * share
        self._effort += (effort - self._effort) * share

    def slot_time(self, requests: float, effort: float) -> float:
        """Slot-seconds for some work. One outsized estimate must not get its neighbours refused."""
        return self.service_time * min(effort / self._effort, 2 * requests)

    def max_wait(self, timeout: float, target: float, *, queue_empty: bool, now: float) -> float:
        """The longest expected wait to accept: all of the timeout in a burst, little in lasting overload."""
        if queue_empty and now - self._last_shed > max(1.0, self.service_time):
            self._standing_since = now
        if not self._samples or now - self._standing_since < max(SUSTAINED, 2 * self.service_time):
            return timeout
        return min(timeout, max(target, self.service_time / 2))

    def note_shed(self, now: float) -> None:
        self._last_shed = now

    def retry_hint(self, party: Hashable, wait: float, spacing: float, now: float) -> float:
        """Each refused request is given the next free retry time, so that they do not all return at once.

        The parties that are due back split these evenly, so one's flood does not put off the others.
        """
        if now - self._last_hint > max(CALM, 2 * self.service_time):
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
