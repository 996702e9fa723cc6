"""One connection made by httpx's stock transport, which can go through an outbound proxy."""

import asyncio
import contextlib
import ssl
import urllib.request
from collections.abc import AsyncIterator
from typing import Any

import httpx

from app.upstream.messages import Headers
from app.upstream.pool import Tap

_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=None)


def proxy_for(url: httpx.URL) -> str | None:
    """From HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class StockConnection:
    def __init__(
        self, tls: ssl.SSLContext, connect_timeout: float, proxy: str | None, closing: set[asyncio.Task[None]]
    ) -> None:
        self.answered = False
        self.tap: Tap | None = None
        self.reusable = False
        self._transport = httpx.AsyncHTTPTransport(verify=tls, limits=_ONE_CONNECTION, proxy=proxy)
        self._timeouts = {"connect": connect_timeout}
        self._closing = closing
        self._closed = False
        self._stream: httpx.AsyncByteStream | None = None
        self._chunks: AsyncIterator[bytes] | None = None
        self._socket: Any = None

    async def exchange(self, request: httpx.Request) -> tuple[int, Headers]:
        self.answered = self.reusable = False
        request.extensions = {**request.extensions, "timeout": self._timeouts, "trace": self._trace}
        try:
            response = await self._transport.handle_async_request(request)
        except ssl.SSLError as error:  # httpx lets these through untranslated.
            raise httpx.ReadError(str(error)) from error
        except httpx.RemoteProtocolError as error:
            told = _told_apart(error)
            self.answered = isinstance(told, httpx.RemoteProtocolError)
            raise told from error
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.answered = True
        self._stream, self._chunks = response.stream, aiter(response.stream)
        return response.status_code, response.headers.raw

    def body(self) -> "StockConnection":
        return self

    def __aiter__(self) -> "StockConnection":
        return self

    async def __anext__(self) -> bytes:
        assert self._stream is not None
        assert self._chunks is not None
        try:
            return await anext(self._chunks)
        except StopAsyncIteration:
            await self._stream.aclose()
            self.reusable = True
            raise
        except ssl.SSLError as error:
            raise httpx.ReadError(str(error)) from error
        except httpx.RemoteProtocolError as error:
            raise _told_apart(error) from error

    def close(self) -> None:
        self.reusable = False
        if not self._closed:
            self._closed = True
            task = asyncio.create_task(self._aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _trace(self, event: str, facts: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            self._socket = facts["return_value"]

    async def _aclose(self) -> None:
        await self._transport.aclose()
        if self._socket is not None:  # httpcore forgets one that is cancelled during its TLS handshake.
            with contextlib.suppress(Exception):
                await self._socket.aclose()
        if self._chunks is not None:  # Unwinds httpx's nested generators now, not at some collection.
            with contextlib.suppress(Exception):
                async for _ in self._chunks:
                    pass


def _told_apart(error: httpx.RemoteProtocolError) -> httpx.TransportError:
    """httpx has one type for a cut connection and for a reply that is not HTTP, which it quotes."""
    problem = str(error).partition(": ")[0]
    if "closed" in problem or "disconnected" in problem:
        return httpx.ReadError(problem)
    return httpx.RemoteProtocolError(f"invalid HTTP: {problem}")
