"""Ending a wait from outside, with a reason, and noticing when that is due."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Protocol, Self

from app.errors import GatewayError, verdict


class Interruptible:
    """Like `asyncio.timeout`, but anything may fire it, and it raises the error that it was given.

    `interrupt` must be called from outside the task. When nested scopes both fire, the outer wins.
    """

    __slots__ = ("_cancels", "_cancels_before", "_error", "_task")

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task: asyncio.Task[object] | None = task
        self._cancels_before = task.cancelling()
        self._cancels = 0
        self._error: GatewayError | None = None
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._task = self._task, None
        if task is None or self._error is None:
            return
        for _cancel in range(self._cancels):
            task.uncancel()
        if kind is asyncio.CancelledError and task.cancelling() <= self._cancels_before:
            raise self._error.detached() from None

    def interrupt(self, error: GatewayError) -> None:
        if self._error is None:
            self._error = error
            self._cancel()

    def _cancel(self) -> None:
        if self._task is not None:
            self._cancels += 1
            self._task.cancel()
            # anyio, under the stock transport, swallows a cancellation that meets one of its own.
            self._task.get_loop().call_later(0.1, self._cancel)


class Watched(Protocol):
    def check(self, now: float) -> None: ...

    def interrupt(self, error: GatewayError) -> None: ...


class Watch:
    """One clock for every time limit, so that neither a request nor a token needs a timer of its own."""

    def __init__(self) -> None:
        self.watched: set[Watched] = set()
        self.lag = 0.0  # How late the last tick was: how long a ready task waits for the event loop.
        self.on_tick: list[Callable[[], None]] = []

    async def run(self, period: Callable[[], float]) -> None:
        loop = asyncio.get_running_loop()
        while True:
            pause = period()
            due = monotonic() + pause
            await asyncio.sleep(pause)
            now = monotonic()
            self.lag = max(0.0, now - due)
            for callback in self.on_tick:
                loop.call_soon(callback)
            self._check_all(now)

    def _check_all(self, now: float) -> None:
        for watched in list(self.watched):
            try:
                watched.check(now)
            except Exception as error:  # One request's bug must not stop every other's timeouts.
                self.watched.discard(watched)
                watched.interrupt(verdict(error))
                context = {"message": "a time-limit check failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(context)
