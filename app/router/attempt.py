"""One try at one worker: ask it, and give up on it when it has been silent too long."""

from time import monotonic

from app.errors import Evicted, GatewayError, ResponseTimeout, Stalled
from app.protocol.answer import Answer
from app.protocol.splice import StartedOver
from app.protocol.stored import StoredRequest
from app.router.blame import Blame
from app.router.interrupts import Interruptible, Watch
from app.router.job import Job
from app.router.migration import Migration
from app.router.relay import Relay
from app.upstream.link import Link

QUIET = 1.5  # Silence after which a worker that refuses connections is taken for dead.
AFTERWORD = 5.0  # For the usage and `[DONE]` that follow the last finish reason.

_FORWARDED = (b"tracestate", b"anthropic-version", b"anthropic-beta", b"openai-beta")


class Attempt:
    def __init__(self, job: Job, link: Link, migration: Migration, blame: Blame) -> None:
        self._job = job
        self._link = link
        self._migration = migration
        self._blame = blame
        self._record = migration.begin(link.worker)
        self._relay = Relay(job, link, self._record.began, blame.answering)
        self._suspected = False
        self._scope = Interruptible()
        self._quiet = min(QUIET, link.settings.stall_timeout, link.settings.response_timeout)

    async def run(self, watch: Watch) -> None:
        """Returns once the client has the whole answer."""
        job = self._job
        if job.request.endpoint.uses_tokens:  # The prompt is charged even if the client now leaves.
            job.record.input_tokens = job.record.input_tokens or job.request.prompt.tokens
        watch.watched.add(self)
        job.client.at_worker = True
        try:
            with self._scope:
                rest = await self._ask()
        except GatewayError as failure:
            self._note_failure(failure)
            if (ending := self._ending_without_worker()) is None:
                raise
            rest = ending
        else:
            self._blame.succeeded(self._link.worker, self._record.began)
            self._migration.succeeded()
        finally:
            self._record.ended = monotonic()
            job.client.at_worker = False
            watch.watched.discard(self)
        if job.answer is None:
            await job.client.send_json(rest)
        else:
            await job.client.send_events(rest, last=True)

    async def _ask(self) -> bytes:
        link, request, answer = self._link, self._job.request, self._job.answer
        body = await self._migration.body_for(link)
        if isinstance(body, int):
            assert answer is not None
            return self._finish_at_limit(answer, body)
        keep_alive = answer is None or link.worker.dialect.reuses_after_stream
        if isinstance(request, StoredRequest):
            reply = await link.request(request.endpoint.method, request.target, b"", self._headers())
        else:
            reply = await link.post(request.endpoint.path, body, self._headers(), keep_alive=keep_alive)
        async with reply:
            return await self._relay.take(reply, body, keep_alive)

    def _headers(self) -> list[tuple[bytes, bytes]]:
        """Only named headers cross, so a client's key cannot reach a worker under any name."""
        client = self._job.client
        headers = [(name, client.headers[name]) for name in _FORWARDED if name in client.headers]
        headers.append((b"x-request-id", client.request_id.encode()))
        if parent := self._record.trace_parent or self._job.record.trace_parent:
            headers.append((b"traceparent", parent))
        return headers

    def _note_failure(self, failure: GatewayError) -> None:
        job, worker = self._job, self._link.worker
        self._record.error = failure.detached()
        if not job.mid_answer:
            job.record.input_tokens = 0
        if isinstance(failure, StartedOver):
            worker.continues.pop((job.pool.model, job.request.endpoint.name), None)  # Probe it again.
        elif not (job.answer and job.answer.whole):
            self._blame.failed(worker, self._record.began, failure)

    def _ending_without_worker(self) -> bytes | None:
        """The last events of an answer that lacks nothing else."""
        answer = self._job.answer
        if answer is not None and answer.whole:
            return answer.closing()
        if answer is not None and answer.outputs and self._migration.out_of_tokens(answer.outputs):
            return self._finish_at_limit(answer, answer.outputs)
        return None

    def _finish_at_limit(self, answer: Answer, tokens: int) -> bytes:
        self._job.record.output_tokens = tokens
        return answer.finish_at_limit(tokens) + answer.closing()

    def interrupt(self, error: GatewayError) -> None:
        self._scope.interrupt(error)

    def check(self, now: float) -> None:
        worker, relay = self._link.worker, self._relay
        silence = now - relay.heard
        # What is being sent has been entered in the transcript, so a send is never interrupted.
        if (silence < self._quiet and not worker.evicting) or self._job.client.sending:
            return
        if worker.evicting and self._migration.reserve_destination():
            self.interrupt(Evicted("The worker was taken out of service."))
        elif silence < self._quiet:
            return
        elif self._is_stalled(silence):
            self.interrupt(Stalled(f"The worker stopped answering for {silence:.3g} s."))
        elif silence >= self._link.settings.response_timeout:
            self.interrupt(ResponseTimeout(f"The worker did not answer within {silence:.3g} s."))
        elif relay.flowing and not self._suspected:
            self._suspected = True
            self._link.probe_now.set()

    def _is_stalled(self, silence: float) -> bool:
        worker, answer, flowing = self._link.worker, self._job.answer, self._relay.flowing
        stall_timeout = self._link.settings.stall_timeout
        if answer is not None and answer.whole:
            return silence >= min(AFTERWORD, stall_timeout) or worker.refusing
        if worker.refusing and (flowing or self._migration.obstacle() is None):
            return True
        if silence < stall_timeout:
            return False
        if answer is None or not flowing or not worker.up:
            return not worker.up
        # Engines go quiet while they buffer a tool call, so a stream that cannot move gets more time.
        return self._migration.obstacle() is None or self._migration.out_of_tokens(answer.outputs)
