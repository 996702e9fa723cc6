"""One suite for both transports, on both event loops."""

import asyncio
import gzip
import zlib

import pytest
import trustme

from app.errors import ConnectFailed, ConnectRefused, Disconnected, MalformedReply
from app.protocol.request import WorkerRequest
from app.upstream import pool
from tests.harness.waiting import until
from tests.harness.wire import MIB, Gate, refusing_port, replying
from tests.harness.worker import hold

PATH = "/v1/embeddings"
OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


async def fetch(client, body=b"{}"):
    chunks = []
    async with asyncio.timeout(20):
        with await client.send(WorkerRequest("POST", PATH, body), []) as reply:
            await reply.read_into(chunks, 64 * MIB)
    return reply.status, b"".join(chunks)


def writing(raw, *, then_close=True):
    async def behave(call):
        call.finished = not then_close
        await call.write(raw)

    return behave


def in_turn(*behaviours):
    turns = iter(behaviours)
    return lambda call: next(turns)(call)


async def reset(call):
    call.reset()


@pytest.mark.parametrize("secure", [False, True])
async def test_a_request_arrives_whole_and_its_connection_is_used_again(
    start_worker, connect, authority, secure
):
    worker = await start_worker(
        lambda call: call.reply(call.body), tls=authority.server() if secure else None
    )
    client = connect(worker.url)
    for body in (b"{}", b"", b"x" * MIB, b"{}"):
        assert await fetch(client, body) == (200, body)
    assert len({call.writer for call in worker.calls}) == client.pool.idle == 1


@pytest.mark.parametrize("flaw", ["another authority", "another name"])
async def test_a_wrong_certificate_is_refused_before_anything_is_sent(start_worker, connect, authority, flaw):
    wrong = {"name": "other.test"} if flaw == "another name" else {"issuer": trustme.CA()}
    worker = await start_worker(tls=authority.server(**wrong))
    with pytest.raises(ConnectFailed) as failure:
        await fetch(connect(worker.url))
    assert "CERTIFICATE_VERIFY_FAILED" in failure.value.detail
    assert not worker.calls


async def test_a_refusal_is_told_from_a_connect_that_times_out(start_worker, connect):
    with refusing_port() as port, pytest.raises(ConnectRefused):
        await fetch(connect(f"http://127.0.0.1:{port}"))
    deaf = await start_worker()  # It waits for an HTTP request, so it never answers a TLS greeting.
    with pytest.raises(ConnectFailed) as failure:
        await fetch(connect(f"https://{deaf.name}", connect_timeout=0.05))
    assert failure.value.detail.startswith("ConnectTimeout")
    await until(lambda: not deaf.connections)


