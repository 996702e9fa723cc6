"""A worker's behaviour that holds every request until the test lets it through."""

import asyncio

from tests.harness.waiting import until
from tests.harness.worker import answer


class Turnstile:
    def __init__(self):
        self._open = asyncio.Event()

    async def __call__(self, call):
        await self._open.wait()
        await answer(call)

    def open(self):
        self._open.set()


async def pending(gateway, **request):
    """Send a request, and return its task once the gateway has run, queued or refused it."""

    def seen():
        return sum(model.active + sum(model.requests.values()) for model in gateway.every_model)

    before, task = seen(), asyncio.create_task(gateway.post(**request))
    await until(lambda: seen() > before)
    return task
