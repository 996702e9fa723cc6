"""What a client sees of a stream."""

import asyncio

from tests.harness.engines import PROMPT_TOKENS, TEXT
from tests.harness.gateway import BODIES, CHAT, events, text_of
from tests.harness.waiting import until

WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": 100}


async def stream(gateway, path=CHAT, **fields):
    return events(await gateway.post(path, **(WITH_USAGE | fields)))


def finishes(seen):
    choices = [choice for event in seen if event != "[DONE]" for choice in event.get("choices", ())]
    return [choice["finish_reason"] for choice in choices if choice["finish_reason"]]


def usage(output, prompt=PROMPT_TOKENS):
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}


def assert_whole(seen, text=TEXT, finish="stop"):
    assert seen[-1] == "[DONE]", seen[-1]
    assert text_of(seen) == text
    assert finishes(seen) == [finish]
    assert len({(event["id"], event["created"], event["model"]) for event in seen[:-1]}) == 1


async def assert_broken(gateway, seen, text, reason, code="upstream_error"):
    """The client got `text` and an error, and the log and the metric give `reason`."""
    assert "[DONE]" not in seen
    assert (text_of(seen), finishes(seen), seen[-1]["error"]["code"]) == (text, [], code)
    scrape = await gateway.settled()
    assert scrape("streams_not_continued_total", model="m", reason=reason) == 1
    assert scrape("streams_not_continued_total") == scrape("requests_total", status="error") == 1
    assert [line["not_continued"] for line in gateway.log if line["outcome"] != "served"] == [reason]


class Live:
    """A stream that is read in the background."""

    def __init__(self, gateway, **fields):
        self.raw = b""
        self._task = asyncio.create_task(self._read(gateway, BODIES[CHAT] | WITH_USAGE | fields))

    @property
    def text(self):
        return self.raw.decode()

    async def flowing(self):
        await until(lambda: b'"content": " pulls"' in self.raw)
        return self

    async def ended(self):
        await self._task
        return events(self)

    async def _read(self, gateway, body):
        async with gateway.http.stream("POST", CHAT, json=body) as response:
            async for chunk in response.aiter_bytes():
                self.raw += chunk
