"""Runs a job and sends its answer, or the fault that takes its place."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.json import encode

from app.simulator.engine import Engine, Job
from app.simulator.exchange import EVENTS, JSON, Exchange, RequestError
from app.simulator.faults import Fault, FaultKind
from app.simulator.replies import DONE, Reply, event

_BAD_GATEWAY = b"<html><head><title>502 Bad Gateway</title></head><body>Simulated fault</body></html>\n"
_GARBAGE = b'{"simulated fault\xff\x00 <<<'
# A reset makes many clients drop what they have not yet read, so they get a moment to read it.
_RESET_DELAY = 0.05
_FAILED = "Simulated fault: the engine failed."
_BUSY = "Simulated fault: the request queue is full."


class Delivery:
    def __init__(self, exchange: Exchange, engine: Engine, job: Job, fault: Fault | None) -> None:
        self._exchange = exchange
        self._engine = engine
        self._job = job
        self._fault = fault.kind if fault else None
        if fault:
            job.steps = min(job.steps, fault.after_tokens)
            job.hangs = True

    async def whole(self, body: Callable[[str | None], Any]) -> None:
        """Send one JSON reply. `body` makes it, given a finish reason to use instead of the real one."""
        exchange = self._exchange
        if await self._refuse() or not await self._generate(None):
            return
        match self._fault:
            case None:
                await exchange.json(body(None))
            case FaultKind.ABORT:
                await exchange.json(body("abort"))
            case FaultKind.END:
                data = encode(body(None))
                await exchange.respond(200, JSON, data[: len(data) // 2])
            case FaultKind.GARBAGE:
                await exchange.respond(200, JSON, _GARBAGE)
            case FaultKind.ERROR_EVENT:
                raise RequestError(_FAILED, 500)

    async def stream(self, reply: Reply) -> None:
        if await self._refuse():
            return
        await self._exchange.start(200, EVENTS)
        if not await self._generate(reply):
            return
        match self._fault:
            case None:
                ending = reply.ending()
            case FaultKind.ABORT:
                ending = reply.ending("abort")
            case FaultKind.GARBAGE:
                ending = b"data: %b\n\n" % _GARBAGE
            case FaultKind.ERROR_EVENT:
                ending = event(RequestError(_FAILED, 500).body) + DONE
            case _:
                ending = b""
        await self._exchange.write(ending, last=True)

    async def _refuse(self) -> bool:
        """Play a fault that comes before any work."""
        match self._fault:
            case FaultKind.ERROR:
                raise RequestError(_FAILED, 500)
            case FaultKind.BUSY:
                raise RequestError(_BUSY, 503)
            case FaultKind.HTML:
                await self._exchange.respond(502, b"text/html", _BAD_GATEWAY)
            case FaultKind.BUSY_200 if self._job.streamed:
                await self._exchange.respond(200, EVENTS, event(RequestError(_BUSY, 503).body) + DONE)
            case FaultKind.BUSY_200:
                await self._exchange.json(RequestError(_BUSY, 503).body)
            case _:
                return False
        return True

    async def _generate(self, reply: Reply | None) -> bool:
        """Run the job, streaming its tokens if there is a `reply`. False if the connection is gone."""
        job, sent = self._job, 0
        closed = asyncio.create_task(self._exchange.closed())
        closed.add_done_callback(lambda _: job.progress.set())
        try:
            with self._engine.run(job):
                while not job.done or (reply and sent < job.generated):
                    await job.progress.wait()
                    job.progress.clear()
                    if closed.done():
                        return False
                    if reply:
                        start, sent = sent, job.generated
                        await self._exchange.write(reply.tokens(start, sent))
                if self._fault == FaultKind.RESET:
                    await asyncio.wait([closed], timeout=_RESET_DELAY if sent else 0)
                    self._exchange.reset()
                if self._fault in (FaultKind.RESET, FaultKind.STALL):
                    await closed
                return not closed.done()
        finally:
            closed.cancel()
