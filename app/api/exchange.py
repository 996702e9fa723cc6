"""The client's end of one inference request, in plain ASGI.

The status line is held until there is something to say, so that an early failure gets a true status.
Only whole events are sent, so a heartbeat can never land inside one.
"""

import asyncio
import contextlib
from time import monotonic
from typing import Self

from starlette.types import Receive, Scope, Send

from app.accounting.record import Record
from app.admission.buffers import Lease
from app.api.connection import connection_of
from app.api.errors import error_body, error_event, error_headers
from app.api.headers import presented_key, request_id
from app.errors import ClientGone, GatewayError, RequestTooLarge, UploadStalled
from app.protocol.endpoints import Endpoint
from app.protocol.request import Request
from app.protocol.sse import HEARTBEAT
from app.protocol.stored import StoredRequest
from app.router.interrupts import Interruptible, Watch
from app.settings import Settings

SLOWEST_UPLOAD = 16 * 1024  # Bytes a second, after the stall timeout's grace.
SEND_STEP = 256 * 1024  # The server applies back-pressure only between sends.

_JSON = (b"content-type", b"application/json")
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Exchange:
    def __init__(
        self, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send, settings: Settings, watch: Watch
    ) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.request_id = request_id(self.headers)
        self.sending = False
        self.satisfied = False
        self.at_worker = False
        self._endpoint = endpoint
        self._asgi = scope
        self.connection = connection_of(scope)
        self._receive = receive
        self._send = send
        self._settings = settings
        self._watch = watch
        self._scope = Interruptible()
        self._watcher: asyncio.Task[None] | None = None
        self._heartbeat: asyncio.Task[None] | None = None
        self._uploaded = False
        self._responding = False
        self._ended = False
        self._gone = False
        self._progress = monotonic()  # Of the upload, and later of the response.

    @property
    def key(self) -> bytes | None:
        return presented_key(self.headers)

    def attended(self, record: Record) -> Self:
        self.record = record
        record.trace_parent = self.headers.get(b"traceparent")
        record.trace_state = self.headers.get(b"tracestate")
        return self

    def __enter__(self) -> Self:
        self._scope.__enter__()
        self._watch.watched.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> bool:
        self._watch.watched.discard(self)
        if self.connection is not None:
            self.connection.on_lost = None
        for task in (self._watcher, self._heartbeat):
            if task is not None:
                task.cancel()
        self._watcher = self._heartbeat = None
        try:
            self._scope.__exit__(kind, *rest)
        except ClientGone:
            if not self.satisfied:
                raise
            return True
        return False

    def interrupt(self, error: GatewayError) -> None:
        self._scope.interrupt(error)

    async def read_request(self, lease: Lease, limit: int) -> Request:
        body = await self._read_body(lease, limit)
        if self._endpoint.prompt_fields:
            return Request(self._endpoint, body)
        return StoredRequest(
            self._endpoint, self._asgi["path_params"]["response_id"], self._asgi["query_string"]
        )

    async def _read_body(self, lease: Lease, limit: int) -> bytes:
        declared = int(self.headers.get(b"content-length", 0))
        if declared > limit:
            raise _too_large(limit)
        lease.require(declared)
        chunks = []
        while not self._uploaded:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                self._gone = True
                raise ClientGone("The client left during its upload.")
            chunk = message.get("body", b"")
            if lease.size + len(chunk) > limit:
                raise _too_large(limit)
            lease.grow(len(chunk))
            chunks.append(chunk)
            self.record.request_bytes = lease.size
            self._progress = monotonic()
            self._uploaded = not message.get("more_body", False)
        if self.connection is not None:
            self.connection.watch(self._left)
        else:
            self._watcher = asyncio.create_task(self._await_disconnect())
        return b"".join(chunks)

    async def send_json(self, body: bytes) -> None:
        self.record.http_status = 200
        self.record.response_bytes = len(body)
        await self._respond(200, body, [])

    async def send_events(self, events: bytes, *, last: bool = False) -> None:
        self.sending = True
        self._progress = monotonic()
        if not self._responding:
            await self._start_stream()
        self.record.response_bytes += len(events)
        await self._send({"type": "http.response.body", "body": events, "more_body": not last})
        self.sending = False
        self._ended = last

    async def fail(self, error: GatewayError) -> None:
        """Tell the client, if it is there to be told."""
        if self._ended:
            return
        self._ended = True
        if not (self._gone or await self._told(error)):
            self._hang_up()
            self._gone = True
        if self._gone:  # Until uvicorn has seen the connection go, it would log an unfinished response.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._disconnected(), 1)

    async def _told(self, error: GatewayError) -> bool:
        try:
            async with asyncio.timeout(1):  # Sending waits only if the client has stopped reading.
                if not self._responding:
                    headers = error_headers(error)
                    if not self._uploaded and (isinstance(error, UploadStalled) or b"expect" in self.headers):
                        headers.append((b"connection", b"close"))
                    await self._respond(error.status, error_body(error, self._endpoint), headers)
                elif self.record.stream:
                    await self._send(
                        {"type": "http.response.body", "body": error_event(error, self._endpoint)}
                    )
                else:
                    return False
        except TimeoutError:
            return False
        return True

    def check(self, now: float) -> None:
        idle, settings = now - max(self._progress, self.record.last_output or 0), self._settings
        if not self._uploaded:
            allowed = settings.stall_timeout + self.record.request_bytes / SLOWEST_UPLOAD
            if idle > settings.stall_timeout or now - self.record.began > allowed:
                self.interrupt(UploadStalled("The request body did not arrive in time."))
        elif self.sending:
            if idle > settings.stall_timeout:
                self._gone, self.satisfied = True, False
                self._hang_up()
                self.interrupt(ClientGone("The client stopped reading."))
        elif self.record.stream:
            if not (self._responding or self.at_worker):
                self._progress = now
            elif 0 < settings.heartbeat_interval <= idle:
                self._progress = now
                self._heartbeat = asyncio.create_task(self._beat())

    async def _disconnected(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _await_disconnect(self) -> None:
        await self._disconnected()
        self._left()

    def _left(self) -> None:
        self._gone = True
        self.interrupt(ClientGone("The client left."))

    async def _beat(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):  # The response may end while this waits to send.
            if not self._responding:
                await self._start_stream()
            await self._send({"type": "http.response.body", "body": HEARTBEAT, "more_body": True})

    async def _start_stream(self) -> None:
        self._responding = True
        self.record.http_status = 200
        headers = [*_EVENT_STREAM, (b"x-request-id", self.request_id.encode())]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def _respond(self, status: int, body: bytes, headers: list[tuple[bytes, bytes]]) -> None:
        self._responding = self.sending = True
        self._progress = monotonic()
        size = len(body)
        headers += (_JSON, (b"content-length", b"%d" % size), (b"x-request-id", self.request_id.encode()))
        direct = self.connection if size <= SEND_STEP else None
        if not (direct and direct.write_response(self._send, status, headers, body)):
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            for start in range(0, size, SEND_STEP):
                piece, more = body[start : start + SEND_STEP], start + SEND_STEP < size
                await self._send({"type": "http.response.body", "body": piece, "more_body": more})
                self._progress = monotonic()
        self.sending = False
        self._ended = True

    def _hang_up(self) -> None:
        """ASGI has no way to drop a connection, and uvicorn would wait for ever to flush this one."""
        transport = getattr(getattr(self._receive, "__self__", None), "transport", None)
        if transport is not None:
            transport.abort()


def _too_large(limit: int) -> RequestTooLarge:
    return RequestTooLarge(f"The request body is larger than the limit of {limit} bytes.")
