"""One HTTP request and its response, over ASGI, with vLLM's error shape."""

import socket
import struct
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from starlette.types import Receive, Scope, Send

TRANSPORT = "simulator.transport"
JSON = b"application/json"
EVENTS = b"text/event-stream; charset=utf-8"

T = TypeVar("T")


class RequestError(Exception):
    def __init__(self, message: str, status: int = 400, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = HTTPStatus(status).phrase.title().replace(" ", "").removesuffix("Error") + "Error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": status}}


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self.body = b""

    def header(self, name: bytes) -> bytes:
        return next((value for key, value in self._scope["headers"] if key == name), b"")

    async def read(self) -> bool:
        """Read the body. False if the client left first."""
        parts = []
        while (message := await self._receive())["type"] == "http.request":
            parts.append(message.get("body", b""))
            if not message.get("more_body"):
                self.body = b"".join(parts)
                return True
        return False

    def parse(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise RequestError(str(error)) from error

    async def closed(self) -> None:
        """Wait until the client has left or the response is complete."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, content_type: bytes, length: int | None = None) -> None:
        headers = [(b"content-type", content_type), (b"x-tidegate-simulated", b"true")]
        if length is not None:
            headers.append((b"content-length", b"%d" % length))
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def respond(self, status: int, content_type: bytes, body: bytes) -> None:
        await self.start(status, content_type, len(body))
        await self.write(body, last=True)

    async def json(self, value: Any, status: int = 200) -> None:
        await self.respond(status, JSON, msgspec.json.encode(value))

    def reset(self) -> None:
        """Send what has been written, then a TCP reset."""
        transport = self._scope[TRANSPORT]
        if not transport.is_closing():
            no_linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.close()
