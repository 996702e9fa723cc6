"""The semaphore over the workers' slots.

- Every decision is synchronous: the worker is chosen as the slot is granted, with no await between.
- A freed slot is handed straight to a waiter. So if a slot is free, no waiter can use it, and a
  newcomer that takes it overtakes nobody.
- It knows its holders, not a number. Releasing twice raises.
"""

from collections.abc import Callable
from time import monotonic

from app.admission.claim import Claim, Demand, Move
from app.admission.door import Door
from app.admission.forecast import effort
from app.admission.room import Arbiter, Room, suited
from app.balancing.balancer import Balancer
from app.errors import GatewayError, NoWorkerAvailable, ResourceExhausted
from app.workers.fleet import Fleet, Pool
from app.workers.worker import Worker


class Admission:
    def __init__(self, fleet: Fleet, balancer: Balancer, clock: Callable[[], float] = monotonic) -> None:
        self.clock = clock
        self.holders: set[Claim] = set()
        self.door = Door(fleet)
        self.cap_share: int | None = None  # This replica's part of the overall cap, when replicas share it.
        self._fleet = fleet
        self._balancer = balancer
        self._arbiter = Arbiter()
        self._rooms: dict[Pool, Room] = {}
        self._crowded: dict[Room, None] = {}  # The rooms that may have waiters.
        fleet.listeners.append(self._follow_fleet)

    def room(self, pool: Pool) -> Room:
        return self._rooms.get(pool) or self._rooms.setdefault(pool, Room(pool))

    def claim(self, demand: Demand) -> Claim:
        """A slot, or a place in the queue. Raises ResourceExhausted or NoWorkerAvailable."""
        room, claim, now = self.room(demand.pool), Claim(self, demand.pool, demand), self.clock()
        lane = room.queue.lane(demand)
        room.queue.arrive(lane)
        claim.since = now
        if self._under_cap() and (free := suited(claim, room.free_workers())):
            room.queue.serve(lane, claim.workload)
            self._grant(room, claim, free, now)
            return claim
        if _hopeless(claim):
            raise _no_worker()
        patience, victim = self.door.let_in(room, lane, demand, now)
        if victim is not None:
            reason = "A request with a better claim took its place."
            self._refuse(room, victim, self.exhausted(room.pool, reason, victim.demand))
        claim.deadline = now + patience
        self._balancer.locate(self._fleet.settings.routing, room.pool, demand.affinity)
        room.queue.push(lane, claim)
        self._crowded[room] = None
        return claim

    def claim_for_probe(self, pool: Pool, worker: Worker, patience: float) -> Claim:
        """Even the gateway's own tiny requests take a slot, so that a worker never gets more than it has."""
        claim = Claim(self, pool, None)
        self.move(claim, Move(lambda other: other is worker, patience))
        return claim

    def move(self, claim: Claim, move: Move) -> None:
        """In one step, so that under an overall cap the request's place does not go to a newcomer."""
        room, now = self.room(claim.pool), self.clock()
        self._vacate(room, claim)
        claim.suits, claim.since, claim.deadline = move.suits, now, now + move.patience
        room.movers[claim] = None
        self._crowded[room] = None
        self._dispatch()
        if claim.worker is not None:
            return
        if _hopeless(claim):
            self._refuse(room, claim, _no_worker())
        elif move.needs_queue_room and len(room.movers) > self.door.queue_size(room.pool):
            self._refuse(room, claim, self.exhausted(room.pool, "Every worker is busy."))

    def release(self, claim: Claim, *, served: bool) -> None:
        if claim.closed:
            raise RuntimeError("a claim was released twice")
        claim.closed = True
        room, demand = self.room(claim.pool), claim.demand
        if demand is not None and demand.record.queue_wait is not None:
            record = demand.record
            used = record.input_tokens + record.output_tokens
            room.queue.charge(room.queue.lane(demand), used - claim.workload)
            if served:
                room.forecast.observe(
                    self.clock() - claim.since, effort(demand.prompt_tokens, record.output_tokens)
                )
        if claim.worker is None:
            self._withdraw(room, claim)
            return
        self._vacate(room, claim)
        if self._crowded:
            self._dispatch()
        if not room.holders:
            room.forecast.idle()

    def expire(self, claim: Claim) -> None:
        if claim.worker is None and claim.refusal is None and not claim.closed:
            waited = claim.deadline - claim.since
            reason = f"No slot became free within {waited:.3g} s."
            refusal = _no_worker() if _hopeless(claim) else self.exhausted(claim.pool, reason, claim.demand)
            self._refuse(self.room(claim.pool), claim, refusal)

    def review(self) -> None:
        """Requests are let in on an estimate, and before the first answer on none. Some were mistakes."""
        now = self.clock()
        for room in self._crowded:
            while claim := room.doomed(now):
                reason = "The wait for a slot would be longer than was expected."
                self._refuse(room, claim, self.exhausted(room.pool, reason, claim.demand))

    def exhausted(self, pool: Pool, reason: str, demand: Demand | None = None) -> ResourceExhausted:
        return self.door.exhausted(self.room(pool), reason, demand, self.clock())

    def _under_cap(self) -> bool:
        cap = self._fleet.settings.max_concurrency if self.cap_share is None else self.cap_share
        return cap is None or len(self.holders) < cap

    def _dispatch(self) -> None:
        while self._crowded and self._under_cap():
            self._crowded = {room: None for room in self._crowded if room.movers or room.queue}
            ready = [(room, *found) for room in self._crowded if (found := room.next_in_line())]
            if not ready:
                return
            room, claim, free = self._arbiter.choose(ready)
            if claim.demand is not None and claim not in room.movers:
                room.queue.serve(room.queue.lane(claim.demand), claim.workload)
            self._withdraw(room, claim)
            self._grant(room, claim, free, self.clock())
            claim.wake()

    def _grant(self, room: Room, claim: Claim, free: list[Worker], now: float) -> None:
        demand = claim.demand
        if demand is None:
            worker = free[0]
            worker.background += 1
        else:
            worker = self._balancer.choose(self._fleet.settings.routing, room.pool, free, demand.affinity)
            demand.record.queue_wait = (demand.record.queue_wait or 0.0) + now - claim.since
            room.holders[claim] = None
        claim.worker, claim.since = worker, now
        worker.holders.add(claim)
        worker.outstanding += claim.workload
        self.holders.add(claim)

    def _vacate(self, room: Room, claim: Claim) -> None:
        worker, claim.worker = claim.worker, None
        if worker is None:
            return
        self.holders.remove(claim)
        worker.holders.remove(claim)
        worker.outstanding -= claim.workload
        if claim.demand is None:
            worker.background -= 1
        else:
            del room.holders[claim]

    def _withdraw(self, room: Room, claim: Claim) -> None:
        if claim in room.movers:
            del room.movers[claim]
        elif claim.demand is not None:
            room.queue.discard(room.queue.lane(claim.demand), claim)

    def _refuse(self, room: Room, claim: Claim, refusal: GatewayError) -> None:
        self._withdraw(room, claim)
        claim.refusal = refusal
        claim.wake()

    def _follow_fleet(self) -> None:
        """Hand out new capacity, and let go of those whose last possible worker has gone."""
        self._dispatch()
        for room in list(self._crowded):
            waiting = [*room.movers] if room.pool.serving else [*room.movers, *room.queue]
            for claim in filter(_hopeless, waiting):
                self._refuse(room, claim, _no_worker())


def _hopeless(claim: Claim) -> bool:
    suits = claim.suits
    return not any(suits is None or suits(worker) is not False for worker in claim.pool.serving)


def _no_worker() -> NoWorkerAvailable:
    return NoWorkerAvailable("No worker is up for this model.")
