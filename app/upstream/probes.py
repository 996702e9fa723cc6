"""One look at a worker: which engine it is, whether it is well, what it serves and how full it says it is."""

import asyncio
import math
import re
from dataclasses import dataclass
from typing import Any

from app.errors import Disconnected, MalformedReply, WorkerFault
from app.upstream.link import Link, json_or_none
from app.workers.dialects import DIALECTS, GENERIC, Dialect

PROBE_TIMEOUT = 5.0


class Unwell(Exception):
    """The worker answered, and the answer was not good."""


@dataclass(frozen=True, slots=True)
class Sighting:
    dialect: Dialect
    owner: str | None
    models: tuple[str, ...]
    slots: int | None
    loaded: frozenset[str] | None


async def look(link: Link, last: Sighting | None) -> Sighting:
    """Raises Unwell, WorkerFault or TimeoutError. What `last` learnt is not asked again."""
    config = link.worker.config
    async with asyncio.timeout(PROBE_TIMEOUT):
        cards = await _cards(link, "/v1/models", "data", required=not config.models)
        owner = str(cards[0].get("owned_by")) if cards else None
        models = config.models or _names(cards, "id")
        if last and (last.owner, last.models) == (owner, models):
            dialect, slots = last.dialect, last.slots
        else:
            dialect, slots = DIALECTS[config.engine] if config.engine else await _recognise(link, owner), None
        if dialect.slots_source:  # Asked every time: a quick restart may have changed nothing else.
            path, name = dialect.slots_source
            reported = _member(*await link.probe(path), name)
            slots = reported if isinstance(reported, int) and reported > 0 else slots
        loaded = None
        if dialect.loaded_path:
            loaded = frozenset(
                _names(await _cards(link, dialect.loaded_path, "models", required=False), "name")
            )
    async with asyncio.timeout(dialect.health_timeout):
        status, _ = await link.probe(dialect.health_path)
    if not 200 <= status < 300 and not (dialect is GENERIC and status in (404, 405)):
        raise _unwell(dialect.health_path, status)
    return Sighting(dialect, owner, models, slots, loaded)


async def engine_load(link: Link) -> tuple[float, float] | None:
    """The share of its KV cache in use and the length of its own queue, if it publishes them."""
    dialect = link.worker.dialect
    if not dialect.queue_metric:
        return None
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            status, text = await link.probe("/metrics")
    except (WorkerFault, TimeoutError):
        return None
    if status != 200:
        return None
    return max(_gauge(text, name) for name in dialect.kv_metrics), _gauge(text, dialect.queue_metric)


def _gauge(text: bytes, name: str) -> float:
    """The largest of its series: SGLang repeats one figure for each rank, so a sum would count it twice."""
    pattern = rb"\n%b(?:\{[^\n]*\})?[ \t]+([0-9.]+(?:[eE][-+]?[0-9]+)?)" % re.escape(name.encode())
    try:
        return max(filter(math.isfinite, map(float, re.findall(pattern, b"\n" + text))), default=0.0)
    except ValueError:
        return 0.0


async def _recognise(link: Link, owner: str | None) -> Dialect:
    for dialect in DIALECTS.values():
        if owner and dialect.owner == owner:
            return dialect
    for dialect in DIALECTS.values():
        if dialect.signature and await _bears(link, dialect, *dialect.signature):
            return dialect
    return GENERIC


async def _bears(link: Link, dialect: Dialect, path: str, name: str) -> bool:
    """An engine in trouble must not pass for a generic one, which has more slots and a laxer probe."""
    try:
        status, body = await link.probe(path)
    except (Disconnected, MalformedReply):  # Some servers treat any unknown route so, or with a 500.
        if dialect is link.worker.dialect:
            raise
        return False
    if status == 429 or status >= (500 if dialect is link.worker.dialect else 502):
        raise Unwell(f"GET {path} answered {status}; if it always does, set the worker's `engine`")
    return _member(status, body, name) is not None


def _member(status: int, body: bytes, name: str) -> Any:
    value = json_or_none(body)
    return value.get(name) if status == 200 and isinstance(value, dict) else None


async def _cards(link: Link, path: str, member: str, *, required: bool) -> list[dict[str, Any]]:
    status, body = await link.probe(path)
    listing = json_or_none(body)
    if status == 200 and isinstance(listing, dict) and member in listing:
        cards = listing[member]
        return [card for card in cards if isinstance(card, dict)] if isinstance(cards, list) else []
    if status in (401, 403) or status >= 502 or (required and status != 200):
        raise _unwell(path, status)
    if required:
        raise Unwell(f"GET {path} did not return a model list; is this the URL of an inference server?")
    return []


def _names(cards: list[dict[str, Any]], member: str) -> tuple[str, ...]:
    names = (card.get(member) for card in cards)
    return tuple(
        dict.fromkeys(n.encode(errors="replace").decode() for n in names if isinstance(n, str) and n)
    )


def _unwell(path: str, status: int) -> Unwell:
    hints = {
        401: "; check the worker's key",
        403: "; check the worker's key",
        404: "; check the worker's URL",
    }
    return Unwell(f"GET {path} answered {status}{hints.get(status, '')}")
