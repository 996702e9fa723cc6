"""Tenants as their clients and their operator see them."""

import json

import openai
import pytest

from tests.harness.gateway import BODIES, CHAT
from tests.harness.turnstile import Turnstile, pending
from tests.harness.worker import USAGE


def tenant(name, **settings):
    return {"name": name, "key": f"sk-{name}-secret", **settings}


def as_(name, priority=None):
    asked = {"x-tidegate-priority": priority} if priority else {}
    return {"authorization": f"Bearer sk-{name}-secret", **asked}


async def test_a_tenant_sees_and_uses_only_its_models(start_worker, start_gateway):
    worker = await start_worker(models=["m", "big"])
    aliases = {"small": "m", "large": "big"}
    gateway = await start_gateway(
        worker, aliases=aliases, tenants=[tenant("web", models=["m"]), tenant("all")]
    )
    assert {model.id async for model in gateway.sdk("sk-web-secret").models.list()} == {"m", "small"}
    for model, status in (("m", 200), ("small", 200), ("big", 404), ("large", 404)):
        assert (await gateway.post(headers=as_("web"), model=model)).status_code == status
    assert (await gateway.http.get("/v1/models/big", headers=as_("web"))).status_code == 404
    assert (await gateway.post(headers=as_("web"), Model="big")).status_code == 400
    assert (await gateway.post(headers=as_("all"), model="big")).status_code == 200
    assert len(worker.calls) == 3


async def test_waiters_are_served_by_class_and_weight_and_the_header_only_lowers(start_worker, start_gateway):
    turnstile = Turnstile()
    worker = await start_worker(turnstile)
    tenants = [tenant("vip", priority="high"), tenant("heavy", weight=100), tenant("light")]
    gateway = await start_gateway(worker, worker_concurrency=1, tenants=tenants)
    senders = [("vip", None), ("vip", "low"), *[("light", "high")] * 2, *[("heavy", None)] * 2, ("vip", None)]
    tasks = [await pending(gateway, headers=as_(*sender), user=str(n)) for n, sender in enumerate(senders)]
    turnstile.open()
    assert {(await task).status_code for task in tasks} == {200}
    assert "".join(call.json["user"] for call in worker.calls) == "0624531"


async def test_a_quiet_tenant_takes_the_place_of_the_hogs_newest_request(start_worker, start_gateway):
    turnstile, tenants = Turnstile(), [tenant("hog"), tenant("quiet")]
    gateway = await start_gateway(
        await start_worker(turnstile), worker_concurrency=1, queue_size=2, tenants=tenants
    )
    tasks = [
        await pending(gateway, headers=as_(name), stream=True) for name in ("hog", "hog", "hog", "quiet")
    ]
    pushed_out = await tasks.pop(2)
    assert (pushed_out.status_code, pushed_out.json()["error"]["code"]) == (503, "resource_exhausted")
    turnstile.open()
    assert {(await task).status_code for task in tasks} == {200}
    scrape = await gateway.settled()
    assert scrape("tenant_rejections_total", tenant="hog", error_type="overload") == 1
    assert scrape("tenant_rejections_total", tenant="quiet") == 0


async def test_the_concurrency_cap_is_a_429_for_that_tenant_alone(start_worker, start_gateway):
    turnstile, tenants = Turnstile(), [tenant("web", max_concurrency=1), tenant("other")]
    gateway = await start_gateway(await start_worker(turnstile), tenants=tenants)
    tasks = [await pending(gateway, headers=as_(name)) for name in ("web", "web", "other")]
    turnstile.open()
    assert [(await task).status_code for task in tasks] == [200, 429, 200]
    assert (await gateway.post(headers=as_("web"))).status_code == 200


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1}, {"tokens_per_minute": 20}])
async def test_a_limit_per_minute_is_a_429_counted_by_name_and_never_by_key(
    limit, start_worker, start_gateway
):
    worker = await start_worker()
    gateway = await start_gateway(worker, tenants=[tenant("web", **limit)], api_keys=["sk-plain-secret"])
    chat = gateway.sdk("sk-web-secret").chat.completions
    await chat.create(**BODIES[CHAT])
    with pytest.raises(openai.RateLimitError) as raised:
        await chat.create(**BODIES[CHAT])
    assert raised.value.code == "rate_limit_exceeded"
    assert 1000 < int(raised.value.response.headers["retry-after-ms"]) < 60_000
    assert (await gateway.post(headers=as_("plain"))).status_code == 200
    assert len(worker.calls) == 2

    scrape = await gateway.settled()
    assert scrape("model_rejection_total") == 0
    assert scrape("tenant_rejections_total", tenant="web", error_type="rate_limited") == 1
    assert scrape("tenant_requests_total", tenant="web") == 2
    assert scrape("tenant_requests_total", tenant="key-1", outcome="served") == 1
    assert scrape("tenant_tokens_total", tenant="web", direction="input") == USAGE["prompt_tokens"]
    assert scrape("tenant_tokens_total", tenant="web", direction="output") == USAGE["completion_tokens"]
    pages = [(await gateway.http.get(path)).text for path in ("/metrics", "/load")]
    assert "secret" not in json.dumps([pages, gateway.log, raised.value.body])
