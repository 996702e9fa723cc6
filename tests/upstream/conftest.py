import asyncio
import ssl
from types import SimpleNamespace

import pytest
import trustme

from app.runtime.clock import Clock
from app.settings import Settings
from app.upstream.client import WorkerClient
from app.workers.worker import Capacity, Worker


def pytest_asyncio_loop_factories(config, item):
    """The gateway runs on uvloop where there is one, and its transports differ from asyncio's."""
    loops = {"asyncio": asyncio.new_event_loop}
    if "connect" in item.fixturenames:
        try:
            import uvloop
        except ImportError:
            return loops
        loops["uvloop"] = uvloop.new_event_loop
    return loops


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    ca, file = trustme.CA(), tmp_path_factory.mktemp("tls") / "ca.pem"
    ca.cert_pem.write_to_path(file)

    def server(name="127.0.0.1", issuer=ca):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert(name).configure_cert(context)
        return context

    return SimpleNamespace(file=file, client=ssl.create_default_context(cafile=file), server=server)


@pytest.fixture(params=["native", "httpx"])
def transport(request, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return request.param


@pytest.fixture
def connect(stack, transport, authority):
    """Makes a client to a URL. After the test, none of its connections may be checked out."""

    def connect(url, **settings):
        settings = Settings(workers=[url], **({"transport": transport} | settings))
        worker, closing = Worker(settings.workers[0]), set()
        worker.capacity = Capacity(slots=4)
        client = WorkerClient(worker, settings, authority.client, Clock(), closing)

        async def close():
            client.close()
            await asyncio.gather(*closing)
            assert not client.pool.active

        stack.push_async_callback(close)
        return client

    return connect
