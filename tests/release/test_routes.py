"""Routes keep their methods, and their replies keep their statuses and members."""

import re

from tests.harness.waiting import until
from tests.release.releases import shape
from tests.release.traffic import ADMIN, headers

WORDS = {
    *("status", "object", "owned_by", "code", "type", "source", "state", "breaker"),
    *("kind", "migration_type", "not_continued", "overridden"),
}
LIMITS = {
    "worker_concurrency": 4,
    "max_concurrency": "2k",
    "queue_size": None,
    "queue_timeout": "10s",
    "queue_target": "500ms",
    "kv_cache_threshold": "90%",
    "engine_queue_threshold": 8,
    "migration_limit": 1,
    "response_timeout": "2m",
    "stall_timeout": 30,
}


class Replies(dict):
    def __init__(self, gateway, key):
        self.http, self.key = gateway.http, key

    async def ask(self, route, note="", *, keep=WORDS, **options):
        reply = await self.http.request(*route.split(), **{"headers": self.key} | options)
        kind = reply.headers.get("content-type", "").partition(";")[0]
        described = {"status": reply.status_code, "content-type": kind}
        if kind == "application/json" and reply.content:
            described["body"] = shape(reply.json(), keep)
        self[f"{route} {note}".strip()] = described


async def test_every_route_is_still_described_and_served(release, traffic):
    gateway = await traffic.run()
    paths = (await gateway.http.get("/openapi.json")).json()["paths"]
    described = {re.sub(r"{\w+}", "{}", path): sorted(map(str.upper, paths[path])) for path in paths}
    release.is_kept("routes", {"described": described, "statuses": traffic.statuses})


async def test_probes_and_lists_of_models_still_have_every_member(release, traffic):
    gateway = await traffic.start(aliases={"org/alias": "m"})
    keyless, client = Replies(gateway, {}), Replies(gateway, headers("models"))
    for path in ("/live", "/ready", "/health", "/console"):
        await keyless.ask(f"HEAD {path}")
    for path in ("/live", "/ready", "/health", "/load", "/metrics", "/docs", "/console", "/v1/models", "/no"):
        await keyless.ask(f"GET {path}")
    for path in ("/v1/models", "/v1/models/m", "/v1/models/org/alias", "/v1/models/other"):
        await client.ask(f"GET {path}", "with a key", keep={"id", *WORDS})
    release.is_kept("replies", keyless | client)


async def test_the_load_report_is_still_posted(release, start_worker, start_gateway):
    reports = []

    async def receive(call):
        reports.append(call.json)
        await call.reply({})

    worker = await start_worker(routes={"/report": receive})
    await start_gateway(worker, load_report_url=f"{worker.url}/report", load_report_interval=0.02)
    await until(lambda: reports and reports[-1]["models"])
    release.is_kept("load-report", shape(reports[-1]))


async def test_the_admin_api_still_tells_of_requests(release, traffic):
    admin = Replies(await traffic.run(), ADMIN)
    await admin.ask("GET /admin/overview")
    await admin.ask("GET /admin/overview", "with a client's key", headers=headers("client"))
    for request_id in ("streamed", "moved", "broken", "refused", "held", "unknown"):
        await admin.ask(f"GET /admin/requests/{request_id}")
    release.is_kept("admin-requests", dict(admin))


async def test_the_admin_api_still_changes_workers(release, traffic, start_worker):
    admin, entry = Replies(await traffic.start(), ADMIN), {"url": (await start_worker()).url, "name": "third"}
    await admin.ask("GET /admin/workers")
    await admin.ask("POST /admin/workers/second/drain?move=true")
    async with traffic.holding():
        await admin.ask("GET /admin/requests/held")
        await admin.ask("POST /admin/workers/first/drain")
        await admin.ask("POST /admin/workers/first/resume")
        await admin.ask("DELETE /admin/workers/second@127.0.0.1")
        await admin.ask("DELETE /admin/workers/first?move=true")
        await admin.ask("POST /admin/workers", json=entry)
        await admin.ask("POST /admin/workers", "again", json=entry)
        await admin.ask("POST /admin/workers/unknown/drain")
    release.is_kept("admin-workers", dict(admin))


async def test_the_admin_api_still_changes_limits(release, traffic):
    admin, keep = Replies(await traffic.start(), ADMIN), {"limits", *WORDS}
    await admin.ask("GET /admin/limits", keep=keep)
    await admin.ask("PATCH /admin/limits", keep=keep, json=LIMITS)
    await admin.ask("PATCH /admin/limits", "wrongly", json={"queue_timeout": "soon"})
    await admin.ask("DELETE /admin/limits", keep=keep)
    release.is_kept("admin-limits", dict(admin))
