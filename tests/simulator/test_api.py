import json
import math

import pytest

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string"},
                "unit": {"enum": ["C", "F"]},
                "days": {"type": "integer"},
            },
        },
    },
}


async def test_a_streamed_chat_equals_the_whole_one(worker):
    whole = await worker.sdk.chat.completions.create(model="simulated", messages=HELLO)
    stream = await worker.sdk.chat.completions.create(
        model="simulated", messages=HELLO, stream=True, stream_options={"include_usage": True}
    )
    *chunks, last = [chunk async for chunk in stream]
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert [chunk.choices[0].delta.role for chunk in chunks if chunk.choices[0].delta.role] == ["assistant"]
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "stop"
    assert last.usage.completion_tokens == whole.usage.completion_tokens == 128


async def test_usage_is_streamed_only_when_asked_for(worker):
    *chunks, done = worker.events(await worker.complete(stream=True))
    assert done == "[DONE]"
    assert not any("usage" in chunk for chunk in chunks)


async def test_it_says_that_it_is_simulated(worker):
    response = await worker.chat()
    assert response.headers["x-tidegate-simulated"] == "true"
    assert response.json()["system_fingerprint"] == "tidegate-simulator"
    assert response.json()["choices"][0]["message"]["content"].startswith("Simulated answer:")


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
async def test_a_token_limit_ends_with_length(worker, field):
    body = (await worker.chat(**{field: 5})).json()
    assert (body["choices"][0]["finish_reason"], body["usage"]["completion_tokens"]) == ("length", 5)


async def test_ignore_eos_runs_to_the_limit(worker):
    assert (await worker.chat(max_tokens=999, ignore_eos=True)).json()["usage"]["completion_tokens"] == 999


async def test_a_stop_string_cuts_the_text_even_inside_a_token(worker):
    text = (await worker.complete()).json()["choices"][0]["text"]
    stop = text[40:52]
    choice = (await worker.complete(stop=["never said", stop])).json()["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == (text[:40], "stop")


async def test_each_prompt_gets_n_different_choices(worker):
    body = (await worker.complete(["One", "Two"], n=2, max_tokens=20)).json()
    assert [choice["index"] for choice in body["choices"]] == [0, 1, 2, 3]
    assert len({choice["text"] for choice in body["choices"]}) == 4
    assert body["usage"]["completion_tokens"] == 80


async def test_a_tool_is_called_and_its_result_is_answered_in_words(worker):
    async with worker.sdk.chat.completions.stream(
        model="simulated", messages=HELLO, tools=[WEATHER]
    ) as stream:
        choice = (await stream.get_final_completion()).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "simulated", "unit": "C", "days": 1}

    asked = (await worker.chat(tools=[WEATHER])).json()["choices"][0]["message"]
    assert asked["tool_calls"][0]["function"]["arguments"] == call.function.arguments
    result = {"role": "tool", "tool_call_id": call.id, "content": "17 degrees"}
    followed = (await worker.chat([*HELLO, asked, result], tools=[WEATHER])).json()["choices"][0]
    assert "17 degrees" in followed["message"]["content"]
    assert followed["finish_reason"] == "stop"


async def test_embeddings_are_the_same_unit_vectors_in_both_encodings(worker):
    packed = await worker.sdk.embeddings.create(model="simulated", input=["a", "b"])
    plain = await worker.sdk.embeddings.create(model="simulated", input=["a", "b"], encoding_format="float")
    first, second = (item.embedding for item in plain.data)
    assert [item.embedding for item in packed.data] == [first, second]
    assert first != second
    assert math.hypot(*first) == pytest.approx(1)


async def test_it_describes_itself(start):
    worker = await start(models=("a", "org/b"), slots=3)
    cards = (await worker.http.get("/v1/models")).json()["data"]
    assert [card["id"] for card in cards] == ["a", "org/b"]
    assert {card["owned_by"] for card in cards} == {"tidegate-simulator"}
    assert (await worker.http.get("/props")).json() == {"total_slots": 3}
    assert (await worker.chat(model="org/b")).json()["model"] == "org/b"


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "other"}, 404, "does not exist"),
        ({"messages": []}, 400, "messages"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"max_tokens": 10**9}, 400, "maximum context length"),
        ({"continue_final_message": True}, 400, "add_generation_prompt"),
        ({"stream_options": {"include_usage": True}}, 400, "stream=True"),
        ({"tool_choice": WEATHER}, 400, "tool_choice"),
    ],
)
async def test_a_wrong_request_is_told_why(worker, fields, status, cause):
    response = await worker.chat(**fields)
    assert response.status_code == response.json()["error"]["code"] == status
    assert cause in response.json()["error"]["message"]
    assert worker.stats().started == 0


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b'{"prompt":"\xff"}', b'{"prompt":[1,"a"]}', b'{"prompt":[]}']
)
async def test_a_malformed_body_is_a_400(worker, body):
    assert (await worker.http.post("/v1/completions", content=body)).status_code == 400


async def test_a_key_guards_all_but_health_and_metrics(start):
    worker = await start(api_key="secret")
    paths = ["/health", "/metrics", "/v1/models", "/simulator/faults"]
    assert [(await worker.http.get(path)).status_code for path in paths] == [200, 200, 401, 401]
    worker.http.headers["authorization"] = "Bearer secret"
    assert (await worker.chat()).status_code == 200
