"""One try at one worker: ask, check, relay, and give up on it when it has been silent too long."""

import asyncio
import contextlib
from time import monotonic

from app.errors import (
    Disconnected,
    Evicted,
    GatewayError,
    MalformedReply,
    ResponseTimeout,
    Stalled,
    WorkerFault,
)
from app.protocol.answer import Answer
from app.protocol.prompt import BYTES_PER_TOKEN
from app.protocol.replies import MAX_REPLY_BYTES, ErrorInReply, Garbled, Usage, check_unary
from app.protocol.splice import StartedOver
from app.protocol.sse import Framer
from app.router.blame import Blame
from app.router.interrupts import Interruptible, Watch
from app.router.job import Job
from app.router.migration import Migration
from app.upstream.failures import classify, excerpt
from app.upstream.link import Link
from app.upstream.reply import Reply

QUIET = 1.5  # Silence after which a worker that refuses connections is taken for dead.
AFTERWORD = 5.0  # For the usage and `[DONE]` that follow the last finish reason.
LINGER = 0.05  # For the end of the HTTP body after `[DONE]`, which lets the connection be kept.
MAX_ERROR_BYTES = 2**20

_EVENT_STREAM = b"text/event-stream"
_FORWARDED = (b"tracestate", b"anthropic-version", b"anthropic-beta", b"openai-beta")


