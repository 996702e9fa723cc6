"""What one request's failures say about its workers.

A failed connect is always the worker's. Any other fault may be the request's own doing, so it is held
against the worker only if another worker then served the request, or no other was asked.
"""

from dataclasses import dataclass, field
from typing import Self

from app import errors
from app.protocol.request import Request
from app.workers import HealthTracker, Worker


@dataclass(slots=True)
class FailureAttribution:
    _request: Request
    _health: HealthTracker
    _suspects: list[tuple[Worker, float]] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if len(self._suspects) == 1:
            self.blame_earlier_workers()

    def request_probe(self, worker: Worker) -> None:
        """It has gone quiet, which a probe may explain."""
        self._health.request_probe(worker)

    def failed(self, worker: Worker, began: float, failure: errors.GatewayError) -> None:
        """Called before the slot is given back, so that the next in line does not meet the same fate."""
        if isinstance(failure, errors.WorkerBusy):
            self._health.back_off(worker)
        elif failure.may_move and isinstance(failure, errors.WorkerFault | errors.ModelGone):
            on_trial = self._health.note_failure(worker)
            if isinstance(failure, errors.ConnectFailed):
                refusing = isinstance(failure, errors.ConnectRefused)
                self._health.strike(worker, failure.detail, refusing=refusing)
            elif on_trial and not self._suspects:  # At once, or the next in line would be its next trial.
                self._health.count_failure(worker, hash(self._request.body), began)
            else:
                self._suspects.append((worker, began))

    def blame_earlier_workers(self) -> None:
        """A worker has begun to answer the request, so the earlier failures were their workers' own."""
        while self._suspects:
            worker, began = self._suspects.pop()
            self._health.count_failure(worker, hash(self._request.body), began)

    def succeeded(self, worker: Worker, began: float) -> None:
        self.blame_earlier_workers()
        self._health.count_success(worker, began)
