"""Each failure keeps its status, code, type, headers and `error_type`, in OpenAI's and Anthropic's forms."""

import asyncio

import httpx

from tests.harness.gateway import CHAT, MESSAGES, RESPONSES, events
from tests.harness.other_apis import stream_of
from tests.harness.waiting import until
from tests.harness.worker import WORDS, answer, hold
from tests.release.releases import shape

PATHS = (CHAT, MESSAGES)
HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "www-authenticate")
KEPT = {"type", "code"}
MISTAKE = {"error": {"message": "Too long.", "type": "BadRequestError", "param": None, "code": "too_long"}}


class Failures(dict):
    def __init__(self, gateway):
        self.gateway = gateway

    async def post(self, case, paths=PATHS, key="sk-web", **fields):
        for path in paths:
            headers = {"x-request-id": f"{case}:{path}", "x-api-key": key}
            await self.note(case, path, await self.gateway.post(path, headers=headers, **fields))

    async def note(self, case, path, reply):
        request_id = reply.headers["x-request-id"]
        [line] = await until(lambda: [line for line in self.gateway.log if line["request_id"] == request_id])
        body = events(reply)[-1] if reply.status_code == 200 else reply.json()
        headers = {name: reply.headers[name] for name in HEADERS if name in reply.headers}
        self.setdefault(case, {})[path] = {
            "status": reply.status_code,
            "error_type": line["error_type"],
            "headers": {name: "<digits>" if text.isdigit() else text for name, text in headers.items()},
            "body": shape(body, KEPT),
        }


async def misbehave(call):
    case = call.headers["x-request-id"].partition(":")[0]
    refusals = {
        "refused-by-worker": (MISTAKE, 400),
        "route-not-served": ({"detail": "Not Found"}, 404),
        "worker-failed": ({"error": "Out of memory."}, 500),
        "worker-busy": ({"error": "Busy."}, 503),
    }
    if case in refusals:
        await call.reply(*refusals[case])
    elif case == "stream-broken" and call.path == CHAT:
        await call.begin_answer(WORDS)
        await call.end()
    elif case == "stream-broken":
        opening, output, _ = stream_of(call, WORDS)
        await call.start()
        await call.send(b"".join(opening + output))
        await call.end()
    else:
        await answer(call)


async def test_a_clients_mistakes_are_still_told_as_they_were(release, start_worker, start_gateway):
    tenants = {"web": {"key": "sk-web"}, "rare": {"key": "sk-rare", "requests_per_minute": 1}}
    gateway = await start_gateway(await start_worker(misbehave), tenants=tenants, max_body_bytes=1000)
    failures = Failures(gateway)
    await failures.post("wrong-type", stream="yes")
    await failures.post("refused-by-worker")
    await failures.post("wrong-key", key="sk-other")
    await failures.post("unknown-model", model="other")
    await failures.post("unknown-response", [RESPONSES], previous_response_id="resp_other")
    await failures.post("too-large", user="x" * 1000)
    await gateway.post(headers={"x-api-key": "sk-rare"})
    await failures.post("over-its-limit", key="sk-rare")
    await failures.post("route-not-served", ["/v1/rerank", MESSAGES])
    scrape = await gateway.scrape()
    for error_type in ("validation", "auth", "not_found", "rate_limited"):
        assert scrape("requests_total", error_type=error_type)
    release.is_kept("errors-of-clients", dict(failures))


async def test_the_fleets_failures_are_still_told_as_they_were(release, start_worker, start_gateway):
    worker = await start_worker(misbehave)
    gateway = await start_gateway(worker, queue_size=0)
    failures = Failures(gateway)
    await failures.post("stream-broken", [*PATHS, RESPONSES], stream=True)
    await failures.post("worker-failed")
    await failures.post("worker-busy")
    worker.routes["/health"] = (500, {})

    async def is_down():
        return (await gateway.http.get("/health")).status_code == 503

    await until(is_down)
    await failures.post("no-worker-up")
    failures["no-worker-up"]["/health"] = (await gateway.http.get("/health")).json()
    release.is_kept("errors-of-workers", dict(failures))


async def test_timeouts_are_still_told_as_they_were(release, start_worker, start_gateway):
    worker = await start_worker(hold)
    failures = Failures(await start_gateway(worker, response_timeout=0.05))
    await failures.post("worker-silent")
    failures.gateway = await start_gateway(worker, stall_timeout=0.05)
    for path in PATHS:
        await failures.note("upload-stalled", path, await stall_an_upload(failures.gateway, path))
    release.is_kept("errors-of-time", dict(failures))


async def stall_an_upload(gateway, path):
    url = httpx.URL(gateway.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(f"POST {path} HTTP/1.1\r\nhost: gateway\r\ncontent-length: 9\r\n\r\n{{".encode())
    status, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = httpx.Headers([tuple(field.split(": ", 1)) for field in fields])
    body = await reader.readexactly(int(headers["content-length"]))
    writer.close()
    return httpx.Response(int(status.split()[1]), headers=headers, content=body)
