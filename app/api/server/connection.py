"""A client's connection: uvicorn's, with the fast paths that ASGI lacks, an idle limit and a staged close.

`tidegate serve` installs it. Without the fast paths requests behave the same, and cost more: a task
watches for the disconnect, each token wakes the request's own task, and a reply takes two writes.
"""

import asyncio
from collections.abc import Callable

from starlette.types import Receive, Scope, Send
from uvicorn._types import ASGI3Application
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from app.api.server.closing import StagedClose
from app.upstream.connection import Headers

_KEY = "tidegate.connection"


class ClientConnection(HttpToolsProtocol):
    on_lost: Callable[[], None] | None = None
    _running: RequestResponseCycle | None = None  # `cycle` is the newest, which may be waiting its turn.

    def watch(self, on_lost: Callable[[], None]) -> None:
        self.on_lost = on_lost
        self.flow.resume_reading()  # A large body pauses it, and then a disconnect would go unseen.

    @property
    def writable(self) -> bool:
        return not self.flow.write_paused and not self.transport.is_closing()

    def write_chunk(self, data: bytes) -> None:
        """More of a stream that has begun, which uvicorn always frames in chunks. Only while `writable`."""
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))

    def write_response(self, send: Send, status: int, headers: Headers, body: bytes) -> bool:
        """A whole response in one write, unless it is a special case. The headers are not checked."""
        cycle = self._running
        if cycle is None or send != cycle.send:  # A middleware, such as CORS, has to see it.
            return False
        if cycle.more_body or not (cycle.keep_alive and self.writable):
            return False
        fields = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
        self.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], fields, body))
        cycle.response_started = cycle.response_complete = True
        self.on_response_complete()
        return True

    # Called by uvicorn and the event loop.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.app_state = {**self.app_state, _KEY: self}  # Each request's scope gets a copy.
        super().connection_made(transport)
        self._staged = StagedClose(transport, self._refused_early)
        self._idle_since = self.loop.time()
        self._idle_check = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle_check.cancel()
        self.pipeline.clear()
        running, self._running = self._running, None
        if running is not None:
            running.transport = self.transport  # The stand-in would keep us alive in a cycle.
            if not running.response_complete:
                running.disconnected = True
                running.message_event.set()
        del self.app_state[_KEY], self._staged
        for scope in (self.scope, self.cycle and self.cycle.scope):  # They would keep us alive in a cycle.
            if scope:
                scope["state"].pop(_KEY, None)
        if self.on_lost is not None:
            self.on_lost()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._running = cycle
        cycle.transport = self._staged  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        if self.pipeline:
            super().on_response_complete()
        elif self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()

    def _refused_early(self) -> bool:
        return self._running is not None and self._running.response_complete and self._running.more_body

    def _close_if_idle(self) -> None:
        """uvicorn's own timer is set anew for each request, and any stray byte turns it off."""
        left: float = self.timeout_keep_alive
        if self._running is None or self._running.response_complete:
            left -= self.loop.time() - self._idle_since
        if left > 0:
            self._idle_check = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()


def connection_of(scope: Scope) -> ClientConnection | None:
    connection: ClientConnection | None = scope["state"].get(_KEY) if "state" in scope else None
    return connection


def hang_up(receive: Receive) -> None:
    """ASGI has no way to drop a connection, and uvicorn would wait for ever to flush an unread one."""
    cycle = getattr(receive, "__self__", None)  # So it also works under plain `uvicorn app.main:app`.
    if transport := getattr(cycle, "transport", None):
        transport.abort()
