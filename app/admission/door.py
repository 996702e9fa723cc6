"""Whether a new request that finds no free slot may wait for one. If not, it is told now."""

from typing import Protocol

from app.admission.claim import Claim, Demand
from app.admission.fair_queue import Lane
from app.admission.room import Room
from app.errors import ResourceExhausted
from app.workers.fleet import Fleet, Pool

SMALLEST_DEFAULT_QUEUE = 64
BORROWING_TIME = 1.0


class Lender(Protocol):
    """The other replicas, when slots are shared."""

    def borrow(self, pool: Pool) -> int:
        """Start to get more of the model's slots. Returns about how many no replica is using."""

    def refused(self, pool: Pool) -> None: ...


class Door:
    def __init__(self, fleet: Fleet) -> None:
        self.lender: Lender | None = None
        self._fleet = fleet

    def queue_size(self, pool: Pool) -> int:
        size = self._fleet.settings.queue_size
        return max(pool.slots, SMALLEST_DEFAULT_QUEUE) if size is None else size

    def let_in(self, room: Room, lane: Lane, demand: Demand, now: float) -> tuple[float, Claim | None]:
        """How long it may wait, and whose place it takes, if anyone's. Raises ResourceExhausted."""
        pool, queue, settings = room.pool, room.queue, self._fleet.settings
        timeout, size = settings.queue_timeout, self.queue_size(pool)
        if pool.overloaded:
            raise self.exhausted(room, "Every worker reports that it is full.", demand, now)
        if self.lender and len(queue) < self.lender.borrow(pool):  # The fleet is not full, only our share.
            return max(timeout if len(queue) < size else 0.0, BORROWING_TIME), None
        if len(queue) >= size:  # Nobody is refused for want of a slot that one of our probes has.
            size += sum([worker.background for worker in pool.serving])
        victim = queue.victim_for(lane) if len(queue) >= size else None
        patience = room.forecast.patience(timeout, settings.queue_target, queue_empty=not queue, now=now)
        if len(queue) >= size and victim is None:
            reason = "Its queue is full." if size else "Every slot is taken."
        else:
            wait = room.expected_wait(lane, now)
            # One request may always stand ready for the next free slot, if it can last that long.
            if wait <= (patience if queue.ahead_of(lane)[0] >= 1 else timeout):
                return timeout, victim
            reason = f"The wait for a slot would be about {wait:.3g} s."
        room.forecast.shed(now)
        raise self.exhausted(room, reason, demand, now)

    def exhausted(self, room: Room, reason: str, demand: Demand | None, now: float) -> ResourceExhausted:
        if self.lender:
            self.lender.refused(room.pool)
        return ResourceExhausted(
            f"The model is at capacity. {reason}", retry_after=room.retry_hint(now, demand)
        )
