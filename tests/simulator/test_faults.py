import asyncio

import httpx
import pytest

from app.simulator import Fault, FaultKind


async def arm(worker, kind, **fields):
    (await worker.http.post("/simulator/faults", json={"kind": kind, **fields})).raise_for_status()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("kind", "status", "text"),
    [
        ("error", 500, '"code":500'),
        ("html", 502, "<html>"),
        ("busy", 503, '"code":503'),
        ("busy_200", 200, '"code":503'),
    ],
)
async def test_a_refusal_does_no_work_and_passes(worker, kind, status, text, stream):
    await arm(worker, kind, count=1)
    response = await worker.chat(stream=stream)
    assert response.status_code == status
    assert text in response.text
    assert (worker.stats().received, worker.stats().faults, worker.stats().started) == (1, 1, 0)
    assert "choices" in (await worker.chat()).json()


@pytest.mark.parametrize(
    ("kind", "marks"),
    [
        ("end", []),
        ("garbage", [b"\xff"]),
        ("abort", [b'"abort"', b"[DONE]"]),
        ("error_event", [b'"error"', b"[DONE]"]),
    ],
)
async def test_a_stream_breaks_after_its_tokens(worker, kind, marks):
    await arm(worker, kind, after_tokens=3)
    events = (await worker.complete(stream=True)).content.split(b"\n\n")[:-1]
    assert all(b'"finish_reason":null' in event for event in events[:3])
    assert all(mark in event for mark, event in zip(marks, events[3:], strict=True))
    assert (worker.stats().aborted, worker.stats().active) == (1, 0)


async def test_a_reset_comes_after_its_tokens(worker):
    await arm(worker, "reset", after_tokens=3)
    received = bytearray()

    async def read():
        async with worker.http.stream(
            "POST", "/v1/completions", json={"prompt": "a", "stream": True}
        ) as reply:
            async for data in reply.aiter_bytes():
                received.extend(data)

    with pytest.raises(httpx.TransportError):
        await read()
    assert received.count(b"data: ") == 3
    await worker.until(aborted=1, active=0)


async def test_a_whole_reply_breaks_too(worker):
    await arm(worker, "reset", count=1)
    with pytest.raises(httpx.ReadError):
        await worker.chat()
    for kind in ("end", "garbage"):
        await arm(worker, kind, count=1)
        response = await worker.chat()
        assert response.status_code == 200
        with pytest.raises(ValueError, match=r"char|decode"):
            response.json()
    await arm(worker, "abort", count=1)
    assert (await worker.chat()).json()["choices"][0]["finish_reason"] == "abort"
    await arm(worker, "error_event", count=1)
    assert (await worker.chat()).status_code == 500


async def test_a_stall_holds_its_slot_until_the_client_leaves(worker):
    worker.faults.add(Fault(FaultKind.STALL, after_tokens=2, count=1))
    stalled = asyncio.create_task(worker.chat(stream=True))
    await worker.until(running=1)
    assert (await worker.chat()).status_code == 200
    assert worker.stats().running == 1
    stalled.cancel()
    await worker.until(active=0, aborted=1, output_tokens=130)


async def test_failing_health_leaves_requests_alone_until_cleared(worker):
    await arm(worker, "unhealthy")
    assert (await worker.http.get("/health")).status_code == 503
    assert (await worker.chat()).status_code == 200
    await worker.http.delete("/simulator/faults")
    assert (await worker.http.get("/health")).status_code == 200


async def test_a_seed_repeats_the_same_failures(worker):
    async def statuses():
        await arm(worker, "error", probability=0.5, seed=7)
        return [(await worker.chat()).status_code for _ in range(16)]

    first = await statuses()
    assert set(first) == {200, 500}
    assert await statuses() == first


async def test_a_fault_can_pick_requests_by_their_text(worker):
    await arm(worker, "error", match="poison")
    assert [(await worker.chat(text)).status_code for text in ("fine", "poison")] == [200, 500]


@pytest.mark.parametrize(
    "fault", [{"kind": "fire"}, {"kind": "end", "after": 1}, {"kind": "end", "probability": 2}]
)
async def test_a_wrong_fault_is_refused(worker, fault):
    assert (await worker.http.post("/simulator/faults", json=fault)).status_code == 400
    assert worker.faults.armed() == []
