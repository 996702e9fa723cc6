"""A worker that fails real requests is taken out and let back in. A bad request takes nobody out."""

import asyncio
import itertools

import pytest

from app.workers import breaker
from app.workers.breaker import FAILURES_TO_OPEN, FIRST_PAUSE, LONGEST_PAUSE, SLOW_START, CircuitBreaker
from tests.harness.waiting import until
from tests.migration.seen import assert_whole, stream


def opened():
    it = CircuitBreaker()
    for request in range(FAILURES_TO_OPEN):
        assert it.allows(100, 0) == 100
        it.count_failure(request, 0, 0)
    return it


def test_only_different_requests_that_fail_in_a_row_open_it():
    it = CircuitBreaker()
    for request in range(20):
        it.count_failure(-1, 0, 0)
        it.count_failure(request, 0, 0)
        if request % 3 == 0:
            it.count_success(0, 0)
    assert (it.state(0), opened().state(0)) == ("closed", "open")


def test_two_trials_close_it_and_it_starts_slowly():
    it, now = opened(), FIRST_PAUSE
    assert it.allows(100, now - 0.01) == 0
    it.count_success(began=-1, now=now)  # It began before the breaker opened, so it is no trial.
    for _ in range(2):
        assert it.allows(100, now) == 1
        it.count_success(now, now)
    assert [it.allows(100, now + share * SLOW_START) for share in (0, 0.5, 1)] == [10, 50, 100]


def test_each_failed_trial_doubles_the_pause_up_to_a_minute():
    it, now = opened(), FIRST_PAUSE
    for pause in (4, 8, 16, 32, LONGEST_PAUSE, LONGEST_PAUSE):
        it.count_failure(0, now, now)
        now += pause
        assert (it.state(now - 0.01), it.state(now)) == ("open", "trial")


class Scene:
    """A fails real requests, B serves them."""

    def __init__(self, a, b, gateway):
        self.a, self.b, self.gateway = a, b, gateway
        self._numbers = itertools.count()

    @property
    def worker(self):
        return self.gateway.state_of(self.a)

    def state(self):
        return self.worker.breaker

    async def served(self):
        assert (await self.gateway.post(user=str(next(self._numbers)))).status_code == 200

    async def serve_until(self, condition):
        async def step():
            await self.served()
            return condition()

        await until(step)


@pytest.fixture
def start_scene(start_engine, start_fleet, monkeypatch):
    async def start(pause):
        monkeypatch.setattr(breaker, "FIRST_PAUSE", pause)
        a, b = await start_engine(fails="fault"), await start_engine()
        scene = Scene(a, b, await start_fleet(a, b))
        for _ in range(FAILURES_TO_OPEN):
            await scene.served()
        assert scene.state() != "closed"
        return scene

    return start


async def test_an_open_breaker_spares_clients_a_worker_that_passes_its_probes(start_scene, caplog):
    scene = await start_scene(pause=60)
    for _ in range(5):
        await scene.served()
    assert len(scene.a.calls) == FAILURES_TO_OPEN
    assert "its breaker is open" in caplog.text


async def test_a_failed_request_does_not_queue_for_a_worker_whose_breaker_is_open(start_scene):
    scene = await start_scene(pause=60)
    scene.b.fails = "fault"
    assert (await scene.gateway.post()).status_code == 502


async def test_with_no_other_worker_left_an_open_breaker_gives_way(start_scene):
    scene = await start_scene(pause=60)
    scene.a.fails = None
    await scene.b.kill()
    await scene.served()


async def test_a_trial_answered_with_429_neither_closes_nor_reopens_it(start_scene):
    scene = await start_scene(pause=0.05)
    scene.a.behave = lambda call: call.reply({"error": "Too many requests"}, 429)
    await scene.serve_until(lambda: len(scene.a.calls) > FAILURES_TO_OPEN)
    assert scene.state() == "trial"
    scene.a.behave, scene.a.fails = scene.a.answer, None
    await scene.serve_until(lambda: scene.state() == "closed")
    await until(lambda: 1 < scene.worker.usable_slots < scene.worker.slots)


async def test_trials_go_one_at_a_time(start_scene):
    scene = await start_scene(pause=0.05)
    scene.a.fails, scene.a.gate = None, asyncio.Event()
    await until(lambda: scene.worker.usable_slots)
    burst = asyncio.gather(*[scene.served() for _ in range(6)])
    await until(lambda: len(scene.b.calls) == FAILURES_TO_OPEN + 5 and scene.a.open)
    scene.a.gate.set()
    await burst
    assert len(scene.a.calls) == FAILURES_TO_OPEN + 1


async def test_a_request_that_fails_everywhere_fails_no_trial_that_it_moves_to(start_scene):
    scene = await start_scene(pause=0.2)
    await until(lambda: scene.worker.usable_slots)
    scene.a.fails = None
    await scene.served()  # The first trial. It is B's turn next.
    scene.a.fails = scene.b.fails = "fault"
    assert (await scene.gateway.post()).status_code == 502
    assert (len(scene.a.calls), scene.state()) == (FAILURES_TO_OPEN + 2, "trial")


@pytest.mark.parametrize("limit", [0, 2])
@pytest.mark.parametrize("fails", ["fault", "end"])
async def test_a_poison_request_takes_nobody_out(start_engine, start_fleet, limit, fails):
    workers = [await start_engine(fails=fails) for _ in range(2)]
    gateway = await start_fleet(*workers, migration_limit=limit)
    for _ in range(2 * FAILURES_TO_OPEN + 2):
        assert "upstream_error" in (await gateway.post(stream=True)).text
    assert all(w.up and w.breaker == "closed" for w in gateway.state.workers)
    for worker in workers:
        worker.fails = None
        worker.calls.clear()
    for _ in workers:
        assert_whole(await stream(gateway))
    assert [len(worker.calls) for worker in workers] == [1, 1]
