"""A broken reply becomes one clear error, counted by its kind, and logged without anything private."""

import json

import openai
import pytest

from app.errors import FAULT_KINDS
from tests.harness.gateway import BODIES, CHAT
from tests.harness.wire import replying, streaming
from tests.harness.worker import answer, event, hold

either_transport = pytest.mark.parametrize("transport", ["native", "httpx"])


def writing(raw):
    return lambda call: call.write(raw)


async def reset(call):
    call.reset()


async def endless_stream(call):
    await call.begin_answer()
    await hold(call)


PAGE = b"<html><h1>502 Bad Gateway</h1></html>"
BROKEN = [  # What the worker does, whether a stream is asked for, the kind, and what the log shows.
    (replying(PAGE, 502, "text/html"), False, "status", "502 Bad Gateway"),
    (replying(PAGE, 502, "text/event-stream"), True, "status", "502 Bad Gateway"),
    (replying(b"", 500), False, "status", "status 500"),
    (replying(b"", 302, headers={"location": "/login"}), False, "status", "status 302"),
    (writing(b"HTTP/1.1 500 X\r\ncontent-length: 99\r\n\r\nout of mem"), False, "status", "out of mem"),
    (replying({"error": {"message": "CUDA fell over"}}), False, "status", "CUDA fell over"),
    (streaming(event({"error": {"message": "CUDA fell over"}})), True, "status", "CUDA fell over"),
    (replying(b""), False, "malformed", "not a JSON object"),
    (writing(b"HTTP/1.1 204 X\r\n\r\n"), True, "malformed", "not a JSON object"),
    (replying(b"<html>Sign in</html>", 200, "text/html"), False, "malformed", "Sign in"),
    (replying(b'{"choices": [{"mess'), False, "malformed", '{"choices": [{"mess'),
    (replying(b'{"status": "ok"}'), False, "malformed", '"status"'),
    (replying(b"\xff\xfe\x00binary"), False, "malformed", "binary"),
    (streaming(b"data: {not json\n\n"), True, "malformed", "{not json"),
    (replying({"choices": [{"finish_reason": "stop"}]}), True, "malformed", "finish_reason"),
    (endless_stream, False, "malformed", "data: "),
    (writing(b"nonsense\r\n\r\n"), False, "malformed", "invalid HTTP"),
    (writing(b'HTTP/1.1 200 X\r\ncontent-length: 99\r\n\r\n{"choi'), False, "disconnect", '{"choi'),
    (replying({"choices": [{"finish_reason": "abort"}]}), False, "disconnect", "abort"),
    (streaming(event("[DONE]")), True, "disconnect", "ended before"),
    (reset, False, "disconnect", "ReadError"),
]


@either_transport
async def test_each_broken_reply_is_a_502_of_its_own_kind(start_worker, start_gateway, transport):
    worker = await start_worker()
    gateway = await start_gateway(worker, transport=transport)
    for worker.behave, stream, kind, shown in BROKEN:
        response = await gateway.post(stream=stream)
        assert response.status_code == 502, shown
        error = response.json()["error"]
        assert (set(error), error["code"]) == ({"message", "type", "param", "code"}, "upstream_error")
        assert "127.0.0.1" not in response.text
        [attempt] = gateway.log[-1]["failed_attempts"]
        assert (attempt["worker"], attempt["kind"]) == (worker.name, kind), shown
        assert shown in attempt["cause"]
    scrape = await gateway.settled()
    kinds = [kind for _, _, kind, _ in BROKEN]
    for kind in FAULT_KINDS:
        assert scrape("upstream_errors_total", worker=worker.name, kind=kind) == kinds.count(kind)
    worker.behave = answer
    assert (await gateway.post()).status_code == 200


@either_transport
async def test_timeouts_and_failed_connects_are_counted_apart(start_worker, start_gateway, transport):
    worker = await start_worker(hold)
    gateway = await start_gateway(worker, transport=transport, response_timeout=0.1, health_interval=30)
    for stream in (False, True):
        late = await gateway.post(stream=stream)
        assert (late.status_code, late.json()["error"]["code"]) == (504, "upstream_timeout")
        assert late.headers["x-should-retry"] == "false"
    await worker.kill()
    refused = await gateway.post()
    assert refused.status_code == 502
    assert "127.0.0.1" not in refused.text + late.text
    scrape = await gateway.settled()
    counted = {kind: n for kind in FAULT_KINDS if (n := scrape("upstream_errors_total", kind=kind))}
    assert counted == {"timeout": 2, "connect": 1}


async def test_a_broken_reply_is_made_good_by_another_worker(start_worker, start_gateway):
    turns = iter([replying(PAGE, 502, "text/html"), answer, replying(b"{"), answer])
    gateway = await start_gateway(*[await start_worker(lambda call: next(turns)(call)) for _ in range(2)])
    assert [(await gateway.post(stream=stream)).status_code for stream in (True, False)] == [200, 200]
    assert (await gateway.settled())("model_migration_total", migration_type="new_request") == 2


async def test_a_stream_without_a_real_finish_makes_the_sdk_raise(start_worker, start_gateway):
    worker = await start_worker()
    gateway = await start_gateway(worker)
    create = gateway.sdk().chat.completions.create
    endings = [
        [],
        [event("[DONE]")],
        [lambda call: call.chunk(finish="abort"), event("[DONE]")],
        [lambda call: call.chunk(" half", "stop")[:-1]],
        [event({"object": "error", "message": "flat", "code": 500}), event("[DONE]")],
    ]
    for ending in endings:
        worker.behave = streaming(lambda call: call.chunk("Tide"), *ending)
        stream = await create(**BODIES[CHAT], stream=True)
        assert (await anext(stream)).choices[0].delta.content == "Tide"
        with pytest.raises(openai.APIError) as failure:
            await anext(stream)
        assert failure.value.code == "upstream_error"
    assert (await gateway.settled())("requests_total", error_type="upstream") == len(endings)


async def test_no_key_or_prompt_is_logged_even_when_the_worker_repeats_them(
    start_worker, start_gateway, caplog
):
    async def repeats(call):
        said = f"{call.headers['authorization']} cannot do {call.json['messages'][0]['content']}"
        await call.reply({"error": {"message": f"{call.worker.url}: {said}"}}, call.json["status"])

    caplog.set_level("DEBUG", "tidegate")
    worker = await start_worker(repeats)
    gateway = await start_gateway(worker, api_keys=["client-secret"], worker_api_key="worker-secret")
    messages = [{"role": "user", "content": "my diagnosis is confidential"}]
    for status in (200, 400, 401, 404, 429, 500):
        headers = {"authorization": "Bearer client-secret"}
        response = await gateway.post(headers=headers, messages=messages, status=status)
        assert response.status_code >= 400
        assert "worker-secret" not in response.text
        assert worker.name not in response.text
    await gateway.post(headers={"authorization": "Bearer wrong-secret"}, messages=messages)
    written = json.dumps(gateway.log) + str([vars(record) for record in caplog.records])
    assert "cannot do" in written
    assert not [word for word in ("secret", "diagnosis", "confidential") if word in written]
