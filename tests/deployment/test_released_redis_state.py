"""Today's gateway shares a Redis with replicas of each release, as it does during a rolling upgrade.

A release's `redis.yaml` is what two of its replicas wrote in `write_state`. Loading it changes only the
worker's address and the end of each lease.
"""

import asyncio
import json

import msgspec
import pytest

from tests.deployment.redis_server import RedisServer
from tests.harness.gateway import RESPONSES
from tests.harness.waiting import until
from tests.harness.worker import answer, hold
from tests.release.releases import FOLDERS, Release, losses, shape

REPLICAS, NEWS, RESPONSE = "tidegate:v1:replicas", "tidegate:v1:news", "tidegate:v1:response:"
SLOTS, CAP = 8, 6
HELD = ("web", "web", "free", "free")
SETTINGS = {
    "worker_concurrency": SLOTS,
    "max_concurrency": CAP,
    "queue_size": 0,
    "api_keys": ["sk-plain"],
    "tenants": {
        "web": {"key": "sk-web", "max_concurrency": 2},
        "batch": {"key": "sk-batch", "requests_per_minute": 1},
        "wordy": {"key": "sk-wordy", "tokens_per_minute": 10},
        "free": {"key": "sk-free"},
    },
}


# What version 1 decodes each value into. It ignores other members, and refuses other types.
class Stake(msgspec.Struct):
    total: int
    using: int
    need: int
    ask: int
    held: int


class Spending(msgspec.Struct):
    active: int
    spent: tuple[float, float]
    level: tuple[float | None, float | None]


class Standing(msgspec.Struct):
    sequence: int
    stakes: dict[str, Stake]
    tenants: dict[str, Spending]
    expires: float


Holding = tuple[str, str, str]


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def worker(start_worker):
    async def behave(call):
        await (hold if call.json.get("user") == "held" else answer)(call)

    return await start_worker(behave)


@pytest.fixture
def start_replica(redis, worker, start_gateway):
    return lambda: start_gateway(worker, redis_url=redis.url, **SETTINGS)


@pytest.fixture
def start_held(stack):
    def start(gateway, tenant):
        task = asyncio.create_task(gateway.post(headers=key(tenant), user="held"))
        stack.push_async_callback(asyncio.wait, [task])
        stack.callback(task.cancel)

    return start


def key(tenant):
    return {"authorization": f"Bearer sk-{tenant}"}


async def reports(gateway, name, value):
    async def true():
        return (await gateway.scrape())(name) == value

    await until(true)


async def write_state(redis, worker, start_replica, start_held):
    """One replica has spent, stored and has requests in flight. The other is idle."""

    def settled():
        stored = {name.decode(): text.decode() for name, text in redis.client.hgetall(REPLICAS).items()}
        stakes = [msgspec.json.decode(text, type=Standing).stakes for text in stored.values()]
        shares = sorted((each["*"].using, each["*"].held, each[worker.url].held) for each in stakes)
        return shares == [(0, 1, 2), (4, 5, 6)] and stored

    with redis.client.pubsub(ignore_subscribe_messages=True) as channel:
        channel.subscribe(NEWS)
        busy, idle = await start_replica(), await start_replica()
        for replica in (busy, idle):
            await reports(replica, "worker_share", SLOTS / 2)
        owners = {}
        for tenant in ("free", "plain", "batch", "wordy"):
            owners[tenant] = (await busy.post(RESPONSES, headers=key(tenant))).json()["id"]
        for tenant in HELD:
            start_held(busy, tenant)
        await until(lambda: len(worker.open) == len(HELD))
        replicas, news = await until(settled), await until(channel.get_message)
    await until(lambda: redis.client.exists(*(RESPONSE + made for made in owners.values())) == len(owners))
    names = sorted(name.decode() for name in redis.client.scan_iter())
    return {
        "worker": worker.name,
        "owners": owners,
        "lifetimes": {name: redis.client.ttl(name) for name in names},
        "hashes": {REPLICAS: replicas},
        "strings": {name: redis.client.get(name).decode() for name in names if name.startswith(RESPONSE)},
        "channels": {news["channel"].decode(): news["data"].decode()},
    }


