"""Headers keep their names and their effects."""

import asyncio

from tests.harness.gateway import CHAT, MESSAGES
from tests.harness.waiting import until
from tests.harness.worker import answer

INCIDENTAL = {"date", "server", "content-length", "transfer-encoding", "vary", "access-control-max-age"}
ORIGIN = {"origin": "https://app.example.com"}
SENT = {
    "x-request-id": "Aa0._:/@=+-",
    "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
    "tracestate": "vendor=1",
    "anthropic-version": "2023-06-01",
    "anthropic-beta": "one",
    "openai-beta": "two",
}


def fields(reply):
    return {
        name: value.lower().split(", ") if name.endswith(("-headers", "-methods")) else value
        for name, value in sorted(reply.headers.items())
        if name not in INCIDENTAL
    }


async def test_the_same_headers_still_pass_in_each_direction(release, start_worker, start_gateway):
    worker = await start_worker()
    gateway = await start_gateway(
        worker, api_keys=["sk-client"], worker_api_key="sk-worker", cors_origins=[ORIGIN["origin"]]
    )
    asked = ORIGIN | {"access-control-request-method": "POST", "x-request-id": "preflight"}
    today = {"preflight": fields(await gateway.http.options(CHAT, headers=asked))}
    for name, path, key, stream in (
        ("stream", CHAT, {"authorization": "Bearer sk-client"}, True),
        ("unary", MESSAGES, {"x-api-key": "sk-client"}, False),
    ):
        reply = await gateway.post(path, headers=SENT | ORIGIN | key, stream=stream)
        passed = worker.calls[-1].headers
        assert "sk-client" not in str(passed)
        today[name] = {
            "status": reply.status_code,
            "to the worker": {name: passed.get(name) for name in (*SENT, "authorization")},
            "to the client": fields(reply),
        }
    release.is_kept("headers", today)


async def test_a_session_header_still_keeps_requests_on_one_worker(start_worker, start_gateway):
    workers = [await start_worker() for _ in range(3)]
    gateway = await start_gateway(*workers)

    async def all_are_up():
        return (await gateway.scrape())("worker_up") == len(workers)

    await until(all_are_up)
    for topic in ("Tides", "Salt", "Moons", "Wind", "Fish"):
        await gateway.post(headers={"x-session-id": "7"}, messages=[{"role": "user", "content": topic}])
    assert sorted(len(worker.calls) for worker in workers) == [0, 0, 5]


async def test_a_priority_header_still_lowers_a_requests_class(start_worker, start_gateway):
    gate, tasks = asyncio.Event(), []

    async def wait_then_answer(call):
        await gate.wait()
        await answer(call)

    async def all_have_arrived():
        scrape = await gateway.scrape()
        return worker.calls and scrape("queue_depth") == len(tasks) - 1

    worker = await start_worker(wait_then_answer)
    gateway = await start_gateway(worker, worker_concurrency=1)
    for user, headers in (("first", {}), ("low", {"x-tidegate-priority": "low"}), ("normal", {})):
        tasks.append(asyncio.create_task(gateway.post(headers=headers, user=user)))
        await until(all_have_arrived)
    gate.set()
    await asyncio.gather(*tasks)
    assert [call.json["user"] for call in worker.calls] == ["first", "normal", "low"]
