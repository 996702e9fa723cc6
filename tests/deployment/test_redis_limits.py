"""What else replicas share through Redis, and what they do without it."""

import asyncio
import contextlib
import json

import pytest

from app.main import create_app
from app.settings import Settings
from tests.deployment.redis_server import RedisServer
from tests.harness.gateway import RESPONSES
from tests.harness.waiting import until
from tests.harness.worker import answer

KEY = {"authorization": "Bearer sk-a"}


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def start_replicas(redis, start_gateway):
    async def start(worker, count=2, **settings):
        replicas = [await start_gateway(worker, redis_url=redis.url, **settings) for _ in range(count)]
        for replica in replicas:
            await reports(replica, "cluster_replicas", count)
        return replicas

    return start


async def reports(replica, name, value):
    async def true():
        return (await replica.scrape())(name) == value

    await until(true)


def gated():
    gate = asyncio.Event()

    async def behave(call):
        await gate.wait()
        await answer(call)

    return gate, behave


def tenant(**limits):
    return {"tenants": [{"name": "a", "keys": ["sk-a"], **limits}, {"name": "b", "keys": ["sk-b"]}]}


async def test_with_no_queue_a_burst_at_one_replica_still_gets_every_slot(start_replicas, start_worker):
    gate, behave = gated()
    worker = await start_worker(behave)
    first, second = await start_replicas(worker, worker_concurrency=12, queue_size=0)
    burst = [asyncio.create_task(first.post()) for _ in range(12)]
    await until(lambda: len(worker.open) == 12)
    assert (await first.post()).status_code == (await second.post()).status_code == 503
    gate.set()
    assert [reply.status_code for reply in await asyncio.gather(*burst)] == [200] * 12
    assert worker.peak == 12


async def test_a_single_slot_serves_every_replica(start_replicas, start_worker):
    worker = await start_worker()
    replicas = await start_replicas(worker, 3, worker_concurrency=1)
    replies = await asyncio.gather(*[replica.post() for replica in replicas * 5])
    assert {reply.status_code for reply in replies} == {200}
    assert worker.peak == 1


async def test_the_overall_cap_is_shared_too(start_replicas, start_worker):
    gate, behave = gated()
    worker = await start_worker(behave)
    replicas = await start_replicas(worker, max_concurrency=5)
    burst = [asyncio.create_task(replica.post()) for replica in replicas * 6]
    await until(lambda: len(worker.open) == 5)
    await until(lambda: sum(r.state.models["m"].active for r in replicas) == 12)
    gate.set()
    assert {reply.status_code for reply in await asyncio.gather(*burst)} == {200}
    assert worker.peak == 5


async def test_requests_within_a_share_do_not_go_to_redis(redis, start_replicas, start_worker):
    first, _ = await start_replicas(await start_worker())
    redis.freeze()
    try:
        assert {(await first.post()).status_code for _ in range(20)} == {200}
    finally:
        redis.thaw()
    assert (await first.settled())("queue_wait_seconds_sum") == 0


@pytest.mark.parametrize(("limit", "unit"), [("requests_per_minute", 6), ("tokens_per_minute", 6 * 18)])
async def test_what_a_tenant_spends_at_one_replica_is_spent_at_all(
    start_replicas, start_gateway, start_worker, redis, limit, unit
):
    worker = await start_worker()
    settings = tenant(**{limit: unit})
    first, second = await start_replicas(worker, **settings)
    assert {(await first.post(headers=KEY, max_tokens=1)).status_code for _ in range(6)} == {200}
    newcomer = await start_gateway(worker, redis_url=redis.url, **settings)
    for replica in (second, newcomer):
        theirs = replica.parts.tenants.tenants["a"]
        bucket = theirs.requests or theirs.tokens
        await until(lambda bucket=bucket: bucket.level(0) < unit / 6)
        assert bucket.level(0) > -1, "charged once"
        assert (await replica.post(headers=KEY, max_tokens=7)).status_code == 429


