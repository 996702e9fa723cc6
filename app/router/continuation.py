"""Whether a stream that was cut can go on at another worker, and what that worker is asked."""

from dataclasses import dataclass, field
from functools import cached_property

from app.errors import InvalidRequest
from app.protocol.codec import Remainder
from app.protocol.endpoints import COMPLETIONS
from app.protocol.prefill import Prefill
from app.router.job import Job
from app.runtime import LiveSettings
from app.upstream.client import WorkerClient
from app.upstream.tokenizer import count_tokens
from app.workers import Capabilities, Worker


@dataclass(eq=False)
class StreamContinuation:
    _job: Job
    _model: str
    _capabilities: Capabilities
    _settings: LiveSettings
    _prefill: Prefill | None = None  # Made only once it may be needed.
    author: Worker = field(init=False)  # The worker that began the answer.

    def obstacle(self) -> str | None:
        """What in the request or the answer so far rules it out, on any worker."""
        transcript, author = self._job.transcript, self.author
        if transcript.obstacle is None and self._prefill is None:
            verdict = self._capabilities.verdict(author, self._model, self._job.request.endpoint.name)
            prefills = author.engine.dialect.prefills and verdict is not False
            try:
                self._prefill = Prefill(self._job.request, prefills=prefills)
            except ValueError:
                transcript.obstacle = "prompt_shape"
        return transcript.obstacle

    def possible_on(self, worker: Worker) -> bool | None:
        """None until a probe has told."""
        if self._job.transcript.outputs == self._job.transcript.blank_outputs:  # Any worker can start again.
            return True
        if not worker.engine.dialect.continues_with_tools and self._has_tools:
            return False
        return self._capabilities.continues(worker, self._model, self._job.request.endpoint.name)

    def failed_on(self, worker: Worker) -> None:
        """It began a new answer instead, so it is probed again."""
        self._capabilities.record(worker, self._model, self._job.request.endpoint.name, None)

    async def delivered_tokens(self, client: WorkerClient) -> int:
        """By that worker's tokenizer, if it has one. With none, it is simply asked the client's request."""
        transcript = self._job.transcript
        if not (prefix := transcript.text.rstrip()):
            return 0
        # The whitespace that was stripped is written again, and counted again, by the new worker.
        estimate = transcript.outputs - transcript.blank_outputs
        tokens = await count_tokens(client, self._model, prefix) or estimate
        return min(tokens, self._limit() or tokens) if self.out_of_tokens(tokens) else tokens

    def out_of_tokens(self, delivered: int) -> bool:
        """The answer has reached its limit, and lacks only its finish event."""
        settings, limit = self._settings.current, self._limit()
        allowed = settings.migration_limit > 0 and settings.continuation != "off"
        return allowed and limit is not None and delivered >= limit and self.obstacle() is None

    def remainder(self, worker: Worker, delivered: int) -> Remainder:
        assert self._prefill is not None
        limits: dict[str, int | None] = {}
        if self._job.request.endpoint is COMPLETIONS and self._job.request.count("max_tokens") is None:
            if limit := self._limit():
                limits["max_tokens"] = max(1, limit - delivered)
            elif worker.engine.dialect.completion_limit:
                limits["max_tokens"] = None
        return Remainder(self._prefill.body(self._job.transcript.text.rstrip(), delivered, limits), delivered)

    def _limit(self) -> int | None:
        """Where the worker that began the answer would have stopped."""
        request, dialect = self._job.request, self.author.engine.dialect
        for name in request.endpoint.limit_fields:
            if name not in dialect.ignored_limits and (limit := request.count(name)):
                return limit
        by_default = request.endpoint is COMPLETIONS and "max_tokens" not in request.fields
        return dialect.completion_limit if by_default else None

    @cached_property
    def _has_tools(self) -> bool:
        try:
            return bool(self._job.request.get("tools"))
        except InvalidRequest:  # The engine could read them, though we cannot.
            return True
