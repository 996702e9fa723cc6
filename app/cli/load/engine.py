"""Sends a workload at a rate or at a concurrency. Every request that is begun yields exactly one record.

    async with Client(url, key) as client:
        records = await run(client, distinct(Shape("m")), rate=50, duration=10)

Runs share nothing, so several tenants are several clients under `asyncio.gather`.
"""

import asyncio
import contextlib
import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from time import monotonic

from app.cli.client.calls import Call, Client
from app.cli.client.record import Record

PAUSE_AFTER_FAILURE = 0.1
BURST = 100  # Overdue arrivals that go out in one pass of the event loop.
OVERRUN = 2.0  # A client that cannot keep up with its rate stops this long after its end.


async def run(
    client: Client,
    workload: Iterable[Call],
    *,
    rate: float | None = None,
    concurrency: int | None = None,
    duration: float | None = None,
    requests: int | None = None,
    seed: int = 0,
    back_off: bool = True,
    on_record: Callable[[Record], None] | None = None,
) -> list[Record]:
    """The records, in the order in which the requests were sent.

    `rate` is an open loop: Poisson arrivals from `seed`, whatever the server does. `concurrency` is a closed
    loop, whose callers wait after a failure, as long as the server asks, unless `back_off` is off.

    Sending stops after `duration` seconds, after `requests`, or with the workload. Requests under way then
    run to their end. If the run is cancelled they are cut, and `on_record` still gets each of them.
    """
    if (rate is None) == (concurrency is None):
        raise ValueError("give either a rate or a concurrency")
    if not 0 < (rate or concurrency or 0) < math.inf:
        raise ValueError("the rate or concurrency must be above 0")
    sender = _Sender(client, islice(workload, requests), duration, on_record)
    async with asyncio.TaskGroup() as tasks:
        if rate:
            await sender.open_loop(tasks, rate, random.Random(seed))
        for _ in range(concurrency or 0):
            tasks.create_task(sender.closed_loop(back_off, requests))
    return sender.records


class _Sender:
    def __init__(
        self,
        client: Client,
        calls: Iterator[Call],
        duration: float | None,
        on_record: Callable[[Record], None] | None,
    ) -> None:
        self.records: list[Record] = []
        self._client = client
        self._calls = calls
        self._on_record = on_record
        self._began = monotonic()
        self._deadline = math.inf if duration is None else self._began + duration
        self._exhausted = asyncio.Event()

    async def open_loop(self, tasks: asyncio.TaskGroup, rate: float, chance: random.Random) -> None:
        due = self._began  # Planned from the start, so that lateness never lowers the rate.
        for number in count(1):
            due += chance.expovariate(rate)
            if due >= self._deadline or monotonic() > self._deadline + OVERRUN:
                return
            if due > monotonic() or number % BURST == 0:
                await asyncio.sleep(max(0.0, due - monotonic()))
            if (call := next(self._calls, None)) is None:
                return
            tasks.create_task(self._send(call, due))

    async def closed_loop(self, back_off: bool, requests: int | None) -> None:
        while monotonic() < self._deadline and (call := next(self._calls, None)):
            record = await self._send(call, None)
            if back_off and not record.ok and len(self.records) != requests:
                pause = record.retry_after or PAUSE_AFTER_FAILURE
                if monotonic() + pause >= self._deadline:
                    return
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._exhausted.wait(), pause)
        self._exhausted.set()

    async def _send(self, call: Call, due: float | None) -> Record:
        now = monotonic()
        record = Record(now, lag=0.0 if due is None else max(0.0, now - due))
        self.records.append(record)
        try:
            return await self._client.send(call, record)
        finally:
            if self._on_record:
                self._on_record(record)