async def test_a_tenants_concurrency_counts_every_replica(start_replicas, start_worker):
    gate, behave = gated()
    first, second = await start_replicas(await start_worker(behave), **tenant(max_concurrency=2))
    held = [asyncio.create_task(first.post(headers=KEY)) for _ in range(2)]
    theirs = second.parts.tenants.tenants["a"]
    await until(lambda: theirs.active_elsewhere == 2)
    assert (await second.post(headers=KEY)).status_code == 429
    gate.set()
    await asyncio.gather(*held)
    await until(lambda: theirs.active_elsewhere == 0)
    assert (await second.post(headers=KEY)).status_code == 200


async def test_a_stored_response_is_known_at_every_replica_to_its_tenant_only(start_replicas, start_worker):
    first, second = await start_replicas(await start_worker(), **tenant())
    made = (await first.post(RESPONSES, headers=KEY)).json()["id"]
    assert (await second.post(RESPONSES, headers=KEY, previous_response_id=made)).status_code == 200
    other = {"authorization": "Bearer sk-b"}
    assert (await second.post(RESPONSES, headers=other, previous_response_id=made)).status_code == 404


async def test_a_gateway_that_starts_without_redis_serves_and_then_joins(redis, start_gateway, start_worker):
    redis.kill()
    gateway = await start_gateway(await start_worker(), redis_url=redis.url)
    assert (await gateway.post()).status_code == 200
    assert (await gateway.scrape())("cluster_connected") == 0
    redis.start()
    await reports(gateway, "cluster_connected", 1)


async def test_a_replica_that_is_stopped_by_force_still_gives_its_slots_back(redis):
    app = create_app(Settings(redis_url=redis.url))
    with contextlib.suppress(asyncio.CancelledError):
        async with app.router.lifespan_context(app):
            assert redis.client.hlen("tidegate:v1:replicas") == 1
            raise asyncio.CancelledError
    assert redis.client.hlen("tidegate:v1:replicas") == 0


async def test_version_1_of_the_stored_state_is_read(redis, start_gateway, start_worker):
    worker = await start_worker()
    stake = {"total": 8, "using": 5, "need": 5, "ask": 5, "held": 5}
    spending = {"active": 3, "spent": [0, 0], "level": [None, None]}
    standing = {"sequence": 9, "stakes": {worker.url: stake}, "tenants": {"a": spending}, "expires": 4e9}
    redis.client.hset("tidegate:v1:replicas", "an-older-replica", json.dumps(standing))
    redis.client.set("tidegate:v1:response:resp_old", json.dumps(["b", "m", worker.url]))
    gateway = await start_gateway(
        worker, redis_url=redis.url, worker_concurrency=8, **tenant(max_concurrency=3)
    )
    await reports(gateway, "cluster_replicas", 2)
    assert 1 <= (await gateway.scrape())("worker_share") <= 3
    assert (await gateway.post(headers=KEY)).status_code == 429
    other = {"authorization": "Bearer sk-b"}
    assert (await gateway.post(RESPONSES, headers=other, previous_response_id="resp_old")).status_code == 200
    assert all(key.startswith(b"tidegate:v1:") for key in redis.client.scan_iter())


async def test_a_response_that_cannot_be_looked_up_is_not_called_unknown(redis, start_replicas, start_worker):
    first, second = await start_replicas(await start_worker())
    made = (await first.post(RESPONSES)).json()["id"]
    crowd = await asyncio.gather(*[second.post(RESPONSES, previous_response_id=made) for _ in range(120)])
    assert 404 not in {reply.status_code for reply in crowd}
    redis.kill()
    assert (await second.post(RESPONSES, previous_response_id=made)).status_code == 503


async def test_a_tenants_limit_is_split_only_after_the_grace(
    redis, start_replicas, start_worker, monkeypatch
):
    first, _ = await start_replicas(await start_worker(), **tenant(max_concurrency=8))
    monkeypatch.setattr("app.cluster.replica.GRACE", 60)
    redis.kill()
    await reports(first, "cluster_connected", 0)
    limited = first.parts.tenants.tenants["a"]
    assert limited.active_elsewhere == 0
    monkeypatch.setattr("app.cluster.replica.GRACE", 0)
    await until(lambda: limited.active_elsewhere == 4)
