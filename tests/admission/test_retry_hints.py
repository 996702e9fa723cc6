"""When the refused are told to come back."""

import math
from itertools import pairwise

import pytest

from app.errors import ResourceExhausted
from tests.harness.turnstile import Turnstile, pending
from tests.harness.virtual import Site, Traffic


def full_site(seconds=1):
    site = Site(slots=10, queue_size=0)
    site.teach(seconds)
    return site, [site.acquire() for _ in range(10)]


def hint(site, tenant="t"):
    with pytest.raises(ResourceExhausted) as refusal:
        site.acquire(tenant)
    return refusal.value.retry_after


def test_the_hint_follows_the_speed_of_the_workers():
    assert hint(full_site(1)[0]) == pytest.approx(0.3)
    assert hint(full_site(20)[0]) == pytest.approx(6)


def test_the_refused_are_brought_back_at_half_of_the_drain_rate_and_within_a_minute():
    site, _ = full_site()
    hints = [hint(site) for _ in range(400)]
    assert [later - earlier for earlier, later in pairwise(hints[:100])] == pytest.approx([0.2] * 99)
    assert max(hints) == 60


def test_one_tenants_flood_does_not_put_off_another():
    site, _ = full_site()
    assert max(hint(site, "flood") for _ in range(400)) == 60
    assert hint(site, "quiet") < 1


def test_many_tenants_do_not_all_get_the_same_turn():
    site, _ = full_site()
    assert [hint(site, f"t{number}") for number in range(50)][-1] == pytest.approx(10.1)


def test_an_overload_that_has_passed_does_not_lengthen_later_hints():
    site, permits = full_site()
    for _ in range(400):
        hint(site)
    for _ in range(15):
        site.now += 1
        for _ in range(10):
            site.finish(permits.pop(0))
            permits.append(site.acquire())
    assert hint(site) < 1


@pytest.mark.parametrize("seed", range(3))
def test_after_a_burst_the_refused_succeed_within_two_retries(seed):
    traffic, retried = Traffic(Site(2, 8), seed), []

    def call(retries=0):
        def then(trip):
            if trip.refusal and retries < 2:
                delay = trip.refusal.retry_after * traffic.chance.uniform(1, 1.25)
                traffic.after(delay, lambda: call(retries + 1))
            elif retries:
                retried.append(not trip.refusal)

        traffic.send(then=then)

    traffic.arrivals(8, 0, 70, call)
    traffic.arrivals(40, 5, 15, call)
    traffic.run()
    assert len(retried) > 200
    assert sum(retried) >= 0.9 * len(retried)


async def test_a_503_carries_both_headers_and_no_two_clients_get_the_same_moment(start_worker, start_gateway):
    turnstile = Turnstile()
    gateway = await start_gateway(await start_worker(turnstile), worker_concurrency=1, queue_size=0)
    holder = await pending(gateway)
    refusals = [await gateway.post() for _ in range(6)]
    assert {refusal.json()["error"]["code"] for refusal in refusals} == {"resource_exhausted"}
    delays = [int(refusal.headers["retry-after-ms"]) for refusal in refusals]
    assert [int(r.headers["retry-after"]) for r in refusals] == [math.ceil(ms / 1000) for ms in delays]
    assert len(set(delays)) > 3
    assert delays[0] < delays[-1] < 60_000
    turnstile.open()
    assert (await holder).status_code == 200


async def test_a_hopeless_wait_is_refused_while_the_queue_has_room(start_worker, start_gateway):
    turnstile = Turnstile()
    worker = await start_worker(turnstile)
    gateway = await start_gateway(worker, worker_concurrency=1, queue_timeout=30)
    holder = await pending(gateway, max_tokens=100)
    (permit,) = gateway.parts.admission.holders
    gateway.parts.admission.queue(permit.pool).estimator.observe(300, permit.effort)
    refusal = await gateway.post()
    assert refusal.status_code == 503
    assert "The wait for a slot would be about" in refusal.json()["error"]["message"]
    assert int(refusal.headers["retry-after"]) > 30
    turnstile.open()
    await holder
    assert len(worker.calls) == 1
