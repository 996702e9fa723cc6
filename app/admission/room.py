"""One model's waiting room: who holds its slots, who waits for one, and how long that will be."""

from collections import OrderedDict
from itertools import islice

from app.admission.claim import Claim, Demand
from app.admission.fair_queue import FairQueue, Lane
from app.admission.forecast import Forecast
from app.tenants.tenant import PRIORITIES
from app.workers.fleet import Pool
from app.workers.worker import Worker

LOOK_AHEAD = 32  # Waiters searched for one whose prefix the free worker has.
CLEARLY = 1.25
LAST_CHANCE = 1.0  # So near its deadline, a request loses little by waiting it out.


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
            for claim in self.movers:
                if suitable := suited(claim, free):
                    return claim, suitable
            for claim in self.queue:
                if suitable := suited(claim, free):
                    return self._in_place_of(claim, free) or (claim, suitable)
        return None

    def _in_place_of(self, first: Claim, free: list[Worker]) -> tuple[Claim, list[Worker]] | None:
        """A request that loses nothing on a free worker, if `first` has its prefix on a full one.

        Otherwise a queue would scatter every conversation, just when prefill can least be afforded. Only
        the same tenant's requests may pass, and only those that came within one service time of it.
        """
        assert first.demand is not None
        home = _home(first)
        if home is None or home in free or not home.limit:
            return None
        latest, homeless = first.since + self.forecast.service_time, None
        for claim in islice(self.queue.lane(first.demand).claims, LOOK_AHEAD):
            if claim.since >= latest:
                break
            if claim.suits is None:
                home = _home(claim)
                if home is None:
                    homeless = homeless or claim
                elif home in free:
                    return claim, free
        return (homeless, free) if homeless else None

    def expected_wait(self, lane: Lane | None, now: float) -> float:
        """For a request that joins `lane` now, or else the very end of the queue."""
        if not self.holders:
            return 0.0
        forecast, oldest = self.forecast, next(iter(self.holders))
        requests, effort = self.queue.ahead_of(lane)
        remaining = max(0.0, forecast.slot_time(1, oldest.effort) - (now - oldest.since))
        ahead = forecast.slot_time(requests, effort) + len(self.movers) * forecast.service_time
        # If even the newest holder has run for longer than answers used to, the mean is out of date.
        newest = now - next(reversed(self.holders)).since
        if newest > 2 * forecast.service_time:
            ahead = max(ahead, (requests + len(self.movers)) * newest)
        wait = (remaining + ahead) / len(self.holders)
        return wait if lane is None else max(wait, self.queue.starved_for(lane, now))

    def doomed(self, now: float) -> Claim | None:
        """The last in line, if by what is known now it will clearly not get a slot before its deadline."""
        last, service = self.queue.last(), self.forecast.service_time
        if last is None or not service or not 0 < len(self.holders) < len(self.queue):
            return None
        lane, claim = last
        wait = self.expected_wait(lane, now) - service / len(self.holders)  # That counts the claim itself.
        return claim if wait > CLEARLY * (claim.deadline - now) > CLEARLY * LAST_CHANCE else None

    def retry_hint(self, now: float, demand: Demand | None = None) -> float:
        lane = None if demand is None else self.queue.lane(demand)
        service, wait = self.forecast.service_time, self.expected_wait(lane, now)
        slots = len(self.holders) or max(1, self.pool.slots)
        if not service:  # Nothing has finished yet, so it takes at least as long as the oldest has run.
            service = max(1.0, 2 * (now - next(iter(self.holders)).since) if self.holders else 0.0)
            wait = service * (0.5 + len(self.queue) / slots)
        elif not self.holders:
            wait = 1.0  # The slots are taken by others, whose progress we cannot see.
        return self.forecast.retry_hint(lane, wait, service / slots, now)


Contender = tuple[Room, Claim, list[Worker]]


class Arbiter:
    """Chooses between models whose waiters want the same slot, of a shared worker or of the overall cap.

    The rule is the queue's, but only contested slots are charged: a tenant's use of one model's own
    workers does not count against it on another's.
    """

    def __init__(self) -> None:
        self._clocks = [0.0 for _ in PRIORITIES]
        self._served: dict[tuple[str, int], float] = {}

    def choose(self, contenders: list[Contender]) -> Contender:
        if len(contenders) == 1:
            return contenders[0]
        winner = min(contenders, key=self._rank)
        priority, served, _ = self._rank(winner)
        if priority >= 0 and (demand := winner[1].demand):
            self._clocks[priority] = served
            self._served[demand.tenant.name, priority] = served + winner[1].workload / demand.tenant.weight
        return winner

    def _rank(self, contender: Contender) -> tuple[int, float, float]:
        room, claim, _ = contender
        if claim.demand is None or claim in room.movers:
            return -1, 0.0, claim.since
        priority = claim.demand.priority
        served = self._served.get((claim.demand.tenant.name, priority), 0.0)
        return priority, max(served, self._clocks[priority]), claim.since


def suited(claim: Claim, workers: list[Worker]) -> list[Worker]:
    return workers if claim.suits is None else list(filter(claim.suits, workers))


def _home(claim: Claim) -> Worker | None:
    return claim.demand.affinity.home if claim.demand and claim.demand.affinity else None
