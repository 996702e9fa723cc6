"""Every request ends once, under one outcome, and the series agree with what clients saw."""

import asyncio
import random
from collections import defaultdict

import pytest

from app.accounting.account import FIRST_GUESS_OUTPUT_TOKENS, ModelAccount
from app.accounting.ledger import Ledger, Observer
from app.runtime.clock import Clock
from tests.harness.gateway import CHAT, COMPLETIONS
from tests.harness.waiting import until
from tests.harness.wire import Wire, replying, request_bytes, streaming
from tests.harness.worker import USAGE, WORDS, answer, hold

PROMPT = "x" * 400  # An estimated 100 tokens.


async def test_a_requests_workload_is_pending_and_then_under_one_outcome(stack, start_worker, start_gateway):
    worker = await start_worker(hold)
    gateway = await start_gateway(worker, worker_concurrency=1, queue_size=0)
    wire = await Wire.open(stack, gateway, request_bytes(COMPLETIONS, prompt=PROMPT))
    await until(lambda: worker.open)
    assert (await gateway.scrape())("workload_pending_tokens", model="m") == 100 + FIRST_GUESS_OUTPUT_TOKENS
    await gateway.post(COMPLETIONS, prompt=PROMPT, max_tokens=1)
    wire.close()
    await gateway.settled()
    for worker.behave, limit in ((replying(b"", 500), 2), (answer, 30), (answer, None)):
        await gateway.post(COMPLETIONS, prompt=PROMPT, max_tokens=limit)
    scrape = await gateway.settled()
    learnt = USAGE["completion_tokens"]
    expected = {
        "rejected": 101,
        "cancelled": 100 + FIRST_GUESS_OUTPUT_TOKENS,
        "errored": 102,
        "served": 230 + learnt,
    }
    assert {outcome: scrape("workload_tokens_total", outcome=outcome) for outcome in expected} == expected
    assert [line["outcome"] for line in gateway.log] == [*expected, "served"]
    assert scrape("request_duration_seconds_count", model="m") == 5


async def test_tokens_are_the_workers_figures_or_else_marked_as_estimates(start_worker, start_gateway):
    timings = {"prompt_n": 3, "cache_n": 2, "predicted_n": 9}
    zeros = dict.fromkeys(USAGE, 0)
    unary = b'{"choices":[{"text":"%b"}]}' % (b"x" * 800)
    worker = await start_worker()
    gateway = await start_gateway(worker)
    cases = [
        (answer, {}, (11, len(WORDS), False)),
        (answer, {"stream": True, "stream_options": {"include_usage": True}}, (11, len(WORDS), False)),
        (streaming(lambda call: call.chunk("a", "stop", timings=timings)), {"stream": True}, (5, 9, False)),
        (answer, {"stream": True}, (100, len(WORDS), True)),
        (streaming(lambda call: call.chunk("a", "stop", usage=zeros)), {"stream": True}, (100, 1, True)),
        (replying(unary), {}, (100, len(unary) // 4, True)),
        (replying(unary), {"max_tokens": 50}, (100, 50, True)),
    ]
    for worker.behave, fields, expected in cases:
        await gateway.post(COMPLETIONS, prompt=PROMPT, **fields)
        line = gateway.log[-1]
        assert (line["input_tokens"], line["output_tokens"], line["tokens_estimated"]) == expected
    scrape = await gateway.settled()
    assert scrape("input_tokens_total") == sum(expected[0] for *_, expected in cases)
    assert scrape("output_tokens_total") == sum(expected[1] for *_, expected in cases)


async def test_the_log_line_says_who_what_where_and_how_long(start_worker, start_gateway):
    worker = await start_worker()
    gateway = await start_gateway(worker, tenants=[{"name": "web", "keys": ["k"]}])
    await gateway.post(headers={"x-api-key": "k"}, stream=True)
    [line] = gateway.log
    facts = {"tenant": "web", "model": "m", "worker": worker.name, "outcome": "served", "status": 200}
    assert facts.items() <= line.items()
    assert 0 <= line["queue_wait"] <= line["time_to_first_token"] <= line["duration"]


async def test_a_bad_stream_option_counts_under_the_requests_model(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker())
    body = b'{"messages": [], "stream": true, "stream_options": {"a": "\xff"}}'
    assert (await gateway.http.post(CHAT, content=body)).status_code == 400
    assert (await gateway.settled())("requests_total", model="m", request_type="stream") == 1


async def test_random_models_paths_and_methods_add_no_series(stack, start_worker, start_gateway):
    gateway, chance = await start_gateway(await start_worker()), random.Random(3)
    wire = await Wire.open(stack, gateway)

    async def series_after(rounds, methods):
        for _ in range(rounds):
            word = f"{chance.getrandbits(64):x}"
            other = f"{chance.choice(methods)} /{word}", f"GET /v1/models/{word}"
            for sent in (
                request_bytes(model=word),
                *(f"{line} HTTP/1.1\r\nhost: g\r\n\r\n".encode() for line in other),
            ):
                wire.writer.write(sent)
                assert (await wire.response())[0] == 404
        await gateway.scrape()  # A scrape is counted too, after it has been rendered.
        return len((await gateway.scrape()).samples)

    before = await series_after(1, ["PURGE"])
    assert await series_after(334, ["PURGE", "MKCOL", "LOCK", "SEARCH", "REPORT", "NOTIFY"]) == before
    assert (await gateway.settled())("requests_total", model="unknown_model", error_type="not_found") == 335


async def test_the_prefix_renames_our_series_and_alerts_counters_start_at_zero(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker(), metrics_prefix="dynamo_frontend")
    idle = (await gateway.http.get("/metrics")).text
    assert 'dynamo_frontend_model_rejection_total{endpoint="chat_completions",model="m"} 0.0' in idle
    await gateway.post()
    scrape = await gateway.scrape()
    assert scrape("dynamo_frontend_requests_total") == scrape("http_requests_total", handler=CHAT) == 1
    assert not [sample.name for sample in scrape.samples if sample.name.startswith("tidegate")]


async def test_the_counts_balance_at_every_scrape_under_load(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker(), worker_concurrency=2, queue_size=2)

    async def client(stream):
        return [(await gateway.post(stream=stream)).status_code for _ in range(6)]

    load = asyncio.gather(*(client(n % 2 == 0) for n in range(8)))
    while not load.done():
        await gateway.scrape()  # It asserts that started = ended + active.
    seen, scrape = [status for statuses in await load for status in statuses], await gateway.settled()
    assert scrape("requests_total", status="success") == seen.count(200)
    assert scrape("model_rejection_total") == seen.count(503) == 48 - seen.count(200)


def test_a_record_cannot_be_settled_twice():
    accounts = defaultdict(ModelAccount)
    ledger = Ledger(accounts, [], Clock())
    with ledger.open("id", "completions") as record:
        pass
    with pytest.raises(RuntimeError, match="twice"):
        ledger.settle(record, None)
    assert accounts[record.model].requests["served"] == 1


def test_a_broken_observer_costs_neither_the_request_nor_the_other_observers(caplog):
    class Broken(Observer):
        def started(self, record):
            raise KeyError

        settled = started

    class Counting(list, Observer):
        started = settled = list.append

    seen = Counting()
    ledger = Ledger(defaultdict(ModelAccount), [Broken(), seen], Clock())
    with ledger.open("id", "completions") as record:
        ledger.start(record)
    assert (seen, record.outcome, len(caplog.records)) == ([record, record], "served", 2)
