"""Background tasks, each of which lives as long as a `with` block, and waits that give up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Generic, TypeVar

from app.runtime.signal import Signal

K = TypeVar("K")
Work = Coroutine[None, None, None]

CANCEL_AGAIN = 0.1  # anyio and redis-py can swallow a cancellation, so it is repeated.


@contextlib.asynccontextmanager
async def in_background(*work: Work) -> AsyncIterator[None]:
    tasks = [_start(coroutine) for coroutine in work]
    try:
        yield
    finally:
        for task in tasks:
            _cancel(task)
        await asyncio.gather(*tasks, return_exceptions=True)


class TaskPerKey(Generic[K]):
    """Keeps one task for each of `keys()`, which it reads again whenever `changed` is emitted."""

    def __init__(self, changed: Signal, keys: Callable[[], Iterable[K]], work: Callable[[K], Work]) -> None:
        self._keys = keys
        self._work = work
        self._running = False
        self._tasks: dict[K, asyncio.Task[None]] = {}
        self._ending: set[asyncio.Task[None]] = set()
        changed.subscribe(self._follow)

    async def __aenter__(self) -> None:
        self._running = True
        self._follow()

    async def __aexit__(self, *_: object) -> None:
        self._running = False
        self._follow()
        await asyncio.gather(*self._ending, return_exceptions=True)

    def _follow(self) -> None:
        wanted = dict.fromkeys(self._keys() if self._running else ())
        for key in self._tasks.keys() - wanted.keys():
            self._ending.add(task := self._tasks.pop(key))
            task.add_done_callback(self._ending.discard)
            _cancel(task)
        for key in wanted:
            if key not in self._tasks or self._tasks[key].done():
                self._tasks[key] = _start(self._work(key))


async def wait_for(event: asyncio.Event, timeout: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)


async def wait_until(condition: Callable[[], object], timeout: float | None = None) -> None:
    """It polls, so it is for starting and stopping, not for requests."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(0.005)


def _start(work: Work) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.result())  # A crash is logged at once.
    return task


def _cancel(task: asyncio.Task[None]) -> None:
    if task.cancel():
        task.get_loop().call_later(CANCEL_AGAIN, _cancel, task)
