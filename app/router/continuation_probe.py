"""Finds out which workers can continue an answer. Some say 200 and silently start over.

A worker writes a few tokens at temperature 0. It is then given the first part of its own text, cut at
different places, and has to write what followed at two of three. This needs no knowledge of the model.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from time import monotonic
from typing import Any

from app.admission.semaphore import Admission
from app.errors import EndpointNotSupported, GatewayError, RefusedByWorker, WorkerFault
from app.protocol import codec
from app.protocol.answer import Answer
from app.protocol.continuation import Continuation
from app.protocol.endpoints import CHAT, COMPLETIONS, Endpoint
from app.protocol.replies import ErrorInReply, Garbled
from app.protocol.request import Request
from app.protocol.sse import Framer
from app.upstream.failures import classify
from app.upstream.link import Link
from app.upstream.monitor import Monitor
from app.workers.fleet import Fleet, Pool
from app.workers.worker import Worker

SAMPLE_TOKENS = 16
FOLLOW_TOKENS = 4
ERROR_BYTES = 64 * 1024
TIMEOUT = 30.0
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 300.0

# The second question is for a model whose first answer is too short, or too unsteady, to tell by.
_QUESTIONS: dict[Endpoint, list[dict[str, Any]]] = {
    CHAT: [
        {"messages": [{"role": "user", "content": "Describe a lighthouse in one long sentence."}]},
        {"messages": [{"role": "user", "content": "Explain step by step how bread is baked."}]},
    ],
    COMPLETIONS: [
        {"prompt": "The old lighthouse keeper climbed the stairs and"},
        {"prompt": "To bake a loaf of bread, first"},
    ],
}
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
_NO_REASONING = {"reasoning_effort": "none"}

log = logging.getLogger("tidegate")


class Inconclusive(Exception):
    """The worker failed for a reason that may pass."""


_Turn = Callable[[], AbstractAsyncContextManager[Link]]  # Entered for each request of a probe.


class ContinuationProber:
    def __init__(self, fleet: Fleet, admission: Admission, monitor: Monitor) -> None:
        self._fleet = fleet
        self._admission = admission
        self._monitor = monitor
        self._tasks: dict[Worker, asyncio.Task[None]] = {}

    async def __aenter__(self) -> None:
        self._fleet.listeners.append(self._follow_fleet)
        self._follow_fleet()

    async def __aexit__(self, *_: object) -> None:
        self._fleet.listeners.remove(self._follow_fleet)
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _follow_fleet(self) -> None:
        for worker in self._fleet.workers.values():
            if worker not in self._tasks and self._open_questions(worker):
                self._tasks[worker] = asyncio.create_task(self._examine(worker))

    def _open_questions(self, worker: Worker) -> list[tuple[Pool, Endpoint]]:
        if not worker.serving or not self._fleet.settings.migration_limit:
            return []
        pools = [self._fleet.pools[model] for model in worker.models]
        return [
            (pool, endpoint)
            for pool in pools
            if len(pool.workers) > 1  # A lone worker has nobody's answers to continue.
            for endpoint in _QUESTIONS
            if self._fleet.continues(worker, pool.model, endpoint.name) is None
        ]

    async def _examine(self, worker: Worker) -> None:
        pause = FIRST_PAUSE
        try:
            while questions := self._open_questions(worker):
                for pool, endpoint in questions:
                    try:
                        verdict = await self._continues(worker, pool, endpoint)
                    except (Inconclusive, GatewayError, TimeoutError):
                        continue
                    worker.continues[pool.model, endpoint.name] = verdict
                    facts = {"worker": worker.name, "model": pool.model, "endpoint": endpoint.name}
                    log.info("continuation probed", extra=facts | {"continues": verdict})
                    self._fleet.refresh()
                until = monotonic() + pause
                while monotonic() < until and self._open_questions(worker):
                    await asyncio.sleep(FIRST_PAUSE / 4)
                pause = min(2 * pause, LONGEST_PAUSE)
        finally:
            del self._tasks[worker]

    async def _continues(self, worker: Worker, pool: Pool, endpoint: Endpoint) -> bool:
        @asynccontextmanager
        async def in_a_slot() -> AsyncIterator[Link]:
            with self._admission.claim_for_probe(pool, worker, LONGEST_PAUSE) as claim:
                await claim.granted()
                if not worker.has_loaded(pool.model):
                    raise Inconclusive
                yield self._monitor.links[worker]

        return await _verdict(in_a_slot, pool.model, endpoint)


async def can_continue(link: Link, model: str, endpoint: Endpoint) -> bool:
    """The probe, outside admission. Raises Inconclusive, GatewayError or TimeoutError if it cannot tell."""
    return await _verdict(lambda: nullcontext(link), model, endpoint)


async def _verdict(turn: _Turn, model: str, endpoint: Endpoint) -> bool:
    for question in _QUESTIONS[endpoint]:
        fields = {"model": model, **question, "temperature": 0, "seed": 0, "stream": True}
        verdict = await _trial(turn, endpoint, fields | {"max_tokens": SAMPLE_TOKENS})
        if verdict is not None:
            return verdict
    return False


async def _trial(turn: _Turn, endpoint: Endpoint, fields: dict[str, Any]) -> bool | None:
    """None if the worker neither continued, nor refused, nor plainly started over."""
    for extra in ({}, _NO_THINKING, _NO_THINKING | _NO_REASONING):
        request = Request(endpoint, codec.dumps(fields | extra))
        sample = await _generate(turn, request, request.body)
        if sample is None or sample.obstacle != "reasoning":
            break
    if sample is None or sample.obstacle:
        return False
    text, continuation = sample.text, Continuation(request, prefills=False)
    results: list[bool] = []
    for cut in cut_points(text):
        body = continuation.body(text[:cut], SAMPLE_TOKENS - FOLLOW_TOKENS, {})
        follow = await _generate(turn, request, body)
        if follow is None or alike(follow.text, text):
            return False
        # An engine that trims the start of its reply would run two of the client's words together.
        spaced_alike = follow.text[:1].isspace() == text[cut].isspace()
        results.append(spaced_alike and alike(follow.text, text[cut:]))
        if results.count(results[-1]) == 2:
            return results[-1] or None
    return None


async def _generate(turn: _Turn, request: Request, body: bytes) -> Answer | None:
    """None if the worker refuses. It is streamed, as a real continuation would be."""
    answer, framer = Answer(request, None), Framer()
    headers = [(b"x-request-id", b"tidegate-continuation-probe")]
    async with (
        turn() as link,
        asyncio.timeout(TIMEOUT),
        await link.post(request.endpoint.path, body, headers, keep_alive=False) as reply,
    ):
        if reply.status != 200:
            chunks: list[bytes] = []
            await reply.read_into(chunks, ERROR_BYTES)
            error = classify(link, reply.status, b"".join(chunks), body)
            if isinstance(error, RefusedByWorker | EndpointNotSupported):
                return None
            raise Inconclusive
        try:
            while not answer.done and (chunk := await reply.read()):
                for name, data in framer.feed(chunk):
                    answer.accept(name, data)
        except (ErrorInReply, Garbled, WorkerFault):
            raise Inconclusive from None
        if not answer.whole and reply.content_type == b"text/event-stream":
            raise Inconclusive
    return answer


def cut_points(text: str) -> list[int]:
    """Up to three word ends where what follows differs from the opening.

    They are far apart, so that one token which rounding could tip either way spoils only one of them.
    """
    ends = [match.end() for match in re.finditer(r"\S(?=\s+\S)", text)]
    if len(ends) < 3:  # A script without spaces.
        ends = list(range(2, len(text.rstrip()) - 2, 2))
    telling = [end for end in ends if not (text[end - 1].isspace() or alike(text[end:], text))]
    return sorted({telling[len(telling) * quarter // 4] for quarter in (1, 2, 3)}) if telling else []


def alike(written: str, expected: str) -> bool:
    """They agree for a couple of words. Further on, rounding alone can make two runs differ."""
    written, expected = " ".join(written.split()), " ".join(expected.split())
    length = min(len(written), len(expected), 8)
    return length >= 2 and written[:length] == expected[:length]
