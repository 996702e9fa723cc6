"""One model's waiting room: who holds its slots, who waits for one, and how long that will be."""

from collections import OrderedDict

from app.admission.claim import Claim
from app.admission.fair_queue import FairQueue, Lane
from app.admission.forecast import Forecast
from app.workers.fleet import Pool
from app.workers.worker import Worker


class Room:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.holders: OrderedDict[Claim, None] = OrderedDict()  # The oldest first.
        self.movers: OrderedDict[Claim, None] = OrderedDict()  # Already admitted, so ahead of the queue.
        self.queue = FairQueue()
        self.forecast = Forecast()

    @property
    def depth(self) -> int:
        """Clients' requests that are waiting."""
        return len(self.queue) + sum(claim.demand is not None for claim in self.movers)

    def free_workers(self) -> list[Worker]:
        return [worker for worker in self.pool.serving if len(worker.holders) < worker.limit]

    def next_in_line(self) -> tuple[Claim, list[Worker]] | None:
        """The first waiter that a free worker suits, and the workers that do."""
        if free := self.free_workers():
            for line in (self.movers, self.queue):
                for claim in line:
                    if suitable := suited(claim, free):
                        return claim, suitable
        return None

    def expected_wait(self, lane: Lane | None, now: float) -> float:
        """For a request that joins `lane` now, or else the very end of the queue."""
        if not self.holders:
            return 0.0
        oldest = next(iter(self.holders))
        remaining = max(0.0, self.forecast.slot_time(1, oldest.effort) - (now - oldest.since))
        ahead = (
            self.forecast.slot_time(*self.queue.ahead_of(lane))
            + len(self.movers) * self.forecast.service_time
        )
        return (remaining + ahead) / len(self.holders)

    def retry_hint(self, now: float) -> float:
        service, wait = self.forecast.service_time, self.expected_wait(None, now)
        slots = len(self.holders) or max(1, self.pool.slots)
        if not service:  # Nothing has finished yet, so it takes at least as long as the oldest has run.
            service = max(1.0, 2 * (now - next(iter(self.holders)).since) if self.holders else 0.0)
            wait = service * (0.5 + len(self.queue) / slots)
        elif not self.holders:
            wait = 1.0  # The slots are taken by others, whose progress we cannot see.
        return self.forecast.retry_hint(wait, service / slots, now)


def suited(claim: Claim, workers: list[Worker]) -> list[Worker]:
    return workers if claim.suits is None else list(filter(claim.suits, workers))
