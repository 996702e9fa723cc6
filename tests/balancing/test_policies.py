"""`least_load`, `round_robin`, shared workers, and each way of tying requests together over real sockets."""

from collections import Counter

import pytest

from tests.harness.gateway import CHAT, COMPLETIONS
from tests.harness.turnstile import Turnstile, pending
from tests.harness.virtual import Site, affinity

SYSTEM = "You advise on tides. " * 200


def test_least_load_goes_by_outstanding_work_and_not_by_requests():
    site = Site(2, 16, routing="least_load")
    large = site.acquire(prompt=990, output=10)
    assert large.worker not in {site.acquire(prompt=90, output=10).worker for _ in range(10)}
    assert site.acquire().worker is large.worker


def test_least_load_is_relative_to_slots():
    site = Site(1, 10, routing="least_load")
    site.add_workers(1, 30)
    for _ in range(20):
        site.acquire()
    assert [len(worker.load.permits) for worker in site.workers] == [5, 15]


def test_round_robin_takes_turns_whatever_the_load_and_skips_a_full_worker():
    site = Site(3, 2, routing="round_robin")
    permits = [site.acquire(prompt=prompt) for prompt in (10**6, 1, 1, 1, 1, 1)]
    assert [permit.worker for permit in permits] == site.workers * 2
    site.finish(permits[1])
    assert site.acquire().worker is site.workers[1]


@pytest.mark.parametrize("policy", ["prefix", "least_load", "round_robin"])
def test_a_large_fleet_is_loaded_evenly_under_one_system_prompt(policy):
    site = Site(100, 16, routing=policy)
    for number in range(600):
        site.acquire(affinity=affinity([{"content": SYSTEM}, {"content": str(number)}]))
    assert max(len(worker.load.permits) for worker in site.workers) <= 10


async def test_a_worker_shares_its_slots_among_its_models(start_worker, start_gateway):
    turnstile = Turnstile()
    worker = await start_worker(turnstile, models=["m", "other"])
    gateway = await start_gateway(worker, worker_concurrency=2)
    tasks = [await pending(gateway, model=model) for model in ("m", "m", "other", "m", "other")]
    scrape = await gateway.scrape()
    assert (scrape("worker_active_requests"), scrape("queue_depth", model="other")) == (2, 2)
    turnstile.open()
    assert {(await task).status_code for task in tasks} == {200}
    assert worker.peak <= 2


def history(name, turn):
    return [f"{name} says {n}: " + f"{name * n} " * 30 for n in range(1, 2 * turn + 2)]


TIES = {
    "messages": lambda name, turn: {
        "messages": [{"content": text} for text in (SYSTEM, *history(name, turn))]
    },
    "prompt": lambda name, turn: {"path": COMPLETIONS, "prompt": SYSTEM + "".join(history(name, turn))},
    "x-session-id": lambda name, turn: {
        "headers": {"x-session-id": name},
        "messages": [{"content": str(turn)}],
    },
    "prompt_cache_key": lambda name, turn: {"prompt_cache_key": name, "messages": [{"content": str(turn)}]},
}


@pytest.mark.parametrize("tie", TIES)
async def test_by_default_a_conversation_returns_to_its_worker(tie, start_worker, start_gateway):
    workers = [await start_worker() for _ in range(3)]
    gateway, names = await start_gateway(*workers), "abcdefghijklmn"
    for turn in range(2):
        for name in names:
            assert (await gateway.post(**TIES[tie](name, turn), user=name)).status_code == 200
    seen = [Counter(call.json["user"] for call in worker.calls) for worker in workers]
    assert {turns for users in seen for turns in users.values()} == {2}
    assert sum(map(bool, seen)) > 1


@pytest.mark.parametrize("policy", ["least_load", "round_robin"])
async def test_the_other_policies_ignore_the_cache(policy, start_worker, start_gateway):
    workers = await start_worker(), await start_worker()
    gateway = await start_gateway(*workers, routing=policy)
    for _ in range(4):
        await gateway.post(CHAT, {"x-session-id": "s"})
    assert [len(worker.calls) for worker in workers] == [2, 2]
