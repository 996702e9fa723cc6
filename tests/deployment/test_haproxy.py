"""What only the HAProxy configuration does: it follows `/ready`, and DNS."""

import asyncio
import socket
import struct

import httpx

from tests.deployment.balancers import haproxy
from tests.harness.gateway import BODIES, CHAT, events, text_of
from tests.harness.waiting import until
from tests.harness.worker import TEXT, WORDS, FakeWorker, answer

NEW_ADDRESS = "127.0.0.2"


class NameServer(asyncio.DatagramProtocol):
    """Answers every question with the one A record."""

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, query, sender):
        question = query[12 : query.index(0, 12) + 5]
        header = query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0)
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(NEW_ADDRESS)
        self._transport.sendto(header + question + record, sender)


async def test_a_gateway_that_is_not_ready_gets_nothing_new_and_keeps_its_streams(
    stack, start_worker, tmp_path
):
    finish = asyncio.Event()

    async def pause_streams(call):
        if not call.json.get("stream"):
            return await answer(call)
        await call.begin_answer(WORDS[:1])
        await finish.wait()
        return await call.end_answer(WORDS[1:])

    gateways = [await start_worker(pause_streams, routes={"/ready": {}}) for _ in range(2)]
    front = stack.enter_context(haproxy([gateway.port for gateway in gateways], tmp_path))
    http = await stack.enter_async_context(httpx.AsyncClient(base_url=front.url, timeout=30, trust_env=False))
    streams = asyncio.gather(*(http.post(CHAT, json=BODIES[CHAT] | {"stream": True}) for _ in gateways))
    await until(lambda: all(gateway.open for gateway in gateways))

    gateways[0].routes["/ready"] = (503, {})
    await until(lambda: "gateway-1 is DOWN" in front.log.read_text())
    for _ in range(4):
        assert (await http.post(CHAT, json=BODIES[CHAT])).status_code == 200
    assert [len(gateway.calls) for gateway in gateways] == [1, 5]
    finish.set()
    assert [text_of(events(reply)) for reply in await streams] == [TEXT, TEXT]


async def test_a_gateway_is_followed_to_its_new_address(stack, start_worker, tmp_path):
    old = await start_worker(routes={"/ready": "old"})
    successor = FakeWorker(routes={"/ready": "moved"})
    successor.port = old.port
    await successor.start(NEW_ADDRESS)
    stack.push_async_callback(successor.kill)
    front = stack.enter_context(haproxy([old.port] * 2, tmp_path, gateway_host="localhost"))
    http = await stack.enter_async_context(httpx.AsyncClient(base_url=front.url, timeout=30, trust_env=False))
    assert (await http.get("/ready")).json() == "old"

    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(NameServer, sock=front.name_server.dup())
    stack.callback(transport.close)
    await old.kill()  # While it lives, HAProxy may go on using the connections that it has to it.

    async def has_moved():
        return (await http.get("/ready")).json() == "moved"

    await until(has_moved, 30)
