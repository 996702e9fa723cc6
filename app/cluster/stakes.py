"""This replica's side of the shared slots: what it uses, what it needs, and what it may therefore take."""

from collections import Counter
from collections.abc import Mapping

from app.admission.semaphore import Admission
from app.cluster.state import OVERALL, Stake
from app.workers.fleet import Fleet, Pool

DEMAND_MEMORY = 1.0  # A request that found no slot counts as need for up to twice this long.


class Stakes:
    def __init__(self, fleet: Fleet, admission: Admission) -> None:
        self._fleet = fleet
        self._admission = admission
        self._missed: Counter[Pool] = Counter()
        self._missed_before: Counter[Pool] = Counter()
        self._turned_over = 0.0

    def note_refusal(self, pool: Pool) -> None:
        """With no queue, refusals are the only sign of need."""
        self._missed[pool] += 1

    def current(self, now: float) -> dict[str, Stake]:
        """With nothing asked for yet."""
        if now - self._turned_over > DEMAND_MEMORY:
            self._missed_before, self._missed, self._turned_over = self._missed, Counter(), now
        waiting = {}
        for model, pool in self._fleet.pools.items():
            room = self._admission.room(pool)
            waiting[model] = (
                len(room.queue) + len(room.movers) + max(self._missed[pool], self._missed_before[pool])
            )
        stakes = {}
        for url, worker in self._fleet.workers.items():
            if worker.ever_up:  # Until then its slots are a guess.
                using = len(worker.holders)
                wanted = using + sum(waiting.get(model, 0) for model in worker.models)
                stakes[url] = Stake(worker.slots, using, min(wanted, max(using, worker.allowed)), 0)
        if cap := self._fleet.settings.max_concurrency:
            using = len(self._admission.holders)
            stakes[OVERALL] = Stake(cap, using, min(cap, using + sum(waiting.values())), 0)
        return stakes

    def using(self, resource: str) -> int:
        if resource == OVERALL:
            return len(self._admission.holders)
        worker = self._fleet.workers.get(resource)
        return len(worker.holders) if worker else 0

    def permit(self, shares: Mapping[str, int]) -> None:
        """Take no more than these from now on. Requests that are already running go on."""
        changed = self._admission.cap_share != shares.get(OVERALL)
        self._admission.cap_share = shares.get(OVERALL)
        for url, worker in self._fleet.workers.items():
            changed = changed or worker.share != shares.get(url, 0)
            worker.share = shares.get(url, 0)
        if changed:
            self._fleet.refresh()
