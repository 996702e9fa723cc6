"""The lines of the log keep their members and their words."""

import signal

import pytest

from tests.harness.engines import Engine
from tests.harness.waiting import until
from tests.operations.process import Process
from tests.release.releases import shape

WORDS = {
    *("level", "event", "tenant", "model", "endpoint", "request_type"),
    *("outcome", "status", "error_type", "not_continued", "kind"),
}


async def test_a_requests_line_still_has_every_member(release, traffic):
    gateway = await traffic.run()
    release.is_kept("log", {line["request_id"]: shape(line, WORDS) for line in gateway.log})


async def test_under_uvicorn_signals_still_work_and_events_are_still_told(release, stack, tmp_path):
    workers = [await Engine().start() for _ in range(2)]
    for worker in workers:
        stack.push_async_callback(worker.kill)
    config, environ = tmp_path / "tidegate.yaml", {"OTEL_TRACES_EXPORTER": "pigeon"}
    config.write_text(f"workers: {[worker.url for worker in workers]}")
    settings = {"config": config, "health_interval": 0.05}
    gateway = await stack.enter_async_context(Process(tmp_path, "uvicorn", environ, **settings))
    await until(lambda: gateway.logged("continuation probed"))
    workers[0].routes["/health"] = (500, {})
    await until(lambda: gateway.logged("worker is down"))
    config.write_text("queue_timeout: soon")
    gateway.signal(signal.SIGHUP)
    await until(lambda: gateway.logged("reload refused"))
    gateway.signal(signal.SIGTERM)

    async def is_draining():
        return (await gateway.http.get("/ready")).status_code == 503

    await until(is_draining)
    events = ("continuation probed", "worker is down", "reload refused", "tracing is off")
    today = {event: shape(gateway.logged(event)[0], {"level", "event"}) for event in events}
    for path in ("/live", "/ready", "/health"):
        reply = await gateway.http.get(path)
        today[f"{path} while draining"] = {"status": reply.status_code, "body": shape(reply.json(), WORDS)}
    release.is_kept("process", today)


@pytest.mark.parametrize(("keys", "tenant"), [([], "anonymous"), (["sk-one", "sk-two"], "key-2")])
async def test_a_tenant_with_no_name_still_gets_the_same_one(start_worker, start_gateway, keys, tenant):
    gateway = await start_gateway(await start_worker(), api_keys=keys)
    await gateway.post(headers={"x-api-key": "sk-two"})
    [line] = await until(lambda: gateway.log)
    assert line["tenant"] == tenant
