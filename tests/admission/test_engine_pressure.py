"""A worker that says it is full, in its metrics or in a reply, gets nothing new for a while."""

import pytest

from app.errors import ResourceExhausted
from tests.harness.turnstile import Turnstile, pending
from tests.harness.virtual import Site
from tests.harness.waiting import until
from tests.harness.worker import answer, hold

SHAPES = {
    "vllm": (
        "# HELP vllm:kv_cache_usage_perc KV-cache usage. 1 means 100 percent usage.\n"
        'vllm:kv_cache_usage_perc{{engine="0",model_name="m"}} {kv}\n'
        'vllm:num_requests_waiting_by_reason{{engine="0",reason="capacity"}} 99.0\n'
        'vllm:num_requests_waiting{{engine="0",model_name="m"}} {queue}\n'
    ),
    "older vllm": 'vllm:gpu_cache_usage_perc{{model_name="m"}} {kv}\nvllm:num_requests_waiting {queue}\n',
    "sglang": "".join(
        f'sglang:token_usage{{{{tp_rank="{rank}"}}}} {{kv}}\n'
        f'sglang:num_queue_reqs{{{{tp_rank="{rank}"}}}} {{queue}}\n'
        for rank in range(2)
    ),
}


@pytest.fixture
def start_engine(start_worker):
    async def start(shape="vllm", behave=answer, kv=0.5, queue=0):
        async def metrics(call):
            await call.reply(SHAPES[shape].format(**worker.figures).encode(), content_type="text/plain")

        worker = await start_worker(behave, owner=shape.split()[-1], routes={"/metrics": metrics})
        worker.figures = {"kv": kv, "queue": queue}
        return worker

    return start


async def metrics_read(worker):
    """The second read from now shows that the gateway has acted on the first."""
    seen = len(worker.side_calls)
    await until(lambda: sum(call.path == "/metrics" for call in worker.side_calls[seen:]) >= 2)


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_worker_past_either_threshold_gets_nothing_until_it_recovers(
    shape, start_engine, start_gateway
):
    first, second = await start_engine(shape), await start_engine(shape)
    gateway = await start_gateway(first, second, routing="round_robin", health_interval=0.02)
    for kv, queue, expected in ((0.96, 0, 0), (0.95, 16, 1), (0.1, "1.7e+01", 0), ("NaN", 0, 1)):
        first.figures, first.calls = {"kv": kv, "queue": queue}, []
        await metrics_read(first)
        assert [(await gateway.post()).status_code for _ in range(2)] == [200, 200]
        assert len(first.calls) == expected, (kv, queue)


async def test_when_all_are_busy_a_request_is_a_counted_rejection(start_engine, start_gateway):
    workers = await start_engine("vllm", kv=0.6), await start_engine("sglang", queue=3)
    gateway = await start_gateway(*workers, kv_cache_threshold=0.5, engine_queue_threshold=2)
    for worker in workers:
        await metrics_read(worker)
    refusal = await gateway.post()
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "resource_exhausted")
    assert "retry-after-ms" in refusal.headers
    assert not any(worker.calls for worker in workers)
    scrape = await gateway.settled()
    assert (scrape("model_rejection_total"), scrape("worker_busy"), scrape("worker_up")) == (1, 2, 2)
    assert (await gateway.http.get("/health")).status_code == 200


@pytest.mark.parametrize("missing", [(404, {}), (500, {}), b"<html>\xff", b"vllm:kv_cache_usage_perc 1.2.3"])
async def test_without_metrics_our_own_counts_decide(missing, start_engine, start_gateway):
    turnstile = Turnstile()
    worker = await start_engine(behave=turnstile, kv=1)
    gateway = await start_gateway(worker, worker_concurrency=1, queue_size=0, health_interval=0.02)
    await metrics_read(worker)
    assert (await gateway.post()).status_code == 503
    worker.routes["/metrics"] = missing
    await metrics_read(worker)
    holder = await pending(gateway)
    assert (await gateway.post()).status_code == 503
    turnstile.open()
    assert (await holder).status_code == 200


async def test_a_reading_that_is_not_renewed_goes_stale(start_engine, start_gateway):
    worker = await start_engine(kv=1)
    gateway = await start_gateway(worker)
    await metrics_read(worker)
    worker.routes["/metrics"] = hold
    assert (await gateway.post()).status_code == 503
    await until(lambda: gateway.state_of(worker).usable_slots)
    assert (await gateway.post()).status_code == 200


def test_those_already_waiting_outlast_a_spell_of_pressure():
    site = Site()
    holder, waiter = site.acquire(), site.acquire()
    site.health.note_pressure(site.workers[0], full=True, valid_for=6)
    site.finish(holder)
    with pytest.raises(ResourceExhausted, match="reports that it is full"):
        site.acquire()
    assert waiter.worker is waiter.refusal is None
    site.now += 6
    site.capacity.update()
    assert waiter.worker is not None


@pytest.mark.parametrize("status", [429, 503])
async def test_a_workers_own_busy_backs_us_off_briefly(status, start_worker, start_gateway, monkeypatch):
    monkeypatch.setattr("app.workers.health.BUSY_BACKOFF", 3600)
    busy = await start_worker(lambda call: call.reply({"error": {"message": "The queue is full."}}, status))
    gateway = await start_gateway(busy, await start_worker(), routing="round_robin")
    assert {(await gateway.post()).status_code for _ in range(5)} == {200}
    assert len(busy.calls) == 1
    scrape = await gateway.settled()
    assert scrape("worker_busy", worker=busy.name) == scrape("worker_up", worker=busy.name) == 1

    busy.behave = answer
    gateway.parts.fleet.workers[busy.url].health.backoff_until -= 3600

    async def used_again():
        assert (await gateway.post()).status_code == 200
        return len(busy.calls) > 1

    await until(used_again)
