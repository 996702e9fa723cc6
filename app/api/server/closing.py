"""Closing a client's connection in stages, as RFC 9112, section 9.6 advises.

A refusal can be sent while the request's body is still arriving. Closing the socket then resets the
connection, which can destroy the reply: nginx answers 502 instead, and counts the gateway as failed.
"""

import asyncio
from collections.abc import Callable


class StagedClose:
    """Stands in for the transport where uvicorn writes a response."""

    __slots__ = ("_refused_early", "_transport", "abort", "is_closing", "write")

    def __init__(self, transport: asyncio.Transport, refused_early: Callable[[], bool]) -> None:
        self._transport = transport
        self._refused_early = refused_early
        self.abort, self.is_closing, self.write = transport.abort, transport.is_closing, transport.write

    def close(self) -> None:
        """With an upload under way, only our side ends. The client or the idle limit ends the other."""
        transport = self._transport
        if transport.is_closing() or not self._refused_early():
            transport.close()
            return
        transport.set_protocol(_Discard(transport.get_protocol()))
        try:
            transport.write_eof()
        except OSError:  # The client has reset the connection itself.
            transport.close()


class _Discard(asyncio.Protocol):
    """Drops what still arrives, so that no further request begins."""

    def __init__(self, owner: asyncio.BaseProtocol) -> None:
        self._owner = owner

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.connection_lost(exc)
