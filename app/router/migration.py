"""Whether a failed request moves to another worker, and what that worker is asked."""

from functools import cached_property
from time import monotonic
from typing import NoReturn

from app.accounting.record import AttemptRecord
from app.admission.claim import Move
from app.admission.semaphore import Admission
from app.errors import (
    ConnectFailed,
    Evicted,
    GatewayError,
    InvalidRequest,
    NotFound,
    NoWorkerAvailable,
    RefusedByWorker,
    ResourceExhausted,
    ResponseTimeout,
    WorkerBusy,
    WorkerFault,
)
from app.protocol.continuation import Continuation
from app.protocol.endpoints import COMPLETIONS
from app.protocol.splice import StartedOver
from app.router.budget import RetryBudget
from app.router.job import Job
from app.upstream.link import Link
from app.upstream.tokenizer import count_tokens
from app.workers.fleet import Fleet
from app.workers.worker import Worker

NOT_CONTINUED = (
    *("disabled", "several_choices", "grammar", "prompt_shape", "tool_call", "reasoning", "not_text"),
    *("transcript_too_long", "limit_reached", "no_worker", "unsupported", "no_slot", "refused"),
    *("timeout", "endpoint"),
)


class Migration:
    def __init__(self, job: Job, fleet: Fleet, admission: Admission, budget: RetryBudget) -> None:
        self._job = job
        self._fleet = fleet
        self._admission = admission
        self._budget = budget
        self._tried: list[Worker] = []
        self._failures: list[GatewayError] = []
        self._moves = 0
        self._spent = 0
        self._had_free_move = False
        self._broken_by: GatewayError | None = None  # What first cut the answer short.
        self._author: Worker | None = None  # The worker that began the answer.
        self._continuation: Continuation | None = None

    def begin(self, worker: Worker) -> AttemptRecord:
        attempt = AttemptRecord(worker.name, monotonic())
        if self._failures and not isinstance(self._failures[-1], NotFound):
            attempt.moved = "ongoing_request" if self._job.mid_answer else "new_request"
        if not self._job.mid_answer:
            self._author = worker
        self._tried.append(worker)
        self._job.record.attempts.append(attempt)
        return attempt

    def succeeded(self) -> None:
        if self._spent:
            self._budget.earn(self._spent)

    def after(self, failure: GatewayError) -> Move:
        """Where the request may go next. If nowhere, raises what the client is told."""
        settings, mid_answer = self._fleet.settings, self._job.mid_answer
        if len(self._failures) == len(self._tried):  # It is admission's answer, not a worker's.
            if self._failures and isinstance(failure, NoWorkerAvailable):
                self._give_up("no_worker")
            if mid_answer and isinstance(failure, ResourceExhausted):
                self._give_up("no_slot")
            raise failure
        # A worker may refuse our continuation, but the client's own request is not at fault for that.
        if not failure.migratable and not (mid_answer and isinstance(failure, RefusedByWorker)):
            if mid_answer and isinstance(failure, ResponseTimeout):
                self._job.record.not_continued = self.obstacle() or "timeout"
            elif mid_answer and isinstance(failure, ResourceExhausted):
                self._job.record.not_continued = "no_slot"
            raise failure
        self._failures.append(failure.detached())
        if mid_answer and self._broken_by is None:
            self._broken_by = self._failures[-1]
        counts = not isinstance(failure, NotFound | Evicted)
        if obstacle := self.obstacle(counts_as_move=counts):
            if isinstance(failure, RefusedByWorker | StartedOver):
                obstacle = "refused"
            elif isinstance(failure, WorkerBusy) and obstacle == "no_worker":
                obstacle = "no_slot"
            self._give_up(obstacle)
        if self._costs_a_retry(failure):
            if not self._budget.spend(monotonic()):
                self._give_up()
            self._spent += 1
        self._moves += counts
        if mid_answer:
            return Move(self.suits, settings.stall_timeout)
        return Move(self.suits, settings.queue_timeout, isinstance(failure, WorkerBusy | NotFound))

    def obstacle(self, *, counts_as_move: bool = True) -> str | None:
        """Why the request could not move now, if it could not."""
        job, limit = self._job, self._fleet.settings.migration_limit
        if job.mid_answer and (obstacle := self._obstacle_in_answer()):
            return obstacle
        if counts_as_move and self._moves >= limit:
            return "limit_reached" if limit else "disabled"
        others = [worker for worker in job.pool.serving if worker not in self._tried]
        if not others or job.reference is not None:
            return "no_worker"
        if all(self.suits(worker) is False for worker in others):
            return "disabled" if self._fleet.settings.continuation == "off" else "unsupported"
        return None

    def reserve_destination(self) -> bool:
        """For a request that is doing well, and should not move only to wait."""
        for worker in self._admission.room(self._job.pool).free_workers():
            if len(worker.holders) + worker.promised < worker.limit and self.suits(worker):
                possible = self.obstacle(counts_as_move=False) is None
                worker.promised += possible
                return possible
        return False

    def suits(self, worker: Worker) -> bool | None:
        job = self._job
        if worker in self._tried:
            return False
        if job.answer is None or not job.answer.outputs:
            return not self._is_shunned(worker)
        if job.answer.outputs == job.answer.blank_outputs:
            return True
        if not worker.dialect.continues_with_tools and self._has_tools:
            return False
        return self._fleet.continues(worker, job.pool.model, job.request.endpoint.name)

    def out_of_tokens(self, delivered: int) -> bool:
        """The answer has reached its limit, and lacks only its finish event."""
        settings, limit = self._fleet.settings, self._limit()
        allowed = settings.migration_limit > 0 and settings.continuation != "off"
        return allowed and limit is not None and delivered >= limit and self._obstacle_in_answer() is None

    async def body_for(self, link: Link) -> bytes | int:
        """What to ask this worker. Or, if there are no tokens left to ask for, how many were delivered."""
        request, answer = self._job.request, self._job.answer
        if answer is None or len(self._tried) == 1:
            return request.body
        prefix = answer.text.rstrip()
        if not prefix or self._continuation is None:
            answer.rejoin()
            return request.body
        # The whitespace that was stripped is written again, and counted again, by the new worker.
        tokens = (
            await count_tokens(link, self._job.pool.model, prefix) or answer.outputs - answer.blank_outputs
        )
        if self.out_of_tokens(tokens):
            return min(tokens, self._limit() or tokens)
        limits: dict[str, int | None] = {}
        if request.endpoint is COMPLETIONS and request.count("max_tokens") is None:
            if limit := self._limit():
                limits["max_tokens"] = max(1, limit - tokens)
            elif link.worker.dialect.completion_limit:
                limits["max_tokens"] = None
        answer.rejoin(tokens)
        return self._continuation.body(prefix, tokens, limits)

    def _limit(self) -> int | None:
        """Where the worker that began the answer would have stopped."""
        assert self._author is not None
        request, dialect = self._job.request, self._author.dialect
        for field in request.endpoint.limit_fields:
            if field not in dialect.ignored_limits and (limit := request.count(field)):
                return limit
        by_default = request.endpoint is COMPLETIONS and "max_tokens" not in request.fields
        return dialect.completion_limit if by_default else None

    @cached_property
    def _has_tools(self) -> bool:
        try:
            return bool(self._job.request.get("tools"))
        except InvalidRequest:  # The engine could read them, though we cannot.
            return True

    def _is_shunned(self, worker: Worker) -> bool:
        """An open breaker is not worth waiting for, unless the worker that it yields to is going down."""
        if worker.allowed or (self._failures and isinstance(self._failures[-1], ConnectFailed)):
            return False
        return worker.breaker.state(monotonic()) == "open"

    def _obstacle_in_answer(self) -> str | None:
        job = self._job
        assert job.answer is not None
        assert self._author is not None
        if job.answer.obstacle is None and self._continuation is None:
            starts_over = self._author.continues.get((job.pool.model, job.request.endpoint.name)) is False
            try:
                prefills = self._author.dialect.prefills and not starts_over
                self._continuation = Continuation(job.request, prefills=prefills)
            except ValueError:
                job.answer.obstacle = "prompt_shape"
        return job.answer.obstacle

    def _costs_a_retry(self, failure: GatewayError) -> bool:
        """Free are moves that add no load, and those of the requests that a worker had when it died."""
        if self._job.mid_answer or not isinstance(failure, WorkerFault):
            return False
        if isinstance(failure, ConnectFailed | WorkerBusy):
            return False
        failing_since = self._tried[-1].breaker.failing_since
        was_aboard = failing_since is None or self._job.record.attempts[-1].began < failing_since
        free, self._had_free_move = was_aboard and not self._had_free_move, True
        return not free

    def _give_up(self, reason: str | None = None) -> NoReturn:
        """`reason` is for a stream that was cut short."""
        pool = self._job.pool
        if self._broken_by is not None:
            self._job.record.not_continued = reason
            raise self._broken_by.detached() from None
        faults = [f for f in self._failures if not isinstance(f, WorkerBusy | NotFound)]
        if faults:
            raise faults[-1].detached() from None
        if any(isinstance(failure, WorkerBusy) for failure in self._failures):
            raise self._admission.exhausted(pool, "Every worker that was tried is busy.") from None
        raise self._failures[-1].detached() from None
