"""A sick fleet does not multiply its own load, and a dead worker's requests all move."""

import asyncio
from time import monotonic

import openai
import pytest

from app.router.retry_budget import PER_REQUEST, PER_SECOND, RESERVE, RetryBudget
from tests.harness.gateway import BODIES, CHAT
from tests.harness.waiting import until
from tests.migration.seen import Live, assert_whole

MANY = int(RESERVE) + 10


def test_the_budget_refills_with_requests_and_time_up_to_its_reserve():
    budget = RetryBudget()
    assert sum(budget.spend(100) for _ in range(50)) == 20
    budget.earn(10 * PER_REQUEST)
    assert sum(budget.spend(103) for _ in range(50)) == 2 + 3
    assert sum(budget.spend(1000) for _ in range(50)) == 20


async def test_attempts_stay_under_the_ceiling_when_all_fails_and_the_sdk_retries(start_engine, start_fleet):
    workers = [await start_engine(fails="fault") for _ in range(3)]
    gateway, began = await start_fleet(*workers), monotonic()
    sdk = gateway.sdk(max_retries=1)
    with pytest.raises(openai.InternalServerError):  # Each worker has now begun to fail.
        await gateway.sdk().chat.completions.create(**BODIES[CHAT])
    calls = [sdk.chat.completions.create(**BODIES[CHAT], user=str(number)) for number in range(MANY)]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {error.status_code for error in errors} == {502}
    requests = (await gateway.settled())("requests_total")
    assert requests == 1 + 2 * MANY
    ceiling = (1 + PER_REQUEST) * requests + RESERVE + PER_SECOND * (monotonic() - began) + 1
    assert sum(len(worker.calls) for worker in workers) <= ceiling < 2 * requests


async def test_all_streams_of_a_worker_with_half_of_them_move(start_engine, start_fleet):
    a, b = await start_engine(), await start_engine()
    a.gate = b.gate = asyncio.Event()
    gateway = await start_fleet(a, b)
    streams = [Live(gateway, user=str(number)) for number in range(2 * MANY)]
    for live in streams:
        await live.flowing()
    await a.kill()
    await until(lambda: len(b.open) == 2 * MANY)
    b.gate.set()
    for live in streams:
        assert_whole(await live.ended())
    assert (await gateway.settled())("model_migration_total", migration_type="ongoing_request") == MANY


@pytest.mark.parametrize("earlier_failure", [False, True])
async def test_all_unary_requests_of_a_dead_worker_move(
    start_engine, start_fleet, monkeypatch, earlier_failure
):
    a, b = await start_engine(), await start_engine()
    gateway = await start_fleet(a, b)
    if earlier_failure:  # A minute ago, and A has finished nothing since.
        a.fails = "fault"
        with monkeypatch.context() as patch:
            patch.setattr(gateway.parts.clock, "now", lambda: monotonic() - 60)
            assert (await gateway.post()).status_code == 200
    a.fails, a.gate, b.gate = None, asyncio.Event(), asyncio.Event()
    calls = [asyncio.create_task(gateway.post(user=str(number))) for number in range(2 * MANY)]
    await until(lambda: len(a.open) == len(b.open) == MANY)
    await a.kill()
    await until(lambda: len(b.open) + sum(call.done() for call in calls) == 2 * MANY)
    b.gate.set()
    assert {response.status_code for response in await asyncio.gather(*calls)} == {200}
