"""The caps on request bodies: on each one, and on all that are held in memory at once."""

from dataclasses import dataclass
from typing import Self

from app.errors import RequestTooLarge, ResourceExhausted
from app.runtime import LiveSettings
from app.settings import Settings


class BufferBudget:
    def __init__(self, settings: LiveSettings) -> None:
        self.held = 0
        self._settings = settings

    def lease(self) -> "BufferLease":
        return BufferLease(self, self._settings.current)


@dataclass(slots=True)
class BufferLease:
    _budget: BufferBudget
    _settings: Settings
    size: int = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.held -= self.size

    def require(self, size: int) -> None:
        if self.size + size > (limit := self._settings.max_body_bytes):
            raise RequestTooLarge(f"The request body is larger than the limit of {limit} bytes.")
        if self._budget.held + size > self._settings.max_buffered_bytes:
            raise ResourceExhausted("The gateway has no room to buffer this request.")

    def grow(self, size: int) -> None:
        """Only bytes that have arrived count, so a client cannot hold room by promising a long body."""
        self.require(size)
        self._budget.held += size
        self.size += size
