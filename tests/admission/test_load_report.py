"""What autoscalers see: `GET /load`, and the same document posted to them."""

import logging

import pytest

from tests.harness.gateway import Gateway
from tests.harness.turnstile import Turnstile, pending
from tests.harness.waiting import until
from tests.harness.worker import USAGE, hold


async def load(gateway, model="m"):
    return (await gateway.http.get("/load")).json()["models"][model]


def served(report):
    return report.json["models"]["m"]["totals"]["served"]["requests"]


async def test_load_shows_capacity_demand_and_totals_that_agree_with_the_metrics(start_worker, start_gateway):
    turnstile = Turnstile()
    worker, other = await start_worker(), await start_worker(models=["other"])
    gateway = await start_gateway(worker, other, worker_concurrency=2, queue_size=1)
    await gateway.post()
    assert (await load(gateway))["estimated_wait_seconds"] == 0
    worker.behave = turnstile
    tasks = [await pending(gateway) for _ in range(4)]

    busy, scrape = await load(gateway), await gateway.scrape()
    assert busy["capacity"] == {"workers": 1, "slots": 2}
    assert busy["pending"] == {"running": 2, "queued": 1, "tokens": scrape("workload_pending_tokens")}
    assert busy["estimated_wait_seconds"] > 0
    assert (await load(gateway, "other"))["pending"] == {"running": 0, "queued": 0, "tokens": 0}
    turnstile.open()
    assert [(await task).status_code for task in tasks] == [200, 200, 200, 503]

    scrape, quiet = await gateway.settled(), await load(gateway)
    counts = {outcome: total["requests"] for outcome, total in quiet["totals"].items()}
    assert counts == {"served": 4, "rejected": 1, "errored": 0, "cancelled": 0}
    for outcome, total in quiet["totals"].items():
        assert total["tokens"] == scrape("workload_tokens_total", model="m", outcome=outcome)
    assert quiet["totals"]["rejected"]["tokens"] > 0
    rate = quiet["throughput"]
    assert rate["tokens_per_second"] / rate["requests_per_second"] == pytest.approx(
        USAGE["total_tokens"], 0.05
    )


async def test_load_needs_no_key_and_capacity_heeds_the_overall_cap(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker(), api_keys=["secret"], max_concurrency=3)
    assert (await load(gateway))["capacity"] == {"workers": 1, "slots": 3}


@pytest.fixture
async def receiver(start_worker):
    async def take(call):
        receiver.reports.append(call)
        await receiver.respond(call)

    receiver = await start_worker(routes={"/report/t0ken": take})
    receiver.reports, receiver.respond = [], lambda call: call.reply({})
    receiver.settings = {"load_report_url": f"{receiver.url}/report/t0ken", "load_report_interval": 0.02}
    return receiver


async def test_a_dead_receiver_loses_no_totals_and_is_logged_once(
    receiver, start_worker, start_gateway, caplog
):
    caplog.set_level(logging.INFO, "tidegate")
    await receiver.kill()
    gateway = await start_gateway(await start_worker(), **receiver.settings)
    assert {(await gateway.post()).status_code for _ in range(3)} == {200}
    await until(lambda: "load report" in caplog.text)
    await receiver.start()
    await until(lambda: receiver.reports and served(receiver.reports[-1]) == 3)
    assert receiver.reports[-1].json.keys() == (await gateway.http.get("/load")).json().keys()
    assert caplog.text.count("load report") == 1
    assert not any("t0ken" in str(vars(line)) for line in caplog.records if line.name == "tidegate")


async def test_a_slow_receiver_holds_up_no_request_and_gets_one_post_at_a_time(
    receiver, start_worker, start_gateway
):
    receiver.respond = hold
    gateway = await start_gateway(await start_worker(), **receiver.settings)
    await until(lambda: receiver.reports)
    assert {(await gateway.post()).status_code for _ in range(5)} == {200}
    assert len(receiver.reports) == 1
    receiver.respond = lambda call: call.reply({}, 500)
    receiver.reports[0].reset()
    await until(lambda: len(receiver.reports) > 2)
    assert served(receiver.reports[-1]) == 5


async def test_the_last_totals_are_posted_at_shutdown(receiver, start_worker):
    async with Gateway(
        [await start_worker()], **receiver.settings | {"load_report_interval": 3600}
    ) as gateway:
        await until(lambda: receiver.reports)
        await gateway.post()
    assert [served(report) for report in receiver.reports] == [0, 1]
