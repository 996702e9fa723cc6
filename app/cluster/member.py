"""One replica among several that share each worker's slots.

Requests take slots from this replica's share and never wait for Redis. In the background the replica
renews its share, asks for more when it is short, and gives back what another needs.

A share is lowered here before Redis hears of it, and raised only after Redis has agreed. So while
Redis is reachable, the replicas together never exceed a worker's slots.
"""

import asyncio
import contextlib
import logging
import math
import uuid
from time import monotonic

from app.cluster.shares import equal_share, fair_share
from app.cluster.spending import SharedSpending
from app.cluster.stakes import Stakes
from app.cluster.state import OVERALL, Stake, Standing
from app.cluster.store import LEASE, Store, Unreachable, View
from app.router.lifecycle import Router
from app.workers.fleet import Pool

INTERVAL = 0.25
SHORTEST_GAP = 0.02
GRACE = 2.0  # A shorter outage changes nobody's share.
SETTLING = 3.0  # After Redis has lost its state, how long the others are given to come back.

log = logging.getLogger("tidegate")


class Member:
    def __init__(self, url: str, router: Router) -> None:
        self.id = uuid.uuid4().hex[:16]
        self.connected = False
        self.replicas = [self.id]  # As last seen.
        self._fleet = router.fleet
        self._store = Store(url, self.id)
        self._stakes = Stakes(router.fleet, router.admission)
        self._spending = SharedSpending(router.tenants)
        self._view = View(known=False, mine=Standing(0), others={})
        self._shares: dict[str, int] = {}
        self._sequence = 0
        self._last_contact = -math.inf
        self._settling_until = 0.0
        self._warned = False
        self._hurry = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        router.admission.door.lender = self
        router.intake.custody.shared = self._store
        router.fleet.listeners.insert(0, self._follow_fleet)

    async def __aenter__(self) -> None:
        await self._exchange()
        self._tasks = [
            asyncio.create_task(self._run()),
            asyncio.create_task(self._store.listen(self._hurry.set)),
        ]

    async def __aexit__(self, *_: object) -> None:
        tasks, self._tasks = self._tasks, []
        while tasks := [task for task in tasks if task.cancel()]:  # redis-py can swallow a cancellation.
            await asyncio.wait(tasks, timeout=0.1)
        await self._store.leave()

    def borrow(self, pool: Pool) -> int:
        """A request has found no slot here. Returns about how many no replica is using."""
        if not self.connected:
            return 0
        unused = sum([max(0, worker.allowed - self._in_use(worker.config.url)) for worker in pool.serving])
        if cap := self._fleet.settings.max_concurrency:
            unused = min(unused, max(0, cap - self._in_use(OVERALL)))
        if unused:
            self._hurry.set()
        return unused

    def refused(self, pool: Pool) -> None:
        self._stakes.note_refusal(pool)

    def _in_use(self, resource: str) -> int:
        return self._stakes.using(resource) + sum([stake.using for stake in self._theirs(resource).values()])

    def _theirs(self, resource: str) -> dict[str, Stake]:
        others = self._view.others
        return {
            replica: other.stakes[resource] for replica, other in others.items() if resource in other.stakes
        }

    def _follow_fleet(self) -> None:
        for url, worker in self._fleet.workers.items():
            if worker.share is None:
                worker.share = worker.limit = 0
            elif worker.ever_up and url not in self._shares:
                self._hurry.set()

    async def _run(self) -> None:
        while True:
            due = monotonic() + INTERVAL
            await asyncio.sleep(SHORTEST_GAP if self.connected else INTERVAL)
            while not self._hurry.is_set() and (left := due - monotonic()) > 0:
                owed = [
                    name for name, s in self._view.mine.stakes.items() if s.held > self._shares.get(name, 0)
                ]
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), SHORTEST_GAP if owed else left)
                if any(self._stakes.using(name) < self._view.mine.stakes[name].held for name in owed):
                    break
            try:
                await self._exchange()
            except Exception:  # Stopping would leave this replica with slots that Redis gives to others.
                log.exception("sharing slots failed unexpectedly")
                self._out_of_touch("an internal error")

    async def _exchange(self) -> None:
        self._hurry.clear()
        sent = monotonic()
        stakes = self._plan(sent)
        if self.connected or sent - self._last_contact < GRACE:
            self._permit({name: min(stake.ask, self._shares.get(name, 0)) for name, stake in stakes.items()})
        self._sequence += 1
        standing = Standing(self._sequence, stakes, self._spending.report(sent))
        try:
            view = await self._store.exchange(standing, announce=self._is_news(stakes))
        except Unreachable as error:
            self._out_of_touch(str(error))
        else:
            self._in_touch(view, sent)

    def _plan(self, now: float) -> dict[str, Stake]:
        stakes = self._stakes.current(now)
        redis_time = self._view.mine.expires - LEASE
        for name, stake in stakes.items():
            needs = {replica: theirs.need for replica, theirs in self._theirs(name).items()}
            stake.ask = fair_share(stake.total, needs | {self.id: stake.need}, self.id, name, redis_time)
            if now < self._settling_until or (not self.connected and now - self._last_contact >= GRACE):
                stake.ask = equal_share(stake.total, self.replicas, self.id, name)
        return stakes

    def _is_news(self, stakes: dict[str, Stake]) -> bool:
        """This replica has newly run short, or is giving back what another is short of."""
        for name, stake in stakes.items():
            before = self._view.mine.stakes.get(name)
            if before is None or (stake.ask > before.ask and stake.need > before.held):
                return True
            if max(stake.ask, stake.using) < before.held and self._wanted_elsewhere(name):
                return True
        return False

    def _wanted_elsewhere(self, resource: str) -> bool:
        return any(stake.ask > stake.held < stake.need for stake in self._theirs(resource).values())

    def _in_touch(self, view: View, sent: float) -> None:
        now = monotonic()
        if not self.connected:
            log.info("sharing slots through Redis", extra={"replicas": len(view.others) + 1})
        self.connected, self._warned, self._view, self._last_contact = True, False, view, sent
        if not view.known and len(self.replicas) > 1:
            self._settling_until = now + SETTLING
        if now >= self._settling_until:
            self.replicas = [self.id, *view.others]
        self._spending.learn(view.others, now)
        planned, shares = self._plan(now), {}
        for name, stake in view.mine.stakes.items():
            free = stake.total - sum(theirs.held for theirs in self._theirs(name).values())
            ask = planned.get(name, stake).ask
            shares[name] = max(0, min(stake.ask, free, ask))
            gives = max(ask, stake.using) < stake.held and self._wanted_elsewhere(name)
            if gives or (ask > stake.ask and planned[name].need > stake.held):
                self._hurry.set()
        self._permit(shares)

    def _out_of_touch(self, cause: str) -> None:
        now = monotonic()
        self.connected = False
        if not self._warned:
            self._warned = True
            log.warning("Redis is out of reach", extra={"cause": cause, "replicas": len(self.replicas)})
        if now - self._last_contact >= GRACE:
            self._spending.go_alone(len(self.replicas), now)
            self._permit({name: stake.ask for name, stake in self._plan(now).items()})

    def _permit(self, shares: dict[str, int]) -> None:
        self._shares = shares
        self._stakes.permit(shares)
