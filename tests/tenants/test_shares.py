"""Who gets the slots, and the places in the queue, when there are too few."""

from collections import Counter
from functools import partial

import pytest

from app.errors import ResourceExhausted
from tests.harness.virtual import Site, Traffic


def contest(site, quiet_rate=8, **flood):
    """The neighbour's share of the tokens, of a fleet that answers 8 ordinary requests a second."""
    traffic, tokens = Traffic(site), Counter()
    traffic.arrivals(quiet_rate, 0, 40, partial(traffic.send, "neighbour"))
    traffic.arrivals(80, 0, 40, partial(traffic.send, "flood", **flood))
    for trip in traffic.run():
        if 5 < trip.ended - traffic.start < 40:
            tokens[trip.tenant] += trip.tokens
    return tokens["neighbour"] / tokens.total(), traffic.trips


@pytest.mark.parametrize(
    "flood",
    [
        {},
        {"output": 400, "seconds": 4},
        {"output": 10, "seconds": 0.2},
        {"output": 10, "actual": 200, "seconds": 2},
    ],
    ids=["alike", "longer answers", "shorter answers", "answers far longer than expected"],
)
def test_a_flood_leaves_a_busy_neighbour_half_of_the_tokens(flood):
    assert contest(Site(2, 4), **flood)[0] == pytest.approx(0.5, abs=0.04)


def test_tokens_go_by_weight():
    site = Site(2, 4)
    site.tenant("neighbour").weight = 3
    assert contest(site, quiet_rate=12)[0] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("limit", ["a worker", "the overall cap"])
def test_shares_hold_between_models_that_contend_for(limit):
    site = Site(1, 8, ("m", "other")) if limit == "a worker" else Site(1, 8, max_concurrency=8)
    if limit != "a worker":
        site.add_workers(1, 8, ("other",))
    assert contest(site, model="other")[0] == pytest.approx(0.5, abs=0.04)


def test_a_quiet_tenant_is_never_refused_and_its_unused_share_goes_to_the_flood():
    _, trips = contest(Site(2, 4), quiet_rate=1)
    quiet = [trip for trip in trips if trip.tenant == "neighbour"]
    assert not any(trip.refusal for trip in quiet)
    assert max(trip.waited for trip in quiet) < 1.5
    assert sum(not trip.refusal for trip in trips) > 8 * 40


def order_of_service(site, holder, waiters):
    order = []
    for _ in waiters:
        site.finish(holder)
        (holder,) = site.admission.holders
        order.append(holder)
    return order


def test_time_away_earns_no_credit():
    site = Site()
    for _ in range(50):
        site.finish(site.acquire("regular"))
    holder, waiters = (
        site.acquire("regular"),
        [site.acquire(name) for name in ["returning"] * 4 + ["regular"] * 4],
    )
    names = [permit.request.tenant.name for permit in order_of_service(site, holder, waiters)]
    assert names[:6].count("regular") >= 2


def test_equals_are_served_in_the_order_of_their_arrival():
    site = Site()
    for name in "abc":
        site.admission.release(site.acquire(name), served=False)
    holder, waiters = site.acquire(), [site.acquire(name) for name in "cba"]
    assert order_of_service(site, holder, waiters) == waiters


def test_a_more_urgent_class_goes_first_whatever_it_has_had():
    site = Site()
    holder = site.acquire("web", priority="high", output=10**6)
    low, normal, high = (
        site.acquire("a", priority="low"),
        site.acquire("b"),
        site.acquire("web", priority="high"),
    )
    assert order_of_service(site, holder, range(3)) == [high, normal, low]


def test_a_full_queue_pushes_out_the_hogs_newest_until_the_shares_are_even():
    site = Site(queue_size=4)
    _, *hogs = [site.acquire("hog") for _ in range(5)]
    site.acquire("quiet")
    assert [isinstance(permit.refusal, ResourceExhausted) for permit in hogs] == [False, False, False, True]
    assert hogs[-1].refusal.retry_after > 0
    site.acquire("quiet")
    for name in ("quiet", "hog"):
        with pytest.raises(ResourceExhausted, match="queue is full"):
            site.acquire(name)
    assert sum(permit.refusal is None for permit in hogs) == 2


def test_a_full_queue_pushes_out_a_lower_class_and_never_a_higher_one():
    site = Site(queue_size=3)
    _, low, *high = (
        site.acquire(),
        site.acquire("a", priority="low"),
        *(site.acquire(priority="high") for _ in "12"),
    )
    high.append(site.acquire(priority="high"))
    assert low.refusal is not None
    with pytest.raises(ResourceExhausted):
        site.acquire("quiet")
    assert all(permit.refusal is None for permit in high)


def test_a_new_weight_takes_effect_while_requests_wait():
    site = Site()
    holder, waiters = site.acquire(), [site.acquire(name) for name in "ab" * 12]
    site.tenant("b").weight = 4
    names = [permit.request.tenant.name for permit in order_of_service(site, holder, waiters)]
    assert names[:12].count("b") >= 8
