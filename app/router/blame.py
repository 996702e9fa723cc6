"""What one request's failures say about its workers.

A failed connect is always the worker's. Any other fault may be the request's own doing, so it is held
against the worker only if another worker then served the request, or no other was asked.
"""

import logging
from time import monotonic
from typing import Self

from app.errors import (
    ConnectFailed,
    ConnectRefused,
    GatewayError,
    ModelGone,
    ResponseTimeout,
    WorkerBusy,
    WorkerFault,
)
from app.upstream.monitor import Monitor
from app.workers.fleet import Fleet
from app.workers.worker import BUSY_BACKOFF, Worker

log = logging.getLogger("tidegate")


class Blame:
    __slots__ = ("_body", "_fleet", "_monitor", "_suspects")

    def __init__(self, fleet: Fleet, monitor: Monitor, body: bytes) -> None:
        self._fleet = fleet
        self._monitor = monitor
        self._body = body
        self._suspects: list[tuple[Worker, float]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if len(self._suspects) == 1:
            self.answering()

    def failed(self, worker: Worker, began: float, failure: GatewayError) -> None:
        """Called before the slot is given back, so that the next in line does not meet the same fate."""
        now = monotonic()
        if isinstance(failure, WorkerBusy):
            worker.backoff_until = now + BUSY_BACKOFF
            self._fleet.refresh()
            return
        if isinstance(failure, ResponseTimeout) or not isinstance(failure, WorkerFault | ModelGone):
            return
        self._monitor.links[worker].probe_now.set()
        worker.breaker.stumbled(now)
        if isinstance(failure, ConnectFailed):
            self._monitor.strike(worker, failure.detail, refusing=isinstance(failure, ConnectRefused))
        elif worker.breaker.state(now) == "trial" and not self._suspects:
            self._mark(worker, began)  # At once, or the next in line would be its next trial.
        else:
            self._suspects.append((worker, began))

    def answering(self) -> None:
        """A worker has begun to answer, so there is nothing wrong with the request."""
        while self._suspects:
            self._mark(*self._suspects.pop())

    def succeeded(self, worker: Worker, began: float) -> None:
        self.answering()
        worker.breaker.succeeded(began, monotonic())

    def _mark(self, worker: Worker, began: float) -> None:
        now = monotonic()
        before = worker.breaker.state(now)
        worker.breaker.failed(hash(self._body), began, now)
        if before != "open" == worker.breaker.state(now):
            log.warning("worker fails real requests; its breaker is open", extra={"worker": worker.name})
            self._fleet.refresh()
