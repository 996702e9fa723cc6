"""One probe of a worker: its engine, its health, its models, and how full it says it is."""

import asyncio
import contextlib
import math
import re
from typing import Any

from app.errors import Disconnected, MalformedReply, WorkerFault
from app.protocol.fastjson import loads_or_none
from app.upstream.client import WorkerClient
from app.workers.dialects import DIALECTS, GENERIC, Dialect
from app.workers.worker import EngineInfo

PROBE_TIMEOUT = 5.0


class ProbeFailed(Exception):
    """The worker answered, and the answer was not good."""


async def probe(client: WorkerClient, last: EngineInfo | None) -> EngineInfo:
    """Raises ProbeFailed, WorkerFault or TimeoutError. What `last` learnt is not asked again."""
    config = client.worker.config
    async with asyncio.timeout(PROBE_TIMEOUT):
        cards = await _cards(client, "/v1/models", "data", required=not config.models)
        owner = str(cards[0].get("owned_by")) if cards else None
        models = config.models or _names(cards, "id")
        if last and (last.owner, last.models) == (owner, models):
            dialect, slots = last.dialect, last.slots
        else:
            dialect = DIALECTS[config.engine] if config.engine else await _recognise(client, owner)
            slots = None
        if dialect.slots_source:  # Asked every time: a quick restart may have changed nothing else.
            path, name = dialect.slots_source
            reported = _member(*await client.probe(path), name)
            slots = reported if isinstance(reported, int) and reported > 0 else slots
        loaded = None
        if dialect.loaded_path:
            cards = await _cards(client, dialect.loaded_path, "models", required=False)
            loaded = frozenset(_names(cards, "name"))
    async with asyncio.timeout(dialect.health_timeout):
        status, _ = await client.probe(dialect.health_path)
    if not 200 <= status < 300 and not (dialect is GENERIC and status in (404, 405)):
        raise _bad_status(dialect.health_path, status)
    return EngineInfo(dialect, owner, models, slots, loaded)


async def engine_load(client: WorkerClient) -> tuple[float, float]:
    """The share of its KV cache in use and the length of its own queue, or zeros if it does not say."""
    dialect = client.worker.engine.dialect
    if dialect.queue_metric:
        with contextlib.suppress(WorkerFault, TimeoutError):
            async with asyncio.timeout(PROBE_TIMEOUT):
                status, text = await client.probe("/metrics")
            if status == 200:
                return max(_gauge(text, kv) for kv in dialect.kv_metrics), _gauge(text, dialect.queue_metric)
    return 0, 0


def _gauge(text: bytes, name: str) -> float:
    """The largest of its series: SGLang repeats one figure for each rank, so a sum would count it twice."""
    pattern = rb"\n%b(?:\{[^\n]*\})?[ \t]+([0-9.]+(?:[eE][-+]?[0-9]+)?)" % re.escape(name.encode())
    try:
        return max(filter(math.isfinite, map(float, re.findall(pattern, b"\n" + text))), default=0.0)
    except ValueError:
        return 0.0


async def _recognise(client: WorkerClient, owner: str | None) -> Dialect:
    for dialect in DIALECTS.values():
        if owner and dialect.owner == owner:
            return dialect
    for dialect in DIALECTS.values():
        if dialect.signature and await _has_signature(client, dialect, *dialect.signature):
            return dialect
    return GENERIC


async def _has_signature(client: WorkerClient, dialect: Dialect, path: str, name: str) -> bool:
    """An engine in trouble must not pass for a generic one, which has more slots and a laxer probe."""
    try:
        status, body = await client.probe(path)
    except (Disconnected, MalformedReply):  # Some servers treat any unknown route so, or with a 500.
        if dialect is client.worker.engine.dialect:
            raise
        return False
    if status == 429 or status >= (500 if dialect is client.worker.engine.dialect else 502):
        raise ProbeFailed(f"GET {path} answered {status}; if it always does, set the worker's `engine`")
    return _member(status, body, name) is not None


def _member(status: int, body: bytes, name: str) -> Any:
    value = loads_or_none(body)
    return value.get(name) if status == 200 and isinstance(value, dict) else None


async def _cards(client: WorkerClient, path: str, member: str, *, required: bool) -> list[dict[str, Any]]:
    status, body = await client.probe(path)
    listing = loads_or_none(body)
    if status == 200 and isinstance(listing, dict) and member in listing:
        cards = listing[member]
        return [card for card in cards if isinstance(card, dict)] if isinstance(cards, list) else []
    if status in (401, 403) or status >= 502 or (required and status != 200):
        raise _bad_status(path, status)
    if required:
        raise ProbeFailed(f"GET {path} did not return a model list; is this the URL of an inference server?")
    return []


def _names(cards: list[dict[str, Any]], member: str) -> tuple[str, ...]:
    names = [name for card in cards if isinstance(name := card.get(member), str) and name]
    return tuple(dict.fromkeys(name.encode(errors="replace").decode() for name in names))


def _bad_status(path: str, status: int) -> ProbeFailed:
    suspect = {401: "key", 403: "key", 404: "URL"}.get(status)
    hint = f"; check the worker's {suspect}" if suspect else ""
    return ProbeFailed(f"GET {path} answered {status}{hint}")
