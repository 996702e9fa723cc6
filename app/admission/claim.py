"""One request's place in admission, from its arrival to its last byte."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

from app.accounting.record import Record
from app.admission.forecast import effort
from app.balancing.balancer import Affinity
from app.errors import GatewayError
from app.tenants.tenant import Tenant
from app.workers.fleet import Pool
from app.workers.worker import Worker

if TYPE_CHECKING:
    from app.admission.semaphore import Admission

Suits = Callable[[Worker], bool | None]
"""May this worker take the request? None means "not yet known", which is worth waiting for."""


class Demand(NamedTuple):
    pool: Pool
    tenant: Tenant
    priority: int
    record: Record
    prompt_tokens: int
    affinity: Affinity | None = None
    suits: Suits | None = None


class Move(NamedTuple):
    """An admitted request needs another worker. It waits ahead of new arrivals."""

    suits: Suits
    patience: float
    needs_queue_room: bool = False  # No worker has failed it, so it may not swell the queue.


class Claim:
    """Waiting, holding a slot, or refused. Leaving its `with` block gives back whichever it has.

    So a waiter that is cancelled after its grant, and before it runs, passes the slot on.
    """

    __slots__ = (
        *("_admission", "_waiter", "closed", "deadline", "demand", "effort", "pool"),
        *("refusal", "since", "suits", "worker", "workload"),
    )

    def __init__(self, admission: "Admission", pool: Pool, demand: Demand | None) -> None:
        self.pool = pool
        self.demand = demand  # None for a probe of the gateway's own.
        self.suits = demand.suits if demand else None
        self.workload = demand.record.workload if demand else 0
        self.effort = effort(demand.prompt_tokens, self.workload - demand.prompt_tokens) if demand else 0.0
        self.worker: Worker | None = None
        self.refusal: GatewayError | None = None
        self.since = 0.0  # When it began to wait, or to hold.
        self.deadline = 0.0
        self.closed = False
        self._admission = admission
        self._waiter: asyncio.Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._admission.release(self, served=error is None)

    async def granted(self) -> Worker:
        if self.worker is None and self.refusal is None:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(self.deadline - self._admission.clock(), self._admission.expire, self)
            try:
                await self._waiter
            finally:
                timer.cancel()
        if self.refusal is not None:
            raise self.refusal.detached()
        assert self.worker is not None
        return self.worker

    def move(self, move: Move) -> None:
        self._admission.move(self, move)

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
