"""The conversation with Redis. One script writes all slots, so two replicas cannot both take one."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from app.cluster.state import LEASE, ClusterState, ReplicaState, StoreUnreachable
from app.errors import NoWorkerAvailable
from app.router.response_owners import ResponseOwner

PREFIX = "tidegate:v1"
REPLICAS_KEY = f"{PREFIX}:replicas"  # A hash: replica id to `ReplicaState`, as JSON.
NEWS_CHANNEL = f"{PREFIX}:news"  # A replica's id, when the others should look at once.
RESPONSE_KEY = f"{PREFIX}:response:{{}}"  # [tenant, model, worker URL], as JSON.

TIMEOUT = 1.0
RESPONSE_LIFETIME = 24 * 3600
# Together well below redis-py's 100 connections, so that clients can never crowd out the lease's renewal.
MAX_PENDING_WRITES, MAX_LOOK_UPS = 64, 16

_EXCHANGE = """
local me, mine, lease = ARGV[1], cjson.decode(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local stored, taken, known, reply = redis.call('HGETALL', KEYS[1]), {}, 0, {}
for i = 1, #stored, 2 do
  local state = cjson.decode(stored[i + 1])
  if state.expires < now then
    redis.call('HDEL', KEYS[1], stored[i])
  elseif stored[i] == me then
    if state.sequence > mine.sequence then return redis.error_reply('overtaken by a later call') end
    known = 1
  else
    for name, slots in pairs(state.stakes) do taken[name] = (taken[name] or 0) + slots.held end
    reply[#reply + 1] = stored[i]
    reply[#reply + 1] = stored[i + 1]
  end
end
for name, slots in pairs(mine.stakes) do
  slots.held = math.max(slots.using, math.min(slots.ask, slots.total - (taken[name] or 0)))
end
mine.expires = now + lease
local encoded = cjson.encode(mine)
redis.call('HSET', KEYS[1], me, encoded)
redis.call('EXPIRE', KEYS[1], math.ceil(lease * 10))
if ARGV[4] ~= '' then redis.pcall('PUBLISH', ARGV[4], me) end
return {known, encoded, reply}
"""

_FAILURES = (RedisError, OSError, msgspec.DecodeError)
_decode = msgspec.json.Decoder(ReplicaState).decode


class RedisStore:
    def __init__(self, url: str) -> None:
        self.replica_id = uuid.uuid4().hex[:16]
        self._redis = Redis.from_url(url, socket_connect_timeout=TIMEOUT, retry=Retry(NoBackoff(), 0))
        self._exchange = self._redis.register_script(_EXCHANGE)
        self._writes: set[asyncio.Task[None]] = set()
        self._look_ups = asyncio.Semaphore(MAX_LOOK_UPS)
        self._reachable = False

    async def exchange(self, state: ReplicaState, *, announce: bool) -> ClusterState:
        news = NEWS_CHANNEL if announce else ""
        arguments: list[Any] = [self.replica_id, msgspec.json.encode(state), LEASE, news]
        try:
            async with asyncio.timeout(TIMEOUT):
                known, mine, rest = await self._exchange([REPLICAS_KEY], arguments)
            others = {name.decode(): _decode(data) for name, data in zip(rest[::2], rest[1::2], strict=True)}
            self._reachable = True
            return ClusterState(bool(known), _decode(mine), others)
        except _FAILURES as error:
            self._reachable = False
            raise StoreUnreachable(str(error) or "timed out") from error

    async def listen(self, on_news: Callable[[], None]) -> None:
        """News only hurries the next exchange along, so losing some costs nothing else."""
        while True:
            with contextlib.suppress(*_FAILURES):
                async with self._redis.pubsub(ignore_subscribe_messages=True) as channel:
                    await channel.subscribe(NEWS_CHANNEL)
                    while self._reachable:
                        message = await channel.get_message(timeout=TIMEOUT)
                        if message and message["data"] != self.replica_id.encode():
                            on_news()
            await asyncio.sleep(TIMEOUT)

    async def aclose(self) -> None:
        """Leaves the cluster, so that the others have its slots at once."""
        await asyncio.gather(*self._writes)
        with contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(TIMEOUT):
                await self._redis.hdel(REPLICAS_KEY, self.replica_id)
                await self._redis.publish(NEWS_CHANNEL, self.replica_id)
        with contextlib.suppress(*_FAILURES):
            await self._redis.aclose()

    def publish(self, response_id: str, owner: ResponseOwner) -> None:
        if self._reachable and len(self._writes) < MAX_PENDING_WRITES:
            task = asyncio.create_task(self._write(_response_key(response_id), msgspec.json.encode(owner)))
            self._writes.add(task)
            task.add_done_callback(self._writes.discard)

    async def look_up(self, response_id: str) -> ResponseOwner | None:
        if self._reachable:
            with contextlib.suppress(*_FAILURES):
                async with asyncio.timeout(TIMEOUT):
                    for pause in (0, 0.05):  # Its replica may still be writing it.
                        await asyncio.sleep(pause)
                        async with self._look_ups:
                            if found := await self._redis.get(_response_key(response_id)):
                                return msgspec.json.decode(found, type=ResponseOwner)
                    return None
        raise NoWorkerAvailable("The gateway cannot find out now which worker holds this response.")

    async def _write(self, key: bytes, value: bytes) -> None:
        with contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(TIMEOUT):
                await self._redis.set(key, value, ex=RESPONSE_LIFETIME, nx=True)


def _response_key(response_id: str) -> bytes:
    return RESPONSE_KEY.format(response_id).encode(errors="replace")
