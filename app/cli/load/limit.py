"""Finds the least concurrency that gets a server's best throughput within the latency targets."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from app.cli.load.summary import Summary

GROWTH = 0.10  # A doubling that gains less than this has stopped growing.
NEAR_PEAK = 0.95
REFINEMENTS = 3


@dataclass(frozen=True, slots=True)
class Targets:
    """Seconds, at the 95th percentile."""

    time_to_first_token: float | None = None
    time_per_token: float | None = None

    def broken_by(self, summary: Summary) -> str | None:
        if summary.outcomes["ok"] < summary.requests or not summary.requests:
            return "requests failed"
        for name, target, seen in (
            ("time to first token", self.time_to_first_token, summary.time_to_first_token),
            ("time per token", self.time_per_token, summary.time_per_token),
        ):
            if target is not None and seen is not None and seen.p95 > target:
                return f"{name} passed its target"
        return None


@dataclass(frozen=True, slots=True)
class Step:
    concurrency: int
    broken: str | None
    summary: Summary

    @property
    def throughput(self) -> float:
        """Embeddings have no output tokens."""
        return self.summary.output_tokens_per_second or self.summary.requests_per_second


@dataclass(frozen=True, slots=True)
class Limit:
    worker_concurrency: int | None  # None if even one request at a time is too much.
    reason: str


class Search:
    """Doubles, and then halves the gaps beside the answer. `steps` outlives a cancelled search."""

    def __init__(self, measure: Callable[[int], Awaitable[Summary]], targets: Targets, ceiling: int) -> None:
        self.steps: list[Step] = []
        self._measure = measure
        self._targets = targets
        self._ceiling = ceiling

    async def find(self) -> Limit:
        good = await self._step(1)
        if good.broken:
            return Limit(None, f"{good.broken} at a concurrency of 1")
        while good.concurrency < self._ceiling:
            step = await self._step(min(2 * good.concurrency, self._ceiling))
            if step.broken:
                _, high = await self._narrow(good, step, lambda tried: bool(tried.broken))
                reason = f"{high.broken} at {high.concurrency}"
                break
            if step.throughput < good.throughput * (1 + GROWTH * (step.concurrency / good.concurrency - 1)):
                reason = f"throughput stopped growing between {good.concurrency} and {step.concurrency}"
                break
            good = step
        else:
            return Limit(self._ceiling, "the search reached its ceiling, so the limit may be higher")
        return Limit(await self._least_near_peak(), reason)

    async def _least_near_peak(self) -> int:
        sound = sorted((step for step in self.steps if not step.broken), key=lambda step: step.concurrency)
        enough = NEAR_PEAK * max(step.throughput for step in sound)
        first = next(index for index, step in enumerate(sound) if step.throughput >= enough)
        _, least = await self._narrow(
            sound[max(0, first - 1)],
            sound[first],
            lambda tried: not tried.broken and tried.throughput >= enough,
        )
        return least.concurrency

    async def _narrow(self, low: Step, high: Step, is_high: Callable[[Step], bool]) -> tuple[Step, Step]:
        for _ in range(REFINEMENTS):
            if high.concurrency - low.concurrency < 2:
                break
            middle = await self._step((low.concurrency + high.concurrency) // 2)
            low, high = (low, middle) if is_high(middle) else (middle, high)
        return low, high

    async def _step(self, concurrency: int) -> Step:
        summary = await self._measure(concurrency)
        self.steps.append(Step(concurrency, self._targets.broken_by(summary), summary))
        return self.steps[-1]
