"""Who is refused, and when."""

import statistics
from functools import partial

import pytest

from app.errors import ResourceExhausted
from tests.harness.virtual import Site, Traffic


def test_a_request_that_would_outwait_the_timeout_is_refused_at_once():
    site = Site(slots=2, queue_timeout=30)
    site.teach(8)
    admitted = [site.acquire() for _ in range(2 + 7)]  # The seventh waits (8 + 6 * 8) / 2 s.
    with pytest.raises(ResourceExhausted, match="about 32 s"):
        site.acquire()
    assert all(permit.refusal is None for permit in admitted)


def test_the_estimate_follows_the_size_of_the_waiting_work():
    def wait_behind(output):
        site = Site()
        site.teach(1)
        for _ in range(11):
            site.acquire(output=output)
        return site.queue().expected_wait(None, site.now)

    assert wait_behind(100) == pytest.approx(11)
    assert wait_behind(10) == pytest.approx(1.2, abs=0.05)
    assert wait_behind(10**6) == pytest.approx(22)


def test_the_estimate_follows_a_change_of_capacity_at_once():
    site = Site(slots=2)
    site.teach(1)
    for _ in range(22):
        site.acquire()
    assert site.queue().expected_wait(None, site.now) == pytest.approx(10.5)
    site.add_workers(1, 2)
    assert site.queue().expected_wait(None, site.now) == pytest.approx(4.75)


@pytest.mark.parametrize("known_speed", [None, 1])
def test_slots_that_have_stopped_draining_are_not_queued_for(known_speed):
    site = Site(queue_target=30)
    if known_speed:
        site.teach(known_speed)
    for _ in range(3):
        site.acquire()
    site.now += 20
    with pytest.raises(ResourceExhausted, match="about 40 s"):
        site.acquire()


def test_a_slow_first_answer_is_not_taken_for_sustained_overload():
    site = Site()
    for _ in range(3):
        site.acquire()
        site.now += 4
    assert site.acquire().refusal is None


def test_a_burst_before_the_first_answer_is_thinned_out_once_the_speed_is_known():
    site = Site(slots=2, queue_timeout=30)
    first, _, *waiting = [site.acquire() for _ in range(2 + 20)]
    site.now += 6
    site.admission.tick()
    assert not any(permit.refusal for permit in waiting)
    site.finish(first)
    site.admission.tick()
    # Two slots start 9 or 10 of them in the 24 s that are left. A few more get the benefit of the doubt.
    assert [bool(permit.refusal) for permit in waiting] == [False] * 12 + [True] * 8


def test_a_request_that_will_make_it_is_not_thinned_out():
    site = Site(queue_timeout=30)
    site.teach(9.9)
    permits = [site.acquire() for _ in range(4)]
    for permit in permits:
        assert permit.worker
        for _ in range(99):
            site.now += 0.1
            site.admission.tick()
        site.finish(permit)


def test_a_brief_burst_is_absorbed():
    traffic = Traffic(Site(2, 4))
    traffic.arrivals(3, 0, 30, traffic.send)
    for _ in range(55):
        traffic.after(10, traffic.send)
    burst = [trip for trip in traffic.run() if trip.arrived == traffic.start + 10]
    assert not any(trip.refusal for trip in burst)
    assert max(trip.waited for trip in burst) > 5


@pytest.mark.parametrize(("load", "seed"), [(2, 1), (5, 2), (10, 3)])
def test_sustained_overload_keeps_the_queue_short_and_the_slots_busy(load, seed):
    traffic = Traffic(Site(2, 4), seed)
    traffic.arrivals(8 * load, 0, 50, traffic.send)
    trips = [trip for trip in traffic.run() if trip.arrived > traffic.start + 20]
    served = [trip for trip in trips if not trip.refusal]
    assert statistics.median(trip.waited for trip in served) == pytest.approx(2, abs=0.4)
    assert max(trip.waited for trip in served) < 3.5
    assert len(served) > 0.95 * 8 * 30
    assert all(trip.waited == 0 for trip in trips if trip.refusal)


def test_a_burst_is_absorbed_again_once_overload_has_passed():
    traffic = Traffic(Site(2, 4))
    traffic.arrivals(30, 0, 12, traffic.send)
    for _ in range(55):
        traffic.after(25, traffic.send)
    trips = traffic.run()
    assert any(trip.refusal for trip in trips[:-55])
    assert not any(trip.refusal for trip in trips[-55:])


def test_a_class_that_would_starve_is_refused_rather_than_left_to_time_out():
    traffic = Traffic(Site(2, 4, queue_size=1000))
    traffic.arrivals(10, 0, 90, partial(traffic.send, "web", priority="high"))
    traffic.arrivals(4, 0, 90, partial(traffic.send, "batch", priority="low"))
    batch = [trip for trip in traffic.run() if trip.tenant == "batch" and trip.arrived > traffic.start + 20]
    assert sum(trip.waited > 10 for trip in batch) < 0.05 * len(batch)
