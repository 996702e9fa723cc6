import asyncio
import json
from contextlib import AsyncExitStack

import httpx
import pytest
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from app.simulator import SimulatorConfig, simulate


class Worker:
    """A running simulator and clients for it."""

    def __init__(self, running, http, sdk):
        self.url, self.faults, self.stats = running.url, running.faults, running.stats
        self.http, self.sdk = http, sdk

    async def chat(self, messages="Hello", **fields):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return await self.http.post("/v1/chat/completions", json={"messages": messages, **fields})

    async def complete(self, prompt="Hello", **fields):
        return await self.http.post("/v1/completions", json={"prompt": prompt, **fields})

    async def until(self, **wanted):
        async with asyncio.timeout(10):
            while any(getattr(self.stats(), name) != value for name, value in wanted.items()):
                await asyncio.sleep(0.002)

    @staticmethod
    def events(response):
        lines = [line[6:] for line in response.text.split("\n\n") if line]
        return [line if line == "[DONE]" else json.loads(line) for line in lines]


@pytest.fixture
async def start():
    async with AsyncExitStack() as stack:

        async def start(**options):
            config = SimulatorConfig(**{"decode_speed": 0, "prefill_speed": 0, **options})
            running = await stack.enter_async_context(simulate(config))
            http = httpx.AsyncClient(base_url=running.url, trust_env=False, verify=False)
            await stack.enter_async_context(http)
            sdk = AsyncOpenAI(
                base_url=f"{running.url}/v1",
                api_key="none",
                max_retries=0,
                http_client=DefaultAsyncHttpxClient(trust_env=False, verify=False),
            )
            return Worker(running, http, await stack.enter_async_context(sdk))

        yield start


@pytest.fixture
async def worker(start):
    return await start()
