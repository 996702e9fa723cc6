"""A gateway, and a request for every route and outcome. A request's id tells the worker what to do."""

import asyncio
import contextlib

from tests.harness.gateway import BODIES, CHAT, RESPONSES
from tests.harness.other_apis import response
from tests.harness.waiting import until
from tests.harness.worker import TEXT, WORDS, answer, hold

PATHS = [
    f"/v1/{name}"
    for name in (
        *("chat/completions", "completions", "embeddings", "responses"),
        *("messages", "messages/count_tokens", "rerank", "images/generations"),
    )
]
ADMIN = {"authorization": "Bearer sk-admin"}
TENANTS = [
    {"name": "web", "keys": ["sk-web"]},
    {"name": "rare", "keys": ["sk-rare"], "requests_per_minute": 1},
]


def headers(request_id, key="sk-web"):
    return {"x-request-id": request_id, "authorization": f"Bearer {key}"}


class Traffic:
    def __init__(self, start_worker, start_gateway):
        self._start_worker, self._start_gateway = start_worker, start_gateway
        self._seen = []
        self.statuses = {}

    async def start(self, **settings):
        first, second = [await self._start_worker(self._behave) for _ in range(2)]
        self.gateway = await self._start_gateway(
            {"url": first.url, "name": "first"},
            {"url": f"dns+{second.url}", "name": "second"},
            admin_key="sk-admin",
            tenants=TENANTS,
            max_concurrency=1,
            **settings,
        )

        async def both_are_up():
            return (await self.gateway.scrape())("worker_up") == 2

        await until(both_are_up)
        return self.gateway

    async def run(self):
        gateway = await self.start()
        replies = {path: await self.send(f"POST {path}") for path in PATHS}
        stored = f"{RESPONSES}/{replies[RESPONSES].json()['id']}"
        for method, tail in (("GET", ""), ("POST", "/cancel"), ("DELETE", "")):
            await self.send(f"{method} {RESPONSES}/ID{tail}", url=stored + tail)
        for request_id in ("streamed", "moved-early", "moved"):
            await self.send(request_id=request_id, stream=True)
        await self.send(request_id="broken", stream=True, n=2)
        await self.send(request_id="unknown-model", model="other")
        for request_id in ("allowed", "limited"):
            await self.send(request_id=request_id, key="sk-rare")
        async with self.holding():
            await gateway.http.patch("/admin/limits", headers=ADMIN, json={"queue_size": 0})
            await self.send(request_id="refused")
        await until(lambda: len(gateway.log) == len(self.statuses) + 1)
        return gateway

    async def send(self, route=f"POST {CHAT}", *, request_id=None, url=None, key="sk-web", **fields):
        method, path = route.split()
        request_id, body = request_id or f"{method}:{path}", None if url else BODIES[path] | fields
        reply = await self.gateway.http.request(
            method, url or path, json=body, headers=headers(request_id, key)
        )
        self.statuses[request_id] = reply.status_code
        return reply

    @contextlib.asynccontextmanager
    async def holding(self):
        """A request has the only slot until the block ends, and then its client leaves."""
        held = asyncio.create_task(self.gateway.post(headers=headers("held")))
        try:
            await until(lambda: "held" in self._seen)
            yield
        finally:
            held.cancel()
            await asyncio.gather(held, return_exceptions=True)

    async def _behave(self, call):
        request_id = call.headers["x-request-id"]
        again = request_id in self._seen
        self._seen.append(request_id)
        if request_id == "held":
            await hold(call)
        elif request_id == "moved-early" and not again:
            await call.reply({"error": "Out of memory."}, 500)
        elif request_id in ("moved", "broken") and not again:
            await call.begin_answer(WORDS[:3])
            await call.end()
        elif request_id == "moved":
            await call.begin_answer()
            await call.end_answer(WORDS[3:])
        elif call.path.startswith(f"{RESPONSES}/"):
            await call.reply(response(call, TEXT) | {"id": call.path.split("/")[3]})
        else:
            await answer(call)
