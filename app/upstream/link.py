"""The way to one worker: its address, its credentials and its connections."""

import asyncio
import base64
import ssl
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx

from app.protocol import codec
from app.settings import Settings
from app.upstream.messages import Headers, Outgoing
from app.upstream.native import NativeConnection
from app.upstream.pool import Connection, Pool
from app.upstream.reply import Reply, translate
from app.upstream.stock import StockConnection, proxy_for
from app.workers.worker import Worker

_MAX_SIDE_REPLY_BYTES = 64 * 2**20


class Link:
    def __init__(
        self, worker: Worker, settings: Settings, tls: ssl.SSLContext, closing: set[asyncio.Task[None]]
    ) -> None:
        self.worker = worker
        self.probe_now = asyncio.Event()
        self._closing = closing
        new_connection = self._configure(settings, tls)
        # Each idle connection ties up one of llama-server's few HTTP threads.
        self.pool = Pool(new_connection, max_idle=lambda: worker.slots - len(self.pool.active))
        # A probe always connects afresh, which is how a worker that has stopped listening is noticed.
        self._probe_pool = Pool(new_connection, max_idle=lambda: 0)
        self.transport: httpx.AsyncBaseTransport = self.pool

    def reconfigure(self, settings: Settings, tls: ssl.SSLContext) -> None:
        self.pool.new_connection = self._probe_pool.new_connection = self._configure(settings, tls)

    async def post(self, path: str, body: bytes, headers: Headers, *, keep_alive: bool = True) -> Reply:
        url = self._urls.get(path) or self._urls.setdefault(path, httpx.URL(self.worker.config.url + path))
        return await self._send(self.transport, "POST", url, body, headers, keep_alive)

    async def request(self, method: str, target: str, body: bytes, headers: Headers) -> Reply:
        """For a target that is not one of a few fixed paths."""
        return await self._send(
            self.transport, method, httpx.URL(self.worker.config.url + target), body, headers, True
        )

    async def ask(self, path: str, question: dict[str, Any]) -> tuple[int, Any]:
        """A small JSON call of the gateway's own: the status, and the value or None."""
        status, body = await _whole(await self.post(path, codec.dumps(question), []))
        return status, json_or_none(body)

    async def probe(self, path: str) -> tuple[int, bytes]:
        url = httpx.URL(self.worker.config.url + path)
        return await _whole(await self._send(self._probe_pool, "GET", url, b"", [], False))

    def close(self) -> None:
        self.pool.close()

    async def _send(
        self,
        transport: httpx.AsyncBaseTransport,
        method: str,
        url: httpx.URL,
        body: bytes,
        headers: Headers,
        keep_alive: bool,
    ) -> Reply:
        headers = self._headers + headers
        if method == "POST":
            headers += ((b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)))
        extensions = self._extensions
        if not keep_alive:
            headers.append((b"connection", b"close"))
            extensions = extensions | {"keep_alive": False}
        request = Outgoing(method, url, headers, body, extensions)
        try:
            return Reply(await transport.handle_async_request(request))
        except httpx.TransportError as error:
            raise translate(error) from error

    def _configure(self, settings: Settings, tls: ssl.SSLContext) -> Callable[[], Connection]:
        config = self.config = self.worker.config
        self.settings = settings
        root = httpx.URL(self.worker.config_url)
        self._urls: dict[str, httpx.URL] = {}
        self._extensions: dict[str, Any] = {"sni_hostname": root.raw_host.decode()}
        self._headers = [
            (b"host", root.netloc),
            (b"accept-encoding", b"identity"),
            (b"user-agent", b"tidegate"),
        ]
        self.addresses = [config.url, str(root), httpx.URL(config.url).netloc.decode(), root.netloc.decode()]
        self.secrets: list[str] = []
        if config.basic_auth and not config.key:
            login = config.basic_auth.get_secret_value()
            self._authorize("Basic", base64.b64encode(login.encode()).decode())
            self.secrets.append(login)
        elif key := config.key or settings.worker_api_key:
            self._authorize("Bearer", key.get_secret_value())
        if settings.transport == "httpx":
            return partial(StockConnection, tls, settings.connect_timeout, proxy_for(root), self._closing)
        return partial(NativeConnection, tls, settings.connect_timeout)

    def _authorize(self, scheme: str, secret: str) -> None:
        self._headers.append((b"authorization", f"{scheme} {secret}".encode()))
        self.secrets.append(secret)


async def _whole(reply: Reply) -> tuple[int, bytes]:
    chunks: list[bytes] = []
    async with reply:
        await reply.read_into(chunks, _MAX_SIDE_REPLY_BYTES)
    return reply.status, b"".join(chunks)


def json_or_none(body: bytes) -> Any:
    try:
        return codec.loads(body)
    except ValueError:
        return None
