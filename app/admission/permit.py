"""One request's place in admission, from its arrival to its last byte."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from app.accounting.record import Record
from app.admission.wait_estimator import effort
from app.balancing.balancer import Affinity
from app.errors import GatewayError
from app.tenants.tenant import Tenant
from app.workers.fleet import ModelPool
from app.workers.worker import Worker

Eligible = Callable[[Worker], bool | None]
"""May this worker take the request? None means "not yet known", which is worth waiting for."""


@dataclass(slots=True)
class SlotRequest:
    pool: ModelPool
    tenant: Tenant
    priority: int
    record: Record
    prompt_tokens: int
    affinity: Affinity | None = None
    eligible: Eligible | None = None


@dataclass(slots=True)
class Reassignment:
    """An admitted request needs another worker. It waits ahead of new arrivals."""

    eligible: Eligible
    max_wait: float
    needs_queue_room: bool = False  # No worker has failed it, so it may not swell the queue.


class Permit:
    """Waiting, holding a slot, or refused. Leaving its `with` block gives back whichever it has.

    So a waiter that is cancelled after its grant, and before it runs, passes the slot on.
    """

    __slots__ = (
        *("_release", "deadline", "effort", "eligible", "pool", "refusal"),
        *("released", "request", "since", "waiter", "worker", "workload"),
    )

    def __init__(
        self, pool: ModelPool, request: SlotRequest | None, release: Callable[["Permit", bool], None]
    ) -> None:
        self.pool = pool  # Of the model that serves it.
        self.request = request  # None for a probe of the gateway's own.
        self.eligible = request.eligible if request else None
        self.workload = request.record.workload if request else 0
        self.effort = effort(request.prompt_tokens, self.workload - request.prompt_tokens) if request else 0.0
        self.worker: Worker | None = None
        self.refusal: GatewayError | None = None
        self.waiter: asyncio.Future[None] | None = None
        self.since = 0.0  # When it began to wait, or to hold.
        self.deadline = 0.0
        self.released = False
        self._release = release

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._release(self, error is None)

    def eligible_among(self, workers: list[Worker]) -> list[Worker]:
        return workers if self.eligible is None else list(filter(self.eligible, workers))

    @property
    def has_no_worker(self) -> bool:
        """None that is serving could take it, however long it waited."""
        eligible = self.eligible
        return not any(eligible is None or eligible(worker) is not False for worker in self.pool.serving)

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)
