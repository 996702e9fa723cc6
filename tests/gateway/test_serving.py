"""The three endpoints, through the real SDK."""

import pytest

from tests.harness.gateway import BODIES, CHAT, COMPLETIONS, EMBEDDINGS
from tests.harness.worker import TEXT, USAGE


@pytest.fixture(params=["native", "httpx"])
async def gateway(request, start_worker, start_gateway):
    return await start_gateway(await start_worker(), transport=request.param)


async def test_a_chat_is_answered_and_booked_with_the_workers_usage(gateway):
    reply = await gateway.sdk().chat.completions.create(**BODIES[CHAT])
    assert reply.choices[0].message.content == TEXT
    scrape = await gateway.settled()
    assert scrape("requests_total", model="m", endpoint="chat_completions", status="success") == 1
    assert scrape("input_tokens_total") == USAGE["prompt_tokens"]
    assert scrape("output_tokens_total") == USAGE["completion_tokens"]
    assert scrape("http_requests_total", handler=CHAT, status="200", method="POST") == 1


async def test_a_chat_is_streamed(gateway):
    stream = await gateway.sdk().chat.completions.create(**BODIES[CHAT], stream=True)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == TEXT
    assert (await gateway.settled())("time_to_first_token_seconds_count", model="m") == 1


async def test_a_text_completion_is_answered_and_streamed(gateway):
    completions = gateway.sdk().completions
    assert (await completions.create(**BODIES[COMPLETIONS])).choices[0].text == TEXT
    stream = await completions.create(**BODIES[COMPLETIONS], stream=True)
    assert "".join([chunk.choices[0].text async for chunk in stream]) == TEXT


async def test_embeddings_are_answered(gateway):
    reply = await gateway.sdk().embeddings.create(**BODIES[EMBEDDINGS])
    assert reply.data[0].embedding == [0.5, 0.25]
    await gateway.settled()
    assert [line["outcome"] for line in gateway.log] == ["served"]
