"""Passes one worker's reply on. Its status and type are checked before anything is parsed."""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic

from app.errors import (
    Disconnected,
    GatewayError,
    MalformedReply,
    ResponseNotFound,
    WorkerFault,
)
from app.protocol.answer import Answer
from app.protocol.prompt import BYTES_PER_TOKEN
from app.protocol.replies import MAX_REPLY_BYTES, ErrorInReply, Garbled, Usage, read_unary
from app.protocol.sse import Framer
from app.router.custody import Holding
from app.router.job import Job, Outlet
from app.upstream.failures import classify, excerpt
from app.upstream.link import Link
from app.upstream.pool import Tap
from app.upstream.reply import Reply

LINGER = 0.05  # For the end of the HTTP body after the last event, which lets the connection be kept.
MAX_ERROR_BYTES = 2**20

_EVENT_STREAM = b"text/event-stream"


class Relay:
    __slots__ = ("_job", "_link", "_on_first_output", "flowing", "heard")

    def __init__(self, job: Job, link: Link, began: float, on_first_output: Callable[[], None]) -> None:
        self.heard = began  # When the worker's silence began.
        self.flowing = False  # This worker has produced output.
        self._job = job
        self._link = link
        self._on_first_output = on_first_output

    async def take(self, reply: Reply, sent: bytes, keep_alive: bool) -> bytes:
        """Returns what is left to send: the whole body of a unary reply, the closing events of a stream."""
        job, link, answer = self._job, self._link, self._job.answer
        chunks: list[bytes] = []
        try:
            if not 200 <= reply.status < 300:
                raise await self._failure(reply, sent)
            if reply.content_type == _EVENT_STREAM:
                if answer is None:
                    raise Garbled(
                        "The worker answered with a stream that nobody asked for.", await reply.read()
                    )
                return await self._stream(reply, answer, keep_alive)
            await reply.read_into(chunks, MAX_REPLY_BYTES)
            body = b"".join(chunks)
            usage, response_id = read_unary(job.request.endpoint, body)
            if answer is not None:  # An SDK would read it as a stream of no events, and raise nothing.
                raise MalformedReply("The worker did not stream its answer.")
            self._note_tokens(usage, 0 if usage else self._estimate_output(body))
            self._note_stored(response_id)
            return body
        except ErrorInReply as found:
            raise classify(link, None, found.body, sent, mid_answer=self.flowing) from None
        except Garbled as found:
            raise MalformedReply(found.problem, detail=self._excerpt(found.body, sent)) from None
        except (Disconnected, MalformedReply) as fault:
            if chunks:
                fault.detail = f"{fault.detail}; body: {self._excerpt(chunks[0], sent)}".removeprefix("; ")
            raise

    def _excerpt(self, body: bytes, sent: bytes) -> str:
        """A stored response may quote an earlier prompt, which is not here to be masked."""
        return "(withheld)" if self._job.reference else excerpt(self._link, body, sent)

    async def _failure(self, reply: Reply, sent: bytes) -> GatewayError:
        chunks: list[bytes] = []
        with contextlib.suppress(WorkerFault, TimeoutError):  # The status alone says enough.
            async with asyncio.timeout(self._link.settings.connect_timeout):
                await reply.read_into(chunks, MAX_ERROR_BYTES)
        body, reference = b"".join(chunks), self._job.reference
        if reply.status == 404 and reference and reference.encode(errors="replace") in body:
            return ResponseNotFound("The worker no longer holds this response.")
        return classify(self._link, reply.status, body, sent)

    async def _stream(self, reply: Reply, answer: Answer, keep_alive: bool) -> bytes:
        framer, carried = Framer(), answer.outputs
        if outlet := self._job.client.connection:
            reply.attach(self._tap(outlet, framer, answer))
        try:
            while not answer.done and await self._pass_events(await reply.read(), framer, answer, carried):
                pass
        finally:
            self._note_tokens(answer.usage, answer.outputs)
        if not answer.whole:
            raise Disconnected("The worker's stream ended before its answer was complete.")
        if answer.done and keep_alive:
            with contextlib.suppress(WorkerFault, TimeoutError):
                async with asyncio.timeout(LINGER):
                    await reply.read()
        return answer.closing()

    def _tap(self, outlet: Outlet, framer: Framer, answer: Answer) -> Tap:
        """Takes an ordinary token from one socket to the other without waking this task."""
        record = self._job.record

        def pass_token(chunk: bytes) -> bool:
            data = framer.lone_event(chunk)
            if data is None or not (self.flowing and outlet.writable and answer.accept_token(data)):
                return False
            record.last_output = self.heard = monotonic()
            record.output_tokens = answer.outputs
            record.response_bytes += len(chunk)
            outlet.write_chunk(chunk)
            return True

        return pass_token

    async def _pass_events(self, chunk: bytes, framer: Framer, answer: Answer, carried: int) -> bool:
        """False at the body's end. A frame of its own, so that a waiting stream holds no old bytes."""
        client, out = self._job.client, b""
        try:
            for name, data in framer.feed(chunk):
                out += answer.accept(name, data)
                if answer.done:
                    break
        finally:  # Events that came before a failure are in the transcript, so they must be sent.
            if out:
                if not self.flowing and answer.outputs > carried:
                    self._first_output(answer)
                await client.send_events(out)
                client.satisfied = answer.whole
                if self.flowing:
                    self._job.record.last_output = self.heard = monotonic()
                    self._note_tokens(None, answer.outputs)
        return bool(chunk)

    def _first_output(self, answer: Answer) -> None:
        record = self._job.record
        self.flowing = True
        record.first_output = record.first_output or monotonic()
        self._note_stored(answer.response_id)
        self._on_first_output()

    def _note_stored(self, response_id: str | None) -> None:
        job = self._job
        if job.custody and response_id:
            holding = Holding(job.demand.tenant.identity, job.pool.model, self._link.worker.config.url)
            job.custody.remember(response_id, holding)

    def _estimate_output(self, body: bytes) -> int:
        request = self._job.request
        if not request.endpoint.limit_fields:
            return 0
        estimate, limit = len(body) // BYTES_PER_TOKEN, request.output_limit
        return min(estimate, limit * request.choices) if limit else estimate

    def _note_tokens(self, usage: Usage | None, estimated_output: int) -> None:
        record, request = self._job.record, self._job.request
        if request.endpoint.uses_tokens:
            record.usage_reported = usage is not None
            record.input_tokens, record.output_tokens = usage or (request.prompt.tokens, estimated_output)
