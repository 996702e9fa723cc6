"""Finds out which workers can continue an answer. Some say 200 and silently start over.

A worker writes a few tokens at temperature 0. It is then given the first part of its own text, cut at
different places, and has to write what followed at two of three. This needs no knowledge of the model.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from app.errors import EndpointNotSupported, RefusedByWorker, WorkerFault
from app.protocol import fastjson
from app.protocol.chunk_codec import ChunkCodec
from app.protocol.codec import Remainder
from app.protocol.endpoints import CHAT, COMPLETIONS, Endpoint
from app.protocol.prefill import Prefill
from app.protocol.replies import ErrorInReply, Garbled
from app.protocol.request import Request
from app.protocol.transcript import Transcript
from app.upstream.client import WorkerClient
from app.upstream.failures import MAX_ERROR_BYTES, classify

SAMPLE_TOKENS = 16
FOLLOW_TOKENS = 4
TIMEOUT = 30.0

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


class ProbeInconclusive(Exception):
    """The worker failed for a reason that may pass."""


WorkerAccess = Callable[[], AbstractAsyncContextManager[WorkerClient]]  # Entered for each request of a probe.


async def can_continue(access: WorkerAccess, model: str, endpoint: Endpoint) -> bool:
    """Raises ProbeInconclusive, GatewayError or TimeoutError if it cannot tell."""
    for question in _QUESTIONS[endpoint]:
        fields = {"model": model, **question, "temperature": 0, "seed": 0, "stream": True}
        verdict = await _trial(access, endpoint, fields | {"max_tokens": SAMPLE_TOKENS})
        if verdict is not None:
            return verdict
    return False


async def _trial(access: WorkerAccess, endpoint: Endpoint, fields: dict[str, Any]) -> bool | None:
    """None if the worker neither continued, nor refused, nor plainly started over."""
    for extra in ({}, _NO_THINKING, _NO_THINKING | _NO_REASONING):
        request = Request(endpoint, fastjson.dumps(fields | extra))
        sample = await _generate(access, request, None)
        if sample is None or sample.obstacle != "reasoning":
            break
    if sample is None or sample.obstacle:
        return False
    text, prefill = sample.text, Prefill(request, prefills=False)
    results: list[bool] = []
    for cut in cut_points(text):
        body = prefill.body(text[:cut], SAMPLE_TOKENS - FOLLOW_TOKENS, {})
        follow = await _generate(access, request, Remainder(body, 0))
        if follow is None or alike(follow.text, text):
            return False
        # An engine that trims the start of its reply would run two of the client's words together.
        spaced_alike = follow.text[:1].isspace() == text[cut].isspace()
        results.append(spaced_alike and alike(follow.text, text[cut:]))
        if results.count(results[-1]) == 2:
            return results[-1] or None
    return None


async def _generate(access: WorkerAccess, request: Request, rest: Remainder | None) -> Transcript | None:
    """None if the worker refuses. It is streamed, as a real continuation would be."""
    codec = ChunkCodec(request, request.model or "", Transcript(None))
    sent, headers = codec.prepare(rest), [(b"x-request-id", b"tidegate-continuation-probe")]
    async with access() as client, asyncio.timeout(TIMEOUT):
        with await client.send(sent, headers, keep_alive=False) as reply:
            if reply.status != 200:
                error = classify(client, reply.status, await reply.read_into([], MAX_ERROR_BYTES), sent.body)
                if isinstance(error, RefusedByWorker | EndpointNotSupported):
                    return None
                raise ProbeInconclusive
            codec.start(reply.content_type)
            with suppress(ErrorInReply, Garbled, WorkerFault):
                while not codec.done and (chunk := await reply.read()):
                    list(codec.feed(chunk))
                if codec.complete or not codec.streaming:
                    return codec.transcript
    raise ProbeInconclusive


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