class Attempt:
    def __init__(self, job: Job, link: Link, migration: Migration, blame: Blame) -> None:
        self._job = job
        self._link = link
        self._migration = migration
        self._blame = blame
        self._record = migration.begin(link.worker)
        self._heard = self._record.began
        self._flowing = False  # This worker has produced output.
        self._suspected = False
        self._scope = Interruptible()
        self._quiet = min(QUIET, link.settings.stall_timeout, link.settings.response_timeout)

    async def run(self, watch: Watch) -> None:
        """Returns once the client has the whole answer."""
        job, answer, worker = self._job, self._job.answer, self._link.worker
        try:
            rest = await self._ask(watch)
        except GatewayError as failure:
            self._record.error = failure.detached()
            if isinstance(failure, StartedOver):
                worker.continues.pop((job.pool.model, job.request.endpoint.name), None)  # Probe it again.
            elif not (answer and answer.whole):
                self._blame.failed(worker, self._record.began, failure)
            if answer is None or not answer.outputs + answer.whole:
                job.record.input_tokens = 0
                raise
            if answer.whole:
                rest = answer.closing()
            elif self._migration.out_of_tokens(answer.outputs):
                rest = self._finish_at_limit(answer, answer.outputs)
            else:
                raise
        else:
            self._blame.succeeded(worker, self._record.began)
            self._migration.succeeded()
        finally:
            self._record.ended = monotonic()
        if answer is None:
            await job.client.send_json(rest)
        else:
            await job.client.send_events(rest, last=True)

    def check(self, now: float) -> None:
        worker, job = self._link.worker, self._job
        silence = now - self._heard
        # What is being sent has been entered in the transcript, so a send is never interrupted.
        if (silence < self._quiet and worker.evict_before < self._record.began) or job.client.sending:
            return
        settings = self._link.settings
        if worker.evict_before >= self._record.began and self._migration.has_somewhere_to_go():
            self._scope.interrupt(Evicted("The worker was taken out of service."))
        elif silence >= self._quiet and self._is_stalled(silence):
            self._scope.interrupt(Stalled(f"The worker stopped answering for {silence:.3g} s."))
        elif silence >= settings.response_timeout:
            self._scope.interrupt(ResponseTimeout(f"The worker did not answer within {silence:.3g} s."))
        elif self._flowing and silence >= self._quiet and not self._suspected:
            self._suspected = True
            self._link.probe_now.set()

    def _is_stalled(self, silence: float) -> bool:
        worker, answer = self._link.worker, self._job.answer
        if answer is not None and answer.whole and silence >= AFTERWORD:
            return True
        if worker.refusing and (self._flowing or self._migration.obstacle() is None):
            return True
        if silence < self._link.settings.stall_timeout:
            return False
        # Engines go quiet while they buffer a tool call, so a stream that cannot move gets more time.
        return not worker.up or (self._flowing and (bool(answer and answer.whole) or self._can_recover()))

    def _can_recover(self) -> bool:
        assert self._job.answer is not None
        return self._migration.obstacle() is None or self._migration.out_of_tokens(self._job.answer.outputs)

    async def _ask(self, watch: Watch) -> bytes:
        """Returns what is left to send: the whole body of a unary reply, the closing events of a stream."""
        job, link, answer = self._job, self._link, self._job.answer
        job.record.input_tokens = job.record.input_tokens or job.request.prompt.tokens
        watch.watched.add(self)
        job.client.at_worker = True
        try:
            with self._scope:
                body = await self._migration.body_for(link)
                if isinstance(body, int):
                    assert answer is not None
                    return self._finish_at_limit(answer, body)
                keep_alive = answer is None or link.worker.dialect.reuses_after_stream
                path = job.request.endpoint.path
                async with await link.post(path, body, self._headers(), keep_alive=keep_alive) as reply:
                    return await self._take(reply, body, keep_alive)
        finally:
            job.client.at_worker = False
            watch.watched.discard(self)

    def _headers(self) -> list[tuple[bytes, bytes]]:
        """Only named headers cross, so a client's key cannot reach a worker under any name."""
        client = self._job.client
        headers = [(name, client.headers[name]) for name in _FORWARDED if name in client.headers]
        headers.append((b"x-request-id", client.request_id.encode()))
        if parent := self._record.trace_parent or self._job.record.trace_parent:
            headers.append((b"traceparent", parent))
        return headers

    async def _take(self, reply: Reply, sent: bytes, keep_alive: bool) -> bytes:
        job, link, answer = self._job, self._link, self._job.answer
        chunks: list[bytes] = []
        try:
            if not 200 <= reply.status < 300:
                with contextlib.suppress(WorkerFault, TimeoutError):
                    async with asyncio.timeout(link.settings.connect_timeout):
                        await reply.read_into(chunks, MAX_ERROR_BYTES)
                raise classify(link, reply.status, b"".join(chunks), sent)
            if reply.content_type == _EVENT_STREAM:
                if answer is None:
                    raise Garbled(
                        "The worker answered with a stream, which was not asked for.", await reply.read()
                    )
                return await self._relay(reply, answer, keep_alive)
            await reply.read_into(chunks, MAX_REPLY_BYTES)
            body = b"".join(chunks)
            usage = check_unary(job.request.endpoint, body)
            if answer is not None:  # An SDK would read it as a stream of no events, and raise nothing.
                raise MalformedReply("The worker did not stream its answer.")
            self._note_tokens(usage, self._estimate_output(body))
            return body
        except ErrorInReply as found:
            raise classify(link, None, found.body, sent, mid_answer=self._flowing) from None
        except Garbled as found:
            raise MalformedReply(found.problem, detail=excerpt(link, found.body, sent)) from None
        except (Disconnected, MalformedReply) as fault:
            if chunks:
                fault.detail = f"{fault.detail}; body: {excerpt(link, chunks[0], sent)}".removeprefix("; ")
            raise

    async def _relay(self, reply: Reply, answer: Answer, keep_alive: bool) -> bytes:
        client, record = self._job.client, self._job.record
        feed, accept = Framer().feed, answer.accept
        counted = answer.outputs
        try:
            while not answer.done and (chunk := await reply.read()):
                out, failure = b"", None
                try:
                    for name, data in feed(chunk):
                        out += accept(name, data)
                        if answer.done:
                            break
                except (GatewayError, ErrorInReply, Garbled) as error:
                    failure = error
                if out:
                    await client.send_events(out)
                    client.satisfied = answer.whole
                    if answer.outputs != counted or self._flowing:
                        record.last_output = self._heard = monotonic()
                        if not self._flowing:
                            self._flowing = True
                            record.first_output = record.first_output or self._heard
                            self._blame.answering()
                if failure is not None:
                    try:
                        raise failure
                    finally:
                        del failure
        finally:
            self._note_tokens(answer.usage, answer.outputs)
        if not answer.whole:
            raise Disconnected("The worker's stream ended before its answer was complete.")
        if answer.done and keep_alive:
            with contextlib.suppress(WorkerFault, TimeoutError):
                async with asyncio.timeout(LINGER):
                    await reply.read()
        return answer.closing()

    def _finish_at_limit(self, answer: Answer, tokens: int) -> bytes:
        events = answer.finish_at_limit(tokens) + answer.closing()
        self._job.record.output_tokens = tokens
        return events

    def _estimate_output(self, body: bytes) -> int:
        request = self._job.request
        if not request.endpoint.limit_fields:
            return 0
        estimate, limit = len(body) // BYTES_PER_TOKEN, request.output_limit
        return min(estimate, limit * request.choices) if limit else estimate

    def _note_tokens(self, usage: Usage | None, estimated_output: int) -> None:
        record = self._job.record
        record.usage_reported = usage is not None
        record.input_tokens, record.output_tokens = usage or (
            self._job.request.prompt.tokens,
            estimated_output,
        )
