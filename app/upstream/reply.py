"""A worker's reply. httpx's exceptions become ours here, once, with their cause."""

import errno
import zlib
from collections.abc import AsyncIterator
from typing import Self

import httpx

from app.errors import (
    ConnectFailed,
    ConnectRefused,
    Disconnected,
    GatewayError,
    MalformedReply,
    ResourceExhausted,
)
from app.upstream.messages import raw_headers
from app.upstream.pool import Body, Tap

_INFLATE_STEP = 256 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_INFLATABLE = (b"gzip", b"x-gzip", b"deflate")
_COMPRESSED = (*_INFLATABLE, b"br", b"zstd", b"compress")


def translate(error: httpx.TransportError) -> GatewayError:
    detail = f"{type(error).__name__}: {error}"
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        numbers = _error_numbers(error)
        if numbers & {errno.EMFILE, errno.ENFILE}:
            return ResourceExhausted("The gateway has run out of open files.", detail=detail)
        refused = errno.ECONNREFUSED in numbers or f"[Errno {errno.ECONNREFUSED}]" in detail
        return (ConnectRefused if refused else ConnectFailed)(
            "The worker could not be reached.", detail=detail
        )
    if isinstance(error, httpx.ProtocolError):
        return MalformedReply("The worker's reply is not valid HTTP.", detail=detail)
    return Disconnected("The worker closed the connection before its answer was complete.", detail=detail)


def _error_numbers(error: BaseException | None) -> set[int | None]:
    if error is None:
        return set()
    if isinstance(error, BaseExceptionGroup):
        return set().union(*map(_error_numbers, error.exceptions))
    return {getattr(error, "errno", None)} | _error_numbers(error.__cause__ or error.__context__)


class Reply:
    """Use it in `async with`. Leaving never waits, so cancellation cannot leak the connection."""

    __slots__ = ("_chunks", "_stream", "content_type", "status")

    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.content_type = b""
        self._stream = response.stream
        self._chunks = aiter(response.stream)
        for name, value in raw_headers(response):
            name = name.lower()
            if name == b"content-type":
                self.content_type = value.partition(b";")[0].strip().lower()
            elif name == b"content-encoding" and (encoding := value.strip().lower()) in _COMPRESSED:
                self._chunks = _Inflated(self._chunks, encoding)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()

    def attach(self, tap: Tap) -> None:
        if isinstance(self._stream, Body) and not isinstance(self._chunks, _Inflated):
            self._stream.attach(tap)

    async def read(self) -> bytes:
        """The next bytes of the body, and none at its end."""
        try:
            while not (chunk := await anext(self._chunks)):
                pass
            return chunk
        except StopAsyncIteration:
            return b""
        except httpx.TransportError as error:
            raise translate(error) from error

    async def read_into(self, chunks: list[bytes], limit: int) -> None:
        """The whole body. After a failure, `chunks` has what did arrive."""
        size = 0
        while chunk := await self.read():
            chunks.append(chunk)
            size += len(chunk)
            if size > limit:
                raise MalformedReply(f"The worker's reply is larger than {limit} bytes.")


class _Inflated:
    """A body that was compressed though nobody asked, in steps of bounded size."""

    def __init__(self, chunks: AsyncIterator[bytes], encoding: bytes) -> None:
        self._chunks = chunks
        self._encoding = encoding
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self._encoding not in _INFLATABLE:
            name = self._encoding.decode()
            raise MalformedReply(f"The worker's reply has the encoding `{name}`, which was not asked for.")
        pending = self._inflater.unconsumed_tail
        if self._inflater.eof:  # Some servers begin a new gzip member at each flush.
            pending = self._inflater.unused_data
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            inflated = self._inflater.decompress(pending, _INFLATE_STEP)
            if inflated or self._inflater.eof:
                return inflated
            return self._inflater.decompress(await anext(self._chunks), _INFLATE_STEP)
        except zlib.error as error:
            raise MalformedReply("The worker's compressed reply is corrupt.", detail=str(error)) from error