def load_state(state, redis, worker):
    """Returns the busy replica's stakes, and the idle one's id."""
    standings = {}
    for name, text in state["strings"].items():
        redis.client.set(name, text.replace(state["worker"], worker.name), ex=state["lifetimes"][name])
    for replica, text in state["hashes"][REPLICAS].items():
        standings[replica] = standing = json.loads(text.replace(state["worker"], worker.name))
        redis.client.hset(REPLICAS, replica, json.dumps(standing | {"expires": redis.client.time()[0] + 60}))
    idle, busy = sorted(standings, key=lambda replica: standings[replica]["stakes"]["*"]["using"])
    return standings[busy]["stakes"], idle


@pytest.fixture
async def upgraded(release, redis, worker, start_replica):
    """Today's gateway, in place of the release's idle replica."""
    stakes, idle = load_state(release.read("redis"), redis, worker)
    redis.client.hdel(REPLICAS, idle)
    gateway = await start_replica()
    await reports(gateway, "worker_share", SLOTS - stakes[worker.url]["held"])
    return gateway


async def test_the_release_can_read_what_is_written_today(release, redis, worker, start_replica, start_held):
    today = await write_state(redis, worker, start_replica, start_held)
    if release.recording:
        release.write("redis", today)

    def meaning(state):
        def read(text, kind):
            msgspec.json.decode(text, type=kind)
            return json.loads(text.replace(state["worker"], "WORKER"))

        names = {tenant: RESPONSE + made for tenant, made in state["owners"].items()}
        standings = [read(text, Standing) for text in state["hashes"][REPLICAS].values()]
        for spending in (each for standing in standings for each in standing["tenants"].values()):
            for pair in ("spent", "level"):
                spending[pair] = dict(zip(("requests", "tokens"), spending[pair], strict=True))
        return {
            "standings": shape(standings, keep={"total", "using", "held", "active", "spent"}),
            "responses": {
                tenant: str(read(state["strings"][name], Holding)) for tenant, name in names.items()
            },
            "hours": {tenant: round(state["lifetimes"][name] / 3600) for tenant, name in names.items()},
            "minutes": round(state["lifetimes"][REPLICAS] / 60),
            "news names a replica": state["channels"][NEWS] in state["hashes"][REPLICAS],
        }

    assert not list(losses(meaning(release.read("redis")), meaning(today)))
    await until(lambda: redis.client.pubsub_numsub(NEWS)[0][1] == 2)


async def test_no_slot_is_taken_while_old_replicas_hold_them_all(release, redis, worker, start_replica):
    load_state(release.read("redis"), redis, worker)
    gateway = await start_replica()
    await reports(gateway, "cluster_replicas", 3)
    assert (await gateway.post(headers=key("free"))).json()["error"]["code"] == "resource_exhausted"
    assert ((await gateway.scrape())("worker_share"), worker.calls) == (0, [])


async def test_the_overall_cap_counts_what_an_old_replica_holds(upgraded, worker, start_held):
    start_held(upgraded, "free")
    await until(lambda: worker.open)
    assert (await upgraded.post(headers=key("free"))).status_code == 503
    assert len(worker.calls) == 1 < (await upgraded.scrape())("worker_share")


@pytest.mark.parametrize("tenant", ["web", "batch", "wordy"])
async def test_what_a_tenant_has_used_at_an_old_replica_still_counts(upgraded, tenant):
    assert (await upgraded.post(headers=key(tenant))).status_code == 429
    assert (await upgraded.post(headers=key("free"))).status_code == 200


@pytest.mark.parametrize(("owner", "other"), [("free", "plain"), ("plain", "free")])
async def test_a_response_that_an_old_replica_stored_is_its_owners_alone(release, upgraded, owner, other):
    made = release.read("redis")["owners"][owner]
    for tenant, status in ((other, 404), (owner, 200)):
        reply = await upgraded.post(RESPONSES, headers=key(tenant), previous_response_id=made)
        assert reply.status_code == status
