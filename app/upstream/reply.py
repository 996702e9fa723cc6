"""A worker's reply. httpx's exceptions become ours here, once, with their cause."""

import errno
import zlib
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

_INFLATE_STEP = 256 * 1024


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
    # The stock transport has one type for both a cut connection and a reply that is not HTTP.
    if isinstance(error, httpx.ProtocolError) and not any(
        word in detail for word in ("closed", "disconnected")
    ):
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

    __slots__ = ("_chunks", "_inflater", "_stream", "content_type", "status")

    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.content_type = b""
        self._stream = response.stream
        self._chunks = aiter(response.stream)
        self._inflater: zlib._Decompress | None = None
        for name, value in response.headers.raw:
            name = name.lower()
            if name == b"content-type":
                self.content_type = value.partition(b";")[0].strip().lower()
            elif name == b"content-encoding" and value.strip().lower() in (b"gzip", b"x-gzip", b"deflate"):
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()

    async def read(self) -> bytes:
        """The next bytes of the body, and none at its end."""
        try:
            if self._inflater is not None:
                return await self._inflate(self._inflater)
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

    async def _inflate(self, inflater: "zlib._Decompress") -> bytes:
        try:
            inflated = inflater.decompress(inflater.unconsumed_tail, _INFLATE_STEP)
            while not inflated:
                inflated = inflater.decompress(await anext(self._chunks), _INFLATE_STEP)
        except zlib.error as error:
            raise MalformedReply("The worker's compressed reply is corrupt.", detail=str(error)) from error
        return inflated
