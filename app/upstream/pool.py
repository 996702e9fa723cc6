"""The connections to one worker, as an httpx transport.

httpx's own pool rescans every connection on each request and loses one on cancellation. Here every
operation is constant time, and a connection is always exactly one of active, idle or closed. There is
no limit on how many: admission has decided that already.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Protocol

import httpx

from app.runtime.clock import Clock
from app.upstream.messages import Headers, Incoming

IDLE_EXPIRY = 4.0  # vLLM, SGLang and llama.cpp close after 5 s.
STALE_WINDOW = 2.0  # A kept connection that was already closing fails within a round trip.

Tap = Callable[[bytes], bool]
"""Is offered bytes as they arrive, while the reader waits. Those that it takes, the reader never sees."""


class Connection(Protocol):
    answered: bool  # The current request has had some reply.
    tap: Tap | None  # A connection may ignore it.

    @property
    def reusable(self) -> bool:
        """The last reply was read to its end, and the worker has not closed."""

    async def exchange(self, request: httpx.Request) -> tuple[int, Headers]: ...

    def body(self) -> AsyncIterator[bytes]: ...

    def close(self) -> None:
        """Never waits, so cancellation cannot interrupt it. Closing twice is harmless."""


class ConnectionPool(httpx.AsyncBaseTransport):
    def __init__(
        self, new_connection: Callable[[], Connection], max_idle: Callable[[], int], clock: Clock
    ) -> None:
        self.new_connection = new_connection
        self.active: set[Connection] = set()
        self._max_idle = max_idle
        self._clock = clock
        self._idle: deque[tuple[Connection, float]] = deque()  # With their expiry, oldest first.
        self._reaper: asyncio.TimerHandle | None = None
        self._closed = False

    @property
    def idle(self) -> int:
        return sum(connection.reusable for connection, _ in self._idle)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        while self._idle:
            kept, _ = self._idle.pop()
            if not kept.reusable:
                kept.close()
                continue
            began = self._clock.now()
            try:
                response = await self._send(kept, request)
            except httpx.NetworkError:
                if kept.answered or self._clock.now() - began > STALE_WINDOW:
                    raise
            else:
                # Some proxies announce that they are closing an idle connection with a 408.
                if response.status_code != 408 or self._clock.now() - began > STALE_WINDOW:
                    return response
                self.release(kept, keep=False)
            break
        return await self._send(self.new_connection(), request)

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        """Active connections are closed as their requests end."""
        self._closed = True
        if self._reaper:
            self._reaper.cancel()
        while self._idle:
            self._idle.pop()[0].close()

    async def _send(self, connection: Connection, request: httpx.Request) -> httpx.Response:
        self.active.add(connection)
        try:
            status, headers = await connection.exchange(request)
        except BaseException:
            self.active.remove(connection)
            connection.close()
            raise
        keep = request.extensions.get("keep_alive", True)
        return Incoming(status, headers, Body(self, connection, keep))

    def release(self, connection: Connection, keep: bool) -> None:
        self.active.remove(connection)
        connection.tap = None
        if not keep or self._closed or not connection.reusable or len(self._idle) >= self._max_idle():
            connection.close()
            return
        self._idle.append((connection, self._clock.now() + IDLE_EXPIRY))
        if self._reaper is None:
            self._reap()

    def _reap(self) -> None:
        now = self._clock.now()
        while self._idle and self._idle[0][1] <= now + 0.05:
            self._idle.popleft()[0].close()
        self._reaper = None
        if self._idle:
            self._reaper = asyncio.get_running_loop().call_later(self._idle[0][1] - now, self._reap)


class Body(httpx.AsyncByteStream):
    def __init__(self, pool: ConnectionPool, connection: Connection, keep: bool) -> None:
        self._pool = pool
        self._connection: Connection | None = connection
        self._keep = keep

    def __aiter__(self) -> AsyncIterator[bytes]:
        if self._connection is None:
            raise httpx.StreamClosed
        return self._connection.body()

    def attach(self, tap: Tap) -> None:
        if self._connection is not None:
            self._connection.tap = tap

    async def aclose(self) -> None:
        """An unfinished reply is cut, never drained: closing is what stops the GPU."""
        connection, self._connection = self._connection, None
        if connection is not None:
            self._pool.release(connection, self._keep)
