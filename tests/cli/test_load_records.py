"""Each way that a request can end gives one record of the right class, and leaves no connection."""

import asyncio

import pytest

from app.cli.client.calls import COMPLETIONS, EMBEDDINGS, Call, Client
from app.cli.load.engine import run
from app.cli.load.workloads import Shape, distinct
from tests.harness.waiting import until
from tests.harness.worker import TEXT, USAGE, WORDS, answer, event, hold

PAGE = b"<html><h1>502 Bad Gateway</h1></html>"
STREAM = Call({"model": "m", "messages": [], "stream": True, "stream_options": {"include_usage": True}})


def replying(*arguments, **options):
    return lambda call: call.reply(*arguments, **options)


def error(code):
    return {"error": {"message": "No.", "code": code}}


def streaming(words, *ending):
    async def behave(call):
        await call.begin_answer(words)
        for payload in ending:
            await call.send(call.chunk(finish="abort") if payload == "abort" else event(payload))
        await call.end()

    return behave


async def closes_midway(call):
    await call.begin_answer(WORDS[:2])


async def closes_at_once(call):
    call.reset()


async def sends_half_a_body(call):
    await call.write(b'HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"choices')


async def closes_after_finishing(call):
    await call.begin_answer(WORDS)
    await call.send(call.chunk(finish="stop"))


@pytest.mark.parametrize(
    ("behave", "outcome", "status"),
    [
        (answer, "ok", 200),
        (closes_after_finishing, "ok", 200),
        (replying(error("resource_exhausted"), 503), "rejected", 503),
        (replying(error("rate_limit_exceeded"), 429), "rejected", 429),
        (streaming([], error(503), "[DONE]"), "rejected", 200),
        (replying(error("no_worker_available"), 503), "http_error", 503),
        (replying(PAGE, 503, "text/html"), "http_error", 503),
        (replying(b"\xff\xfe", 500), "http_error", 500),
        (closes_at_once, "connection_error", None),
        (lambda call: call.write(b"SSH-2.0\r\n\r\n"), "malformed", None),
        (replying(PAGE, 200, "text/html"), "malformed", 200),
        (replying({"choices": [{"message": {"content": "Not a stream."}}]}), "malformed", 200),
        (streaming(WORDS, "{not json"), "malformed", 200),
        (streaming(WORDS, {"choices": 7}), "malformed", 200),
        (closes_midway, "cut_short", 200),
        (sends_half_a_body, "cut_short", 200),
        (streaming(WORDS), "cut_short", 200),
        (streaming(WORDS, "[DONE]"), "cut_short", 200),
        (streaming(WORDS, "abort", "[DONE]"), "cut_short", 200),
        (streaming(WORDS, error("resource_exhausted")), "cut_short", 200),
    ],
)
async def test_every_request_gets_one_record_of_its_class(start_worker, behave, outcome, status):
    worker, ended = await start_worker(behave), []
    async with Client(worker.url) as client:
        records = await run(client, [STREAM] * 6, concurrency=3, back_off=False, on_record=ended.append)
        assert not client.pool.active
    assert [(record.outcome, record.status) for record in records] == [(outcome, status)] * 6
    assert len(ended) == len(worker.calls) == 6
    assert all(record.duration > 0 and bool(record.error) != record.ok for record in records)
    await until(lambda: not worker.connections)


async def test_a_timeout_keeps_its_full_duration_and_hangs_up(start_worker):
    worker = await start_worker(hold)
    async with Client(worker.url, timeout=0.05) as client:
        record = await client.send(STREAM)
        await until(lambda: not worker.connections)
    assert record.outcome == "timeout"
    assert record.duration > 0.04


async def test_a_dead_port_is_a_connection_error(start_worker):
    worker = await start_worker()
    await worker.kill()
    async with Client(worker.url) as client:
        record = await client.send(STREAM)
    assert (record.outcome, record.error) == ("connection_error", "connection refused")


async def test_an_error_keeps_its_raw_body_and_hint_but_not_the_key(start_worker):
    worker = await start_worker(replying(PAGE + b"sk-secret-1", 502, "text/html", {"Retry-After-Ms": "250"}))
    async with Client(worker.url, "sk-secret-1") as client:
        record = await client.send(STREAM)
    assert (record.body, record.retry_after) == (PAGE.decode() + "[redacted]", 0.25)


async def test_a_record_holds_the_answer_its_usage_and_its_longest_gap(start_worker):
    heard = asyncio.Event()

    async def pauses(call):
        await call.begin_answer(WORDS[:1])
        await heard.wait()
        await asyncio.sleep(0.02)
        await call.end_answer(WORDS[1:], USAGE | {"prompt_tokens_details": {"cached_tokens": 8}})

    worker = await start_worker(pauses)
    async with Client(worker.url) as client:
        record = await client.send(STREAM, listener=lambda *_: heard.set())
    assert (record.text, record.id, record.finish_reason) == (TEXT, f"id-{worker.port}", "stop")
    assert (record.prompt_tokens, record.cached_tokens, record.output_tokens) == (11, 8, 7)
    assert 0.015 < record.longest_gap <= record.time_to_last_token - record.time_to_first_token
    assert record.time_to_last_token <= record.duration


async def test_unary_completions_and_embeddings_are_read_on_one_connection(start_worker):
    worker = await start_worker()
    async with Client(worker.url) as client:
        completion = await client.send(Call({"prompt": "x"}, COMPLETIONS))
        embedding = await client.send(Call({"input": "x"}, EMBEDDINGS))
        assert len(worker.connections) == 1
    assert (completion.text, completion.time_to_first_token, embedding.dimensions) == (TEXT, None, 2)


async def test_a_cancelled_run_records_what_was_under_way(start_worker):
    worker, ended = await start_worker(hold), []
    async with Client(worker.url) as client:
        running = asyncio.create_task(
            run(client, distinct(Shape("m")), concurrency=5, on_record=ended.append)
        )
        await until(lambda: len(worker.open) == 5)
        running.cancel()
        await asyncio.wait([running])
        await until(lambda: not worker.connections)
    assert [record.outcome for record in ended] == ["cancelled"] * 5
