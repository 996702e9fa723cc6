import asyncio
import random
from itertools import accumulate, islice, pairwise

import pytest

from app.cli.client.calls import Client
from app.cli.client.record import Outcome, Record
from app.cli.load.engine import run
from app.cli.load.limit import Search, Targets
from app.cli.load.summary import spread, summarise
from app.cli.load.workloads import Shape, distinct, multi_turn, shared_prefix
from tests.harness.waiting import until
from tests.harness.worker import TEXT, answer

SHAPE = Shape("m", prompt_tokens=20)


@pytest.fixture
async def gated(start_worker):
    """A worker that answers nothing until its gate is set."""
    gate = asyncio.Event()

    async def behave(call):
        await gate.wait()
        await answer(call)

    return await start_worker(behave), gate


async def test_an_open_loop_keeps_to_its_seeded_arrivals_while_nothing_is_answered(gated):
    worker, gate = gated
    chance = random.Random(3)
    planned = sum(due < 0.1 for due in accumulate(chance.expovariate(400) for _ in range(400)))
    async with Client(worker.url) as client:
        running = asyncio.create_task(run(client, distinct(SHAPE), rate=400, duration=0.1, seed=3))
        await until(lambda: len(worker.open) == planned)
        gate.set()
        assert [record.outcome for record in await running] == ["ok"] * planned


async def test_overdue_arrivals_go_out_together_and_not_one_for_each_pass_of_the_loop(start_worker):
    worker, passed, seen = await start_worker(), asyncio.Event(), []

    def workload():
        asyncio.get_running_loop().call_soon(passed.set)
        for call in distinct(SHAPE):
            seen.append(passed.is_set())
            yield call

    async with Client(worker.url) as client:
        await run(client, workload(), rate=1e12, requests=20)
    assert seen == [False] * 20


async def test_a_rate_beyond_the_client_still_ends_on_time(start_worker, monkeypatch):
    monkeypatch.setattr("app.cli.load.engine.OVERRUN", 0)
    async with Client((await start_worker()).url) as client:
        assert len(await run(client, distinct(SHAPE), rate=1e12, duration=0.001, requests=900)) < 900


async def test_a_closed_loop_holds_its_concurrency(gated):
    worker, gate = gated
    async with Client(worker.url) as client:
        running = asyncio.create_task(run(client, distinct(SHAPE), concurrency=4, requests=21))
        await until(lambda: len(worker.open) == 4)
        gate.set()
        assert len(await running) == len(worker.calls) == 21
    assert worker.peak == 4


async def test_a_closed_loop_waits_as_long_as_a_rejection_asks_but_not_past_its_end(start_worker):
    worker = await start_worker(lambda call: call.reply({}, 429, headers={"retry-after": "3600"}))
    async with Client(worker.url) as client:
        assert len(await run(client, distinct(SHAPE), concurrency=2, duration=600)) == 2
        assert len(await run(client, distinct(SHAPE), concurrency=2, requests=2)) == 2


async def test_runs_side_by_side_keep_their_own_keys_and_headers(start_worker):
    worker = await start_worker()
    async with Client(worker.url, "a", headers={"X-Team": "1"}) as one, Client(worker.url, "b") as other:
        await asyncio.gather(
            *(run(each, distinct(SHAPE), concurrency=2, requests=3) for each in (one, other))
        )
    sent = sorted((call.headers["authorization"], call.headers.get("x-team")) for call in worker.calls)
    assert sent == [("Bearer a", "1")] * 3 + [("Bearer b", None)] * 3


def test_prompts_follow_the_seed_and_share_only_what_is_asked():
    def prompts(workload):
        return [[message["content"] for message in call.body["messages"]] for call in islice(workload, 40)]

    assert prompts(distinct(SHAPE, seed=1)) == prompts(distinct(SHAPE, seed=1)) != prompts(distinct(SHAPE))
    assert len({text[:30] for (text,) in prompts(distinct(SHAPE))}) == 40
    systems, questions = zip(*prompts(shared_prefix(SHAPE, prefixes=3, prefix_tokens=50)), strict=True)
    assert [len(system.split()) for system in set(systems)] == [50] * 3
    assert [len(question.split()) for question in set(questions)] == [20] * 40


async def test_conversations_take_turns_and_resend_the_servers_own_answers(start_worker):
    worker = await start_worker()
    async with Client(worker.url) as client:
        await run(client, multi_turn(SHAPE, turns=3, conversations=2), concurrency=1, requests=7)
    sent = [call.json["messages"] for call in worker.calls]
    assert list(map(len, sent)) == [1, 1, 3, 3, 5, 1, 5]
    for earlier, later in pairwise(sent[0:5:2]):
        assert later[:-1] == [*earlier, {"role": "assistant", "content": TEXT}]


def test_failures_count_as_outcomes_and_in_time_but_not_as_throughput():
    whole = Record(0, Outcome.OK, 2, 1, 2, outputs=5, completion_tokens=11)
    summary = summarise([whole, Record(1, Outcome.CUT_SHORT, 3, 0.1, 3, outputs=90)])
    assert (summary.seconds, summary.requests_per_second, summary.output_tokens_per_second) == (4, 0.25, 2.75)
    assert (summary.time_to_first_token.mean, summary.time_per_token.mean) == (1, 0.1)
    assert (summary.outcomes["cut_short"], summary.failures[0].count) == (1, 1)
    assert summarise([]).requests == 0
    assert (spread(range(1, 101)).p50, spread(range(1, 101)).p99) == (50, 99)


def test_failures_are_grouped_by_their_words_and_not_their_figures():
    said = ["Wait 4.5 s.", "Wait 12 s.", "Its queue is full."]
    summary = summarise([Record(0, Outcome.REJECTED, 1, error=error) for error in said])
    assert [(failure.count, failure.error) for failure in summary.failures] == [(2, said[0]), (1, said[2])]


def engine(slots, refuses_above=10**6):
    """Each answer takes a second, and those beyond the slots wait."""

    async def measure(concurrency):
        took = max(1, concurrency / slots)
        outcomes = (Outcome.OK if n < refuses_above else Outcome.REJECTED for n in range(concurrency))
        return summarise([Record(0, each, took, took - 0.9, took, outputs=10) for each in outcomes])

    return measure


@pytest.mark.parametrize(
    ("measure", "targets", "found", "reason"),
    [
        (engine(1), Targets(), 1, "stopped growing between 1 and 2"),
        (engine(6), Targets(), 6, "stopped growing"),
        (engine(64), Targets(), 64, "stopped growing"),
        (engine(13), Targets(time_to_first_token=0.11), 13, "first token passed its target at 14"),
        (engine(64, refuses_above=10), Targets(), 10, "requests failed at 11"),
        (engine(4), Targets(time_per_token=0.01), None, "per token passed its target at a concurrency of 1"),
        (engine(999), Targets(), 200, "ceiling"),
    ],
)
async def test_the_limit_is_the_least_concurrency_that_gets_the_best(measure, targets, found, reason):
    limit = await Search(measure, targets, ceiling=200).find()
    assert reason in limit.reason
    assert limit.worker_concurrency == found
