"""A client's connection, with two short cuts that ASGI lacks.

`tidegate serve` installs it. Under any other server requests behave the same, and cost a little more:
a task watches for the disconnect, and each token wakes the request's own task.
"""

import asyncio
from collections.abc import Callable

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_KEY = "tidegate.connection"


class ClientConnection(HttpToolsProtocol):
    on_lost: Callable[[], None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.app_state = {**self.app_state, _KEY: self}  # Each request's scope gets a copy.
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        del self.app_state[_KEY]
        for scope in (self.scope, self.cycle and self.cycle.scope):  # They would keep us alive in a cycle.
            if scope:
                scope["state"].pop(_KEY, None)
        if self.on_lost is not None:
            self.on_lost()

    def watch(self, on_lost: Callable[[], None]) -> None:
        self.on_lost = on_lost
        self.flow.resume_reading()  # A large body pauses it, and then a disconnect would go unseen.

    @property
    def writable(self) -> bool:
        return not self.flow.write_paused and not self.transport.is_closing()

    def write_chunk(self, data: bytes) -> None:
        """More of a streamed response that has begun. Only while `writable`."""
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))


def connection_of(scope: Scope) -> ClientConnection | None:
    connection: ClientConnection | None = scope["state"].get(_KEY) if "state" in scope else None
    return connection