async def test_a_kept_connection_that_ends_as_it_is_reused_is_replaced(start_worker, connect):
    goodbye = writing(b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
    good = writing(OK, then_close=False)
    worker = await start_worker(in_turn(good, reset, good, writing(b""), good, goodbye, good))
    client = connect(worker.url)
    assert [await fetch(client) for _ in range(4)] == [(200, b"ok")] * 4
    assert len(worker.calls) == 7


@pytest.mark.parametrize("turns", range(5))
async def test_a_kept_connection_that_was_closed_a_moment_ago_is_replaced(start_worker, connect, turns):
    worker = await start_worker(writing(OK, then_close=False))
    client = connect(worker.url)
    for end in (lambda call: call.reset(), lambda call: call.writer.close()):
        await fetch(client)
        end(worker.calls[-1])
        for _ in range(turns):
            await asyncio.sleep(0)
        assert await fetch(client) == (200, b"ok")


@pytest.mark.parametrize(
    ("second", "fault", "calls"),
    [
        (writing(OK[:-1]), Disconnected, 2),
        (writing(b"no\r\n\r\n"), MalformedReply, 2),
        (reset, Disconnected, 3),
    ],
    ids=["cut body", "garbage", "reset twice"],
)
async def test_a_request_is_sent_again_only_once_and_only_if_it_got_no_answer(
    start_worker, connect, second, fault, calls
):
    worker = await start_worker(in_turn(writing(OK, then_close=False), second, second))
    client = connect(worker.url)
    await fetch(client)
    with pytest.raises(fault):
        await fetch(client)
    assert len(worker.calls) == calls


@pytest.mark.parametrize(
    "transport", ["native"], indirect=True
)  # httpx does not show what it has read ahead.
async def test_a_reply_that_nobody_asked_for_does_not_go_to_the_next_request(start_worker, connect):
    stray = OK.replace(b"ok", b"no")
    worker = await start_worker(in_turn(writing(OK + stray, then_close=False), writing(OK)))
    client = connect(worker.url)
    assert [await fetch(client), await fetch(client)] == [(200, b"ok")] * 2


async def test_idle_connections_are_no_more_than_the_slots_and_expire(start_worker, connect, monkeypatch):
    assert pool.IDLE_EXPIRY < 5  # The engines' own limit.
    gate = Gate()
    worker = await start_worker(gate)
    client = connect(worker.url)
    burst = asyncio.gather(*(fetch(client) for _ in range(7)))
    await until(lambda: len(worker.open) == 7)
    gate.open()
    await burst
    await until(lambda: len(worker.connections) == client.pool.idle == client.worker.capacity.slots)

    monkeypatch.setattr(pool, "IDLE_EXPIRY", 0.1)
    other = await start_worker()
    client = connect(other.url)
    await fetch(client)
    await until(lambda: not other.connections and not client.pool.idle)


@pytest.mark.parametrize("secure", [False, True])
async def test_an_unread_reply_holds_the_worker_back_and_loses_nothing(
    start_worker, connect, authority, secure
):
    sent, held = [], asyncio.Event()

    async def flood(call):
        await call.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not held.is_set() and len(sent) < 200:
            sent.append(b"%08d" % len(sent) * 2**15)
            try:
                await asyncio.wait_for(call.write(sent[-1]), 0.05)
            except TimeoutError:
                held.set()

    worker, chunks = await start_worker(flood, tls=authority.server() if secure else None), []
    with await connect(worker.url).send(WorkerRequest("POST", PATH, b"{}"), []) as reply:
        await until(lambda: not worker.open)
        assert held.is_set()
        await reply.read_into(chunks, 64 * MIB)
    assert b"".join(chunks) == b"".join(sent)


async def test_cancelling_at_any_turn_of_the_loop_leaks_nothing(start_worker, connect):
    async def half(call):
        await call.write(CHUNKED + b"1\r\nx\r\n")
        await hold(call)

    async def read_on(client):
        with await client.send(WorkerRequest("POST", PATH, b"{}"), []) as reply:
            while await reply.read():
                reading.set()

    worker, reading, turns = await start_worker(half), asyncio.Event(), 0
    client = connect(worker.url)
    while not reading.is_set():
        task = asyncio.create_task(read_on(client))
        for _ in range(turns := turns + 1):
            await asyncio.sleep(0)
        while not task.done():  # As the router does, since anyio can swallow one.
            task.cancel()
            await asyncio.wait([task], timeout=0.1)
        assert task.cancelled()
        assert not client.pool.active
    await until(lambda: not worker.connections)
    assert not client.pool.idle


@pytest.mark.parametrize("scheme", ["https", "http"], ids=["in the handshake", "before the headers"])
async def test_cancelling_a_long_wait_closes_the_socket(start_worker, connect, scheme):
    worker = await start_worker(hold)
    task = asyncio.create_task(fetch(connect(f"{scheme}://{worker.name}", connect_timeout=30)))
    await until(lambda: worker.open if scheme == "http" else worker.connections)
    task.cancel()
    await until(lambda: task.done() and not worker.connections)


async def test_every_valid_framing_gives_the_same_body(start_worker, connect):
    worker = await start_worker()
    client = connect(worker.url)
    for raw in (
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\ncontent-encoding: gzip\r\n\r\n" + OK,
        b"HTTP/1.1 200 OK\r\n\r\nok",
        b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nok",
        b"HTTP/1.1 200\r\nCONTENT-LENGTH:2\r\nconnection: close\r\n\r\nok",
        CHUNKED + b"1;note=x\r\no\r\n1\r\nk\r\n0\r\ncontent-encoding: gzip\r\n\r\n",
    ):
        worker.behave = writing(raw)
        assert await fetch(client) == (200, b"ok"), raw


async def test_a_cut_reply_is_told_from_one_that_is_not_http(start_worker, connect):
    worker = await start_worker()
    client = connect(worker.url)
    for raw, fault in (
        (b"", Disconnected),
        (b"HTTP/1.1 200 OK\r\ncontent-", Disconnected),
        (OK[:-1], Disconnected),
        (CHUNKED + b"2\r\nok\r\n", Disconnected),
        (CHUNKED + b"2\r\nok\r\n1", Disconnected),
        (b"SSH-2.0-OpenSSH_9.2\r\n\r\n", MalformedReply),
        (b"we are closed\r\n\r\n", MalformedReply),
        (b"HTTP/1.1 200 OK\r\ncontent-length: many\r\n\r\n", MalformedReply),
        (b"HTTP/1.1 200 OK\r\nx: " + b"x" * 200_000, MalformedReply),
        (b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n", MalformedReply),
        (CHUNKED + b"private words\r\n", MalformedReply),
    ):
        worker.behave = writing(raw)
        with pytest.raises((Disconnected, MalformedReply)) as failure:
            await fetch(client)
        assert failure.type is fault, (raw[:60], failure.value.detail)
        assert "private" not in failure.value.detail
        assert client.pool.idle == len(client.pool.active) == 0


async def test_a_compressed_reply_is_inflated_or_clearly_refused(start_worker, connect):
    worker, text = await start_worker(), b"tide " * 200_000
    client = connect(worker.url)
    for encoding, body in (
        ("gzip", gzip.compress(text, 1)),
        ("GZip", gzip.compress(text[:-5], 1) + gzip.compress(b"") + gzip.compress(text[-5:])),
        ("deflate", zlib.compress(text, 1)),
        ("identity", text),
    ):
        worker.behave = replying(body, headers={"content-encoding": encoding})
        assert await fetch(client) == (200, text)
    for encoding, problem in (("gzip", "corrupt"), ("br", "encoding"), ("zstd", "encoding")):
        worker.behave = replying(b"not that", headers={"content-encoding": encoding})
        with pytest.raises(MalformedReply, match=problem):
            await fetch(client)
