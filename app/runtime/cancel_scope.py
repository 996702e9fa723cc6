"""Ending a wait from outside, with a reason."""

import asyncio
from typing import Self

from app.errors import GatewayError
from app.runtime.tasks import CANCEL_AGAIN


class CancelScope:
    """Like `asyncio.timeout`, but anything may fire it, and it raises the error that it was given.

    `cancel` must be called from outside the task. When nested scopes both fire, the outer wins.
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
        for _count in range(self._cancels):
            task.uncancel()
        if kind is asyncio.CancelledError and task.cancelling() <= self._cancels_before:
            raise self._error.detached() from None

    def cancel(self, error: GatewayError) -> None:
        if self._error is None:
            self._error = error
            self._cancel_task()

    def _cancel_task(self) -> None:
        if self._task is not None:
            self._cancels += 1
            self._task.cancel()
            self._task.get_loop().call_later(CANCEL_AGAIN, self._cancel_task)
